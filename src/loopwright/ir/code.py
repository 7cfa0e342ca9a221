"""Structured code, the one form for everything that has loops with bounds.

Front ends make the items up to `Exit`, and `normalise` turns them into a program. Loop generation
turns a program back into `For`, `If` and `Gemm` round its statements. There a `Statement` is one
instance, in terms of the iterators round it. Lowering replaces those and adds the other items.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Constraint,
    Substitution,
    conjuncts,
    maximum,
    minimum,
    var,
)
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Expr, Holds, rewrite, substitution, walk
from loopwright.ir.frozen import cached_property
from loopwright.ir.marks import Marks
from loopwright.ir.program import Array
from loopwright.ir.statement import Series, Statement
from loopwright.ir.tree import Axis

# The place of what no line of the source stands for.
NOWHERE = Place("")


@dataclass(frozen=True)
class Assign:
    """`value` has the target's type. One that the user did not write is not `numbered`.

    `if_changed` and `reorders` are as in `Statement`.
    """

    target: Access
    value: Expr
    place: Place = NOWHERE
    numbered: bool = True
    if_changed: bool = field(default=False, kw_only=True)
    reorders: bool = field(default=False, kw_only=True)
    # The one that it is named in, if it is not `numbered`.
    series: Series = field(default=Series.IMPLIED, kw_only=True)
    # Signed overflow wraps even in a C kernel, since steps may have reordered the terms.
    wraps: bool = field(default=False, kw_only=True)
    # The operations in it that cannot overflow.
    fitting: frozenset[Expr] = field(default=frozenset(), kw_only=True)


@dataclass(frozen=True)
class Let:
    """Names an i64 that comes from data. Up to the end of the code that it stands in, bounds,
    subscripts and conditions may mention `name` as they do a size. Extents of arrays may not."""

    name: str
    value: Expr
    place: Place = NOWHERE


@dataclass(frozen=True)
class If:
    """`test` is boolean, and is evaluated once. Its `Holds` parts go into domains."""

    test: Expr
    then: Code
    otherwise: Code = ()
    place: Place = NOWHERE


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
    place: Place = NOWHERE
    axis: Axis | None = None
    marks: Marks = field(default_factory=Marks)

    @staticmethod
    def over(iterator: str, start: Affine, last: Affine, step: int, body: Code) -> For:
        """From `start` to `last`, inclusive."""
        # Not normalised, so that `last` comes back as it was given.
        running = Constraint((last - var(iterator)) * (1 if step > 0 else -1), ">=")
        return For(iterator, iterator, start, step, running, body)

    def between(self, start: Affine, last: Affine) -> For:
        running = For.over(self.iterator, start, last, self.step, ()).running
        return replace(self, start=start, running=running)

    @cached_property
    def last(self) -> Affine:
        """The inclusive end of a generated loop, whose test only compares the iterator."""
        sign = 1 if self.step > 0 else -1
        parts = (each for each in conjuncts(self.running) if isinstance(each, Constraint))
        ends = (part.value * sign + var(self.iterator) for part in parts)
        return (minimum if sign > 0 else maximum)(*ends)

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
    place: Place = NOWHERE


@dataclass(frozen=True)
class Block:
    """Code that an `Exit` may leave. One round a loop is the target of `break`, one round its body
    that of `continue`, and one round a function's body that of `return`."""

    label: str
    body: Code
    place: Place = NOWHERE


@dataclass(frozen=True)
class Exit:
    """Goes on after the innermost `Block` or `While` that has this label."""

    label: str
    place: Place = NOWHERE


@dataclass(frozen=True)
class _Generated:
    place: Place = field(default=NOWHERE, kw_only=True)


@dataclass(frozen=True)
class Gemm(_Generated):
    """`target += (alpha * left) * right` over three `axes`, for BLAS: rows, terms and columns, each
    an iterator and its extent. `transposed` says which factors are stored by column. `body` has
    the same as loops."""

    target: Access
    alpha: Expr
    left: Access
    right: Access
    axes: tuple[tuple[str, Affine], ...]
    transposed: tuple[bool, bool]
    body: Code


@dataclass(frozen=True)
class Alloc(_Generated):
    """Declares a local, up to the end of the code that it stands in. A scalar starts at `initial`
    or zero. An array has the shape `on_stack`, or else lies on the heap; unless it
    turns out to fit the bytes that are `reserved` for it on the stack."""

    array: Array
    initial: Expr | None = None
    on_stack: tuple[int, ...] | None = None
    per_thread: bool = False
    reserved: int = 0


@dataclass(frozen=True)
class Parallel(_Generated):
    """Each thread of a team runs `body`, with its own value of the `copied` scalars. They share
    out the one loop in it that is marked for threads. One that `yields` shrinks to one thread
    while it is losing time."""

    body: Code
    copied: tuple[str, ...] = ()
    yields: bool = False


@dataclass(frozen=True)
class Critical(_Generated):
    """One thread at a time runs `body`."""

    body: Code


@dataclass(frozen=True)
class Atomic(_Generated):
    """`cell = op(cell, term)`, as one action."""

    cell: Access
    op: str
    term: Expr


@dataclass(frozen=True)
class Outlined(_Generated):
    """`body` as a function of its own, which takes the variables that it uses by value. It is
    one iteration of a team's loop, unless it `is_nest`."""

    name: str
    body: Code
    is_nest: bool = False


@dataclass(frozen=True)
class Poll(_Generated):
    """An `Exit` that is taken if a signal has ended the call, which it asks only `when` that holds.
    One that `wakes` also makes a call that was likely to be short listen for signals."""

    label: str
    wakes: bool = False
    when: Condition = TRUE


@dataclass(frozen=True)
class Prefetch(_Generated):
    cell: Access


@dataclass(frozen=True)
class Alignment(_Generated):
    """Names the number of cells from `cell` up to a cache line's start, or zero unless `when`."""

    name: str
    cell: Access
    when: Condition


@dataclass(frozen=True)
class Remark(_Generated):
    """A comment. If it is a `barrier`, compilers cannot vectorise the loop that holds it."""

    text: str
    barrier: bool = False


Source: TypeAlias = Assign | Let | If | For | While | Block | Exit
Generated: TypeAlias = (
    Statement
    | Gemm
    | Alloc
    | Parallel
    | Critical
    | Atomic
    | Outlined
    | Poll
    | Prefetch
    | Alignment
    | Remark
)
Item: TypeAlias = Source | Generated
Code: TypeAlias = tuple[Item, ...]


def bodies(item: Item) -> tuple[Code, ...]:
    """The code directly inside it."""
    match item:
        case If(_, then, otherwise):
            return then, otherwise
        case For() | While() | Block() | Gemm() | Parallel() | Critical() | Outlined():
            return (item.body,)
    return ()


def map_bodies(item: Item, change: Callable[[Code], Code]) -> Item:
    match item:
        case If(_, then, otherwise):
            return replace(item, then=change(then), otherwise=change(otherwise))
        case For() | While() | Block() | Gemm() | Parallel() | Critical() | Outlined():
            return replace(item, body=change(item.body))
    return item


def items(code: Sequence[Item]) -> Iterator[Item]:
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
        case Statement():
            return tuple(filter(None, (item.target, item.value, item.guard)))
        case Alloc(initial=value) if value is not None:
            return (value,)
        case Atomic(cell, _, term):
            return cell, term
        case Prefetch() | Alignment():
            return (item.cell,)
    return ()


def subexpressions(code: Code) -> Iterator[Expr]:
    """Every part of every expression in it, at any depth."""
    return (part for item in items(code) for root in expressions(item) for part in walk(root))


def map_expressions(item: Item, change: Callable[[Expr], Expr]) -> Item:
    """With `change` applied to each part of its own expressions, innermost first."""
    match item:
        case Assign(target, value):
            return replace(item, target=_cell(target, change), value=rewrite(value, change))
        case Let(_, value):
            return replace(item, value=rewrite(value, change))
        case If() | While():
            return replace(item, test=rewrite(item.test, change))
        case Statement():
            return item.rewritten(change)
        case Alloc(initial=value) if value is not None:
            return replace(item, initial=rewrite(value, change))
        case Gemm():
            target, left, right = (_cell(e, change) for e in (item.target, item.left, item.right))
            alpha = rewrite(item.alpha, change)
            return replace(item, target=target, alpha=alpha, left=left, right=right)
    return item


def _cell(access: Access, change: Callable[[Expr], Expr]) -> Access:
    cell = rewrite(access, change)
    assert isinstance(cell, Access)
    return cell


def rewritten(code: Code, change: Callable[[Expr], Expr], bounds: Substitution) -> Code:
    """With `change` applied to every subexpression, and `bounds` to the bounds of loops."""

    def one(item: Item) -> Item:
        if isinstance(item, For):
            start, running = item.start.substitute(bounds), item.running.substitute(bounds)
            item = replace(item, start=start, running=running)
        elif isinstance(item, Gemm):
            item = replace(item, axes=tuple((at, n.substitute(bounds)) for at, n in item.axes))
        return map_bodies(map_expressions(item, change), lambda body: tuple(map(one, body)))

    return tuple(map(one, code))


def substituted(code: Code, values: Substitution) -> Code:
    """With names replaced by affine functions."""
    return rewritten(code, substitution(values), values)


def only_if(condition: Condition, then: Code, otherwise: Code = ()) -> Code:
    """A branch on an affine condition, unless that is known."""
    if condition in (TRUE, FALSE):
        return then if condition == TRUE else otherwise
    return (If(Holds(condition), then, otherwise),) if then or otherwise else ()


def statements_in(code: Code) -> list[Statement]:
    return [item for item in items(code) if isinstance(item, Statement)]


def arrays_written(code: Sequence[Item]) -> set[str]:
    stores = {item.target.array for item in items(code) if isinstance(item, Assign | Statement)}
    return stores | {item.cell.array for item in items(code) if isinstance(item, Atomic)}


def labels_left(code: Code) -> set[str]:
    """The labels outside it to which it has an exit."""
    found: set[str] = set()
    for item in code:
        inner = {item.label} if isinstance(item, Exit) else set[str]()
        inner.update(*map(labels_left, bodies(item)))
        found |= inner - {item.label} if isinstance(item, Block | While) else inner
    return found


def exits_to(code: Code, label: str) -> bool:
    return label in labels_left(code)
