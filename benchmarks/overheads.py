"""What threads, memory, guards and short loops cost here, beside what the cost model counts."""

import ctypes
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import loopwright as lw
from benchmarks.slowdowns import CFunction, Operands, built
from loopwright.auto.cycles import cycles
from loopwright.auto.versioning import GUARD
from loopwright.emit.entries import CALL, SLOT, call_entry
from loopwright.emit.region import rewrite
from loopwright.emit.signature import parameters
from loopwright.frontend.c.kernel import region_of
from loopwright.runtime import cache

_TURNS = 10
_ROWS = 1000
_ADD = """int add(double *a, long n, const double *b, long m) {
#pragma scop
  for (long i = 0; i < n; i++) a[i] += b[i];
#pragma endscop
  return 0;
}
"""


class Overhead(NamedTuple):
    title: str
    measured: float
    modelled: float


@lw.kernel
def rows(a: lw.f64[:, :], b: lw.f64[:, :]):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            a[i, j] += b[i, j]


@lw.kernel
def mirror(a: lw.f64[:]):
    t = np.empty(4)
    for i in range(4):
        t[i] = a[i]
    for i in range(4):
        a[i] = t[3 - i]


@lw.kernel
def add(a: lw.f64[:], b: lw.f64[:]):
    for i in range(len(a)):
        a[i] += b[i]


@lw.kernel
def chain(a: lw.i64[:], steps: int):
    """Two operations of one cycle each, of which each waits for the other."""
    x, y = a[0], a[1]
    for i in range(steps):
        x = (x + y) ^ i
    a[0] = x


def measured():
    cycle = _seconds(lw.Schedule(chain)._program, [np.ones(2, np.int64), 10**5]) / (2 * 10**5)

    def added(title, kernel, script, *shapes):
        """What the steps add to the kernel as it is written."""
        times, counts = zip(_costs(kernel, "", shapes), _costs(kernel, script, shapes), strict=True)
        return Overhead(title, (times[1] - times[0]) / cycle, counts[1] - counts[0])

    yield added("a team", rows, 'parallelize("i")', (2, 1), (2, 1))
    yield added("an idle team", rows, 'parallelize("i", min_work=1000)', (2, 1), (2, 1))
    yield added("an allocation", mirror, 'set_mem_type("t", "heap")', (4,))
    yield Overhead("a test of two arrays for overlap", _guard_seconds() / cycle, 3 * GUARD)
    for trips in (1, 3, 8, 20, 100):
        seconds, count = _costs(rows, 'vectorize("j")', [(_ROWS, trips)] * 2)
        yield Overhead(f"a vector loop of {trips}", seconds / cycle / _ROWS, count / _ROWS)


def _costs(kernel, script, shapes):
    """Its seconds, and its cycles in the model."""
    schedule, arguments = lw.Schedule(kernel), [np.zeros(shape) for shape in shapes]
    schedule.apply(script)
    program = schedule._program
    sizes = {name: np.full(1, n, float) for name, n in Operands(program, arguments).sizes.items()}
    count = cycles(program, sizes, schedule.target)
    return _seconds(program, arguments), (count.work + count.overhead).item()


def _seconds(program, arguments, function=None):
    operands = Operands(program, arguments)
    run = (function or built(program, "strict")).bound(operands.values)
    return min(operands.seconds(run) for _ in range(_TURNS))


def _guard_seconds():
    """What `opt` adds to a loop in C that it does not change."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "add.c")).write_text(_ADD)
        region = region_of(lw.from_c(path))
    program, times = lw.Schedule(add)._program, []
    passed = parameters(program)
    for text in _ADD, rewrite([(region, region.program, "")]).decode():
        source = "\n".join([text, SLOT, *call_entry("add", passed)])
        library = ctypes.CDLL(cache.build(source, "strict"))
        address = ctypes.cast(library[f"add{CALL}"], ctypes.c_void_p).value
        function = CFunction(address, passed, library)
        times.append(_seconds(program, [np.zeros(1), np.zeros(1)], function))
    return times[1] - times[0]
