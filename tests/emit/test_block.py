"""The body as one block in the middle of someone else's function."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.body import Surroundings
from loopwright.emit.dialect import EmbeddedDialect
from loopwright.runtime import cache, toolchain


@lw.kernel
def mirror(a: lw.f64[:], top: lw.f64[:], n: int, m: int):
    row = np.empty(m)
    for i in range(n):
        for j in range(m):
            row[j] = np.sqrt(a[j]) + (a[j] // 2.0) * (i // 3)
        for k in range(m):
            top[0] = np.fmax(top[0], row[m - 1 - k])


# No header, macros named like our variables, and a name in the way of ours.
HOST = """
{helpers}
#define x )
#define block )
#define row )
struct cell {{ int tag; double v; }};
int host(struct cell *lw_min, double *best, long long n, long long i) {{
  int ok = 1;
  {{ {block} }}
  return !ok;
}}
"""


@pytest.fixture(scope="module")
def source():
    schedule = lw.Schedule(mirror, fp="fast")
    schedule.apply('parallelize("i")\nvectorize("j")\nvectorize("k")')
    program = replace(schedule._program, language="c")
    cells = {"a": "lw_min[{0}].v", "top": "best[{0} * 1]"}
    sizes = {"n": "n", "m": "i"}
    dialect = EmbeddedDialect("lw2_")
    block = Surroundings(dialect, cells, sizes, {"x", "block", "row", "ok"}).loops(program, "ok")
    return HOST.format(helpers="\n".join(dialect.definitions()), block="\n".join(block))


def check(library):
    cells = np.zeros(37, np.dtype([("tag", "i4"), ("v", "f8")], align=True))
    cells["v"] = np.arange(37) * 1.5
    expected, best = np.zeros(1), np.zeros(1)
    mirror.py_func(cells["v"], expected, 11, 37)
    host = ctypes.CDLL(library).host
    host.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
    assert host(cells.ctypes.data, best.ctypes.data, 11, 2**61) == 1
    assert best[0] == 0
    assert host(cells.ctypes.data, best.ctypes.data, 11, 37) == 0
    assert best[0] == expected[0]


@pytest.mark.usefixtures("each_compiler")
def test_a_block_needs_no_header(source):
    check(cache.build(source, "strict", ["-std=c99", "-Wshadow"]))


def test_a_block_is_right_without_openmp(source, tmp_path):
    library = tmp_path / "serial.so"
    command = [*toolchain.compiler().command, "-shared", "-fPIC", "-xc", "-", "-lm", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    check(library)
