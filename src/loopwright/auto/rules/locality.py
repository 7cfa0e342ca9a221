"""Rules that bring a value's uses closer to where it is made."""

from functools import partial

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import multiple
from loopwright.auto.nest import MANY_STATEMENTS, Nest
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import contractions, varies
from loopwright.auto.threads import outer_loops
from loopwright.ir.affine import Affine, var
from loopwright.ir.expr import Access, Call, names_in, walk
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import shared_depth
from loopwright.poly.arithmetic import constant_bound
from loopwright.poly.flow import outer_name
from loopwright.poly.footprint import cell_names, footprint
from loopwright.schedule.storage import users
from loopwright.verify.speculation import is_static

_LARGEST_INLINED = 60
_STRIP_ROWS = 32
_STRIP_CELLS = 2048
_TILE_SIDES = 8, 16


class Forwarding(BuiltinRule):
    """Inlines a local that one statement makes for one other, and drops those that none reads."""

    prepares_inside = True

    def prepare(self, planner: Planner) -> bool:
        local = [a for a in planner.program.arrays if a.role == "local" and not a.is_control]
        # Arrays come first: a compiler does as well with scalars that are left.
        for array in sorted(local, key=lambda each: not each.shape)[:MANY_STATEMENTS]:
            if _is_worth_inlining(planner.program, array):
                planner.attempt(self, None, partial(_inlined, planner, array.name))
        return True


def _inlined(planner: Planner, name: str) -> bool:
    planner.schedule.inline(name)
    return True


def _is_worth_inlining(program: Program, array: Array) -> bool:
    writers: list[Statement] = []
    # Each with the last writer before it.
    reads: list[tuple[Statement, Access, Statement | None]] = []
    for statement in (each for each in program.statements if array.name in each.arrays):
        own = (r.access for r in statement.references[:-1] if r.access.array == array.name)
        reads += ((statement, access, writers[-1] if writers else None) for access in own)
        writers += [statement] * (statement.target.array == array.name)
    if not reads:
        # A checked access must still raise its error.
        return bool(writers) and all(is_static(writer) for writer in writers)
    if not all(w.iterators and is_static(w) for w in writers) or (
        array.shape and len(writers) != 1
    ):
        return False
    served: dict[Statement, list[tuple[Statement, Access]]] = {}
    for reader, access, writer in reads:
        if writer is None or reader.target.array == array.name:
            return False
        served.setdefault(writer, []).append((reader, access))
    return all(
        _is_computed_once(writer, uses) or any(_updates_matrix(user, writer) for user, _ in uses)
        for writer, uses in served.items()
    )


def _is_computed_once(writer: Statement, uses: list[tuple[Statement, Access]]) -> bool:
    """Or once for each reader, if that costs no more than reading the local would."""
    if sum(1 for _ in walk(writer.value)) * len(uses) > _LARGEST_INLINED:
        return False
    readers = {reader for reader, _ in uses}
    is_free = len(set(uses)) == len(readers) and _shifts_or_scales(writer)
    return (len(set(uses)) == 1 or is_free) and all(_reads_once(*each, writer) for each in uses)


def _reads_once(reader: Statement, access: Access, writer: Statement) -> bool:
    if access.indices:
        return {name for index in access.indices for name in index.names} >= set(reader.iterators)
    return reader.iterators == writer.iterators


def _shifts_or_scales(writer: Statement) -> bool:
    """Whether each cell is one step from the same cell of another array, as in `x - mean`."""
    value, at = writer.value, writer.target.indices
    if not (isinstance(value, Call) and value.op in ("add", "sub", "mul") and at):
        return False
    moving = [each for each in value.args if not names_in(each).isdisjoint(writer.iterators)]
    return len(moving) == 1 and isinstance(moving[0], Access) and moving[0].indices == at


def _updates_matrix(reader: Statement, writer: Statement) -> bool:
    """A factor that is set aside before an in-place update hides that this is a product."""
    deep = not writer.target.indices and len(reader.iterators) == len(writer.iterators) + 1 >= 3
    return deep and reader.update is not None and len(reader.target.indices) >= 2


class Pipelines(BuiltinRule):
    """Computes a local image strip by strip where it is read, so that it stays in the cache."""

    def prepare(self, planner: Planner) -> bool:
        strips: set[str] = set()
        program = planner.program
        last_use = {name: at for at, s in enumerate(program.statements) for name in s.arrays}
        for name in sorted(last_use, key=lambda name: (-last_use[name], name)):
            array = program.array[name]
            if array.role == "local" and not all(extent.is_constant for extent in array.extents):
                planner.attempt(self, None, partial(_staged, planner, name, strips))
        return True


def _staged(planner: Planner, array: str, strips: set[str]) -> bool:
    program = planner.program
    if array not in program.array:
        return False
    placed = users(program, array, program.body)
    made = [at for at, leaf in placed if program.statement[leaf.statement].target.array == array]
    read = [at for at, _ in placed if at not in made]
    if not made or not read or made[-1] > read[0]:
        return False
    depth = shared_depth(made[-1], read[0])
    if depth or read[0][0] != read[-1][0] or len(read[0]) == 1:
        return False
    consumer = planner.nest(read[0][:1])
    producers = [planner.nest(at) for at in {at[:1]: None for at in made if len(at) > 1}]
    nests = consumer, *producers
    if any(each.has_control or contractions(each) or not each.is_independent for each in nests):
        return False
    # Cells that each come from a whole row are not worth a place in the cache.
    rank = sum(not extent.is_constant for extent in program.array[array].extents)
    if rank < min(max((each.height for each in producers), default=0), 2) or not _is_streamed(
        consumer, array
    ):
        return False
    name = next((each.loop.name for each in consumer.chain if each.loop.name in strips), None)
    if name is None and (name := _cut_into_strips(planner, consumer, array, rank)) is None:
        return False
    planner.schedule.compute_at(array, name)
    address = planner.find(name)
    if not all(each.is_independent for each in planner.nest(address[:1]).down_to(address)):
        return False
    strips.add(name)
    planner.note(consumer, f"computes {array} a strip at a time")
    return True


def _is_streamed(consumer: Nest, array: str) -> bool:
    """Whether an iteration runs along a few neighbouring rows of the array, which are its own."""
    rows = [(row, e) for row in consumer.innermost() for e in row.accesses if e.array == array]
    is_swept = any(varies(access, row) and varies(access, consumer) for row, access in rows)
    return is_swept and _reach(consumer, array) is not None


def _reach(loop: Nest, array: str) -> int | None:
    """How far apart the cells are that an iteration reads, along the loop's own dimension."""
    program, cell = loop.program, cell_names(loop.depth + 1)[-1]
    touched = footprint(program, loop.loop.leaves, array, loop.depth + 1)
    both = touched & touched.substitute(_other_cell(program, array))
    return constant_bound(var(cell) - var(f"{cell}'"), both)


def _cut_into_strips(planner: Planner, consumer: Nest, array: str, rank: int) -> str | None:
    """Gives the loop over them. Planes are too large for the cache, so those are cut both ways."""
    inner = consumer.only_child
    if rank > 2 and inner is not None and outer_loops(consumer) > 1:
        reaches = [_reach(each, array) for each in (consumer, inner)]
        if all(reach is not None and 2 * reach < min(_TILE_SIDES) for reach in reaches):
            names = planner.name(consumer.address), planner.name(inner.address)
            sides = [multiple(planner.scaled("strip", side), 1) for side in _TILE_SIDES]
            (_, name), _ = planner.schedule.tile(names, sides)
            return name
    wanted = _STRIP_ROWS if len(consumer.program.array[array].shape) > 1 else _STRIP_CELLS
    if consumer.is_short or 4 * (_reach(consumer, array) or 0) > wanted:
        return None
    # An iteration may take a whole block, as that of a long sum does.
    firsts = (each.indices[0] for each in consumer.accesses if each.array == array)
    pace = max(abs(first.coefficient(outer_name(0))) for first in firsts) or 1
    rows = multiple(planner.scaled("strip", wanted / pace), 1)
    return planner.schedule.split(planner.name(consumer.address), rows)[0]


def _other_cell(program: Program, array: str) -> dict[str, Affine]:
    return {name: var(f"{name}'") for name in cell_names(len(program.array[array].shape))}
