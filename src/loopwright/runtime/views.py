"""The views that a call returns. NumPy makes them, so they have its base, flags and strides."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from loopwright.ir.affine import (
    TRUE,
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Mod,
    affine,
    all_of,
    conjuncts,
    var,
)
from loopwright.ir.complex import as_part
from loopwright.ir.expr import (
    Access,
    Expr,
    Holds,
    Index,
    Select,
    arrays_read,
    lookup_name,
    names_in,
)
from loopwright.ir.program import Program
from loopwright.ir.returned import (
    Listed,
    NoneIf,
    Packed,
    Packing,
    Reshaped,
    Returned,
    View,
    axis_name,
)
from loopwright.ir.sizes import evaluate
from loopwright.runtime.arguments import NDArray

# For each axis of a view, how far it moves along each axis of the array that it shows.
_Steps = list[list[int]]

# A short view would keep all of a long array in memory.
_TRIMMED = "({0}.copy('K') if {1}.nbytes > 8 * {0}.nbytes + 2**16 else {0})"

_REARRANGED = {
    "reshape": "{0}.reshape({1})",
    "ravel": "{0}.ravel()",
    "ascontiguousarray": "np.ascontiguousarray({0})",
    "broadcast_to": "np.broadcast_to({0}, {1})",
}


class Returning(NamedTuple):
    """What a call returns is what `finish` makes of the values of `inputs`, or else those values.

    They name sizes, arguments and results.
    """

    inputs: tuple[str, ...]
    finish: Callable[[Sequence[Any]], Any] | None


def returning(program: Program, packing: Packing) -> Returning:
    names = (program.returns,) if isinstance(program.returns, str) else program.returns or ()
    if not program.returned.views and packing.shape is None:
        return Returning(names, None)
    code = _ViewCode(program)
    pairs = itertools.zip_longest(names, program.returned.views)
    values = [code.view(view) if view else code.input(name) for name, view in pairs]
    for number, (name, view) in enumerate(zip(names, program.returned.views, strict=False)):
        if (
            view
            and program.array[name].role == "result"
            and _is_alone(view, name, names, program.returned)
        ):
            values[number] = _TRIMMED.format(values[number], code.input(name))
    if packing.shape is not None:
        result = code.packed(packing.shape, values)
    else:
        result = values[0] if isinstance(program.returns, str) else _listed(values)
    return Returning(tuple(code.inputs), code.function(result))


class _ViewCode:
    """Python, in which each part of a subscript is computed once."""

    def __init__(self, program: Program) -> None:
        self.inputs: dict[str, str] = {}
        self._program, self._integers = program, dict(program.returned.integers)
        self._reshaped = {each.name: each for each in program.returned.reshaped}
        self._scope: dict[str, Any] = {"np": np, "empty": _empty, "strided": _strided}
        self._variables = (f"v{n}" for n in itertools.count())
        self._held = {name: next(self._variables) for name in self._reshaped}
        self._lines, self._depth = [f" {each} = None" for each in self._held.values()], 1
        self._known: dict[str, str] = {}

    def function(self, result: str) -> Callable[[Sequence[Any]], Any]:
        head = "def show(inputs):", f" {_listed([*self.inputs.values()])} = inputs"
        exec("\n".join((*head, *self._lines, f" return {result}")), self._scope)
        show: Callable[[Sequence[Any]], Any] = self._scope.pop("show")
        return show

    def input(self, name: str) -> str:
        return self.inputs.setdefault(name, f"i{len(self.inputs)}")

    def constant(self, value: object) -> str:
        self._scope[name := f"c{len(self._scope)}"] = value
        return name

    def packed(
        self, part: Packed | NoneIf | Listed | int | str | None, values: Sequence[str]
    ) -> str:
        match part:
            case int():
                return values[part]
            case NoneIf(flag):
                return f"(None if {values[flag]} else {values[flag + 1]})"
            case Listed(int(result)):
                return f"{values[result]}.tolist()"
            case Listed(tuple(results)):
                return f"[*zip({', '.join(f'{values[each]}.tolist()' for each in results)})]"
            case Packed(kind, parts):
                items = _listed([self.packed(each, values) for each in parts])
                if kind is tuple or kind is list:
                    return items if kind is tuple else f"[{items[1:-1]}]"
                return f"{self.constant(tuple.__new__)}({self.constant(kind)}, {items})"
        return self.constant(part)

    def _line(self, text: str) -> None:
        self._lines.append(" " * self._depth + text)

    @contextlib.contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(f"{head}:")
        known, self._depth = dict(self._known), self._depth + 1
        yield
        self._known, self._depth = known, self._depth - 1

    def _let(self, text: str) -> str:
        if text.isalnum():
            return text
        if text not in self._known:
            self._known[text] = next(self._variables)
            self._line(f"{self._known[text]} = {text}")
        return self._known[text]

    def _affine(self, value: Affine) -> str:
        terms = [self._atom(atom) + f" * {weight}" * (weight != 1) for atom, weight in value.terms]
        terms += [str(value.constant)] * bool(value.constant or not terms)
        return self._let(" + ".join(terms).replace(" + -", " - "))

    def _atom(self, atom: Atom) -> str:
        match atom:
            case str() if atom in self._integers:
                return self._let(f"int({self.input(self._integers[atom])})")
            case str():
                # A lookup is named after its variable.
                return atom[1:] if atom.startswith("?") else self.input(atom)
            case Floor(value, divisor):
                return self._let(f"{self._affine(value)} // {divisor}")
            case Mod(value, divisor):
                return self._let(f"{self._affine(value)} % {divisor}")
            case Extremum(op, values):
                best, *others = map(self._affine, values)
                for each in others:
                    best = self._let(f"{best} if {best} {'<>'[op == 'max']} {each} else {each}")
                return best
            case Choice(condition, then, otherwise):
                test = self._condition(condition)
                return self._let(f"{self._affine(then)} if {test} else {self._affine(otherwise)}")

    def _condition(self, condition: Condition) -> str:
        if isinstance(condition, Constraint):
            terms = self._affine(Affine(condition.value.terms))
            return f"{terms} {condition.op} {-condition.value.constant}"
        parts = f" {condition.op} ".join(map(self._condition, condition.parts))
        return f"({parts or condition == TRUE})"

    def _number(self, expr: Expr) -> str:
        """A scalar result, or what sizes and data integers give."""
        if isinstance(expr, Access):
            return self._let(f"int({self.input(expr.array)})")
        if isinstance(expr, Index):
            return self._let(f"({self._affine(expr.value)} + 2**63) % 2**64 - 2**63")
        if isinstance(expr, Holds):
            return self._let(self._condition(expr.condition))
        names = sorted(names_in(expr))

        def value(*sizes: int) -> int:
            return int(evaluate(expr, dict(zip(names, sizes, strict=True))))

        return self._let(f"{self.constant(value)}({', '.join(map(self._atom, names))})")

    def _shape(self, lengths: Sequence[Affine]) -> str:
        spelled = map(self._affine, lengths)
        return _listed([n if n.isdigit() else f"{n} if {n} > 0 else 0" for n in spelled])

    def view(self, view: View) -> str:
        """The variable that holds it."""
        cell, shown = view.element, next(self._variables)
        if isinstance(cell, Select):
            test = f"if {self._number(cell.condition)}"
            for head, arm in (test, cell.then), ("else", cell.otherwise):
                with self._block(head):
                    self._line(f"{shown} = {self.view(replace(view, element=arm))}")
        elif taken := as_part(cell):
            self._line(f"{shown} = {self.view(replace(view, element=taken[0]))}.{taken[1]}")
        else:
            assert isinstance(cell, Access)
            made = self._reshaped.get(cell.array)
            whole = self._rearranged(made) if made else self.input(cell.array)
            whole = whole if cell.indices else f"np.asarray({whole})"
            self._part(shown, whole, view.shape, cell)
        return shown

    def _rearranged(self, made: Reshaped) -> str:
        """It may be a copy, which all its views must share."""
        held = self._held[made.name]
        with self._block(f"if {held} is None"):
            original, shape = self.view(made.original), self._let(self._shape(made.shape))
            self._line(f"{held} = {_REARRANGED[made.function].format(original, shape)}")
            self._line(f"if {held}.shape != {shape}: {held} = {held}.reshape({shape})")
        return held

    def _part(self, shown: str, whole: str, shape: Sequence[Affine], cell: Access) -> None:
        axes = [axis_name(k) for k in range(len(shape))]
        start = dict.fromkeys(axes, affine(0))
        start |= {lookup_name(k): var(f"?{self._number(e)}") for k, e in enumerate(cell.lookups)}
        # The others hold for each cell that it has, which may be none.
        fixed = all_of(each for each in conjuncts(cell.check) if each.names.isdisjoint(axes))
        if (check := fixed.substitute(start)) != TRUE:
            message = self.constant(f"{self._program.place}: the returned view is out of bounds")
            self._line(f"if not {self._condition(check)}: raise IndexError({message})")
        first = [index.substitute(start) for index in cell.indices]
        steps = [[index.coefficient(axis) for index in cell.indices] for axis in axes]
        lengths = [self._affine(each) for each in shape]
        is_unmoved = steps == np.eye(len(first), dtype=int).tolist()
        tests = [f"{each} > 0" for each in lengths]
        with self._block(f"if {' and '.join(tests) or True}"):
            self._line(f"{shown} = {self._cells(whole, shape, first, steps)}")
        with self._block("else"):
            self._line(f"{shown} = empty({whole}, {self._shape(shape)})")
        if is_unmoved:
            at_start = "".join(f"not {self._affine(at)} and " for at in first if at != affine(0))
            self._line(f"if {at_start}{shown}.shape == {whole}.shape: {shown} = {whole}")

    def _cells(
        self, whole: str, shape: Sequence[Affine], first: Sequence[Affine], steps: _Steps
    ) -> str:
        """The view that begins at the cell `first`, and is not empty."""
        lengths, subscripts = [*map(self._affine, shape)], []
        # For each axis of what has been made so far, the axis of the view that runs along it.
        axes: list[int] = []
        is_split = False
        for k, at in enumerate(first):
            moving = {axis: row[k] for axis, row in enumerate(steps) if row[k]}
            along = sorted(moving, key=lambda axis: -abs(moving[axis]))
            if any(shape[b] * moving[b] != affine(moving[a]) for a, b in itertools.pairwise(along)):
                corner = _listed([*map(self._affine, first)])
                return f"strided({whole}, {_listed(lengths)}, {corner}, {steps})"
            subscripts.append(self._affine(at))
            if along:
                outer, step = along[0], moving[along[-1]]
                stop = self._affine(at + shape[outer] * moving[outer])
                stop = stop if step > 0 else f"({stop} if {stop} >= 0 else None)"
                subscripts[-1] += f":{stop}:{step}"
            axes, is_split = axes + along, is_split or len(along) > 1
        # With no slice among the subscripts, NumPy would give a number.
        text = f"{whole}[{', '.join(subscripts + ['...'] * (not axes))}]"
        text += f".reshape({', '.join(lengths[axis] for axis in axes)})" * is_split
        while twice := [axis for axis in axes if axes.count(axis) > 1]:
            one = axes.index(twice[0])
            other = axes.index(twice[0], one + 1)
            text += f".diagonal(0, {one}, {other})"
            axes = [*(axis for n, axis in enumerate(axes) if n not in (one, other)), twice[0]]
        if axes != sorted(axes):
            text += f".transpose({', '.join(str(axes.index(axis)) for axis in sorted(axes))})"
        if len(axes) < len(shape):
            text += f"[{', '.join(':' if axis in axes else 'None' for axis in range(len(shape)))}]"
        return text


def _listed(items: Sequence[str]) -> str:
    return f"({''.join(f'{each}, ' for each in items)})"


def _is_alone(view: View, name: str, names: Sequence[str], returned: Returned) -> bool:
    """Whether it is a plain view of that result, and nothing else that is returned shows that."""
    others = [each for each in returned.views if each and each is not view]
    is_shown = name in arrays_read(*(each.element for each in others))
    is_plain = isinstance(view.element, Access) and not returned.reshaped
    return is_plain and not is_shown and names.count(name) == 1


def _empty(whole: NDArray, shape: tuple[int, ...]) -> NDArray:
    return whole[(slice(0),) * whole.ndim].reshape(shape)


def _strided(
    whole: NDArray, shape: tuple[int, ...], first: Sequence[int], steps: _Steps
) -> NDArray:
    """For a view whose axes share one of the array's, and leave gaps or overlap in it."""
    offset, *strides = (sum(map(operator.mul, row, whole.strides)) for row in (first, *steps))
    view: NDArray
    if whole.flags.forc:
        # This keeps the owner of the memory as the view's `base`.
        view = np.ndarray(shape, whole.dtype, whole, offset, strides)
    else:
        view = as_strided(whole[tuple(slice(at, None) for at in first)], shape, strides)
    if any(len(row) - row.count(0) > 1 for row in steps):
        # As NumPy's diagonals are.
        view.flags.writeable = False
    return view
