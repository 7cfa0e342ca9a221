"""Loops that use up the digits of an integer, and so end after no more trips than it has bits.

They need no polls, and one that only counts the bits is no loop at all:

    while x:                      if x:
        x &= x - 1        ->          count += popcount(x)
        count += 1                    x = 0
"""

from dataclasses import replace

from loopwright.ir.code import Block, Code, Exit, If, Item, While, statements_in
from loopwright.ir.expr import Access, Call, Const, Expr, cast, logical_not, walk
from loopwright.ir.intrinsics.popcount import popcount
from loopwright.ir.statement import Statement
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering


def most_digits(loop: While) -> int | None:
    """A bound on its trips, if it is such a loop."""
    step = _step(loop)
    return None if step is None else step.target.dtype.bits


def count_bits_at_once(code: Code, job: Lowering) -> Code:
    """gcc does so by itself only where the subtraction cannot wrap, as in C."""
    return map_items(code, _counted) if job.destination.hosted else code


def _counted(item: Item) -> Code:
    match item:
        case Block(label, [While(body=[If(ends, [Exit(left)]), _, _]) as loop]) if left == label:
            step = _step(loop)
        case _:
            return (item,)
    runs_to_zero = all(part.value == 0 for part in walk(ends) if isinstance(part, Const))
    if step is None or not (runs_to_zero and _clears_a_bit(step)):
        return (item,)
    match [each for each in loop.body[1:] if each != step]:
        case [Statement(target=Access(indices=()) as count, guard=None) as counting] if (
            count.dtype.is_integer
            and counting.value == Call("add", (count, Const(1, count.dtype)), count.dtype)
        ):
            bits = cast(popcount(step.target), count.dtype)
            total = replace(counting, value=Call("add", (count, bits), count.dtype))
            emptied = replace(step, value=Const(0, step.target.dtype))
            return (If(logical_not(ends), (total, emptied)),)
    return (item,)


def _step(loop: While) -> Statement | None:
    """The one store to the number that the loop tests, if each trip takes a digit from it."""
    match loop.body:
        case [If(ends, [*_, Exit()], []), *rest] if found := _tested(logical_not(ends)):
            number, is_positive = found
        case _:
            return None
    stores = [each for each in statements_in(loop.body) if each.target.array == number.array]
    match stores:
        case [Statement(guard=None) as step] if step in rest:
            return step if _clears_a_bit(step) or (is_positive and _divides(step)) else None
    return None


def _tested(test: Expr) -> tuple[Access, bool] | None:
    """An integer variable that the test shows not to be zero, and whether it is positive too."""
    match test:
        case Call("ne" | "gt" as op, (Access(indices=()) as number, Const(least))):
            if number.dtype.is_integer and (least == 0 or (op == "gt" and least > 0)):
                return number, op == "gt" or number.dtype.kind == "uint"
    return None


def _clears_a_bit(step: Statement) -> bool:
    number = step.target
    less = Call("sub", (number, Const(1, number.dtype)), number.dtype)
    pairs = (number, less), (less, number)
    return any(step.value == Call("bitand", pair, number.dtype) for pair in pairs)


def _divides(step: Statement) -> bool:
    match step.value:
        case Call("floordiv" | "truncdiv" | "shr" as op, (number, Const(by))):
            return number == step.target and by >= (1 if op == "shr" else 2)
    return False
