"""Putting values in the place of scalars."""

from collections.abc import Mapping

from loopwright.ir.expr import Access, Expr, operands, rewrite

# Substituting values into one another can double an expression at each step.
_MOST_NODES = 1000
# Python's stack has room for about twice as many.
_MOST_LEVELS = 150


def with_values(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    def change(part: Expr) -> Expr:
        return values.get(part.array, part) if isinstance(part, Access) else part

    return rewrite(expr, change) if values else expr


def is_small(expr: Expr) -> bool:
    level, seen = [expr], 0
    for _ in range(_MOST_LEVELS):
        seen += len(level)
        if not level or seen > _MOST_NODES:
            break
        level = [part for each in level for part in operands(each)]
    return not level
