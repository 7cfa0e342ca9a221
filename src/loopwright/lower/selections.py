"""How a concurrent loop makes a selection (`ir/selection.py`), with the bits of the plain loop.

Threads each take runs of iterations, whose results are compared afterwards in order. Each SIMD lane
keeps its own best, and in which block it found that; of two lanes, the one with the later find is
the challenger. The iterations that are left over run last, on the cells themselves.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from loopwright.ir.affine import Affine, affine, choose, var
from loopwright.ir.code import (
    Alloc,
    Assign,
    Code,
    For,
    If,
    Item,
    Let,
    map_expressions,
    only_if,
    statements_in,
    substituted,
)
from loopwright.ir.control import conjunction, tests_in
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Index,
    Select,
    logical_and,
    logical_not,
    logical_or,
    names_in,
)
from loopwright.ir.marks import SELECTED, Marks, Reduction
from loopwright.ir.program import Array
from loopwright.ir.selection import Preference, Selection, challenge_of
from loopwright.ir.statement import Statement, identity
from loopwright.ir.types import DType, bool_, i64
from loopwright.lower.bands import integers_defined, map_bands, map_items, remarked
from loopwright.lower.job import Lowering
from loopwright.lower.pieces import cut_into_pieces
from loopwright.poly.usage import reorderable_op

_RUNS = 64
_LANES = 16
# Comparing the lanes costs as much as some tens of iterations.
_FEWEST_FOR_LANES = 256
_NOWHERE = identity("max", i64)


@dataclass(frozen=True)
class _Stores:
    """One statement for each cell of a selection, with the leader first."""

    preference: Preference
    statements: tuple[Statement, ...]

    @property
    def cells(self) -> tuple[Access, ...]:
        return tuple(each.target for each in self.statements)

    def starts(self) -> list[Const]:
        """What a part begins with. No value that would lose to the first could beat the cell."""
        leader, *followers = self.cells
        least = identity(self.preference.extremum, leader.dtype)
        return [least, *(Const(0, each.dtype) for each in followers)]

    def challenged(self, has_found: Expr, values: Sequence[Access]) -> Code:
        """A part's result, stored if it beats what the cells hold. The leader's changes last."""
        guard = conjunction((has_found, self.preference.test(values[0], self.cells[0])))
        pairs = reversed([*zip(self.statements, values, strict=True)])
        return tuple(replace(s, value=value, guard=guard, if_changed=False) for s, value in pairs)


def split_selections(code: Code, job: Lowering) -> Code:
    return map_bands(code, lambda loop: _loop(loop, job))


def _loop(loop: For, job: Lowering) -> Code:
    exact = [each for each in loop.marks.reductions if _must_keep_order(each, loop, job)]
    found = [_stores(loop, each) for each in dict.fromkeys(r.selection for r in exact) if each]
    loop = replace(loop, body=split_selections(loop.body, job))
    if not exact:
        return (loop,)
    made = [each for each in found if each is not None]
    if len(made) < len(found):
        return (_in_order(loop),)
    loop = remarked(loop, reductions=tuple(r for r in loop.marks.reductions if r not in exact))
    return (_in_lanes if loop.marks.threads is None else _in_runs)(loop, made, job)


def _must_keep_order(reduction: Reduction, loop: For, job: Lowering) -> bool:
    if reduction.selection is None or reduction.op == SELECTED:
        return reduction.selection is not None
    return reorderable_op(job.program.statement[reduction.selection.leader], job.fp) is None


def _stores(loop: For, selection: Selection) -> _Stores | None:
    """None if, in the generated loop, the cells are not plainly the same in each iteration."""
    inside, moving = statements_in(loop.body), integers_defined((loop,))
    copies = [[s for s in inside if s.name == name] for name in selection.statements]
    if any(len({each.target for each in same}) != 1 for same in copies):
        return None
    stores = _Stores(selection.preference, tuple(same[0] for same in copies))
    return stores if all(names_in(cell).isdisjoint(moving) for cell in stores.cells) else None


def _in_order(loop: For) -> For:
    return replace(loop, marks=Marks(unroll=loop.marks.unroll, private=loop.marks.private))


def _local(stem: str, dtype: DType, job: Lowering, *at: tuple[Affine, int]) -> tuple[Array, Access]:
    """A scalar, or with an index and a length an array, and its cell."""
    array = Array(job.fresh(stem), dtype, tuple(affine(length) for _, length in at), "local")
    return array, Access(array.name, dtype, tuple(index for index, _ in at))


def _on_copies(
    body: Code, stores: _Stores, copies: Sequence[Access], mark: Access, note: Expr
) -> Code:
    """`body` with `copies` for the cells. Whenever those are replaced, `mark` is set to `note`."""
    moved: Mapping[Expr, Access] = dict(zip(stores.cells, copies, strict=True))

    def one(item: Item) -> Code:
        made = map_expressions(item, lambda part: moved.get(part, part))
        if not isinstance(made, Statement) or made.target != copies[0]:
            return (made,)
        made, guard = replace(made, if_changed=False), made.guard
        if challenge := challenge_of(made):
            guard = conjunction((guard, stores.preference.test(challenge.value, made.target)))
        return replace(made, target=mark, value=note, guard=guard), made

    return map_items(body, one)


def _in_runs(loop: For, selections: list[_Stores], job: Lowering) -> Code:
    run, marks = job.fresh(f"{loop.iterator}_run"), loop.marks
    declared, starting, keeping, comparing = (list[Item]() for _ in range(4))
    body, own_stores = loop.body, []
    for stores in selections:
        kinds = [(cell.array, cell.dtype) for cell in stores.cells] + [("found", bool_)]
        own = [_local(f"{name}_own", dtype, job) for name, dtype in kinds]
        kept = [_local(f"{name}_runs", dtype, job, (var(run), _RUNS)) for name, dtype in kinds]
        for (scalar, cell), (array, slot), start in zip(
            own, kept, (*stores.starts(), Const(False, bool_)), strict=True
        ):
            declared.append(Alloc(array))
            starting.append(Alloc(scalar, start))
            keeping.append(Assign(slot, cell))
        (*copies, found), (*slots, has_found) = ([cell for _, cell in each] for each in (own, kept))
        body = _on_copies(body, stores, copies, found, Const(True, bool_))
        comparing += stores.challenged(has_found, slots)
        # To the lanes, `found` is one more follower.
        pairs = zip((*stores.statements, stores.statements[0]), (*copies, found), strict=True)
        own_stores.append(replace(stores, statements=tuple(replace(s, target=c) for s, c in pairs)))
    inner = replace(loop, body=body, marks=replace(marks, threads=None, merged=False, worth=None))
    runs = remarked(For.over(run, affine(0), affine(0), 1, (inner,)), parts=_RUNS)
    (cut,) = cut_into_pieces((runs,), job)
    assert isinstance(cut, For)
    *bounds, part = cut.body
    assert isinstance(part, For)
    work = _in_lanes(part, own_stores, job) if marks.vector else (_in_order(part),)
    shared = Marks(marks.threads, reductions=marks.reductions, worth=marks.worth)
    team = replace(cut, body=(*bounds, *starting, *work, *keeping), marks=shared)
    return *declared, team, For.over(run, affine(0), affine(_RUNS - 1), 1, tuple(comparing))


def _in_lanes(loop: For, selections: list[_Stores], job: Lowering) -> Code:
    sign, width = (1 if loop.step > 0 else -1), _LANES * loop.step
    trips = (loop.last - loop.start) // loop.step + 1
    if trips.is_constant and trips.constant < _FEWEST_FOR_LANES:
        return (_in_order(loop),)
    first, rest, lane = (job.fresh(f"{loop.iterator}_{word}") for word in ("block", "rest", "lane"))
    declared, starting, comparing, body = list[Item](), list[Item](), list[Item](), loop.body
    for stores in selections:
        kinds = [(cell.array, cell.dtype) for cell in stores.cells] + [("found_at", i64)]
        arrays = [_local(f"{name}_lanes", dtype, job, (var(lane), _LANES)) for name, dtype in kinds]
        *copies, found_at = cells = [cell for _, cell in arrays]
        declared += (Alloc(array) for array, _ in arrays)
        starting += map(Assign, cells, (*stores.starts(), _NOWHERE))
        body = _on_copies(body, stores, copies, found_at, Index(var(first) * sign))
        body = map_items(body, _blending(cells))
        comparing += _best_lane(stores, copies, found_at, lane, job)
    body = substituted(body, {loop.iterator: var(first) + var(lane) * loop.step})
    block = replace(_each_lane(lane, *body), marks=replace(loop.marks, unroll=1))
    blocks = For.over(first, loop.start, var(rest) - width, width, (block,))
    is_long = trips >= _FEWEST_FOR_LANES
    end = choose(is_long, loop.start + trips // _LANES * width, loop.start)
    lanes = (*declared, _each_lane(lane, *starting), blocks, *comparing)
    left_over = _in_order(loop.between(var(rest), loop.last))
    return Let(rest, Index(end)), *only_if(is_long, lanes), left_over


def _blending(cells: Sequence[Access]) -> Callable[[Item], Code]:
    """A lane stores to its cells whether or not they change, which needs no masked store."""

    def blended(item: Item) -> Code:
        if not isinstance(item, Statement) or item.target not in cells or challenge_of(item):
            return (item,)
        *others, wins = tests_in(item.guard)
        value = Select(wins, item.value, item.target)
        return (replace(item, value=value, guard=conjunction(others)),)

    return blended


def _best_lane(
    stores: _Stores, copies: Sequence[Access], found_at: Access, lane: str, job: Lowering
) -> Code:
    winner, cell = _local("winner", i64, job)
    best, test = job.fresh("best"), stores.preference.test
    new, old = (_at(copies[0], var(name)) for name in (lane, best))
    new_at, old_at = (_at(found_at, var(name)) for name in (lane, best))
    has_new, has_old = (Call("ne", (each, _NOWHERE), bool_) for each in (new_at, old_at))
    beats = Select(Call("ge", (new_at, old_at), bool_), test(new, old), logical_not(test(old, new)))
    wins = logical_and(has_new, logical_or(logical_not(has_old), beats))
    return (
        Alloc(winner, Const(0, i64)),
        _each_lane(lane, Let(best, cell), If(wins, (Assign(cell, Index(var(lane))),))),
        Let(best, cell),
        *stores.challenged(has_old, [_at(each, var(best)) for each in copies]),
    )


def _each_lane(lane: str, *body: Item) -> For:
    return For.over(lane, affine(0), affine(_LANES - 1), 1, body)


def _at(cell: Access, index: Affine) -> Access:
    return replace(cell, indices=(index,))
