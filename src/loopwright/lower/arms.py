"""In a SIMD loop, the arms of a test that store to one cell make a single store.

    if x[i] > t:   out[i] = 1
    elif x[i] < -t: out[i] = -1     ->      out[i] = pick(x[i] > t, 1, pick(x[i] < -t, -1, 0))
    else:          out[i] = 0

gcc would make a store under a mask of each, and those are slow on some processors.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from loopwright.ir.control import tests_in
from loopwright.ir.expr import Access, Const, Expr, Select, arrays_read, logical_not
from loopwright.ir.intrinsics.pick import can_pick, pick
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_
from loopwright.lower.masks import eagerly

_ALWAYS, _NEVER = Const(True, bool_), Const(False, bool_)


class _Arm(NamedTuple):
    tests: tuple[Expr, ...]
    value: Expr


class _Store(NamedTuple):
    guard: Expr
    value: Expr


def with_stores_joined(body: Sequence[Statement], reducing: set[str]) -> list[Statement]:
    """Every value must be harmless in a lane that is off."""
    made = list(body)
    for cell in dict.fromkeys(each.target for each in body if each.guard and each.target.indices):
        places = [at for at, each in enumerate(made) if each.guard and each.target == cell]
        stores = [made[at] for at in places]
        if len(stores) < 2 or not _may_wait(cell, stores, made[places[0] : places[-1]]):
            continue
        if any(each.name in reducing or each.if_changed for each in stores):
            continue
        if tree := _tree([_Arm(tests_in(each.guard), each.value) for each in stores]):
            guard = None if tree.guard == _ALWAYS else tree.guard
            made[places[-1]] = replace(stores[-1], guard=guard, value=tree.value)
            made = [each for at, each in enumerate(made) if at not in places[:-1]]
    return made


def _may_wait(cell: Access, stores: list[Statement], span: list[Statement]) -> bool:
    """Whether the stores may all be made after the last of the `span`."""
    read: set[str] = set()
    for each in span:
        if each in stores:
            read |= arrays_read(each.value, *tests_in(each.guard))
        elif cell.array in each.arrays or each.target.array in read:
            return False
    tests = (test for each in stores for test in tests_in(each.guard))
    return can_pick(cell.dtype.real) and cell.array not in arrays_read(*tests)


def _tree(arms: list[_Arm]) -> _Store | None:
    """One store for them all, if no two of them can both run."""
    if not all(each.tests for each in arms):
        return _Store(_ALWAYS, arms[0].value) if len(arms) == 1 else None
    test = arms[0].tests[0]
    sides = [
        [_Arm(each.tests[1:], each.value) for each in arms if each.tests[0] == outcome]
        for outcome in (test, logical_not(test))
    ]
    trees = [_tree(each) for each in sides if each]
    if sum(map(len, sides)) < len(arms) or not (then := trees[0]) or not (other := trees[-1]):
        return None
    if not sides[1]:
        return _Store(_chosen(test, then.guard, _NEVER), then.value)
    value = pick(eagerly(test), then.value, other.value)
    return _Store(_chosen(test, then.guard, other.guard), value)


def _chosen(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    if then == otherwise:
        return then
    if (then, otherwise) == (_ALWAYS, _NEVER):
        return test
    if then == _ALWAYS or otherwise == _NEVER:
        return Select(test, then, otherwise)
    return Select(Select(test, then, _NEVER), _ALWAYS, Select(logical_not(test), otherwise, _NEVER))
