"""Integer variables that only name a subscript or a bound are replaced by their values.

After `int row = i * m;` the access `a[row + j]` is `a[i * m + j]`, and `row` needs no storage.
An iterator is such a variable too: inside each loop it gets a name of that loop's own.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from loopwright.frontend.c.operators import limits
from loopwright.frontend.c.plain import (
    CountedLoop,
    If,
    Item,
    Plain,
    Shape,
    Storage,
    expressions,
    is_small,
    items,
    read,
    written,
)
from loopwright.ir.code import Assign
from loopwright.ir.expr import Access, Call, Const, Expr, rewrite, walk
from loopwright.ir.region import Subscript

_LONG_RUN = 16


@dataclass(frozen=True)
class Propagated:
    """Nothing in `code` reads what it assigns to a `virtual` variable."""

    code: Plain
    virtual: frozenset[str]
    # For each storage and each subscript on its route: 0 if it is dropped, or else 1.
    ranks: Mapping[str, tuple[int, ...]]


def variable_of(iterator: str) -> str:
    """The storage behind a loop's own name for its iterator."""
    return iterator.partition("#")[0]


def end_of(iterator: Access) -> Access:
    """What stands for the value with which a loop ends."""
    return replace(iterator, array=f"{iterator.array}#end")


def propagate(code: Plain, storages: Mapping[str, Storage], stored: Collection[str]) -> Propagated:
    """The `stored` variables keep their assignments whatever reads them."""
    ranks = _ranks(code, storages)
    indices = _index_variables(code, storages)
    needed = set(stored)
    while True:
        substitution = _Substitution(written(code), indices, ranks)
        # A variable that needs no storage still holds what it did before the region.
        entry: dict[str, Expr] = {
            name: Access(name, storages[name].ctype.dtype)
            for name in indices - needed
            if storages[name].variable.declaration is not None
        }
        result = substitution.block(code, entry)
        if substitution.unknown <= needed:
            return Propagated(result, frozenset(indices - needed), ranks)
        needed |= substitution.unknown


def _accesses(code: Plain) -> list[Access]:
    parts = (part for item in items(code) for expr in expressions(item) for part in walk(expr))
    return [part for part in parts if isinstance(part, Access)]


def _ranks(code: Plain, storages: Mapping[str, Storage]) -> dict[str, tuple[int, ...]]:
    """A subscript that is always zero before a member, as that of `w->n`, is dropped."""
    ranks = {}
    for name, storage in storages.items():
        pairs = zip(storage.route, (*storage.route[1:], None), strict=False)
        ranks[name] = [int(not isinstance(b, str)) for a, b in pairs if isinstance(a, Subscript)]
    for access in _accesses(code):
        for number, subscript in enumerate(access.lookups):
            ranks[access.array][number] |= not isinstance(subscript, Const) or bool(subscript.value)
    return {name: tuple(each) for name, each in ranks.items()}


def _index_variables(code: Plain, storages: Mapping[str, Storage]) -> set[str]:
    """The written integer variables whose values reach a subscript, a loop or a condition."""
    reached = {name for access in _accesses(code) for name in read(*access.lookups)}
    sources: dict[str, set[str]] = {}
    for item in items(code):
        if isinstance(item, Assign):
            sources.setdefault(item.target.array, set()).update(read(item.value))
        else:
            reached |= read(*expressions(item))
    eligible = {
        name
        for name in written(code)
        if not storages[name].route and not storages[name].ctype.dtype.is_float
    }
    found: set[str] = set()
    while new := (reached & eligible) - found:
        found |= new
        reached.update(*(sources.get(name, ()) for name in new))
    return found


class _Substitution:
    def __init__(
        self, changing: set[str], indices: set[str], ranks: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._changing, self._indices, self._ranks = changing, indices, ranks
        self._loops = 0
        # The index variables that were read where their value was not known.
        self.unknown: set[str] = set()

    def block(self, code: Plain, known: dict[str, Expr]) -> Plain:
        """`known` is brought up to date."""
        result: list[Item] = []
        for item in code:
            match item:
                case Assign():
                    result.append(self._set(item, known))
                case If(test, then, otherwise):
                    test = self._value(test, known)
                    arms = self._arm(then, known), self._arm(otherwise, known)
                    result.append(If(test, *arms, item.place))
                    _forget(known, written((item,)))
                case CountedLoop():
                    result += self._for(item, known)
                case Shape(_, extents):
                    values = tuple(e and self._value(e, known) for e in extents)
                    result.append(replace(item, extents=values))
        return tuple(result)

    def _arm(self, code: Plain, known: dict[str, Expr]) -> Plain:
        """Code that may not run, which leaves `known` as it was."""
        names = written(code)
        before = {name: known[name] for name in names if name in known}
        result = self.block(code, known)
        _forget(known, names)
        known.update(before)
        return result

    def _set(self, item: Assign, known: dict[str, Expr]) -> Assign:
        name, value = item.target.array, self._value(item.value, known)
        if name not in self._indices:
            target = self._value(item.target, known)
            assert isinstance(target, Access)
            return replace(item, target=target, value=value)
        # A variable whose value is known from the region has been stored to already.
        is_sparing = item.if_changed and known.get(name, item.target) == item.target
        if (read(item.value) & self._changing) <= known.keys() and is_small(value):
            known[name] = _shortened(value)
        else:
            known.pop(name, None)
            self.unknown.add(name)
        return replace(item, value=value, if_changed=is_sparing)

    def _for(self, loop: CountedLoop, known: dict[str, Expr]) -> tuple[Item, ...]:
        self._loops += 1
        own = replace(loop.iterator, array=f"{loop.iterator.array}#{self._loops}")
        start = self._value(loop.iterator, known)
        _forget(known, written((loop,)))
        known[loop.iterator.array] = own
        test, step = self._value(loop.test, known), self._value(loop.step, known)
        body = self._arm(loop.body, known)
        known[loop.iterator.array] = end_of(own)
        ending = Assign(loop.iterator, end_of(own), loop.place, numbered=False)
        return CountedLoop(own, test, step, body, loop.place, start), ending

    def _value(self, expr: Expr, known: dict[str, Expr]) -> Expr:
        def change(part: Expr) -> Expr:
            if not isinstance(part, Access):
                return part
            if part.array in known:
                return known[part.array]
            if part.array in self._indices:
                self.unknown.add(part.array)
            pairs = zip(part.lookups, self._ranks[part.array], strict=True)
            return replace(part, lookups=tuple(subscript for subscript, rank in pairs if rank))

        return rewrite(expr, change)


def _shortened(value: Expr) -> Expr:
    """A long run of `k++` adds one constant."""
    rest, total, count = value, 0, 0
    while isinstance(rest, Call) and rest.op in ("add", "sub") and isinstance(rest.args[1], Const):
        total += int(rest.args[1].value) * (1 if rest.op == "add" else -1)
        rest, count = rest.args[0], count + 1
    if count < _LONG_RUN or abs(total) > limits(value.dtype)[1]:
        return value
    return Call("add" if total >= 0 else "sub", (rest, Const(abs(total), value.dtype)), value.dtype)


def _forget(known: dict[str, Expr], names: set[str]) -> None:
    for name in names:
        known.pop(name, None)
