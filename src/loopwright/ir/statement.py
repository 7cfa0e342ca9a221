"""Statements, and the references through which they touch memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import Enum
from typing import TypeAlias

from loopwright.ir.affine import FALSE, TRUE, Condition, Substitution
from loopwright.ir.errors import Place
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Select,
    logical_and,
    names_in,
    operands,
    rewrite,
    substitution,
)
from loopwright.ir.frozen import cached_property, frozen
from loopwright.ir.types import DType, bool_

# Where an access stands in its statement: a root, then operand numbers.
Path: TypeAlias = tuple[str | int, ...]

_MODULAR_OPS = frozenset(("add", "mul", "bitand", "bitor", "bitxor"))
REDUCTION_OPS = _MODULAR_OPS | {"min", "max", "minimum", "maximum", "fmin", "fmax", "c.mul"}


class Series(Enum):
    """Who made a statement of the source. Each series is numbered apart, after its letter, so that
    the names in stored scripts never shift."""

    USER = "S"
    # The front end, as for a temporary or a flag.
    IMPLIED = "T"
    # The front end too, for accuracy or for a check.
    ASIDE = "U"


class Purpose(Enum):
    """What a statement is there for. Steps take all but the first kind along without being told."""

    VALUE = "value"
    # It records where the statement that it was made from stores: see `verify/masks.py`.
    MASK = "mask"
    # It fills a copy that would need no filling if it were not written back under a mask.
    FILL = "fill"
    # Its value is no longer used, and it runs for the exception that it may raise.
    CHECK = "check"


def identity(op: str, dtype: DType) -> Const:
    """The value that a reduction by `op` starts from."""
    if dtype.is_complex:
        return Const(complex(-0.0, -0.0) if op == "add" else 1, dtype)
    if dtype.is_float:
        low, high = -math.inf, math.inf
    else:
        low = -(2 ** (dtype.bits - 1)) if dtype.kind == "int" else 0
        high = low + 2**dtype.bits - 1
    starts = {"add": -0.0, "mul": 1, "bitand": -1 if low else high, "bitor": 0, "bitxor": 0}
    starts |= {"min": high, "minimum": high, "fmin": math.nan if dtype.is_float else high}
    starts |= {"max": low, "maximum": low, "fmax": math.nan if dtype.is_float else low}
    return Const(starts[op], dtype)


@frozen
class Reference:
    """One access of a statement.

    It happens only in instances that meet `when`. If it is `certain` it happens in all of those;
    otherwise the data decide.
    """

    access: Access
    path: Path
    writes: bool
    when: Condition
    certain: bool

    @property
    def exact(self) -> bool:
        """Whether the cells that it touches are known without the data."""
        return self.certain and not self.access.lookups

    @property
    def is_sure_read(self) -> bool:
        """Whether every instance reads it, whatever the data."""
        return self.certain and self.when == TRUE and not self.writes


@frozen
class Update:
    """A statement of the form `x = x op term`. A subtraction counts as `add`."""

    op: str
    old: Path


@frozen
class Statement:
    """`if guard: target = value`, for each value of `iterators` that meets `domain`.

    Affine conditions belong in the domain; `guard` is what depends on data. `discards` says that
    whenever the guard fails, what the target holds is never used again.

    Instances that do not meet `needed` are *spare*: they run, but what they write is never used,
    so it does not matter what they read.

    `if x > m: m = x` has the value `max(m, x)`, so that it is an update, and is stored only
    `if_changed`.

    One that `is_masked` has its guard only to spare a store that would change nothing.

    `name` is only a key. A statement that a step makes from another, as a part or a copy of it, has
    that one's name last among its `ancestors`.
    """

    name: str
    iterators: tuple[str, ...]
    domain: Condition
    target: Access
    value: Expr
    place: Place
    guard: Expr | None = None
    discards: bool = False
    needed: Condition = TRUE
    if_changed: bool = False
    # None for one that a step has added.
    series: Series | None = None
    ancestors: tuple[str, ...] = ()
    purpose: Purpose = Purpose.VALUE
    is_masked: bool = False
    # The user lets this update trade places with others of its kind, whatever `fp` says.
    reorders: bool = False

    @property
    def label(self) -> str:
        """The name by which users know it."""
        return self.ancestors[0] if self.ancestors else self.name

    @property
    def is_auxiliary(self) -> bool:
        return self.purpose is not Purpose.VALUE

    def part(self, number: int) -> Statement:
        """A statement of its own that does the work of this one, for a step to narrow or move."""
        return self._descendant(number, self.purpose)

    def auxiliary(self, purpose: Purpose) -> Statement:
        return self._descendant(purpose.value, purpose)

    def _descendant(self, key: int | str, purpose: Purpose) -> Statement:
        ancestors = (*self.ancestors, self.name)
        return replace(self, name=f"{self.name}.{key}", ancestors=ancestors, purpose=purpose)

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        """Its reads, then its write.

        A write that may not happen, or whose cell depends on data, also reads the old contents.
        """
        found: list[Reference] = []
        when, certain = TRUE, True
        if self.guard is not None:
            found += _reads(self.guard, ("guard",), TRUE, True)
            when, certain = outcomes(self.guard)[0], False
        found += _reads(self.value, ("value",), when, certain)
        for number, lookup in enumerate(self.target.lookups):
            found += _reads(lookup, ("target", number), when, certain)
        if self.target.lookups or not (certain or self.discards):
            found.append(Reference(self.target, ("kept",), False, when, False))
        certain &= not self.if_changed
        return (*found, Reference(self.target, ("target",), True, when, certain))

    @cached_property
    def stores_when(self) -> Expr | None:
        """The test on data under which an instance stores, unless all of them do."""
        match self.value:
            case Call("min" | "max" as op, (old, new)) if self.if_changed:
                wins = Call("lt" if op == "min" else "gt", (new, old), bool_)
                return wins if self.guard is None else logical_and(self.guard, wins)
        return self.guard

    @cached_property
    def arrays(self) -> frozenset[str]:
        return frozenset(reference.access.array for reference in self.references)

    @cached_property
    def names(self) -> frozenset[str]:
        """The iterators, sizes and lookups that it mentions."""
        parts = filter(None, (self.guard, self.value, self.target))
        return self.domain.names.union(*map(names_in, parts))

    @cached_property
    def update(self) -> Update | None:
        """How it accumulates into its target, if it does."""
        if not isinstance(self.value, Call):
            return None
        op = "add" if self.value.op == "sub" else self.value.op
        path = _path_to_old(self.value, op, self.target) if op in REDUCTION_OPS else None
        return None if path is None else Update(op, ("value", *path))

    @cached_property
    def has_no_ties(self) -> bool:
        """Whether it takes a minimum or maximum of terms that are never `-0.0`. Equal ones then
        have the same bits, so their order does not show."""
        match self.value:
            case Call("min" | "max" | "minimum" | "maximum", (old, term)) if old == self.target:
                return self.target.dtype.is_float and _is_unsigned(term)
        return False

    @property
    def overwrites(self) -> bool:
        """Whether each instance's cell is sure to be stored to, whatever the data.

        A target that is discarded and that outlives the call is stored to by a later statement.
        """
        sure = self.guard is None or self.discards
        return sure and not (self.target.lookups or self.if_changed)

    def accumulates(self, reference: Reference) -> bool:
        """Whether `reference` is the running value of an update, rather than an operand."""
        return self.update is not None and reference.path in (
            self.update.old,
            ("kept",),
            ("target",),
        )

    def rewritten(self, change: Callable[[Expr], Expr]) -> Statement:
        """With `change` applied to every subexpression, the target included."""
        target = rewrite(self.target, change)
        assert isinstance(target, Access)
        guard = None if self.guard is None else rewrite(self.guard, change)
        return replace(self, target=target, value=rewrite(self.value, change), guard=guard)

    def substituted(self, values: Substitution) -> Statement:
        """With names in its expressions replaced by affine functions."""
        return self.rewritten(substitution(values))


def _is_unsigned(value: Expr) -> bool:
    """Whether a real is `0.0`, positive or a NaN."""
    match value:
        case Call("abs" | "square" | "complex.abs" | "numpy.abs" | "numpy.fused_abs"):
            return True
        case Call("mul", (left, right)):
            return left == right
        case Call("add" | "sqrt", args):
            return all(map(_is_unsigned, args))
        case Cast(inner):
            return inner.dtype.is_float and _is_unsigned(inner)
    return False


def _path_to_old(expr: Expr, op: str, target: Expr) -> tuple[int, ...] | None:
    """The way to `target` through a chain of `op`, as in `x + a - b`."""
    if expr == target:
        return ()
    if isinstance(expr, Call) and (expr.op == op or (op, expr.op) == ("add", "sub")):
        for number, part in enumerate(expr.args[:1] if expr.op == "sub" else expr.args):
            if (rest := _path_to_old(part, op, target)) is not None:
                return number, *rest
    return None


def unwidened(target: Access, value: Expr) -> Expr:
    """`value` as an update in the target's own type, if it is one that C does in a wider integer.

    Cutting off high bits commutes with wrapping arithmetic, so `s = i16(i32(s) + e)` is a sum.
    """
    if not (isinstance(value, Cast) and isinstance(wide := value.value, Call)):
        return value
    dtype, op = target.dtype, "add" if wide.op == "sub" else wide.op
    modular = dtype.is_integer and wide.dtype.is_integer and wide.dtype.bits >= dtype.bits
    path = _path_to_old(wide, op, Cast(target, wide.dtype)) if op in _MODULAR_OPS else None
    if not modular or path is None:
        return value

    def narrow(expr: Expr, rest: tuple[int, ...]) -> Expr:
        if not rest:
            return target
        assert isinstance(expr, Call)
        args = enumerate(expr.args)
        parts = (narrow(arg, rest[1:]) if n == rest[0] else Cast(arg, dtype) for n, arg in args)
        return Call(expr.op, tuple(parts), dtype)

    return narrow(wide, path)


def outcomes(test: Expr) -> tuple[Condition, Condition]:
    """Where `test` can be true, and where it can be false."""
    match test:
        case Holds(condition):
            return condition, ~condition
        case Const(value):
            return (TRUE, FALSE) if value else (FALSE, TRUE)
        case Call("not", (inner,)):
            true, false = outcomes(inner)
            return false, true
        case Select(condition, then, otherwise):
            (yes, no), first, second = outcomes(condition), outcomes(then), outcomes(otherwise)
            return _either(yes & first[0], no & second[0]), _either(yes & first[1], no & second[1])
    return TRUE, TRUE


def _either(left: Condition, right: Condition) -> Condition:
    return TRUE if left == ~right else left | right


def reads_in(expr: Expr) -> Iterator[Reference]:
    return _reads(expr, (), TRUE, True)


def _reads(expr: Expr, path: Path, when: Condition, certain: bool) -> Iterator[Reference]:
    if isinstance(expr, Select):
        yes, no = outcomes(expr.condition)
        known = certain and isinstance(expr.condition, Holds)
        yield from _reads(expr.condition, (*path, 0), when, certain)
        yield from _reads(expr.then, (*path, 1), when & yes, known)
        yield from _reads(expr.otherwise, (*path, 2), when & no, known)
        return
    for number, part in enumerate(operands(expr)):
        yield from _reads(part, (*path, number), when, certain)
    if isinstance(expr, Access):
        yield Reference(expr, path, False, when, certain)
