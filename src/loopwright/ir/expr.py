"""Typed, pure expressions. Front ends make every conversion an explicit `Cast`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import field, replace
from typing import Any, TypeAlias

from loopwright.ir.affine import TRUE, Affine, Condition, Substitution
from loopwright.ir.frozen import frozen
from loopwright.ir.types import DType, bool_, i64

_PYTHON_TYPES = {"bool": bool, "int": int, "uint": int, "float": float, "complex": complex}


@frozen
class Const:
    # Python's bool, int, float or complex, whichever is the kind of `dtype`.
    value: Any = field(compare=False)
    dtype: DType
    # Compared as text, so that 0.0 differs from -0.0 and NaN equals itself.
    text: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", _PYTHON_TYPES[self.dtype.kind](self.value))
        object.__setattr__(self, "text", repr(self.value))


@frozen
class Index:
    """An affine function of iterators and sizes, used as a value."""

    value: Affine

    @property
    def dtype(self) -> DType:
        return i64


@frozen
class Holds:
    """An affine condition on iterators and sizes, used as a value."""

    condition: Condition

    @property
    def dtype(self) -> DType:
        return bool_


@frozen
class Access:
    """One cell of an array; a scalar is an array with no indices.

    A subscript that is not affine is a *lookup*: an i64 expression whose value the indices name
    by `lookup_name(k)`. So `a[i, col[i]]` has the indices `(i, ?0)` and the lookups `(col[i],)`,
    and a change of layout rewrites every kind of access alike.

    `check` is tested as the access runs. Where it fails, nothing is touched and the call ends in
    IndexError. It is TRUE in C kernels, and where the precondition covers the access.
    """

    array: str
    dtype: DType
    indices: tuple[Affine, ...] = ()
    lookups: tuple[Expr, ...] = ()
    check: Condition = TRUE

    @property
    def is_static(self) -> bool:
        """Whether the data decide nothing of which cell it is, and it cannot fail."""
        return not self.lookups and self.check == TRUE


@frozen
class Cast:
    value: Expr
    dtype: DType


@frozen
class Call:
    """An operator or function of the intrinsic registry. Every argument is evaluated."""

    op: str
    args: tuple[Expr, ...]
    dtype: DType


@frozen
class Select:
    """Evaluates only the arm that it picks. `and` and `or` are written with it."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def dtype(self) -> DType:
        return self.then.dtype


Expr: TypeAlias = Const | Index | Holds | Access | Cast | Call | Select


def lookup_name(number: int) -> str:
    return f"?{number}"


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else Cast(value, dtype)


def logical_not(value: Expr) -> Expr:
    match value:
        case Holds(condition):
            return Holds(~condition)
        case Call("not", (inner,)):
            return inner
    return Call("not", (value,), bool_)


def logical_and(left: Expr, right: Expr) -> Expr:
    if isinstance(left, Holds) and isinstance(right, Holds):
        return Holds(left.condition & right.condition)
    return Select(left, right, Const(False, bool_))


def logical_or(left: Expr, right: Expr) -> Expr:
    if isinstance(left, Holds) and isinstance(right, Holds):
        return Holds(left.condition | right.condition)
    return Select(left, Const(True, bool_), right)


def operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Access():
            return expr.lookups
        case Cast(value):
            return (value,)
        case Call(_, args):
            return args
        case Select(condition, then, otherwise):
            return condition, then, otherwise
    return ()


def with_operands(expr: Expr, parts: tuple[Expr, ...]) -> Expr:
    match expr:
        case Access():
            return replace(expr, lookups=parts)
        case Cast():
            return Cast(parts[0], expr.dtype)
        case Call():
            return Call(expr.op, parts, expr.dtype)
        case Select():
            return Select(*parts)
    return expr


def walk(expr: Expr) -> Iterator[Expr]:
    """Every subexpression, outermost first."""
    waiting = [expr]
    while waiting:
        yield (part := waiting.pop())
        waiting += reversed(operands(part))


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to every subexpression, innermost first."""
    parts = operands(expr)
    changed = tuple(rewrite(part, change) for part in parts)
    return change(expr if changed == parts else with_operands(expr, changed))


def substitute(expr: Expr, values: Substitution) -> Expr:
    """Replace iterators or sizes by affine functions."""
    return rewrite(expr, substitution(values))


def substitution(values: Substitution) -> Callable[[Expr], Expr]:
    def change(part: Expr) -> Expr:
        match part:
            case Index(value):
                return Index(value.substitute(values))
            case Holds(condition):
                return Holds(condition.substitute(values))
            case Access():
                indices = tuple(index.substitute(values) for index in part.indices)
                return replace(part, indices=indices, check=part.check.substitute(values))
        return part

    return change


def arrays_read(*exprs: Expr) -> frozenset[str]:
    return frozenset(part.array for e in exprs for part in walk(e) if isinstance(part, Access))


def names_in(expr: Expr) -> frozenset[str]:
    """The iterators and sizes on which its value depends."""
    found: set[str] = set()
    for part in walk(expr):
        match part:
            case Index(value):
                found |= value.names
            case Holds(condition):
                found |= condition.names
            case Access():
                found.update(*(index.names for index in part.indices))
    return frozenset(found)
