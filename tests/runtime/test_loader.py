import multiprocessing
import sys
import threading

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import loopwright as lw
from loopwright.frontend.kernel import program_of
from loopwright.runtime.library import threads
from loopwright.runtime.loader import load


def compiled(kernel):
    return load(program_of(kernel), "strict")


@lw.kernel
def axpy_kernel(y: lw.f64[:, :], x: lw.f64[:, :], alpha: float):
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            y[i, j] += alpha * x[i, j]


@pytest.fixture(scope="module")
def axpy():
    return compiled(axpy_kernel)


def grid(n=3, m=4):
    return np.arange(n * m, dtype=float).reshape(n, m)


def misaligned(values):
    view = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "misaligned": misaligned,
    "subclass": lambda a: a.view(np.recarray),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_works(axpy, layout):
    y = layout(grid())
    axpy(y, layout(grid()), 2)
    np.testing.assert_array_equal(y, 3 * grid())


def test_keywords(axpy):
    y = grid()
    axpy(y, alpha=np.float32(2), x=grid())
    np.testing.assert_array_equal(y, 3 * grid())


def test_what_is_only_read_may_be_read_only_and_overlap_itself(axpy):
    y = grid()
    axpy(y, np.broadcast_to(1.0, (3, 4)), 2.0)
    np.testing.assert_array_equal(y, grid() + 2)


def test_interleaved_views_share_nothing(axpy):
    memory = grid(3, 6)
    expected = memory.copy()
    expected[:, ::3] += 2 * expected[:, 1::3]
    axpy(memory[:, ::3], memory[:, 1::3], 2.0)
    np.testing.assert_array_equal(memory, expected)


def test_odd_strides_that_never_meet(axpy):
    memory = np.zeros(8)
    axpy(as_strided(memory, (3, 2), (16, 24)), np.ones((3, 2)), 1.0)
    assert memory.tolist() == [1, 0, 1, 1, 1, 1, 0, 1]


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f, y: f(y, y, 1.0), ValueError, "`y` of axpy_kernel.. overlaps `x`"),
        (lambda f, y: f(y[1:], y[:-1], 1.0), ValueError, "overlaps `x`"),
        (lambda f, y: f(read_only(y), grid(), 1.0), ValueError, "read-only"),
        (lambda f, y: f(as_strided(y, (3, 4), (0, 8)), grid(), 1.0), ValueError, "each other"),
        (lambda f, y: f(as_strided(y, (2, 2), (32, 32)), grid(), 1.0), ValueError, "each other"),
        (lambda f, y: f(y, grid(2, 4), 1.0), IndexError, r"j\]` is out of bounds, with .* = 2"),
        (lambda f, y: f(y, grid().astype("f4"), 1.0), TypeError, "dtype float64, not float32"),
        (lambda f, y: f(y, np.ones(12), 1.0), TypeError, "2 dimensions, not 1"),
        (lambda f, y: f(y, grid().tolist(), 1.0), TypeError, "NumPy array, not list"),
        (lambda f, y: f(y, np.ma.array(grid()), 1.0), TypeError, "not MaskedArray"),
        (lambda f, y: f(y, grid(), "1"), TypeError, "real number, not str"),
        (lambda f, y: f(y, grid(), 1j), TypeError, "real number, not complex"),
        (lambda f, y: f(y, grid()), TypeError, "missing 'alpha'"),
        (lambda f, y: f(y, grid(), 1.0, 2.0), TypeError, "takes 3 arguments"),
        (lambda f, y: f(y, grid(), 1.0, x=y), TypeError, "multiple values"),
        (lambda f, y: f(y, grid(), 1.0, beta=1), TypeError, "unexpected keyword"),
    ],
)
def test_a_bad_call_writes_nothing(axpy, call, error, message):
    y = grid()
    with pytest.raises(error, match=message):
        call(axpy, y)
    np.testing.assert_array_equal(y, grid())


def test_scalars_and_results():
    @lw.kernel
    def mixed(a: lw.f32[:, 2], half: lw.f16, small: lw.u8, flag: lw.bool_, n: int):
        out = np.zeros((n, 2), np.float32)
        total = a[0, 0] - 1
        for i in range(n):
            for j in range(2):
                out[i, j] = a[i, j] * half + small if flag else 0
                total += out[i, j]
        return total, out

    function, a = compiled(mixed), np.ones((3, 2), np.float32)
    total, out = function(a, 0.5, 255, True, 2)
    assert (type(total), total, out.tolist()) == (np.float32, 1022, [[255.5] * 2] * 2)
    with pytest.raises(ValueError, match="256, which does not fit in u8"):
        function(a, 0.5, 256, True, 2)
    with pytest.raises(ValueError, match="does not fit in i64"):
        function(a, 0.5, 1, True, 2**63)
    with pytest.raises(TypeError, match="an integer, not float"):
        function(a, 0.5, 1, True, 2.0)


def test_a_fixed_extent_is_demanded():
    @lw.kernel
    def corner(a: lw.f64[:, 2]):
        a[0, 0] = 1

    with pytest.raises(ValueError, match="length 2 in dimension 1, not 3"):
        compiled(corner)(np.ones((3, 3)))


def test_huge_sizes_give_the_right_result_or_an_error():
    @lw.kernel
    def clipped(a: lw.f64[:], most: int):
        for i in range(min(len(a), most)):
            a[i] = 1

    @lw.kernel
    def window(a: lw.f64[:], k: int):
        for i in range(len(a)):
            if i < 4 * k:
                a[i] = 1

    a = np.zeros(3)
    compiled(clipped)(a, sys.maxsize)
    assert a.tolist() == [1, 1, 1]
    a = np.zeros(3)
    with pytest.raises(ValueError, match="overflow 64 bits"):
        compiled(window)(a, 2**62)
    assert not a.any()
    compiled(window)(a, 2**60)
    assert a.all()


@pytest.mark.parametrize("n", [2**28, 2**32, 2**59])
def test_a_local_that_cannot_be_allocated(n):
    @lw.kernel
    def greedy(a: lw.f64[:], n: int):
        a[0] = 1
        t = np.empty((n, n))
        t[n - 1, n - 1] = 2
        a[0] += t[n - 1, n - 1]

    a = np.zeros(1)
    with pytest.raises(MemoryError):
        compiled(greedy)(a, n)
    assert a[0] == 0
    compiled(greedy)(a, 3)
    assert a[0] == 3


def test_the_gil_is_released_and_contiguous_arrays_are_not_copied():
    @lw.kernel
    def count(progress: lw.i64[:], lanes: lw.i64[:]):
        # For longer than a time slice, since the two threads may share a core.
        for _ in range(20):
            for i in range(len(lanes)):
                progress[lanes[i]] += 1

    # Another thread can see a count that is neither the first nor the last only if both hold.
    function, lanes, seen = compiled(count), np.zeros(2_000_000, np.int64), set()
    progress = np.zeros(2, np.int64)
    for _ in range(200):
        worker = threading.Thread(target=function, args=(progress, lanes))
        worker.start()
        while worker.is_alive():
            seen.add(int(progress[0]) % len(lanes))
        if any(seen):
            break
    assert any(seen)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_in_a_forked_child():
    schedule = lw.Schedule(axpy_kernel)
    schedule.parallelize("i")
    function, y = schedule.compile(), grid()

    def run():
        with threads(2):
            function(y, grid(), 1.0)

    run()
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0
