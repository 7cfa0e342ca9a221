"""`x if z else y` with both at hand, by masks, so that a compiler makes no branch of it."""

from loopwright.ir.complex import PARTS, from_parts, part_of
from loopwright.ir.expr import Call, Const, Expr
from loopwright.ir.intrinsics.registry import INTRINSICS, Formula, Intrinsic, register
from loopwright.ir.types import DType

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
    if not then.dtype.is_integer or any(isinstance(each, Const) for each in (then, otherwise)):
        return pick(test, then, otherwise)
    return Call("lw.scalar_pick", (then, otherwise, test), then.dtype)
