"""Whether two operands, which C may evaluate in either order, get in each other's way."""

from collections.abc import Iterable, Iterator

from loopwright.frontend.c.plain import (
    CountedLoop,
    If,
    Plain,
    expressions,
    is_small,
    items,
    read,
    with_values,
    written,
)
from loopwright.ir.code import Assign
from loopwright.ir.expr import Access, Call, Expr, walk


def interference(own: Plain, other: Plain, value: Iterable[Expr]) -> str | None:
    """A storage that `own` writes where the other operand's code or its `value` uses it.

    Subscripts that are spelled differently are taken to mean different cells. If they do not, the
    result is that of one of the orders that C allows.
    """
    known: dict[str, Expr] = {}
    writes = [cell for cell, is_write in _cells(own, known) if is_write]
    used = [cell for cell, _ in _cells(other, known)]
    used += _accesses(value, known)
    moving = {item.iterator.array for item in items(own + other) if isinstance(item, CountedLoop)}
    for cell in writes:
        for each in (each for each in used if each.array == cell.array):
            pairs = zip(cell.lookups, each.lookups, strict=True)
            if all(a == b or read(a, b) & moving for a, b in pairs):
                return cell.array
    return None


def is_negated(value: Iterable[Expr]) -> bool:
    return any(isinstance(part, Call) and part.op == "neg" for each in value for part in walk(each))


def _cells(code: Plain, known: dict[str, Expr]) -> Iterator[tuple[Access, bool]]:
    """Each access, and whether it writes. `known` follows the scalars, such as parameters."""
    for item in code:
        if isinstance(item, Assign):
            target, *rest = _accesses((item.target,), known)
            yield target, True
            yield from ((each, False) for each in (*rest, *_accesses((item.value,), known)))
            if not target.lookups and is_small(value := with_values(item.value, known)):
                known[target.array] = value
            continue
        yield from ((each, False) for each in _accesses(expressions(item), known))
        if isinstance(item, If):
            yield from _cells(item.then + item.otherwise, known)
        elif isinstance(item, CountedLoop):
            for name in written((item,)):
                known.pop(name, None)
            yield from _cells(item.body, known)


def _accesses(exprs: Iterable[Expr], known: dict[str, Expr]) -> list[Access]:
    return [
        Access(part.array, part.dtype, lookups=tuple(with_values(e, known) for e in part.lookups))
        for expr in exprs
        for part in walk(expr)
        if isinstance(part, Access)
    ]
