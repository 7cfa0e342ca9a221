"""Stores to the two parts of a complex number, joined into one that reads nothing of the old."""

from dataclasses import replace

from loopwright.ir.code import Assign, Code, Item, map_bodies
from loopwright.ir.complex import as_part
from loopwright.ir.expr import Call, Expr, arrays_read, rewrite


def with_parts_joined(code: Code) -> Code:
    """`z.real = a; z.imag = b` becomes `z = complex(a, b)`, after which `z` can be private."""
    joined: list[Item] = []
    for item in code:
        if joined and (both := _joined(joined[-1], item)):
            joined[-1] = both
        else:
            joined.append(map_bodies(item, with_parts_joined))
    return tuple(joined)


def _joined(first: Item, second: Item) -> Assign | None:
    match first, second:
        case Assign(target, Call("complex.of", parts)), Assign(again, Call("complex.of")):
            kept = [part for part in parts if (taken := as_part(part)) and taken[0] == target]
        case _:
            return None
    if again != target or not kept or target.array in arrays_read(*target.lookups):
        return None
    assert isinstance(second, Assign)

    def stored(expr: Expr) -> Expr:
        taken = as_part(expr)
        return parts[taken[1] == "imag"] if taken and taken[0] == target else expr

    value = rewrite(second.value, stored)
    return None if target.array in arrays_read(value) else replace(second, value=value)
