"""The types in which Numba does an operation, as its `typing` package declares them."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from loopwright.frontend.python.faults import SourceTypeError
from loopwright.frontend.python.numba.conversions import Conversion, best_overload, conversion
from loopwright.frontend.python.scalars import element_type
from loopwright.ir.types import (
    DType,
    bool_,
    c64,
    c128,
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


class Overload(NamedTuple):
    operands: tuple[DType, ...]
    result: DType


def _alike(dtypes: Sequence[DType], arity: int, result: DType | None = None) -> list[Overload]:
    return [Overload((dtype,) * arity, result or dtype) for dtype in dtypes]


def _widened(dtype: DType) -> DType:
    return u64 if dtype.kind == "uint" else i64


_INTEGERS, _WORDS = (i8, i16, i32, i64, u8, u16, u32, u64), (i64, u64)
_REALS, _COMPLEX = (f32, f64), (c64, c128)
_OF_WORDS = [Overload(pair, i64 if i64 in pair else u64) for pair in product(_WORDS, _WORDS)]
_OF_INEXACT = _alike(_REALS + _COMPLEX, 2)
_WIDENING = [Overload((each,), _widened(each)) for each in _INTEGERS]
_SIGNS = [*_WIDENING, *_alike(_REALS + _COMPLEX, 1), Overload((bool_,), i64)]
_SHIFTS = [Overload(pair, _widened(pair[0])) for pair in product(_INTEGERS, (u64, i64))]
_ORDERS = _alike((bool_, *_INTEGERS, *_REALS), 2, bool_)

_OVERLOADS: dict[str, list[Overload]] = {
    **dict.fromkeys(("add", "sub", "mul"), _OF_WORDS + _OF_INEXACT),
    **dict.fromkeys(("floordiv", "floormod"), _OF_WORDS + _alike(_REALS, 2)),
    "div": [each._replace(result=f64) for each in _OF_WORDS] + _OF_INEXACT,
    "divmod": _alike(_WORDS + _REALS, 2),
    "pow": [
        *_OF_WORDS,
        *(Overload(pair, pair[0]) for pair in product(_REALS, (i32, *_WORDS))),
        *_OF_INEXACT,
    ],
    **dict.fromkeys(("shl", "shr"), _SHIFTS),
    **dict.fromkeys(("bitand", "bitor", "bitxor"), _alike((bool_,), 2) + _OF_WORDS),
    "invert": _alike((bool_,), 1) + _WIDENING,
    **dict.fromkeys(("neg", "pos"), _SIGNS),
    "abs": _alike(_INTEGERS + _REALS, 1) + [Overload((each,), each.real) for each in _COMPLEX],
    **dict.fromkeys(("lt", "le", "gt", "ge"), _ORDERS),
    **dict.fromkeys(("eq", "ne"), _ORDERS + _alike(_COMPLEX, 2, bool_)),
    **{f"range{count}": _alike((i32, *_WORDS), count) for count in (1, 2, 3)},
    # The functions of `math`.
    "math.unary": _alike(_WORDS, 1, f64) + _alike(_REALS, 1),
    "math.binary": _alike(_WORDS, 2, f64) + _alike(_REALS, 2),
    "math.pow": [*(Overload((f64, each), f64) for each in _WORDS), *_alike(_REALS, 2)],
    "math.floor": _alike(_WORDS, 1) + _alike(_REALS, 1, i64),
}
_ON_BITS = ("shl", "shr", "bitand", "bitor", "bitxor", "invert")


@cache
def scalar_overload(op: str, *dtypes: DType) -> Overload:
    """For an operator or a built-in function, on numbers."""
    rated = ((each, [*map(conversion, dtypes, each.operands)]) for each in _OVERLOADS[op])
    found = best_overload(rated, Conversion.SAFE if op in _ON_BITS else Conversion.UNSAFE)
    if found is None:
        raise SourceTypeError(f"Numba has no `{op}` for {' and '.join(map(str, dtypes))}")
    return found


def takes(loop: Sequence[DType], dtypes: Sequence[DType]) -> bool:
    """Whether a ufunc's loop does for such operands. Beside a float, any integer fits any float."""
    is_mixed = any(each.is_integer for each in dtypes) and any(each.is_inexact for each in dtypes)
    return all(
        (is_mixed and given.is_integer and wanted.is_inexact) or np.can_cast(given, wanted)
        for given, wanted in zip(dtypes, loop, strict=True)
    )


@cache
def ufunc_overload(function: np.ufunc, *dtypes: DType) -> Overload:
    """The first of NumPy's loops that takes these."""
    for letters in (loop.replace("->", "") for loop in function.types):
        if set(letters).isdisjoint("egGmMO"):
            *operands, result = (element_type(np.dtype(letter)) for letter in letters)
            if takes(operands, dtypes):
                return Overload(tuple(operands), result)
    raise SourceTypeError(
        f"`np.{function.__name__}` does not take {' and '.join(map(str, dtypes))}"
    )
