"""Small integers are reduced in a narrow type, strip by strip, where a vector holds more of them.

A strip is too short for its subtotal to overflow:

    for i in range(n):          for strip in range(0, n, 256):
        total += pixels[i]  ->      part = uint16(0)
                                    for i in range(strip, min(strip + 256, n)): part += pixels[i]
                                    total += part

So is a real that only counts, if its terms may come in any order.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loopwright.ir.affine import minimum, var
from loopwright.ir.code import Assign, Code, For, If, Item, items, subexpressions
from loopwright.ir.expr import Access, Call, Cast, Const, Expr, cast, names_in
from loopwright.ir.intrinsics.pick import pick
from loopwright.ir.marks import Marks
from loopwright.ir.statement import identity
from loopwright.ir.types import DType, bool_, i16, i32, u16
from loopwright.lower.assignments import named, updating
from loopwright.lower.bands import map_all_bands, map_items
from loopwright.lower.intervals import values_of
from loopwright.lower.job import Lowering
from loopwright.lower.work import most_trips

# The lanes of a subtotal are added up after each strip.
_SHORTEST_STRIP, _LONGEST_STRIP = 256, 2**14


class _Subtotal(NamedTuple):
    """So many terms fit in the type."""

    op: str
    term: Expr
    dtype: DType
    length: int


def reduce_in_strips(code: Code, job: Lowering) -> Code:
    if job.destination.stays_provable:
        return code
    return map_all_bands(code, lambda loop: _loop(loop, job))


def _loop(loop: For, job: Lowering) -> Code:
    if not _only_reduces(loop) or not (found := _subtotals(loop, job)):
        return (loop,)
    if any(each.target.dtype.is_inexact and each not in found for each in _stores(loop)):
        return (loop,)
    before, after, narrowed = list[Item](), list[Item](), dict[Item, Item]()
    for store, (op, term, dtype, _) in found.items():
        total = store.target
        declared, part = named(f"{total.array}_strip", identity(op, dtype), job)
        before += declared
        narrowed[store] = updating(store, op, part, term)
        after.append(updating(store, op, total, part))
    start, length = job.fresh(f"{loop.iterator}_strip"), min(e.length for e in found.values())
    strip = loop.between(var(start), minimum(loop.last, var(start) + length - 1))
    body = map_items(loop.body, lambda item: (narrowed.get(item, item),))
    strip = replace(strip, body=body, marks=Marks(private=loop.marks.private))
    strips = For.over(start, loop.start, loop.last, length, (*before, strip, *after))
    return (replace(strips, marks=replace(loop.marks, vector=False, private=())),)


def _only_reduces(loop: For) -> bool:
    """Whether it is long, and computes nothing but variables."""
    marks, trips = loop.marks, most_trips(loop)
    if loop.step != 1 or marks.is_grouping or marks.chunks:
        return False
    if marks.vector and not (marks.threads or _real_sums(loop)):
        return False
    return (trips is None or trips >= _SHORTEST_STRIP) and all(
        isinstance(each, If) or (isinstance(each, Assign) and not each.target.indices)
        for each in items(loop.body)
    )


def _stores(loop: For) -> list[Assign]:
    return [each for each in items(loop.body) if isinstance(each, Assign)]


def _real_sums(loop: For) -> set[Access]:
    """Those that may be reordered."""
    return {e.cell for e in loop.marks.accumulators if e.op == "add" and e.cell.dtype.is_float}


def _whole(term: Expr) -> Expr | None:
    """A real as the truth value or small constant that it is."""
    match term:
        case Cast(value) if value.dtype == bool_:
            return Cast(value, i32)
        case Const(value) if value in range(_SHORTEST_STRIP):
            return Const(int(value), i32)
    return None


def _subtotals(loop: For, job: Lowering) -> dict[Assign, _Subtotal]:
    parts = list(subexpressions(loop.body))
    uses = Counter(part.array for part in parts if isinstance(part, Access))
    cells = [e for e in parts if isinstance(e, Access) and loop.iterator in names_in(e)]
    if not cells or any(e.lookups or e.indices[-1].coefficient(loop.iterator) != 1 for e in cells):
        return {}
    stores = _stores(loop)
    written = Counter(each.target.array for each in stores)
    known, found = dict[Expr, range](), dict[Assign, _Subtotal]()
    counts = _real_sums(loop)
    for store in (each for each in stores if each.target.dtype.is_integer or each.target in counts):
        name = store.target.array
        match store.value:
            case Call("add", (total, term)) if total == store.target and total in counts:
                if (whole := _whole(term)) is not None:
                    found[store] = _Subtotal("add", whole, i32, _LONGEST_STRIP)
            case _ if store.target in counts:
                pass
            case Call("add", (total, term)) if total == store.target and uses[name] == 2:
                types = (e for e in (u16, i16, i32) if e.bits < total.dtype.bits)
                wide = (e for e in types if all(cell.dtype.bits <= e.bits for cell in cells))
                fits = (_subtotal(term, dtype, known) for dtype in wide)
                if not job.is_argument(name) and (first := next(filter(None, fits), None)):
                    found[store] = first
            # A strip has a term, so the narrow type's identity never stands for one.
            case Call("min" | "max" as op, (total, Cast(term))) if store in loop.body:
                is_alone = total == store.target and uses[name] == 2 and not job.is_argument(name)
                if is_alone and _is_widened(term.dtype, total.dtype):
                    found[store] = _Subtotal(op, term, term.dtype, _LONGEST_STRIP)
            case _ if written[name] == 1 and store in loop.body:
                known[store.target] = values_of(store.value, known)
    return found


def _is_widened(narrow: DType, wide: DType) -> bool:
    is_kept = narrow.is_integer and np.can_cast(narrow.numpy, wide.numpy)
    return is_kept and narrow.bits < wide.bits


def _subtotal(term: Expr, dtype: DType, known: dict[Expr, range]) -> _Subtotal | None:
    # The sum wraps, so a change of sign alone makes no difference to it.
    if isinstance(term, Cast) and term.value.dtype.is_integer:
        term = term.value if term.value.dtype.bits == term.dtype.bits else term
    if isinstance(term, Call) and term.op == "lw.pick" and term.args[1] == Const(0, term.dtype):
        found = _subtotal(term.args[0], dtype, known)
        zero, test = Const(0, dtype), term.args[2]
        return found and found._replace(term=pick(test, cast(found.term, dtype), zero))
    values, limits, length = values_of(term, known), np.iinfo(dtype.numpy), _LONGEST_STRIP
    while length >= _SHORTEST_STRIP:
        if limits.min <= values[0] * length and values[-1] * length <= limits.max:
            return _Subtotal("add", term, dtype, length)
        length //= 2
    return None
