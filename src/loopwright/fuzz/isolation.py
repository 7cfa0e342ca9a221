"""Runs a job in a process of its own, and says what it was doing if it dies or hangs."""

import gc
import os
import pickle
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from loopwright.fuzz.specimen import Case, Failure, Toolchain
from loopwright.ir.errors import CompileError
from loopwright.runtime import toolchain as c_toolchain
from loopwright.testing.apart import Death, run_apart

_T = TypeVar("_T")

# We declare no array of variable length, but a C kernel's own rows may have length zero.
SANITIZER_FLAGS = "-fsanitize=address,undefined -fno-sanitize=vla-bound -fno-sanitize-recover=all"
# So that a prefetch, too, has to stay within its array.
_PREFETCH_AS_READ = "'-D__builtin_prefetch(at)=(void)*(const volatile char *)(at)'"

# CPU time catches a loop that never ends. The clock, which load stretches, is for deadlocks.
_CPU_SECONDS_FOR_A_CASE = 60
_WALL_SECONDS_FOR_A_CASE = 600
# The optimiser's allowance is stated for one machine, and the fuzzer may run on a slower one.
_LEEWAY = 2


def allowance(statements: int) -> float:
    """The CPU-seconds that the manual gives the optimiser for a kernel of this length."""
    return 10 * max(1, statements / 100)


class Died(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class Cabin:
    """What a job has of its own: a scratch folder, and a note of the case in hand."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._note = os.open(folder / "case", os.O_WRONLY | os.O_CREAT)

    def begin(self, case: Case, statements: int | None = None) -> None:
        """With `statements`, the work in hand is to optimise that many, within the allowance."""
        seconds = _CPU_SECONDS_FOR_A_CASE if statements is None else _LEEWAY * allowance(statements)
        overdue = (
            Failure("ends", "it does not end", case)
            if statements is None
            else Failure("time", f"optimising it takes over {seconds:.0f} CPU-seconds", case)
        )
        # Truncating is slow, and unpickling ignores what is left of a longer note.
        os.pwrite(self._note, pickle.dumps(overdue), 0)
        # Neither signal is handled, so either ends the process even inside C.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(_WALL_SECONDS_FOR_A_CASE)


def isolated(job: Callable[[Cabin], _T], toolchain: Toolchain, hash_seed: int = 0) -> _T:
    """The result of `job`, which must pickle. Raises Died if a case kills it."""
    with tempfile.TemporaryDirectory(prefix="loopwright-fuzz-") as name:
        folder = Path(name)
        settings = _settings(toolchain, folder) | {"PYTHONHASHSEED": str(hash_seed)}
        try:
            return run_apart(partial(_in_cabin, job, folder), settings)
        except Death as death:
            if not ((note := folder / "case").exists() and note.stat().st_size):
                message = f"the fuzzer cannot run with {toolchain}:\n{death.printed}"
                raise CompileError(message) from None
            overdue = pickle.loads(note.read_bytes())
            if death.timed_out:
                raise Died(overdue) from None
            message = "\n".join([str(death), *death.printed.splitlines()[:20]])
            raise Died(Failure("survives", message, overdue.case)) from None


def _in_cabin(job: Callable[[Cabin], _T], folder: Path) -> _T:
    # The checker's memos are large and hold no cycles, so collecting often only costs time.
    gc.set_threshold(200_000)
    return job(Cabin(folder))


def available_toolchains() -> list[Toolchain]:
    """The usual compiler, one of the other family if it has OpenMP, and gcc's sanitizers."""
    usual = c_toolchain.compiler()
    is_clang = "__clang__" in usual.fingerprint
    others = ["gcc"] if is_clang else ["clang", *(f"clang-{n}" for n in range(25, 13, -1))]
    found = [Toolchain(os.environ.get("CC") or Path(usual.command[0]).name)]
    found += [Toolchain(name) for name in others if shutil.which(name) and _has_openmp(name)][:1]
    if shutil.which("gcc") and Path(_runtime("gcc", "libasan.so")).is_absolute():
        found.append(Toolchain("gcc", sanitized=True))
    return found


def _has_openmp(compiler: str) -> bool:
    command = [compiler, "-fopenmp", "-fsyntax-only", "-x", "c", "-"]
    return not subprocess.run(command, input=b"#include <omp.h>", capture_output=True).returncode


def _runtime(compiler: str, library: str) -> str:
    return c_toolchain.run([compiler, f"-print-file-name={library}"]).strip()


def _settings(toolchain: Toolchain, folder: Path) -> dict[str, str]:
    settings = {
        "CC": toolchain.compiler,
        "LOOPWRIGHT_CACHE_DIR": str(folder / "cache"),
        # The calls of kernels are small. The step `version` is drawn like any other.
        "LOOPWRIGHT_VERSIONS": "off",
        "LOOPWRIGHT_NUMBA": "off",
        "OMP_WAIT_POLICY": "passive",
        "OPENBLAS_NUM_THREADS": "1",
    }
    if toolchain.sanitized:
        # ASan must be loaded first, and needs the C++ runtime that isl's exceptions go through.
        libraries = (
            _runtime(toolchain.compiler, name) for name in ("libasan.so", "libstdc++.so.6")
        )
        settings |= {
            "CC": f"{toolchain.compiler} {SANITIZER_FLAGS} {_PREFETCH_AS_READ}",
            "LD_PRELOAD": " ".join(libraries),
            "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=1",
        }
    return settings
