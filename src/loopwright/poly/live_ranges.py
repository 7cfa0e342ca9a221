"""How much of an array is live at once."""

import islpy as isl

from loopwright.ir.affine import affine
from loopwright.ir.program import Program
from loopwright.ir.tree import placed_leaves
from loopwright.poly.budget import query
from loopwright.poly.convert import SET, space, value
from loopwright.poly.extremes import highest, lowest
from loopwright.poly.flow import flow_problem, flows
from loopwright.poly.relations import function
from loopwright.poly.usage import access_relation, looked_up_cells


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
