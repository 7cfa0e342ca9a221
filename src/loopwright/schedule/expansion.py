"""Giving a local one copy for each iteration, on request or because a step parts its uses."""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.ir.affine import Affine, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.expr import Access
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Body, Leaf, Loop, loops_along, node_at, shared_depth
from loopwright.poly.arithmetic import stride
from loopwright.poly.flow import is_live_in, outer_name
from loopwright.poly.footprint import bounding_shape, footprint, interval
from loopwright.poly.lifetime import last_writes
from loopwright.poly.positions import occupied, position_names
from loopwright.poly.sharing import carried_conflicts, is_live_out
from loopwright.schedule.draft import Draft
from loopwright.schedule.storage import (
    Sweep,
    added,
    declared,
    each_cell,
    outer_iterators,
    positions_of,
    redirected,
    sweep,
    users,
    users_at,
    with_leaves_changed,
)
from loopwright.verify.span import Span


def expanded(
    draft: Draft, program: Program, name: str, address: Address, depths: Sequence[int]
) -> tuple[Program, str, Body]:
    """Within the loop at `address`, the array gains a leading dimension for each of `depths`.

    Gives the program, the name of the expanded array, and nodes to put after the loop, which copy
    out what is read later. No leaf moves.
    """
    array, inside = program.array[name], users_at(program, name, address)
    is_own = array.role == "local" and name not in draft.outside.shared
    confined = is_own and len(inside) == len(users(program, name, program.body))
    around = loops_along(program.body, inside[0][0])
    axes = [
        _IterationIndex(program, [leaf for _, leaf in inside], around[d], d, address)
        for d in depths
    ]
    new = replace(
        array,
        name=name if confined else draft.fresh(f"{name}_each"),
        shape=(*(axis.extent for axis in axes), *_known_shape(program, array, inside)),
        role="local",
        memory=None,
        joined=frozenset(dimension + len(axes) for dimension in array.joined),
    )

    def own_copy(leaf: Leaf) -> Statement:
        leading = tuple(axis.index(leaf) for axis in axes)
        statement = program.statement[leaf.statement]
        return redirected(statement, name, new.name, lambda indices: leading + indices)

    changed = {at: own_copy(leaf) for at, leaf in inside}
    copies: list[Sweep] = []
    if array.role != "local" or (not confined and is_live_out(program, address, name)):
        copies = _copies_out(draft, program, array, address, changed)
    result = added(declared(with_leaves_changed(program, changed), new), copies)
    return result, new.name, tuple(copy.nest for copy in copies)


class _IterationIndex:
    """Numbers the iterations of one loop from zero."""

    def __init__(
        self, program: Program, leaves: list[Leaf], loop: Loop, depth: int, address: Address
    ) -> None:
        self.depth, self.sign = depth, -1 if loop.descending else 1
        names, value = position_names(depth + 1), var("$0")
        points = occupied(program, leaves, depth + 1)
        points &= value.equals(var(outer_name(depth)) * self.sign)
        fixed = len(address) - 1
        side = interval(points, "$0", names[fixed:], names[:fixed])
        assert side is not None
        self.low = side.low
        self.step = stride(value - side.low, ("$0", *names), points)
        self.extent = (side.extent - 1) // self.step + 1

    def index(self, leaf: Leaf) -> Affine:
        low = self.low.substitute(positions_of(leaf))
        return (leaf.positions[self.depth] * self.sign - low) // self.step


def _known_shape(
    program: Program, array: Array, inside: list[tuple[Address, Leaf]]
) -> tuple[Affine, ...]:
    if array.role == "local":
        return array.extents
    touched = footprint(program, [leaf for _, leaf in inside], array.name)
    if (shape := bounding_shape(touched, len(array.shape))) is None:
        raise NotApplicable(f"there is no bound on the cells of {array.name} that are used here")
    return shape


def _copies_out(
    draft: Draft,
    program: Program,
    array: Array,
    address: Address,
    changed: dict[Address, Statement],
) -> list[Sweep]:
    loop, depth = loops_along(program.body, address)[-1], len(address) - 1
    outer = outer_iterators(program, address)
    copies = []
    for feed in last_writes(program, (loop,), depth, array.name):
        writer = program.statement[feed.writer]
        instance = dict(zip(writer.iterators, feed.instance, strict=False))
        for at, leaf in users_at(program, array.name, address):
            if leaf.statement == feed.writer:
                target = changed[at].target
                leading = target.indices[: len(target.indices) - len(array.shape)]
                indices = (*(i.substitute(instance) for i in leading), *each_cell(array).indices)
                name = draft.fresh(f"{array.name}_last")
                loop_names = tuple(draft.fresh(f"{name}_{d}") for d in range(len(array.shape)))
                cells = feed.where & leaf.filter.substitute(instance)
                value = Access(target.array, array.dtype, indices)
                copies.append(
                    sweep(name, loop_names, outer, cells, each_cell(array), value, writer.place)
                )
    return copies


def private_depths(
    program: Program, name: str, address: Address, deepest: int | None = None
) -> list[int]:
    """The loops, from the one at `address` down to `deepest`, that reuse the array's cells though
    each iteration writes them before it reads them."""
    inside = [at for at, _ in users_at(program, name, address)]
    common = shared_depth(inside[0], inside[-1])
    if deepest is not None:
        common = min(common, deepest + 1)
    around = loops_along(program.body, inside[0])
    private = next(
        (
            depth
            for depth in reversed(range(len(address) - 1, common))
            if not is_live_in(program, around[depth].body, depth + 1, name)
        ),
        -1,
    )
    return [
        depth
        for depth in range(len(address) - 1, private + 1)
        if around[depth].parts is None
        and carried_conflicts(program, inside[0][: depth + 1], name, None)
    ]


def expanded_within(draft: Draft, name: str, span: Span) -> Program | None:
    """With a local expanded in each nest of the span that keeps its values to itself."""
    program = draft.program
    if program.array[name].role != "local":
        return None
    for number, node in enumerate(span.old, span.start):
        address = (*span.above, number)
        if isinstance(node, Leaf) or not users_at(program, name, address):
            continue
        if not is_live_out(program, address, name) and (
            depths := private_depths(program, name, address)
        ):
            program, _, _ = expanded(draft, program, name, address, depths)
    return None if program is draft.program else program


def expanded_where_parted(
    draft: Draft,
    program: Program,
    address: Address,
    parts: Sequence[int],
    deepest: int | None = None,
    *,
    any_array: bool = False,
) -> tuple[Program, Body]:
    """Expand the locals and scalars, or `any_array`, whose uses a step is about to part.

    `parts` numbers the part that each leaf of the loop at `address` goes to. The step parts the
    loops in that one too, all of them or down to `deepest`.
    """
    statements = [program.statement[e.statement] for e in node_at(program.body, address).leaves]
    plans = {
        name: private_depths(program, name, address, deepest)
        for name in dict.fromkeys(statement.target.array for statement in statements)
        if not program.array[name].is_control
        if any_array or program.array[name].role == "local" or not program.array[name].shape
        if len({part for part, s in zip(parts, statements, strict=True) if name in s.arrays}) > 1
    }
    after: Body = ()
    for name, depths in plans.items():
        if depths:
            program, _, copies = expanded(draft, program, name, address, depths)
            after += copies
    return program, after
