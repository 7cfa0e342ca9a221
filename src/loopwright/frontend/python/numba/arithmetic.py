"""Operators and functions of numbers and arrays, in a function that has Numba's types."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from loopwright.frontend.python import library
from loopwright.frontend.python.arrays import as_tensor, elementwise, type_of
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.numba.conversions import unified
from loopwright.frontend.python.numba.division import require_divisor
from loopwright.frontend.python.numba.overloads import scalar_overload, ufunc_overload
from loopwright.frontend.python.numba.scalars import (
    as_type,
    holding,
    numba_math,
    numba_operate,
    numba_ufunc,
    truncated,
    typed,
    typed_number,
    ufunc_of,
)
from loopwright.frontend.python.scalars import call, literal, select
from loopwright.frontend.python.stores import store
from loopwright.frontend.python.values import (
    Function,
    Items,
    Masked,
    Scalar,
    Tensor,
    Value,
    as_number,
    as_tuple,
    describe,
)
from loopwright.ir.affine import FALSE, TRUE
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const
from loopwright.ir.intrinsics import for_callable
from loopwright.ir.types import DType, bool_, c64, f32, f64, i64, u64

_Call = Callable[..., Value]
_BY_BLAS = np.dot, np.vdot, np.linalg.norm
_SHARED_OUT = np.sum, np.prod, np.mean, np.var, np.std


class NumbaArithmetic:
    """Numba fuses an expression over arrays into one loop over numbers. NumPy's loops give the type
    of each array in it, but only the last is rounded to that: `(a + b) // 2` does not wrap."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        # By the identity of a result, which is kept alive here. One that gets a name is another.
        self._unrounded: dict[int, tuple[Value, Value]] = {}

    def operator(self, op: str, *operands: Value) -> Value:
        if op == "pow":
            operands = operands[0], self._exponent(*operands)
        if any(isinstance(each, Tensor | Masked) for each in operands):
            return self._fused(op, partial(numba_operate, op), operands)
        b, numbers = self._b, [*map(_scalar, operands)]
        if op in ("div", "floordiv", "floormod"):
            require_divisor(b, numbers[1])
        elif op == "pow" and numbers[1].dtype.kind == "int":
            require_divisor(b, _divisor_of_power(b, *numbers))
        if op == "floormod" and scalar_overload(op, *(n.dtype for n in numbers)).result == i64:
            return library.remainder(b, *(as_type(each, i64) for each in numbers))
        return numba_operate(op, *numbers)

    def _exponent(self, base: Value, exponent: Value) -> Value:
        """One of the commonest, such as a default `p=2`, is compiled in if it is used often."""
        b = self._b
        is_repeated = b.scope.iterators or isinstance(base, Tensor)
        if is_repeated and isinstance(exponent, Scalar) and exponent.dtype == i64:
            whole, is_exact = b.sizes.affine(exponent.expr) or (None, FALSE)
            if whole is not None and is_exact == TRUE and b.assumptions.typical(whole) in (1, 2, 3):
                return Scalar(Const(b.constant(exponent, "the exponent"), i64))
        return exponent

    def update(self, op: str, *operands: Value) -> Value:
        """What `a += x` stores in an array, which one of NumPy's loops computes."""
        return elementwise(self._b, partial(numba_ufunc, op), *operands)

    def _fused(self, op: str, function: Callable[..., Scalar], given: tuple[Value, ...]) -> Value:
        b = self._b
        operands = [as_tensor(b, each) if isinstance(each, tuple) else each for each in given]
        dtype = ufunc_overload(ufunc_of(op), *map(_dtype, operands)).result
        wide = (self._unrounded.get(id(each), (each, each))[1] for each in operands)
        unrounded = elementwise(b, function, *wide)
        if type_of(unrounded) == dtype:
            return unrounded
        result = elementwise(b, lambda number: as_type(number, dtype), unrounded)
        self._unrounded[id(result)] = result, unrounded
        return result

    def function(self, callee: object, usual: Function) -> Function:
        """What stands for `callee`, given what does in CPython's types."""
        entry = for_callable(callee)
        usual = self._in_any_order(callee, usual)
        if (own := _FUNCTIONS.get(id(callee))) is not None:
            return Function(partial(own, self, usual.call))
        if entry is None or entry.signature is not None:
            return usual
        return Function(partial(self._intrinsic, callee, entry.name, entry.arity, usual.call))

    def method(self, name: str, usual: Function) -> Function:
        own = _FUNCTIONS.get(id(callee := getattr(np, name, None)))
        usual = self._in_any_order(callee, usual)
        return Function(partial(own, self, usual.call), usual.receiver) if own else usual

    def _in_any_order(self, callee: object, usual: Function) -> Function:
        """Numba leaves products to BLAS, and under `parallel=True` shares reductions out."""

        def call(*args: Value, **named: Value) -> Value:
            with self._b.reordered(True):
                return usual.call(*args, **named)

        free = (*_BY_BLAS, *_SHARED_OUT) if self._b.source.semantics.parallel else _BY_BLAS
        return Function(call, usual.receiver) if any(callee is each for each in free) else usual

    def _intrinsic(
        self, callee: object, op: str, arity: int, usual: _Call, /, *args: Value, **named: Value
    ) -> Value:
        if not isinstance(callee, np.ufunc):
            is_plain = len(args) == arity and not named
            return numba_math(op, *map(_scalar, args)) if is_plain else usual(*args, **named)
        operands, outs = args[:arity], [*args[arity:], *named.values()]
        if len(operands) < arity or len(outs) > 1 or named.keys() - {"out"}:
            return usual(*args, **named)
        if not outs:
            return self._fused(op, partial(numba_ufunc, op), operands)
        if not isinstance(outs[0], Tensor):
            raise SourceError(f"`out` must be an array, not {describe(outs[0])}")
        store(self._b, outs[0], self.update(op, *operands))
        return outs[0]


def _scalar(value: Value) -> Scalar:
    return typed_number(as_number(value))


def _dtype(value: Value) -> DType:
    return type_of(value) or _scalar(value).dtype


def _divisor_of_power(b: Builder, base: Scalar, exponent: Scalar) -> Scalar:
    """A negative power divides by its base."""
    is_negative = call("lt", exponent.expr, Const(0, exponent.dtype))
    if (whole := b.affine(exponent)) is not None and b.assume(whole >= 0):
        is_negative = Const(False, bool_)
    return Scalar(select(is_negative, base.expr, Const(1, base.dtype)))


# The functions whose types are not NumPy's. Each takes the translator, the usual translation, and
# the arguments. The usual one refuses those that are wrong.


def _abs(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    result = usual(*args, **named)
    return result if isinstance(result, Tensor | Masked) else own.operator("abs", *args)


def _pow(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    return own.operator("pow", *args) if len(args) == 2 and not named else usual(*args, **named)


def _divmod(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    if len(args) != 2 or named:
        return usual(*args, **named)
    dtype = scalar_overload("divmod", *map(_dtype, args)).result
    pair = [as_type(_scalar(each), dtype) for each in args]
    return own.operator("floordiv", *pair), own.operator("floormod", *pair)


def _extreme(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    numbers = as_tuple(args[0]) if len(args) == 1 else args
    if not numbers or not all(isinstance(each, Scalar) for each in numbers):
        return usual(*args, **named)
    dtype = unified(map(_dtype, numbers))
    return usual(tuple(as_type(_scalar(each), dtype) for each in numbers), **named)


def _keeping(kinds: str, own: NumbaArithmetic, usual: _Call, /, *args: Value, **n: Value) -> Value:
    """`int` leaves an integer its type, and `float` a float."""
    is_kept = len(args) == 1 and isinstance(args[0], Scalar) and args[0].dtype.kind in kinds.split()
    return args[0] if is_kept and not n else usual(*args, **n)


def _rounding(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    whole = _scalar(usual(*args, **named))
    return as_type(whole, scalar_overload("math.floor", _dtype(args[0])).result)


def _range(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    """It counts in uint64 if its bounds are unsigned."""
    items = usual(*map(truncated, args), **named)
    dtype = scalar_overload(f"range{len(args)}", *map(_dtype, args)).result
    if not isinstance(items, Items) or dtype != u64:
        return items
    return replace(items, item=lambda at: holding(_scalar(items.item(at)), u64))


def _complex(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    made = _scalar(usual(*args, **named))
    return as_type(made, c64) if args and all(type_of(each) == f32 for each in args) else made


def _sum(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    """It starts from an int64, so narrow numbers are added in 64 bits."""
    if len(args) == 1 and not named:
        args = *args, typed(literal(0))
    if len(args) != 2 or not isinstance(args[0], tuple):
        return usual(*args, **named)
    total = args[1]
    for term in args[0]:
        total = own.operator("add", total, term)
    return total


def _in_doubles(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    """`var`, `std` and `linspace` give doubles."""
    wide = (
        elementwise(own._b, lambda x: as_type(x, f64), each) if type_of(each) == f32 else each
        for each in args
    )
    return usual(*wide, **named)


def _clip(own: NumbaArithmetic, usual: _Call, /, *args: Value, **named: Value) -> Value:
    """The result has the type of the array, whatever those of the limits."""
    result = usual(*args, **named)
    if not args or type_of(result) == (dtype := _dtype(args[0])):
        return result
    return elementwise(own._b, lambda number: as_type(number, dtype), result)


_FUNCTIONS: dict[int, _Call] = {
    id(abs): _abs,
    id(pow): _pow,
    id(divmod): _divmod,
    id(int): partial(_keeping, "int uint"),
    id(float): partial(_keeping, "float"),
    id(complex): _complex,
    id(sum): _sum,
    id(range): _range,
    id(np.clip): _clip,
    **dict.fromkeys(map(id, (min, max)), _extreme),
    **dict.fromkeys(map(id, (math.floor, math.ceil, math.trunc)), _rounding),
    **dict.fromkeys(map(id, (np.var, np.std, np.linspace)), _in_doubles),
}
