"""A sample of the planted faults, through the command line. `make faults` hunts them all."""

import os
import re

import pytest

from loopwright.fuzz.dialects import BANNER
from tests.fuzz.faults import FAULTS, SOURCE, edits, fuzz, plant

ONE_KERNEL = "--kernels=1", "--workers=1", "--toolchain=cc"
KERNEL = f"""\
# {BANNER}
import loopwright as lw
@lw.kernel
def f(a: lw.f64[:], b: lw.f64[:], n: int):
    for i in range(n):
        a[i + 1] = a[i] / 3
        b[i] = 2
"""


def test_every_fault_can_still_be_planted():
    assert len(FAULTS) >= 20
    stale = [
        fault["name"]
        for fault in FAULTS
        if any(edit["right"] not in (SOURCE / edit["file"]).read_text() for edit in edits(fault))
    ]
    assert stale == []


@pytest.mark.slow
def test_a_failure_is_shrunk_and_its_command_reproduces_it(tmp_path):
    (fault,) = (each for each in FAULTS if "vector marks" in each["name"])
    faulty = plant(fault, tmp_path / "planted")
    (tmp_path / "k.py").write_text(KERNEL)
    found = fuzz(faulty, tmp_path, "k.py", "--step=vectorize", "--shrink-seconds=300", *ONE_KERNEL)
    assert found.returncode == 1
    assert re.search(r"FAILED \(sound\).* race on ", found.stdout)
    (script,) = tmp_path.glob("fuzz-failures/*/steps.txt")
    (step,) = (line for line in script.read_text().splitlines() if not line.startswith("#"))
    assert step.startswith("vectorize(")
    assert "b[i]" not in script.with_name("kernel.py").read_text()
    words = found.stdout.splitlines()[-1].split()[2:]
    assert fuzz(faulty, tmp_path, *words).returncode == 1
    assert fuzz(os.environ, tmp_path, *words).returncode == 0


@pytest.mark.parametrize(
    ("statement", "promise"),
    [("__builtin_trap();", "survives"), ("for (volatile int on = 1; on;) {}", "ends")],
)
@pytest.mark.slow
def test_the_fuzzer_outlives_compiled_code_that_crashes_or_hangs(tmp_path, statement, promise):
    work = "return [*lines, *body.work,"
    fault = {"file": "emit/function.py", "right": work, "wrong": f"{work} {statement!r},"}
    faulty = plant(fault | {"name": promise}, tmp_path / "planted")
    limits = tmp_path / "planted" / SOURCE.name / "fuzz" / "isolation.py"
    limits.write_text(limits.read_text() + "_CPU_SECONDS_FOR_A_CASE = 4\n")
    (tmp_path / "k.py").write_text(KERNEL)
    found = fuzz(faulty, tmp_path, "k.py", "--shrink-seconds=0", *ONE_KERNEL)
    assert found.returncode == 1
    assert f"FAILED ({promise})" in found.stdout


@pytest.mark.slow
def test_an_optimiser_that_overruns_its_allowance_is_stopped_and_named(tmp_path):
    start = "    start = Schedule(kernel"
    fault = {"file": "auto/optimize.py", "right": start, "wrong": f"    while True: pass\n{start}"}
    faulty = plant(fault | {"name": "time"}, tmp_path / "planted")
    limits = tmp_path / "planted" / SOURCE.name / "fuzz" / "isolation.py"
    limits.write_text(limits.read_text() + "_LEEWAY = 0.1\n")
    found = fuzz(faulty, tmp_path, "--only=programs", "--shrink-seconds=0", *ONE_KERNEL)
    assert "FAILED (time)" in found.stdout
    assert fuzz(os.environ, tmp_path, *found.stdout.splitlines()[-1].split()[2:]).returncode == 0
