"""Check 3: what the marks on loops say is true of the final program."""

from typing import get_args

from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Program
from loopwright.ir.tree import SCHEDULES, Address, Axis, Loop, Threads, loops, loops_along
from loopwright.ir.types import FpMode
from loopwright.poly.arithmetic import implies
from loopwright.poly.matmul import product_of
from loopwright.poly.sharing import may_cross, sharing
from loopwright.verify.span import Span
from loopwright.verify.violations import CarriedConflict, Defect, Flaw


def check_marks(program: Program, span: Span, privatised: frozenset[str], fp: FpMode) -> set[str]:
    """Gives the arrays of which the marks that it looked at need private copies.

    `privatised` has those that earlier marks needed and that the span uses, before or after.
    """
    private: set[str] = set()
    for address, loop in _affected(program, span, privatised):
        _check_fields(loop)
        if loop.is_grouping:
            _check_grouping(program, loop, len(address) - 1)
        if loop.blas:
            _check_call(program, loop, len(address) - 1, fp)
        if loop.concurrent:
            shared = sharing(program, address, fp)
            private |= {array.name for array in shared.private}
            if shared.races:
                raise CarriedConflict(program, loop, shared.races, fp)
    return private


def _check_fields(loop: Loop) -> None:
    """What no loop may have, whatever runs in it. The emitter prints these fields as they are."""
    threads = loop.threads or Threads()
    counts = {"parts": loop.parts, "chunk": threads.chunk, "min_work": threads.min_work}
    counts = {name: count for name, count in counts.items() if count is not None}
    for name, count in (counts | {"unroll": loop.unroll}).items():
        if type(count) is not int or not 0 < count < 2**63:
            raise Defect(Flaw.BAD_COUNT, loop=loop, name=name, value=count)
    if threads.schedule not in SCHEDULES:
        raise Defect(Flaw.BAD_CHOICE, loop=loop, name="schedule", value=threads.schedule)
    if loop.axis not in (None, *get_args(Axis)):
        raise Defect(Flaw.BAD_CHOICE, loop=loop, name="axis", value=loop.axis)
    if not loop.body:
        raise Defect(Flaw.EMPTY_LOOP, loop=loop)
    if loop.merged and loop.parts is not None:
        raise Defect(Flaw.MERGED_PARTS, loop=loop)


def _affected(
    program: Program, span: Span, privatised: frozenset[str]
) -> list[tuple[Address, Loop]]:
    """The loops around the span and in it.

    A mark depends on nothing outside its loop but who reads its private arrays afterwards. So any
    other loop matters only if it uses a private array that the span does, and only if a value of
    that array may enter the span or leave it.
    """
    around = loops_along(program.body, span.above)
    found = {span.above[: depth + 1]: loop for depth, loop in enumerate(around)}
    for (first, *deeper), loop in loops(span.new):
        found[(*span.above, span.start + first, *deeper)] = loop
    # What is not a local is taken to be read afterwards, whatever the span does.
    local = (each.name for each in program.arrays if each.role == "local") if privatised else ()
    watched = sorted(privatised.intersection(local))
    if crossing := [e for e in watched if may_cross(program, span.above, span.start, span.new, e)]:
        users = {name for array in crossing for name in program.users[array]}
        found |= {at: loop for at, loop in loops(program.body) if not users.isdisjoint(loop.names)}
    return sorted(found.items(), key=lambda each: each[0])


def _check_call(program: Program, loop: Loop, depth: int, fp: FpMode) -> None:
    if fp != "fast":
        raise Defect(Flaw.INEXACT_BLAS, loop=loop)
    try:
        product_of(program, loop, depth)
    except NotApplicable as error:
        raise Defect(Flaw.NO_PRODUCT, loop=loop, cause=error) from None


def _check_grouping(program: Program, loop: Loop, depth: int) -> None:
    child, *others = loop.body
    intact = isinstance(child, Loop) and not (others or child.blas)
    if loop.parts is not None:
        intact = intact and all(
            implies(program.instances(leaf), leaf.positions[depth].equals(0))
            for leaf in loop.leaves
        )
        intact = intact and isinstance(child, Loop) and not child.is_grouping
    if not intact:
        raise Defect(Flaw.BROKEN_GROUPING, loop=loop)
