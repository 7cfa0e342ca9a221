"""In a SIMD loop, arithmetic on bytes and shorts is done in as few bits as its values need.

Python's and Numba's integers have 64. A vector holds few of those, and cannot divide them. gcc
narrows sums and products itself, but no choices, comparisons or divisions.
"""

from dataclasses import replace

from loopwright.ir.code import Alloc, Assign, Code, For, If, Item, items
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Select,
    arrays_read,
    cast,
    names_in,
    operands,
    with_operands,
)
from loopwright.ir.program import Array
from loopwright.ir.types import DType, bool_, i8, i16, i32, i64, u8
from loopwright.lower.bands import map_all_bands, moving_cells, remarked
from loopwright.lower.intervals import Known, exact_values, fits, union, values_of
from loopwright.lower.job import Lowering

_TYPES = u8, i8, i16, i32
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_TRUNCATING = {"floordiv": "truncdiv", "floormod": "truncmod"}


def narrow_integers(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        is_plain = all(isinstance(each, Assign | Alloc | If) for each in items(loop.body))
        if not (loop.marks.vector and is_plain):
            return (loop,)
        types = {each.dtype for each in moving_cells(loop)}
        if not any(each.is_integer and each.bits < 32 for each in types):
            return (loop,)
        # To go below the widest cells would only add conversions.
        widest = min(max(each.bits for each in types), 32)
        return (_Narrower(loop, [each for each in _TYPES if each.bits >= widest], job).loop(),)

    return map_all_bands(code, changed) if job.runs_for_python else code


class _Narrower:
    def __init__(self, loop: For, types: list[DType], job: Lowering) -> None:
        self._loop, self._types = loop, types
        stores = [each for each in items(loop.body) if isinstance(each, Assign | Alloc)]
        declared = (each.array for each in stores if isinstance(each, Alloc))
        own = [e for e in (*loop.marks.private, *declared) if _is_wide(e.dtype) and not e.shape]
        self._changing = {_target(each).array for each in stores}
        # Each iteration's own start at zero, and the body has no loop.
        self._known: Known = {Access(each.name, each.dtype): range(1) for each in own}
        for each in stores:
            value = each.value if isinstance(each, Assign) else each.initial
            if value is not None and (cell := _target(each)) in self._known:
                self._known[cell] = union(self._known[cell], values_of(value, self._known))
        self._arrays: dict[Array, Array] = {}
        self._variables: dict[Expr, Access] = {}
        for array in own:
            if dtype := self._type_for([self._known[cell := Access(array.name, array.dtype)]]):
                new = self._arrays[array] = replace(array, name=job.fresh(array.name), dtype=dtype)
                job.arrays[new.name], self._variables[cell] = new, Access(new.name, dtype)

    def loop(self) -> For:
        loop = self._loop
        private = tuple(self._arrays.get(each, each) for each in loop.marks.private)
        return remarked(replace(loop, body=self._code(loop.body)), private=private)

    def _code(self, code: Code) -> Code:
        return tuple(map(self._item, code))

    def _item(self, item: Item) -> Item:
        if isinstance(item, If):
            arms = self._code(item.then), self._code(item.otherwise)
            return replace(item, test=self._value(item.test), then=arms[0], otherwise=arms[1])
        if isinstance(item, Alloc):
            array = self._arrays.get(item.array, item.array)
            initial = item.initial and _as(self._value(item.initial), array.dtype)
            return replace(item, array=array, initial=initial)
        assert isinstance(item, Assign)
        target = self._variables.get(item.target) or self._with_parts_narrowed(item.target)
        assert isinstance(target, Access)
        return replace(item, target=target, value=_as(self._value(item.value), target.dtype))

    def _type_for(self, values: list[range]) -> DType | None:
        return next((e for e in self._types if all(fits(each, e) for each in values)), None)

    def _with_parts_narrowed(self, expr: Expr) -> Expr:
        return with_operands(expr, tuple(map(self._value, operands(expr))))

    def _value(self, expr: Expr) -> Expr:
        """It has the same type, but may be a conversion of something narrower."""
        if expr in self._variables:
            return Cast(self._variables[expr], expr.dtype)
        if isinstance(expr, Cast) and expr.dtype != bool_ and _is_wide(expr.value.dtype):
            value = self._value(expr.value)
            return _as(value, expr.dtype)
        if isinstance(expr, Call) and expr.op in _COMPARISONS and _is_wide(expr.args[0].dtype):
            return self._compared(expr)
        if isinstance(expr, Call | Select) and _is_wide(expr.dtype):
            return self._computed(expr)
        return self._with_parts_narrowed(expr)

    def _computed(self, expr: Call | Select) -> Expr:
        if (result := exact_values(expr, self._known)) is None:
            return self._with_parts_narrowed(expr)
        ranges = [values_of(each, self._known) for each in operands(expr) if each.dtype != bool_]
        if (dtype := self._type_for([result, *ranges])) is None:
            return self._with_parts_narrowed(expr)
        if isinstance(expr, Call) and expr.op != "lw.pick":
            # C computes in `int` anyway.
            dtype = i32
        parts = (self._value(each) for each in operands(expr))
        new = with_operands(expr, tuple(e if e.dtype == bool_ else _as(e, dtype) for e in parts))
        if isinstance(new, Call):
            op = _TRUNCATING.get(new.op, new.op) if ranges[0].start >= 0 else new.op
            new = replace(new, op=op, dtype=dtype)
        return Cast(new, expr.dtype)

    def _compared(self, test: Call) -> Expr:
        sides = [self._value(each) for each in test.args]
        ranges = [values_of(each, self._known) for each in test.args]
        for own, other in (0, 1), (1, 0):
            beyond = range(ranges[own].start - 1, ranges[own].stop + 1)
            is_fixed = self._changing.isdisjoint(arrays_read(test.args[other]))
            is_fixed &= self._loop.iterator not in names_in(test.args[other])
            is_wide = sides[other].dtype == i64 and not fits(ranges[other], i32)
            if is_fixed and is_wide and fits(beyond, i32):
                # A threshold beyond all values compares as the nearest one beyond them does.
                raised = Call("max", (sides[other], Const(beyond[0], i64)), i64)
                sides[other] = Call("min", (raised, Const(beyond[-1], i64)), i64)
                ranges[other] = beyond
        if dtype := self._type_for(ranges):
            sides = [_as(each, dtype) for each in sides]
        return replace(test, args=tuple(sides))


def _is_wide(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits == 64


def _target(store: Assign | Alloc) -> Access:
    if isinstance(store, Assign):
        return store.target
    return Access(store.array.name, store.array.dtype)


def _as(value: Expr, dtype: DType) -> Expr:
    """A conversion that does not go through 64 bits first."""
    match value:
        case Const(number) if _is_wide(value.dtype) and dtype.is_integer:
            if fits(range(int(number), int(number) + 1), dtype):
                return Const(number, dtype)
        case Cast(inner) if _is_wide(value.dtype) and inner.dtype.kind in ("int", "uint", "bool"):
            # To a real, a negative number differs from the uint64 that it has become.
            if inner.dtype.bits < 64 and (dtype.is_integer or value.dtype == i64):
                return cast(inner, dtype)
    return cast(value, dtype)
