"""The dependences between the instances of a slice, found by running them in source order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.report.slices import Dot, Plane, Values, cell
from loopwright.report.timing import Clock

# Each hidden iterator that takes its neighbouring values too triples the work.
_MOST_VARIED = 2
_MOST_OTHERS = 4


class Arrow(NamedTuple):
    """If it is not a `flow` of a value, the sink overwrites what the source read or wrote."""

    source: Dot
    sink: Dot
    flow: bool


class _Event(NamedTuple):
    statement: Statement
    values: Values
    # None for a statement that is not drawn. An instance beside the plane is projected onto it.
    dot: Dot | None
    in_plane: bool


@lru_cache(64)
def arrows(source: Program, part: Plane) -> tuple[Arrow, ...]:
    """All end in the plane. There are none for indirect accesses, or reuse of a local scalar."""
    writer: dict[object, _Event] = {}
    readers: dict[object, list[_Event]] = defaultdict(list)
    found: dict[tuple[Dot, Dot], bool] = {}

    def depend(earlier: _Event | None, later: _Event, flow: bool) -> None:
        if earlier and earlier.dot and later.dot and later.in_plane and earlier.dot != later.dot:
            found[earlier.dot, later.dot] = flow or found.get((earlier.dot, later.dot), False)

    for event in _in_source_order(source, part):
        for reference in event.statement.references:
            array = source.array[reference.access.array]
            if reference.access.lookups or not reference.when.evaluate(event.values):
                continue
            key = array.name, cell(reference.access, event.values)
            if not reference.writes:
                depend(writer.get(key), event, flow=True)
                readers[key].append(event)
                continue
            # Its readers, if there are any, keep it after the previous write as well.
            overtaken: list[_Event | None] = [*readers.pop(key, ())] or [writer.get(key)]
            if array.shape or array.role != "local":
                for earlier in overtaken:
                    depend(earlier, event, flow=False)
            writer[key] = event
    return tuple(Arrow(*ends, flow) for ends, flow in found.items() if ends[0] in part.dots)


def _in_source_order(source: Program, part: Plane) -> list[_Event]:
    clock = Clock(source)
    timed = [(clock.moment(each.statement, each.values), each) for each in _events(source, part)]
    order = {id(event): moment.time for moment, event in timed if moment}
    return sorted((e for _, e in timed if id(e) in order), key=lambda event: order[id(event)])


def _events(source: Program, part: Plane) -> Iterator[_Event]:
    lead = part.layers[0]
    drawn = [layer.statement for layer in part.layers]
    touched = frozenset().union(*(statement.arrays for statement in drawn))
    # A statement that is not drawn may still come between a write and a read.
    others = [
        replace(
            lead,
            statement=each,
            down=lead.down if lead.down in each.iterators else None,
            across=lead.across if lead.across in each.iterators else None,
            fixed=tuple(pair for pair in lead.fixed if pair[0] in each.iterators),
        )
        for each in source.statements
        if each not in drawn and each.target.array in touched
        if set(each.iterators) <= set(lead.statement.iterators)
    ]
    seen = set()
    # The planes that are drawn come first, since a layer's neighbour may be another layer.
    for beside in (False, True):
        for number, layer in enumerate([*part.layers, *others[:_MOST_OTHERS]]):
            varied, rest = layer.fixed[:_MOST_VARIED], layer.fixed[_MOST_VARIED:]
            for gaps in product((-1, 0, 1) if beside else (0,), repeat=len(varied)):
                moved = ((name, at + gap) for (name, at), gap in zip(varied, gaps, strict=True))
                if (plane := replace(layer, fixed=(*moved, *rest))) not in seen:
                    seen.add(plane)
                    for row, column, values in part.instances(plane):
                        dot = Dot(number, row, column) if number < len(part.layers) else None
                        yield _Event(layer.statement, values, dot, not beside)
