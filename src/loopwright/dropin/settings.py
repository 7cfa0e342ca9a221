"""What the user's flags allow, and what machine they are for."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from loopwright.dropin.command import Command, Role
from loopwright.dropin.listing import Listing
from loopwright.dropin.tools import Untouched

if TYPE_CHECKING:
    from loopwright.ir.types import FpMode

CORES, EFFORT = "LOOPWRIGHT_CORES", "LOOPWRIGHT_EFFORT"
# Each may be taken back by a later `-fno-`.
_FORBIDDING = {
    "instruments the code": r"-(pg?|coverage|f(sanitize|profile-|auto-profile|cs-profile"
    r"|test-coverage|coverage-|instrument-functions|split-stack).*)",
    "gives overflow a meaning": r"-f(wrapv|trapv|no-strict-overflow)",
    "gives floating point another meaning": r"-f(rounding-math|signaling-nans"
    r"|single-precision-constant|fp-model=strict|fp-exception-behavior=(strict|maytrap)"
    r"|non-call-exceptions|cx-.*)",
    "makes a second file that describes the code": r"-(gsplit-dwarf.*|fstack-usage)",
    "changes how C is read": r"-(traditional.*|f(preprocessed|directives-only|exec-charset=.*"
    r"|wide-exec-charset=.*|pack-struct.*|no-builtin|plugin=.*|whole-program))",
    "starts threads of its own": r"-f(openacc|tree-parallelize-loops=.*|openmp-targets=.*)",
}
_FORBIDDEN_CODE = {
    "it watches the floating-point environment": r"\b(fetestexcept|feenableexcept|FENV_ACCESS)\b",
    "it has OpenMP in attributes": r"\[\[\s*(using\s+)?_*omp_*\s*:",
    "it has a raw string": r'\b(?:u8|[uUL])?R"',
    "it is the output of `opt`": r"\blw\d*_ok\b",
}


class Settings(NamedTuple):
    fp: "FpMode"
    # The compiler makes plain code, on which only threads gain.
    is_unoptimised: bool
    has_openmp: bool
    has_simd: bool
    # The user's own code calls the OpenMP runtime.
    needs_runtime: bool
    may_add_threads: bool
    macros: Mapping[str, str]

    @staticmethod
    def of(command: Command, listing: Listing) -> "Settings":
        """It raises `Untouched` where new loops might not mean what the old ones do."""
        require_plain_flags(command)
        macros, code = listing.macros(), listing.own_code()
        has_openmp = command.has_openmp
        _require_known_platform(macros)
        if has_openmp != ("_OPENMP" in macros):
            raise Untouched("`_OPENMP` does not follow from its flags")
        for reason, pattern in _FORBIDDEN_CODE.items():
            if re.search(pattern, code):
                raise Untouched(reason)
        if includes_files(listing):
            raise Untouched("its assembly includes another file")
        # The preprocessor leaves these to the compiler proper, which will not have the macros.
        for pragma in re.findall(r"(?m)^\s*#pragma (?!omp|acc|scop|endscop)\w+(.*)", code):
            if named := macros.keys() & re.findall(r"\w+", pragma):
                raise Untouched(f"a pragma uses the macro `{min(named)}`")
        # Without OpenMP, these may be the program's own stubs.
        names_runtime = bool(re.search(r"\bomp_(get|set|in|pause)_", code))
        has_teams = bool(re.search(r"#\s*pragma\s+omp\s+(?!simd|declare)", code))
        return Settings(
            fp=_fp(command, macros),
            is_unoptimised="__OPTIMIZE__" not in macros,
            has_openmp=has_openmp,
            has_simd=_is_on(command.last(r"-f(no-)?openmp-simd")),
            needs_runtime=has_openmp and (has_teams or names_runtime),
            may_add_threads=has_openmp or not names_runtime,
            macros=macros,
        )

    @property
    def vectors(self) -> tuple[int, int]:
        """Their bits, and how many registers there are."""
        if "__AVX512F__" in self.macros:
            return 512, 32
        return 256 if "__AVX__" in self.macros else 128, 32 if "__aarch64__" in self.macros else 16


def require_plain_flags(command: Command) -> None:
    """As much as can be told without the source."""
    if unknown := command.words(Role.OTHER):
        raise Untouched(f"it is built with `{unknown[0]}`")
    if (level := command.last(r"-O.*")) in ("-O0", "-Og", "-Os", "-Oz"):
        raise Untouched(f"`{level}` does not ask for speed")
    if "-nostdlib" in command.words(Role.LINKER):
        raise Untouched("`-nostdlib` leaves out the C library")
    for flag in command.words(Role.CODE):
        for effect, pattern in _FORBIDDING.items():
            if re.fullmatch(pattern, flag):
                name = re.escape(flag[2:].removeprefix("no-"))
                if command.last(f"{flag[:2]}(no-)?{name}") == flag:
                    raise Untouched(f"`{flag}` {effect}")


def includes_files(listing: Listing) -> bool:
    """Whether the object depends on more than the listing."""
    return ".incbin" in listing.text or bool(re.search(r'\.include\s*\\"', listing.text))


def cores() -> int:
    """To plan for. A program that is built on one core may well run on more."""
    return _count(CORES, max(os.cpu_count() or 1, 2))


def effort() -> int:
    """How many times the usual budget a source gets."""
    return _count(EFFORT, 1)


def _count(variable: str, usual: int) -> int:
    chosen = os.environ.get(variable, "")
    return int(chosen) if re.fullmatch(r"[1-9][0-9]{0,5}", chosen) else usual


def _is_on(flag: str) -> bool:
    return bool(flag) and not flag.startswith("-fno-")


def _require_known_platform(macros: Mapping[str, str]) -> None:
    if "__cplusplus" in macros or "__OBJC__" in macros:
        raise Untouched("it is not compiled as C")
    if "__GNUC__" not in macros or macros.keys() & {"__INTEL_COMPILER", "__NVCOMPILER"}:
        raise Untouched("the compiler is neither gcc nor clang")
    if "__clang__" not in macros and int(macros["__GNUC__"]) < 9:
        raise Untouched("gcc before version 9 cannot dismiss its threads for a `fork`")
    is_known = macros.keys() >= {"__linux__", "__LP64__"} and macros["__STDC_HOSTED__"] == "1"
    if not (is_known and macros.keys() & {"__SSE2__", "__ARM_NEON"}):
        raise Untouched("it is not for Linux on x86-64 or AArch64, with vectors and a C library")
    if macros.get("__FLT_EVAL_METHOD__", "0") not in ("0", "16"):
        raise Untouched("its floating point has excess precision")


def _fp(command: Command, macros: Mapping[str, str]) -> "FpMode":
    """No more than the compiler may do itself."""
    liberty = command.last(r"-f(no-)?(fast-math|unsafe-math-optimizations)|-fno-associative-math")
    is_fast = "__FAST_MATH__" in macros or command.last(r"-O.*") == "-Ofast"
    if _is_on(liberty) or (not liberty and is_fast):
        return "fast"
    contraction = command.last(r"-ffp-contract=.*").partition("=")[2]
    # By default gcc contracts unless it is asked for ISO C, and clang always.
    usual = "on" if "__clang__" in macros or "__STRICT_ANSI__" not in macros else "off"
    can_fuse = macros.keys() & {"__FMA__", "__FMA4__", "__ARM_FEATURE_FMA"}
    return "fma" if can_fuse and (contraction or usual) != "off" else "strict"
