"""Optimisation over integer sets, where isl has faults. Call these only inside a `query`."""

from functools import reduce
from itertools import combinations

import islpy as isl

_ATTEMPTS = 4


def lexmax(piece: isl.BasicMap, starts: isl.Set) -> tuple[isl.Map, isl.Set]:
    """The greatest image of each of `starts`, and those that have none.

    Since version 0.27, isl may take an output for a modulo expression that it is not. That only
    ever loses starts, so any that are wrongly left over are asked about again.
    """
    relation = piece.to_map()
    found = isl.Map.empty(relation.get_space())
    for _ in range(_ATTEMPTS):
        greatest, starts = relation.partial_lexmax(_without_twin_divisions(starts))
        found = found.union(greatest)
        if relation.intersect_domain(starts).is_empty():
            return found, starts
        relation = relation.detect_equalities().remove_redundancies()
    raise isl.Error("it overlooks some solutions")


def _without_twin_divisions(points: isl.Set) -> isl.Set:
    """isl's optimiser overruns its memory on a domain that has one division twice. A union can
    leave it so, where it finds an equality. Intersecting a part with anything simplifies it."""
    points, whole = points.compute_divs(), isl.BasicSet.universe(points.get_space())
    for _ in range(_ATTEMPTS):
        if not any(map(_has_twins, parts := points.get_basic_sets())):
            return points
        simple = (part.detect_equalities().intersect(whole).to_set() for part in parts)
        points = reduce(isl.Set.union, simple)
    raise isl.Error("it keeps a division twice")


def _has_twins(part: isl.BasicSet) -> bool:
    divisions = map(part.get_div, range(part.dim(isl.dim_type.div)))
    return any(one.plain_is_equal(other) for one, other in combinations(divisions, 2))


def highest(points: isl.Set, dimension: int) -> int | None:
    """None if there is no bound, or no point."""
    ends = [part.dim_max_val(dimension) for part in _parts(points)]
    return max(end.to_python() for end in ends) if _finite(ends) else None


def lowest(points: isl.Set, dimension: int) -> int | None:
    ends = [part.dim_min_val(dimension) for part in _parts(points)]
    return min(end.to_python() for end in ends) if _finite(ends) else None


def _parts(points: isl.Set) -> list[isl.Set]:
    """isl's bound for a union is wrong if one of its parts is empty, so each is asked alone."""
    return [part.to_set() for part in points.get_basic_sets() if not part.is_empty()]


def _finite(ends: list[isl.Val]) -> bool:
    return bool(ends) and all(end.is_int() for end in ends)
