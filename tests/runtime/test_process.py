"""Compiling and running in a process that has modes, small stacks, bound threads or forks."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import region_of
from loopwright.ir import cores
from loopwright.runtime import cache, toolchain
from loopwright.runtime.library import threads
from tests.runtime.children import in_a_child

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the modes of x86")
two_cores = pytest.mark.skipif(cores.visible_cores() < 2, reason="needs two cores")
UPWARD, FLUSH = 0x4000, 0x8040

MODES = """
void set(unsigned modes) { __builtin_ia32_ldmxcsr(0x1F80 | modes); }
unsigned of_a_team(void) {
  unsigned found = 0;
  #pragma omp parallel num_threads(3) reduction(|: found)
  found = __builtin_ia32_stmxcsr() & 0xE040;
  return found;
}
"""


@lw.kernel
def third(b: lw.f64[:], a: lw.f64[:]):
    for i in range(len(a)):
        b[i] = a[i] / 3.0


def threaded(kernel=third, fp="strict"):
    schedule = lw.Schedule(kernel, fp=fp)
    schedule.parallelize("i")
    return schedule


def python(tmp_path, program, **settings):
    (path := tmp_path / "program.py").write_text(program)
    done = subprocess.run(
        [sys.executable, path], env=os.environ | settings, capture_output=True, timeout=200
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


@x86
def test_workers_take_the_callers_modes_and_do_not_keep_them(each_compiler):
    @lw.kernel
    def total(a: lw.f64[:]):
        result = 0.0
        for i in range(len(a)):
            result += a[i]
        return result

    modes = ctypes.CDLL(cache.build(MODES, "strict"))
    divide, add = threaded().compile(), threaded(total, "fast").compile()
    a, b = np.tile([1.0, 1e-310], 30), np.empty(60)
    terms = np.array([1e-30, 1e-30, 1.0])

    def run():
        results = set()
        # The first call makes the workers.
        for mode in (UPWARD, FLUSH, 0):
            modes.set(mode)
            with threads(3):
                divide(b, a)
                assert (add(terms) > 1) == (mode == UPWARD)
            assert b.tobytes() == (a / 3.0).tobytes()
            results.add(b.tobytes())
            modes.set(0)
            assert modes.of_a_team() == 0
        assert len(results) == 3

    in_a_child(run)


REGION = """#include <fenv.h>
#include <stdio.h>
static double a[60], b[60];
__attribute__((noinline)) static void third(void) {
#pragma scop
  for (int i = 0; i < 60; i++) b[i] = a[i] / 3.0;
#pragma endscop
}
int main(void) {
  for (int i = 0; i < 60; i++) a[i] = 1;
  for (int call = 0; call < 3; call++) {
    fesetround(call == 1 ? FE_UPWARD : FE_TONEAREST);
    third();
    printf("%a %a\\n", b[0], b[59]);
  }
}
"""


def test_a_regions_workers_round_as_its_caller(tmp_path, each_compiler):
    (source := tmp_path / "third.c").write_text(REGION)
    kernel = lw.from_c(source)
    source.write_bytes(rewrite([(region_of(kernel), threaded(kernel)._program, "")]))
    options = "-O2", "-fopenmp", "-Wno-unknown-pragmas", "-lm", "-o", str(tmp_path / "third")
    toolchain.run([*toolchain.compiler().command, str(source), *options])
    printed = toolchain.run(["env", "OMP_NUM_THREADS=3", str(tmp_path / "third")]).split()
    assert [float.fromhex(each) > 1 / 3 for each in printed] == [0, 0, 1, 1, 0, 0]


@lw.kernel
def inexact(out: lw.f64[:], x: float, y: float, z: float):
    out[0] = (x + y) - y
    out[1] = z != z
    out[2] = x / 10.0
    out[3] = x * 0.1 - 0.30000000000000004
    out[4] = -(x - x) + 0.0


def is_exact():
    ours, theirs = np.zeros(5), np.zeros(5)
    lw.Schedule(inexact).compile()(ours, 3.0, 1e17, np.nan)
    inexact(theirs, 3.0, 1e17, np.nan)
    return ours.tobytes() == theirs.tobytes() and sys.float_info.min / 2 > 0


CLANG = shutil.which("clang") or shutil.which("clang-19")
COMPILERS = [each for each in ("gcc", CLANG) if each]
FAST = [
    ("gcc", "-Ofast -ffast-math -funsafe-math-optimizations -ffp-contract=fast"),
    ("gcc", "-fassociative-math -fno-signed-zeros -freciprocal-math -ffinite-math-only"),
    ("gcc", "-fsingle-precision-constant"),
    (CLANG, "-Ofast -ffp-model=fast"),
    (CLANG, "-fno-honor-nans -freciprocal-math -fdenormal-fp-math=preserve-sign"),
]


@pytest.mark.parametrize(("compiler", "flags"), [each for each in FAST if each[0]])
def test_fast_math_in_cc_is_taken_back(compiler, flags, monkeypatch):
    monkeypatch.setenv("CC", f"{compiler} {flags}")
    assert is_exact()


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("flag", ["-ffast-math", "-freciprocal-math", "-ffp-contract=fast"])
def test_a_wrapper_that_has_the_last_word_is_refused(compiler, flag, tmp_path, monkeypatch):
    (wrapper := tmp_path / "cc").write_text(f'#!/bin/sh\nexec {compiler} "$@" {flag}\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    for _ in range(2):
        with pytest.raises(lw.CompileError, match='fp="strict" would not hold'):
            is_exact()


@x86
def test_loading_a_library_does_not_flush_to_zero(tmp_path, monkeypatch):
    start = "__attribute__((constructor)) static void f(void) { __builtin_ia32_ldmxcsr(0x9FC0); }"
    (tmp_path / "flush.c").write_text(start)
    monkeypatch.setenv("CC", f"gcc -include {tmp_path / 'flush.c'}")

    def run():
        assert is_exact()

    in_a_child(run)


@lw.kernel
def mirror(a: lw.f64[:, :]):
    for i in range(a.shape[0]):
        row = np.empty(a.shape[1])
        few = np.zeros(8)
        for j in range(a.shape[1]):
            row[j] = np.cbrt(a[i, j])
            few[j % 8] += 1
        for j in range(a.shape[1]):
            a[i, j] = row[a.shape[1] - 1 - j] + few[0]


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("standard", ["c99", "c11", "c2x"])
def test_emitted_c_builds_under_every_standard(compiler, standard, tmp_path):
    main = "int main(void) { double a[] = {1, 8, 27, 64}; mirror(a, 2, 2); return a[2] != 5; }"
    options = f"-std={standard}", "-pedantic", "-Wall", "-Werror", "-fopenmp", "-O1", "-x", "c"
    command = [compiler, *options, "-", "-lm", "-o", str(tmp_path / "main")]
    toolchain.run(command, f"{threaded(mirror).to_c()}{main}\n")
    toolchain.run([str(tmp_path / "main")])


def test_emitted_c_warns_of_fast_math():
    command = ["gcc", "-Werror", "-ffast-math", "-fsyntax-only", "-x", "c", "-"]
    assert (
        b"change the results"
        in subprocess.run(
            command, input=lw.Schedule(third).to_c().encode(), capture_output=True
        ).stderr
    )


SMALL_STACKS = f"""
import threading, numpy as np, loopwright as lw

def work():
    @lw.kernel
    def rows(a: lw.f64[:, :]):
        for i in range(a.shape[0]):
            t = np.empty(8000)
            u = np.empty(8000)
            for j in range(8000):
                t[j] = {" + ".join(["a[i, j]"] * 100)}
            for j in range(8000):
                u[j] = t[7999 - j]
            for j in range(8000):
                a[i, j] = u[7999 - j]

    s = lw.Schedule(rows)
    s.set_mem_type("u", "stack")
    s.parallelize("i")
    s.compile()(a := np.ones((4, 8000)))
    print(a.min())

threading.stack_size(32 * 1024)
threading.Thread(target=work).start()
"""


def test_small_stacks_are_enough(tmp_path):
    assert python(tmp_path, SMALL_STACKS, OMP_STACKSIZE="16K", OMP_NUM_THREADS="2") == ["100.0"]


BOUND = """
import ctypes, os, numpy as np, loopwright as lw

@lw.kernel
def root(a: lw.f64[:]):
    for i in range(len(a)):
        a[i] = np.sqrt(a[i])

if runtime := os.environ["LOADED_FIRST"]:
    ctypes.CDLL(runtime)
before = os.sched_getaffinity(0)
s = lw.Schedule(root)
s.parallelize("i")
s.compile()(np.ones(9))
print(lw.Target.host().cores, os.sched_getaffinity(0) == before)
"""


@two_cores
@pytest.mark.parametrize("runtime", ["", "libgomp.so.1"])
def test_bound_threads_hide_no_cores(runtime, tmp_path):
    printed = python(tmp_path, BOUND, OMP_PROC_BIND="true", CC="gcc", LOADED_FIRST=runtime)
    assert printed == [str(cores.usable_cores()), "True"]


@two_cores
def test_a_quota_limits_the_team_unless_the_user_chose(monkeypatch):
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda _: 1)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert lw.Target.host.__wrapped__().cores == 1
    function, a = threaded().compile(), np.ones(99)

    def run():
        function(a.copy(), a)
        assert len(os.listdir("/proc/self/task")) == 1

    in_a_child(run)
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert cores.team_sizes() == (0, 0)


def test_a_child_is_not_locked_out_of_a_reduction(each_compiler):
    @lw.kernel
    def histogram(counts: lw.i64[:], keys: lw.i64[:]):
        for i in range(len(keys)):
            counts[keys[i]] += 1

    function, enough = threaded(histogram).compile(), threading.Event()

    def run():
        # Gathering so many cells is most of the call, and is done under the lock.
        with threads(4):
            function(counts := np.zeros(10**5, np.int64), np.arange(9))
        assert counts.sum() == 9

    def keep_busy():
        while not enough.is_set():
            run()

    other = threading.Thread(target=keep_busy)
    other.start()
    try:
        for _ in range(8):
            in_a_child(run)
    finally:
        enough.set()
        other.join()


def test_a_fork_and_another_threads_compiler_do_not_wait_for_each_other(tmp_path, monkeypatch):
    started, may_go = tmp_path / "started", tmp_path / "go"
    for each in (started, may_go):
        os.mkfifo(each)
    stall = f'if mkdir "{tmp_path}/once"; then echo >"{started}"; read x <"{may_go}"; fi'
    (wrapper := tmp_path / "cc").write_text(f'#!/bin/sh\n{stall} 2>/dev/null\nexec gcc "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    other = threading.Thread(target=threaded().compile)
    other.start()
    started.read_text()

    def run():
        a, b = np.full(9, 3.0), np.empty(9)
        threaded().compile()(b, a)
        assert b.tolist() == [1] * 9

    try:
        in_a_child(run)
    finally:
        may_go.write_text("\n")
        other.join()
