"""Orders from outside the steps: the Pluto-style search, and maps in isl's notation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from loopwright.ir.affine import Affine
from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Program
from loopwright.ir.tree import Body, Leaf, leaves_of
from loopwright.poly import trees
from loopwright.poly.budget import CONTEXT, query
from loopwright.poly.convert import (
    IN,
    OUT,
    PARAM,
    from_linear,
    from_map,
    from_set,
    identifier,
    to_function,
    to_set,
)
from loopwright.poly.flow import in_iteration, outer_name
from loopwright.poly.trees import maps_of, united
from loopwright.poly.usage import access_relation, cells

# Larger coefficients make for slow searches and for loops that nobody wants.
_LARGEST_COEFFICIENT = 4
_LARGEST_SHIFT = 1 << 20


@dataclass(frozen=True)
class TimedLeaf:
    """A leaf's instances run in the lexicographic order of `time`."""

    leaf: Leaf
    time: tuple[Affine, ...]


@query
def pluto_order(program: Program, body: Body, depth: int, fuse: bool) -> tuple[TimedLeaf, ...]:
    """An order for `body`, within its `depth` loops, with short dependences and tileable bands.

    If `fuse`, it shares loops even where that costs parallelism.
    """
    leaves = leaves_of(body)
    domains = [
        to_set(
            program.instances(leaf) & in_iteration(leaf, depth),
            program.statement[leaf.statement].iterators,
        )
        for leaf in leaves
    ]
    current = _current_order(program, body, depth, iter(enumerate(domains)))[0]
    dependences = _dependences(program, leaves, domains, current)
    CONTEXT.set_schedule_max_coefficient(_LARGEST_COEFFICIENT)
    CONTEXT.set_schedule_max_constant_term(_LARGEST_SHIFT)
    CONTEXT.set_schedule_whole_component(fuse)
    CONTEXT.set_schedule_separate_components(not fuse)
    CONTEXT.set_schedule_maximize_coincidence(not fuse)
    CONTEXT.set_schedule_maximize_band_depth(not fuse)
    CONTEXT.set_schedule_outer_coincidence(0)
    constraints = (
        isl.ScheduleConstraints.on_domain(current.get_domain())
        .set_validity(dependences)
        .set_proximity(dependences)
        .set_coincidence(dependences)
    )
    try:
        found = constraints.compute_schedule()
    except isl.Error:
        raise NotApplicable("the search found no order") from None
    times = {str(part.get_tuple_name(IN)): part for part in maps_of(found.get_map())}
    result = []
    for number, leaf in enumerate(leaves):
        if (time := times.get(f"L{number}")) is not None and not domains[number].is_empty():
            outer = {outer_name(level): at for level, at in enumerate(leaf.positions[:depth])}
            coordinates = from_map(time, program.statement[leaf.statement].iterators)
            result.append(TimedLeaf(leaf, tuple(at.substitute(outer) for at in coordinates)))
    return tuple(result)


def _current_order(
    program: Program, body: Body, depth: int, domains: Iterator[tuple[int, isl.Set]]
) -> tuple[isl.Schedule, list[tuple[str, Leaf]]]:
    parts, tuples = [], []
    for node in body:
        if isinstance(node, Leaf):
            number, domain = next(domains)
            parts.append(trees.single(f"L{number}", domain))
            tuples.append((f"L{number}", node))
        else:
            inside, inner = _current_order(program, node.body, depth + 1, domains)
            positions = (
                (
                    name,
                    to_function(leaf.positions[depth], program.statement[leaf.statement].iterators),
                )
                for name, leaf in inner
            )
            parts.append(trees.band(inside, positions))
            tuples += inner
    return trees.sequence(parts), tuples


def _dependences(
    program: Program, leaves: tuple[Leaf, ...], domains: list[isl.Set], order: isl.Schedule
) -> isl.UnionMap:
    """The conflicts with no write of the cell between them, which imply all the others."""
    written = {program.statement[leaf.statement].target.array for leaf in leaves}
    accesses: dict[bool, list[isl.Map]] = {False: [], True: []}
    for number, leaf in enumerate(leaves):
        statement = program.statement[leaf.statement]
        for reference in statement.references:
            if reference.access.array in written:
                touched = cells(access_relation(statement, reference)).intersect_domain(
                    domains[number]
                )
                touched = touched.set_tuple_id(IN, identifier(f"L{number}"))
                touched = touched.set_tuple_id(OUT, identifier(reference.access.array))
                accesses[reference.writes].append(touched)
    reads, writes = united(accesses[False]), united(accesses[True])
    flow = isl.UnionAccessInfo.from_sink(reads).set_must_source(writes)
    overwrite = isl.UnionAccessInfo.from_sink(writes).set_must_source(writes).set_may_source(reads)
    found = (
        info.set_schedule(order).compute_flow().get_may_dependence() for info in (flow, overwrite)
    )
    return reduce(isl.UnionMap.union, found).coalesce()


@query
def parsed_order(program: Program, text: str) -> tuple[TimedLeaf, ...]:
    """The order that a map such as `{ S0[i, j] -> [j, i] }` gives the whole program."""
    sizes = [size.name for size in program.sizes]
    if text.lstrip().startswith("{"):
        text = f"[{', '.join(name for name in sizes if name.isascii() and name in text)}] -> {text}"
    try:
        parts = maps_of(isl.UnionMap.read_from_str(CONTEXT, text.replace("\0", "?")))
    except isl.Error:
        raise NotApplicable('this is not an isl map like "{ S0[i, j] -> [j, i] }"') from None
    by_statement: dict[str, list[isl.Map]] = {}
    for part in parts:
        part = part.drop_unused_params()
        for at in range(part.dim(PARAM)):
            if (name := part.get_dim_name(PARAM, at)) not in sizes:
                raise NotApplicable(f"there is no size named {name}; there are: {', '.join(sizes)}")
        by_statement.setdefault(str(part.get_tuple_name(IN)), []).append(part)
    if unknown := by_statement.keys() - {statement.label for statement in program.statements}:
        raise NotApplicable(f"there is no statement named {min(unknown)}")
    result = []
    for statement in program.statements:
        names, domain = statement.iterators, to_set(statement.domain, statement.iterators)
        for part in by_statement.get(statement.label, ()):
            if part.dim(IN) != len(names) or part.domain_is_wrapping() or part.range_is_wrapping():
                raise NotApplicable(f"{statement.label} has the iterators [{', '.join(names)}]")
            time = part.reset_tuple_id(IN).reset_tuple_id(OUT)
            if (
                not time.is_single_valued()
                and not (time := time.intersect_domain(domain)).is_single_valued()
            ):
                raise NotApplicable(f"it gives an instance of {statement.label} more than one time")
            for where, piece in _pieces(isl.PwMultiAff.from_map(time).coalesce()):
                leaf = Leaf(statement.name, (), from_set(where.gist(domain), names))
                coordinates = (from_linear(piece.get_at(at), names) for at in range(piece.dim(OUT)))
                result.append(TimedLeaf(leaf, tuple(coordinates)))
    return tuple(result)


def _pieces(function: isl.PwMultiAff) -> list[tuple[isl.Set, isl.MultiAff]]:
    found: list[tuple[isl.Set, isl.MultiAff]] = []
    function.foreach_piece(lambda where, piece: found.append((where, piece)))
    return found
