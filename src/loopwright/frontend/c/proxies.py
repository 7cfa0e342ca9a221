"""The arrays into which moving pointers point.

`now[i]` is read as `proxy[now_array][now_row][now_row_2][now_at + i]`, and in the end becomes
`now_array == 0 ? a[now_at + i] : b[now_at + i]`. Those integers are then ordinary variables: if
they rise steadily or go round in a loop, they are functions of its iterator.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from loopwright.frontend.c.names import ObjectPath, Pointer, Storages
from loopwright.frontend.c.operators import (
    call,
)
from loopwright.frontend.c.types import (
    CType,
    PointerTo,
    number,
)
from loopwright.frontend.c.variables import DeclaredExtent, Note, Variable
from loopwright.ir.code import (
    Assign,
    Code,
    If,
    Item,
    Let,
    arrays_written,
    expressions,
    items,
    map_bodies,
    map_expressions,
)
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr, Select, arrays_read, rewrite
from loopwright.ir.region import Operand, Route, Subscript
from loopwright.ir.types import i64

_MOST_ROWS = 2
_ROUTE = (Subscript.ARRAY,) * (1 + _MOST_ROWS) + (Subscript.POINTER,)
_ZERO = Const(0, i64)


def spelled(variable: Variable, route: Route) -> str:
    """The C for a route whose subscripts are all zero."""
    return Operand(variable.name, route, (0,) * len(route), i64, "").spelled([])


@dataclass(frozen=True)
class PointerBase:
    """An array, or the rows of one, within which a pointer moves."""

    variable: Variable
    route: Route
    # For each subscript but the last: whether it picks a row. If not, it is zero.
    picks: tuple[bool, ...]

    @property
    def rows(self) -> int:
        return sum(self.picks)

    @property
    def spelled(self) -> str:
        """The C for the address of its first element."""
        return spelled(self.variable, self.route[:-1])

    def path(self, coordinates: Sequence[Expr], rest: Route, ctype: CType) -> ObjectPath:
        """That for a proxy's subscripts, and the steps that follow them."""
        rows = iter(coordinates[1:])
        outer = [next(rows) if picks else _ZERO for picks in self.picks]
        subscripts = (*outer, *coordinates[1 + _MOST_ROWS :])
        return ObjectPath(self.variable, ctype, self.route + rest, subscripts)


@dataclass(eq=False)
class MovingPointer:
    variable: Variable
    proxy: Variable
    # The number of its base, the rows, and the offset.
    coordinates: tuple[Access, ...]
    place: Place
    # What it is given: pointers into these, and the values of those.
    bases: set[PointerBase] = field(default_factory=set)
    sources: set[MovingPointer] = field(default_factory=set)
    starts_null: bool = False

    @property
    def value(self) -> Pointer:
        assert isinstance(self.variable.ctype, PointerTo)
        return Pointer(ObjectPath(self.proxy, self.variable.ctype.target, _ROUTE, self.coordinates))


class Proxies:
    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._pointers: dict[Variable, MovingPointer] = {}
        self._numbers: dict[PointerBase, int] = {}

    def add(self, variable: Variable, owner: Variable, place: Place) -> MovingPointer:
        """`owner` is the variable, or the struct of which it is a member."""
        age = -1 if owner.declaration else owner.age
        roles = ("array", *("row",) * _MOST_ROWS, "at")
        # They last as long as the pointer does, though a helper may be the first to move it.
        parts = (Variable(f"{variable.name}_{role}", number(i64), age=age) for role in roles)
        cells = (self._storages.access(ObjectPath(each, each.ctype), place) for each in parts)
        proxy = Variable(variable.name, variable.ctype, is_proxy=True)
        self._pointers[proxy] = MovingPointer(variable, proxy, tuple(cells), place)
        return self._pointers[proxy]

    def number(self, base: PointerBase) -> int:
        return self._numbers.setdefault(base, len(self._numbers))

    def base(self, path: ObjectPath, place: Place) -> PointerBase:
        base = PointerBase(
            path.variable, path.route, tuple(at != _ZERO for at in path.subscripts[:-1])
        )
        if not path.route or isinstance(path.route[-1], str) or base.rows > _MOST_ROWS:
            message = "a pointer that moves or is compared must point into an array"
            raise SourceError(f"{message} of at most {_MOST_ROWS + 1} dimensions", place)
        return base

    def coordinates(self, path: ObjectPath, place: Place) -> tuple[Expr, ...]:
        if path.variable.is_proxy:
            if path.route != _ROUTE:
                message = f"moving a pointer to what `{path.variable.name}` leads to"
                raise SourceError(f"{message}, as along a list, is not supported", place)
            return path.subscripts
        which = Const(self.number(self.base(path, place)), i64)
        rows = [at for at in path.subscripts[:-1] if at != _ZERO]
        return which, *rows, *(_ZERO,) * (_MOST_ROWS - len(rows)), path.subscripts[-1]

    def assignments(self, pointer: MovingPointer, path: ObjectPath, place: Place) -> Code:
        pairs = zip(pointer.coordinates, self.coordinates(path, place), strict=True)
        if path.variable.is_proxy:
            pointer.sources.add(self._pointers[path.variable])
        else:
            pointer.bases.add(self.base(path, place))
            # From `&a[0][0]` a pointer often walks through all the rows.
            if path.route[1:] and all(isinstance(at, Const) for at in path.subscripts[:-1]):
                path.variable.is_spanned |= path.route[-1] is Subscript.ARRAY
        changes = [(cell, value) for cell, value in pairs if cell != value]
        if any(
            arrays_read(value) & {cell.array for cell, _ in changes[:at]}
            for at, (_, value) in enumerate(changes)
        ):
            raise SourceError(f"`{pointer.variable.name}` picks its own array or row here", place)
        return tuple(Assign(cell, value, place, numbered=False) for cell, value in changes)

    def feeding(self, proxy: Variable) -> list[MovingPointer]:
        """Its pointer, and those whose values that may get."""
        found = [self._pointers[proxy]]
        for each in found:
            found += each.sources.difference(found)
        return found

    def bases(self, proxy: Variable) -> set[PointerBase]:
        return {base for each in self.feeding(proxy) for base in each.bases}

    def resolved(self, code: Code, notes: dict[str, Note]) -> Code:
        if not self._pointers:
            return code
        code = self._code(code, notes)
        for proxy in self._pointers:
            for base in self.bases(proxy):
                base.variable.is_spanned |= proxy.is_spanned
        named = self._storages.named
        for name in [name for name, each in named.items() if each.variable.is_proxy]:
            del named[name]
        variables = {name: each.variable for name, each in named.items()}
        own = {n for n, v in variables.items() if v.is_own and not v.is_outermost}
        return _without_unread(code, own)

    def _code(self, code: Code, notes: dict[str, Note]) -> Code:
        result: list[Item] = []
        for item in code:
            if isinstance(item, Assign) and self._is_proxy(item.target):
                result += self._store(item)
                continue
            item = map_expressions(item, lambda part: self._load(part, item.place))  # noqa: B023
            match item, isinstance(item, Let) and notes.get(item.name):
                case Let(name), DeclaredExtent(proxy, dimension) if proxy.is_proxy:
                    for base in self._choices(proxy, item.place):
                        if not any(isinstance(step, str) for step in base.route):
                            own, at = f"{name} {self.number(base)}", dimension - len(_ROUTE)
                            notes[own] = DeclaredExtent(base.variable, len(base.route) + at)
                            result.append(replace(item, name=own))
                case _:
                    result.append(map_bodies(item, lambda body: self._code(body, notes)))
        return tuple(result)

    def _is_proxy(self, access: Access) -> bool:
        return self._storages.named[access.array].variable.is_proxy

    def _choices(self, proxy: Variable, place: Place) -> list[PointerBase]:
        if not (bases := self.bases(proxy)):
            raise SourceError(f"where `{proxy.name}` points is not known here", place)
        return sorted(bases, key=self.number)

    def _cases(self, access: Access, place: Place) -> list[tuple[Expr, Access]]:
        """Each cell that it may mean, and when it does."""
        storage, which = self._storages.named[access.array], access.lookups[0]
        rest = storage.route[len(_ROUTE) :]
        return [
            (
                call("eq", which, Const(self.number(base), i64)),
                self._storages.access(base.path(access.lookups, rest, storage.ctype), place),
            )
            for base in self._choices(storage.variable, place)
        ]

    def _load(self, part: Expr, place: Place) -> Expr:
        if not isinstance(part, Access) or not self._is_proxy(part):
            return part
        *others, (_, last) = self._cases(part, place)
        value: Expr = last
        for test, cell in reversed(others):
            value = Select(test, cell, value)
        return value

    def _store(self, item: Assign) -> Code:
        def loaded(expr: Expr) -> Expr:
            return rewrite(expr, lambda part: self._load(part, item.place))

        target = replace(item.target, lookups=tuple(map(loaded, item.target.lookups)))
        code: Code = ()
        for test, cell in reversed(self._cases(target, item.place)):
            value = loaded(rewrite(item.value, lambda e: cell if e == item.target else e))  # noqa: B023
            store = (replace(item, target=cell, value=value),)
            code = (If(test, store, code, item.place),) if code else store
        return code


def _without_unread(code: Code, own: set[str]) -> Code:
    """Without what the reader itself assigned to those of the scalars `own` that nothing needs."""

    def is_optional(item: Item) -> bool:
        return (
            isinstance(item, Assign)
            and item.target.array in own
            and not (item.numbered or item.target.lookups)
        )

    sources: dict[str, set[str]] = {}
    needed: set[str] = set()
    for item in items(code):
        if isinstance(item, Assign) and is_optional(item):
            sources.setdefault(item.target.array, set()).update(arrays_read(item.value))
        else:
            needed |= arrays_read(*expressions(item))
    while more := {name for each in needed & sources.keys() for name in sources[each]} - needed:
        needed |= more

    def kept(body: Code) -> Code:
        useful = (e for e in body if not is_optional(e) or arrays_written((e,)) <= needed)
        return tuple(map_bodies(each, kept) for each in useful)

    return kept(code)
