"""A whole kernel: its sizes, its storage, its statements and their order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, replace
from typing import Literal

from loopwright.ir.affine import TRUE, Affine, Condition, all_of, var
from loopwright.ir.choice import When
from loopwright.ir.errors import Place
from loopwright.ir.expr import Expr
from loopwright.ir.frozen import cached_property, frozen
from loopwright.ir.returned import Returned
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Body, Leaf, Node, named, names_of
from loopwright.ir.types import DType

_TABLES = (
    "variables",
    "array",
    "statement",
    "written",
    "has_controls",
    "facts",
    "frame",
    "labelled",
    "users",
)


@frozen
class Extent:
    """The length of one dimension of an argument."""

    array: str
    dimension: int


@frozen
class Size:
    """An integer that stays the same throughout a call.

    With no `value` it is a parameter. An expression is i64, over earlier sizes and arguments that
    the kernel never writes; that is how a product of sizes becomes affine.
    """

    name: str
    value: Extent | Expr | None = None

    @property
    def spelled(self) -> str:
        """An extent that the user never named is shown as they would write it."""
        match self.value:
            case Extent(array, dimension) if self.name == f"{array}_{dimension}":
                return f"{array}.shape[{dimension}]"
        return self.name


@frozen
class Raises:
    """The exception in which a call ends."""

    error: type[Exception]
    message: str


@frozen
class Array:
    """Storage, in row-major order. A scalar has an empty shape.

    An `argument` belongs to the caller; a scalar one is passed by value unless it is written.
    A `result` is allocated for the call and returned; a `local` is gone when the call ends.
    Extents are functions of sizes, and one below zero counts as zero. Only the first extent of an
    argument may be None, for unknown.
    """

    name: str
    dtype: DType
    shape: tuple[Affine | None, ...]
    role: Literal["argument", "result", "local"]
    memory: Literal["stack", "heap"] | None = None
    # The dimensions that users see as one with the next. Row-major, that changes no address.
    joined: frozenset[int] = frozenset()
    # Cleared before its first use. No proof relies on this: it keeps subnormal garbage, which is
    # slow, out of spare lanes.
    zeroed: bool = False
    # The length of a flat Python argument that is seen as rows, of which the last may be partial.
    length: Affine | None = None
    # A scalar that holds the flag of an exit, or a bound from data: see `ir/control.py`.
    is_control: bool = False
    # What a store to it raises, in the place of IndexError. The check of such a store always fails.
    raises: Raises | None = None
    # The local of whose cells it records which have been stored to: see `verify/masks.py`.
    mask_of: str | None = None
    # In generated code, the array of which each iteration of a loop has this as its own.
    private_of: str | None = None

    @property
    def passed_shape(self) -> tuple[Affine, ...]:
        """The shape that the caller sees."""
        return self.extents if self.length is None else (self.length,)

    @property
    def extents(self) -> tuple[Affine, ...]:
        """The shape of an array whose every extent is known."""
        known = tuple(extent for extent in self.shape if extent is not None)
        assert len(known) == len(self.shape)
        return known

    def contains(self, indices: tuple[Affine, ...]) -> Condition:
        """The condition that `indices` lie within the extents that are known."""
        pairs = zip(indices, self.shape, strict=True)
        return all_of((at >= 0) & (at < extent) for at, extent in pairs if extent is not None)


@frozen
class Requirement:
    """A part of the precondition, and the built-in error that a call which breaks it raises."""

    condition: Condition
    error: type[Exception]
    message: str
    place: Place


@frozen
class Version:
    when: When
    program: Program
    # It has no steps.
    is_source: bool


@frozen
class Program:
    """Sizes, arrays and each statement's iterators share one name space.

    `parameters` are the arguments and the valueless sizes in the order of the call. `returns`
    names results or array arguments: one name for a bare value, a tuple for a tuple.

    `precondition` is a condition on sizes. In Python it holds exactly when every access without a
    `check` is in bounds, and a call that breaks it raises IndexError. In C it is what the front end
    assumed, and the original loops run where it fails.
    """

    name: str
    language: Literal["python", "c"]
    place: Place
    parameters: tuple[str, ...]
    sizes: tuple[Size, ...]
    arrays: tuple[Array, ...]
    # Every step makes a program that is a memo key, and the body tells nearly all of them apart.
    statements: tuple[Statement, ...] = field(hash=False)
    body: Body
    returns: str | tuple[str, ...] | None = None
    precondition: Condition = TRUE
    requirements: tuple[Requirement, ...] = field(default=(), hash=False)
    # The user's other names for functions of sizes, such as `m` after `m = len(a) - 1`.
    aliases: tuple[tuple[str, Affine], ...] = ()
    returned: Returned = field(default=Returned(), hash=False)
    # Other schedules of the same source. The first whose sizes a call has runs in this one's place.
    versions: tuple[Version, ...] = field(default=(), hash=False)

    @cached_property
    def array(self) -> dict[str, Array]:
        return {array.name: array for array in self.arrays}

    @cached_property
    def statement(self) -> dict[str, Statement]:
        return {statement.name: statement for statement in self.statements}

    @cached_property
    def written(self) -> frozenset[str]:
        return frozenset(statement.target.array for statement in self.statements)

    @cached_property
    def has_controls(self) -> bool:
        return any(array.is_control for array in self.arrays)

    @cached_property
    def facts(self) -> Condition:
        """What holds of the sizes in any call: no array has a negative length."""
        return all_of(var(size.name) >= 0 for size in self.sizes if isinstance(size.value, Extent))

    @cached_property
    def frame(self) -> Program:
        """Its sizes and what is known of them, which no step changes."""
        return replace(self, arrays=(), statements=(), body=())

    @cached_property
    def labelled(self) -> dict[str, list[str]]:
        """By label, the names of the statements that have it."""
        found: dict[str, list[str]] = {}
        for statement in self.statements:
            found.setdefault(statement.label, []).append(statement.name)
        return found

    @cached_property
    def users(self) -> dict[str, set[str]]:
        """By array, the names of the statements that read or write it."""
        found: dict[str, set[str]] = {name: set() for name in self.array}
        for statement in self.statements:
            for name in statement.arrays:
                found.setdefault(name, set()).add(statement.name)
        return found

    @property
    def variants(self) -> tuple[Program, ...]:
        """The programs of its versions, and last itself without them."""
        main = replace(self, versions=()) if self.versions else self
        return (*(each.program for each in self.versions), main)

    def map_variants(self, change: Callable[[Program], Program]) -> Program:
        versions = tuple(replace(each, program=change(each.program)) for each in self.versions)
        return replace(change(self.variants[-1]), versions=versions)

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names of its arrays, sizes and iterators."""
        iterators = (each.iterators for each in self.statements)
        return frozenset((*self.array, *(size.name for size in self.sizes))).union(*iterators)

    @cached_property
    def node_names(self) -> frozenset[str]:
        return names_of(self.body)

    def named(self, names: frozenset[str]) -> tuple[tuple[Address, Node], ...]:
        """As `tree.named`. A step asks again and again, and each search passes every nest."""
        if names not in self._named:
            self._named[names] = tuple(named(self.body, names))
        return self._named[names]

    @cached_property
    def _named(self) -> dict[frozenset[str], tuple[tuple[Address, Node], ...]]:
        return {}

    def with_body(self, body: Body) -> Program:
        """It shares the tables above, which in a large kernel cost more than a step does."""
        changed = replace(self, body=body)
        for table in _TABLES:
            vars(changed)[table] = getattr(self, table)
        return changed

    def masks_of(self, local: str) -> tuple[str, ...]:
        return tuple(array.name for array in self.arrays if array.mask_of == local)

    def instances(self, leaf: Leaf) -> Condition:
        return self.statement[leaf.statement].domain & leaf.filter
