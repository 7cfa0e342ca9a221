import json
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

GEMM = (Path(__file__).parents[2] / "examples" / "gemm.c").read_text()

SMOOTH = """\
import loopwright as lw
print("chatter")

@lw.kernel
def smooth(a: lw.f64[:, :], index: lw.i64[:]):
    n, m = a.shape
    for i in range(1, n):
        for j in range(m):
            a[i, j] += a[i - 1, j]
    for k in range(len(index)):
        a[0, index[k]] = k
"""

TWO_REGIONS = """\
void up(int n, double *a) {
#pragma scop
  for (int i = 0; i < n; i++) a[i] += STEP;
#pragma endscop
}
void down(int n, double *a) {
#pragma scop
  for (int i = 0; i < n; i++) a[i] -= STEP;
#pragma endscop
}
"""


@pytest.mark.slow
def test_opt_writes_a_file_that_prints_the_same(run):
    assert run("opt gemm.c -o fast.c", gemm_c=GEMM).status == 0
    assert "omp parallel" in Path("fast.c").read_text()
    printed = []
    for name in ("gemm.c", "fast.c"):
        subprocess.run(["gcc", "-O1", "-fopenmp", "-ffp-contract=off", name, "-lm"], check=True)
        printed.append(subprocess.check_output(["./a.out", "131"]))
    assert printed[0] == printed[1]
    assert run("test gemm.c --against fast.c").status == 0


def test_opt_prints_only_c_for_a_python_kernel(run):
    result = run("opt k.py --schedule steps", k_py=SMOOTH, steps='vectorize("j")')
    assert result.status == 0
    assert "omp simd" in result.out and "chatter" not in result.out


def test_opt_takes_macros_and_one_function(run):
    Path("headers").mkdir()
    Path("headers/step.h").write_text("#define STEP SIZE\n")
    source = '#include "step.h"\n' + TWO_REGIONS
    line = "opt two.c:down -I headers -DSIZE=2 --schedule steps"
    result = run(line, two_c=source, steps='parallelize("i")')
    assert result.status == 0
    assert source[: source.index("void down")] in result.out
    assert "omp parallel" in result.out


@pytest.mark.parametrize(
    ("step", "status"), [('reverse("i")', 1), ('reverse("z")', 2), ('reverse("k")', 3)]
)
def test_a_refusal_has_its_status_and_leaves_the_output_alone(run, step, status):
    result = run("opt k.py --schedule steps -o out.c", k_py=SMOOTH, steps=step, out_c="precious")
    assert result.status == status
    assert re.search(r"(k\.py|steps):\d+:\d+: ", result.err)
    assert Path("out.c").read_text() == "precious"


def test_a_write_that_fails_half_way_leaves_the_old_file(run):
    run("show k.py", k_py=SMOOTH, steps="", out_c="precious")
    done = subprocess.run(
        [
            sys.executable,
            "-B",
            "-m",
            "loopwright",
            "opt",
            "k.py",
            "--schedule=steps",
            "-o",
            "out.c",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "out.c: cannot write it" in done.stderr
    assert Path("out.c").read_text() == "precious"
    assert sorted(path.name for path in Path().iterdir()) == ["k.py", "out.c", "steps"]


def test_output_has_the_permissions_of_an_ordinary_file(run):
    assert run("opt k.py --schedule steps -o out.c", k_py=SMOOTH, steps="").status == 0
    assert Path("out.c").stat().st_mode == Path("k.py").stat().st_mode


def test_check_goes_on_after_a_refusal(run):
    script = 'a, b = split("j", 4)\n# why not\nreverse("i")\nvectorize(b)\nreverse("k")\n'
    result = run("check k.py steps", k_py=SMOOTH, steps=script)
    assert result.status == 1
    assert re.findall(r"^steps:(\d): (\w+)", result.out, re.MULTILINE) == [
        ("1", "accepted"),
        ("3", "illegal"),
        ("4", "accepted"),
        ("5", "unproven"),
    ]


def test_check_gives_the_documented_json(run):
    result = run("check k.py steps --json", k_py=SMOOTH, steps='shift("j", 1)\nparallelize("i")')
    report = json.loads(result.out)
    accepted, refused = report.pop("steps")
    assert (result.status, report) == (1, {"version": 1, "verdict": "illegal"})
    assert accepted == {
        "line": 1,
        "step": 'shift("j", 1)',
        "verdict": "accepted",
        "message": None,
        "place": None,
        "witness": None,
        "repair": None,
    }
    witness = refused["witness"]
    assert (refused["place"]["file"], refused["place"]["line"]) == ("k.py", 9)
    assert list(witness) == ["array", "index", "params", "kind", "source", "sink"]
    assert list(witness["sink"]) == ["statement", "iterators", "action", "text", "place", "access"]
    assert (witness["array"], witness["index"], witness["kind"]) == ("a", [1, 0], "flow")
    assert witness["sink"]["iterators"] == {"i": 2, "j": 0}


def test_show_says_what_is_parallel_and_why_not(run):
    result = run("show k.py", k_py=SMOOTH)
    assert result.status == 0
    assert "a[i, j] += a[i - 1, j]" in result.out
    assert "flow on a: S0 -> S0" in result.out
    assert '"j" is parallel' in result.out
    assert '"i" is not parallel: S0 writes' in result.out


def test_test_passes_a_schedule_of_each_language(run):
    result = run("test k.py --schedule steps", k_py=SMOOTH, steps='parallelize("j")')
    assert (result.status, "bit-identical" in result.out) == (0, True)
    result = run("test two.c -DSTEP=1.5", two_c=TWO_REGIONS)
    assert (result.status, result.out.count("bit-identical")) == (0, 2)


def test_test_finds_a_wrong_rewrite(run):
    wrong = GEMM.replace("int k = 0", "int k = 1")
    result = run("test gemm.c --against wrong.c", gemm_c=GEMM, wrong_c=wrong)
    assert result.status == 1 and "gemm.c:" in result.err


def test_a_test_that_sees_only_nan_is_unproven(run):
    source = SMOOTH.split("def ")[0] + (
        "def f(a: lw.f64[:]):\n    for i in range(len(a)):\n        a[i] = (a[i] - a[i]) / 0.0\n"
    )
    result = run("test k.py", k_py=source)
    assert result.status == 3 and "inconclusive" in result.out


def test_bench_times_both_versions_at_the_size_asked_for(run):
    result = run("bench gemm.c --size n=20,m=30 --size p=7", gemm_c=GEMM)
    assert result.status == 0
    assert "n = 20, m = 30, p = 7" in result.out
    assert re.search(r"speed-up +\d+\.\d+x", result.out)


@pytest.mark.parametrize(
    ("line", "files", "message"),
    [
        ("show none.py", {}, "none.py: cannot read it"),
        ("show none.c", {}, "none.c"),
        ("show notes.txt", {"notes_txt": ""}, "expected x.c or x.py"),
        ("show k.py", {"k_py": "def f(:\n"}, "k.py:1:7: "),
        ("show k.py", {"k_py": b"\xff\x00"}, "k.py"),
        ("show k.py", {"k_py": "\nimport nonesuch\n"}, "k.py:2: importing it raised"),
        ("show k.py", {"k_py": "raise SystemExit(0)"}, "k.py:1: importing it raised"),
        ("show k.py", {"k_py": "x = 1"}, "no @lw.kernel function"),
        ("show k.py:other", {"k_py": SMOOTH}, "no function named `other`"),
        ("show k.c", {"k_c": "int x;"}, "k.c"),
        ("check k.py none", {"k_py": SMOOTH}, "none: cannot read it"),
        ("check k.py steps", {"k_py": SMOOTH, "steps": b"\n\xff"}, "steps:2: a script is UTF-8"),
        ("check k.py steps", {"k_py": SMOOTH, "steps": "\nspilt('i')"}, "steps:2:1: "),
        ("check two.c steps -DSTEP=1", {"two_c": TWO_REGIONS, "steps": ""}, "FILE:function"),
        ("opt k.py -o none/out.c", {"k_py": SMOOTH}, "cannot write it"),
        ("opt k.py -o .", {"k_py": SMOOTH}, "cannot write it"),
        ("opt k.py --fp sloppy", {"k_py": SMOOTH}, "sloppy"),
        ("test k.py --against k.c", {"k_py": SMOOTH}, "two C files"),
        ("bench k.py --size n", {"k_py": SMOOTH}, "NAME=N"),
        ("bench k.py --size q=3", {"k_py": SMOOTH}, "no size named q"),
        ("bench k.py --size n=-3", {"k_py": SMOOTH}, "n = -3"),
        ("bench k.py --size n=9000000,m=9000000", {"k_py": SMOOTH}, "memory"),
        (f"bench k.py --size n={10**24}", {"k_py": SMOOTH}, "cannot run with"),
        ("opt k.py --report ./k.py", {"k_py": SMOOTH}, "would replace"),
        ("check k.py steps --report steps", {"k_py": SMOOTH, "steps": ""}, "would replace"),
        ("fuzz --schedule steps", {"steps": ""}, "needs a FILE"),
    ],
)
def test_bad_input_gets_one_message(run, line, files, message):
    result = run(line, **files)
    assert result.status == 2
    assert message in result.err
    assert not result.out


def test_a_file_name_need_not_be_utf_8(run):
    result = run("show caf\udce9.c -DSTEP=1", **{"caf\udce9_c": TWO_REGIONS})
    assert result.status == 0 and "caf\\udce9.c" in result.out


def test_a_missing_compiler_says_what_to_install(run, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    result = run("test k.py", k_py=SMOOTH)
    assert result.status == 2 and "install" in result.err


@pytest.mark.slow
def test_fuzz_counts_the_verdicts_on_a_users_kernel(run):
    result = run("fuzz two.c:up -DSTEP=2 --kernels 1 --workers 1", two_c=TWO_REGIONS)
    assert result.status == 0
    assert re.search(r"^all +[1-9]\d* ", result.out, re.MULTILINE)
    assert result.out.endswith("no failure\n")


def test_fuzz_does_not_pass_a_kernel_that_is_too_large_to_enumerate(run):
    source = TWO_REGIONS.replace("i < n", "i < 100000")
    result = run("fuzz two.c:up -DSTEP=2 --kernels 1 --workers 1", two_c=source)
    assert result.status == 3 and "inconclusive" in result.out


@pytest.mark.slow
def test_fuzz_runs_on_a_dask_cluster(run):
    from distributed import LocalCluster

    line = "fuzz --kernels 1 --seed 7 --toolchain cc"
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        there = run(f"{line} --scheduler {cluster.scheduler_address}")
    assert there.status == 0
    assert there.out == run(line).out


def test_an_interrupt_during_start_up_prints_nothing():
    code = """
import signal, sys
from loopwright.cli import main
sys.addaudithook(lambda event, args: (event, *args[:1]) == ("import", "typer")
    and signal.raise_signal(signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
main(["--help"])"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")
