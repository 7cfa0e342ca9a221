"""The rules for NumPy's array code: what they make of it, and that it still agrees with NumPy."""

import numpy as np
import pytest

import loopwright as lw


def planned(function, *shapes, fp="fast"):
    """Its schedule, having compared a call with NumPy's."""
    rng = np.random.default_rng(0)
    args = [rng.random(shape) + 0.5 for shape in shapes]
    ours, jitted = [each.copy() for each in args], lw.jit(function, fp=fp, fallback=False)
    results = jitted(*ours), function(*args)
    for got, expected in zip((*results[0], *ours), (*results[1], *args), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-11)
    return jitted.schedule(*args)


def local_cells(schedule):
    """How many extents of each local depend on the sizes."""
    arrays = (each for each in schedule._program.arrays if each.role == "local")
    return sorted(n for each in arrays if (n := sum(not e.is_constant for e in each.extents)))


def nests(schedule):
    return sum(line.startswith("    for ") for line in str(schedule).splitlines())


@pytest.mark.parametrize("fp", ["strict", "fast"])
def test_sums_along_the_last_axis_join_one_pass_that_keeps_a_row(fp):
    def normalised(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return (e / e.sum(axis=-1, keepdims=True),)

    schedule = planned(normalised, (3, 11, 37), fp=fp)
    assert (nests(schedule), local_cells(schedule)) == (1, [1])


@pytest.mark.parametrize("rows", [3, 14])
def test_two_products_with_one_matrix_share_a_pass_over_it(rows):
    def both_ways(a, x, y, r):
        y += a @ x
        return (r @ a,)

    schedule = planned(both_ways, (rows, 21), 21, rows, rows)
    assert "\n".join(schedule.notes).count("takes 4 rows at a time") == 1
    assert str(schedule.log).count("split(") == 1


def test_a_loop_that_needs_all_of_an_earlier_one_is_not_fused_with_it():
    def mirrored(a):
        t = a * a
        u = t + t[::-1]
        return u - u.sum(axis=0), u

    assert nests(planned(mirrored, (9, 13))) > 2


def test_the_sweeps_of_a_recurrence_along_the_last_axis_become_one_nest():
    def sweeps(a):
        n = a.shape[1]
        t = np.empty_like(a)
        t[:, 0] = a[:, 0]
        for k in range(1, n):
            weight = 1 / (2 + t[:, k - 1])
            t[:, k] = weight * a[:, k]
            a[:, k] += weight
        for k in range(n - 2, -1, -1):
            a[:, k] -= t[:, k] * a[:, k + 1]
        return ()

    schedule = planned(sweeps, (19, 12), fp="strict")
    assert (nests(schedule), local_cells(schedule)) == (1, [1])


def test_stages_in_three_dimensions_are_computed_in_tiles():
    def second_difference(a):
        d = a[1:, 1:] - a[:-1, :-1]
        return (d[1:, 1:] - d[:-1, :-1],)

    assert local_cells(planned(second_difference, (13, 21, 9))) == [1]


def test_a_product_with_trailing_slices_gets_a_register_tile():
    def upper(a):
        n = a.shape[1]
        out = np.zeros((n, n))
        for i in range(n):
            out[i, i + 1 :] = a[:, i] @ a[:, i + 1 :]
        return (out,)

    assert "register tile" in "\n".join(planned(upper, (20, 45)).notes)


def test_only_half_of_a_large_symmetric_product_is_computed():
    def gram(a):
        return (a.T @ a,)

    assert "mirror" in str(planned(gram, (9, 70)))
    assert "mirror" not in str(planned(gram, (9, 20)))


@pytest.mark.parametrize(("images", "channels"), [(9, 19), (1, 5)])
def test_a_convolution_packs_its_weights_once(images, channels):
    def convolved(x, w):
        out = np.empty((len(x), x.shape[1] - 2, x.shape[2] - 2, w.shape[3]))
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                window = x[:, i : i + 3, j : j + 3, :, None]
                out[:, i, j] = np.sum(window * w, axis=(1, 2, 3))
        return (out,)

    schedule = planned(convolved, (images, 8, 9, 6), (3, 3, 6, channels), fp="strict")
    assert images == 1 or "packs its weights once" in "\n".join(schedule.notes)


def test_a_substitution_shares_the_rows_of_a_block_among_threads():
    def solved(a, b):
        x = np.empty_like(b)
        for i in range(len(b)):
            x[i] = (b[i] - a[i, :i] @ x[:i]) / len(b)
        return (x,)

    assert "4 rows at a time" in "\n".join(planned(solved, (267, 267), 267).notes)


@pytest.mark.parametrize("cells", [1, 7, 300])
def test_a_repeated_cell_is_read_in_runs_that_divide_nothing(cells):
    def stretched(x, y):
        for i in range(len(y)):
            y[i] += x[i // 3]
        return (np.repeat(x, 20),)

    notes = "\n".join(planned(stretched, cells, 3 * cells - 1).notes)
    assert "runs of 3" in notes and "runs of 20" in notes


@pytest.mark.parametrize("shape", [(5, 9), (70, 13)])
@pytest.mark.slow
def test_a_covariance_is_numpys_in_either_layout(shape):
    def covariances(x):
        return np.cov(x), np.cov(x.T)

    schedule = lw.optimize(planned(covariances, shape).kernel, fp="fast", target=lw.Target(cores=8))
    assert "register tile" in "\n".join(schedule.notes)


def test_sums_of_one_centred_vector_share_a_pass_and_need_no_copy():
    def slope(x, y):
        centred = x - x.mean()
        return (np.sum(centred * y) / np.sum(centred**2),)

    schedule = planned(slope, 5000, 5000)
    assert "centred" not in str(schedule) and "is fused" in "\n".join(schedule.notes)


@pytest.mark.parametrize("rows", [5, 128, 129, 1003])
def test_many_rows_are_summed_whole_by_each_thread(rows):
    def weighted(x, w):
        return w @ x, np.exp(x).sum(axis=0), x.T @ w

    notes = "\n".join(planned(weighted, (rows, 301), rows).notes)
    assert "sum of whole rows" in notes and "given up" not in notes


@pytest.mark.parametrize(("side", "is_formula"), [(3, True), (7, False)])
def test_a_few_terms_for_each_of_many_cells_are_one_formula(side, is_formula):
    def moved(points, matrix, shift):
        return points @ matrix.T + shift, matrix @ points.T

    schedule = planned(moved, (300, side), (side, side), side, fp="strict")
    assert ("+=" not in str(schedule)) == is_formula


def test_a_strict_sum_of_rows_keeps_its_order():
    def weighted(x, w):
        return (w @ x,)

    assert "whole rows" not in "\n".join(planned(weighted, (200, 9), 200, fp="strict").notes)


def test_a_product_with_one_row_is_no_call_of_blas():
    def product(x, w):
        return x @ w

    jitted, w = lw.jit(product, fp="fast", fallback=False), np.ones((9, 9))
    for rows in 5, 1, 0:
        assert jitted(x := np.ones((rows, 9)), w).tolist() == [[9.0] * 9] * rows
        assert rows == 0 or ("BLAS" in jitted.explain(x, w)) == (rows > 1)


def test_scratch_that_is_swept_by_columns_is_transposed():
    def solved(u):
        p, v = np.empty(u.shape[::-1]), np.empty(u.shape)
        p[:, 0] = 1
        for j in range(1, len(u)):
            p[:, j] = u[j] / (p[:, j - 1] + 2)
        v[-1] = 0
        for j in range(len(u) - 2, -1, -1):
            v[j] = p[:, j] * v[j + 1] + 1
        return (v,)

    assert 'var_reorder("p"' in str(planned(solved, (19, 45)).log)


def test_pairs_of_points_take_one_loop_with_lanes_and_no_arrays():
    def pulls(at, mass):
        dx, dy = at[:, :1].T - at[:, :1], at[:, 1:2].T - at[:, 1:2]
        weight = (dx**2 + dy**2 + 0.1) ** -1.5
        return (dx * weight) @ mass, (dy * weight) @ mass

    schedule = planned(pulls, (37, 3), (37, 1))
    assert (nests(schedule), local_cells(schedule)) == (1, [])
    assert 'vectorize("dx_' in str(schedule.log)


def test_a_row_of_a_triangle_is_cut_at_the_diagonal():
    def upper(a):
        return (np.triu(np.sqrt(np.outer(a, a)), 1),)

    assert "cut at the diagonal" in "\n".join(planned(upper, 29).notes)
