"""Variables that hold numbers, whose type may change as the kernel runs.

After `total = 0.0` and a loop with `total += x[i]` on float32, `total` is a Python float or a
float32. Such a variable has a cell for each type and a tag that says which is current, and an
assignment also fills the cells of the types that its value is going to be promoted to. Then most
uses are the same expression in every case, nothing reads the tag, and one cell is all that remains.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.code_builder import OptionalStore
from loopwright.frontend.python.numba.conversions import unified
from loopwright.frontend.python.numba.scalars import as_type
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    convert,
    either,
    fitting,
    merge,
    merge_some,
    select,
    wrapped,
)
from loopwright.frontend.python.sizes import is_intricate
from loopwright.frontend.python.values import (
    Cell,
    Number,
    Scalar,
    Value,
    Weak,
    Weakness,
    arrays_in,
    boxed,
    leaves,
)
from loopwright.ir.affine import FALSE, TRUE, Condition, Substitution
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Expr, Holds, names_in, substitute
from loopwright.ir.types import DTYPES, DType, u8


@dataclass(frozen=True)
class NumberType:
    """One type that a variable can have, and the types that all such values of it `fit`."""

    dtype: DType
    weak: Weakness
    fits: frozenset[DType] = frozenset()

    @property
    def tag(self) -> int:
        if isinstance(self.weak, Weak):
            return 2 * len(DTYPES) + DTYPES.index(self.dtype)
        return 2 * DTYPES.index(self.dtype) + self.weak


@dataclass(frozen=True)
class NumberState:
    """What is known, at one point, of a variable that holds a number."""

    forms: tuple[NumberType, ...]
    # For each form's tag, the condition under which it is current, if those are affine.
    when: dict[int, Condition] | None = None
    known: Expr | None = None
    # Its value, if reading its cells is not necessary.
    direct: Number | None = None

    @staticmethod
    def of(forms: Iterable[NumberType]) -> NumberState:
        merged: dict[int, NumberType] = {}
        for form in forms:
            merged[form.tag] = replace(form, fits=form.fits & merged.get(form.tag, form).fits)
        when = dict.fromkeys(merged, TRUE) if len(merged) == 1 else None
        return NumberState(tuple(merged[tag] for tag in sorted(merged)), when)

    def at(self, values: Substitution, gone: Collection[str] = ()) -> NumberState:
        """As it is in one iteration of a loop, without the names that are `gone`."""
        when = self.when and {tag: case.substitute(values) for tag, case in self.when.items()}
        if when and not all(case.names.isdisjoint(gone) for case in when.values()):
            when = None
        known = self.known and substitute(self.known, values)
        known = known if known and names_in(known).isdisjoint(gone) else None
        return NumberState(
            self.forms, when, known, _direct(self.forms, known) if self.direct else None
        )


def _direct(forms: tuple[NumberType, ...], known: Expr | None) -> Scalar | None:
    return Scalar(known, forms[0].weak) if known is not None and len(forms) == 1 else None


class NumberStorage:
    """The storage of one variable. If it `unifies`, as Numba's do, then where paths meet it has one
    type for the values of all of them."""

    def __init__(
        self, b: Builder, key: Hashable, name: str, *, users: bool, unifies: bool = False
    ) -> None:
        self._b, self._key, self._name, self._users = b, key, name, users
        self._unifies = unifies
        self._cells: dict[DType | None, Cell] = {}

    @property
    def arrays(self) -> list[str]:
        return [cell.array for cell in self._cells.values()]

    def write(self, number: Number, *, numbered: bool, kept: bool, direct: bool) -> NumberState:
        """Assign `number`. A `kept` assignment remains even if nothing reads the variable."""
        b = self._b
        held = self._holding(_form(case) for case in leaves(number))
        if any(case.boxed for case in leaves(number)):
            b.findings.note("boxed", self._key)
        stores: dict[Cell, Expr] = {}
        for dtype in dict.fromkeys(t for form in held.forms for t in self._types(form)):
            value = merge_some(number, partial(self._contents, dtype))
            assert value is not None
            stores[self._cell(dtype)] = value
        main = next(iter(stores))
        if self._partners():
            stores[self._cell(None)] = merge(number, lambda case: Const(_form(case).tag, u8))
        one_type = len({form.dtype for form in held.forms}) == 1
        known = b.sizes.known(stores[self._cell(held.forms[0].dtype)]) if one_type else None
        group = b.new_group()
        for cell, value in self._in_order(stores):
            is_tag = cell == self._cells.get(None)
            b.emit(
                OptionalStore(
                    cell, value, b.place, numbered and not is_tag, group, kept and cell == main
                )
            )
        return NumberState(held.forms, _when(number), known, number if direct else None)

    def read(self, held: NumberState) -> Value:
        number = self._number(held)
        if self._unifies:
            return as_type(number, unified(form.dtype for form in held.forms))
        return boxed(number) if self._b.findings.get("boxed", self._key) else number

    def _number(self, held: NumberState) -> Number:
        if held.direct is not None:
            return held.direct
        *others, last = held.forms
        number: Number = self._case(held, last)
        for form in reversed(others):
            if held.when is None:
                test = call("eq", self._cell(None), Const(form.tag, u8))
            else:
                test = Holds(held.when[form.tag])
            number = either(test, self._case(held, form), number)
        return number

    def join(self, test: Expr | None, then: NumberState, otherwise: NumberState) -> NumberState:
        """Where two paths meet. `test` tells them apart, if it is affine."""
        held = self._holding(then.forms + otherwise.forms)
        when, known = held.when, then.known if then.known == otherwise.known else None
        if isinstance(test, Holds):
            if when is None and then.when and otherwise.when:
                when = _chosen(test.condition, then.when, otherwise.when)
                when = None if any(map(is_intricate, when.values())) else when
            if then.known and otherwise.known and then.known.dtype == otherwise.known.dtype:
                known = self._b.sizes.known(select(test, then.known, otherwise.known))
        direct = _direct(held.forms, known) if then.direct and otherwise.direct else None
        return NumberState(held.forms, when, known, direct)

    def _holding(self, forms: Iterable[NumberType]) -> NumberState:
        held = NumberState.of(forms)
        if len(held.forms) > 1:
            for form in held.forms:
                self._b.findings.note("types", self._key, item=NumberType(form.dtype, form.weak))
            if self._unifies:
                common = NumberType(unified(form.dtype for form in held.forms), False)
                self._b.findings.note("types", self._key, item=common)
        return held

    def _partners(self) -> list[NumberType]:
        found = self._b.findings.get("types", self._key)
        return sorted(
            (form for form in found if isinstance(form, NumberType)), key=lambda f: -f.tag
        )

    def _types(self, form: NumberType) -> list[DType]:
        """The cells that a value of `form` is stored in: those it is promoted to, then its own."""
        promoted = [other.dtype for other in self._partners() if _absorbs(other, form)]
        return [*dict.fromkeys(dtype for dtype in promoted if dtype != form.dtype), form.dtype]

    def _cell(self, dtype: DType | None) -> Cell:
        """The cell for a type, or the tag."""
        if dtype not in self._cells:
            suggestion = self._name if dtype else f"{self._name}_type"
            self._cells[dtype] = self._b.cell(suggestion, dtype or u8)
            if dtype and self._users:
                self._b.names.claim(self._cells[dtype].array, self._name)
        return self._cells[dtype]

    def _case(self, held: NumberState, form: NumberType) -> Scalar:
        own = replace(self._cell(form.dtype), known=held.known)
        if len(held.forms) == 1:
            return Scalar(own, form.weak, (), form.fits)
        copies = tuple(map(self._cell, self._types(form)[:-1]))
        return Scalar(own, form.weak, copies, form.fits)

    def _contents(self, dtype: DType, case: Scalar) -> Expr | None:
        """What the cell of `dtype` gets, or None if it does not matter."""
        if dtype == case.dtype:
            return convert(case, dtype)
        return wrapped(case, dtype) if dtype in self._types(_form(case)) else None

    def _in_order(self, stores: dict[Cell, Expr]) -> list[tuple[Cell, Expr]]:
        """`stores`, which happen at once, one after another."""
        waiting, ordered = dict(stores), []
        while waiting:
            read = {
                cell: arrays_in(*(v for c, v in waiting.items() if c != cell)) for cell in waiting
            }
            free = next((cell for cell in waiting if cell.array not in read[cell]), None)
            if free is None:
                waiting = {cell: self._b.remember(value) for cell, value in waiting.items()}
            else:
                ordered.append((free, waiting.pop(free)))
        return ordered


def _form(scalar: Scalar) -> NumberType:
    return NumberType(scalar.dtype, scalar.weak, fitting(scalar))


def _absorbs(wider: NumberType, form: NumberType) -> bool:
    samples = [Scalar(Const(0, each.dtype), each.weak) for each in (wider, form)]
    try:
        return common_type(samples) == wider.dtype
    except SourceError:
        return False


def _when(number: Number) -> dict[int, Condition] | None:
    if len(tags := {_form(case).tag for case in leaves(number)}) == 1:
        return dict.fromkeys(tags, TRUE)
    assert not isinstance(number, Scalar)
    then, otherwise = _when(number.then), _when(number.otherwise)
    if not isinstance(number.test, Holds) or then is None or otherwise is None:
        return None
    return _chosen(number.test.condition, then, otherwise)


def _chosen(
    test: Condition, then: dict[int, Condition], otherwise: dict[int, Condition]
) -> dict[int, Condition]:
    return {
        tag: (test & then.get(tag, FALSE)) | (~test & otherwise.get(tag, FALSE))
        for tag in then | otherwise
    }
