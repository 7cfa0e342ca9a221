"""Walking over loops. A *band* is a loop with those that OpenMP shares out as one with it.

Nothing may come between the loops of a band, so passes see only its first.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from loopwright.ir.affine import Condition
from loopwright.ir.code import (
    Alignment,
    Alloc,
    Assign,
    Code,
    For,
    Item,
    Let,
    While,
    expressions,
    items,
    map_bodies,
    subexpressions,
)
from loopwright.ir.expr import Access, arrays_read, names_in
from loopwright.ir.statement import Statement


def band(loop: For) -> list[For]:
    match loop.body:
        case [For() as child] if loop.marks.merged:
            return [loop, *band(child)]
    return [loop]


def map_iteration(loop: For, change: Callable[[Code], Code]) -> For:
    """With the body of the band's last loop changed."""
    match loop.body:
        case [For() as child] if loop.marks.merged:
            return replace(loop, body=(map_iteration(child, change),))
    return replace(loop, body=change(loop.body))


def map_items(code: Code, change: Callable[[Item], Code]) -> Code:
    """With each item replaced, innermost first."""
    inside = (map_bodies(item, lambda body: map_items(body, change)) for item in code)
    return tuple(new for item in inside for new in change(item))


def map_bands(code: Code, change: Callable[[For], Code]) -> Code:
    """With each outermost loop replaced. `change` sees to those inside."""

    def one(item: Item) -> Code:
        if isinstance(item, For):
            return change(item)
        return (map_bodies(item, lambda body: map_bands(body, change)),)

    return tuple(new for item in code for new in one(item))


def map_all_bands(code: Code, change: Callable[[For], Code]) -> Code:
    """With each band replaced, innermost first."""
    return map_bands(
        code, lambda loop: change(map_iteration(loop, lambda body: map_all_bands(body, change)))
    )


def remarked(loop: For, **marks: Any) -> For:
    return replace(loop, marks=replace(loop.marks, **marks))


def runs(loop: For) -> Condition:
    """Under which it has an iteration."""
    return loop.start <= loop.last if loop.step > 0 else loop.start >= loop.last


def has_loops(code: Code) -> bool:
    return any(isinstance(item, For | While) for item in items(code))


def straight_line(code: Code) -> list[Statement]:
    """Its statements, if it has nothing else."""
    found = [item for item in code if isinstance(item, Statement)]
    return found if len(found) == len(code) else []


def moving_cells(loop: For) -> list[Access]:
    """The cells in its body that change with its iterator."""
    parts = (each for each in subexpressions(loop.body) if isinstance(each, Access))
    return [each for each in parts if each.indices and loop.iterator in names_in(each)]


def integers_defined(code: Code) -> set[str]:
    """The names that it binds for affine functions."""
    loops = {item.iterator for item in items(code) if isinstance(item, For | While)}
    return loops | {item.name for item in items(code) if isinstance(item, Let | Alignment)}


def arrays_used(code: Code) -> frozenset[str]:
    return arrays_read(*(each for item in items(code) for each in expressions(item)))


def arrays_needed(code: Code) -> set[str]:
    """Those that are read, other than to update them."""
    found: set[str] = set()
    for item in items(code):
        own = {item.target.array} if isinstance(item, Assign | Statement) else set()
        found |= arrays_read(*expressions(item)) - own
    return found


def arrays_declared(code: Code) -> set[str]:
    loops = (item for item in items(code) if isinstance(item, For))
    private = {array.name for loop in loops for array in loop.marks.private}
    return private | {item.array.name for item in items(code) if isinstance(item, Alloc)}
