"""Moving a producer into its consumer's loop."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    users,
    users_at,
    with_leaves_changed,
    within,
)

# A local, and the loop each of whose iterations writes it before reading it.
_Temporary: TypeAlias = tuple[str, Address]


@dataclass(frozen=True)
class _Stage:
    """What computes `array`: its own writers, and those of their temporaries. All of them lie in
    `common` loops with the consumer."""

    array: str
    producers: list[Placed]
    helpers: dict[_Temporary, list[Placed]]
    common: int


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
    program, old = draft.program, draft.local(array)
    sites = [site for site in draft.sites(loop) if users_at(program, array, site.address)]
    if not sites:
        raise NotApplicable(f'"{loop}" does not read {array}')
    sites = [_innermost_level(site) for site in sites]
    stages = [_stage(program, array, site, sites[0]) for site in sites]
    consumers = [users_at(program, array, site.address) for site in sites]
    everyone = users(program, array, program.body)
    others = set(everyone).difference(stages[0].producers, *consumers)
    # What only runs checks does not keep the producer: it gets the cells that it needs anew.
    alone = all(draft.purpose_of(leaf) is Purpose.CHECK for _, leaf in others)
    needed = [footprint(program, site.loop.leaves, array, site.depth + 1) for site in sites]
    boxes = [
        bounding_box(cells, old, site.depth + 1) for cells, site in zip(needed, sites, strict=True)
    ]
    shape = tuple(maximum(*(side.extent for side in sides)) for sides in zip(*boxes, strict=True))
    new = Array(array if alone else draft.fresh(f"{array}_here"), old.dtype, shape, "local")
    changed = {
        at: redirected(
            program.statement[leaf.statement], array, new.name, within(box, positions_of(leaf))
        )
        for found, box in zip(consumers, boxes, strict=True)
        for at, leaf in found
    }
    result = declared(with_leaves_changed(program, changed), new)
    names = {array: new.name}
    for name in dict.fromkeys(name for stage in stages for name, _ in stage.helpers):
        names[name] = draft.fresh(f"{name}_here")
        result = declared(result, replace(program.array[name], name=names[name]))
    changes: list[tuple[Address, Body]] = []
    for site, stage, found, cells, box in zip(sites, stages, consumers, needed, boxes, strict=True):
        result, nests = _recomputed(result, stage, names, site, cells, box)
        first = found[0][0][: site.depth + 2]
        changes.append((first, (*nests, node_at(result.body, first))))
    unneeded = {leaf.statement for _, leaf in (*_unneeded(program, stages[0]), *others) if alone}
    return dropping(draft, replaced(result, changes), unneeded, old, set(names), new.name)


def _innermost_level(site: Site) -> Site:
    while site.loop.merged and isinstance(child := site.loop.body[0], Loop):
        site = Site((*site.address, 0), child)
    return site


def _writers(program: Program, array: str, within: Address) -> list[Placed]:
    found = users_at(program, array, within)
    return [each for each in found if program.statement[each[1].statement].target.array == array]


def _stage(program: Program, array: str, site: Site, first: Site) -> _Stage:
    if not (producers := _writers(program, array, ())):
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
            if temporary[0] != array and temporary not in helpers:
                helpers[temporary] = _writers(program, *temporary)
                pending += helpers[temporary]
    return _Stage(array, producers, helpers, common)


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
    needed: Condition,
    box: tuple[Interval, ...],
) -> tuple[Program, Body]:
    """The program with new copies of the stage, and the nests that run them inside `site`."""
    common, helpers = stage.common, [each for found in stage.helpers.values() for each in found]
    statements = (program.statement[leaf.statement] for _, leaf in stage.producers + helpers)
    taken = {name for statement in statements for name in statement.iterators}
    outer = outer_iterators(program, (*site.address, 0), taken)
    values = dict(zip(position_names(len(outer)), map(var, outer), strict=True))
    wanted: dict[Leaf, Condition] = {}
    for _, leaf in stage.producers:
        indices = program.statement[leaf.statement].target.indices
        cell = dict(zip(cell_names(len(box)), indices, strict=True))
        same_run = _equal(tuple(map(var, outer[:common])), leaf.positions[:common])
        wanted[leaf] = program.instances(leaf) & same_run & needed.substitute(values | cell)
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
        old = copy = program.statement[leaf.statement]
        for name, new in names.items():
            if name == stage.array:
                copy = redirected(copy, name, new, within(box, values))
            elif _is_owned(stage, name, leaf):
                copy = redirected(copy, name, new, tuple)
        copy = new_part(program, copy, copies.values())
        copies[leaf] = replace(copy, iterators=outer + old.iterators, domain=domain)

    def moved(leaf: Leaf) -> Leaf | None:
        positions = (*map(var, outer), *leaf.positions[common:])
        return Leaf(copies[leaf].name, positions) if leaf in copies else None

    siblings = body_at(program.body, site.address[:common])[: site.address[common] + 1]
    statements_after = (*program.statements, *copies.values())
    return replace(program, statements=statements_after), map_leaves(siblings, moved)


def _is_owned(stage: _Stage, name: str, leaf: Leaf) -> bool:
    """Whether the leaf stands in a loop of which `name` is a temporary."""
    placed = stage.producers + [each for found in stage.helpers.values() for each in found]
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
