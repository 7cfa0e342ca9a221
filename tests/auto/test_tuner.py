"""The tuner. Speeds are made to differ a thousandfold, so that no test rests on a close timing."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import loopwright as lw
from loopwright.auto import records, tuner
from loopwright.auto.trial import Score
from loopwright.ir.affine import var
from loopwright.ir.expr import Call, Index

SIZES = {"n": 200}


@lw.kernel
def double(a: lw.f64[:]):
    n = len(a)
    for i in range(n):
        a[i] = a[i] * 2.0


def sabotage(name, c):
    @lw.intrinsic(c=c, name=f"tuner_{name}")
    def function(x: lw.f64, n: lw.i64) -> lw.f64:
        return x

    return f"tuner_{name}"


SLOW = sabotage("slow", "({ for (volatile int k = 0; k < 20000; k++); x; })")
CRASH = sabotage("crash", "(__builtin_trap(), x)")
HANG = sabotage("hang", "({ for (volatile int k = 1; k;); x; })")
WRONG = sabotage("wrong", "x + 1")
WRONG_WHEN_SMALL = sabotage("wrong_when_small", "n < 100 ? x + 1 : x")


class Sabotaged(lw.Schedule):
    """Its code passes each value through an intrinsic, behind the checker's back."""

    op = None

    @property
    def _program(self):
        program = super()._program
        (statement,) = program.statements
        size = Index(var("n"))
        value = Call(self.op, (statement.value, size), lw.f64)
        return replace(program, statements=(replace(statement, value=value),))


def split(factor, op=None, kernel=double, fp="strict"):
    schedule = (Sabotaged if op else lw.Schedule)(kernel, fp=fp)
    schedule.op = op
    schedule.split("i", factor)
    return schedule


def never():
    raise AssertionError("a record should have answered")


@pytest.fixture(autouse=True)
def tuned(tmp_path, monkeypatch):
    """The folder of records, empty at first."""
    monkeypatch.setenv("LOOPWRIGHT_CACHE_DIR", str(tmp_path))
    return tmp_path / "tuned"


@pytest.fixture
def trials(monkeypatch):
    """Trials run nothing, and give the speed-ups that are put in this list."""
    speedups = []
    monkeypatch.setattr(tuner, "run_trial", lambda _: Score(speedups.pop(0), records.machine()))
    return speedups


@pytest.mark.slow
def test_the_fastest_wins_and_faulty_candidates_are_dropped():
    faulty = [split(3, CRASH), split(4, HANG), split(5, WRONG), split(6, WRONG_WHEN_SMALL)]
    with pytest.warns(UserWarning, match="failed its test") as warned:
        best = tuner.tune(lambda: [*faulty, split(7)], split(2, SLOW), sizes=SIZES, seconds=600)
    assert best.log == split(7).log
    assert len(warned) == 2
    summary, crash, hang, wrong, wrong_when_small = best.notes
    assert summary.startswith("tuned for n = 200: ") and "1 candidate was timed" in summary
    assert "the process died" in crash and "took too long" in hang
    assert "200 cells differ" in wrong and "differs from the original double" in wrong_when_small


def test_a_slower_candidate_loses():
    best = tuner.tune(lambda: [split(3, SLOW)], split(2), sizes=SIZES)
    assert best.log == split(2).log
    assert "first choice stands; 1 candidate was timed" in best.notes[-1]


@pytest.mark.slow
def test_trials_run_on_an_executor():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        candidates = [split(3, CRASH), split(4)]
        best = tuner.tune(lambda: candidates, split(2, SLOW), sizes=SIZES, executor=pool)
    assert best.log == split(4).log


def test_a_worker_times_with_the_tuners_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    three = """*getenv("OMP_NUM_THREADS") == '3' ? x : -1"""
    candidate = split(4, sabotage("three_threads", three))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        # As Dask and joblib start theirs.
        with monkeypatch.context() as patch:
            patch.setenv("OMP_NUM_THREADS", "1")
            pool.submit(int).result()
        best = tuner.tune(lambda: [candidate], split(2, SLOW), sizes=SIZES, executor=pool)
    assert best.log == candidate.log == tuner.tune(never, split(2, SLOW), sizes=SIZES).log


def test_what_dask_leaves_in_the_environment_is_not_the_users_choice(monkeypatch):
    pytest.importorskip("distributed.nanny")
    before = records.machine()
    for name, value in (
        sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ").items()
    ):
        monkeypatch.setenv(name, str(value))
    assert records.machine() == before


def test_a_record_that_ignored_the_quota_still_answers(trials, monkeypatch):
    trials += [2.0]
    tuner.tune(lambda: [split(3)], split(2), sizes=SIZES)
    whole = lw.Target.host()
    monkeypatch.setattr(records, "visible_cores", lambda: whole.cores)
    monkeypatch.setattr(lw.Target, "host", lambda: replace(whole, cores=whole.cores + 1))
    assert tuner.tune(never, split(2), sizes=SIZES).log == split(3).log


def test_a_gain_within_the_noise_changes_nothing(trials):
    trials += [1.01]
    assert tuner.tune(lambda: [split(3)], split(2), sizes=SIZES).log == split(2).log


def test_a_record_answers_only_for_its_kernel_sizes_mode_and_machine(trials, monkeypatch):
    @lw.kernel
    def double(a: lw.f32[:]):
        n = len(a)
        for i in range(n):
            a[i] = a[i] * 2.0

    trials += [2.0, 3.0, 1.5]
    best = tuner.tune(lambda: [split(3), split(4), split(4), split(5)], split(2), sizes=SIZES)
    again = tuner.tune(never, split(2), sizes=SIZES)
    assert best.log == again.log == split(4).log
    assert again.notes == ("tuned for n = 200 earlier: 3.00 times as fast",)

    def is_answered(first, sizes=SIZES):
        return tuner.tune(list, first, sizes=sizes).log != first.log

    assert is_answered(split(2))
    assert not is_answered(split(2), {"n": 201})
    assert not is_answered(split(2, fp="fma"))
    assert not is_answered(split(2, kernel=double))
    assert not is_answered(split(8))
    monkeypatch.setenv("OMP_NUM_THREADS", "77")
    assert not is_answered(split(2))


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[: len(text) // 2],
        lambda text: b"\xff\xfe\x00" + text,
        lambda text: b"[" * 100_000,
        lambda text: b"[]",
        lambda text: text.replace(b'"version": 2', b'"version": 3'),
        lambda text: text.replace(b"3.0", b"null"),
        lambda text: text.replace(b"split", b"no_such_step"),
        lambda text: json.dumps(json.loads(text) | {"script": 'reverse("i")'}).encode(),
    ],
)
def test_a_bad_record_is_ignored_and_replaced(damage, trials, tuned):
    @lw.kernel
    def running_sum(a: lw.f64[:]):
        n = len(a)
        for i in range(1, n):
            a[i] += a[i - 1]

    first, old, new = (split(factor, kernel=running_sum) for factor in (2, 3, 4))
    trials += [3.0, 2.0]
    tuner.tune(lambda: [old], first, sizes=SIZES)
    (path,) = tuned.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert tuner.tune(lambda: [new], first, sizes=SIZES).log == new.log
    assert tuner.tune(never, first, sizes=SIZES).log == new.log


def test_a_record_that_cannot_be_written_is_a_warning(trials, tuned):
    tuned.write_text("in the way")
    trials += [2.0]
    with pytest.warns(UserWarning, match="cannot be kept"):
        assert tuner.tune(lambda: [split(3)], split(2), sizes=SIZES).log == split(3).log


def test_ctrl_c_keeps_the_best_and_a_later_search_goes_on_from_it(trials):
    def interrupted():
        yield split(3)
        raise KeyboardInterrupt

    trials += [2.0, 2.0, 1.5]
    best = tuner.tune(interrupted, split(2), sizes=SIZES)
    assert best.log == split(3).log and best.notes[-1].endswith("others were left")
    assert tuner.tune(never, split(2), sizes=SIZES, seconds=0).log == best.log
    assert tuner.tune(lambda: [split(3), split(4)], split(2), sizes=SIZES).log == best.log
    assert not trials


def test_ctrl_c_ends_a_trial_that_is_running():
    def candidates():
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        yield split(3, HANG)

    best = tuner.tune(candidates, split(2), sizes=SIZES)
    assert best.log == split(2).log
    assert len(best.notes) == 1 and best.notes[0].endswith("others were left")


def test_no_candidate_is_made_once_the_time_is_up(tuned):
    assert tuner.tune(lambda: iter(never, None), split(2), seconds=0).log == split(2).log
    assert not tuned.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": {"m": 5}}, "no size named m; the sizes are: n"),
        ({"sizes": {"n": -5}}, "cannot run with n = -5"),
        ({"seconds": -1}, "cannot be -1"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lw.NotApplicable, match=message):
        lw.optimize(double, tune=True, **options)


def test_jit_tunes_at_the_sizes_of_the_call(monkeypatch):
    def shift(a, by):
        for i in range(by, a.shape[0]):
            a[i, 0] += 1.0

    asked = []
    monkeypatch.setattr(tuner, "tune", lambda _, first, sizes, **__: asked.append(sizes) or first)
    lw.jit(shift, tune=True)(a := np.zeros((7, 3)), 5)
    assert sorted(asked[0].values()) == [3, 5, 7]
    assert a.sum() == 2
    with pytest.raises(IndexError):
        lw.jit(shift, tune=True)(np.zeros((7, 0)), 5)


@pytest.mark.slow
def test_the_command_line_tunes_a_c_file(tuned):
    gemm = Path(__file__).parents[2] / "examples" / "gemm.c"
    command = [
        sys.executable,
        "-m",
        "loopwright",
        "opt",
        gemm,
        "--tune",
        "--size",
        "n=40,m=50,p=60",
    ]
    done = subprocess.run([*command, "--seconds", "3"], capture_output=True, text=True, check=True)
    assert "#pragma omp" in done.stdout
    assert "tuned for n = 40, m = 50, p = 60" in done.stderr and "dropped" not in done.stderr
    (path,) = tuned.iterdir()
    assert json.loads(path.read_text())["sizes"] == {"n": 40, "m": 50, "p": 60}


def test_a_record_in_format_1_answers_whatever_the_rules_have_become(tuned, trials):
    tuned.mkdir()
    (tuned / "9b1f6c0d2e8a47f3b5c6d7e8f9a0b1c2d3e4f5a6.json").write_text(
        '{"version": 1, "kernel": "double", "sizes": {"n": 200},'
        ' "script": "split(\\"i\\", 8)\\n", "speedup": 1.5, "seconds": 60.0, "complete": true}'
    )
    found = lw.optimize(double, tune=True, sizes=SIZES)
    assert found.log == split(8).log
    assert found.notes[-1] == "tuned for n = 200 earlier: 1.50 times as fast"
    assert lw.optimize(double, tune=True, sizes={"n": 201}).log != split(8).log


def test_a_record_of_the_builtin_rules_outlives_them(trials):
    trials += [2.0]
    tuner.tune(lambda: [split(3)], split(2), sizes=SIZES, builtin=True)
    assert tuner.tune(never, split(5), sizes=SIZES, builtin=True).log == split(3).log


def test_the_key_of_format_2_is_the_released_one():
    """If this changes, stored records are no longer found, and need a migration."""
    target = lw.Target(cores=2, vector_bits=256, vector_registers=16, l1_bytes=1, l2_bytes=2)
    path = records.path_for(lw.Schedule(double, target=target), SIZES, "machine", builtin=True)
    assert path.stem == "0ed649f15669b902eded38b2fe9e6b7ebe03cf2f"
