"""One spelling for expressions that have the same bits, but for the sign and payload of a NaN."""

import math
from dataclasses import replace
from functools import partial

from loopwright.frontend.c.operators import limits
from loopwright.ir.affine import TRUE, Affine, Condition, affine
from loopwright.ir.expr import Call, Cast, Const, Expr, Index, Select
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.statement import Statement
from loopwright.ir.types import DType, FpMode, bool_
from loopwright.prover.routine import factored, polarised

_COMMUTING = frozenset(("add", "mul", "eq", "ne", "bitand", "bitor", "bitxor"))
_MIRRORED = {"gt": "lt", "ge": "le"}
_SYNONYMS = {"fabs": "abs", "float_power": "pow"}
_TESTS = ("eq", "ne", "lt", "le", "gt", "ge")
# These give the same integer whether or not their operands have been widened.
_OF_ANY_WIDTH = (*_TESTS, "bitand", "bitor", "bitxor", "min", "max")
_ROUNDED_ONCE = ("add", "mul", "div", "neg", "sqrt", "abs")


def commutes(call: Call) -> bool:
    is_extremum = call.op in ("min", "max") and not call.dtype.is_inexact
    return (call.op in _COMMUTING or is_extremum) and not call.dtype.is_complex


def canonical(statement: Statement, fp: FpMode) -> Statement:
    return replace(factored(statement).rewritten(partial(_canonical, fp=fp)), if_changed=False)


def integer_value(expr: Expr) -> Affine | None:
    """The integer that it is, converted to its type."""
    match expr:
        case Index(value) | Cast(Index(value)):
            return value
        case Const(value, dtype) if dtype.is_integer or (dtype.is_float and value.is_integer()):
            return None if expr.text == "-0.0" else affine(int(value))
    return None


def keeps_bits(value: Expr, dtype: DType) -> bool:
    """Whether a conversion changes no more than an integer's signedness."""
    return value.dtype.is_integer and dtype.is_integer and value.dtype.bits == dtype.bits


def retyped(value: Expr, dtype: DType) -> Expr:
    return _canonical(Cast(value, dtype), "strict")


def _keeps_values(narrow: DType, wide: DType) -> bool:
    is_alike = narrow.kind == wide.kind or (narrow.kind, wide.kind) == ("uint", "int")
    return is_alike and narrow.bits < wide.bits


def _before_promotion(args: tuple[Expr, ...]) -> tuple[Expr, ...] | None:
    """The operands in the one narrower type that they come from, whose values the wider one has."""
    sources = {each.value.dtype for each in args if isinstance(each, Cast)}
    if len(sources) != 1 or not (narrow := sources.pop()).is_integer:
        return None
    wide, (low, high) = args[0].dtype, limits(narrow)
    if not _keeps_values(narrow, wide):
        return None
    found = []
    for each in args:
        match each:
            case Cast(inner):
                found.append(inner)
            case Const(value) if low <= value <= high:
                found.append(Const(value, narrow))
            case _:
                return None
    return tuple(found)


def _canonical(expr: Expr, fp: FpMode) -> Expr:
    def made(op: str, *args: Expr) -> Expr:
        return _canonical(Call(op, args, expr.dtype), fp)

    dtype = expr.dtype
    if dtype.is_complex:
        return expr
    match expr:
        case Cast(inner) if inner.dtype == dtype:
            return inner
        case Cast(Const(value) as inner) if dtype.is_float and not inner.dtype.is_complex:
            return Const(dtype(inner.dtype(value)), dtype)
        case Cast(Cast(inner, wide)) if _keeps_values(inner.dtype, wide):
            return _canonical(Cast(inner, dtype), fp)
        case Cast(Cast(inner) as between) if keeps_bits(between, dtype) and inner.dtype.is_integer:
            return _canonical(Cast(inner, dtype), fp)
        case Cast(Select(test, then, otherwise)):
            arms = (_canonical(Cast(each, dtype), fp) for each in (then, otherwise))
            return _canonical(Select(test, *arms), fp)
        case Cast(Const(value) as inner) if dtype.is_integer and not inner.dtype.is_inexact:
            return Const(dtype(inner.dtype(value)), dtype)
        case Call("ne" | "le" | "ge") if not (found := polarised(expr))[1]:
            return Call("not", (_canonical(found[0], fp),), dtype)
        case Call("not", (Call("not", (inner,)),)) if inner.dtype == bool_:
            return inner
        case Select(Call("not", (test,)), then, otherwise) if test.dtype == bool_:
            return _canonical(Select(test, otherwise, then), fp)
        case Select(Call("lt", (low, high)), then, otherwise) if {then, otherwise} == {low, high}:
            return Call("min" if then == low else "max", (otherwise, then), dtype)
        case Call(op, args) if op in _OF_ANY_WIDTH and (narrow := _before_promotion(args)):
            is_test = op in _TESTS
            inner = _canonical(Call(op, narrow, dtype if is_test else narrow[0].dtype), fp)
            return inner if is_test else Cast(inner, dtype)
        case Call(op, args) if op in _SYNONYMS:
            return made(_SYNONYMS[op], *args)
        case Call(op, (left, right)) if op in _MIRRORED:
            return Call(_MIRRORED[op], (right, left), dtype)
        case Call("sub", (left, right)):
            return made("add", left, made("neg", right))
        case Call("neg", (Call("neg", (inner,)),)):
            return inner
        case Call("square", (inner,)):
            return made("mul", inner, inner)
        case Call("fma", (x, y, z)) if fp != "strict":
            return made("add", made("mul", x, y), z)
        case Call(op, args) if op in _ROUNDED_ONCE and all(isinstance(e, Const) for e in args):
            return Const(INTRINSICS[op](*(e.dtype(e.value) for e in args)), dtype)  # type: ignore[union-attr]
        case Call("mul", (inner, Const(2)) | (Const(2), inner)):
            # Not the other way, since two cells may be one at only some instances.
            return made("add", inner, inner)
        case Call("shl", (inner, Const(by))) if 0 <= by < dtype.bits - 1:
            return made("mul", inner, Const(2**by, dtype))
        case Call("div", (inner, Const(by))) if (
            abs(math.frexp(by)[0]) == 0.5 and 2**-100 < abs(by) < 2**100
        ):
            return made("mul", inner, Const(1 / by, dtype))
        case Call("mul", (inner, Const(1)) | (Const(1), inner)):
            return inner
        case Call("mul", (Call("neg", (left,)), right) | (left, Call("neg", (right,)))):
            return made("neg", made("mul", left, right))
        case Call("add", (inner, Const() as zero) | (Const() as zero, inner)) if zero.text in (
            "0",
            "-0.0",
        ):
            return inner
    return expr


def lookup_range(at: Affine, lookup: Expr) -> Condition:
    """What a subscript's type or mask tells."""
    match lookup:
        case Cast(inner) if inner.dtype == bool_:
            return (at >= 0) & (at < 2)
        case Cast(inner, dtype) if inner.dtype.kind == "uint" and inner.dtype.bits < min(
            dtype.bits, 32
        ):
            return (at >= 0) & (at < 1 << inner.dtype.bits)
        case Cast(inner, dtype) if inner.dtype.is_integer and dtype.bits > inner.dtype.bits:
            return lookup_range(at, inner)
        case Call("bitand", (_, Const(mask))) if mask >= 0:
            return (at >= 0) & (at <= int(mask))
    return TRUE
