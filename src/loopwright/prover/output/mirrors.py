"""Variables that only repeat what a cell holds, as those that carry a recurrence's cells along.

    left = d[i, 0]
    for j in range(1, m):              for j in range(1, m):
        new = f(left)            ->        d[i, j] = f(d[i, j - 1])
        d[i, j] = new
        left = new

Both store the same values in the same order, and the second has the original's statements.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise, takewhile

from loopwright.ir.affine import Condition, var
from loopwright.ir.expr import Access, Expr, arrays_read, rewrite, substitute
from loopwright.poly.arithmetic import implies
from loopwright.prover.routine import Action, Routine

# By variable, the cell whose present value it has.
_Mirrors = dict[str, Access]


def with_parts(action: Action, change: Callable[[Expr], Expr]) -> Action:
    old = action.statement
    target, guard = rewrite(old.target, change), old.guard and rewrite(old.guard, change)
    assert isinstance(target, Access)
    new = replace(old, target=target, value=rewrite(old.value, change), guard=guard)
    return replace(action, statement=new)


def without_mirrors(routine: Routine) -> Routine | None:
    """None if it has none."""
    made: list[Action] = []
    for _, group in groupby(routine.actions, lambda each: each.address[:-1]):
        body = list(group)
        found = _unmirrored(routine, made, body)
        made = made + body if found is None else found
    return None if len(made) == len(routine.actions) else replace(routine, actions=made)


def without_temporaries(routine: Routine) -> Routine:
    """A variable that only the next statement reads gives way to its value."""
    uses = Counter(name for each in routine.actions for name in each.statement.arrays)
    made: list[Action] = []
    for action in routine.actions:
        is_merged = made and uses[made[-1].array] == 2 and _feeds(routine, made[-1], action)
        made.append(_merged(made.pop(), action) if is_merged else action)
    return replace(routine, actions=made)


def _feeds(routine: Routine, first: Action, second: Action) -> bool:
    one, other = first.statement, second.statement
    return (
        (first.address[:-1], one.domain) == (second.address[:-1], other.domain)
        and _is_plain(first)
        and _is_plain(second)
        and first.array in _variables(routine, (first, second)) & arrays_read(other.value)
        and first.array not in {second.array, *arrays_read(one.value)}
    )


def _merged(first: Action, second: Action) -> Action:
    target, value = first.statement.target, first.statement.value
    return with_parts(second, lambda part: value if part == target else part)


def _unmirrored(routine: Routine, before: list[Action], body: list[Action]) -> list[Action] | None:
    """The actions up to the end of a loop, if that is straight code after loads of its mirrors."""
    domain, loop = body[0].statement.domain, body[0].address[:-1]
    scalars = _variables(routine, body)

    def is_load(action: Action) -> bool:
        is_beside = action.address[:-1] == loop[:-1] and _is_plain(action)
        return is_beside and action.array in scalars and isinstance(action.statement.value, Access)

    loads = list(takewhile(is_load, reversed(before)))
    if not (loop and loads and all(_is_plain(e) and e.statement.domain == domain for e in body)):
        return None
    if not _variables(routine, loads) >= {each.array for each in loads}:
        return None
    others = (each for each in routine.actions if each not in loads and each not in body)
    if any(e.address[: len(loop)] == loop or scalars & e.statement.arrays for e in others):
        return None
    at, carried = body[0].statement.iterators[-1], _Mirrors()
    # This only guesses: what an iteration leaves is what the next one finds.
    for _ in range(len(loads)):
        left = _run(body, scalars, carried)[1]
        carried = {e.array: _moved(left[e.array], at, -1) for e in loads if e.array in left}
    stores, left = _run(body, scalars, carried)
    is_kept = all(left.get(name) == _moved(cell, at, 1) for name, cell in carried.items())
    first = routine.facts & domain & ~domain.substitute({at: var(at) - 1})
    if (
        is_kept
        and len(carried) == len(loads)
        and all(_starts(each, carried[each.array], at, first) for each in loads)
        and not any(scalars & each.statement.arrays for each in stores)
    ):
        return before[: -len(loads)] + stores
    return None


def _run(
    body: Sequence[Action], scalars: set[str], start: _Mirrors
) -> tuple[list[Action], _Mirrors]:
    """One iteration with cells in place of variables, where that is known; and what it leaves."""
    mirrors, stores = dict(start), []
    # A variable that has just been computed, and that the next action stores.
    pending: Action | None = None

    def cell_for(part: Expr) -> Expr:
        return mirrors.get(part.array, part) if isinstance(part, Access) else part

    for action, following in pairwise([*body, None]):
        assert action is not None
        target, value = action.statement.target, rewrite(action.statement.value, cell_for)
        changed = replace(action, statement=replace(action.statement, value=value))
        if action.array in scalars:
            mirrors.pop(action.array, None)
            if isinstance(value, Access) and value.array not in scalars:
                mirrors[action.array] = value
            elif (
                following and following.array not in scalars and following.statement.value == target
            ):
                pending = changed
            else:
                stores.append(changed)
            continue
        mirrors = {name: cell for name, cell in mirrors.items() if _is_other(cell, target)}
        if pending is not None:
            mirrors[pending.array] = target
            changed = replace(
                action, statement=replace(action.statement, value=pending.statement.value)
            )
        stores.append(changed)
        pending = None
    return stores, mirrors


def _starts(load: Action, cell: Access, at: str, first: Condition) -> bool:
    """Whether the first iteration finds that cell loaded. No later one could, since it moves."""
    loaded = load.statement.value
    assert isinstance(loaded, Access)
    claim = load.statement.domain
    for one, other in zip(cell.indices, loaded.indices, strict=False):
        claim &= one.equals(other)
    moves = any(
        each.coefficient(at) and at not in (each - each.coefficient(at) * var(at)).names
        for each in cell.indices
    )
    return loaded.array == cell.array and moves and implies(first, claim)


def _variables(routine: Routine, actions: Sequence[Action]) -> set[str]:
    """The locals of which these name only the cell that belongs to the loops round them."""
    found = {each.array for each in actions if not routine.outlives(each.array)}
    for each in actions:
        own = tuple(map(var, each.statement.iterators))
        cells = (reference.access for reference in each.statement.references)
        found -= {cell.array for cell in cells if cell.indices != own[: len(cell.indices)]}
    return {name for name in found if set(routine.arrays[name].shape) <= {None}}


def _is_plain(action: Action) -> bool:
    statement = action.statement
    cells = (each.access for each in statement.references)
    is_simple = statement.guard is None and not (
        statement.if_changed or action.unordered or action.lock
    )
    return is_simple and all(e.is_static for e in cells)


def _is_other(one: Access, other: Access) -> bool:
    gaps = (a - b for a, b in zip(one.indices, other.indices, strict=True))
    return one.array != other.array or any(each.is_constant and each.constant for each in gaps)


def _moved(cell: Access, at: str, by: int) -> Access:
    moved = substitute(cell, {at: var(at) + by})
    assert isinstance(moved, Access)
    return moved
