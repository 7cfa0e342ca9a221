"""What a Python expression stands for while its function is being translated."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from typing import Any, ClassVar, TypeAlias

from loopwright.frontend.python.layouts import Layout, new_layout
from loopwright.ir.affine import Affine, Substitution, affine, var
from loopwright.ir.complex import as_part
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, Const, Expr, Index, Select, substitute, walk
from loopwright.ir.frozen import frozen
from loopwright.ir.returned import axis_name as axis_name
from loopwright.ir.tree import Axis
from loopwright.ir.types import DType, bool_, i64

Shape: TypeAlias = tuple[Affine, ...]


class Weak(Enum):
    """A subclass, such as an `IntEnum`, is weak among Python's numbers, but not to NumPy."""

    SUBCLASS = auto()


Weakness: TypeAlias = bool | Weak


def weakness(number: complex) -> Weakness:
    return True if type(number) in (bool, int, float, complex) else Weak.SUBCLASS


@frozen
class Cell(Access):
    """A read of a scalar variable. `known` is the same value in terms of no variable."""

    known: Expr | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Scalar:
    """A number of one type. A `weak` one is Python's own, and takes the type of what it meets.

    `copies` hold it already converted to other types, and the types that it `fits` hold it exactly.
    """

    expr: Expr
    weak: Weakness = False
    copies: tuple[Expr, ...] = ()
    fits: frozenset[DType] = frozenset()
    # In NumPy it is an array with no dimensions, which `+=` would change in place; or it stands for
    # each element of an array.
    boxed: bool = False

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def adapts(self) -> bool:
        """Whether NumPy gives it the type of the other operand."""
        return self.weak is True


@dataclass(frozen=True)
class Either:
    """A number whose type is only known as the kernel runs."""

    test: Expr
    then: Number
    otherwise: Number


@dataclass(frozen=True)
class Tensor:
    """An array, as the `element` at the indices `axis(0)`, `axis(1)`, ...

    A `view` is memory that can be written: its element is an access, the real or imaginary part
    of one, or a choice between such.
    Any other is computed where it is used, and `origin` identifies the assignment that named it.
    A length below zero counts as zero.
    """

    shape: Shape
    element: Expr
    view: bool = False
    origin: Hashable | None = None
    # How NumPy would have it in memory, if that may not be row-major.
    layout: Layout | None = field(default=None, compare=False)

    @property
    def dtype(self) -> DType:
        return self.element.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def at(self, indices: Sequence[Affine]) -> Expr:
        moved = {axis_name(k): at for k, at in enumerate(indices) if at != axis(k)}
        return substitute(self.element, moved) if moved else self.element

    def substituted(self, values: Substitution) -> Tensor:
        shape = tuple(length.substitute(values) for length in self.shape)
        return replace(self, shape=shape, element=substitute(self.element, values))

    def mapped(self, shape: Sequence[Affine], indices: Sequence[Affine]) -> Tensor:
        """The array of `shape` that shows this one's cells at `indices`."""
        layout = self.laid_out.mapped(len(shape), indices) if shape else None
        return Tensor(tuple(shape), self.at(indices), self.view, self.origin, layout)

    @property
    def laid_out(self) -> Layout:
        return self.layout or new_layout(self.ndim)

    def like(self, *models: Tensor, joined: bool = False) -> Tensor:
        """The same values in a new array, whose axes lie as those of `models` do."""
        layouts = (each.laid_out for each in models if each.ndim == self.ndim)
        return replace(self, layout=new_layout(self.ndim, layouts, joined=joined))


@dataclass(frozen=True)
class Narrowed:
    """The origin of an array that only converts wider totals, which is cheap at any use."""

    site: Hashable


@dataclass(frozen=True)
class Masked:
    """`values[mask]`, whose length depends on the data."""

    values: Tensor
    mask: Tensor
    # The variable that holds it.
    origin: Hashable | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Items:
    """What a loop runs over: `item(i)` for each `i` in `range(start, stop, step)`."""

    start: Affine
    stop: Affine
    step: int
    item: Callable[[Affine], Value]
    axis: Axis | None = None
    # An iterator is used up by the first loop over it; a range is not.
    reusable: bool = False

    @property
    def count(self) -> Affine:
        """How many items there are, or a number below zero for none."""
        return -((self.start - self.stop) // self.step)

    @property
    def last(self) -> Affine:
        return self.start + (self.count - 1) * self.step


def indices(at: Shape) -> Value:
    return tuple(map(integer, at))


@dataclass(frozen=True)
class Grid:
    """An iterator with an `item` for every index of `shape`, which becomes a nest of loops."""

    shape: Shape
    item: Callable[[Shape], Value] = indices


@dataclass(frozen=True)
class Slice:
    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object that is known during translation: None, a module, a function, a type."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


@dataclass(frozen=True)
class Function:
    """A callable that exists only during translation.

    A method holds its `receiver`, which `call` takes before the arguments.
    """

    call: Callable[..., Value]
    receiver: tuple[Value, ...] = ()


class List(tuple["Value", ...]):
    """A list. As a subscript it is one array of indices. `lists.py` has the changes to one."""


@dataclass(frozen=True)
class GrowingList:
    """A list in memory, as `growing.py` keeps it. Its `site` is where it was made."""

    site: Hashable
    count: Access
    columns: tuple[Tensor, ...]
    has_tuples: bool


class ListOrTuple(tuple["Value", ...]):
    """A list on some paths and a tuple on others, which serves wherever the two mean the same."""


class Unrolled(tuple["Value", ...]):
    """The items of an iterator over tuples, which its first use uses up."""


class Record(tuple["Value", ...]):
    """A named tuple that the kernel makes. Each class of those has a subclass of this."""

    named: ClassVar[Any]


@cache
def record_kind(named: type) -> type[Record]:
    return type(named.__name__, (Record,), {"named": named})


def is_named_tuple(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


class Maybe(tuple["Value", ...]):
    """A number or None: whether it is None, and then the number. It is only ever assigned,
    returned, or tested with `is`. `maybes.py` has the other uses."""

    @staticmethod
    def of(value: Value, like: Scalar) -> Value:
        """`value` as one, if it is a number or None. For None it has a zero `like` that number."""
        if value != NONE and not isinstance(value, Scalar | Either):
            return value
        zero = Scalar(Const(0, like.dtype), like.weak)
        flag = Scalar(Const(value == NONE, bool_), weak=True)
        return Maybe((flag, zero if value == NONE else value))


def joined_kind(
    first: type[tuple[Value, ...]], second: type[tuple[Value, ...]]
) -> type[tuple[Value, ...]]:
    """The kind of sequence that allows only what both of these allow."""
    return first if first is second else Unrolled if Unrolled in (first, second) else ListOrTuple


Number: TypeAlias = Scalar | Either
Value: TypeAlias = (
    Number
    | Tensor
    | Masked
    | Items
    | Grid
    | Slice
    | Static
    | Function
    | GrowingList
    | tuple["Value", ...]
)


class Unbound:
    """Is passed for a variable that has no value, or none that can be passed."""


NONE = Static(None)
UNBOUND = Unbound()


def axis(number: int) -> Affine:
    return var(axis_name(number))


def axes(count: int) -> Shape:
    return tuple(map(axis, range(count)))


def integer(value: Affine | int) -> Scalar:
    """A Python `int`."""
    value = affine(value)
    return Scalar(Const(value.constant, i64) if value.is_constant else Index(value), weak=True)


def leaves(number: Number) -> Iterator[Scalar]:
    if isinstance(number, Scalar):
        yield number
    else:
        yield from leaves(number.then)
        yield from leaves(number.otherwise)


def arms(view: Expr) -> Iterator[Access]:
    """The accesses among which the element of a view chooses."""
    if isinstance(view, Select):
        yield from arms(view.then)
        yield from arms(view.otherwise)
    elif isinstance(view, Access):
        yield view
    elif taken := as_part(view):
        yield from arms(taken[0])


def expressions(value: Value) -> Iterator[Expr]:
    match value:
        case Scalar(expr, _, copies):
            yield from (expr, *copies)
        case Either(test, then, otherwise):
            yield from (test, *expressions((then, otherwise)))
        case Tensor():
            yield value.element
        case Masked(values, mask):
            yield from (values.element, mask.element)
        case Slice(start, stop, step):
            yield from expressions((start, stop, step))
        case Function(receiver=receiver):
            yield from expressions(receiver)
        case tuple():
            for part in value:
                yield from expressions(part)


def arrays_in(*exprs: Expr) -> set[str]:
    return {part.array for expr in exprs for part in walk(expr) if isinstance(part, Access)}


def boxed(value: Value) -> Value:
    """`value` as NumPy gives it where the result is always an array."""
    if isinstance(value, Either):
        return Either(value.test, as_number(boxed(value.then)), as_number(boxed(value.otherwise)))
    return replace(value, boxed=True) if isinstance(value, Scalar) else value


def members(value: Value) -> Iterator[Value]:
    """`value`, or what it holds at any depth if it is a tuple or a list."""
    if isinstance(value, tuple):
        for part in value:
            yield from members(part)
    else:
        yield value


def has_array(value: Value) -> bool:
    return any(isinstance(part, Tensor) for part in members(value))


def describe(value: Value) -> str:
    match value:
        case Scalar():
            return f"a number of type {value.dtype}"
        case Either():
            return "a number"
        case Tensor():
            return f"a {value.ndim}-dimensional array of {value.dtype}"
        case Masked():
            return "a selection by a boolean mask"
        case Items():
            return "a range" if value.reusable else "an iterator"
        case Unrolled() | Grid():
            return "an iterator"
        case GrowingList():
            return "a list that changes its length"
        case ListOrTuple():
            return "a list on one path and a tuple on another"
        case Maybe():
            return "a number or None"
        case Static(None):
            return "None"
        case Static(constant):
            return f"a Python {type(constant).__name__}"
    return f"a {type(value).__name__.lower()}"


def as_number(value: Value) -> Number:
    if not isinstance(value, Scalar | Either):
        raise SourceError(f"a number is needed here, not {describe(value)}")
    return value


def as_tuple(value: Value) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,)


def subscripts(index: Value) -> tuple[Value, ...]:
    """`a[i, j]` has two, and `a[[i, j]]` has one."""
    return (index,) if is_list(index) else as_tuple(index)


def is_list(value: Value) -> bool:
    """Ask only where a list and a tuple mean different things."""
    if isinstance(value, ListOrTuple | Unrolled):
        raise SourceError(f"this is {describe(value)}; say what is meant with `tuple` or `list`")
    return isinstance(value, List)
