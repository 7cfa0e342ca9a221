"""Arguments are used where they lie, and only the cells that the source writes are written."""

import mmap
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import loopwright as lw


@lw.kernel
def add_rows(out: lw.f64[:, :], x: lw.f64[:, :], lo: int, hi: int):
    for i in range(lo, hi):
        for j in range(out.shape[1]):
            out[i, j] += x[i, j]


@pytest.fixture(scope="module")
def add():
    return lw.optimize(add_rows).compile()


VIEWS = {
    "transposed": lambda a: a[:200, :200].T,
    "inner": lambda a: a[1:201, 1:201],
    "stepped": lambda a: a[::2, ::2],
    "backward": lambda a: a[199::-1, :199:-1],
}


def memory(seed=0):
    return np.random.default_rng(seed).random((400, 400))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_are_not_copied(add, view):
    got, want = memory(), memory()
    for x in (view(memory(1)), np.broadcast_to(memory(1)[0, :200], (200, 200))):
        add(view(got), x, 0, 0)
        tracemalloc.start()
        add(view(got), x, 0, 0)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < x.nbytes // 10
        add(view(got), x, 3, 190)
        add_rows(view(want), x, 3, 190)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("dtype", "offset"), [("=f8", 0), (">f8", 0), ("=f8", 1)])
def test_other_rows_are_not_written(add, tmp_path, dtype, offset):
    """A private mapping follows its file only in the pages that were never stored to."""
    path, page = tmp_path / "rows", mmap.PAGESIZE
    path.write_bytes(bytes(4 * page))
    with path.open("r+b", buffering=0) as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        out = np.ndarray((4, 8), dtype, mapped, offset, (page, 16))
        add(out, np.ones((4, 8)), 0, 2)
        file.write(b"\x40" * 4 * page)
    assert (out[:2] == 1).all()
    assert (out[2:] > 32).all()


def test_a_flat_argument_that_is_seen_as_rows():
    @lw.kernel
    def number(a: lw.i64[:], n: int, m: int):
        for i in range(n):
            for j in range(m):
                a[i * m + j] = 10 * i + j

    got, want = np.zeros((2, 40), np.int64)
    lw.optimize(number).compile()(got[::-3], 3, 4)
    number(want[::-3], 3, 4)
    np.testing.assert_array_equal(got, want)


def test_blas_gets_rows_whatever_the_caller_has():
    pytest.importorskip("scipy_openblas32")

    @lw.kernel
    def product(c: lw.f64[:, :], a: lw.f64[:, :], b: lw.f64[:, :]):
        for i in range(c.shape[0]):
            for k in range(b.shape[0]):
                for j in range(c.shape[1]):
                    c[i, j] += a[i, k] * b[k, j]

    schedule = lw.Schedule(product, fp="fast")
    schedule.as_matmul("i")
    function = schedule.compile()
    for view in VIEWS.values():
        c, a, b = (view(memory(seed)) for seed in range(3))
        want = c + a @ b
        function(c, a, b)
        np.testing.assert_allclose(c, want)


@pytest.mark.parametrize(
    "pair",
    [
        lambda a: (a, a),
        lambda a: (a[1:], a[:-1]),
        lambda a: (a, a.T),
        lambda a: (as_strided(a, (4, 4), (0, 8)), np.ones((4, 4))),
    ],
)
def test_arguments_that_overlap_give_what_cpython_does(add, pair):
    got, want = memory()[:4, :4].copy(), memory()[:4, :4].copy()
    add(*pair(got), 0, 3)
    add_rows(*pair(want), 0, 3)
    np.testing.assert_array_equal(got, want)


def test_a_read_only_array_may_be_passed_if_the_data_call_for_no_store():
    @lw.kernel
    def clamp(a: lw.f64[:], most: float):
        for i in range(len(a)):
            if a[i] > most:
                a[i] = most

    function, table = lw.Schedule(clamp).compile(), np.frombuffer(np.arange(4.0).tobytes())
    function(table, 9)
    with pytest.raises(ValueError, match="read-only"):
        function(table, 1)
