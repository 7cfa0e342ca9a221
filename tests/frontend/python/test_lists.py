"""Lists as state, variables that may be None, and arrays whose type a loop changes."""

import numpy as np
import pytest

from loopwright.ir.errors import SourceError


def test_a_delay_line_in_each_spelling(agrees, reals):
    def f(x):
        y = np.empty_like(x)
        slid, queue, ring = [0.0, 0.0, 0.0], [0.0] * 2, [0 for _ in range(3)]
        for t in range(len(x)):
            slid[1:] = slid[:2]
            slid[0] = x[t]
            queue.append(x[t])
            oldest = queue.pop(0)
            ring[t % 3] += x[t]
            y[t] = 0.1 * slid[2] + oldest + queue[-1] + ring[(t + 1) % len(ring)]
        return y, slid[1]

    agrees(f, (reals(7),), (reals(5, dtype=np.float32),), (reals(0),))


def test_the_data_may_pick_an_item(agrees, raises_alike, ints):
    def f(keys):
        counts = [0, 0, 0]
        for key in keys:
            counts[key] += 1
            counts[0], counts[1] = counts[1], counts[0]
        counts.reverse()
        counts.insert(1, 9)
        counts += [4]
        return np.array(counts)

    agrees(f, (ints(20) % 6 - 3,))
    raises_alike(f, (np.array([3]),))


def test_a_short_loop_may_build_a_list(agrees, reals):
    def f(a):
        rows = []
        for k in range(3):
            rows.append(a[k] * k)
        return rows[1] + rows[2]

    agrees(f, (reals(3, 4),))


def same(items):
    return items


def named_twice(a):
    one = [0.0]
    other = one
    one[0] = a[0]
    return other[0]


def given_back(a):
    one = [0.0]
    other = same(one)
    one[0] = a[0]
    return other[0]


def held(a):
    one = [0.0]
    both = (one, 1)
    one[0] = a[0]
    return both[0][0]


def repeated_rows(a):
    rows = [[0.0]] * 2
    row = rows[0]
    row[0] = a[0]
    return rows[1][0]


def changed_by_a_helper(a):
    def put(items):
        items[0] = a[0]

    one = [0.0]
    put(one)
    return one[0]


def changed_in_its_loop(a):
    one = [1.0, 2.0]
    for item in one:
        one[1] = a[0] + item
    return one[1]


def changed_in_one_arm(a):
    one = [1.0, 2.0]
    _ = one.pop() if a[0] > 0 else 0.0
    return len(one)


def changed_beside_itself(a):
    one = [1.0, a[0]]
    return one + [one.pop()]  # noqa: RUF005


def changed_under_an_iterator(a):
    one = [1.0, 2.0]
    pairs = enumerate(one)
    one[0] = a[0]
    for _, item in pairs:
        a[1] += item


@pytest.mark.parametrize(
    "function",
    [
        *(named_twice, given_back, held, repeated_rows),
        *(changed_beside_itself, changed_under_an_iterator),
        *(changed_by_a_helper, changed_in_its_loop, changed_in_one_arm),
    ],
)
def test_a_list_that_may_be_shared_cannot_change(translation, function):
    with pytest.raises(SourceError, match="another name"):
        translation(function, np.ones(2))


def test_comprehensions(agrees, reals):
    def f(a, b):
        i = 7
        gaps = np.array([[abs(p - b[j]).max() for j in range(len(b))] for p in a])
        return gaps, sum([i * w for i, w in enumerate((0.5, 2))]) + i

    agrees(f, (reals(70, 2), reals(3, 2)), general=False)


def test_what_the_items_of_a_comprehension_share_is_left_to_cpython(translation):
    def grown(a):
        a[0] += 1
        return a

    def rows(a):
        return np.array([grown(a) for _ in range(len(a))])

    def functions(a):
        return [lambda: k for k in range(2)][0]()  # noqa: B023, RUF015

    for function, reason in (rows, "earlier items"), (functions, "share its variable"):
        with pytest.raises(SourceError, match=reason):
            translation(function, np.ones(2), specialised=True)


def test_a_number_may_be_none(agrees, raises_alike, reals):
    def first_above(a, limit):
        for i in range(len(a)):
            if a[i] > limit:
                return i
        return None

    def f(a, limit):
        least = None
        for x in a:
            if least is None or x < least:
                least = x
        at = first_above(a, limit)
        half = None if at is None else at / 2
        return -1 if half is None else half + 0, least + 1

    agrees(f, (reals(6), 0.5), (reals(6), 9.0))
    raises_alike(f, (reals(0), 0.5))


def first_positive(a):
    for i in range(len(a)):
        if a[i] > 0:
            return i
    return None


def test_none_is_never_taken_for_a_number(agrees, translation):
    def guarded(a):
        for k in range(2):
            at = first_positive(a[k:])
            if at is None or k > 1:
                break
            a[at] -= 1
        return -1 if at is None else +at

    agrees(guarded, (np.array([-1, 1]),), (np.array([2, 0]),), (np.array([0, 0]),))
    for use in (
        lambda a: a[first_positive(a) :],
        lambda a: 1 if first_positive(a) else 2,
        lambda a: first_positive(a) == 0,
        lambda a: (first_positive(a), 1),
    ):
        with pytest.raises(SourceError, match="may be None"):
            translation(use, np.ones(2), specialised=True)


def test_an_array_may_widen_in_the_first_iteration(agrees, reals, ints):
    def box(image):
        total = np.zeros((3, 2), np.float32)
        for dy in range(2):
            for dx in range(3):
                total = total * 0.1 + image[dy : dy + 3, dx : dx + 2]
        return total

    def rows(a, n):
        total, previous, k = 0, None, 0
        for row in a:
            total = total + (row if previous is None else row - previous)
            previous = row
        counts = np.ones(2, np.int8)
        while k < n:
            counts = counts / 3
            k += 1
        return total, counts

    agrees(box, (ints(4, 4, dtype=np.int32),))
    agrees(rows, (reals(4, 2), 3), (reals(1, 2), 1), general=False)


def test_flat_and_ndenumerate(agrees, reals):
    def f(a):
        out, last = np.empty_like(a), 0.0
        for x in a.T.flat:
            last = last / 2 + x
        for (i, j), x in np.ndenumerate(a * 2):
            out[i, j] = x * j
        return out, last

    agrees(f, (reals(3, 4),))


def test_the_data_may_pick_one_of_several_arrays(agrees, reals):
    def f(a, b, turns):
        for turn in turns:
            chosen = (a, b)[turn]
            chosen[-1] += len(chosen)

    agrees(f, (reals(3), reals(5), np.array([1, 0, -1])))
