"""`np.linalg.norm` of each order."""

import numpy as np
import pytest

import loopwright as lw

MATRIX = np.random.default_rng(0).normal(size=(4, 5))


def constant_orders(a):
    rows = np.linalg.norm(a, 1, 1), np.linalg.norm(a, ord=np.inf, axis=0, keepdims=True)
    return *rows, np.linalg.norm(a, 3, axis=-1), np.linalg.norm(a, "fro"), np.linalg.norm(a[0], 2)


@pytest.mark.parametrize("a", [MATRIX, MATRIX.astype("f4"), MATRIX * 1j + 1, np.eye(3, dtype=int)])
def test_constant_orders(a):
    found = lw.jit(constant_orders, fallback=False)(a)
    for ours, theirs in zip(found, constant_orders(a), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


@pytest.mark.filterwarnings("ignore::loopwright.FallbackWarning")
def test_an_order_from_the_data():
    def norm(x, orders):
        return np.linalg.norm(x, orders[0])

    compiled, either = lw.jit(norm, fallback=False), lw.jit(norm)
    for x in MATRIX[0], np.zeros(0), np.array([1, np.nan]):
        for order in 1, 2, 2.5, np.inf:
            np.testing.assert_allclose(compiled(x, np.array([order], float)), norm(x, [order]))
    for order in 0, -1, -np.inf:
        assert either(MATRIX[0], np.array([order], float)) == norm(MATRIX[0], [order])


def test_a_matrix_norm_is_refused():
    with pytest.raises(lw.SourceError, match="along one axis"):
        lw.jit(lambda a: np.linalg.norm(a, 2), fallback=False)(MATRIX)
