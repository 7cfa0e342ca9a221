"""Greatest common divisors, by Euclid's loop."""

import math
from functools import partial, reduce

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, as_value, broadcast, elementwise
from loopwright.frontend.python.builder import Builder, as_integer
from loopwright.frontend.python.faults import SourceTypeError
from loopwright.frontend.python.library.registry import lowers
from loopwright.frontend.python.nests import by_element, variable, while_loop
from loopwright.frontend.python.scalars import call, ufunc
from loopwright.frontend.python.values import Scalar, Value
from loopwright.ir.expr import Const, Expr
from loopwright.ir.types import i64


def _euclid(b: Builder, first: Expr, second: Expr) -> Expr:
    divisor, rest = variable(b, "divisor", first), variable(b, "rest", second)
    with while_loop(b, "euclid", call("ne", rest, Const(0, rest.dtype))):
        remainder = b.remember(call("truncmod", divisor, rest))
        b.assign(divisor, rest)
        b.assign(rest, remainder)
    return call("abs", divisor)


@lowers(math.gcd)
def _python_gcd(b: Builder, *integers: Value) -> Value:
    numbers = [as_integer(each, f"an operand of {b.subject}") for each in integers]
    whole = reduce(partial(_euclid, b), numbers + [Const(0, i64)] * (len(numbers) < 2))
    return Scalar(whole, weak=True)


@lowers(np.gcd)
def _gcd(b: Builder, x1: Value, x2: Value, /) -> Value:
    dtype = as_tensor(b, elementwise(b, partial(ufunc, "add"), x1, x2)).dtype
    if not dtype.is_integer:
        raise SourceTypeError(f"{b.subject} does not take {dtype}")
    operands = broadcast(b, [as_tensor(b, each, dtype) for each in (x1, x2)])
    return as_value(by_element(b, "gcd", partial(_euclid, b), *operands).like(*operands))
