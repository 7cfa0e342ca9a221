"""Running the C compiler: with which flags, and what to say when it fails."""

import functools
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.ir.compiler import INSTALL, compiler_command
from loopwright.ir.errors import CompileError
from loopwright.ir.frozen import cached_property
from loopwright.ir.process import run_command
from loopwright.ir.types import FpMode

_OPENMP_PROBE = "#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }\n"
# What shows, in gcc's macros or among the options of clang's front end, that values may change.
_INEXACT = re.compile(
    r"__FAST_MATH__|__FINITE_MATH_ONLY__ 1|__GCC_IEC_559 0|__FLT_EVAL_METHOD__ (?:-1|1|2)\b"
    r"|-menable-no-\w+|-mreassociate|-fdenormal-fp-math\S*=p\S*|-ffp-eval-method=[de]\w+"
    r"|-fno-signed-zeros|-freciprocal-math|-fapprox-func|-fveclib=(?!none)\w+"
)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        """Its version and this machine's CPU features, as its predefined macros tell them."""
        macros = run([*self.command, "-march=native", "-dM", "-E", "-x", "c", "-"])
        return "\n".join(sorted(macros.splitlines()))

    @property
    def is_clang(self) -> bool:
        return "__clang__" in self.fingerprint

    @cached_property
    def exact_flags(self) -> tuple[str, ...]:
        """They take back -ffast-math and its kin, and keep code that flushes to zero unlinked."""
        if self.is_clang:
            own = ["-fdenormal-fp-math=ieee", "-fveclib=none"]
        else:
            own = ["-fno-single-precision-constant"]
            own += ["-mfpmath=sse"] * ("__x86_64__" in self.fingerprint)
        return "-fno-fast-math", "-fno-unsafe-math-optimizations", *own

    @cached_property
    def liberties(self) -> tuple[str, ...]:
        """What it takes with floating point in spite of our flags, as a wrapper script may."""
        command = [*self.command, *flags("strict"), "-v", "-dM", "-E", "-x", "c", "-"]
        done = run_command(command)
        log = done.stderr.decode(errors="replace").splitlines()
        # Only the compiler proper's line has the options in their final form.
        options = " ".join(line for line in log if "cc1" in line)
        found = _INEXACT.findall(done.stdout.decode(errors="replace") + options * self.is_clang)
        contraction = re.findall(r"-ffp-contract=\w+", options)[-1:]
        return *sorted(found), *(each for each in contraction if each != "-ffp-contract=off")


def compiler() -> Compiler:
    return _compiler(compiler_command())


# One for each command, which then asks for its fingerprint once.
_compiler = functools.cache(Compiler)


def flags(fp: FpMode, extra: Sequence[str] = ()) -> tuple[str, ...]:
    """What follows `CC`. The meaning of `fp` comes last, so that no other flag overrides it."""
    # gcc contracts multiply-adds in spite of `#pragma STDC FP_CONTRACT OFF`.
    contraction = "off" if fp == "strict" else "fast"
    # These change no value. Keeping errno and the exception flags up to date blocks vectors.
    unobserved = "-fno-math-errno", "-fno-trapping-math"
    meaning = *compiler().exact_flags, f"-ffp-contract={contraction}", *unobserved
    # A short loop that straddles two cache lines can take half as long again.
    speed = ["-O3", "-march=native", "-falign-loops=64", "-fopenmp"]
    # gcc would copy the end of a loop into both arms of a choice, which then stays a branch.
    speed += ["-fno-split-paths"] * (not compiler().is_clang)
    # A `CC` with `-std=c23` would hide the POSIX names that signals.c needs.
    return *speed, "-D_DEFAULT_SOURCE", *extra, *meaning


def run(command: Sequence[str], input: str = "") -> str:
    """What a command of the toolchain prints."""
    try:
        done = run_command(command, input.encode(errors="replace"))
    except OSError as error:
        raise CompileError(f"cannot run {command[0]}: {error.strerror}. {INSTALL}") from None
    if done.returncode:
        failure = f"`{shlex.join(command)}` failed with status {done.returncode}"
        complaint = done.stderr.decode(errors="replace").strip()
        raise CompileError(f"{failure}:\n{complaint}" if complaint else failure)
    return done.stdout.decode(errors="replace")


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


def require_exact(fp: FpMode) -> None:
    """Refuse a compiler that would compute other values than `fp` allows."""
    taken = [e for e in compiler().liberties if fp == "strict" or "-ffp-contract" not in e]
    if taken:
        raise CompileError(
            f"`{shlex.join(compiler().command)}` changes floating-point results whatever flags "
            f'follow it ({", ".join(taken)}), so fp="{fp}" would not hold. '
            "Set CC to a compiler that adds no such flag as -ffast-math."
        )
