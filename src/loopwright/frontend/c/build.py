"""From the reader's code to a model, again each time that the analysis finds it needs another."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from loopwright.frontend.c.analysis import AffineAnalysis, NeedsStorage
from loopwright.frontend.c.headers import Uncounted
from loopwright.frontend.c.indices import NeedsValues
from loopwright.frontend.c.model import ProgramParts
from loopwright.frontend.c.operators import folded
from loopwright.frontend.c.reading import ReaderState
from loopwright.frontend.c.variables import Storage
from loopwright.ir.code import Code, Exit, Let, While, expressions, items, rewritten, subexpressions
from loopwright.ir.expr import Access, Call, Const, Expr, arrays_read, walk
from loopwright.ir.region import Subscript
from loopwright.ir.types import bool_
from loopwright.normalise.propagation import Propagated, propagate
from loopwright.normalise.substitution import Integers, LoopForm

# A macro that multiplies a subscript stays symbolic from this value on, as a row length.
_SHORTEST_ROW = 8


class BuiltParts(NamedTuple):
    model: ProgramParts
    # The constants whose values are baked into it.
    pinned: set[str]
    # Whether it needs what the first releases refused.
    is_novel: bool


def build(code: Code, storages: Mapping[str, Storage], reader: ReaderState) -> BuiltParts:
    """Scripts name the statements of what the first releases read, so those must all stay. Only in
    other code do induction variables lose theirs, and arms that are never taken."""
    is_complex = any(each.ctype.dtype.is_complex for each in storages.values())
    lifetimes, is_novel = reader.lifetimes, reader.novelties > 0 or is_complex
    constants = {name for name, each in storages.items() if each.variable.constant is not None}
    pinned = {name for name in constants if storages[name].variable.is_pinned}
    # A macro that only defines another, as `N` in `#define AREA (N * N)`, may have any value.
    unused = constants - {access.array for access in _accesses(code)}
    constants -= {name for name in unused if storages[name].variable.is_macro}
    ranks = _ranks(code, storages)
    code = rewritten(code, partial(_without_zeros, ranks), {})
    integers = _integers(storages, derives=is_novel)
    while True:
        propagated = propagate(code, integers)
        pinned |= constants - _sizes_among(constants, propagated, storages)
        if values := {n: c for n in pinned if (c := storages[n].variable.constant)}:
            propagated = propagated.rewritten(partial(_with_constants, values))
        wanted = {n for n in propagated.virtual if lifetimes.is_read_later(storages[n].variable)}
        if lifetimes.repeats:
            wanted |= propagated.virtual & propagated.reads()
        reserved = reader.surroundings.reserved
        try:
            analysis = AffineAnalysis(
                propagated, storages, wanted, reserved, reader.notes, prunes=is_novel
            )
            model = ProgramParts(analysis, propagated.virtual, ranks, storages, lifetimes)
        except NeedsValues as needed:
            pinned.update(needed.names)
        except NeedsStorage as needed:
            integers.stored.add(needed.name)
        except Uncounted as needed:
            form = integers.forms.get(needed.label, LoopForm.VARIABLE)
            integers.forms[needed.label] = LoopForm(form + 1)
            integers, is_novel = replace(integers, derives=True), True
        else:
            if not (unused := constants & model.arrays.keys()):
                from_data = any(isinstance(item, Let | Exit) for item in items(model.code))
                return BuiltParts(model, pinned, is_novel or from_data)
            pinned |= unused


def _integers(storages: Mapping[str, Storage], *, derives: bool) -> Integers:
    cells = {
        name: Access(name, each.ctype.dtype)
        for name, each in storages.items()
        if not each.route and (each.ctype.dtype.is_integer or each.ctype.dtype == bool_)
    }
    inputs = {name for name in cells if storages[name].variable.declaration is not None}
    indirect = {
        n for n, each in storages.items() if any(isinstance(s, Subscript) for s in each.route)
    }
    constants = {name for name in cells if storages[name].variable.constant is not None}
    return Integers(cells, inputs, constants, indirect, derives)


def _accesses(code: Code) -> list[Access]:
    return [part for part in subexpressions(code) if isinstance(part, Access)]


def _ranks(code: Code, storages: Mapping[str, Storage]) -> dict[str, tuple[int, ...]]:
    """For each subscript on each route, 1. But one that is always zero before a member, as that of
    `w->n`, has 0, and is dropped."""
    ranks = {}
    for name, storage in storages.items():
        pairs = zip(storage.route, (*storage.route[1:], None), strict=False)
        ranks[name] = [int(not isinstance(b, str)) for a, b in pairs if isinstance(a, Subscript)]
    for access in _accesses(code):
        for number, subscript in enumerate(access.lookups):
            ranks[access.array][number] |= not isinstance(subscript, Const) or bool(subscript.value)
    return {name: tuple(each) for name, each in ranks.items()}


def _without_zeros(ranks: Mapping[str, tuple[int, ...]], part: Expr) -> Expr:
    if not isinstance(part, Access):
        return part
    pairs = zip(part.lookups, ranks[part.array], strict=True)
    return replace(part, lookups=tuple(subscript for subscript, rank in pairs if rank))


def _with_constants(values: Mapping[str, Const], part: Expr) -> Expr:
    return values.get(part.array, part) if isinstance(part, Access) else folded(part)


def _sizes_among(
    constants: set[str], code: Propagated, storages: Mapping[str, Storage]
) -> set[str]:
    """The constants that bound a loop, or are the length of a flat array's rows."""
    found: set[str] = set()
    for item in items(code.code):
        parts = code.bounds(item) if isinstance(item, While) else expressions(item)
        found |= arrays_read(*parts) if isinstance(item, While) else set()
        accesses = (p for e in parts for p in walk(e) if isinstance(p, Access))
        for part in (p for access in accesses for each in access.lookups for p in walk(each)):
            if isinstance(part, Call) and part.op == "mul":
                values = {n: storages[n].variable.constant for n in arrays_read(part) & constants}
                found |= {n for n, each in values.items() if each and each.value >= _SHORTEST_ROW}
    return found
