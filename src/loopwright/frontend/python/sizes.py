"""The sizes of a kernel, and which of its integers are affine functions of sizes and iterators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice

import numpy as np

from loopwright.frontend.python.findings import Findings
from loopwright.frontend.python.names import NameTable
from loopwright.frontend.python.scalars import call, limits, recast, select
from loopwright.frontend.python.values import Cell, arrays_in
from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Junction,
    Mod,
    affine,
    choose,
    maximum,
    minimum,
    var,
)
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    logical_and,
    logical_not,
    logical_or,
    operands,
    rewrite,
    walk,
)
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.program import Array, Extent, Size
from loopwright.ir.sizes import evaluate
from loopwright.ir.types import bool_, i32, i64, u64

# Affine functions do not wrap, so one may only stand for arithmetic that stays far from 64 bits:
# multiples up to this, of sizes that memory could hold.
_LARGEST_WEIGHT = 2**16
_LARGEST_CONSTANT = 2**60
_LARGEST_KNOWN = 48
_MOST_CASES = 24
_LARGEST_EXPRESSION = 256
_DEEPEST_EXPRESSION = 64

_RELATIONS: dict[str, Callable[[Affine, Affine], Condition]] = {
    **{op: getattr(operator, op) for op in ("lt", "le", "gt", "ge")},
    "eq": Affine.equals,
    "ne": lambda left, right: ~left.equals(right),
}
_AFFINE: dict[str, Callable[..., Affine]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "neg")},
    "min": minimum,
    "minimum": minimum,
    "max": maximum,
    "maximum": maximum,
    "cast": lambda value: value,
    "invert": lambda value: -value - 1,
    "abs": lambda value: maximum(value, -value),
}


class Sizes:
    def __init__(
        self,
        names: NameTable,
        arrays: Mapping[str, Array],
        findings: Findings,
        example: dict[str, int] | None,
    ) -> None:
        self.declared: dict[str, Size] = {}
        # The integers from data that have names, each with a range that some value is sure to meet.
        self.lets: dict[str, Condition] = {}
        # What the example has for narrow integers and captured floats, which are not sizes.
        self.example_numbers: dict[str, np.generic] = {}
        self._example = example
        self._names, self._arrays, self._findings = names, arrays, findings
        self._derived: dict[Expr, Affine] = {}

    def declare(self, name: str, value: Extent | Expr | None = None) -> Affine:
        self.declared[name] = Size(name, value)
        return var(name)

    def name_data(self, stem: str, low: Affine | None = None, high: Affine | None = None) -> str:
        """A name for a `Let`. Its limits are functions of the sizes."""
        at = var(name := self._names.loop(stem))
        self.lets[name] = TRUE if low is None else at >= low
        if high is not None:
            self.lets[name] &= at <= (high if low is None else maximum(high, low))
        return name

    def is_data(self, part: Affine | Condition) -> bool:
        return not part.names.isdisjoint(self.lets)

    def known(self, expr: Expr) -> Expr | None:
        """`expr` in a short form that no later assignment to a variable can change."""
        steady = self._steady(expr)
        if steady is None or isinstance(steady, Const):
            return steady
        if (
            steady.dtype == bool_
            and (condition := _AffineReader(self).condition(steady)) is not None
        ):
            return None if is_intricate(condition) else Holds(condition)
        if steady.dtype == i64 and (value := _AffineReader(self).affine(steady)) is not None:
            if is_intricate(value):
                return None
            return Const(value.constant, i64) if value.is_constant else Index(value)
        short = next(islice(walk(steady), _LARGEST_KNOWN, None), None) is None
        return steady if short else None

    def affine(self, expr: Expr, *, from_data: bool = False) -> tuple[Affine, Condition] | None:
        """`expr` as an affine function, and the condition under which the two are equal.

        With `from_data`, anything that stays the same throughout a call may become a size.
        """
        steady, reader = self._steady(expr), _AffineReader(self, from_data, narrow=True)
        value = None if steady is None else reader.affine(steady)
        return None if value is None else (value, reader.unwrapped)

    def polynomial(self, expr: Expr) -> Expr:
        """`expr` as sums and products of affine functions if it is that, and otherwise as it is."""
        if (known := self.known(expr)) is None or any(isinstance(p, Access) for p in walk(known)):
            return expr
        folded = rewrite(known, lambda part: self.known(part) or part)
        operations = (part for part in walk(folded) if not isinstance(part, Const | Index))
        plain = all(isinstance(p, Call) and p.op in ("add", "sub", "mul") for p in operations)
        return folded if plain else expr

    def test(self, expr: Expr) -> Expr:
        """`expr` with its affine parts as `Holds`."""
        if isinstance(expr, Const):
            return expr
        steady = self._steady(expr)
        if steady is not None and (condition := _AffineReader(self).condition(steady)) is not None:
            return Holds(condition)
        match expr:
            case Call("not", (inner,)) if inner.dtype == bool_:
                return logical_not(self.test(inner))
            case Select(left, right, Const(False)):
                return logical_and(self.test(left), self.test(right))
            case Select(left, Const(True), right):
                return logical_or(self.test(left), self.test(right))
        return expr

    def is_invariant(self, expr: Expr) -> bool:
        """Whether `expr`, which reads no variable, mentions no iterator."""
        return all(name in self.declared for part in walk(expr) for name in names_in(part))

    def derive(self, expr: Expr, from_data: bool) -> Affine | None:
        """The size that stands for `expr`, if it can be computed before the kernel runs."""
        if not self.is_invariant(expr) or not (from_data or _is_modest(expr)):
            return None
        read = [part.array for part in walk(expr) if isinstance(part, Access) and part.indices]
        if any(self._findings.get("written", array) for array in read):
            return None
        if expr not in self._derived:
            value = recast(rewrite(expr, self._harmless), i64)
            suggestion = f"{expr.array}_value" if isinstance(expr, Access) else "size"
            self._derived[expr] = self.declare(name := self._names.provisional(suggestion), value)
            self._foresee(name, value)
        return self._derived[expr]

    def _foresee(self, name: str, value: Expr) -> None:
        """A size that comes of those numbers is known of the example, as an `int` would be."""
        example, known, read = self._example, self.example_numbers, arrays_in(value)
        names = {each for part in walk(value) for each in names_in(part)}
        if example is not None and read and read <= known.keys() and names <= example.keys():
            example[name] = int(evaluate(value, example, lambda cell: known[cell.array]))

    def may_have_wrapped(self, value: Affine) -> bool:
        """Whether it rests on arithmetic in 64 bits, where Python's integers may have had more."""
        formulas = (formula for formula, size in self._derived.items() if size.names & value.names)
        return any(isinstance(part, Call) for formula in formulas for part in walk(formula))

    def shortened(self, value: Affine) -> Affine:
        """`value`, or a size that stands for it if it has far too many cases to reason about."""
        size = is_intricate(value, _LARGEST_EXPRESSION) and self.derive(Index(value), True)
        return size or value

    def _harmless(self, expr: Expr) -> Expr:
        """Sizes are computed before the precondition is tested, so they read within bounds."""
        if not isinstance(expr, Access):
            return expr
        inside = self._arrays[expr.array].contains(expr.indices)
        return select(Holds(inside), expr, Const(0, expr.dtype))

    def _steady(self, expr: Expr) -> Expr | None:
        """`expr` over iterators, sizes and fixed cells of the arguments alone."""
        for part in walk(expr):
            if isinstance(part, Cell):
                if part.known is None:
                    return None
            elif isinstance(part, Access) and not self._is_fixed_argument(part):
                return None
        return rewrite(expr, _resolved)

    def _is_fixed_argument(self, access: Access) -> bool:
        plain = access.is_static
        return plain and self._arrays[access.array].role == "argument" and self.is_invariant(access)


def names_in(node: Expr) -> frozenset[str]:
    """The iterators and sizes that one node mentions, apart from its operands."""
    match node:
        case Index(value) | Holds(value):
            return value.names
        case Access():
            return node.check.names.union(*(index.names for index in node.indices))
    return frozenset()


def _resolved(expr: Expr) -> Expr:
    match expr:
        case Cell(known=known) if known is not None:
            return known
        case Cast(value, dtype):
            return recast(value, dtype)
        case Call(op, args) if INTRINSICS[op].signature is None:
            return call(op, *args)
        case Select(test, then, otherwise):
            return select(test, then, otherwise)
    return expr


def _is_modest(expr: Expr) -> bool:
    """Whether `expr` is of the order of the sizes, rather than any 64 bits."""
    for part in walk(expr):
        match part:
            case Access(indices=(_, *_)) | Call("shl" | "pow", (_, Index() | Call() | Cast())):
                return False
            case Const(value) if abs(value) > _LARGEST_WEIGHT:
                return False
            case Call("shl" | "pow", (_, Const(power))) if power > 16:
                return False
    return expr.dtype.kind == "int" or expr.dtype.bits < 64


def _parts(atom: Atom) -> tuple[Affine | Condition, ...]:
    match atom:
        case Floor(inner) | Mod(inner):
            return (inner,)
        case Extremum(_, values):
            return values
        case Choice(condition, then, otherwise):
            return condition, then, otherwise
    return ()


def _weight(value: Affine) -> int:
    """How many times the largest name it, or a part of it, can be."""
    return sum(
        abs(weight) * max((1, *(_weight(p) for p in _parts(atom) if isinstance(p, Affine))))
        for atom, weight in value.terms
    )


@dataclass
class _AffineReader:
    """Reads expressions that mention no variable as affine functions and conditions."""

    sizes: Sizes
    from_data: bool = False
    # Whether 32-bit arithmetic counts, provided that `unwrapped` holds.
    narrow: bool = False
    unwrapped: Condition = field(default=TRUE)

    def affine(self, expr: Expr) -> Affine | None:
        if not expr.dtype.is_integer:
            return None
        value = self._structurally(expr)
        if value is not None and (value.is_constant or not _is_huge(value)):
            return value
        # A size is an int64, so it stands for a uint64 only as a cast of that.
        return None if expr.dtype == u64 else self.sizes.derive(expr, self.from_data)

    def _structurally(self, expr: Expr) -> Affine | None:
        match expr:
            case Const(value):
                return affine(int(value))
            case Index(function):
                return function
            case Cast(inner) if inner.dtype == bool_:
                condition = self.condition(inner)
                return None if condition is None else choose(condition, affine(1), affine(0))
            case Cast(inner, dtype) if inner.dtype.is_integer:
                lossless = np.can_cast(inner.dtype.numpy, dtype.numpy)
                return self.affine(inner) if lossless else self._narrowed(expr, (inner,), "cast")
            case Select(test, then, otherwise):
                condition, first, second = (
                    self.condition(test),
                    *map(self.affine, (then, otherwise)),
                )
                if condition is not None and first is not None and second is not None:
                    return choose(condition, first, second)
            case Call(op, args):
                exact = expr.dtype == i64 or op in ("min", "max", "minimum", "maximum")
                return self._apply(op, args) if exact else self._narrowed(expr, args, op)
        return None

    def _narrowed(self, expr: Expr, args: tuple[Expr, ...], op: str) -> Affine | None:
        if not self.narrow or expr.dtype != i32:
            return None
        if (value := self._apply(op, args)) is not None:
            low, high = limits(i32)
            self.unwrapped &= (value >= low) & (value <= high)
        return value

    def _apply(self, op: str, args: tuple[Expr, ...]) -> Affine | None:
        values = [value for arg in args if (value := self.affine(arg)) is not None]
        if len(values) < len(args):
            return None
        if op in _AFFINE:
            return _AFFINE[op](*values)
        if len(values) != 2:
            return None
        left, right = reversed(values) if op == "mul" and values[0].is_constant else values
        return _with_constant(op, left, right.constant) if right.is_constant else None

    def condition(self, expr: Expr) -> Condition | None:
        match expr:
            case Const(value):
                return TRUE if value else FALSE
            case Holds(condition):
                return condition
            case Call(op, (left, right)) if op in _RELATIONS:
                first, second = self.affine(left), self.affine(right)
                if first is None or second is None or _is_huge(first) or _is_huge(second):
                    return None
                return _RELATIONS[op](first, second)
            case Call("not" | "bitand" | "bitor" as op, args) if args[0].dtype == bool_:
                parts = [part for arg in args if (part := self.condition(arg)) is not None]
                if len(parts) == len(args):
                    join = operator.and_ if op == "bitand" else operator.or_
                    return ~parts[0] if op == "not" else reduce(join, parts)
            case Select():
                test, then, otherwise = map(
                    self.condition, (expr.condition, expr.then, expr.otherwise)
                )
                if test is not None and then is not None and otherwise is not None:
                    if then == TRUE:
                        return test | otherwise
                    return (test & then) | (~test & otherwise)
        return None


def _with_constant(op: str, value: Affine, constant: int) -> Affine | None:
    match op:
        case "mul":
            return value * constant
        case "floordiv" if constant:
            return value // constant
        case "floormod" if constant:
            return value % constant
        case "shl" if 0 <= constant < 32:
            return value * (1 << constant)
        case "shr" if 0 <= constant < 32:
            return value // (1 << constant)
        case "bitand" if 0 <= constant < 2**32 and constant & (constant + 1) == 0:
            return value % (constant + 1)
    return None


def is_intricate(value: Affine | Condition, most: int = _MOST_CASES) -> bool:
    """Whether it has so many cases that it is better left to be computed as the kernel runs."""
    waiting = [value]
    for _ in range(most):
        if not waiting:
            return False
        match part := waiting.pop():
            case Junction():
                waiting += part.parts
            case Constraint():
                waiting += () if part.value.is_linear else (part.value,)
            case Affine():
                waiting += (inner for atom, _ in part.terms for inner in _parts(atom))
    return bool(waiting)


def is_unwieldy(expr: Expr) -> bool:
    """Whether it is better stored than made part of a further expression."""
    waiting = [(expr, 0)]
    for _ in range(_LARGEST_EXPRESSION):
        if not waiting:
            return False
        part, depth = waiting.pop()
        if depth > _DEEPEST_EXPRESSION:
            return True
        waiting += ((operand, depth + 1) for operand in operands(part))
    return bool(waiting)


def has_intricate_index(expr: Expr) -> bool:
    """Whether a subscript in it, or another affine part, `is_intricate`."""
    for part in walk(expr):
        match part:
            case Index(value) | Holds(value) if is_intricate(value):
                return True
            case Access(indices=indices) if any(map(is_intricate, indices)):
                return True
    return False


def _is_huge(value: Affine) -> bool:
    return abs(value.constant) > _LARGEST_CONSTANT or _weight(value) > _LARGEST_WEIGHT
