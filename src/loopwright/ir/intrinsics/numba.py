"""What code that was written for Numba needs."""

from typing import Any

from loopwright.ir.intrinsics.libm import call_libm
from loopwright.ir.intrinsics.registry import Formula, Intrinsic, register

# Beyond this exponent it calls `pow`.
_MOST_PRODUCTS = 2**16


def _power(x: Any, y: Any) -> Any:
    if not abs(y) <= _MOST_PRODUCTS:
        return type(x)(call_libm("pow", x.astype(float), y.astype(float)))
    power, rest = type(x)(1), abs(int(y))
    while rest:
        power = power * x if rest & 1 else power
        rest, x = rest >> 1, x * x
    return 1 / power if y < 0 else power


_STEPS = (
    "$T power = 1, base = x;",
    f"const int is_huge = !(@fabs(y) <= {_MOST_PRODUCTS});",
    "for (int rest = is_huge ? 0 : (int)@fabs(y); rest; rest >>= 1, base *= base)",
    "  if (rest & 1) power *= base;",
)
_POWER = Formula("is_huge ? ($T)__builtin_pow(x, y) : y < 0 ? 1 / power : power", _STEPS)

# A real to a whole power, by squaring.
register(Intrinsic("numba.whole_pow", 2, {"float": _POWER}, _power))

# A lookup that no index uses. `owner(i, loop)` claims that the accesses to an array which have the
# same `loop` and another `i` touch other cells. The front end has tested that.
OWNER = "lw.owner"
register(Intrinsic(OWNER, 2, {"int": Formula("((void)y, x)")}, lambda x, y: x))
