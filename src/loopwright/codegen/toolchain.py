"""Running the C compiler: with which flags, and what to say when it fails."""

import functools
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.ir.compiler import INSTALL, compiler_command
from loopwright.ir.errors import CompileError
from loopwright.ir.frozen import cached_property
from loopwright.ir.types import FpMode

_OPENMP_PROBE = "#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }\n"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        """Its version and this machine's CPU features, as its predefined macros tell them."""
        macros = run([*self.command, "-march=native", "-dM", "-E", "-x", "c", "-"], input="")
        return "\n".join(sorted(macros.splitlines()))


def compiler() -> Compiler:
    return _compiler(compiler_command())


# One for each command, which then asks for its fingerprint once.
_compiler = functools.cache(Compiler)


def flags(fp: FpMode) -> tuple[str, ...]:
    # gcc contracts multiply-adds in spite of `#pragma STDC FP_CONTRACT OFF`.
    contraction = "off" if fp == "strict" else "fast"
    # These change no value. Keeping errno and the exception flags up to date blocks vectors.
    unobserved = "-fno-math-errno", "-fno-trapping-math"
    return "-O3", "-march=native", "-fopenmp", f"-ffp-contract={contraction}", *unobserved


def run(command: Sequence[str], input: str | None = None) -> str:
    """What a command of the toolchain prints."""
    try:
        done = subprocess.run(
            command, input=input, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise CompileError(f"cannot run {command[0]}: {error.strerror}. {INSTALL}") from None
    if done.returncode:
        failure = f"`{shlex.join(command)}` failed with status {done.returncode}"
        raise CompileError(f"{failure}:\n{done.stderr.strip()}" if done.stderr else failure)
    return done.stdout


def compile_library(source: str, options: Sequence[str], output: str) -> None:
    """Compile `source` into the shared library `output`."""
    command = compiler().command
    try:
        library = ("-shared", "-fPIC", "-o", output, "-x", "c", "-")
        run([*command, *library, *options, "-lm"], input=source)
    except CompileError:
        try:
            run([*command, "-fopenmp", "-o", output, "-x", "c", "-"], input=_OPENMP_PROBE)
        except CompileError as error:
            message = f"{command[0]} cannot build OpenMP programs. {INSTALL}\n{error}"
            raise CompileError(message) from None
        raise
