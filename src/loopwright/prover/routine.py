"""A whole function, as assignments with affine domains, and what its threads may do at once."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal

from loopwright.ir.affine import TRUE, Affine, Condition
from loopwright.ir.errors import Place
from loopwright.ir.expr import Call, Expr, Holds, Select
from loopwright.ir.frozen import cached_property
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address
from loopwright.ir.types import DType, bool_

RETURNED = "$returned"
# Takes the values that are computed and dropped, since computing them may still be out of bounds.
UNUSED = "$unused"
# A number beyond the length of any loop that the data end, and an array that such loops read.
ENDLESS, GOING = "(endless)", "$going"
GLOBAL = "::"


def shown(name: str) -> str:
    """The user's name for an array or a size."""
    return "the result" if name == RETURNED else name.removeprefix(GLOBAL).partition("#")[0]


@dataclass(frozen=True, eq=False)
class WorkShare:
    """A construct whose work a team divides. One thread runs all that has the same values of the
    first `depth` iterators. The construct itself stands in `outer` loops."""

    outer: int
    depth: int


@dataclass(frozen=True, eq=False)
class Action:
    """A statement whose iterators all count up, one for each loop round it.

    `address` numbers those loops and then the statement, all in the order of the text, with even
    numbers. `counters` has the user's loop variables. Actions with one `lock` never overlap in
    time. Threads may apply the instances of an `unordered` update in any order.
    """

    statement: Statement
    address: Address
    counters: tuple[tuple[str, Affine], ...] = ()
    lock: str | None = None
    unordered: bool = False
    share: WorkShare | None = None

    @property
    def place(self) -> Place:
        return self.statement.place

    @property
    def array(self) -> str:
        return self.statement.target.array


@dataclass(frozen=True, eq=False)
class Concurrency:
    """Code whose parts may run at once: the actions whose own number is in `numbers`.

    For `threads` and `lanes` those parts are the iterations of the loops at the `levels`, of which
    lanes join only those less than `reach` apart. `ivdep` is as lanes, for arrays alone. A `team`
    has no levels. Each of its threads runs all that is in no `WorkShare`, with `private` arrays of
    its own, and waits for the others at the `barriers`.
    """

    kind: Literal["threads", "lanes", "ivdep", "team"]
    levels: range
    numbers: range
    place: Place
    # The arrays of its `reduction` clauses.
    reduced: frozenset[str] = frozenset()
    reach: int | None = None
    # Threads are started only if this holds.
    when: Condition = TRUE
    private: frozenset[str] = frozenset()
    barriers: tuple[Action, ...] = ()

    def holds(self, action: Action) -> bool:
        return action.address[-1] in self.numbers and len(action.address) > self.levels.stop


class Need(Enum):
    NO_OVERFLOW = auto()
    ENDS = auto()
    LENGTH = auto()
    ALIGNED = auto()
    IN_SECTION = auto()
    RESTRICTED = auto()
    VALID_CALL = auto()
    NO_ABORT = auto()


@dataclass(frozen=True)
class Demand:
    """No value of `iterators` may meet `broken`, or the routine is not what the function does.

    If breaking it `is_undefined` behaviour whatever the data, an original may be taken to meet it.
    """

    need: Need
    iterators: tuple[str, ...]
    broken: Condition
    place: Place
    is_undefined: bool


@dataclass(frozen=True)
class Passed:
    """A parameter. An integer is a size, and any other is the array of this name."""

    name: str
    dtype: DType
    kind: Literal["size", "number", "pointer"]


@dataclass(eq=False)
class Routine:
    """The arrays that outlive the call have the role `argument`.

    A local has one more leading dimension, of unknown extent, for each loop round its declaration.
    """

    name: str
    place: Place
    parameters: list[Passed] = field(default_factory=list)
    result: DType | None = None
    arrays: dict[str, Array] = field(default_factory=dict)
    sizes: dict[str, DType] = field(default_factory=dict)
    # The sizes that are products of others, with their factors.
    products: dict[str, tuple[Affine, ...]] = field(default_factory=dict)
    # The sizes that bound no loop and enter no subscript, and so may well be large.
    unbounded: frozenset[str] = frozenset()
    # What holds of the sizes in any call.
    facts: Condition = TRUE
    actions: list[Action] = field(default_factory=list)
    concurrency: list[Concurrency] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)
    # Arrays that are reached through pointers, and so may be meant to run from a row into the next.
    flat: set[str] = field(default_factory=set)
    # Locals that may hold an earlier value, and not just garbage, where they seem to have none.
    stale: set[str] = field(default_factory=set)
    # Shared integers that threads assign. Only the stores are among the actions.
    ghosts: set[str] = field(default_factory=set)
    allocates: bool = False

    @cached_property
    def writers(self) -> dict[str, list[Action]]:
        found: dict[str, list[Action]] = {}
        for action in self.actions:
            found.setdefault(action.array, []).append(action)
        return found

    def outlives(self, array: str) -> bool:
        return array in self.arrays and self.arrays[array].role == "argument"


def null_flag(pointer: str) -> str:
    """The size that is 1 if a parameter is a null pointer, and else 0."""
    return f"!{pointer}"


def polarised(test: Expr) -> tuple[Expr, bool]:
    """Of a test and its negation, always the same one; and whether that is the test itself."""
    match test:
        case Call("not", (inner,)) if inner.dtype == bool_:
            found, is_same = polarised(inner)
            return found, not is_same
        case Call("ne", args):
            return Call("eq", args, bool_), False
        case Call("le" | "ge" as op, args) if not args[0].dtype.is_inexact:
            return Call("gt" if op == "le" else "lt", args, bool_), False
    return test, True


def factored(statement: Statement) -> Statement:
    """`s = t ? s + a : s - b` as the update `s += t ? a : -b`."""

    def term(arm: Expr) -> Expr | None:
        match arm:
            case Call("add" | "sub" as op, (old, added)) if old == statement.target:
                return added if op == "add" else Call("neg", (added,), added.dtype)
        return None

    match statement.value:
        case Select(test, then, otherwise) if not isinstance(test, Holds):
            if (one := term(then)) and (other := term(otherwise)):
                value = Call("add", (statement.target, Select(test, one, other)), then.dtype)
                return replace(statement, value=value)
    return statement
