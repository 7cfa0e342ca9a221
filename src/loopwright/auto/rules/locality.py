"""Rules that bring a value's uses closer to where it is made."""

from functools import partial

from loopwright.auto import calls
from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import multiple
from loopwright.auto.nest import MANY_STATEMENTS, Nest
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import contractions
from loopwright.ir.affine import Affine, var
from loopwright.ir.expr import Access, walk
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, shared_depth
from loopwright.poly.arithmetic import constant_bound, implies
from loopwright.poly.flow import outer_name
from loopwright.poly.footprint import cell_names, footprint
from loopwright.poly.positions import occupied
from loopwright.schedule.storage import users
from loopwright.verify.speculation import is_static

_LARGEST_INLINED = 60
_STRIP_ROWS = 32
_STRIP_CELLS = 2048
# More streams than this defeat the prefetcher.
_MOST_FUSED = 8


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
    if sum(1 for _ in walk(writer.value)) * len(uses) > _LARGEST_INLINED or len(set(uses)) > 1:
        return False
    reader, access = uses[0]
    if access.indices:
        return {name for index in access.indices for name in index.names} >= set(reader.iterators)
    return reader.iterators == writer.iterators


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
    touched = footprint(program, consumer.loop.leaves, array, 1)
    reach = constant_bound(
        var("$0") - var("$0'"), touched & touched.substitute(_other_cell(program, array))
    )
    if reach is None:
        return False
    name = consumer.loop.name
    if name not in strips:
        wanted = _STRIP_ROWS if len(program.array[array].shape) > 1 else _STRIP_CELLS
        if consumer.is_short or 4 * reach > wanted:
            return False
        # An iteration may take a whole block, as that of a long sum does.
        firsts = (each.indices[0] for each in consumer.accesses if each.array == array)
        pace = max(abs(first.coefficient(outer_name(0))) for first in firsts) or 1
        name, _ = planner.schedule.split(
            planner.name(consumer.address), multiple(planner.scaled("strip", wanted / pace), 1)
        )
    planner.schedule.compute_at(array, name)
    if not planner.nest(planner.find(name)).is_independent:
        return False
    strips.add(name)
    planner.note(consumer, f"computes {array} a strip at a time")
    return True


def _other_cell(program: Program, array: str) -> dict[str, Affine]:
    return {name: var(f"{name}'") for name in cell_names(len(program.array[array].shape))}


class Fusion(BuiltinRule):
    """Fuses parallel loops in a row that sweep the same array, to make one pass over it."""

    def prepare(self, planner: Planner) -> bool:
        for number in reversed(range(1, len(planner.program.body))):
            if planner.is_loop((number - 1,)) and planner.is_loop((number,)):
                planner.attempt(self, None, partial(_fused, planner, (number - 1,)))
        return True


def _fused(planner: Planner, address: Address) -> bool:
    first, second = planner.nest(address), planner.nest((*address[:-1], address[-1] + 1))
    if len(first.works) + len(second.works) > _MOST_FUSED or not _swept(first) & _swept(second):
        return False
    if first.has_control or second.has_control:
        return False
    if first.height != second.height or first.height > 2 or first.sign != second.sign:
        return False
    program = planner.program
    points = [occupied(program, nest.loop.leaves, nest.depth + 1) for nest in (first, second)]
    if not (implies(points[0], points[1]) and implies(points[1], points[0])):
        return False
    if not (first.is_independent and second.is_independent):
        return False
    names = planner.name(first.address), planner.name(second.address)
    after = planner.preview(calls.fuse(*names))
    if after is None or not Nest(after, first.fp, address).is_independent:
        return False
    planner.schedule.fuse(*names)
    planner.note(second, "is fused with the loop before it, which sweeps the same array")
    return True


def _swept(nest: Nest) -> set[tuple[str, tuple[bool, ...]]]:
    """The arrays of which each iteration touches its own part, and along which dimension."""
    return {
        (access.array, along)
        for work in nest.works
        for access in work.accesses
        if len(access.indices) >= nest.height
        if any(along := tuple(outer_name(nest.depth) in at.names for at in access.indices))
    }
