"""Calls of steps as values, for the planner to preview or take.

Some steps take formulas, which a log holds as text. Rules give them as values of the IR, and only
this module spells them.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from loopwright.ir.affine import Affine
from loopwright.ir.expr import Expr
from loopwright.ir.printer import format_affine, format_expr
from loopwright.schedule import steps
from loopwright.schedule.log import StepCall, call_of

# By a statement's label, its position in each of some new loops.
Positions: TypeAlias = Mapping[str, Sequence[Affine]]


class Inequality(NamedTuple):
    value: Affine
    op: Literal["<", "==", ">="]
    limit: int


def reorder(*loops: str) -> StepCall:
    return call_of(steps.reorder.reorder, *loops)


def fuse(first: str, second: str) -> StepCall:
    return call_of(steps.fuse.fuse, first, second)


def cut(loop: str, at: Affine) -> StepCall:
    return call_of(steps.fuse.cut, loop, format_affine(at))


def specialize(node: str, test: Inequality) -> StepCall:
    condition = f"{format_affine(test.value)} {test.op} {test.limit}"
    return call_of(steps.wrap.specialize, node, condition)


def wrap(loop: str, positions: Positions) -> StepCall:
    pairs = tuple((label, _listed(each)) for label, each in positions.items())
    return call_of(steps.wrap.wrap, loop, pairs)


def permute(loops: Sequence[str], iterators: Sequence[str], order: Sequence[Affine]) -> StepCall:
    """`order` is over `iterators`, one for each loop."""
    to = f"lambda {', '.join(iterators)}: [{_listed(order)}]"
    return call_of(steps.reorder.permute, tuple(loops), to)


def pack(node: str, operand: Expr, loops: Sequence[str]) -> StepCall:
    return call_of(steps.pack.pack, node, format_expr(operand), tuple(loops))


def _listed(values: Sequence[Affine]) -> str:
    return ", ".join(map(format_affine, values))
