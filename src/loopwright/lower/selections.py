"""How a concurrent loop makes a selection (`ir/selection.py`), with the bits of the plain loop.

Threads each take runs of iterations, whose results are compared afterwards in order. Each SIMD lane
keeps its own best, and in which block it found that; of two lanes, the one with the later find is
the challenger. The iterations that are left over run last, on the cells themselves.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from loopwright.ir.affine import TRUE, Affine, Condition, affine, choose, var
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
    subexpressions,
    substituted,
)
from loopwright.ir.control import conjunction, tests_in
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    cast,
    logical_and,
    logical_not,
    logical_or,
    names_in,
    rewrite,
    substitution,
)
from loopwright.ir.intrinsics.pick import can_pick, pick
from loopwright.ir.marks import Marks
from loopwright.ir.program import Array
from loopwright.ir.selection import Preference, Selection, challenge_of
from loopwright.ir.statement import Statement, identity
from loopwright.ir.types import DType, bool_, i32, i64
from loopwright.lower.bands import integers_defined, map_bands, map_items, remarked
from loopwright.lower.job import CACHE_LINE, Lowering
from loopwright.lower.masks import eagerly, is_harmless
from loopwright.lower.picks import is_at_hand, sure_parts
from loopwright.lower.pieces import cut_into_pieces
from loopwright.lower.reductions import must_keep_order

_RUNS = 64
_FEWEST_LANES = 16
# Comparing the lanes costs as much as some tens of iterations, and more if they are many and wide.
_FEWEST_FOR_LANES, _FEWEST_FOR_A_BYTE = 256, 2
# A lane counts the blocks in as many bits as its values have, so that both fill vectors alike.
_MOST_FOR_LANES = 2**34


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

    def challenged(self, has_found: Expr, values: Sequence[Expr]) -> Code:
        """A part's result, stored if it beats what the cells hold. The leader's changes last."""
        guard = conjunction((has_found, self.preference.test(values[0], self.cells[0])))
        pairs = reversed([*zip(self.statements, values, strict=True)])
        return tuple(replace(s, value=value, guard=guard, if_changed=False) for s, value in pairs)


def split_selections(code: Code, job: Lowering) -> Code:
    return map_bands(code, lambda loop: _loop(loop, job))


def _loop(loop: For, job: Lowering) -> Code:
    exact = [each for each in loop.marks.reductions if must_keep_order(each, job)]
    found = [_stores(loop, each) for each in dict.fromkeys(r.selection for r in exact) if each]
    loop = replace(loop, body=split_selections(loop.body, job))
    if not exact:
        return (loop,)
    made = [each for each in found if each is not None]
    if len(made) < len(found):
        return (_in_order(loop),)
    loop = remarked(loop, reductions=tuple(r for r in loop.marks.reductions if r not in exact))
    return (_in_lanes if loop.marks.threads is None else _in_runs)(loop, made, job)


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


def _on_copies(body: Code, cells: Sequence[Access], copies: Sequence[Access]) -> Code:
    moved: Mapping[Expr, Access] = dict(zip(cells, copies, strict=True))

    def one(item: Item) -> Code:
        made = map_expressions(item, lambda part: moved.get(part, part))
        if isinstance(made, Statement) and made.target in copies:
            return (replace(made, if_changed=False),)
        return (made,)

    return map_items(body, one)


def _noting(body: Code, leader: Access, preference: Preference, mark: Access, note: Expr) -> Code:
    """Whenever `leader` is replaced, `mark` is set to `note`."""

    def one(item: Item) -> Code:
        if not isinstance(item, Statement) or item.target != leader:
            return (item,)
        guard = item.guard
        if challenge := challenge_of(item):
            guard = conjunction((guard, preference.test(challenge.value, leader)))
        return replace(item, target=mark, value=note, guard=guard), item

    return map_items(body, one)


def _in_runs(loop: For, selections: list[_Stores], job: Lowering) -> Code:
    run, marks = job.fresh(f"{loop.iterator}_run"), loop.marks
    declared, starting, keeping, comparing = (list[Item]() for _ in range(4))
    body, own_stores = loop.body, dict[Access, _Stores]()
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
        body = _on_copies(body, stores.cells, copies)
        comparing += stores.challenged(has_found, slots)
        pairs = zip(stores.statements, copies, strict=True)
        moved = tuple(replace(each, target=copy) for each, copy in pairs)
        own_stores[found] = replace(stores, statements=moved)
    inner = replace(loop, body=body, marks=replace(marks, threads=None, merged=False, worth=None))
    runs = remarked(For.over(run, affine(0), affine(0), 1, (inner,)), parts=_RUNS)
    (cut,) = cut_into_pieces((runs,), job)
    assert isinstance(cut, For)
    *bounds, part = cut.body
    assert isinstance(part, For)
    work = _in_lanes(part, [*own_stores.values()], job) if marks.vector else (_in_order(part),)
    for found, stores in own_stores.items():
        work = _noting(work, stores.cells[0], stores.preference, found, Const(True, bool_))
    shared = Marks(marks.threads, reductions=marks.reductions, worth=marks.worth)
    team = replace(cut, body=(*bounds, *starting, *work, *keeping), marks=shared)
    return *declared, team, For.over(run, affine(0), affine(_RUNS - 1), 1, tuple(comparing))


def _in_lanes(loop: For, selections: list[_Stores], job: Lowering) -> Code:
    count = _lane_count(loop)
    sign, width = (1 if loop.step > 0 else -1), count * loop.step
    trips = (loop.last - loop.start) // loop.step + 1
    widest = max((each.cells[0].dtype.bytes for each in selections), default=0)
    fewest = max(_FEWEST_FOR_LANES, _FEWEST_FOR_A_BYTE * count * widest)
    if trips.is_constant and trips.constant < fewest:
        return (_in_order(loop),)
    first, rest, lane = (job.fresh(f"{loop.iterator}_{word}") for word in ("block", "rest", "lane"))
    each_lane = For.over(lane, affine(0), affine(count - 1), 1, ())
    declared, starting, comparing, body = list[Item](), list[Item](), list[Item](), loop.body
    number = Index((var(first) - loop.start) * sign // abs(width))
    is_long: Condition = trips >= fewest
    for stores in selections:
        leader, *followers = stores.cells
        places = {e: value for e in followers if (value := _place(e, loop)) is not None}
        held = [each for each in stores.cells if each not in places]
        counter = i64 if leader.dtype.bits == 64 else i32
        is_long &= TRUE if counter == i64 else trips < _MOST_FOR_LANES
        kinds = [(cell.array, cell.dtype) for cell in held] + [("found_at", counter)]
        arrays = [_local(f"{name}_lanes", dtype, job, (var(lane), count)) for name, dtype in kinds]
        *copies, found_at = cells = [cell for _, cell in arrays]
        starts = dict(zip(stores.cells, stores.starts(), strict=True))
        declared += (Alloc(array) for array, _ in arrays)
        starting += map(Assign, cells, (*map(starts.__getitem__, held), Const(-1, counter)))
        body = _on_copies(_without(body, places), held, copies)
        body = _noting(body, copies[0], stores.preference, found_at, cast(number, counter))
        body = map_items(body, _blending(cells, job))
        best, block = job.fresh("best"), job.fresh("best_block")
        comparing += _best_lane(stores.preference, copies[0], found_at, each_lane, best, job)
        comparing.append(Let(block, cast(_at(found_at, var(best)), i64)))
        at = substitution({loop.iterator: loop.start + var(block) * width + var(best) * loop.step})
        values: dict[Access, Expr] = {cell: rewrite(value, at) for cell, value in places.items()}
        values |= {cell: _at(copy, var(best)) for cell, copy in zip(held, copies, strict=True)}
        comparing += stores.challenged(Holds(var(block) >= 0), [values[e] for e in stores.cells])
    body = substituted(body, {loop.iterator: var(first) + var(lane) * loop.step})
    # A loop that was merged into this one runs in order, in each lane.
    vector = replace(each_lane, body=body, marks=replace(loop.marks, unroll=1, merged=False))
    blocks = For.over(first, loop.start, var(rest) - width, width, (vector,))
    end = choose(is_long, loop.start + trips // count * width, loop.start)
    lanes = (*declared, replace(each_lane, body=tuple(starting)), blocks, *comparing)
    left_over = _in_order(loop.between(var(rest), loop.last))
    return Let(rest, Index(end)), *only_if(is_long, lanes), left_over


def _lane_count(loop: For) -> int:
    """gcc gives all vectors of a loop one size, so its narrowest cells must fill the widest."""
    cells = (each for each in subexpressions(loop.body) if isinstance(each, Access))
    widths = (each.dtype.bytes for each in cells if loop.iterator in names_in(each))
    return max(CACHE_LINE // min(widths, default=CACHE_LINE), _FEWEST_LANES)


def _place(follower: Access, loop: For) -> Expr | None:
    """Its value, if that follows from the iteration alone. No lane then needs to keep it."""
    stores = (each for each in statements_in(loop.body) if each.target == follower)
    match list({each.value for each in stores}):
        case [Index() | Const() | Cast(Index()) as value]:
            return value if names_in(value).isdisjoint(integers_defined(loop.body)) else None
    return None


def _without(body: Code, cells: Collection[Access]) -> Code:
    return map_items(body, lambda e: () if isinstance(e, Statement) and e.target in cells else (e,))


def _blending(cells: Sequence[Access], job: Lowering) -> Callable[[Item], Code]:
    """A lane stores to its cells whether or not they change. gcc would make a slow masked store
    of a choice between the old value and a new one, but not of a pick."""

    def blended(item: Item) -> Code:
        if not isinstance(item, Statement) or challenge_of(item):
            return (item,)
        is_safe = job.runs_for_python and all(map(is_harmless, subexpressions((item,))))
        if is_safe:
            item = replace(
                item, value=eagerly(item.value), guard=item.guard and eagerly(item.guard)
            )
        if item.target not in cells:
            return (item,)
        *others, wins = tests_in(item.guard)
        is_safe = is_safe or is_at_hand(item.value, sure_parts(wins))
        value = (pick if is_safe and can_pick(item.value.dtype) else Select)(
            wins, item.value, item.target
        )
        return (replace(item, value=value, guard=conjunction(others)),)

    return blended


def _best_lane(
    preference: Preference,
    leader: Access,
    found_at: Access,
    each_lane: For,
    best: str,
    job: Lowering,
) -> Code:
    """It gives the number of that lane the name `best`."""
    (winner, cell), test = _local("winner", i64, job), preference.test
    lane = each_lane.iterator
    new, old = (_at(leader, var(name)) for name in (lane, best))
    new_at, old_at = (_at(found_at, var(name)) for name in (lane, best))
    has_new, has_old = (Call("ge", (e, Const(0, e.dtype)), bool_) for e in (new_at, old_at))
    beats = Select(Call("ge", (new_at, old_at), bool_), test(new, old), logical_not(test(old, new)))
    wins = logical_and(has_new, logical_or(logical_not(has_old), beats))
    return (
        Alloc(winner, Const(0, i64)),
        replace(each_lane, body=(Let(best, cell), If(wins, (Assign(cell, Index(var(lane))),)))),
        Let(best, cell),
    )


def _at(cell: Access, index: Affine) -> Access:
    return replace(cell, indices=(index,))
