"""Numba's `fastmath=True` lets a loop that divides by one number multiply by its reciprocal."""

from loopwright.ir.code import (
    Code,
    For,
    Item,
    Let,
    While,
    arrays_written,
    items,
    map_bodies,
    map_expressions,
)
from loopwright.ir.expr import Call, Const, Expr, arrays_read, names_in
from loopwright.ir.types import f32, f64


def with_reciprocals(code: Code) -> Code:
    """Only in innermost loops, from which the compiler then moves the division that is left."""
    return tuple(
        _multiplying(item) if _is_innermost(item) else map_bodies(item, with_reciprocals)
        for item in code
    )


def _is_innermost(item: Item) -> bool:
    return [each for each in items((item,)) if isinstance(each, For | While)] == [item]


def _multiplying(loop: Item) -> Item:
    assert isinstance(loop, For | While)
    changing = {loop.iterator, *arrays_written(loop.body)}
    changing.update(each.name for each in items(loop.body) if isinstance(each, Let))

    def varies(expr: Expr) -> bool:
        return not changing.isdisjoint(names_in(expr) | arrays_read(expr))

    def product(part: Expr) -> Expr:
        match part:
            case Call("div", (x, y), dtype) if dtype in (f32, f64) and varies(x) and not varies(y):
                return Call("mul", (x, Call("div", (Const(1, dtype), y), dtype)), dtype)
        return part

    def one(item: Item) -> Item:
        return map_bodies(map_expressions(item, product), lambda body: tuple(map(one, body)))

    return one(loop)
