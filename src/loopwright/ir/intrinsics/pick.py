"""`x if z else y` with both at hand, by masks, so that a compiler makes no branch of it."""

from loopwright.ir.complex import PARTS, from_parts, part_of
from loopwright.ir.expr import Call, Cast, Const, Expr
from loopwright.ir.intrinsics.registry import INTRINSICS, Formula, Intrinsic, register
from loopwright.ir.types import DType, bool_

# gcc 12 finds the branch again in the other spelling of each.
_INTEGER = Formula("(($U)x & mask) | (($U)y & ~mask)", ("$U mask = -($U)z;",))
_REAL = Formula(
    "y",
    (
        "$U a = 0;",
        "$U b = 0;",
        "__builtin_memcpy(&a, &x, sizeof x);",
        "__builtin_memcpy(&b, &y, sizeof y);",
        "b ^= (a ^ b) & -($U)z;",
        "__builtin_memcpy(&y, &b, sizeof y);",
    ),
)
_FORMS = {"bool": Formula("(z & x) | (!z & y)"), "int": _INTEGER, "uint": _INTEGER, "float": _REAL}
# A conditional move, which is quicker than masks and has no vectors. The `asm` hides what the arms
# have in common, of which gcc would make a branch.
_MOVE = Formula("z ? x : y", ('__asm__("" : "+r"(x), "+r"(y));',))

for _name, _forms in (("lw.pick", _FORMS), ("lw.scalar_pick", {"int": _MOVE, "uint": _MOVE})):
    register(Intrinsic(_name, 3, _forms, lambda x, y, z: x if z else y, tests=True))


def _blend(symbol: str) -> Formula:
    """gcc blends reals in their own registers if the test compares reals, and if it sees nothing
    that the arms have in common with each other or with another choice."""
    hidden = "#ifdef __x86_64__", '__asm__("" : "+x"(a), "+x"(x), "+x"(y));', "#endif"
    return Formula(f"a {symbol} b ? x : y", hidden, ("a", "b", "x", "y"))


register(Intrinsic("lw.blend_lt", 4, {"float": _blend("<")}, lambda a, b, x, y: x if a < b else y))
register(
    Intrinsic("lw.blend_le", 4, {"float": _blend("<=")}, lambda a, b, x, y: x if a <= b else y)
)
_SELDOM = Formula("__builtin_expect_with_probability(x, 1, 0.001)")
register(Intrinsic("lw.seldom", 1, {"bool": _SELDOM}, lambda x: x))
# The zero that changes no sum is -0.0, except when rounding downwards. Compilers must not fold it.
_ZERO = Formula("-(zero - zero)", ("volatile $T zero = x;",))
register(Intrinsic("lw.neutral_zero", 1, {"float": _ZERO}, lambda x: -(x - x)))


def neutral_zero(zero: Expr) -> Expr:
    return Call("lw.neutral_zero", (zero,), zero.dtype)


def can_pick(dtype: DType) -> bool:
    return INTRINSICS["lw.pick"].accepts(dtype)


def pick(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    if then.dtype.is_complex:
        return from_parts(*(pick(test, part_of(then, e), part_of(otherwise, e)) for e in PARTS))
    return Call("lw.pick", (then, otherwise, test), then.dtype)


def scalar_pick(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    """For a loop that can have no vectors. With a constant arm, masks take one step too."""
    if then.dtype.is_float:
        return _blended(test, then, otherwise)
    if not then.dtype.is_integer or any(isinstance(each, Const) for each in (then, otherwise)):
        return pick(test, then, otherwise)
    return Call("lw.scalar_pick", (then, otherwise, test), then.dtype)


def _blended(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    dtype = then.dtype
    match test:
        case Call("not", (opposite,)) if opposite.dtype == bool_:
            return _blended(opposite, otherwise, then)
        case Call("isnan", (value,)):
            return _blended(Call("le", (value, value), bool_), otherwise, then)
        case Call("gt" | "ge" as op, (left, right)):
            return _blended(Call(f"l{op[1]}", (right, left), bool_), then, otherwise)
        case Call("lt" | "le" as op, compared) if compared[0].dtype == dtype:
            return Call(f"lw.blend_{op}", (*compared, then, otherwise), dtype)
    return Call("lw.blend_lt", (Const(0, dtype), Cast(test, dtype), then, otherwise), dtype)


def seldom(test: Expr) -> Expr:
    """Compilers then keep its branch, for which nothing waits."""
    return Call("lw.seldom", (test,), bool_)
