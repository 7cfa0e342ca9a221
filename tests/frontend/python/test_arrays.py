"""Array expressions mean what they mean in NumPy."""

import itertools

import numpy as np
import pytest


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clamp_and_wrap_whatever_their_bounds(translation, step):
    def f(a, start, stop):
        return a[start:stop:step], a[start::step], a[:stop:step], len(a[start:stop:step])

    general = translation(f, np.arange(1), 0, 0)
    for n, start, stop in itertools.product((0, 1, 4), range(-6, 7), range(-6, 7, 2)):
        a = np.arange(n)
        runs = [general]
        if start % 3 == 0 and stop % 4 == 0:
            runs.append(translation(f, a, start, stop, specialised=True))
        for run in runs:
            for got, want in zip(run(a, start, stop), f(a, start, stop), strict=True):
                np.testing.assert_array_equal(got, want)


def test_literal_slices_of_short_arrays(agrees, ints):
    def f(a):
        return a[-3:], a[:3], a[1:-1][::-1], a[2:][:-1] * 2, a[-2:0:-2], a[5:1]

    agrees(f, *((ints(n),) for n in range(7)))


def test_windows_are_cut_off_at_the_end(agrees, ints):
    def f(out, a):
        for i in range(len(out)):
            window = a[i : i + 3] * 2
            out[i] = window.sum() + len(window) + np.sum(a[i - 1 : i + 1])

    agrees(f, (ints(6), ints(5)), (ints(3), ints(9)))


def test_a_store_reads_its_operands_first(agrees, ints):
    def f(a, g):
        a[1:] += a[:-1]
        a[:-1] = a[1:]
        a[:] = a[::-1]
        a -= a[0]
        a[1:-1] = a[:-2] + a[2:]
        g += g.T
        g[:] = g[:, 1:2] * g[0] - g
        g[0], g[1] = g[1], g[0]
        a[a > a[::-1]] = 7

    agrees(f, (ints(6), ints(4, 4)), (ints(1), ints(2, 2)))


def test_a_temporary_is_only_made_where_it_is_needed(translation, reals):
    def f(a, g):
        a[:-1] = a[1:] * 2
        a[::2] += 1
        for i in range(1, len(g)):
            g[i, 1:] += g[i - 1, :-1]

    def pivot(g):
        g -= g[:, :1] * g[1]

    def locals_of(program):
        return [len(array.shape) for array in program.arrays if array.role == "local"]

    assert locals_of(translation(f, reals(3), reals(3, 3)).program) == []
    assert locals_of(translation(pivot, reals(3, 3), specialised=True).program) == [1, 1]


def test_views_share_memory_and_other_results_do_not(agrees, ints):
    def f(g, at):
        row, doubled, kept = g[1], g[1] * 2, g.copy()
        k = at[0]
        chosen = g[k, ::-1]
        k = at[0] = 0
        row += 1
        g.T[0] = -5
        chosen[0] = 77
        same = twin = doubled + 1
        same[1] = 0
        steps = np.arange(3)
        steps[1:][0] = 9
        return doubled, kept, twin, chosen[1], steps

    agrees(f, (ints(3, 4), np.array([2])))


def test_an_index_is_checked_against_the_view(translation, ints):
    def direct(a, k):
        return a[1:3][k]

    def looked_up(a, at):
        return a[1:3][at[0]]

    with pytest.raises(IndexError):
        translation(direct, ints(9), 0)(ints(9), 2)
    with pytest.raises(IndexError):
        translation(looked_up, ints(9), ints(1))(ints(9), np.array([2]))


def test_broadcasting(agrees, reals):
    def f(g, row, column):
        g[...] += row
        g[1:] = column[1:, None]
        return g[None, :, :] * column[:, np.newaxis, None] - np.sqrt(abs(row)), g[..., 0:1] + row

    agrees(f, (reals(3, 4), reals(4), reals(3)), (reals(1, 1), reals(1), reals(1)))


def test_a_length_of_one_is_broadcast_where_the_call_shows_it(agrees, translation, reals):
    def f(a, b):
        return a + b

    agrees(f, (reals(3, 1), reals(1, 4)), (reals(0, 1), reals(1, 2)), general=False)
    with pytest.raises(ValueError, match="the shapes in `a \\+ b` do not match"):
        translation(f, reals(1), reals(1))(reals(3), reals(1))


@pytest.mark.parametrize("specialised", [False, True])
def test_shapes_that_do_not_match_are_refused_before_any_store(translation, reals, specialised):
    def f(a, b):
        a[0] = 5.0
        a[1:] = b

    a = np.zeros(4)
    with pytest.raises(ValueError, match=r"test_arrays\.py:\d+:9: the shapes in"):
        translation(f, a, reals(4), specialised=specialised)(a, reals(4))
    assert not a.any()


def test_a_negative_index_wraps_where_the_call_shows_one(agrees, translation, ints):
    def f(out, a):
        for i in range(len(a)):
            out[i] = a[i] - a[i - 1]

    agrees(f, (ints(4), ints(4)), general=False)
    with pytest.raises(IndexError, match=r"`a\[i - 1\]` is out of bounds"):
        translation(f, ints(4), ints(4))(ints(4), ints(4))


def test_index_arrays(agrees, ints):
    def f(a, g, at):
        taken = g[at, 1:], g[:, at], g[at, at], a[at[:, None] + at], g[None, 1, None, at]
        a[at] += 1
        a[np.arange(3) * 2] = a[:3]
        at[at] = 1
        return taken

    agrees(f, (ints(6), ints(3, 4), np.array([2, 0, 2, 1])))


def test_boolean_masks(agrees, reals):
    def f(a, b):
        small = abs(a) < 1
        picked = b[small]
        a[a > 0] = 1 / a[a > 0]
        b[small] *= a[small] + 1
        return picked.sum(), picked.mean(), len(picked), np.where(small, 0, b), np.clip(a, -1, None)

    agrees(f, (reals(2, 3), reals(2, 3)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, np.uint8, np.bool_])
def test_reductions_have_numpys_types(agrees, ints, dtype):
    def f(a):
        sums = a.sum(), np.sum(a, 0), a.sum(axis=(0, -1), keepdims=True), np.prod(a[0], axis=1)
        ends = a.max(), np.min(a, axis=1), a.argmax(), np.argmin(a, axis=2), np.cumsum(a, 1)
        moments = a.mean(0), np.var(a, axis=1), a.std(ddof=1), np.linalg.norm(a[0])
        return sums + ends + moments + (a.any(1), np.all(a), np.count_nonzero(a, 2), max(a[0, 0]))

    agrees(f, (ints(2, 3, 4, dtype=dtype),), rounding=1e-5)


def test_sums_of_doubles_run_from_left_to_right(translation, reals):
    def f(a):
        return np.sum(a)

    a = reals(10, 30)
    assert translation(f, a)(a) == np.cumsum(a)[-1] != np.sum(a)


def test_extremes_see_nan_and_need_an_element(agrees, translation):
    def f(a):
        return a.max(), a.min(), a.argmax(), a.argmin()

    agrees(f, (np.array([1.0, np.nan, 3.0, np.nan]),), (np.array([2.0, 2.0, -np.inf]),))
    with pytest.raises(ValueError, match="no elements"):
        translation(f, np.ones(1))(np.ones(0))


@pytest.mark.parametrize("inner", [0, 1, 3])
def test_products(agrees, ints, inner):
    def f(a, b, v, stack):
        plain = (
            a @ b,
            a @ v,
            v @ b,
            v @ v,
            np.dot(a, b),
            a.dot(2),
            stack @ b,
            a @ stack.swapaxes(1, 2),
        )
        others = np.outer(v, a[0]), np.subtract.outer(a, v), np.inner(a, a), np.trace(a)
        return plain + others + (np.einsum("ij,jk,j->ki", a, b, v), np.einsum("bij,ij", stack, a))

    agrees(f, (ints(2, inner), ints(inner, 4, dtype=np.int8), ints(inner), ints(3, 2, inner)))


def test_new_arrays(agrees, reals):
    def f(a, n):
        filled = (
            np.zeros((n, 2), np.int8),
            np.ones_like(a),
            np.full(n, 2.5),
            np.full_like(a, 3, int),
        )
        spaced = np.eye(n, 3, 1), np.arange(n, -2, -2), np.linspace(0, 0.7, n), a.astype(np.int32)
        listed = np.array([[1, n], [3, 4.5]]), np.stack((a, -a), 1), np.vstack((a[1:], a[0]))
        return (
            filled + spaced + listed + (np.concatenate((a, a[:, 2:]), axis=1), np.hstack((a[0], n)))
        )

    agrees(f, *((reals(2, 3, dtype=np.float32), n) for n in (0, 1, 5)))


def test_rearrangements(agrees, ints):
    def f(g):
        moved = (
            np.flip(g, 0),
            np.roll(g, 1, 0),
            np.roll(g, (-2, 1), (1, 0)),
            g[None].transpose(2, 0, 1),
        )
        parts = (
            np.triu(g, 1),
            np.tril(g),
            np.diag(g),
            np.diag(g[0]),
            np.diff(g),
            np.expand_dims(g, 1),
        )
        return moved + parts + (g.reshape(len(g), 1, g.shape[1]), g.size, g.ndim)

    agrees(f, (ints(3, 4),), (ints(4, 2),))


def test_reshaping(agrees, ints):
    def f(a, flat):
        flat.reshape(-1, 3)[1] = 0
        return a.reshape(len(a), -1), a.T.reshape(4, 6), a[:, 1:].ravel(), np.reshape(a, (6, 2, 2))

    agrees(f, (ints(2, 3, 4), ints(9)), general=False)


def test_functions_store_into_out(agrees, reals):
    def f(a, b):
        np.multiply(a, b, a)
        np.add(a[::-1], 1, out=a)
        np.copyto(b[1:], a[1:])
        b[:1].fill(3)

    agrees(f, (reals(4), reals(4)))


def test_a_loop_may_replace_an_array(agrees, reals):
    def f(u, steps):
        older = np.zeros_like(u)
        for _ in range(steps):
            new = u * 0.5 - older
            new[0] = 1.0
            older, u = u * 1, new
        return u, older

    def own(n, steps):
        previous, current = np.zeros(n), np.ones(n)
        for _ in range(steps):
            previous, current = current, current[::-1] + previous
            current[0] += 1
        return previous, current

    agrees(own, *((4, steps) for steps in (0, 1, 3)))

    def relax(u, steps):
        for _ in range(steps):
            u = u + np.roll(u, 1)
        return u

    agrees(relax, *((reals(4), steps) for steps in (0, 1, 3)))
    agrees(f, *((reals(4), steps) for steps in (0, 1, 3)))


def test_a_loop_keeps_the_array_that_it_began_with(agrees, reals):
    def f(a):
        u = a * 2
        for x in u:
            u = u + x
        return u

    agrees(f, (reals(3),))


def test_arrays_may_trade_names(agrees, reals):
    def f(old, new, steps):
        for _ in range(steps):
            new[1:-1] = old[:-2] + old[2:]
            new[0] += old[0]
            old, new = new, old
        old[-1] = 9.0
        return old

    def three(a, b, c):
        for t in range(5, 0, -1):
            c[:] = 2 * b - a * t
            b += 1
            weight = t
            weight *= 2
            spare = a
            a = b
            b = c
            c = spare

    agrees(f, *((reals(5), reals(5), steps) for steps in (-1, 0, 1, 2, 3)))
    agrees(three, (reals(2), reals(2), reals(2)))


def test_a_branch_may_choose_an_array(agrees, reals):
    def f(a, b):
        for i in range(len(a)):
            target = a if a[i] > 0 else b * 2
            target[i] = -1.0
            if b[i] > 0:  # noqa: SIM108
                source = b
            else:
                source = a + target
            source[0] += target[-1]

    agrees(f, (reals(8), reals(8)))


def test_a_named_expression_keeps_the_value_that_it_had(agrees, translation, reals):
    def f(a, b):
        scale = a[0]
        first, second, third = a + 1, b * scale, a * b
        scale = 0.0
        b += 1
        for i in range(2):
            a[i] = first[1 - i]
        return second, third

    def once(a):
        shifted = a - 1
        squared = shifted * a
        return squared + 1

    agrees(f, (reals(3), reals(3)))
    assert len(translation(once, reals(3), specialised=True).program.statements) == 1
    assert "shifted" in translation(once, reals(3)).program.array


def test_an_argument_is_returned_itself(translation, reals):
    def f(a):
        a += 1
        return a, a[1:]

    a = reals(3)
    whole, part = translation(f, a)(a)
    assert whole is a
    np.testing.assert_array_equal(part, a[1:])


def test_a_list_is_one_subscript(agrees, reals):
    corners = [0, -1]

    def f(a, k):
        order = [2, 0] if k > 0 else [1, 1]
        a[[0, 2]] = a[[2, 0]]
        rows = a[order], a[order[:1] + order], a[list(a.shape[:0]) + [1]], a[corners[:1]]  # noqa: RUF005
        return *rows, a[tuple(order)], order == (2, 0), list(a.shape) == [3, 3]

    agrees(f, (reals(3, 3), 1), (reals(3, 3), 0))


def test_inner_sums_over_the_last_axes(agrees, ints):
    agrees(lambda a, b: np.inner(a, b), (ints(3), ints(3, 3, 3)), (ints(2, 2, 3), ints(4, 3)))


def test_clip_promotes_its_three_operands_at_once(agrees, reals, ints):
    def f(a, low, high):
        return np.clip(a, low, high), a.clip(-1000, 1000), np.clip(0.1, a[0], a[1])

    agrees(f, (ints(9, dtype=np.int8), 0.1, np.float32(2)), (reals(9, dtype=np.float32), -1, 1))
    for dtype in (np.uint8, np.int8, np.uint64):
        agrees(f, (ints(9, dtype=dtype), -300, 300), (ints(9, dtype=dtype), 3, 50))


def test_a_mask_among_other_subscripts(agrees, reals):
    def f(a, b):
        a[a[:, 0] > 0, 1] *= -1
        a[:, a[0] > 0] += 1
        b[b[:, 0] < 0] = 0
        return a[1, a[2] > 0].sum(), a[a > 0].sum(keepdims=True)

    agrees(f, (reals(5, 4), reals(6, 2)), rounding=1e-14)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rounding_to_decimals_and_to_finite_numbers(agrees, reals, dtype):
    def f(a):
        np.fill_diagonal(a, np.nan)
        a[0, 1], a[1, 0] = np.inf, -np.inf
        finite = np.nan_to_num(a), np.nan_to_num(a, nan=1, neginf=-2.5)
        return *finite, np.round(a, 2), np.round(50 * a, -1), round(a[2, 3], 1)

    agrees(f, (reals(4, 5, dtype=dtype),))


def test_corners_of_numpys_types(agrees, reals):
    def f(a, halves, n):
        np.float64(a)[0] = 9
        return (a > 0) ** 2, np.full(2, +(n > 1)), sum(halves), np.ascontiguousarray(a[::2])

    agrees(f, (reals(5), reals(300, dtype=np.float16) + 4, 3))


def test_negative_constants_in_a_list_count_from_the_end(agrees, reals):
    def f(g):
        g[:, [0, -1]] += 1
        g[[0, -1]] = g[[-1, 0]]
        return g[[0, -1], [-2, 1]]

    agrees(f, (reals(3, 4),))


def test_an_order_is_not_an_element_type(agrees, ints):
    agrees(lambda a: (a.copy("f"), np.copy(a, order="C"), a.astype(None)), (ints(2, 3),))
