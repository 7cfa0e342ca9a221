"""lw.jit: specialising, dispatching, and never running stale code."""

import ast
import importlib
import linecache
import os
import pickle
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopwright as lw
from loopwright import jitted

SETTINGS = types.SimpleNamespace(offset=1.0)
TABLE = np.array([1.0, 2.0, 3.0])


@pytest.fixture
def optimised(monkeypatch, tmp_path):
    """The programs that reach the optimiser, with an empty cache."""
    module, seen = jitted, []

    def counting(kernel, **options):
        seen.append(kernel)
        return lw.optimize(kernel, **options)

    monkeypatch.setenv("LOOPWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(module, "optimize", counting)
    return seen


@lw.jit
def axpy(y, x, alpha=2.0, *, into=None):
    if into is None:
        return y + alpha * x
    into[:] = y + alpha * x
    return into


def test_keywords_defaults_and_none():
    y, x, out = np.ones(3), np.arange(3.0), np.zeros(3)
    assert axpy(y, x).tolist() == [1, 3, 5]
    assert axpy(x=x, alpha=0.5, y=y).tolist() == [1, 1.5, 2]
    assert axpy(y, x, into=out) is out
    assert out.tolist() == [1, 3, 5]
    with pytest.raises(TypeError, match="'x'"):
        axpy(y)
    assert pickle.loads(pickle.dumps(axpy)) is axpy


def test_one_version_serves_every_size_of_its_kind(optimised):
    @lw.jit
    def add(a, b):
        return a + b

    for shape in ((3, 4), (1, 1), (0, 7), (20, 2)):
        assert add(np.ones(shape), np.ones(shape)[::-1]).sum() == 2 * np.prod(shape)
    assert len(optimised) == 1
    assert add(np.ones((3, 1)), np.ones((3, 4))).shape == (3, 4)
    assert add(np.ones(2, np.int8), 3).dtype == np.int8
    assert add(np.ones(2, np.int8), np.int64(3)).dtype == np.int64
    assert len(optimised) == 4
    with pytest.raises(ValueError, match=r"test_jit\.py:\d+:16: the shapes in `a \+ b`"):
        add(np.ones((3, 2)), np.ones((3, 4)))
    assert len(optimised) == 4


def test_a_slice_that_clamps_in_a_later_call_still_does():
    @lw.jit
    def head(a, k):
        return a[:k] * 2

    for k in (2, 9, -1, 3):
        assert head(np.arange(4), k).tolist() == (np.arange(4)[:k] * 2).tolist()


def test_every_kind_of_capture_is_followed(monkeypatch):
    factor, weights = 2.0, [1.0, 1.0]

    def helper(x, extra=0.0):
        return x + extra

    def replacement(x, extra=0.0):
        return x - extra

    def f(a):
        return helper(a * factor * weights[1] + SETTINGS.offset + TABLE)

    fast, a = lw.jit(f), np.ones(3)
    seen = set()

    def check():
        assert fast(a).tolist() == f(a).tolist()
        assert tuple(f(a)) not in seen
        seen.add(tuple(f(a)))

    check()
    factor = 3.0
    check()
    weights[1] = 5.0
    check()
    monkeypatch.setattr(SETTINGS, "offset", 0.25)
    check()
    monkeypatch.setitem(globals(), "TABLE", np.zeros(3))
    check()
    TABLE[1] = 7.0
    check()
    helper.__defaults__ = (100.0,)
    check()
    helper.__code__ = replacement.__code__
    check()


PROGRAM = """
import sys
import numpy as np
import loopwright as lw
from loopwright import jitted
from helpers import step

if sys.argv[1:]:
    jitted.optimize = None

@lw.jit
def f(a):
    return step(a).sum()

print(f(np.arange(4)))
"""


def test_a_later_process_reuses_the_work_unless_a_helper_changed(tmp_path):
    def run(helper, *flags):
        (tmp_path / "helpers.py").write_text(f"def step(a):\n    return {helper}\n")
        command = [sys.executable, "-B", tmp_path / "main.py", *flags]
        environment = os.environ | {"LOOPWRIGHT_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, text=True, env=environment).strip()

    (tmp_path / "main.py").write_text(PROGRAM)
    assert run("a + 1") == "10"
    assert run("a + 1", "without the optimiser") == "10"
    assert run("a + 2") == "14"


@pytest.mark.parametrize("damage", [b"", b"\xff\xfe", b'reverse("i")\n# end\n'])
def test_a_damaged_entry_is_replaced(optimised, tmp_path, damage):
    def scan(a):
        for i in range(1, len(a)):
            a[i] += a[i - 1]

    lw.jit(scan)(np.ones(3))
    for entry in tmp_path.glob("cache/*.pickle"):
        entry.write_bytes(damage)
    lw.jit(scan)(a := np.ones(3))
    assert (a.tolist(), len(optimised)) == ([1, 2, 3], 2)


def test_a_notebook_cell(monkeypatch):
    """A cell is only in `linecache`, and each of its statements is compiled alone."""

    cell = "from __future__ import annotations\nimport numpy as np\n"
    cell += "def f(a: Later):\n    return np.sqrt(a)\n"
    monkeypatch.setitem(
        linecache.cache, "<cell-1>", (len(cell), None, cell.splitlines(True), "<cell-1>")
    )
    names = {}
    flags = importlib.import_module("__future__").annotations.compiler_flag
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<cell-1>", "exec", flags), names)
    assert lw.jit(names["f"])(np.array([4.0])).tolist() == [2.0]


def test_threads_share_one_compilation(optimised):
    @lw.jit(fp="fast")
    def total(a):
        return a.sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, map(np.ones, range(8)))) == list(range(8))
    assert len(optimised) == 1
    assert total.schedule(np.ones(2)).fp == "fast"


def test_a_method_reads_the_attributes_of_its_object():
    class Filter:
        def __init__(self, gain):
            self.gain = gain

        @lw.jit
        def apply(self, a):
            return a * self.gain

    assert [Filter(gain).apply(np.ones(1))[0] for gain in (2.0, 3.0)] == [2.0, 3.0]


@pytest.mark.parametrize(
    ("argument", "reason"),
    [([1.0], "a list"), (np.ones(2, object), "object"), (np.ma.ones(2), "MaskedArray")],
)
def test_an_argument_that_cannot_be_compiled_is_named(argument, reason):
    with pytest.raises(lw.SourceError, match=f"argument `x`: .*{reason}"):
        lw.jit(axpy, fallback=False)(np.ones(2), argument)


def test_scheduling_a_jit_function_points_to_its_schedule_method():
    with pytest.raises(TypeError, match=r"its `schedule\(\*args\)` gives"):
        lw.optimize(lw.jit(lambda x: x + 1))


def test_calls_with_equal_shapes_are_each_checked():
    @lw.jit
    def add(out, a, share, count):
        for i in range(int(share * len(a)) + count[0]):
            out[i] += a[i]

    @lw.jit
    def double(out, a):
        out[:] = 2 * a
        return out

    a, out = np.arange(4.0), np.zeros(4)
    for share, count in ((0.5, 0), (0.75, 0), (0.75, 1)):
        add(out, a, share, np.array([count]))
    assert out.tolist() == [0, 3, 4, 3]
    for target in (out, np.zeros(8)[::2], np.zeros(4, ">f8"), np.zeros(4, ">f8")):
        assert double(target, a[::-1]) is target
        assert target.tolist() == [6, 4, 2, 0]
    assert double(a, a).tolist() == [0, 2, 4, 6]
    with pytest.raises(ValueError, match="read-only"):
        double(np.broadcast_to(out, 4), a)
