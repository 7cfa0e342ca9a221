"""Where the original is defined, and that the rewrite is defined there too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from loopwright.ir.affine import TRUE, Condition, all_of, divisions_in, var
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import Access, lookup_name
from loopwright.ir.statement import Reference
from loopwright.ir.types import bool_
from loopwright.poly.convert import to_map, to_set
from loopwright.poly.relations import lookup_names
from loopwright.poly.spaces import Points, leading
from loopwright.prover.check.doubts import Doubt, Gap, ValidCalls, accesses, instances, touched
from loopwright.prover.check.forms import lookup_range
from loopwright.prover.routine import Action, Need, Routine, null_flag

# With more, one operation of isl can take minutes, which no budget counts.
_MOST_DIVISORS = 4


def size_ranges(routines: Iterable[Routine], headroom: int = 1) -> Points:
    """Each size is in its type's range; or, if it is a wide one that bounds a loop or enters a
    subscript, in that over `headroom`."""
    facts = TRUE
    for routine in routines:
        for name, dtype in routine.sizes.items():
            top = 1 if dtype == bool_ else 2 ** (dtype.bits - (dtype.kind == "int")) - 1
            is_measure = dtype.bits >= 32 and name not in routine.unbounded
            top //= headroom if is_measure else 1
            facts &= (var(name) <= top) & (var(name) >= (-top - 1 if dtype.kind == "int" else 0))
        facts &= routine.facts
    return to_set(facts, ()).params()


def valid_calls(old: Routine, new: Routine) -> ValidCalls:
    """The original's first extents are no part of this: C gives them no meaning."""
    sizes = size_ranges((old, new))
    for action in old.actions:
        _require_few_divisors(action)
        for each in accesses(action):
            name = each.access.array
            if each.certain and name not in old.flat:
                inside = _inside(old, each.access, int(old.outlives(name)))
                sizes = sizes.subtract(instances(action, each.when & ~inside).params())
            if each.certain and null_flag(name) in old.sizes | new.sizes:
                is_null = var(null_flag(name)) >= 1
                sizes = sizes.subtract(instances(action, each.when & is_null).params())
    for demand in old.demands:
        if demand.is_undefined:
            sizes = sizes.subtract(to_set(demand.broken, demand.iterators).params())
    calls = ValidCalls(sizes.coalesce())
    if old.actions and all(calls.among(instances(each)) is None for each in old.actions):
        raise Doubt(Gap.NEVER_DEFINED, size_ranges((old,)), old=old.place)
    return calls


def _require_few_divisors(action: Action) -> None:
    tests = action.statement.domain, *(each.when for each in accesses(action))
    if len({each.divisor for each in divisions_in(*tests)}) > _MOST_DIVISORS:
        message = f"the tests round this statement divide by more than {_MOST_DIVISORS} numbers"
        raise UnprovenSchedule(message, action.place)


def check_demands(old: Routine, new: Routine, calls: ValidCalls, headroom: int) -> None:
    """Both routines are what their functions do."""
    small = size_ranges((old, new), headroom)
    for demand in old.demands:
        if demand.need is Need.NO_OVERFLOW and demand.is_undefined and headroom > 1:
            # As a type does, the original's own counters may set the limit for a size.
            larger = {name: var(name) * headroom for name in old.sizes if name not in old.unbounded}
            small = small.subtract(
                to_set(demand.broken.substitute(larger), demand.iterators).params()
            )
    for routine in (old, new):
        for demand in routine.demands:
            if routine is new or not demand.is_undefined:
                broken = to_set(demand.broken, demand.iterators)
                if demand.need is Need.NO_OVERFLOW:
                    broken = broken.intersect_params(small)
                places = (demand.place, None) if routine is new else (None, demand.place)
                calls.require_none(broken, demand.need, *places)
    # Cells are told apart by their indices, so a flat subscript must not run into the next row.
    for action in old.actions:
        for each in accesses(action):
            name = each.access.array
            if name in old.flat and (name in old.writers or name in new.writers):
                outside = _outside(old, action, each, 1 + _made_in_loops(old, name))
                calls.require_none(outside, Gap.LEAVES_ROW, old=action.place, array=name)


def unsettled_accesses(
    old: Routine, new: Routine, calls: ValidCalls, actions: Iterable[Action]
) -> Iterator[tuple[Action, Reference, Points]]:
    """The accesses that are in bounds only if the data are right, each with those instances."""

    @cache
    def footprint(name: str) -> list[Points]:
        found = ((a, r) for a in old.actions for r in accesses(a) if r.access.array == name)
        return [touched(action, each).range() for action, each in found if each.exact]

    for action in actions:
        for each in accesses(action):
            name, access = each.access.array, each.access
            shape = new.arrays[name].shape
            is_open = None in shape[_made_in_loops(new, name) :]
            rest = instances(action, each.when) if is_open else _outside(new, action, each, 0)
            if calls.among(rest) is None:
                continue
            if new.outlives(name) and not access.lookups:
                cells = to_map(access.indices, action.statement.iterators)
                for known in footprint(name):
                    rest = rest.subtract(cells.intersect_range(known).domain())
            if (found := calls.among(rest)) is not None:
                if each.exact and not _may_follow_original(old, name):
                    raise Doubt(Gap.OUT_OF_BOUNDS, found, action.place, None, name, (action, each))
                yield action, each, found


def _may_follow_original(old: Routine, name: str) -> bool:
    """Whether the original has an access to the array that no footprint can show."""
    found = (each for action in old.actions for each in accesses(action))
    return old.outlives(name) and any(e.access.array == name and e.access.lookups for e in found)


def _made_in_loops(routine: Routine, name: str) -> int:
    shape = () if routine.outlives(name) else routine.arrays[name].shape
    return next((at for at, extent in enumerate(shape) if extent is not None), len(shape))


def _inside(routine: Routine, access: Access, first: int, with_lookups: bool = False) -> Condition:
    lookups = set(lookup_names(len(access.lookups)))
    pairs = list(zip(access.indices, routine.arrays[access.array].shape, strict=True))[first:]
    return all_of(
        (at >= 0) & (at < extent)
        for at, extent in pairs
        if extent is not None and (with_lookups or lookups.isdisjoint(at.names))
    )


def _outside(routine: Routine, action: Action, reference: Reference, first: int) -> Points:
    """The instances that some data would take outside the extents, from dimension `first` on."""
    access, names = reference.access, action.statement.iterators
    ranges = all_of(
        lookup_range(var(lookup_name(k)), each) for k, each in enumerate(access.lookups)
    )
    wrong = ranges & ~_inside(routine, access, first, with_lookups=True)
    points = to_set(wrong, names + lookup_names(len(access.lookups)))
    return (
        leading(points.identity(), len(names)).domain().intersect(instances(action, reference.when))
    )
