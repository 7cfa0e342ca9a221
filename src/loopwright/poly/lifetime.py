"""Dataflow as affine functions, and how much of an array is live at once."""

from dataclasses import dataclass

import islpy as isl

from loopwright.ir.affine import Affine, Condition, affine
from loopwright.ir.program import Program
from loopwright.ir.statement import Reference, Statement
from loopwright.ir.tree import Body, placed_leaves
from loopwright.poly.budget import query
from loopwright.poly.convert import SET, Names, from_map, from_set, space, to_set, value
from loopwright.poly.extremes import highest, lowest
from loopwright.poly.flow import EXIT, Reader, Sources, flow_problem, flows, sources_of
from loopwright.poly.footprint import cell_names
from loopwright.poly.relations import function
from loopwright.poly.usage import access_relation, looked_up_cells


@dataclass(frozen=True)
class Feed:
    """Where the reader meets `where`, it gets what this instance of `writer` wrote."""

    writer: str
    where: Condition
    instance: tuple[Affine, ...]


def _feeds(sources: Sources, names: Names) -> tuple[Feed, ...]:
    return tuple(
        Feed(writer, from_set(reads.domain().coalesce(), names), from_map(reads, names))
        for writer, reads in sources.items()
        if isinstance(writer, str)
    )


@query
def feeds(program: Program, array: str, reader: Reader) -> tuple[Feed, ...]:
    """The writes that feed a read without lookups, over the reader's iterators."""
    found = flows(flow_problem(program, program.body, 0, array)).get(reader, {})
    return _feeds(found, program.statement[reader.statement].iterators)


@query
def feeding(
    program: Program, reader: Statement, read: Reference, where: Condition
) -> dict[str, Condition]:
    """By statement, the instances that may feed a read in those of its own that meet `where`."""
    problem = flow_problem(program, program.body, 0, read.access.array)
    readers = to_set(where, reader.iterators).add_dims(SET, len(read.access.lookups))
    found = {}
    for writer, reads in sources_of(problem, Reader(reader.name, read.path)).items():
        if isinstance(writer, str):
            names, fed = program.statement[writer].iterators, readers.apply(reads)
            fed = fed.project_out(SET, len(names), fed.dim(SET) - len(names))
            found[writer] = from_set(fed.coalesce(), names)
    return found


@query
def last_writes(program: Program, body: Body, depth: int, array: str) -> tuple[Feed, ...]:
    """The last write of each cell in one run of `body`, over `cell_names` and `outer_name`s."""
    found = sources_of(flow_problem(program, body, depth, array), EXIT)
    return _feeds(found, cell_names(len(program.array[array].shape)))


@query
def live_moduli(program: Program, array: str) -> tuple[int | None, ...]:
    """For each dimension, a modulus under which cells that are live together stay apart.

    This is Lefebvre and Feautrier's successive modulo. None means that no constant will do.
    """
    rank = len(program.array[array].shape)
    times = _times(program, array)
    written, live = [], []
    for name, time in times.items():
        statement = program.statement[name]
        if statement.target.array == array:
            touched = looked_up_cells(access_relation(statement, statement.references[-1]))
            written.append(_timed(time, touched).reverse().apply_range(touched))
    for reader, sources in flows(flow_problem(program, program.body, 0, array)).items():
        statement = program.statement[reader.statement]
        reference = next(r for r in statement.references if r.path == reader.path)
        touched = looked_up_cells(access_relation(statement, reference))
        for writer, reads in sources.items():
            if isinstance(writer, str):
                start = reads.apply_range(_timed(times[writer], reads.reverse()))
                end = _timed(times[reader.statement], reads)
                clock = start.get_space().range()
                during = start.apply_range(isl.Map.lex_le(clock))
                during = during.intersect(end.apply_range(isl.Map.lex_gt(clock)))
                live.append(touched.reverse().apply_range(during))
    gaps = isl.Set.empty(space(rank))
    for held in live:
        for write in written:
            gaps = gaps.union(held.apply_range(write).deltas()).coalesce()
    moduli: list[int | None] = []
    for dimension in range(rank):
        low, high = (
            (0, 0) if gaps.is_empty() else (lowest(gaps, dimension), highest(gaps, dimension))
        )
        moduli.append(None if low is None or high is None else 1 + max(-low, high))
        gaps = gaps.fix_val(SET, dimension, value(0))
    return tuple(moduli)


def _timed(time: isl.Map, like: isl.Map) -> isl.Map:
    """`time`, with room for as many lookups as `like` has."""
    extra = like.dim(isl.dim_type.in_) - time.dim(isl.dim_type.in_)
    return time.add_dims(isl.dim_type.in_, extra)


def _times(program: Program, array: str) -> dict[str, isl.Map]:
    """For each statement that uses the array, vectors whose lexicographic order is its order."""
    placed = [
        (address, leaf)
        for address, leaf in placed_leaves(program.body)
        if array in program.statement[leaf.statement].arrays
    ]
    length = max((2 * len(address) for address, _ in placed), default=0)
    times: dict[str, isl.Map] = {}
    for address, leaf in placed:
        pairs = zip(map(affine, address), (*leaf.positions, affine(0)), strict=True)
        vector = tuple(part for pair in pairs for part in pair)
        vector += (affine(0),) * (length - len(vector))
        iterators = program.statement[leaf.statement].iterators
        time = function(iterators, vector, program.instances(leaf))
        times[leaf.statement] = times.get(leaf.statement, time).union(time).coalesce()
    return times
