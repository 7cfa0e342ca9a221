"""Dataflow as affine functions."""

from dataclasses import dataclass
from functools import lru_cache

from loopwright.ir.affine import FALSE, Affine, Condition
from loopwright.ir.program import Program
from loopwright.ir.statement import Reference, Statement
from loopwright.ir.tree import Body
from loopwright.poly.budget import query
from loopwright.poly.convert import SET, Names, from_map, from_set, to_set
from loopwright.poly.flow import (
    EXIT,
    FlowProblem,
    Reader,
    Sources,
    flow_problem,
    readers,
    sources_of,
)
from loopwright.poly.footprint import cell_names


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


@lru_cache(8)
def _whole_problem(program: Program, array: str) -> FlowProblem:
    return flow_problem(program, program.body, 0, array)


@query
def feeds(program: Program, array: str, reader: Reader) -> tuple[Feed, ...]:
    """The writes that feed a read without lookups, over the reader's iterators."""
    problem = _whole_problem(program, array)
    found = sources_of(problem, reader) if reader in readers(problem) else {}
    return _feeds(found, program.statement[reader.statement].iterators)


@query
def feeding(
    program: Program, reader: Statement, read: Reference, where: Condition
) -> dict[str, Condition]:
    """By statement, the instances that may feed a read in those of its own that meet `where`."""
    problem = _whole_problem(program, read.access.array)
    reading = to_set(where, reader.iterators).add_dims(SET, len(read.access.lookups))
    found = {}
    for writer, reads in sources_of(problem, Reader(reader.name, read.path)).items():
        if isinstance(writer, str):
            names, fed = program.statement[writer].iterators, reading.apply(reads)
            fed = fed.project_out(SET, len(names), fed.dim(SET) - len(names))
            found[writer] = from_set(fed.coalesce(), names)
    return found


@query
def last_writes(program: Program, body: Body, depth: int, array: str) -> tuple[Feed, ...]:
    """The last write of each cell in one run of `body`, over `cell_names` and `outer_name`s."""
    found = sources_of(flow_problem(program, body, depth, array), EXIT)
    return _feeds(found, cell_names(len(program.array[array].shape)))


@query
def live_instances(program: Program, writer: Statement) -> Condition:
    """Those that feed a read, or may be the last to write a cell that outlives the program."""
    array = program.array[writer.target.array]
    problem = _whole_problem(program, array.name)
    found = (sources_of(problem, e) for e in readers(problem) + [EXIT] * (array.role != "local"))
    names, live = writer.iterators, to_set(FALSE, writer.iterators)
    for fed in (sources[writer.name].range() for sources in found if writer.name in sources):
        live = live.union(fed.project_out(SET, len(names), fed.dim(SET) - len(names)))
    return from_set(live.coalesce(), names)
