"""Numba's options, and what they make a function mean."""

from collections.abc import Mapping
from typing import Any

from loopwright.frontend.python.numba.signatures import (
    DeclaredSignature,
    declared_type,
    signature_of,
)
from loopwright.ir.errors import NotApplicable
from loopwright.ir.frozen import frozen
from loopwright.ir.types import DType, FpMode

_HEEDED = ("nopython", "forceobj", "parallel", "fastmath", "error_model", "locals", "inline")
_IDLE = (
    *("cache", "nogil", "boundscheck", "forceinline", "debug", "looplift", "_nrt"),
    *("no_rewrites", "no_cpython_wrapper", "no_cfunc_wrapper", "writable_args"),
    *("_dbg_extend_lifetimes", "_dbg_optnone"),
)


@frozen
class Semantics:
    """What a decorator says of its function's meaning. By default that is CPython's."""

    numba_types: bool = False
    # A number that is divided by zero raises ZeroDivisionError.
    checks_division: bool = False
    # The sums over a `prange` may be reordered, and it is expected to get threads.
    parallel: bool = False
    # So may all its sums, even in a caller under a stricter `fp`.
    reorders: bool = False
    # The numbers that it returns are Python's own.
    python_numbers: bool = False
    signatures: tuple[DeclaredSignature, ...] = ()
    # The variables whose every value is converted to a type.
    locals: tuple[tuple[str, DType], ...] = ()
    # Numba puts its code into a caller before that is typed, so there none of the above counts.
    is_inlined: bool = False
    # A division may become a product with the reciprocal.
    takes_reciprocals: bool = False

    @property
    def inherited(self) -> "Semantics":
        """That of a function with no decorator, which this one defines or calls."""
        return Semantics(self.numba_types, self.checks_division)

    def called_by(self, caller: "Semantics") -> "Semantics":
        if self.is_inlined and caller.numba_types:
            return Semantics(True, caller.checks_division, caller.parallel)
        return self


CPYTHON = Semantics()

# Calls ask for these of their helpers, so Numba's objects get them as attributes, once and for all.
NOTED_FUNCTION, NOTED_SEMANTICS = "_loopwright_function", "_loopwright_semantics"


def semantics_of(signatures: object, options: Mapping[str, Any]) -> Semantics:
    """Whoever states types in Numba's terms gets them."""
    if unknown := [name for name in options if name not in (*_HEEDED, *_IDLE)]:
        raise TypeError(f"jit() got an unexpected keyword argument {unknown[0]!r}")
    if (model := options.get("error_model", "python")) not in ("python", "numpy"):
        raise NotApplicable(f'`error_model` is "python" or "numpy", not {model!r}')
    if options.get("nopython") and options.get("forceobj"):
        raise NotApplicable("only one of `nopython` and `forceobj` can be true")
    listed = as_list(signatures)
    declared = {name: declared_type(each) for name, each in (options.get("locals") or {}).items()}
    typed = bool(options.get("nopython") or listed or declared) and not options.get("forceobj")
    parallel = options.get("parallel", False)
    return Semantics(
        typed,
        typed and model == "python",
        bool(parallel.get("prange", True) if isinstance(parallel, dict) else parallel),
        fp_of(options.get("fastmath")) == "fast",
        typed,
        tuple(map(signature_of, listed)),
        tuple((name, each) for name, each in declared.items() if isinstance(each, DType)),
        typed and options.get("inline") == "always",
        typed and not {"fast", "arcp"}.isdisjoint(_flags(options.get("fastmath"))),
    )


def as_list(signatures: object) -> list[Any]:
    """A decorator takes None, one, or a list."""
    return signatures if isinstance(signatures, list) else [signatures] * (signatures is not None)


def fp_of(fastmath: object) -> FpMode:
    flags = _flags(fastmath)
    return "fast" if flags & {"fast", "reassoc"} else "fma" if "contract" in flags else "strict"


def _flags(fastmath: object) -> set[str]:
    """`fastmath` is a truth value, or LLVM's flags in a set or a dict."""
    if not isinstance(fastmath, set | frozenset | dict):
        return {"fast"} if fastmath else set()
    return {flag for flag in fastmath if not isinstance(fastmath, dict) or fastmath[flag]}


def dispatcher_semantics(dispatcher: Any) -> Semantics:
    """That of a function under one of Numba's own decorators."""
    if (found := getattr(dispatcher, NOTED_SEMANTICS, None)) is None:
        options = {name: each for name, each in dispatcher.targetoptions.items() if name in _HEEDED}
        # Signatures that were only met in calls bind no later call.
        signatures = [] if dispatcher._can_compile else dispatcher.nopython_signatures
        found = semantics_of(signatures, {**options, "locals": dispatcher.locals})
        vars(dispatcher).update({NOTED_FUNCTION: dispatcher.py_func, NOTED_SEMANTICS: found})
    return found


def ufunc_semantics(ufunc: Any) -> Semantics:
    """That of the function under `numba.vectorize`, which has NumPy's error model."""
    if (found := getattr(ufunc, NOTED_SEMANTICS, None)) is None:
        loops = ufunc._dispatcher.overloads.values() if ufunc._frozen else ()
        options = {"nopython": True, "error_model": "numpy"}
        found = semantics_of([each.signature for each in loops], options)
        vars(ufunc).update({NOTED_FUNCTION: ufunc._dispatcher.py_func, NOTED_SEMANTICS: found})
    return found
