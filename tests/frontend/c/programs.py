"""Whole C programs, run before and after their regions are rewritten."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import loopwright as lw
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import read_kernels, region_of
from loopwright.ir.compiler import compiler_command

# `SHOW(a)` prints every byte of an object, and `FILL(a)` gives an array uneven values.
PRELUDE = r"""#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#define COUNT(a) ((int)(sizeof(a) / sizeof *(a)))
#define FILL(a) for (int q_ = 0; q_ < COUNT(a); q_++) (a)[q_] = (q_ * q_ * 7 % 23 + 1) / 0.7
#define SHOW(a) do { for (size_t q_ = 0; q_ < sizeof(a); q_++) \
    printf("%02x", ((const unsigned char *)&(a))[q_]); puts(""); } while (0)
"""
_FLAGS = ["-O1", "-fopenmp", "-ffp-contract=off", "-Wall", "-Wextra", "-Wshadow"]
_FLAGS += [
    "-Wno-unknown-pragmas",
    "-Wno-misleading-indentation",
    *os.environ.get("LOOPWRIGHT_TEST_CFLAGS", "").split(),
]


def write(folder, text, name="input.c"):
    """`[[` and `]]` stand for the pragmas."""
    text = re.sub(r"(?m)^\s*\[\[$", "#pragma scop", text)
    path = Path(folder, name)
    path.write_bytes(re.sub(r"(?m)^\s*\]\]$", "#pragma endscop", text).encode())
    return path


def rewritten(path, script=None, **options):
    """The file after `script`, or after the optimiser if there is none."""
    regions = []
    for kernel in read_kernels(path, **options):
        schedule = lw.optimize(kernel) if script is None else lw.Schedule(kernel)
        if script:
            schedule.apply(script)
        regions.append((region_of(kernel), schedule._program, str(schedule.log)))
    return rewrite(regions)


@dataclass
class Run:
    output: str
    warnings: int
    # For each time that a region ran: "new" or "old" loops.
    paths: list[str]


def run(path, *flags):
    """What the program does, or None if it does not compile."""
    binary = path.with_suffix(".out")
    command = [*compiler_command(), *_FLAGS, *flags, path, "-lm", "-o", binary]
    built = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if built.returncode:
        print(built.stderr)
        return None
    settings = os.environ | {"OMP_NUM_THREADS": "3", "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run([binary], capture_output=True, text=True, env=settings, timeout=20)
    assert done.returncode == 0, done.stderr
    print(built.stderr)
    return Run(done.stdout, built.stderr.count("warning:"), done.stderr.split())


def traced(folder, output):
    """The rewritten file, made to say which loops run."""
    say = rb'fputs(\1 ? "new " : "old ", stderr); \g<0>'
    path = Path(folder, "output.c")
    path.write_bytes(re.sub(rb"if \(!(lw\d*_ok)\) \{", say, output))
    return path


def same_results(folder, text, script="", **options):
    """Check that rewriting changes no result and adds no warning. Returns which loops ran."""
    source = write(folder, PRELUDE + text)
    before, after = run(source), run(traced(folder, rewritten(source, script, **options)))
    assert before is not None and before.output
    assert after is not None
    assert after.output == before.output
    assert after.warnings <= before.warnings
    return " ".join(after.paths)
