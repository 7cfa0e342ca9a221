"""`opt --prove`: our own outputs are proved, and none that is spoiled."""

import re
from functools import cache
from pathlib import Path

import pytest

import loopwright as lw
from benchmarks.kernels import CASES
from loopwright.cli import main
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import read_kernels, region_of
from loopwright.frontend.kernel import program_of
from loopwright.prover.output.proof import prove_blocks, prove_function
from tests.frontend.c.programs import write

GEMM = Path(__file__).parents[2] / "examples" / "gemm.c"
# The tiles then do not depend on the machine that runs the tests.
TARGET = lw.Target(vector_bits=512, vector_registers=32, l2_bytes=2**20)
PACKED = """
version("n * m * p < 1000")
tile(["i", "j", "k"], [2, 16, 64])
reorder("k_tile", "j_tile", "k_point", "i_point", "j_point")
pack("j_tile", "A[i, k]", ["i_point", "k_point"])
pack("k_point", "B[k, j]", ["k_point", "j_point"])
cache("k_point", "C")
pad("k_point", ["i_point", "j_point"])
vectorize("j_point")
parallelize("i_tile", min_work=500)
"""
SOURCES = {
    "product": (
        """void f(int n, int m, int p, double C[n][m], double A[n][p], double B[p][m]) {
          for (int i = 0; i < n; i++)
            for (int j = 0; j < m; j++)
              for (int k = 0; k < p; k++) C[i][j] += A[i][k] * B[k][j];
        }""",
        PACKED,
    ),
    "sweeps": (
        """double scale;
        void f(long n, int steps, double *a, const double *b) {
          for (int t = 0; t < steps; t++)
            for (long i = 0; i < n; i++) a[i] += scale * b[i + 1];
        }""",
        'vectorize("i")',
    ),
    "counter": (
        """int f(int n, double *restrict a) {
          int i = 0;
          [[
          for (; i < n; i++) a[i] *= 3;
          ]]
          return i;
        }""",
        'split("i", 4)',
    ),
    "flat": (
        """double f(int n, int m, int ld, float *to, const float *from) {
          double total = 1;
          for (int i = 0; i < n; i++)
            for (int j = 0; j < m; j++) { to[i * ld + j] = from[j]; total += from[j]; }
          return total;
        }""",
        'split("j", 8)',
    ),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    @cache
    def written(name):
        source, script = SOURCES[name]
        (kernel,) = read_kernels(write(tmp_path_factory.mktemp(name), source), function="f")
        schedule = lw.Schedule(kernel)
        schedule.apply(script)
        return region_of(kernel), rewrite([(region_of(kernel), schedule._program, "")]).decode()

    return written


def outcome(region, text):
    (found,) = prove_blocks([region], text.encode(), "strict")
    return found


@cache
def optimised(name):
    return lw.optimize(CASES[name].kernel, target=TARGET).to_c()


# Between them these have tiles, waves, packs, strips and reductions.
SAMPLE = {"matmul", "forward_substitution", "tridiagonal", "poisson_2d", "box_blur", "softmax"}


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=[pytest.mark.slow] * (each not in SAMPLE)) for each in CASES]
)
def test_each_kernel_of_the_benchmark_is_proved(name):
    found = prove_function(program_of(CASES[name].kernel), optimised(name), "strict")
    assert found.obstacle is None and found.versions, str(found)


def test_a_plan_for_many_cores_is_proved():
    kernel = CASES["matmul"].kernel
    text = lw.optimize(kernel, target=lw.Target(cores=16)).to_c()
    assert prove_function(program_of(kernel), text, "strict").obstacle is None


@pytest.mark.parametrize("name", SOURCES)
def test_a_block_is_proved_with_no_assumption(written, name):
    found = outcome(*written(name))
    assert (found.obstacle, found.versions, found.assumptions) == (None, 1, ())


# Each is wrong at some sizes, for some pointers, or on some machine.
SPOILED = [
    ("product", r" && lw_apart\(C_span, B_span\)", "", "`C` and `B` are apart"),
    ("product", r"LW_SPAN\(B, 0, p_\)", "LW_SPAN(B, 0, p_ - 1)", "`C` and `B` are apart"),
    ("product", r"LW_SPAN\(A, 0, n_\)", "LW_SPAN(A, 0, n_ + (1LL << 61))", "are apart"),
    ("product", r"lw_ok = arrays_apart", "lw_ok = indices_fit", "are apart"),
    (
        "product",
        r"a\.end <= b\.begin",
        "a.begin <= b.begin",
        "lw_apart|changed|struct|type|used as a number",
    ),
    ("product", r"x < y \? x : y", "x > y ? x : y", "outside|value|at once"),
    ("product", r"const long long n_ = n", "const int n_ = n", "overflow"),
    ("product", r"lw_min\(64, ", "lw_min(63, ", "value|never stored"),
    ("product", r"8\.0 \* 64 \* 16", "8.0 * 63 * 16", "outside"),
    ("product", r"LW_THREAD\)", "0)", "memory to itself"),
    ("product", r"LW_THREADS\)", "1)", "memory to itself"),
    ("product", r"lw_ok = B_pack_memory[^;]*", "lw_ok = 1", "memory to itself"),
    ("product", r"jp < 16", "jp < 12", "whole vectors"),
    ("product", r"(for \(long long kt)", r"\n#pragma omp simd\n\1", "at once|memory to itself"),
    ("product", r"(lw_finish\(&team\);)", r"\1 lw_ok = 0;", "after new code|not plain"),
    ("product", r"(int lw_ok = )", r"const int p = 1; \1", "hides `p`"),
    ("product", r"(int lw_ok = )", r"if (is_worthwhile) n = 0; \1", "changes `n`"),
    ("product", r"\+= A\[i\]", "-= A[i]", "outside the blocks"),
    ("product", r"(int lw_ok = )", r"\n#define m p\n\1", "`#define`"),
    ("product", r"(if \(!lw_ok\) \{)", r"lw_ok = 1; \1", "value|not done"),
    ("sweeps", r"lw_within\(n, 1LL << \d+\)", "n > 0", "overflow|are apart|wraps"),
    ("sweeps", r" && lw_apart\(\w+, scale_span\)|lw_apart\(scale_span, \w+\)", " && 1", "`scale`"),
    ("sweeps", r"n >= 96 \?", "n >= 3 ?", "one loop"),
    ("sweeps", r"i = peeled;", "i = peeled + 1;", "one loop"),
    ("counter", r"\) i = [^;]*;", ") i = n - 1;", "value"),
    ("flat", r"m_ <= ld_", "m_ <= ld_ + 1", "next|outside|are apart"),
    (
        "flat",
        r"8 \* jo \+ ji\]",
        "(int)(8 * jo + ji) * (int)n_ / (int)n_]",
        "overflow|outside|data",
    ),
]


@pytest.mark.parametrize(("name", "old", "new", "reason"), SPOILED, ids=[e[1] for e in SPOILED])
def test_a_spoiled_block_is_not(written, name, old, new, reason):
    region, text = written(name)
    spoiled, count = re.subn(old, new, text, count=1)
    assert count, text
    obstacle = outcome(region, spoiled).obstacle
    assert obstacle is not None and re.search(reason, obstacle.message), obstacle


SPOILED_KERNELS = [
    ("poisson_2d", r"2\*\*\d+", "2**63", "overflow"),
    ("poisson_2d", r"(else \{\s*for \(int64_t i = )1", r"\g<1>2", "may not do the same"),
    ("poisson_2d", r"(else \{)(\s*for \(int64_t i)", r"\1\n#pragma omp simd\2", "not do the same"),
    ("time_warp", r"(double cost_passed_3 = .*)\];", r"\1 - 1];", "."),
]


@pytest.mark.parametrize(("name", "old", "new", "reason"), SPOILED_KERNELS)
def test_a_spoiled_kernel_is_not(name, old, new, reason, monkeypatch):
    monkeypatch.setattr("loopwright.prover.output.proof.WORK", 6_000_000)
    spoiled, count = re.subn(old, new, optimised(name), count=1)
    obstacle = prove_function(program_of(CASES[name].kernel), spoiled, "strict").obstacle
    assert count and obstacle is not None and re.search(reason, obstacle.message), obstacle


def test_the_command_proves_each_version_or_says_why_not(tmp_path, monkeypatch, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main(["opt", *map(str, words), "--prove", "--cores", "4", "-o", str(tmp_path / "o.c")])
        return stop.value.code, capsys.readouterr().err

    gather = """void f(int n, double *a, double *b, int *at) {
      for (int i = 0; i < n; i++) a[i] = b[at[i]];
    }"""
    status, said = run(f"{write(tmp_path, gather)}:f")
    assert status == 3 and re.search(r"unproven: .* depends on data, at o.c:\d+", said)
    monkeypatch.setenv("LOOPWRIGHT_VERSIONS", "on")
    status, said = run(GEMM)
    assert not status and re.search(r"gemm.c:12:1: proved: .* in each of its \d versions", said)


def test_the_twins_of_merged_loops_with_a_private_scalar_are_proved():
    kernel = CASES["smooth_3d"].kernel
    schedule = lw.Schedule(kernel)
    schedule.parallelize(schedule.merge("z#0", "y#0"), min_work=1000)
    assert prove_function(program_of(kernel), schedule.to_c(), "strict").obstacle is None
    assert schedule.difftest()
