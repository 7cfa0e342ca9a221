"""Numba's own objects, where a function mentions one. They are known by their modules and names,
so nothing here imports Numba: whoever has such an object has done that."""

import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from loopwright.frontend.python import script
from loopwright.frontend.python.numba.signatures import NUMBER_TYPES, is_from_numba
from loopwright.frontend.python.values import Record, Scalar, Static, Tensor, Value, describe
from loopwright.ir.errors import SourceError


def _unchanged(value: Any) -> Any:
    return value


def _first_thread() -> int:
    """What is proved gives the results of one thread doing it all."""
    return 0


# The overload that `register_jitable` makes, which gives the function itself.
_JITABLE = "ov_wrap"
_STAND_INS: dict[str, object] = {
    "prange": script.prange,
    "pndindex": np.ndindex,
    "literally": _unchanged,
    "literal_unroll": _unchanged,
    "get_thread_id": _first_thread,
}


def numba_name(value: object) -> str | None:
    """The name of one of Numba's functions or classes."""
    if isinstance(value, type | FunctionType) and f"{value.__module__}".startswith("numba."):
        return value.__name__
    return None


def stand_in(value: object) -> object:
    """What means the same as `numba.prange`, `numba.float32` and the like, or None."""
    if is_from_numba(value) and hasattr(value, "cast_python_value"):
        return NUMBER_TYPES.get(str(value))
    return _STAND_INS.get(numba_name(value) or "")


def numba_class(value: object) -> str | None:
    return type(value).__name__ if is_from_numba(value) else None


def through_numba(value: Any) -> object:
    """How CPython gets Numba's results from an `@intrinsic` or an overloaded function, or None."""
    is_users = isinstance(value, FunctionType) and not numba_name(value)
    overloads = [*overloads_of(value)] if is_users else []
    if not overloads and numba_class(value) != "_Intrinsic":
        return None
    is_itself = overloads and all(map(numba_name, overloads))
    return sys.modules["numba"].njit(value if is_itself else lambda *args: value(*args))


def overloads_of(function: FunctionType) -> Iterator[FunctionType]:
    """What a user's `@overload` or `@register_jitable` has put in its place, given the types."""
    templates = sys.modules.get("numba.core.typing.templates")
    if templates is not None and function is not script.prange:
        for known, kind in templates.builtin_registry.globals:
            for template in kind.templates if known is function else ():
                overload = getattr(template, "_overload_func", None)
                if overload and numba_name(overload) in (None, _JITABLE):
                    yield overload


def numba_type(value: Value) -> object:
    """For one of the `overloads_of` a function."""
    numba = sys.modules["numba"]
    match value:
        case Scalar():
            return numba.from_dtype(value.dtype.numpy)
        case Tensor():
            return numba.types.Array(numba.from_dtype(value.dtype.numpy), value.ndim, "A")
        case Record():
            return numba.types.BaseTuple.from_types([*map(numba_type, value)], value.named)
        case tuple():
            return numba.types.BaseTuple.from_types([*map(numba_type, value)])
        case Static(None | str() as constant):
            return numba.typeof(constant)
    raise SourceError(f"{describe(value)} cannot be passed to a function under `@overload`")
