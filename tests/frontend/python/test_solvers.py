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


def test_errors_and_large_systems_are_numpys(reals):
    compiled = lw.jit(solved)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        compiled(np.array([[1.0, 2], [2, 4]]), np.ones(2))
    with pytest.raises(np.linalg.LinAlgError):
        compiled(reals(2, 3), reals(2))
    for n in (64, 65):
        a, b = reals(n, n), reals(n)
        np.testing.assert_allclose(compiled(a, b), solved(a, b), 1e-9 * (n < 65))
