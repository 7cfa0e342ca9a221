"""Exact dataflow: which write feeds each read.

Every write is treated as certain. That is exact, because one that may not happen also reads the old
contents, and one with lookups does so for each cell that it might hit.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple, TypeAlias

import islpy as isl

from loopwright.ir.affine import TRUE, Affine, Condition, all_of, var
from loopwright.ir.frozen import frozen
from loopwright.ir.program import Program
from loopwright.ir.statement import Path
from loopwright.ir.tree import Address, Body, Leaf, holding
from loopwright.ir.types import FpMode
from loopwright.poly.budget import query
from loopwright.poly.convert import space, to_map, to_set
from loopwright.poly.latest import TimedAccess, fed, latest, since, unfed_by
from loopwright.poly.points import is_infeasible
from loopwright.poly.usage import AccessRelation, access_relation, reorderable_op


class Initial(NamedTuple):
    """What a cell held on entry."""

    array: str


class Reader(NamedTuple):
    statement: str
    path: Path


# Reads every cell once all else has run.
EXIT = Reader("", ())

Relation: TypeAlias = isl.Map
# For each source: from a reader's iterators and lookups to the writer's, or to the initial cell.
Sources: TypeAlias = dict[str | Initial, Relation]


def outer_name(depth: int) -> str:
    """The parameter that stands for the position in the enclosing loop at `depth`."""
    return f"@{depth}"


def in_iteration(leaf: Leaf, depth: int) -> Condition:
    """The leaf's instances in one iteration of its `depth` outermost loops."""
    outer = leaf.positions[:depth]
    return all_of(at.equals(var(outer_name(level))) for level, at in enumerate(outer))


@frozen
class _LeafAccesses:
    statement: str
    positions: tuple[Affine, ...]
    filter: Condition
    accesses: tuple[tuple[Path, AccessRelation], ...]


_Tree: TypeAlias = tuple["_LeafAccesses | _Tree", ...]


@frozen
class FlowProblem:
    """All that decides the dataflow of one array in one run of some siblings."""

    array: str
    rank: int
    tree: _Tree


def flow_problem(
    program: Program, body: Body, depth: int, array: str, group: tuple[str, FpMode] | None = None
) -> FlowProblem:
    """`body` lies in `depth` loops. With `group`, updates by that operator have no order."""

    def site(leaf: Leaf) -> _LeafAccesses:
        statement = program.statement[leaf.statement]
        fp = group[1] if group and reorderable_op(statement, group[1]) == group[0] else None
        accesses = tuple(
            (
                reference.path,
                _without_spare_reads(access_relation(statement, reference, fp), statement.needed),
            )
            for reference in statement.references
            if reference.access.array == array
        )
        where = leaf.filter & in_iteration(leaf, depth)
        return _LeafAccesses(leaf.statement, leaf.positions[depth:], where, accesses)

    def pruned(nodes: Body) -> _Tree:
        using = (nodes[number] for number in holding(nodes, program.users[array]))
        parts = (site(node) if isinstance(node, Leaf) else pruned(node.body) for node in using)
        return tuple(part for part in parts if part)

    return FlowProblem(array, len(program.array[array].shape), pruned(body))


def _without_spare_reads(access: AccessRelation, needed: Condition) -> AccessRelation:
    """What spare instances read is of no account."""
    return (
        access if access.writes or needed == TRUE else replace(access, where=access.where & needed)
    )


def flows(problem: FlowProblem) -> dict[Reader, Sources]:
    """The sources of every read."""
    return {reader: sources_of(problem, reader) for reader in readers(problem)}


def readers(problem: FlowProblem) -> list[Reader]:
    return [reader for reader, _ in _references(problem)[0].values()]


@query
def sources_of(problem: FlowProblem, reader: Reader) -> Sources:
    """Each instance has one source, and in a group also every update since that source."""
    reads, writes, updates = _references(problem)
    if reader == EXIT:
        everything = isl.Set.universe(space(problem.rank)).identity()
        reads = {TimedAccess((sys.maxsize,), everything): _Origin(EXIT, everything)}
    wanted = [(read, each.back) for read, each in reads.items() if each.reader == reader]
    assert wanted, "a read that is not in the view would seem to have no source to lose"
    found: Sources = {}
    for read, back in wanted:
        links, unfed = latest(read, list(writes))
        links += [(each, part) for each in updates for part in since(read, links, unfed, each)]
        for write, link in links:
            (writer, _), instances = writes.get(write) or updates[write]
            add_source(found, writer, link.apply_domain(back).apply_range(instances))
        cells = read.cells.intersect_domain(unfed).apply_domain(back)
        add_source(found, Initial(problem.array), cells)
    return found


def add_source(sources: Sources, source: str | Initial, part: Relation) -> None:
    if not part.is_empty():
        sources[source] = (sources[source].union(part) if source in sources else part).coalesce()


def is_live_in(program: Program, body: Body, depth: int, array: str) -> bool:
    """Whether one run of `body` may read a cell of `array` before it writes that cell."""
    return _is_live_in(flow_problem(program, body, depth, array), program.frame)


@query
def _is_live_in(problem: FlowProblem, frame: Program) -> bool:
    reads, writes, _ = _references(problem)
    return not all(is_infeasible(unfed_by(read, list(writes)), frame) for read in reads)


def receives_value(program: Program, body: Body, depth: int, array: str) -> bool:
    """As `is_live_in`, but for reads of a local's cells that nothing at all has written."""
    if not is_live_in(program, body, depth, array):
        return False
    if program.array[array].role != "local":
        return True
    problems = (
        flow_problem(program, body, depth, array),
        flow_problem(program, program.body, 0, array),
    )
    return _receives_value(*problems, program.frame)


@query
def _receives_value(part: FlowProblem, whole: FlowProblem, frame: Program) -> bool:
    (reads, writes, _), (all_reads, all_writes, _) = _references(part), _references(whole)
    for read, origin in reads.items():
        exposed = unfed_by(read, list(writes)).apply(origin.back)
        for twin, (reader, back) in all_reads.items():
            if reader == origin.reader and not exposed.is_empty():
                among = exposed.apply(back.reverse())
                if not all(
                    is_infeasible(each & among, frame) for each in fed(twin, list(all_writes))
                ):
                    return True
    return False


class _Origin(NamedTuple):
    """A reference, and the way `back` from its positions to its iterators, lookups included."""

    reader: Reader
    back: isl.Map


@query
def _references(problem: FlowProblem) -> tuple[dict[TimedAccess, _Origin], ...]:
    """The reads, the plain writes, and the updates in a group."""
    reads, writes, updates = kinds = tuple(dict[TimedAccess, _Origin]() for _ in range(3))
    for address, site, (path, access) in _accesses(problem.tree, ()):
        if access.writes or access.op is None:
            back, cells = _by_position(access, site.positions, site.filter)
            kind = reads if not access.writes else writes if access.op is None else updates
            kind[TimedAccess(address, cells)] = _Origin(Reader(site.statement, path), back)
    return kinds


def _accesses(
    tree: _Tree, above: Address
) -> Iterator[tuple[Address, _LeafAccesses, tuple[Path, AccessRelation]]]:
    """Each access counts as a sibling of its own, so that a statement reads before it writes."""
    numbers = count()
    for node in tree:
        if isinstance(node, _LeafAccesses):
            yield from (((*above, next(numbers)), node, each) for each in node.accesses)
        else:
            yield from _accesses(node, (*above, next(numbers)))


@query
def _by_position(
    access: AccessRelation, positions: tuple[Affine, ...], where: Condition
) -> tuple[isl.Map, isl.Map]:
    """From positions and lookups to the iterators and lookups, and to the cell.

    In terms of positions a tiled nest has no floors, and those are what makes isl slow.
    """
    names = access.iterators + access.lookups
    placed = to_map((*positions, *map(var, access.lookups)), names)
    back = (
        placed.intersect_domain(to_set(access.where & where, names)).reverse().detect_equalities()
    )
    touched = back.apply_range(to_map(access.indices, names)).detect_equalities()
    return back.coalesce(), touched.coalesce().remove_redundancies()
