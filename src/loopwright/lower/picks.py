"""Choices in innermost loops that compute both arms, and take no branch.

Under its default flags, gcc computes no real number that the source might not, since that could
raise a flag. So a loop that chooses between two has no vectors.
"""

from dataclasses import replace

from loopwright.ir.code import (
    Assign,
    Code,
    For,
    If,
    Item,
    expressions,
    subexpressions,
)
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Select,
    operands,
    walk,
    with_operands,
)
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.pick import can_pick, pick
from loopwright.lower.bands import has_loops, map_all_bands
from loopwright.lower.job import Lowering


def pick_without_branches(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        if has_loops(loop.body) or not all(isinstance(each, Assign | If) for each in loop.body):
            return (loop,)
        if loop.marks.independent and not any(map(_is_scalar_work, subexpressions(loop.body))):
            return (replace(loop, body=_Picker(loop).code(loop.body)),)
        return (replace(loop, body=tuple(map(_with_place_picked, loop.body))),)

    return code if job.destination.hosted else map_all_bands(code, changed)


def _is_scalar_work(part: Expr) -> bool:
    if not (isinstance(part, Call) and part.args):
        return isinstance(part, Access) and bool(part.lookups)
    return INTRINSICS[part.op].is_scalar_call(part.args[0].dtype)


def sure_parts(expr: Expr) -> set[Expr]:
    """Those that are computed whatever the data."""
    if isinstance(expr, Select):
        return sure_parts(expr.condition) | sure_parts(expr.then) & sure_parts(expr.otherwise)
    return {expr}.union(*map(sure_parts, operands(expr)))


def is_at_hand(expr: Expr, sure: set[Expr]) -> bool:
    """Whether it may be computed where the source does not, given the parts that are `sure`."""
    match expr:
        case Access():
            return not expr.indices or expr in sure
        case Cast(value, dtype) if value.dtype.is_float and dtype.is_integer:
            return False
        case Call(op, _, dtype) if INTRINSICS[op].signature or dtype.is_integer:
            return False
    return all(is_at_hand(each, sure) for each in operands(expr))


class _Picker:
    def __init__(self, loop: For) -> None:
        self._own = {Access(each.name, each.dtype) for each in loop.marks.private}
        roots = (root for item in loop.body for root in expressions(item))
        self._sure = set[Expr]().union(*map(sure_parts, roots))

    def code(self, code: Code) -> Code:
        return tuple(map(self._item, code))

    def _item(self, item: Item) -> Item:
        if isinstance(item, Assign):
            return replace(item, value=self._value(item.value))
        if (choice := self._as_choice(item)) and isinstance(self._value(choice.value), Call):
            return self._item(choice)
        return item

    def _as_choice(self, item: Item) -> Assign | None:
        """As one assignment, if each way through it makes one to the same cell."""
        match item:
            case Assign():
                return item
            case If(test, [only], [other]):
                then, otherwise = self._as_choice(only), self._as_choice(other)
            case If(test, [Assign(cell) as then], []) if cell in self._own:
                otherwise = replace(then, value=cell)
            case _:
                return None
        if not (then and otherwise) or then.target != otherwise.target:
            return None
        wraps = then.wraps or otherwise.wraps
        return replace(then, value=Select(test, then.value, otherwise.value), wraps=wraps)

    def _value(self, expr: Expr) -> Expr:
        expr = with_operands(expr, tuple(map(self._value, operands(expr))))
        if not isinstance(expr, Select) or isinstance(expr.condition, Holds):
            return expr
        test, *arms = operands(expr)
        used = (each for arm in arms for part in walk(arm) for each in operands(part))
        is_safe = all(is_at_hand(arm, self._sure) for arm in arms)
        if any(each.dtype.is_float for each in used) and is_safe:
            return pick(test, *arms) if can_pick(expr.dtype) else expr
        return expr


def _with_place_picked(item: Item) -> Item:
    """`place = x > best ? i : place` is not worth a branch, which in a short loop is a guess."""
    match item:
        case Assign(cell, Select(Call(_, (left, _)) as test, place, old)) if (
            old == cell and cell.dtype.is_integer and left.dtype.is_float and _is_count(place)
        ):
            return replace(item, value=pick(test, place, old), wraps=True)
    return item


def _is_count(expr: Expr) -> bool:
    """Whether it is cheap arithmetic on integer variables, which wrapping makes safe."""
    match expr:
        case Call("truncdiv", (left, Const())):
            return _is_count(left)
        case Call(op) if op not in ("add", "sub", "mul", "neg"):
            return False
        case Access() if expr.indices:
            return False
    return expr.dtype.is_integer and all(map(_is_count, operands(expr)))
