"""The iterations of a `prange` whose stores only the data keep apart, and the tests of those data.

    out[order[i]] = ...                                 if no index occurs twice in `order`
    for k in range(first[i], first[i + 1]): out[k] ...  if `first` never falls

Each call makes the test, as it looks at what the function captures. Where that passes, the accesses
carry the claim as a further lookup, `owner(i, loop)`, which `poly/sharing.py` relies on.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from loopwright.frontend.python.builder import Builder
from loopwright.ir.affine import TRUE, Affine, Condition, var
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    For,
    Item,
    Let,
    bodies,
    expressions,
    items,
    rewritten,
)
from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Index, lookup_name, rewrite, walk
from loopwright.ir.intrinsics.numba import OWNER
from loopwright.ir.types import i64, u64
from loopwright.poly.arithmetic import implies

Test = Callable[[Any], bool]
# Up to this many cells for each index, marking them is cheaper than sorting.
_MOST_SPARSE = 64


def never_falls(offsets: Any) -> bool:
    return not len(offsets) or bool(offsets[0] >= 0 and (offsets[1:] >= offsets[:-1]).all())


def never_repeats(indices: Any) -> bool:
    if not len(indices) or indices.min() < 0:
        return not len(indices)
    if not len(indices) <= (cells := int(indices.max()) + 1) <= _MOST_SPARSE * len(indices):
        return cells >= len(indices) and len(np.unique(indices)) == len(indices)
    seen = np.zeros(cells, bool)
    seen[indices] = True
    return bool(np.count_nonzero(seen) == len(indices))


class _Reason(NamedTuple):
    """An access belongs to its iteration if the table that `entry` is from passes the `test`."""

    test: Test
    entry: Access


def with_owners(b: Builder, loop: For, passes: Callable[[Test, str], bool]) -> For:
    """`passes` makes a test of an array in this call, and has all later calls make it too."""
    known, uses = _Iteration(b, loop), defaultdict[str, list[tuple[Access, Condition]]](list)
    for access, where in _accesses(loop.body, TRUE):
        uses[access.array].append((access, where))
    owned = set()
    for array in _contested(loop):
        along = list(zip(*(access.indices for access, _ in uses[array]), strict=True))
        if any(len({*each}) == 1 and known.moves(each[0]) for each in along):
            continue
        for axis in range(len(along)):
            reason, *others = {known.reason(*use, axis) for use in uses[array]}
            if reason and not others and passes(reason.test, reason.entry.array):
                owned.add(array)
                break
    claim = Call(OWNER, (Index(var(loop.iterator)), Const(b.new_group(), i64)), i64)

    def claimed(part: Expr) -> Expr:
        if isinstance(part, Access) and part.array in owned:
            return replace(part, lookups=(*part.lookups, claim))
        return part

    return replace(loop, body=rewritten(loop.body, claimed, {})) if owned else loop


def _contested(loop: For) -> list[str]:
    """The arrays that it stores to, but for counts, which threads can share anyway."""
    stores = (each for each in items(loop.body) if isinstance(each, Assign) and each.target.indices)
    return sorted(
        {
            each.target.array
            for each in stores
            if each.target.dtype.is_inexact or each.target not in walk(each.value)
        }
    )


def _accesses(code: Code, where: Condition) -> Iterator[tuple[Access, Condition]]:
    for item in code:
        parts = (part for expr in expressions(item) for part in walk(expr))
        yield from ((part, where) for part in parts if isinstance(part, Access))
        for body in bodies(item):
            yield from _accesses(body, where & item.iterations if isinstance(item, For) else where)


class _Iteration:
    """Which of its integers are entries of a table that nothing writes."""

    def __init__(self, b: Builder, loop: For) -> None:
        self._b, self._iterator = b, loop.iterator
        stores = Counter(each.target.array for each in items(loop.body) if isinstance(each, Assign))
        self._cells: dict[str, Expr] = {}
        read: set[str] = set()
        for item in _straight(loop.body):
            parts = (p for each in items((item,)) for e in expressions(each) for p in walk(e))
            match item:
                # It must hold this value wherever it is read.
                case Assign(Access(name, _, ())) if stores[name] == 1 and name not in read:
                    self._cells[name] = self._resolved(item.value)
            read.update(part.array for part in parts if isinstance(part, Access))
        # For each name, its entry, and the length at which a slice cuts that off.
        self._bounds: dict[str, tuple[Access, Expr | None]] = {}
        for let in (each for each in items(loop.body) if isinstance(each, Let)):
            given, length = _uncut(self._resolved(let.value))
            if entry := self._entry(given):
                self._bounds[let.name] = entry, length

    def _resolved(self, expr: Expr) -> Expr:
        return rewrite(expr, lambda p: self._cells.get(p.array, p) if isinstance(p, Access) else p)

    def moves(self, index: Affine) -> bool:
        """Whether it is another in each iteration, whatever the loops round this one do."""
        others = index.names - {self._iterator}
        is_steady = index.is_linear and others <= self._b.sizes.declared.keys()
        return is_steady and self._iterator in index.names

    def _entry(self, expr: Expr) -> Access | None:
        match expr:
            case Call("from_end", (inner, _)) | Cast(inner) if expr.dtype == i64:
                return self._entry(inner)
            case Access(array, dtype, (index,), ()) if dtype.is_integer and self.moves(index):
                is_fixed = dtype != u64 and not self._b.findings.get("written", array)
                return Access(array, dtype, (index,)) if is_fixed else None
        return None

    def reason(self, access: Access, where: Condition, axis: int) -> _Reason | None:
        index = access.indices[axis]
        for number, lookup in enumerate(access.lookups):
            if index == var(lookup_name(number)) and (entry := self._entry(self._resolved(lookup))):
                return _Reason(never_repeats, entry)
        names = sorted((where.names | index.names) & self._bounds.keys())
        for low, (first, length) in ((var(name), self._bounds[name]) for name in names):
            following = replace(first, indices=(first.indices[0] + 1,)), length
            for high in (var(name) for name in names if self._bounds[name] == following):
                if implies(where & (low >= 0), (index >= low) & (index < high)):
                    return _Reason(never_falls, first)
        return None


def _straight(code: Code) -> Iterator[Item]:
    """Its items, each of which runs only after all those before it."""
    for number, item in enumerate(code):
        is_open = isinstance(item, Block) and number == len(code) - 1
        yield from _straight(item.body) if isinstance(item, Block) and is_open else (item,)


def _uncut(bound: Expr) -> tuple[Expr, Expr | None]:
    """Of a slice. To cut ranges off at the end of an array keeps them apart."""
    match bound:
        case Call("min", (Call("max", (Call("from_end", (given, length)), Const(0))), end)) if (
            length == end
        ):
            return given, length
    return bound, None
