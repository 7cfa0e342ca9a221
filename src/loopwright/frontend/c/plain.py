"""Plain code: C's meaning with its syntax gone, before anything is known to be affine.

Every variable is an `Access`, iterators too. An access has no indices yet: its lookups are its
subscripts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TypeAlias

from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.operators import folded, select
from loopwright.frontend.c.types import CType, Number
from loopwright.ir.code import Assign
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Const, Expr, operands, rewrite, walk
from loopwright.ir.region import Route
from loopwright.ir.types import bool_

# Substituting values into one another can double an expression at each step.
_MOST_NODES = 1000
# Python's stack has room for about twice as many.
_MOST_LEVELS = 150
# Tells which of two variables was made first.
AGES = count()


@dataclass(eq=False)
class Variable:
    """One with no declaration belongs to the region. A macro or enumerator is a `constant` one."""

    name: str
    ctype: CType
    declaration: Declaration | None = None
    constant: Const | None = None
    is_macro: bool = False
    # The code relies on the constant's value.
    is_pinned: bool = False
    # `memset` or `memcpy` is given part of it, and may run on into the next row.
    is_spanned: bool = False
    # The region declares it outside any block, so later code may name it.
    is_outermost: bool = False
    # The variable of which it is a private copy.
    original: Variable | None = None
    age: int = field(default_factory=lambda: next(AGES))

    @property
    def originals(self) -> list[Variable]:
        return [self.original, *self.original.originals] if self.original else []

    @property
    def is_object(self) -> bool:
        return self.declaration is not None and self.declaration.kind != "enumerator"


@dataclass(frozen=True, eq=False)
class Storage:
    """The numbers that one route leads to from a variable, such as each `p[i].x`."""

    name: str
    variable: Variable
    route: Route
    ctype: Number
    place: Place


@dataclass(frozen=True)
class If:
    test: Expr
    then: Plain
    otherwise: Plain
    place: Place


@dataclass(frozen=True)
class CountedLoop:
    """It adds `step` to the iterator while `test` holds.

    It starts from the iterator's current value, until `propagation` has made that explicit.
    """

    iterator: Access
    test: Expr
    step: Expr
    body: Plain
    place: Place
    start: Expr | None = None


@dataclass(frozen=True)
class Shape:
    """The extents that a type gives a variable's dimensions, from the `first` on."""

    variable: Variable
    extents: tuple[Expr | None, ...]
    place: Place
    first: int = 0


@dataclass(frozen=True)
class SameRows(Shape):
    """A cast of a pointer to rows: its `extents` are how much their lengths change, if at all."""


@dataclass(frozen=True)
class Exit:
    """A `continue` or `return`, until `without_exits` has removed it."""

    place: Place


Item: TypeAlias = Assign | If | CountedLoop | Shape | Exit
Plain: TypeAlias = tuple[Item, ...]


def items(code: Plain) -> Iterator[Item]:
    for item in code:
        yield item
        if isinstance(item, If):
            yield from items(item.then + item.otherwise)
        elif isinstance(item, CountedLoop):
            yield from items(item.body)


def written(code: Plain) -> set[str]:
    return {
        (item.target if isinstance(item, Assign) else item.iterator).array
        for item in items(code)
        if isinstance(item, Assign | CountedLoop)
    }


def read(*exprs: Expr) -> set[str]:
    return {part.array for expr in exprs for part in walk(expr) if isinstance(part, Access)}


def read_in(code: Plain, ignoring: Collection[str] = ()) -> set[str]:
    """What the code reads, but for its assignments to `ignoring`."""
    found: set[str] = set()
    for item in items(code):
        if not isinstance(item, Assign):
            found |= read(*expressions(item))
        elif item.target.array not in ignoring:
            found |= read(item.value, *item.target.lookups)
    return found


def expressions(item: Item) -> tuple[Expr, ...]:
    match item:
        case Assign(target, value):
            return target, value
        case If(test):
            return (test,)
        case CountedLoop(_, test, step, start=start):
            return (test, step) if start is None else (start, test, step)
        case Shape(_, extents):
            return tuple(extent for extent in extents if extent is not None)
    return ()


def is_small(expr: Expr) -> bool:
    level, seen = [expr], 0
    for _ in range(_MOST_LEVELS):
        seen += len(level)
        if not level or seen > _MOST_NODES:
            break
        level = [part for each in level for part in operands(each)]
    return not level


def with_values(expr: Expr, values: dict[str, Expr]) -> Expr:
    """With each scalar of `values` replaced."""

    def change(part: Expr) -> Expr:
        return values.get(part.array, part) if isinstance(part, Access) else part

    return rewrite(expr, change) if values else expr


def without_exits(code: Plain, new_flag: Iterator[Access]) -> Plain:
    """The same, with what follows an exit moved into the branches that do not take it."""
    for number, item in enumerate(code):
        before, rest = code[:number], code[number + 1 :]
        if isinstance(item, Exit):
            return before
        if not isinstance(item, If) or not any(isinstance(e, Exit) for e in items((item,))):
            continue
        then, otherwise = item.then, item.otherwise
        after: Plain = ()
        if _always_exits(then) or not rest:
            otherwise += rest
        elif _always_exits(otherwise):
            then += rest
        else:
            flag = next(new_flag)
            before += (Assign(flag, Const(True, bool_), item.place, numbered=False),)
            then, otherwise = _clearing(then, flag), _clearing(otherwise, flag)
            after = (If(flag, without_exits(rest, new_flag), (), item.place),)
        arms = without_exits(then, new_flag), without_exits(otherwise, new_flag)
        return (*before, If(item.test, *arms, item.place), *after)
    return code


def _always_exits(code: Plain) -> bool:
    return any(
        isinstance(item, Exit)
        or (isinstance(item, If) and _always_exits(item.then) and _always_exits(item.otherwise))
        for item in code
    )


def _clearing(code: Plain, flag: Access) -> Plain:
    result: list[Item] = []
    for item in code:
        if isinstance(item, Exit):
            result.append(Assign(flag, Const(False, bool_), item.place, numbered=False))
        elif isinstance(item, If):
            arms = _clearing(item.then, flag), _clearing(item.otherwise, flag)
            item = replace(item, then=arms[0], otherwise=arms[1])
        result.append(item)
    return tuple(result)


def as_values(code: Plain, own: set[str], values: dict[str, Expr]) -> dict[str, Expr] | None:
    """What `code` leaves in the scalars `own`, as expressions, if that is all that it does."""
    values = dict(values)
    for item in code:
        match item:
            case Assign(target, value) if target.array in own and not target.lookups:
                values[target.array] = with_values(value, values)
            case If(test, then, otherwise):
                first, second = as_values(then, own, values), as_values(otherwise, own, values)
                if first is None or second is None:
                    return None
                test, values = with_values(test, values), first | second
                for name in first.keys() & second.keys():
                    if first[name] != second[name]:
                        values[name] = select(test, first[name], second[name])
            case _:
                return None
        if not all(map(is_small, values.values())):
            return None
    return values


def with_constants(code: Plain, values: dict[str, Expr]) -> Plain:
    """With each scalar of `values` replaced, and what is then constant folded."""

    def change(expr: Expr) -> Expr:
        return rewrite(with_values(expr, values), folded)

    result: list[Item] = []
    for item in code if values else ():
        match item:
            case Assign(target, value):
                target = replace(target, lookups=tuple(map(change, target.lookups)))
                item = replace(item, target=target, value=change(value))
            case If(test, then, otherwise, place):
                arms = with_constants(then, values), with_constants(otherwise, values)
                item = If(change(test), *arms, place)
            case CountedLoop(iterator, test, step, body, place, start):
                body, start = with_constants(body, values), start and change(start)
                item = CountedLoop(iterator, change(test), change(step), body, place, start)
            case Shape(_, extents):
                item = replace(item, extents=tuple(each and change(each) for each in extents))
        result.append(item)
    return tuple(result) if values else code
