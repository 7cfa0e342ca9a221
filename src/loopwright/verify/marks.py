"""Check 3: what the marks on loops say is true of the final program."""

from collections.abc import Iterator
from typing import get_args

from loopwright.ir.errors import NotApplicable, ScheduleError
from loopwright.ir.program import Program
from loopwright.ir.tree import SCHEDULES, Address, Axis, Loop, Threads, loops, loops_along
from loopwright.ir.types import FpMode
from loopwright.poly.arithmetic import implies
from loopwright.poly.matmul import product_of
from loopwright.poly.sharing import Conflict, sharing
from loopwright.verify.span import Span
from loopwright.verify.witness import conflict_case, refusal


def check_marks(
    program: Program, span: Span, at_stake: frozenset[str], source: Program, fp: FpMode
) -> set[str]:
    """Gives the arrays of which the marks that it looked at need private copies.

    `at_stake` has those that earlier marks needed and that the span uses, before or after.
    """
    private: set[str] = set()
    for address, loop in _affected(program, span, at_stake):
        for fault in _field_faults(loop):
            raise NotApplicable(f'"{loop.name}" cannot have {fault}', loop.place)
        if loop.is_grouping:
            _check_grouping(program, loop, len(address) - 1)
        if loop.blas:
            _check_call(program, loop, len(address) - 1, fp)
        if loop.concurrent:
            shared = sharing(program, address, fp)
            private |= {array.name for array in shared.private}
            if shared.races:
                kind = "threads" if loop.threads else "SIMD lanes"
                moral = f'Different iterations of "{loop.name}" do this, and {kind} keep no order.'
                raise race(shared.races, program, source, fp, "would change the result", moral)
    return private


def _field_faults(loop: Loop) -> Iterator[str]:
    """What no loop may have, whatever runs in it. The emitter prints these fields as they are."""
    threads = loop.threads or Threads()
    counts = {"parts": loop.parts, "chunk": threads.chunk, "min_work": threads.min_work}
    counts = {name: count for name, count in counts.items() if count is not None}
    for name, count in (counts | {"unroll": loop.unroll}).items():
        if type(count) is not int or not 0 < count < 2**63:
            yield f"{name} = {count!r}, which is not a positive 64-bit integer"
    if threads.schedule not in SCHEDULES:
        yield f"the schedule {threads.schedule!r}"
    if loop.axis not in (None, *get_args(Axis)):
        yield f"the axis {loop.axis!r}"
    if not loop.body:
        yield "an empty body"
    if loop.merged and loop.parts is not None:
        yield "parts while it is merged"


def _affected(program: Program, span: Span, at_stake: frozenset[str]) -> list[tuple[Address, Loop]]:
    """The loops around the span and in it.

    A mark depends on nothing outside its loop but who reads its private arrays afterwards. So any
    other loop matters only if it uses a private array that the span does.
    """
    around = loops_along(program.body, span.above)
    found = {span.above[: depth + 1]: loop for depth, loop in enumerate(around)}
    for (first, *deeper), loop in loops(span.new):
        found[(*span.above, span.start + first, *deeper)] = loop
    if at_stake:
        users = {each.name for each in program.statements if not at_stake.isdisjoint(each.arrays)}
        found |= {at: loop for at, loop in loops(program.body) if not users.isdisjoint(loop.names)}
    return sorted(found.items(), key=lambda each: each[0])


def race(
    races: tuple[Conflict, ...],
    program: Program,
    source: Program,
    fp: FpMode | None,
    headline: str,
    moral: str,
) -> ScheduleError:
    case = conflict_case(races, program, fp)
    assert case is not None
    return refusal(case, source, headline, moral)


def _check_call(program: Program, loop: Loop, depth: int, fp: FpMode) -> None:
    if fp != "fast":
        raise NotApplicable('BLAS sums in an order of its own, which needs fp="fast"', loop.place)
    try:
        product_of(program, loop, depth)
    except NotApplicable as error:
        message = f'"{loop.name}" could not stay a BLAS call: {error.message}'
        raise NotApplicable(message, error.place) from None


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
        raise NotApplicable(
            f'"{loop.name}" only groups the iterations of the loop in it, because the extents are '
            "symbolic; nothing can come between the two",
            loop.place,
        )
