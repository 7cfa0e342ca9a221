"""Loopwright's output for AArch64, run under qemu against the source's loops. Nothing is timed."""

import os
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from itertools import count, zip_longest
from pathlib import Path

import numpy as np

from benchmarks.shapes import Shaper
from benchmarks.slowdowns import Operands, optimised, plain_source, slots_for
from loopwright.emit.entries import SLOT, call_entry
from loopwright.emit.function import emit_function
from loopwright.emit.region import rewrite
from loopwright.emit.signature import parameters
from loopwright.frontend.c.kernel import read_file, region_of
from loopwright.frontend.kernel import program_of
from loopwright.ir.target import Target
from loopwright.runtime import toolchain
from loopwright.testing.difftest import always_threaded

COMPILER, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
NEON = Target(cores=16, vector_bits=128, vector_registers=32, l1_bytes=2**16, l2_bytes=2**20)
KINDS = ("small", "medium")

_CORNERS = Path(__file__).with_name("arm_corners.c")
_THREADS, _TIMEOUT = 3, 300

# A call is a file, so that what it writes stays there: a count, a slot for each parameter, a word
# for each that tells whether it is an offset in the file, and the arrays.
_MAIN = """#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
int kernel_call(const long *slots);
int main(int count, char **words) {
  const int file = open(words[1], O_RDWR);
  long *call = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  for (long n = 1; n <= call[0]; n++) call[n] += call[call[0] + n] * (long)call;
  return kernel_call(call + 1);
}
"""


def missing_tools():
    if not (missing := [each for each in (COMPILER, QEMU) if not shutil.which(each)]):
        return None
    packages = "gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
    return f"cannot find {' or '.join(missing)}. On Debian or Ubuntu, `apt install {packages}`."


class Emulator:
    """Builds programs in `folder`, and runs them."""

    def __init__(self, folder):
        self._paths = (folder / str(number) for number in count())
        self._main = self.built(_MAIN, "strict", "-c")

    def file(self, source):
        (path := next(self._paths).with_suffix(".c")).write_text(source)
        return path

    def built(self, source, fp, *flags):
        """With a user's flags. Unless told not to, gcc fuses multiply-adds here."""
        command = [COMPILER, "-O3", "-fopenmp", *["-ffp-contract=off"] * (fp == "strict"), *flags]
        output = str(next(self._paths))
        # Static, so that qemu need not be told where the libraries are.
        toolchain.run([*command, "-static", "-o", output, str(self.file(source)), "-lm"])
        return output

    def printed(self, *command):
        settings = {"OMP_NUM_THREADS": str(_THREADS), "OMP_WAIT_POLICY": "passive"}
        options = {
            "env": os.environ | settings,
            "timeout": _TIMEOUT,
            "cwd": Path(command[0]).parent,
        }
        return subprocess.check_output([QEMU, *command], text=True, **options)

    def function(self, source, passed, fp, *flags):
        """What calls the source's `kernel_call` on some values, and changes their arrays."""
        return partial(self._call, self.built(source, fp, self._main, *flags), passed)

    def _call(self, program, passed, values, _count):
        arrays, end = {}, 8 * (1 + 2 * len(passed))

        def placed(array):
            nonlocal end
            start = end + -end % 16
            arrays[start], end = array, start + array.nbytes
            return start

        slots = slots_for(passed, values, placed)
        head = np.array([len(passed), *slots, *(each.passed == "address" for each in passed)])
        image = np.memmap(Path(program).with_name("call"), mode="w+", shape=end)
        copies = {
            at: np.ndarray(e.shape, e.dtype, image, at) for at, e in {0: head, **arrays}.items()
        }
        for at, array in {0: head, **arrays}.items():
            copies[at][...] = array
        self.printed(program, image.filename)
        for at, array in arrays.items():
            array[...] = copies[at]


def rewritten(path, fp, change=always_threaded):
    """The file as `opt` writes it, but with a trap where a call would fall back on the source."""
    kernels = read_file(path, command=[COMPILER, "-fopenmp"]).required()
    regions = [replace(region_of(each), original="__builtin_trap();") for each in kernels]
    programs = [change(optimised(each, fp, NEON)) for each in kernels]
    return rewrite([(*each, "") for each in zip(regions, programs, strict=True)], fp).decode()


def verdicts(emulator, cases, fp, kinds):
    """What was compared, and its fault or None."""
    yield from corner_verdicts(emulator, fp)
    for case in cases:
        yield from _case_verdicts(emulator, case, fp, kinds)


def corner_verdicts(emulator, fp):
    """Its values are the same in every mode of Loopwright."""
    expected = emulator.printed(emulator.built(_CORNERS.read_text(), "strict"))
    for title, change in (("as planned", lambda same: same), ("with all teams", always_threaded)):
        program = emulator.built(rewritten(_CORNERS, fp, change), fp, "-Wall", "-Werror")
        yield f"{_CORNERS.name} {title}", _fault_of(_other_line, expected, emulator, program)


def _other_line(expected, emulator, program):
    lines = zip_longest(expected.splitlines(), emulator.printed(program).splitlines())
    return next((f"it prints {got!r}, not {want!r}" for want, got in lines if want != got), None)


def _case_verdicts(emulator, case, fp, kinds):
    program, shaper = program_of(case.kernel), Shaper(case)
    source, passed = plain_source(case)
    plain = emulator.function(source, passed, "strict", "-O1")
    text = emit_function(always_threaded(optimised(case.kernel, fp, NEON)), fp, name="kernel")
    entry = call_entry("kernel", own := parameters(program))
    ours = {
        "to_c": emulator.function("\n".join([text, SLOT, *entry]), own, fp),
        "opt": emulator.function(rewritten(emulator.file(source), fp), passed, fp),
    }
    for shape in shaper.shapes(kinds):
        call = Operands(program, shaper.arguments(shape))
        for way, function in ours.items():
            runs = (partial(each, call.values) for each in (plain, function))
            yield f"{case.name} by {way}, {shape.kind}", _fault_of(call.fault, *runs, fp)


def _fault_of(comparison, *arguments):
    try:
        return comparison(*arguments)
    except subprocess.SubprocessError as error:
        return str(error)
