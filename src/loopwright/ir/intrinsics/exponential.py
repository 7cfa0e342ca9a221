"""The complex exponential by real functions, which have vector versions.

    exp(a + bi)    ->    exp(a) * cos(b) + exp(a) * sin(b) * i

Its special values are those of `cexp`. One at a time, it is the slower of the two.
"""

from loopwright.ir.complex import PARTS, from_parts, part_of
from loopwright.ir.expr import Call, Const, Expr, Select, logical_not
from loopwright.ir.intrinsics.pick import pick
from loopwright.ir.intrinsics.registry import HAS_LIBMVEC, INTRINSICS, Formula, Intrinsic, register
from loopwright.ir.types import bool_

# Its operand if the compiler can call those versions, and otherwise false.
_EXISTS = Formula("x", (HAS_LIBMVEC.format(22), "#else", "x = 0;", "#endif"))
register(Intrinsic("vector.exists", 1, {"bool": _EXISTS}, lambda x: x))


def by_real_functions(expr: Expr) -> Expr:
    if not (isinstance(expr, Call) and expr.op == "complex.exp"):
        return expr
    (a, b), dtype = (part_of(expr.args[0], each) for each in PARTS), expr.dtype.real

    def of(op: str, *args: Expr) -> Expr:
        return Call(op, args, INTRINSICS[op].result_type(dtype))

    zero, half, one, large = (Const(each, dtype) for each in (0.0, 0.5, 1.0, 64.0))
    # The modulus may overflow where the parts do not, so a large one is two factors.
    is_large = of("gt", a, large)
    first = of("vector.exp", pick(is_large, of("mul", a, half), a))
    second = pick(is_large, first, one)
    has_no_angle = Call("bitand", (of("isinf", a), logical_not(of("isfinite", b))), bool_)
    real, imag = (
        of("mul", of("mul", first, pick(has_no_angle, instead, of(function, b))), second)
        for function, instead in (("vector.cos", one), ("vector.sin", zero))
    )
    return from_parts(real, pick(of("eq", b, zero), b, imag))


def by_real_functions_if_quicker(expr: Expr) -> Expr:
    """For a SIMD loop."""
    if (new := by_real_functions(expr)) is expr:
        return expr
    return Select(Call("vector.exists", (Const(True, bool_),), bool_), new, expr)
