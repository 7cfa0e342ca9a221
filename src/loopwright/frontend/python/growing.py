"""Numba's lists of any length, whose items are numbers or tuples of numbers.

Such a list is a count, and an array for each part of its items. All have the same *room*. A call
that needs more ends in `OutOfRoom`, and `lw.jit` makes it again with more.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from types import FunctionType

from loopwright.frontend.python import list_code
from loopwright.frontend.python.arrays import as_value, fill, materialise, settle, stacked
from loopwright.frontend.python.builder import Builder, as_integer
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.indexing import subscript
from loopwright.frontend.python.nests import FIRST, NEXT, cell_at, counted_loop, variable
from loopwright.frontend.python.numba.conversions import unified
from loopwright.frontend.python.numba.scalars import as_type, typed
from loopwright.frontend.python.scalars import call, literal
from loopwright.frontend.python.stores import store
from loopwright.frontend.python.values import (
    NONE,
    Function,
    GrowingList,
    Items,
    Scalar,
    Slice,
    Tensor,
    Value,
    arrays_in,
    as_number,
    as_tuple,
    axis,
    describe,
)
from loopwright.ir.affine import Affine, affine
from loopwright.ir.errors import OutOfRoom, SourceError
from loopwright.ir.expr import Const, Index

_ITERATING = len, enumerate, zip, reversed
_REDUCING = sum, min, max, any, all


def note_items(b: Builder, site: Hashable, items: Iterable[Value]) -> None:
    """The type of a list is that of all that it is ever given."""
    for item in map(typed, items):
        parts = item if type(item) is tuple else (item,)
        dtypes = tuple(each.dtype for each in parts if isinstance(each, Scalar))
        form = (type(item) is tuple, dtypes) if 0 < len(dtypes) == len(parts) else None
        b.findings.note("items", site, item=form)


def new_list(frame: Frame, name: str, items: Iterable[Value]) -> GrowingList:
    b, site = frame.b, frame.site_of(name)
    forms = [each for each in b.findings.get("items", site) if isinstance(each, tuple)]
    shapes = {(is_tuple, len(dtypes)) for is_tuple, dtypes in forms}
    if len(shapes) != 1 or None in b.findings.get("items", site):
        raise SourceError(
            f"the list `{name}` changes its length, which is only supported if its items are "
            "numbers, or tuples of equally many numbers"
        )
    dtypes = map(unified, zip(*(dtypes for _, dtypes in forms), strict=True))
    columns = tuple(b.allocate(name, dtype, (b.room(),)) for dtype in dtypes)
    made = GrowingList(site, variable(b, f"{name}_length", FIRST), columns, forms[0][0])
    for item in items:
        _append(b, made, item)
    return made


def filled(b: Builder, held: GrowingList) -> list[Tensor]:
    """Its columns, as far as they have items now."""
    length = b.let("length", held.count, affine(0), b.room())
    return [replace(each, shape=(length,)) for each in held.columns]


def _item(held: GrowingList, parts: Iterable[Value]) -> Value:
    return tuple(parts) if held.has_tuples else next(iter(parts))


def as_items(b: Builder, held: GrowingList) -> Items:
    def item(at: Affine) -> Value:
        return _item(held, (Scalar(each.at([at])) for each in held.columns))

    return Items(affine(0), filled(b, held)[0].shape[0], 1, item, reusable=True)


def as_argument(b: Builder, callee: object, held: GrowingList) -> Value:
    """What stands for it in a call of one of Python's or NumPy's functions."""
    if any(callee is each for each in _ITERATING):
        return as_items(b, held)
    if callee is list:
        raise SourceError(f"{b.subject} is not supported; use `.copy()`")
    is_numpys = getattr(callee, "__module__", None) == "numpy"
    if not is_numpys and (held.has_tuples or not any(callee is each for each in _REDUCING)):
        raise SourceError(f"{b.subject} is not supported for {describe(held)}")
    columns = filled(b, held)
    return stacked(b, columns, 1) if held.has_tuples else materialise(b, columns[0])


def _cells(b: Builder, held: GrowingList, index: Value) -> list[Tensor]:
    index = index if isinstance(index, Slice) else settle(b, as_number(index))
    found = (subscript(b, each, index) for each in filled(b, held))
    return [each for each in found if isinstance(each, Tensor)]


def item_of(b: Builder, held: GrowingList, index: Value) -> Value:
    cells = _cells(b, held, index)
    if not isinstance(index, Slice):
        return _item(held, map(as_value, cells))
    columns = tuple(b.allocate("items", each.dtype, each.shape) for each in held.columns)
    for column, part in zip(columns, cells, strict=True):
        fill(b, replace(column, shape=part.shape), part)
    count = variable(b, "length", Index(b.length(cells[0].shape[0])))
    return replace(held, count=count, columns=columns)


def _parts(b: Builder, held: GrowingList, item: Value) -> list[Scalar]:
    parts = as_tuple(settle(b, item))
    if (type(item) is tuple, len(parts)) != (held.has_tuples, len(held.columns)):
        raise SourceError(f"the list in {b.subject} cannot hold {describe(item)}")
    return [as_type(as_number(n), to.dtype) for n, to in zip(parts, held.columns, strict=True)]


def store_item(b: Builder, held: GrowingList, index: Value, item: Value) -> None:
    parts = _parts(b, held, item)
    for cell, part in zip(_cells(b, held, as_number(index)), parts, strict=True):
        store(b, cell, part)


def _append(b: Builder, held: GrowingList, item: Value) -> None:
    note_items(b, held.site, [item])
    parts = _parts(b, held, item)
    is_full = call("ge", held.count, Index(b.room()))
    b.give_up_if(is_full, OutOfRoom, "the list in {} is too long")
    for column, part in zip(held.columns, parts, strict=True):
        b.assign(cell_at(column, held.count), part.expr)
    b.assign(held.count, call("add", held.count, NEXT))


def _extend(b: Builder, held: GrowingList, more: Value) -> None:
    if isinstance(more, tuple):
        for item in as_tuple(settle(b, more)):
            _append(b, held, item)
    elif isinstance(more, GrowingList):
        items = as_items(b, more)
        with counted_loop(b, "item", items.start, items.stop) as at:
            _append(b, held, items.item(at))
    else:
        raise SourceError(f"{b.subject} needs a list or a tuple, not {describe(more)}")


def method(frame: Frame, held: GrowingList, name: str) -> Function:
    return Function(partial(_call, frame, held, name))


def _call(frame: Frame, held: GrowingList, name: str, /, *args: Value) -> Value:
    b = frame.b
    if name == "copy" and not args:
        return item_of(b, held, Slice(NONE, NONE, NONE))
    _require_idle(frame, held)
    match name, args:
        case "append", [item]:
            _append(b, held, item)
        case "extend", [more]:
            _extend(b, held, more)
        case "pop", [] | [Scalar(Const(-1))]:
            last = settle(b, item_of(b, held, literal(-1)))
            # After a failed check the call runs on, and must stay within the room.
            b.assign(held.count, call("max", call("sub", held.count, NEXT), FIRST))
            return last
        case "pop", [index]:
            return b.inlined(list_code.pop, held, _position(index))
        case "insert", [index, item]:
            b.inlined(list_code.insert, held, _position(index), item)
        case "clear", []:
            b.assign(held.count, FIRST)
        case "reverse", []:
            for column in filled(b, held):
                fill(b, column, materialise(b, _backwards(column)))
        case _:
            raise SourceError(f"{b.subject} is not supported for {describe(held)}")
    return NONE


def _require_idle(frame: Frame, held: GrowingList) -> None:
    if any(arrays_in(held.columns[0].element) & each.iterated for each in frame.stack()):
        raise SourceError(f"{frame.b.subject} is not supported in a loop over that list")


def _position(index: Value) -> Value:
    return Scalar(as_integer(index, "the position"))


def heap_function(frame: Frame, code: FunctionType) -> Function:
    def call(*args: Value) -> Value:
        if len(args) != code.__code__.co_argcount or not isinstance(args[0], GrowingList):
            raise SourceError(f"{frame.b.subject} needs a list that the function has made")
        _require_idle(frame, args[0])
        note_items(frame.b, args[0].site, args[1:])
        return frame.b.inlined(code, *args)

    return Function(call)


def _backwards(vector: Tensor) -> Tensor:
    return vector.mapped(vector.shape, [vector.shape[0] - 1 - axis(0)])
