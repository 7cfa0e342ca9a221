"""`np.linalg.solve` and `inv`."""

import numpy as np
import pytest

import loopwright as lw


def solved(a, b):
    return np.linalg.solve(a, b)


@pytest.mark.parametrize(
    ("left", "right"), [((4, 4), (4,)), ((4, 4), (4, 3)), ((2, 3, 3), (3,)), ((2, 3, 3), (2, 3, 1))]
)
def test_shapes(agrees, reals, left, right):
    agrees(solved, (reals(*left), reals(*right)), rounding=1e-12)


def test_types(agrees, reals, ints):
    def f(a, b):
        return np.linalg.solve(a, b), np.linalg.inv(a)

    z = reals(3, 3) + 1j * reals(3, 3)
    pairs = (z, reals(3)), (ints(3, 3), z), (z.astype(np.complex64), reals(3, dtype=np.float32))
    agrees(f, *pairs, (reals(0, 0), reals(0)), rounding=1e-6, general=False)


def test_rows_are_exchanged(agrees):
    agrees(solved, (np.array([[1e-20, 1, 0], [0, 0, 2], [1, 1, 0]]), np.ones(3)), rounding=1e-15)


@pytest.mark.parametrize("matrix", [np.array([[1.0, 2], [2, 4]]), np.ones((2, 3))])
def test_errors_are_numpys(translation, matrix):
    with pytest.raises(np.linalg.LinAlgError):
        translation(solved, matrix, np.ones(2))(matrix, np.ones(2))


def test_a_large_system_is_left_to_lapack(reals):
    a, b = reals(65, 65), reals(65)
    np.testing.assert_array_equal(lw.jit(solved)(a, b), solved(a, b))
