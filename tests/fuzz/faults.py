"""Plants faults, one at a time, in a copy of the source, and sees whether the fuzzer finds them.

The fuzzer draws only real steps, so it seldom meets a check that is there for faulty ones. A fault
in such a check names the `tests` that must find it.

python tests/fuzz/faults.py [WORD ...]      the faults whose names hold a word, or all
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import loopwright

SOURCE = Path(loopwright.__file__).parent
TESTS = Path(__file__).parents[1]
FAULTS = tomllib.loads(Path(__file__).with_name("faults.toml").read_text())["fault"]
# Limits in kernels and CPU time give the same verdict however busy the machine is.
# The time is two minutes of two cores.
COUNTS, CPU_SECONDS = {"kernels": 130, "irregular": 60, "programs": 300}, 240


def edits(fault):
    return [fault, *fault.get("also", ())]


def plant(fault, folder):
    """Copy the package into `folder` with the fault in it. Gives an environment that imports it."""
    package = shutil.copytree(SOURCE, folder / SOURCE.name)
    for edit in edits(fault):
        path = package / edit["file"]
        text = path.read_text()
        assert edit["right"] in text, f"{edit['file']} has changed: plant '{fault['name']}' afresh"
        path.write_text(text.replace(edit["right"], edit["wrong"], 1))
    return os.environ | {"PYTHONPATH": str(folder)}


def fuzz(environment, folder, *words):
    command = [sys.executable, "-m", "loopwright", "fuzz", *words]
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)


def cpu_time():
    times = os.times()
    return times.children_user + times.children_system


def hunt(fault):
    """The promise that the fuzzer finds broken, or None, and the CPU time that it took.

    A failure counts only if its case passes without the fault.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment, start = plant(fault, folder / "planted"), cpu_time()
        only = fault.get("only", "kernels")
        options = [f"--only={only}", f"--kernels={COUNTS[only]}", "--seconds=3600", "--seed=3"]
        options += [f"--toolchain={fault['toolchain']}"] if "toolchain" in fault else []
        options += [f"--step={step}" for step in fault.get("steps", ())]
        options += [f"--family={fault['family']}"] if "family" in fault else []
        printed = fuzz(environment, folder, *options, "--workers=1", "--shrink-seconds=0").stdout
        seconds = cpu_time() - start
        found = re.search(r"^FAILED \((.*?)\).*^  loopwright fuzz (.*?)$", printed, re.M | re.S)
        if found and fuzz(os.environ, folder, *shlex.split(found[2])).returncode != 1:
            return found[1], seconds
        if found:
            print(f"This fails without the fault too:\n{found[0]}")
    return None, seconds


def hunt_by_tests(fault):
    """As `hunt`, with "tests" for the promise."""

    def status(environment):
        command = [sys.executable, "-m", "pytest", "-x", str(TESTS / fault["tests"])]
        return subprocess.run(command, env=environment, capture_output=True).returncode

    with tempfile.TemporaryDirectory() as name:
        environment, start = plant(fault, Path(name)), cpu_time()
        fails, seconds = status(environment) == 1, cpu_time() - start
    return "tests" if fails and status(os.environ) == 0 else None, seconds


def main(words):
    missed = 0
    chosen = [each for each in FAULTS if not words or any(w in each["name"] for w in words)]
    for fault in chosen:
        promise, seconds = hunt_by_tests(fault) if "tests" in fault else hunt(fault)
        missed += promise is None or seconds > CPU_SECONDS
        print(f"{seconds:6.1f} s  {promise or 'MISSED':20} {fault['name']}", flush=True)
    print(f"{len(chosen) - missed} passed, {missed} failed")
    return 1 if missed or not chosen else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
