"""What a variable holds at one point of a function."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

from loopwright.frontend.python.cells import NumberState
from loopwright.frontend.python.values import (
    Function,
    GrowingList,
    Items,
    Maybe,
    Static,
    Tensor,
    describe,
)
from loopwright.ir.affine import FALSE, Condition


@dataclass(frozen=True)
class CompoundState:
    """A tuple, list, slice, range or masked array. Its parts are the variables `x[0]`, `x[1]`..."""

    kind: type[Any]
    count: int
    # For an iterator, the loops in whose every iteration it is new. Others would use it again.
    made_in: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Unusable:
    """What a variable holds cannot be expressed, which only matters if it is read.

    Then the `findings` ask the next pass for what may mend it.
    """

    reason: str
    findings: tuple[tuple[Hashable, ...], ...] = ()


@dataclass(frozen=True)
class UnstoredArray:
    """An array that needs more care if it is read, which the `findings` ask of the next pass."""

    findings: tuple[tuple[Hashable, ...], ...]
    tensor: Tensor


State: TypeAlias = (
    NumberState
    | Tensor
    | Items
    | Static
    | Function
    | GrowingList
    | CompoundState
    | Unusable
    | UnstoredArray
)


@dataclass(frozen=True)
class Binding:
    state: State
    # Where the variable may not have been assigned.
    unbound: Condition = FALSE


Variables: TypeAlias = dict[str, Binding]


def provisional(state: Tensor | UnstoredArray) -> UnstoredArray:
    """An array with what it takes to have it in memory."""
    if isinstance(state, UnstoredArray):
        return state
    return UnstoredArray(() if state.origin is None else (("stored", state.origin),), state)


def are_alike(first: State, second: State) -> bool:
    """Whether they are sequences of one length, which one variable can hold by turns."""
    is_sequence = isinstance(first, CompoundState) and issubclass(first.kind, tuple)
    return is_sequence and sort_of(first) == sort_of(second)


def sort_of(state: State) -> str:
    match state:
        case NumberState():
            return "a number"
        case CompoundState(kind) if kind is Maybe:
            return "a number or None"
        case CompoundState(kind, count) if issubclass(kind, tuple):
            return f"a sequence of {count}"
        case CompoundState(kind) if kind is Items:
            return "a range"
        case CompoundState():
            return "a slice or a masked array"
        case UnstoredArray(_, tensor):
            return describe(tensor)
        case Unusable():
            return "one of several things"
    return describe(state)
