"""Moving a producer into its consumer's loop."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from loopwright.ir.affine import Affine, Condition, all_of, any_of, maximum, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Purpose, Statement
from loopwright.ir.tree import (
    Address,
    Body,
    Leaf,
    Loop,
    body_at,
    loops_along,
    map_leaves,
    node_at,
    placed_leaves,
    shared_depth,
)
from loopwright.poly.arithmetic import exists
from loopwright.poly.flow import is_live_in
from loopwright.poly.footprint import Interval, cell_names, footprint
from loopwright.poly.order import Placed
from loopwright.poly.positions import position_names
from loopwright.poly.sharing import is_live_out
from loopwright.schedule.dead_code import dropping
from loopwright.schedule.draft import Draft, Site, replaced
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.storage import (
    bounding_box,
    declared,
    new_part,
    outer_iterators,
    positions_of,
    redirected,
    users_at,
    with_leaves_changed,
    within,
)

# A local, and the loop each of whose iterations writes it before reading it.
_Temporary: TypeAlias = tuple[str, Address]


@dataclass(frozen=True)
class _Stage:
    """What computes `arrays`: their own writers, and those of their temporaries. All of them lie in
    `common` loops with the consumer."""

    arrays: tuple[str, ...]
    producers: list[Placed]
    helpers: dict[_Temporary, list[Placed]]
    common: int
    # What sets a flag of some other mask for a producer, with that producer.
    marks: dict[Placed, Leaf] = field(default_factory=dict)


@dataclass(frozen=True)
class _Needed:
    """The cells of an array that one iteration of the consumer reads, and a box round them."""

    cells: Condition
    box: tuple[Interval, ...]


@step
def compute_at(draft: Draft, array: str, loop: str) -> Proposal:
    """Compute, inside each iteration of a loop, just what that iteration reads of a local.

    The producer takes its temporaries along. If the local is read elsewhere too, the producer
    stays, and the loop gets a copy.

    for i in range(n):                  for j in range(n - 1):
        t[i] = f(a[i])            ->        for i in range(j, j + 2):
    for j in range(n - 1):                      t[i - j] = f(a[i])
        b[j] = t[j] + t[j + 1]              b[j] = t[0] + t[1]
    """
    program = draft.program
    draft.local(array)
    sites = [site for site in draft.sites(loop) if users_at(program, array, site.address)]
    if not sites:
        raise NotApplicable(f'"{loop}" does not read {array}')
    sites = [_innermost_level(site) for site in sites]
    proposal = _moved(draft.of(program), (array,), sites, marked=False)
    # What sets a mask goes along if it can. Left behind, it may read the local and keep it alive.
    # Best of all, the local's own mask shrinks with it.
    if any(each.purpose is Purpose.MASK for each in program.statements):
        for arrays in dict.fromkeys(((array,), (array, *program.masks_of(array)))):
            with suppress(NotApplicable):
                proposal = _moved(draft.of(program), arrays, sites, marked=True).or_else(proposal)
    return proposal


def _moved(draft: Draft, arrays: tuple[str, ...], sites: list[Site], *, marked: bool) -> Proposal:
    """`arrays` are a local and its masks. If `marked`, the producers bring other masks' marks."""
    program = draft.program
    stages = [_stage(program, arrays, site, sites[0]) for site in sites]
    if marked:
        stages = [replace(each, marks=_marks(draft, each)) for each in stages]
    consumers = [_users(program, arrays, site.address) for site in sites]
    others = set(_users(program, arrays, ())).difference(
        stages[0].producers, stages[0].marks, *consumers
    )
    # What only runs checks does not keep the producer: it gets the cells that it needs anew.
    alone = all(draft.purpose_of(leaf) is Purpose.CHECK for _, leaf in others)
    if marked and not alone:
        raise NotApplicable("a producer that stays keeps its mask")
    demands = [{name: _demand(program, name, site) for name in arrays} for site in sites]
    names = {name: name if alone else draft.fresh(f"{name}_here") for name in arrays}

    def served(leaf: Leaf, demand: dict[str, _Needed]) -> Statement:
        statement = program.statement[leaf.statement]
        for name in arrays:
            layout = within(demand[name].box, positions_of(leaf))
            statement = redirected(statement, name, names[name], layout)
        return statement

    pairs = zip(consumers, demands, strict=True)
    changed = {at: served(leaf, demand) for found, demand in pairs for at, leaf in found}
    result = with_leaves_changed(program, changed)
    for name in arrays:
        old, boxes = program.array[name], (demand[name].box for demand in demands)
        shape = tuple(maximum(*(e.extent for e in sides)) for sides in zip(*boxes, strict=True))
        result = declared(
            result, Array(names[name], old.dtype, shape, "local", mask_of=old.mask_of)
        )
    for name in dict.fromkeys(name for stage in stages for name, _ in stage.helpers):
        names[name] = draft.fresh(f"{name}_here")
        result = declared(result, replace(program.array[name], name=names[name]))
    changes: list[tuple[Address, Body]] = []
    for site, stage, found, demand in zip(sites, stages, consumers, demands, strict=True):
        result, nests = _recomputed(result, stage, names, site, demand)
        first = found[0][0][: site.depth + 2]
        changes.append((first, (*nests, node_at(result.body, first))))
    unneeded = {
        leaf.statement
        for _, leaf in (*_unneeded(program, stages[0]), *stages[0].marks, *others)
        if alone
    }
    local = program.array[arrays[0]]
    return dropping(
        draft, replaced(result, changes), unneeded, local, set(names), names[local.name]
    )


def _demand(program: Program, array: str, site: Site) -> _Needed:
    cells = footprint(program, site.loop.leaves, array, site.depth + 1)
    return _Needed(cells, bounding_box(cells, program.array[array], site.depth + 1))


def _users(program: Program, arrays: tuple[str, ...], within: Address) -> list[Placed]:
    found = dict(each for array in arrays for each in users_at(program, array, within))
    return [(address, found[address]) for address in sorted(found)]


def _innermost_level(site: Site) -> Site:
    while site.loop.merged and isinstance(child := site.loop.body[0], Loop):
        site = Site((*site.address, 0), child)
    return site


def _writers(program: Program, array: str, within: Address) -> list[Placed]:
    found = users_at(program, array, within)
    return [each for each in found if program.statement[each[1].statement].target.array == array]


def _stage(program: Program, arrays: tuple[str, ...], site: Site, first: Site) -> _Stage:
    array = arrays[0]
    if not (producers := [each for name in arrays for each in _writers(program, name, ())]):
        raise NotApplicable(f"nothing computes {array}")
    for address, leaf in producers:
        statement = program.statement[leaf.statement]
        if address > first.address:
            message = f'{statement.label} must compute {array} before "{first.loop.name}" starts'
            raise NotApplicable(message, statement.place)
        if statement.target.lookups:
            message = f"only the data can tell which cells of {array} {statement.label} computes"
            raise NotApplicable(message, statement.place)
    common = min(shared_depth(address, (*site.address, 0)) for address, _ in producers)
    helpers: dict[_Temporary, list[Placed]] = {}
    pending = list(producers)
    while pending:
        for temporary in _temporaries(program, pending.pop(), common):
            if temporary[0] not in arrays and temporary not in helpers:
                helpers[temporary] = _writers(program, *temporary)
                pending += helpers[temporary]
    return _Stage(arrays, producers, helpers, common)


def _marks(draft: Draft, stage: _Stage) -> dict[Placed, Leaf]:
    program, found = draft.program, {}
    for address, leaf in placed_leaves(program.body):
        mark = program.statement[leaf.statement]
        if mark.purpose is Purpose.MASK and mark.target.array not in stage.arrays:
            for at, producer in stage.producers:
                writer = program.statement[producer.statement]
                is_own = (writer.label, writer.iterators) == (mark.label, mark.iterators)
                if is_own and at[:-1] == address[:-1]:
                    found[address, leaf] = producer
    return found


def _temporaries(program: Program, reader: Placed, common: int) -> Iterator[_Temporary]:
    """The locals that a leaf gets from its own nest, each with the innermost loop that owns it."""
    address, leaf = reader
    around = loops_along(program.body, address)
    for name in sorted(program.statement[leaf.statement].arrays):
        if program.array[name].role == "local":
            for depth in reversed(range(common, len(around))):
                if not is_live_in(program, around[depth].body, depth + 1, name):
                    yield name, address[: depth + 1]
                    break


def _recomputed(
    program: Program,
    stage: _Stage,
    names: dict[str, str],
    site: Site,
    demands: dict[str, _Needed],
) -> tuple[Program, Body]:
    """The program with new copies of the stage, and the nests that run them inside `site`."""
    common, helpers = stage.common, [each for found in stage.helpers.values() for each in found]
    statements = (program.statement[leaf.statement] for _, leaf in stage.producers + helpers)
    taken = {name for statement in statements for name in statement.iterators}
    outer = outer_iterators(program, (*site.address, 0), taken)
    values = dict(zip(position_names(len(outer)), map(var, outer), strict=True))
    wanted: dict[Leaf, Condition] = {}
    for _, leaf in stage.producers:
        target = program.statement[leaf.statement].target
        needed = demands[target.array].cells
        cell = dict(zip(cell_names(len(target.indices)), target.indices, strict=True))
        same_run = _equal(tuple(map(var, outer[:common])), leaf.positions[:common])
        wanted[leaf] = program.instances(leaf) & same_run & needed.substitute(values | cell)
    for (_, leaf), producer in stage.marks.items():
        wanted[leaf] = program.instances(leaf) & wanted[producer]
    for (_, owner), found in stage.helpers.items():
        for address, leaf in found:
            with_a_producer = any_of(
                _alongside(program, leaf, other, wanted[other], depth)
                for at, other in stage.producers
                if (depth := min(shared_depth(address, at), len(owner))) > common
            )
            wanted[leaf] = program.instances(leaf) & with_a_producer
    copies: dict[Leaf, Statement] = {}
    for leaf, domain in wanted.items():
        old = moved = program.statement[leaf.statement]
        for name, new in names.items():
            if name in demands:
                moved = redirected(moved, name, new, within(demands[name].box, values))
            elif _is_owned(stage, name, leaf):
                moved = redirected(moved, name, new, tuple)
        moved = new_part(program, moved, copies.values())
        copies[leaf] = replace(moved, iterators=outer + old.iterators, domain=domain)

    def inside(leaf: Leaf) -> Leaf | None:
        positions = (*map(var, outer), *leaf.positions[common:])
        return Leaf(copies[leaf].name, positions) if leaf in copies else None

    siblings = body_at(program.body, site.address[:common])[: site.address[common] + 1]
    statements_after = (*program.statements, *copies.values())
    return replace(program, statements=statements_after), map_leaves(siblings, inside)


def _is_owned(stage: _Stage, name: str, leaf: Leaf) -> bool:
    """Whether the leaf stands in a loop of which `name` is a temporary."""
    helpers = (each for found in stage.helpers.values() for each in found)
    placed = (*stage.producers, *stage.marks, *helpers)
    address = next(at for at, each in placed if each == leaf)
    return any(name == array and address[: len(owner)] == owner for array, owner in stage.helpers)


def _equal(first: tuple[Affine, ...], second: tuple[Affine, ...]) -> Condition:
    return all_of(one.equals(other) for one, other in zip(first, second, strict=True))


def _alongside(
    program: Program, leaf: Leaf, other: Leaf, wanted: Condition, depth: int
) -> Condition:
    """The leaf's instances that share an iteration of `depth` loops with a `wanted` one."""
    shared = tuple(map(var, position_names(depth)))
    iterators = program.statement[other.statement].iterators
    iterations = exists(iterators, wanted & _equal(shared, other.positions[:depth]))
    return iterations.substitute(positions_of(leaf))


def _unneeded(program: Program, stage: _Stage) -> list[Placed]:
    """The producers, and their helpers unless something that stays behind reads one."""
    helpers = [each for found in stage.helpers.values() for each in found]
    moved = dict.fromkeys(stage.producers + helpers)
    for name, owner in stage.helpers:
        others = (each not in moved for each in users_at(program, name, owner))
        if any(others) or is_live_out(program, owner, name):
            return stage.producers
    return list(moved)
