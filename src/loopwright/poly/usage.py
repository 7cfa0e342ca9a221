"""How a statement uses one array, and which pairs of instances touch the same cell.

Nothing here carries a statement's or an array's name, so look-alike code shares its answers.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import product

import islpy as isl

from loopwright.ir.affine import Affine, Condition
from loopwright.ir.expr import lookup_name
from loopwright.ir.frozen import frozen
from loopwright.ir.statement import Reference, Statement
from loopwright.ir.types import FpMode
from loopwright.poly.budget import query
from loopwright.poly.convert import IN, Names, space, to_map, to_set


@frozen
class AccessRelation:
    """From the instances of a statement to the cells of one reference.

    `op` marks the running value of a reorderable update.
    """

    iterators: Names
    lookups: Names
    where: Condition
    indices: tuple[Affine, ...]
    writes: bool
    op: str | None = None


@frozen
class Usage:
    accesses: tuple[AccessRelation, ...]

    @property
    def iterators(self) -> Names:
        return self.accesses[0].iterators

    @property
    def writes(self) -> bool:
        return any(each.writes for each in self.accesses)


def pooled(usages: Iterable[Usage]) -> Usage:
    """Statements with the same iterators, as one. Asking about that settles all their pairs."""
    return Usage(tuple({each: None for usage in usages for each in usage.accesses}))


def reorderable_op(statement: Statement, fp: FpMode) -> str | None:
    """The operator of the statement's update, if `fp` or the user lets it trade places."""
    exact = not statement.target.dtype.is_inexact or statement.has_no_ties
    is_free = exact or fp == "fast" or statement.reorders
    return statement.update.op if statement.update and is_free else None


def access_relation(
    statement: Statement, reference: Reference, fp: FpMode | None = None
) -> AccessRelation:
    """With no `fp`, updates are ordinary reads and writes."""
    access = reference.access
    return AccessRelation(
        statement.iterators,
        tuple(map(lookup_name, range(len(access.lookups)))),
        statement.domain & reference.when & access.check,
        access.indices,
        reference.writes,
        reorderable_op(statement, fp) if fp and statement.accumulates(reference) else None,
    )


@lru_cache(4096)
def usages(statement: Statement, fp: FpMode | None) -> dict[str, Usage]:
    """The statement's usage of each array."""
    found: dict[str, dict[AccessRelation, None]] = {}
    for reference in statement.references:
        found.setdefault(reference.access.array, {})[access_relation(statement, reference, fp)] = (
            None
        )
    return {
        array: Usage(_without_covered_reads(tuple(accesses))) for array, accesses in found.items()
    }


def _without_covered_reads(accesses: tuple[AccessRelation, ...]) -> tuple[AccessRelation, ...]:
    """A read of just the cell that the instance writes adds no conflict."""
    written = {(t.lookups, t.where, t.indices, t.op) for t in accesses if t.writes}
    return tuple(
        t for t in accesses if t.writes or (t.lookups, t.where, t.indices, t.op) not in written
    )


def may_conflict(first: AccessRelation, second: AccessRelation) -> bool:
    """Whether their order matters, if they touch one cell."""
    commute = first.op is not None and first.op == second.op
    return (first.writes or second.writes) and not commute


@query
def looked_up_cells(access: AccessRelation) -> isl.Map:
    """From iterators and the values of lookups to the one cell that they touch."""
    names = access.iterators + access.lookups
    return to_map(access.indices, names).intersect_domain(to_set(access.where, names))


@query
def cells(access: AccessRelation) -> isl.Map:
    """From iterators to every cell that they may touch."""
    return looked_up_cells(access).project_out(IN, len(access.iterators), len(access.lookups))


@query
def conflicts(first: Usage, second: Usage) -> isl.Map:
    """The pairs of instances whose order matters, in either order."""
    ranks = space(len(first.iterators)), space(len(second.iterators))
    pairs = isl.Map.empty(isl.Space.map_from_domain_and_range(*ranks))
    for (one, here), (other, there) in product(_by_kind(first), _by_kind(second)):
        if may_conflict(one, other):
            pairs = pairs.union(here.apply_range(there.reverse()))
    return pairs.coalesce()


@query
def _by_kind(usage: Usage) -> list[tuple[AccessRelation, isl.Map]]:
    """The cells of all the accesses that conflict with the same others, and one of them."""
    found: dict[tuple[bool, str | None], tuple[AccessRelation, isl.Map]] = {}
    for access in usage.accesses:
        touched = cells(access)
        if (kind := (access.writes, access.op)) in found:
            touched = found[kind][1].union(touched).coalesce()
        found[kind] = access, touched
    return list(found.values())
