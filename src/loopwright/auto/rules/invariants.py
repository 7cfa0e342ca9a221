"""Calls that give the same value throughout a loop.

A C compiler leaves them in the loop, since they may set `errno`, and then it has no vectors either.
"""

from collections.abc import Iterator
from itertools import islice

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import MANY_STATEMENTS, Nest, Work
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import parts, varies
from loopwright.ir.expr import Call, Expr, Select, arrays_read, walk
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.verify.speculation import may_trap


class Invariants(BuiltinRule):
    """Computes them once, before the loop."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        # Python's kernels are built without `errno`, and there the compiler sees to it.
        if nest.program.language == "python" or nest.is_short or len(nest.works) > MANY_STATEMENTS:
            return False
        if not (found := [each for work in nest.works for each in _invariants(work)]):
            return False
        *around, number = nest.address
        for operand in found:
            planner.take(calls.pack(planner.name((*around, number)), operand, ()))
            number += 1
        planner.note(nest, "has the calls that it does not change made before it")
        planner.visit((*around, number), setting)
        return True


def _invariants(work: Work) -> list[Expr]:
    """The largest parts with such a call, of those that each instance is sure to compute."""

    def search(source: Expr, placed: Expr) -> Iterator[Expr]:
        if not any(map(_may_set_errno, walk(source))):
            return
        moves = any(varies(placed, loop) for loop in work.loops)
        is_fixed = not moves and work.nest.written.isdisjoint(arrays_read(source))
        if is_fixed and not may_trap(source, work.nest.program):
            yield source
            return
        for part in islice(parts(source, placed), 1 if isinstance(source, Select) else None):
            yield from search(*part)

    statement = work.statement
    found = () if statement.guard else dict.fromkeys(search(statement.value, work.placed.value))
    # A part of another goes last, or the other could no longer be named.
    return sorted(found, key=lambda each: -len(list(walk(each))))


def _may_set_errno(part: Expr) -> bool:
    if not (isinstance(part, Call) and part.args):
        return False
    return part.op == "sqrt" or INTRINSICS[part.op].calls_libm(part.args[0].dtype)
