"""A returned view is a view, and a new array has the layout that NumPy gives it."""

import itertools

import numpy as np
import pytest

import loopwright as lw
from loopwright.runtime.results import result_orders, significant_strides

ROWS = np.array([2, 0, 1])
GRID = np.asfortranarray([[0, 1, 2], [2, 1, 0]])

NEW_ARRAYS = [
    lambda a, b: a + b,
    lambda a, b: np.exp(a.T),
    lambda a, b: (a + b).T,
    lambda a, b: (a + b).T * a.T,
    lambda a, b: a[::-1, ::2] * 2,
    lambda a, b: a[1] - b[2],
    lambda a, b: a[0, :, :1] * b[0, 0] + a[1],
    lambda a, b: a - b.max(axis=1, keepdims=True),
    lambda a, b: a.sum(axis=1),
    lambda a, b: a.std(axis=0),
    lambda a, b: a.argmax(axis=1),
    lambda a, b: a.cumsum(axis=1),
    lambda a, b: a.copy(),
    lambda a, b: a.copy("F"),
    lambda a, b: np.copy(a),
    lambda a, b: np.array(a),
    lambda a, b: a.astype(np.float32),
    lambda a, b: np.zeros_like(a),
    lambda a, b: np.empty_like(a).T,
    lambda a, b: np.zeros(a.shape).T,
    lambda a, b: np.full(a.shape, b),
    lambda a, b: np.where(a > 0, a, b),
    lambda a, b: np.clip(a, 0, 1),
    lambda a, b: np.roll(a, 1, axis=1),
    lambda a, b: np.diff(a),
    lambda a, b: np.triu(a[0]),
    lambda a, b: np.concatenate((a, b), axis=1),
    lambda a, b: np.stack((a[0], b[0]), axis=1),
    lambda a, b: np.stack((a[0], b[0])),
    lambda a, b: np.array((a[0], b[0])),
    lambda a, b: np.ascontiguousarray(a + b),
    lambda a, b: a[0] @ b[0].T,
    lambda a, b: (a[0] @ b[0].T).T,
    lambda a, b: np.einsum("ij,kj->ik", a[0], b[0]),
    lambda a, b: np.einsum("ijk,ijk->ki", a, b),
    lambda a, b: np.outer(a[0, 0], b[0, 0]),
    lambda a, b: np.multiply.outer(a[0], b[0, 0]),
    lambda a, b: a[ROWS],
    lambda a, b: a[:, ROWS],
    lambda a, b: a[0][:, ROWS],
    lambda a, b: a[0, 0][GRID],
    lambda a, b: a[0][GRID],
]


def arranged(order):
    values = np.random.default_rng(0).random((3, 4, 5))
    return values.transpose(order).copy().transpose(np.argsort(order))


@pytest.mark.parametrize("function", NEW_ARRAYS)
def test_a_new_array_has_its_axes_in_numpys_order(translation, function):
    program = translation(function, *[arranged((0, 1, 2))] * 2, specialised=True).program
    for orders in itertools.product([(0, 1, 2), (2, 1, 0), (1, 2, 0)], repeat=2):
        args = [
            *map(arranged, orders),
            *(globals()[n] for n in function.__code__.co_names if n.isupper() and n != "T"),
        ]
        strides = [significant_strides(each.shape, each.strides) for each in args]
        found = result_orders(program.returned, dict(zip(program.parameters, strides, strict=True)))
        expected = function(*args[:2])
        order = found.get(program.returns, range(expected.ndim))
        assert expected.transpose(order).flags.c_contiguous, (orders, order, expected.strides)


def shifted(a: lw.f64[:, :]):
    t = a.T + 1
    return t, t[1:], a.copy()


@pytest.mark.parametrize("build", [lw.jit, lambda f: lw.optimize(lw.kernel(f)).compile()])
def test_results_lie_as_numpys_and_share_what_those_share(build):
    function = build(shifted)
    for a in (arranged((0, 1, 2))[0], arranged((2, 1, 0))[0]):
        got, want = function(a), shifted(a)
        for one, other in zip(got, want, strict=True):
            assert (one.tolist(), one.strides) == (other.tolist(), other.strides)
        assert np.shares_memory(got[0], got[1])


def plain_views(a: lw.f64[:, 6], b: lw.f64[:, 6], k: int):
    for _ in range(k):
        a, b = b, a
    return (
        a,
        b.T[1:3],
        a[k, ::-2],
        a[k:1, None],
        np.diagonal(b),
        a.reshape(-1)[2:],
        b.ravel(),
        a[0].reshape(2, 3),
        np.ascontiguousarray(b),
    )


def views_by_data(a, b, k):
    return a[np.argmax(b[:, k])], (a if a[0, k] > b[0, 0] else b)[1:], np.broadcast_to(a[0], (2, 6))


@pytest.mark.parametrize(
    ("source", "build"),
    [
        (plain_views, lw.jit),
        (plain_views, lambda f: lw.Schedule(lw.kernel(f)).compile()),
        (views_by_data, lw.jit),
    ],
)
def test_a_view_of_an_argument_shows_the_callers_memory(source, build):
    def where(array):
        if not (array.size and np.shares_memory(array, memory)):
            return array.shape, array.tolist()
        cells = array.ctypes.data, array.shape, significant_strides(array.shape, array.strides)
        return cells, array.flags.writeable, array is a, array is b

    function, memory = build(source), np.random.default_rng(3).random((2, 8, 12))
    for a, b in (memory[:, :2].reshape(2, 4, 6), memory[:, :4, ::2], memory[:, :4, :6]):
        for k in (1, 2):
            assert [*map(where, function(a, b, k))] == [*map(where, source(a, b, k))]


def test_a_returned_row_that_the_data_pick_is_checked():
    with pytest.raises(IndexError):
        lw.jit(lambda a, at: a[at[0]])(np.ones((2, 2)), np.array([2]))


def test_an_argument_is_returned_only_if_no_loop_has_replaced_it():
    @lw.jit
    def grow(a, b, n, m):
        u = a.ravel()
        for _ in range(n):
            u, b = u + 1, b + 1
        for _ in range(m):
            b = b * 3
        return u, b

    a, b = np.zeros((2, 2)), np.ones(1)
    for n, m in ((2, 0), (0, 1), (0, 0)):
        u, grown = grow(a, b, n, m)
        assert (u.tolist(), grown.tolist(), grown is b) == ([n] * 4, [(1 + n) * 3**m], n == m)
