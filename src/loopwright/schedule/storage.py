"""Pieces that the storage steps share: rewriting accesses, and statements that copy cells."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count

from loopwright.ir.affine import TRUE, Affine, Condition, Substitution, any_of, var
from loopwright.ir.errors import NotApplicable, Place
from loopwright.ir.expr import Access, Expr
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Body, Leaf, Loop, Node, loops_along, node_at, placed_leaves
from loopwright.poly.flow import outer_name
from loopwright.poly.footprint import Interval, cell_names, interval
from loopwright.poly.positions import position_names
from loopwright.schedule.draft import replaced

Layout = Callable[[tuple[Affine, ...]], Iterable[Affine]]


def redirected(statement: Statement, old: str, new: str, layout: Layout) -> Statement:
    """With each access to `old` going to `new`, at the indices that `layout` gives."""

    def change(part: Expr) -> Expr:
        if isinstance(part, Access) and part.array == old:
            return replace(part, array=new, indices=tuple(layout(part.indices)))
        return part

    return statement.rewritten(change) if old in statement.arrays else statement


def declared(program: Program, array: Array) -> Program:
    """With `array` added, or in place of its namesake."""
    return replace(program, arrays=tuple((program.array | {array.name: array}).values()))


def relaid(program: Program, array: Array, layout: Layout) -> Program:
    """With a new declaration of a local, and every access to it following `layout`."""
    statements = tuple(redirected(s, array.name, array.name, layout) for s in program.statements)
    return declared(replace(program, statements=statements), array)


def users(
    program: Program, array: str, body: Body, above: Address = ()
) -> list[tuple[Address, Leaf]]:
    """The leaves of `body`, which stands inside `above`, that touch the array."""
    placed = placed_leaves(body, above)
    return [(a, leaf) for a, leaf in placed if array in program.statement[leaf.statement].arrays]


def users_at(program: Program, array: str, address: Address) -> list[tuple[Address, Leaf]]:
    """The leaves at or below `address` that touch the array."""
    if not address:
        return users(program, array, program.body)
    found = users(program, array, (node_at(program.body, address),))
    return [(address + at[1:], leaf) for at, leaf in found]


def positions_of(leaf: Leaf) -> Substitution:
    return {outer_name(depth): at for depth, at in enumerate(leaf.positions)}


def new_part(program: Program, whole: Statement, others: Iterable[Statement]) -> Statement:
    """A part of `whole` whose name neither the program nor the `others` have."""
    used = {*program.statement, *(each.name for each in others)}
    return next(part for part in map(whole.part, count(1)) if part.name not in used)


def with_leaves_changed(program: Program, changed: Mapping[Address, Statement]) -> Program:
    """With new statements at some leaves. One whose leaves now differ is divided among them."""
    versions: dict[str, dict[Statement, list[tuple[Address, Leaf]]]] = {}
    for address, leaf in placed_leaves(program.body):
        version = changed.get(address, program.statement[leaf.statement])
        versions.setdefault(leaf.statement, {}).setdefault(version, []).append((address, leaf))
    statements: list[Statement] = []
    moves: list[tuple[Address, Body]] = []
    for old in program.statements:
        if len(parts := versions.get(old.name, {old: []})) == 1:
            statements += parts
            continue
        for version, placed in parts.items():
            part = new_part(program, version, statements)
            domain = old.domain & any_of(leaf.filter for _, leaf in placed)
            statements.append(replace(part, domain=domain))
            for address, leaf in placed:
                kept = leaf.filter if len(placed) > 1 else TRUE
                moves.append((address, (Leaf(part.name, leaf.positions, kept),)))
    return replace(replaced(program, moves), statements=tuple(statements))


def bounding_box(touched: Condition, array: Array, depth: int) -> tuple[Interval, ...]:
    """The box that holds a footprint in one iteration of `depth` loops."""
    names = cell_names(len(array.shape))
    found = []
    for name in names:
        others = tuple(other for other in names if other != name)
        if (side := interval(touched, name, others, position_names(depth))) is None:
            raise NotApplicable(
                f"there is no bound on the cells of {array.name} that are used here"
            )
        found.append(side)
    return tuple(found)


def within(box: tuple[Interval, ...], values: Substitution) -> Layout:
    """From an array's indices to those of its copy in `box`."""
    return lambda at: (i - side.low.substitute(values) for i, side in zip(at, box, strict=True))


def outer_iterators(
    program: Program, address: Address, avoid: Iterable[str] = ()
) -> tuple[str, ...]:
    """Names for a new statement's positions in the loops around `address`."""
    taken = {*avoid, *program.array, *(size.name for size in program.sizes)}
    names = []
    for loop in loops_along(program.body, address[:-1]):
        names.append(fresh(f"at_{loop.variable}", taken))
        taken.add(names[-1])
    return tuple(names)


@dataclass(frozen=True)
class Sweep:
    """A new statement for each of some cells, and the loops that run it."""

    statement: Statement
    nest: Node


def sweep(
    name: str,
    loop_names: tuple[str, ...],
    outer: tuple[str, ...],
    cells: Condition,
    target: Access,
    value: Expr,
    place: Place,
    lows: tuple[Affine, ...] = (),
) -> Sweep:
    """`cells`, `target` and `value` are over `cell_names` and `outer_name`s.

    The loops count from `lows`, so that those over a tile have constant bounds.
    """
    iterators = (*outer, *loop_names)
    values = dict(zip(position_names(len(outer)), map(var, outer), strict=True))
    offsets = [low.substitute(values) for low in lows] or [Affine()] * len(loop_names)
    for cell, loop, offset in zip(cell_names(len(loop_names)), loop_names, offsets, strict=True):
        values[cell] = var(loop) + offset
    statement = Statement(name, iterators, cells.substitute(values), target, value, place)
    nest: Node = Leaf(name, tuple(map(var, iterators)))
    for loop in reversed(loop_names):
        nest = Loop(loop, (nest,), place)
    return Sweep(statement.substituted(values), nest)


def each_cell(array: Array, indices: Iterable[Affine] | None = None) -> Access:
    at = map(var, cell_names(len(array.shape))) if indices is None else indices
    return Access(array.name, array.dtype, tuple(at))


def added(program: Program, sweeps: Iterable[Sweep]) -> Program:
    return replace(program, statements=(*program.statements, *(s.statement for s in sweeps)))
