"""Where the new loops run, what they and the original write is reached in no other way.

Only then do the two routines, whose arrays are all apart, mean what the texts do.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from loopwright.ir.affine import all_of
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.statement import Reference
from loopwright.poly.convert import to_set
from loopwright.prover.check.doubts import ValidCalls, accesses, instances
from loopwright.prover.output.blocks import BlockReader
from loopwright.prover.output.guards import AddressRange
from loopwright.prover.output.sources import Origin
from loopwright.prover.routine import GLOBAL, Action, Routine, shown

_VARIABLES = {Origin.AUTOMATIC, Origin.STATIC}


class _Object(NamedTuple):
    name: str
    origin: Origin
    is_written: bool


def require_apart(old: Routine, reader: BlockReader, calls: ValidCalls) -> None:
    new = reader.routine
    covered: dict[AddressRange, bool] = {}

    def covers(span: AddressRange) -> bool:
        if span not in covered:
            covered[span] = _covers(span, old, new, calls)
        return covered[span]

    for one, other in combinations(_objects(old, reader), 2):
        if (one.is_written or other.is_written) and _may_meet(one.origin, other.origin):
            tests = (
                e for e in reader.apart if {span.array for span in e} == {one.name, other.name}
            )
            if not any(all(map(covers, each)) for each in tests):
                names = f"`{shown(one.name)}` and `{shown(other.name)}`"
                raise UnprovenSchedule(f"no guard shows that {names} are apart", new.place)


def _objects(old: Routine, reader: BlockReader) -> Iterator[_Object]:
    """Those that a pointer could lead to."""
    source, new = reader.source, reader.routine
    used = {name for each in (*old.actions, *new.actions) for name in each.statement.arrays}
    written, assigned = old.writers.keys() | new.writers.keys(), source.assigned
    for name in sorted(used | old.sizes.keys() | new.sizes.keys()):
        if name.startswith(GLOBAL):
            yield _Object(name, Origin.STATIC, name in written)
    pointers = {each.name for each in old.parameters if each.kind == "pointer"}
    for variable in source.variables:
        name = variable.name
        if name in pointers and name in used:
            yield _Object(name, source.origin(name), name in written)
        is_own_array = source.origin(name) is Origin.AUTOMATIC
        # One that is dead afterwards may still have a pointer to it.
        if is_own_array and name not in pointers and source.is_named_elsewhere(variable):
            yield _Object(name, Origin.AUTOMATIC, True)
        if source.is_exposed(name) and not is_own_array:
            yield _Object(f"&{name}", Origin.AUTOMATIC, name in assigned)


def _may_meet(*origins: Origin) -> bool:
    pair = set(origins)
    if Origin.UNKNOWN in pair:
        return True
    # No caller could know the address of one of this call's variables.
    return Origin.RESTRICT not in pair and Origin.AUTOMATIC not in pair and not pair <= _VARIABLES


def _uses(routine: Routine, array: str) -> list[tuple[Action, Reference]]:
    return [
        (a, each) for a in routine.actions for each in accesses(a) if each.access.array == array
    ]


def _covers(span: AddressRange, old: Routine, new: Routine, calls: ValidCalls) -> bool:
    """Whether all that is touched of the array lies in the span."""
    if span.corners is None:
        return calls.among(to_set(~span.when, ())) is None
    first, last = span.corners
    for action, each in (*_uses(old, span.array), *_uses(new, span.array)):
        ends = zip(each.access.indices, first, last, strict=False)
        inside = span.when & all_of((at >= low) & (at <= high) for at, low, high in ends)
        if each.access.lookups or calls.among(instances(action, each.when & ~inside)) is not None:
            return False
    return span.is_short or _is_tight(span, old, calls)


def _is_tight(span: AddressRange, old: Routine, calls: ValidCalls) -> bool:
    """Whether the original goes to each of its ends, so that their addresses cannot wrap."""
    assert span.corners is not None
    uses = _uses(old, span.array)
    for side, corner in zip((-1, 1), span.corners, strict=True):
        for number, end in enumerate(corner):
            if end.is_constant and abs(end.constant) <= 1:
                continue
            for action, each in uses:
                short = instances(action, each.when).params()
                for other, sure in (use for use in uses if use[1].certain):
                    reaches = (sure.access.indices[number] - end) * side >= 0
                    short = short.subtract(instances(other, sure.when & reaches).params())
                if calls.among(short) is not None:
                    return False
    return True
