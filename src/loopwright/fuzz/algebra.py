"""Symbolic values, each represented by a hash of the term that computes it.

An operation whose order may change is real integer arithmetic on the hashes, so that it obeys just
the laws that a schedule may rely on. `<` and `>` agree with `min` and `max`, and any other
operation is uninterpreted. So guards go either way, but always the same way for the same term.
"""

import math
import operator
import zlib
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial

from loopwright.ir.expr import Const
from loopwright.ir.types import DType, FpMode

Operation = Callable[..., int]

_WORD = 2**64 - 1
_INFINITY = 2**63 - 1
_NAN = 2**63
_TAG, _UNSIGNED = 0xFFFF, 0xAB51


def _ignoring_nan(pick: Operation) -> Operation:
    return lambda x, y: y if x == _NAN else x if y == _NAN else pick(x, y)


_WRAPPING: dict[str, Operation] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "c.mul": operator.mul,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
}
_PICKS = {
    **dict.fromkeys(("min", "minimum", "fmin"), min),
    **dict.fromkeys(("max", "maximum", "fmax"), max),
}


@cache
def code(name: str) -> int:
    """Unlike `hash`, the same in every process."""
    return zlib.crc32(name.encode())


def scramble(*parts: int) -> int:
    mixed = hash(parts) * 0x9E3779B97F4A7C15 & _WORD
    return mixed ^ mixed >> 29


@cache
def wrapping(dtype: DType) -> Callable[[int], int]:
    """Brings a number into the range of `dtype`. Reals are modelled by 64-bit integers."""
    if dtype.kind == "bool":
        return lambda number: number & 1
    bits = 64 if dtype.is_inexact else dtype.bits
    mask, half = 2**bits - 1, 0 if dtype.kind == "uint" else 2 ** (bits - 1)
    return lambda number: (number + half & mask) - half


def constant(const: Const) -> int:
    """Identities keep their meaning."""
    if not const.dtype.is_inexact or const.value in (0, 1, -1):
        return int(const.value.real)
    if const.dtype.is_complex:
        return wrapping(const.dtype)(scramble(code(const.text)))
    if math.isinf(const.value):
        return _INFINITY if const.value > 0 else -_INFINITY - 1
    return _NAN if math.isnan(const.value) else wrapping(const.dtype)(scramble(code(const.text)))


def commutes(dtype: DType, fp: FpMode) -> bool:
    return fp == "fast" or not dtype.is_inexact


def _is_unsigned(real: int) -> bool:
    """Whether it stands for one that is never `-0.0`, and so ties with no other."""
    return real & _TAG == _UNSIGNED


def _real_function(op: str, label: int, wrap: Callable[[int], int], *operands: int) -> int:
    value = wrap(scramble(label, *operands))
    is_square = op in ("abs", "square") or (op == "mul" and operands[0] == operands[1])
    keeps_sign = op in ("add", "sqrt", "cast") and all(map(_is_unsigned, operands))
    return value & ~_TAG | _UNSIGNED if is_square or keeps_sign else value


def _rank(dtype: DType, fp: FpMode) -> Callable[[int], float | Fraction]:
    """The order of values, in which small constants lie near the middle."""
    if not commutes(dtype, fp):
        # Values often tie, as 0.0 and -0.0 do, so the order of a maximum's terms shows.
        return lambda x: (x >> 61) + _is_unsigned(x) * Fraction(x % 2**61 + 1, 2**62)
    if dtype.kind != "uint":
        return lambda x: x
    size = 2**dtype.bits
    ends = {0: -math.inf, size - 1: math.inf}
    return lambda x: ends.get(x, x - size * (2 * x >= size))


@cache
def comparison(op: str, dtype: DType, fp: FpMode) -> Operation:
    """The meaning of "lt", "le", "gt" or "ge" between operands of type `dtype`."""
    rank, holds = _rank(dtype, fp), getattr(operator, op)
    return lambda x, y: int(holds(rank(x), rank(y)))


@cache
def operation(op: str, dtype: DType, fp: FpMode) -> Operation:
    """The meaning of `op` with a result of type `dtype`."""
    wrap, label = wrapping(dtype), code(f"{op} {dtype}")
    if op == "not":
        return lambda x: int(not x)
    if commutes(dtype, fp) and op == "neg":
        return lambda x: wrap(-x)
    if op in ("minimum", "maximum") and not commutes(dtype, fp):
        return lambda x, y: _PICKS[op](y, x, key=_rank(dtype, fp))
    if op in ("min", "max") or (commutes(dtype, fp) and op in _PICKS):
        pick = partial(_PICKS[op], key=_rank(dtype, fp))
        return _ignoring_nan(pick) if op in ("fmin", "fmax") else pick
    if commutes(dtype, fp) and op in _WRAPPING:
        exact = _WRAPPING["bitor" if (op, dtype.kind) == ("add", "bool") else op]
        return lambda x, y: wrap(exact(x, y))
    if dtype.is_float:
        return partial(_real_function, op, label, wrap)
    return lambda *operands: wrap(scramble(label, *operands))
