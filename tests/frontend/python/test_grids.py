"""Coordinates, repeats, and shapes that change from one iteration to the next."""

import numpy as np
import pytest

import loopwright as lw


def test_grids_of_integers(agrees):
    def f(n, m):
        rows, columns = np.mgrid[0:n, 1:m:2]
        rows[0] = 7
        down, across = np.ogrid[:n, m:0:-1]
        return rows, columns, down, across, np.mgrid[2:n], np.indices((n, 2, m))

    agrees(f, (3, 6), (1, 0))


def test_a_complex_step_counts_the_points(agrees):
    def f(n, top):
        return np.mgrid[-1:top:7j, 0:n], np.mgrid[0:top:1j], *np.ogrid[0.3:1:4j, 0:1:3j]

    agrees(f, (3, 0.7))


def test_meshgrid(agrees, reals, ints):
    def f(x, y):
        x2, y2 = np.meshgrid(x, y)
        x[0] = 9
        return x2, y2, *np.meshgrid(x, y, x, indexing="ij"), *np.meshgrid(x, y, sparse=True)

    agrees(f, (reals(3), ints(4)))


def test_repeat(agrees, reals):
    def f(a, k):
        wide = np.repeat(a[:, None], k, axis=1)
        a[0] = 0
        return wide, a.repeat(3, axis=-1), np.repeat(a[0], 2), a.repeat(0, 0), np.repeat(1.5, k)

    agrees(f, (reals(2, 3), 4), (reals(2, 3), 0))
    agrees(lambda a, k: np.repeat(a, k), (reals(2, 3), 2), general=False)


def butterflies(x):
    """The Walsh-Hadamard transform, whose blocks double."""
    n = len(x)
    for level in range(int(np.log2(n))):
        pairs = x.reshape(n >> level + 1, 2, 2**level)
        low, high = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
        pairs[:, 0], pairs[:, 1] = low, high


def test_a_short_loop_whose_shapes_are_not_affine_is_written_out(agrees, reals):
    def pyramids(out, radix, levels):
        for r in range(len(out)):
            for level in reversed(range(levels)):
                if out[r] > 9:
                    break
                out[r] += np.arange(radix**level).sum()

    agrees(butterflies, (reals(16),), (reals(1),), general=False)
    agrees(pyramids, (reals(3), 2, 4), (reals(3), np.int64(3), 0), general=False)


def test_each_length_gets_its_own_version(reals):
    compiled = lw.jit(butterflies, fallback=False)
    for n in (4, 2):
        expected = reals(n)
        compiled(actual := expected.copy())
        butterflies(expected)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("count", "specialised"), [(33, True), (3, False)])
def test_a_long_one_is_refused_and_so_is_one_of_any_length(translation, count, specialised):
    def f(count):
        for i in range(count):
            np.zeros(i * i)

    with pytest.raises(lw.SourceError, match="is not an affine function"):
        translation(f, count, specialised=specialised)
