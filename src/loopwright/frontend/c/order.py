"""Whether two operands, which C may evaluate in either order, get in each other's way."""

from collections.abc import Iterable, Iterator

from loopwright.ir.code import Assign, Code, While, arrays_written, bodies, expressions, items
from loopwright.ir.expr import Access, Call, Expr, arrays_read, walk
from loopwright.normalise.induction import closing_step
from loopwright.normalise.scalars import is_small, with_values


def interference(own: Code, other: Code, value: Iterable[Expr]) -> str | None:
    """A storage that `own` writes where the other operand's code or its `value` uses it.

    Subscripts that are spelled differently are taken to mean different cells. If they do not, the
    result is that of one of the orders that C allows.
    """
    known: dict[str, Expr] = {}
    writes = [cell for cell, is_write in _cells(own, known) if is_write]
    used = [cell for cell, _ in _cells(other, known)]
    used += _accesses(value, known)
    steps = (closing_step(item.body) for item in items(own + other) if isinstance(item, While))
    moving = {step[0].array for step in steps if step}
    for cell in writes:
        for each in (each for each in used if each.array == cell.array):
            pairs = zip(cell.lookups, each.lookups, strict=True)
            if all(a == b or arrays_read(a, b) & moving for a, b in pairs):
                return cell.array
    return None


def is_negated(value: Iterable[Expr]) -> bool:
    return any(isinstance(part, Call) and part.op == "neg" for each in value for part in walk(each))


def _cells(code: Code, known: dict[str, Expr]) -> Iterator[tuple[Access, bool]]:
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
        varying = arrays_written((item,)) if isinstance(item, While) else ()
        for body in (*bodies(item), ()):
            for name in varying:
                known.pop(name, None)
            yield from _cells(body, known)


def _accesses(exprs: Iterable[Expr], known: dict[str, Expr]) -> list[Access]:
    return [
        Access(part.array, part.dtype, lookups=tuple(with_values(e, known) for e in part.lookups))
        for expr in exprs
        for part in walk(expr)
        if isinstance(part, Access)
    ]
