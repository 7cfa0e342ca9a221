"""The types of C that are read, and the values that expressions have."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from loopwright.ir.affine import TRUE, Affine, Condition, var
from loopwright.ir.expr import Expr, substitute
from loopwright.ir.types import DType
from loopwright.prover.reading.integers import Strided

LANE = "$lane"


@dataclass(frozen=True)
class VectorType:
    dtype: DType
    lanes: int
    # In bytes.
    alignment: int


@dataclass(frozen=True)
class PointerType:
    target: Type
    is_restricted: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class RowType:
    """An array."""

    target: Type
    length: Strided | None


# None is `void`.
Type: TypeAlias = DType | VectorType | PointerType | RowType | None


@dataclass(eq=False)
class Holder:
    """A variable. Its value is in the reader's environment, unless it has a `home` in memory.

    `key` is the same in each reading of the function. `level` counts the concurrent constructs
    round its declaration, and `depth` the loops.
    """

    name: str
    type: Type
    key: object
    level: int
    depth: int
    home: Cursor | None = None
    # Stands for it in memory where threads that share it assign to it.
    ghost: Buffer | None = None


@dataclass(eq=False)
class Buffer:
    """An object in memory. `rows` has the extents of all dimensions but the first.

    It is made anew for each value of the iterators in `prefix`. The rows of one that is `inferred`
    come from its flat subscripts. One on the heap is there while `held` is 1.
    """

    name: str
    dtype: DType
    key: object
    rank: int
    rows: tuple[Affine, ...] = ()
    prefix: tuple[str, ...] = ()
    inferred: bool = False
    alignment: int = 0
    held: Holder | None = None
    is_out_of_scope: bool = False


@dataclass(frozen=True)
class Whole:
    """An integer that is `value` modulo its type's range; or, if it `is_exact`, just that."""

    value: Strided
    dtype: DType
    is_exact: bool = True


@dataclass(frozen=True)
class Truth:
    """The `int` that is 1 where the condition holds, and else 0."""

    condition: Condition


@dataclass(frozen=True)
class Vector:
    """Its lane numbered `LANE` is `value`."""

    value: Expr
    lanes: int

    def lane(self, at: Affine) -> Expr:
        return substitute(self.value, {LANE: at})

    def shifted(self, by: int, lanes: int) -> Vector:
        return Vector(self.lane(var(LANE) + by), lanes)


@dataclass(frozen=True)
class Cursor:
    """A pointer to a `target`. Each of its `indices` may have an i64 from data added to it.

    It `is_direct` if it was made from the declared array by subscripts alone.
    """

    buffer: Buffer
    target: Type
    indices: tuple[Strided, ...]
    lookups: tuple[Expr | None, ...]
    is_direct: bool = True
    # The `restrict` pointers, and the names in `reduction` clauses, that it is based on.
    bases: frozenset[Holder] = frozenset()


@dataclass(frozen=True)
class Fork:
    """One of two pointers."""

    condition: Condition
    then: Cursor | Fork
    otherwise: Cursor | Fork


@dataclass(frozen=True, eq=False)
class Fresh:
    """New memory that has no type yet. `mark` counts the actions before it."""

    size: Strided
    is_zeroed: bool
    alignment: int
    key: object
    mark: int


@dataclass(frozen=True, eq=False)
class Unknown:
    """What a variable holds when that is not tracked. Each loop has one for what it carries."""


Pointing: TypeAlias = Cursor | Fork
# None is a null pointer, or the value of what has the type `void`.
Value: TypeAlias = Whole | Truth | Expr | Vector | Pointing | Fresh | None


def cursors(pointer: Pointing, when: Condition = TRUE) -> Iterator[tuple[Condition, Cursor]]:
    if isinstance(pointer, Cursor):
        yield when, pointer
    else:
        yield from cursors(pointer.then, when & pointer.condition)
        yield from cursors(pointer.otherwise, when & ~pointer.condition)


def each_cursor(pointer: Pointing, change: Callable[[Cursor], Cursor]) -> Pointing:
    if isinstance(pointer, Cursor):
        return change(pointer)
    arms = (each_cursor(each, change) for each in (pointer.then, pointer.otherwise))
    return Fork(pointer.condition, *arms)


def target_of(pointer: Pointing) -> Type:
    return next(cursors(pointer))[1].target


def element_of(kind: Type) -> Type:
    while isinstance(kind, RowType):
        kind = kind.target
    return kind
