"""Steps that let a node work on a local copy of part of an array."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from loopwright.ir.affine import FALSE, maximum
from loopwright.ir.errors import NotApplicable
from loopwright.ir.expr import Access, Call, Expr, operands, with_operands
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Path, Purpose, Reference, Statement, identity
from loopwright.ir.tree import Address, Body, Node, node_at
from loopwright.poly.footprint import Interval, footprint
from loopwright.schedule.draft import Draft, replaced
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.storage import (
    Layout,
    added,
    bounding_box,
    declared,
    each_cell,
    outer_iterators,
    positions_of,
    redirected,
    sweep,
    users_at,
    with_leaves_changed,
    within,
)
from loopwright.verify.correspondence import inherited
from loopwright.verify.masks import masked, unguarded
from loopwright.verify.stores import is_always_stored


@dataclass(frozen=True)
class _Transfer:
    """A loop nest beside the node, over the cells of the node's references that it `covers`.

    `assignment` takes the array's cell and the local's, and gives a target and a value.
    """

    suffix: str
    covers: Callable[[Reference], bool]
    assignment: Callable[[Access, Access], tuple[Access, Expr]]
    purpose: Purpose = Purpose.VALUE


@dataclass(frozen=True)
class _Staging:
    """`redirect` sends some of a statement's accesses from one array to another."""

    suffix: str
    before: _Transfer
    after: _Transfer
    redirect: Callable[[Statement, str, str, Layout], Statement]

    def covers(self, reference: Reference) -> bool:
        return self.before.covers(reference) or self.after.covers(reference)


@step
def cache(draft: Draft, node: str, array: str) -> Proposal:
    """Fill a local copy before a node, and write back the cells that it has written.

    Where the data decide which cells of an argument those are, a mask records them.

    for j in range(4):          for c in range(4): y_cache[c] = y[4 * i + c]
        y[4 * i + j] += 1  ->   for j in range(4): y_cache[j] += 1
                                for c in range(4): y[4 * i + c] = y_cache[c]
    """
    # A fill also clears the mask, so there it covers each cell that may be written back.
    all_cells = _needs_mask(draft, node, draft.array(array))
    fill = _Transfer("in", lambda r: all_cells or not r.writes, lambda cell, local: (local, cell))
    if not _reads(draft, node, array):
        fill = replace(fill, purpose=Purpose.FILL)
    flush = _Transfer("out", _writes, lambda cell, local: (cell, local))
    return _staged(draft, node, draft.array(array), _Staging("cache", fill, flush, redirected))


@step
def cache_reduction(draft: Draft, node: str, array: str) -> Proposal:
    """Reduce into a local that starts from the identity, and then into the array.

    for j in range(m):          y_part[0] = 0
        y[i] += a[i, j]    ->   for j in range(m): y_part[0] += a[i, j]
                                y[i] += y_part[0]
    """
    program, target = draft.program, draft.array(array)
    statements = [
        program.statement[leaf.statement]
        for address, _ in draft.nodes(node)
        for _, leaf in users_at(program, array, address)
    ]
    ops = {s.update.op if s.update else None for s in statements if s.target.array == array}
    if len(ops) != 1 or (op := ops.pop()) is None:
        raise NotApplicable(f'"{node}" does not just reduce into {array}, with one operator')
    start = _Transfer("in", _writes, lambda _, local: (local, identity(op, target.dtype)))
    combine = _Transfer(
        "out", _writes, lambda cell, local: (cell, Call(op, (cell, local), cell.dtype))
    )
    return _staged(draft, node, target, _Staging("part", start, combine, _update_redirected))


def _writes(reference: Reference) -> bool:
    return reference.writes


def _reads(draft: Draft, node: str, array: str) -> bool:
    """Whether the node would read the array if there were no masks."""
    leaves = (leaf for _, found in draft.nodes(node) for leaf in found.leaves)
    statements = (draft.program.statement[leaf.statement] for leaf in leaves)
    return any(
        reference.access.array == array and not reference.writes
        for each in statements
        if not each.is_auxiliary
        for reference in (unguarded(each) if each.is_masked else each).references
    )


def _needs_mask(draft: Draft, node: str, array: Array) -> bool:
    """Whether only the data tell if the kernel stores to some cell that the node may write."""
    program = draft.program
    doubtful = [
        leaf
        for _, found in draft.nodes(node)
        for leaf in found.leaves
        if not program.statement[leaf.statement].overwrites
    ]
    if array.role != "argument" or not doubtful:
        return False
    cells = footprint(program, doubtful, array.name, 0, _writes)
    return not is_always_stored(program, array.name, cells)


def _update_redirected(statement: Statement, old: str, new: str, layout: Layout) -> Statement:
    """An update's target and running value move. Other reads of the array stay with it."""
    if statement.update is None or statement.target.array != old:
        return statement
    cell = replace(statement.target, array=new, indices=tuple(layout(statement.target.indices)))

    def along(expr: Expr, path: Path) -> Expr:
        if not path:
            return cell
        parts = enumerate(operands(expr))
        return with_operands(
            expr, tuple(along(p, path[1:]) if n == path[0] else p for n, p in parts)
        )

    return replace(statement, target=cell, value=along(statement.value, statement.update.old[1:]))


def _staged(draft: Draft, node: str, array: Array, staging: _Staging) -> Proposal:
    program = draft.program
    places = [(a, found) for a, found in draft.nodes(node) if users_at(program, array.name, a)]
    # What sets a statement's mask gets no copy of its own, and stays beside the statement.
    flags = {a: n for a, n in draft.nodes(node) if draft.purpose_of(n) is Purpose.MASK}
    places = [(address, found) for address, found in places if address not in flags] or places
    if not places:
        raise NotApplicable(f'"{node}" does not touch {array.name}')
    boxes = []
    for address, found in places:
        touched = footprint(program, found.leaves, array.name, len(address) - 1, staging.covers)
        boxes.append(bounding_box(touched, array, len(address) - 1))
    shape = tuple(maximum(*(side.extent for side in sides)) for sides in zip(*boxes, strict=True))
    local = Array(draft.fresh(f"{array.name}_{staging.suffix}"), array.dtype, shape, "local")
    changed = {
        at: staging.redirect(
            program.statement[leaf.statement],
            array.name,
            local.name,
            within(box, positions_of(leaf)),
        )
        for (address, _), box in zip(places, boxes, strict=True)
        for at, leaf in users_at(program, array.name, address)
    }
    result = declared(with_leaves_changed(program, changed), local)
    fill, flush = (_Nests(draft, array, local, each) for each in (staging.before, staging.after))
    changes: list[tuple[Address, Body]] = []
    for (address, found), box in zip(places, boxes, strict=True):
        result, before = fill.beside(result, address, found, box)
        result, after = flush.beside(result, address, found, box)
        if address not in flags and (ahead := (*address[:-1], address[-1] - 1)) in flags:
            changes.append((ahead, (*before, node_at(result.body, ahead))))
            before = ()
        changes.append((address, (*before, node_at(result.body, address), *after)))
    result = replaced(result, changes)
    if _needs_mask(draft, node, array):
        result = masked(inherited(program, result), local.name, draft.fresh(f"{local.name}_mask"))
    is_nested = any(each.is_masked for each in changed.values())
    return Proposal(result, local.name, afterwards=(_inner_masks_lifted,) * is_nested)


def _inner_masks_lifted(draft: Draft) -> Proposal:
    """An earlier copy that is now written back to a local needs no mask for that."""
    program = draft.program
    statements = (
        unguarded(each)
        if each.is_masked and program.array[each.target.array].role == "local"
        else each
        for each in program.statements
    )
    return Proposal(replace(program, statements=tuple(statements)))


class _Nests:
    """The nests of one transfer, one for each copy of the node. Their loops share names."""

    def __init__(self, draft: Draft, array: Array, local: Array, transfer: _Transfer) -> None:
        self._draft, self._array, self._local, self._transfer = draft, array, local, transfer
        self._stem = f"{local.name}_{transfer.suffix}"
        self._loops = tuple(draft.fresh(f"{self._stem}{d}") for d in range(len(local.shape)))

    def beside(
        self, result: Program, address: Address, node: Node, box: tuple[Interval, ...]
    ) -> tuple[Program, Body]:
        """`result` with the statement added, and its nest; or nothing, if no cell needs it."""
        program, transfer, cell = self._draft.program, self._transfer, each_cell(self._array)
        cells = footprint(program, node.leaves, cell.array, len(address) - 1, transfer.covers)
        if cells == FALSE:
            return result, ()
        made = sweep(
            self._draft.fresh(self._stem),
            self._loops,
            outer_iterators(program, address),
            cells,
            *transfer.assignment(cell, each_cell(self._local, within(box, {})(cell.indices))),
            program.statement[node.leaves[0].statement].place,
            tuple(side.low for side in box),
        )
        made = replace(made, statement=replace(made.statement, purpose=transfer.purpose))
        return added(result, [made]), (made.nest,)
