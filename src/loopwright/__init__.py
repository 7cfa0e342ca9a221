"""Loopwright makes loop nests fast, and proves that it did not change what they compute."""

# Importing `typing` for this would slow each start of `loopwright cc`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from numpy import (
        abs,
        acos,
        asin,
        atan,
        atan2,
        ceil,
        copysign,
        cos,
        cosh,
        exp,
        exp2,
        expm1,
        floor,
        fmod,
        hypot,
        isfinite,
        isinf,
        isnan,
        log,
        log1p,
        log2,
        log10,
        pow,
        round,
        sin,
        sinh,
        sqrt,
        tan,
        tanh,
        trunc,
    )

    from loopwright.auto.optimize import optimize
    from loopwright.auto.rule import ScheduleRule
    from loopwright.frontend.c.kernel import from_c
    from loopwright.frontend.python.kernel import kernel
    from loopwright.frontend.python.script import (
        broadcast,
        cast,
        erf,
        evaluate,
        floordiv,
        floormod,
        iter_var,
        load,
        max_value,
        min_value,
        opaque_axis,
        prange,
        ramp,
        reduce_axis,
        rsqrt,
        scan_axis,
        sigmoid,
        spatial_axis,
        store,
    )
    from loopwright.frontend.python.script import maximum as max
    from loopwright.frontend.python.script import minimum as min
    from loopwright.ir.errors import (
        CompileError,
        FallbackWarning,
        IllegalSchedule,
        LoopwrightError,
        Mismatch,
        NotApplicable,
        ParallelWarning,
        ScheduleError,
        SourceError,
        UnprovenSchedule,
        Witness,
        WrapWarning,
    )
    from loopwright.ir.intrinsics import intrinsic
    from loopwright.ir.target import Target
    from loopwright.ir.types import (
        bool_,
        c64,
        c128,
        f8,
        f16,
        f32,
        f64,
        i8,
        i16,
        i32,
        i64,
        u8,
        u16,
        u32,
        u64,
    )
    from loopwright.jitted import jit, njit
    from loopwright.prover.api import prove
    from loopwright.schedule.schedule import Schedule

# Each name is imported when it is first used, so that the command starts at once. One that is not
# listed here is looked for in the `_SHARED_HOMES`, in their order.
_HOMES = {
    "optimize": "auto.optimize:optimize",
    "ScheduleRule": "auto.rule:ScheduleRule",
    "from_c": "frontend.c.kernel:from_c",
    "kernel": "frontend.python.kernel:kernel",
    "max": "frontend.python.script:maximum",
    "min": "frontend.python.script:minimum",
    "intrinsic": "ir.intrinsics:intrinsic",
    "Target": "ir.target:Target",
    "jit": "jitted:jit",
    "njit": "jitted:njit",
    "prove": "prover.api:prove",
    "Schedule": "schedule.schedule:Schedule",
    # It needs Hypothesis, which is optional and slow to import, so `*` leaves it out.
    "strategies": "strategies:",
}
_SHARED_HOMES = (".ir.errors", ".ir.types", ".frontend.python.script", "numpy")

__all__ = [
    "CompileError",
    "FallbackWarning",
    "IllegalSchedule",
    "LoopwrightError",
    "Mismatch",
    "NotApplicable",
    "ParallelWarning",
    "Schedule",
    "ScheduleError",
    "ScheduleRule",
    "SourceError",
    "Target",
    "UnprovenSchedule",
    "Witness",
    "WrapWarning",
    "abs",
    "acos",
    "asin",
    "atan",
    "atan2",
    "bool_",
    "broadcast",
    "c64",
    "c128",
    "cast",
    "ceil",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "evaluate",
    "exp",
    "exp2",
    "expm1",
    "f8",
    "f16",
    "f32",
    "f64",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "from_c",
    "hypot",
    "i8",
    "i16",
    "i32",
    "i64",
    "intrinsic",
    "isfinite",
    "isinf",
    "isnan",
    "iter_var",
    "jit",
    "kernel",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "max_value",
    "min",
    "min_value",
    "njit",
    "opaque_axis",
    "optimize",
    "pow",
    "prange",
    "prove",
    "ramp",
    "reduce_axis",
    "round",
    "rsqrt",
    "scan_axis",
    "sigmoid",
    "sin",
    "sinh",
    "spatial_axis",
    "sqrt",
    "store",
    "tan",
    "tanh",
    "trunc",
    "u8",
    "u16",
    "u32",
    "u64",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES and name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from loopwright.ir.process import deep

    value = globals()[name] = deep(_imported)(name)
    return value


def _imported(name: str) -> object:
    from loopwright.ir.process import NO_FORK

    with NO_FORK:
        import importlib
        import pkgutil

        if name in _HOMES:
            return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}")
        homes = (importlib.import_module(home, __name__) for home in _SHARED_HOMES)
        return next(getattr(home, name) for home in homes if hasattr(home, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
