"""Structured code: what both front ends make, and what `normalise` turns into a program."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from loopwright.ir.affine import Affine, Condition, Substitution, var
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Expr, rewrite, substitution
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
class Let:
    """Names an i64 that comes from data. Up to the end of the code that it stands in, bounds,
    subscripts and conditions may mention `name` as they do a size. Extents of arrays may not."""

    name: str
    value: Expr
    place: Place


@dataclass(frozen=True)
class If:
    """`test` is boolean, and is evaluated once. Its `Holds` parts go into domains."""

    test: Expr
    then: Code
    otherwise: Code
    place: Place


@dataclass(frozen=True)
class For:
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

    @property
    def iterations(self) -> Condition:
        """The values that the iterator takes."""
        travelled = (var(self.iterator) - self.start) * (1 if self.step > 0 else -1)
        return (travelled >= 0) & (travelled % abs(self.step)).equals(0) & self.running


@dataclass(frozen=True)
class While:
    """Runs `body` as long as `test` holds before it, or until an `Exit` names `label`.

    `iterator` counts the iterations from zero, and the test may mention it too.
    """

    name: str
    iterator: str
    label: str
    test: Expr
    body: Code
    place: Place


@dataclass(frozen=True)
class Block:
    """Code that an `Exit` may leave. One round a loop is the target of `break`, one round its body
    that of `continue`, and one round a function's body that of `return`."""

    label: str
    body: Code
    place: Place


@dataclass(frozen=True)
class Exit:
    """Goes on after the innermost `Block` or `While` that has this label."""

    label: str
    place: Place


Item: TypeAlias = Assign | Let | If | For | While | Block | Exit
Code: TypeAlias = tuple[Item, ...]


def bodies(item: Item) -> tuple[Code, ...]:
    """The code directly inside it."""
    match item:
        case If(_, then, otherwise):
            return then, otherwise
        case For() | While() | Block():
            return (item.body,)
    return ()


def map_bodies(item: Item, change: Callable[[Code], Code]) -> Item:
    match item:
        case If(_, then, otherwise):
            return replace(item, then=change(then), otherwise=change(otherwise))
        case For() | While() | Block():
            return replace(item, body=change(item.body))
    return item


def items(code: Code) -> Iterator[Item]:
    """All of them, in source order."""
    for item in code:
        yield item
        for body in bodies(item):
            yield from items(body)


def expressions(item: Item) -> tuple[Expr, ...]:
    """Its own, without those of the code inside it."""
    match item:
        case Assign(target, value):
            return target, value
        case Let(_, value):
            return (value,)
        case If() | While():
            return (item.test,)
    return ()


def map_expressions(item: Item, change: Callable[[Expr], Expr]) -> Item:
    """With `change` applied to each part of its own expressions, innermost first."""
    match item:
        case Assign(target, value):
            cell = rewrite(target, change)
            assert isinstance(cell, Access)
            return replace(item, target=cell, value=rewrite(value, change))
        case Let(_, value):
            return replace(item, value=rewrite(value, change))
        case If() | While():
            return replace(item, test=rewrite(item.test, change))
    return item


def rewritten(code: Code, change: Callable[[Expr], Expr], bounds: Substitution) -> Code:
    """With `change` applied to every subexpression, and `bounds` to the bounds of loops."""

    def one(item: Item) -> Item:
        if isinstance(item, For):
            start, running = item.start.substitute(bounds), item.running.substitute(bounds)
            item = replace(item, start=start, running=running)
        return map_bodies(map_expressions(item, change), lambda body: tuple(map(one, body)))

    return tuple(map(one, code))


def substituted(code: Code, values: Substitution) -> Code:
    """With names replaced by affine functions."""
    return rewritten(code, substitution(values), values)


def exits_to(code: Code, label: str) -> bool:
    """Whether it has an exit to a label outside it."""
    return any(
        item.label == label
        if isinstance(item, Exit)
        else not (isinstance(item, Block | While) and item.label == label)
        and any(exits_to(body, label) for body in bodies(item))
        for item in code
    )
