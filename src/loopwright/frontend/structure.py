"""Structured code: what both front ends produce, and `lower` turns into a program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from loopwright.ir.affine import Affine, Condition
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Expr
from loopwright.ir.tree import Axis


@dataclass(frozen=True)
class Assign:
    """`value` has the target's type. One that the user did not write is not `numbered`.

    `if_changed` is as in `Statement`.
    """

    target: Access
    value: Expr
    place: Place
    numbered: bool = True
    if_changed: bool = field(default=False, kw_only=True)
    # The letter in its name, if it is not `numbered`.
    series: str = field(default="T", kw_only=True)


@dataclass(frozen=True)
class Branch:
    """`test` is boolean, and is evaluated once. Its `Holds` parts go into domains."""

    test: Expr
    then: Code
    otherwise: Code
    place: Place


@dataclass(frozen=True)
class Repeat:
    """`iterator` starts at `start` and moves by `step` while `running` holds.

    Once `running` fails it must fail for all later values. `name` is what the user calls the loop,
    and `iterator` differs from every size, array and enclosing iterator.
    """

    name: str
    iterator: str
    start: Affine
    step: int
    running: Condition
    body: Code
    place: Place
    axis: Axis | None = None


Code: TypeAlias = tuple[Assign | Branch | Repeat, ...]


def items(code: Code) -> Iterator[Assign | Branch | Repeat]:
    """All of them, in source order."""
    for item in code:
        yield item
        if not isinstance(item, Assign):
            yield from items(item.body if isinstance(item, Repeat) else item.then + item.otherwise)


def expressions(item: Assign | Branch | Repeat) -> tuple[Expr, ...]:
    """Its own, without those of the code inside it."""
    if isinstance(item, Assign):
        return item.target, item.value
    return (item.test,) if isinstance(item, Branch) else ()
