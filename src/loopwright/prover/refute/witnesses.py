"""The cell and the two lines of a difference that a run has shown."""

from __future__ import annotations

import linecache
import re
from collections.abc import Mapping
from typing import Literal

from loopwright.ir.errors import Instance, Place, Witness
from loopwright.ir.statement import Reference
from loopwright.poly.spaces import Points, at_sizes, listed, nearest, single, with_sizes
from loopwright.prover.check.doubts import Clash, Doubt, accesses, touched
from loopwright.prover.refute.rig import Sighting
from loopwright.prover.routine import Action, Routine, shown


def of_race(
    clash: Clash, routine: Routine, sizes: Mapping[str, int], point: tuple[int, ...]
) -> Witness:
    split = len(clash.first[0].statement.iterators)
    uses = [(*clash.first, point[:split]), (*clash.second, point[split:])]
    uses.sort(key=lambda use: use[2][: clash.construct.levels.stop])
    source, sink = (_instance(action, each.writes, sizes, at) for action, each, at in uses)
    kind: Literal["flow", "anti", "output"]
    kind = "anti" if source.action == "reads" else "flow" if sink.action == "reads" else "output"
    name, index = _cell(routine, *uses[0], sizes)
    return Witness(name, index, _named(sizes), kind, source, sink)


def of_run(
    seen: Sighting, old: Routine, new: Routine, sizes: Mapping[str, int], doubt: Doubt | None
) -> Witness:
    """Each line is that of the last store to the cell, or else where the proof failed."""
    name, index, last = "", tuple[int, ...](), list[Instance | None]((None, None))
    if found := re.match(
        r"([^\[]+?)((?:\[-?\d+\])*) is ", seen.text if seen.kind == "value" else ""
    ):
        name, index = found[1], tuple(map(int, re.findall(r"-?\d+", found[2])))
        last = [_last_store(each, name, index, sizes) for each in (old, new)]
    elif doubt is not None and doubt.access is not None:
        action, reference = doubt.access
        if (point := _point_at(doubt.points, sizes)) is not None:
            name, index = _cell(new, action, reference, point, sizes)
            last[1] = _instance(action, reference.writes, sizes, point)
    places = (doubt.old, doubt.new) if doubt else (None, None)
    source, sink = (
        known or _nearby(routine, name, place)
        for known, routine, place in zip(last, (old, new), places, strict=True)
    )
    return Witness(name, index, _named(sizes), "output", source, sink)


def _named(sizes: Mapping[str, int]) -> dict[str, int]:
    return {shown(name): value for name, value in sizes.items() if not name.startswith("(")}


def _point_at(points: Points, sizes: Mapping[str, int]) -> tuple[int, ...] | None:
    return nearest(with_sizes(at_sizes(points, sizes), ()), 0)


def _cell(
    routine: Routine,
    action: Action,
    reference: Reference,
    point: tuple[int, ...],
    sizes: Mapping[str, int],
) -> tuple[str, tuple[int, ...]]:
    """A subscript from data shows as zero."""
    access = reference.access
    values = dict(zip(action.statement.iterators, point, strict=False))
    hidden = 0 if routine.outlives(access.array) else routine.arrays[access.array].shape.count(None)
    indices = access.indices[hidden:]
    unknown = {name: 0 for each in indices for name in each.names}
    return shown(access.array), tuple(
        each.evaluate({**unknown, **sizes, **values}) for each in indices
    )


def _instance(
    action: Action, writes: bool, sizes: Mapping[str, int], point: tuple[int, ...]
) -> Instance:
    values = {**sizes, **dict(zip(action.statement.iterators, point, strict=False))}
    counters = {
        name: at.evaluate(values) for name, at in action.counters if at.names <= values.keys()
    }
    return Instance(
        action.statement.name,
        counters,
        "writes" if writes else "reads",
        _line(action.place),
        action.place,
    )


def _line(place: Place) -> str:
    linecache.checkcache(place.file)
    return "".join(
        c if c.isprintable() else " " for c in linecache.getline(place.file, place.line)
    ).strip()


def _nearby(routine: Routine, name: str, place: Place | None) -> Instance:
    """It has no `statement`, since none is known to store to the cell."""
    stores = [each.place for each in routine.actions if shown(each.array) == name]
    place = place if place in stores or not stores else stores[-1]
    return Instance("", {}, "writes", _line(place or routine.place), place or routine.place)


def _last_store(
    routine: Routine, name: str, index: tuple[int, ...], sizes: Mapping[str, int]
) -> Instance | None:
    latest: list[tuple[list[int], Action, tuple[int, ...]]] = []
    for action in routine.actions:
        if routine.outlives(action.array) and shown(action.array) == name:
            stores = touched(action, accesses(action)[-1]).intersect_range(single(index)).domain()
            stores = with_sizes(at_sizes(stores, sizes), ())
            for point in listed(stores.lexmax()) if stores.is_bounded() else ():
                time = [k for pair in zip(action.address, (*point, 0), strict=True) for k in pair]
                latest.append((time, action, point))
    if not latest:
        return None
    _, action, point = max(latest, key=lambda each: each[0])
    return _instance(action, True, sizes, point)
