"""What a new array holds before anything is stored in it. Any value will do."""

from loopwright.ir.expr import Call, Const, Expr, cast
from loopwright.ir.intrinsics.registry import Formula, Intrinsic, register
from loopwright.ir.types import DType, bool_

_ANYTHING = Call("lw.undefined", (Const(False, bool_),), bool_)
register(Intrinsic(_ANYTHING.op, 1, {"bool": Formula("x")}, lambda x: x))


def undefined(dtype: DType) -> Expr:
    return cast(_ANYTHING, dtype)
