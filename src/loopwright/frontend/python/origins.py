"""Which view of an argument a variable would be in NumPy, where a loop keeps it in a home.

    best = a[0]                     best[:], shown = a[0], 2
    for i in range(n):              for i in range(n):
        if better(a[i]):    ->          if better(a[i]):
            best = a[i]                     best[:], shown, at = a[i], -3, i
    return best                     return a[0] if shown == 2 else a[at] if shown == -3 else best

Neither side of such a copy is written, so only a caller can tell the two apart. The numbers are
kept only once a pass has found that such a variable is returned.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING

from loopwright.frontend.python.values import Tensor, arms, axes, axis_name
from loopwright.ir.affine import TRUE, var
from loopwright.ir.code import Assign
from loopwright.ir.errors import Unfit
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Index,
    Select,
    logical_not,
    lookup_name,
    rewrite,
)
from loopwright.ir.types import bool_, i64

if TYPE_CHECKING:
    from loopwright.frontend.python.builder import Builder

# Other numbers are views. Those below zero have subscripts in variables, which the next such
# assignment overwrites, so they are lost on the way to another home.
_NEW, _LOST = Const(0, i64), Const(-1, i64)


@dataclass(eq=False)
class _Home:
    shown: Access | None
    views: dict[Const, Tensor] = field(default_factory=dict)
    sources: list[_Home] = field(default_factory=list)
    may_be_lost: bool = False
    # Whether it may show a view though its loop has iterations.
    lingers: bool = False

    def with_sources(self) -> list[_Home]:
        found = [self]
        for each in found:
            found += [source for source in dict.fromkeys(each.sources) if source not in found]
        return found


class Origins:
    def __init__(self, b: Builder) -> None:
        self._b, self._homes, self._numbers = b, dict[str, _Home](), count(2)

    def house(self, home: Tensor, first: Tensor) -> None:
        """A loop is about to keep in `home` what is `first` so far."""
        b, name = self._b, _name(home)
        if name in self._homes and home == first:
            return
        shown = self._variable("shown") if b.findings.get("returns a home") else None
        self._homes[name] = own = _Home(shown)
        own.lingers = not isinstance(first.element, Access)
        self._record(own, first, first.element if home != first else _NEW, {})

    def linger(self, homes: Iterable[Tensor]) -> None:
        """Their loop may end, or go round, without replacing them."""
        for each in homes:
            self._homes[_name(each)].lingers = True

    def move(self, moves: Mapping[Tensor, Tensor]) -> None:
        """Each home is about to get its value, all at once."""
        b, read = self._b, {arm.array for each in moves.values() for arm in _arms(each)}
        sources = (self._homes[name] for name in sorted(read & self._homes.keys()))
        before = {each: b.remember(each.shown) for each in sources if each.shown}
        for home, value in moves.items():
            own = self._homes[_name(home)]
            own.lingers |= any(e.array in self._homes or self._is_given(e) for e in _arms(value))
            self._record(own, value, value.element, before)

    def _record(
        self, home: _Home, value: Tensor, element: Expr, before: Mapping[_Home, Expr]
    ) -> None:
        b = self._b
        if isinstance(element, Select) and value.view:
            test = element.condition
            for holds, arm in ((test, element.then), (logical_not(test), element.otherwise)):
                with b.only_if(holds):
                    self._record(home, value, arm, before)
        elif (number := self._number(home, replace(value, element=element), before)) and home.shown:
            with b.aside():
                b.assign(home.shown, number)

    def _number(self, home: _Home, value: Tensor, before: Mapping[_Home, Expr]) -> Expr | None:
        """None if it stays as it is."""
        if (cell := next(iter(_arms(value)), None)) is None:
            return _NEW
        is_whole = value.element == cell and cell.indices == axes(value.ndim)
        if (source := self._homes.get(cell.array)) is not None:
            if source is home and is_whole:
                return None
            home.sources.append(source)
            home.may_be_lost |= not is_whole
            old = before.get(source) or source.shown or _NEW
            if is_whole:
                return Call("max", (old, _LOST), i64)
            return Select(Call("eq", (old, _NEW), bool_), _NEW, _LOST)
        if not self._is_given(cell):
            return _NEW
        if value.element != cell or self._b.arrays[cell.array].role != "argument":
            home.may_be_lost, home.views[_LOST] = True, value
            return _LOST
        kept = self._kept(cell, value.ndim) if home.shown else cell
        number = Const(next(self._numbers) * (-1 if kept.lookups else 1), i64)
        home.views[number] = replace(value, element=kept)
        return number

    def _is_given(self, cell: Access) -> bool:
        b = self._b
        arrays = cell.array, *b.copies.originals([cell.array])
        return any(b.arrays[each].role == "argument" for each in arrays)

    def _variable(self, name: str) -> Access:
        b = self._b
        variable = Access(b.cell(name, i64).array, i64)
        with b.collect() as code, b.aside():
            b.assign(variable, _NEW)
        b.prologue += (each for each in code if isinstance(each, Assign))
        return variable

    def _kept(self, cell: Access, rank: int) -> Access:
        """With all that may change in its subscripts put into variables."""
        b, own = self._b, {*map(axis_name, range(rank))}
        names = {name for each in cell.indices for name in each.names if name[0] != "?"}
        changing = sorted(names - own - b.sizes.declared.keys())
        values = (*cell.lookups, *(Index(var(each)) for each in changing))
        variables = tuple(self._variable("shown_at") for _ in values)
        with b.aside():
            for each in zip(variables, values, strict=True):
                b.assign(*each)
        moved = {n: var(lookup_name(k)) for k, n in enumerate(changing, len(cell.lookups))}
        indices = tuple(each.substitute(moved) for each in cell.indices)
        return Access(cell.array, cell.dtype, indices, variables, TRUE)

    def as_returned(self, value: Tensor) -> Tensor:
        """With the views of arguments that it may be, in the place of the homes that it shows."""
        kept = (each for each in _arms(value) if each.array in self._homes)
        cells: dict[Expr, Expr] = {each: self._shown(each) for each in kept}
        return replace(value, element=rewrite(value.element, lambda part: cells.get(part, part)))

    def _shown(self, cell: Access) -> Expr:
        b, home = self._b, self._homes[cell.array]
        homes = home.with_sources()
        is_plain = not (home.sources or home.lingers or home.may_be_lost)
        if not any(each.views for each in homes) or (
            is_plain and cell.indices == axes(len(cell.indices))
        ):
            return cell
        b.findings.note("returns a home")
        if home.shown is None:
            return cell
        problem = "{} is a view of an argument that a loop has passed on"
        if cell.lookups:
            b.give_up_if(Call("ne", (home.shown, _NEW), bool_), Unfit, problem)
            return cell
        passed_on = {
            n: view for e in homes for source in e.sources for n, view in source.views.items()
        }
        lasting = {n: view for n, view in passed_on.items() if int(n.value) > 0}
        if any(each.may_be_lost for each in homes) or len(lasting) < len(passed_on):
            b.give_up_if(Call("eq", (home.shown, _LOST), bool_), Unfit, problem)
        found: Expr = cell
        for number, view in (home.views | lasting).items():
            if number != _LOST and (view.ndim, view.dtype) == (len(cell.indices), cell.dtype):
                found = Select(
                    Call("eq", (home.shown, number), bool_), view.at(cell.indices), found
                )
        return found


def _arms(value: Tensor) -> list[Access]:
    return [*arms(value.element)] if value.view else []


def _name(home: Tensor) -> str:
    return next(arms(home.element)).array
