"""Functions that Numba's loops call, and that are made of others.

Under plain `lw.jit` they are left to NumPy, whose last bits they do not promise.
"""

from collections.abc import Callable
from functools import wraps

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, equate, settle
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library import recipes
from loopwright.frontend.python.library.layout import flattened
from loopwright.frontend.python.library.registry import Lowering, array_of, lowers, numpy_call
from loopwright.frontend.python.library.solvers import MOST_UNKNOWNS
from loopwright.frontend.python.scalars import call, literal
from loopwright.frontend.python.values import NONE, Static, Tensor, Value, axis, integer
from loopwright.ir.affine import affine
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import logical_not
from loopwright.ir.types import f64

_FULL, _VALID, _UNIT = Static("full"), Static("valid"), literal(1.0)
# By identity, as in the table of all functions.
COMPOSED: set[int] = set()


def _composes(function: object) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        @wraps(lowering)
        def in_numbas_spelling(b: Builder, /, *args: Value, **named: Value) -> Value:
            if not b.source.semantics.numba_types:
                raise SourceError(f"{b.subject} is left to NumPy")
            return lowering(b, *args, **named)

        COMPOSED.add(id(function))
        return lowers(function)(in_numbas_spelling)

    return register


def _require(b: Builder, holds: bool, what: str) -> None:
    if not holds:
        raise SourceError(f"{b.subject} is only supported for {what}")


def _doubles(b: Builder, *values: Value, rank: int | None = None) -> None:
    tensors = [as_tensor(b, each) for each in values]
    _require(b, all(each.dtype == f64 for each in tensors), "float64")
    _require(b, all(rank in (None, each.ndim) for each in tensors), f"{rank} dimensions")


@_composes(np.cross)
def _cross(b: Builder, first: Value, second: Value, /) -> Value:
    pair = array_of(b, first), array_of(b, second)
    for each in pair:
        b.require(each.shape[-1].equals(3), Unfit, "a vector in {} does not have 3 cells")
    return b.inlined(recipes.cross, *pair)


def _slid(reverses: bool, b: Builder, a: Value, v: Value, mode: Value) -> Value:
    long, short = (as_tensor(b, settle(b, array_of(b, each))) for each in (a, v))
    are_real = all(each.ndim == 1 and each.dtype.is_float for each in (long, short))
    _require(b, are_real, "vectors of reals")
    (n,), (m,) = long.shape, short.shape
    b.require((n > 0) & (m > 0), ValueError, "a vector in {} is empty")
    b.require(m <= n, Unfit, "the second vector in {} is the longer")
    parts = {"full": (affine(0), n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    _require(b, isinstance(mode, Static) and mode.value in parts, "a constant mode")
    assert isinstance(mode, Static)
    short = short.mapped((m,), [m - 1 - axis(0)]) if reverses else short
    with b.reordered(True):
        return b.inlined(recipes.convolve, long, short, *map(integer, parts[str(mode.value)]))


_composes(np.convolve)(lambda b, a, v, mode=_FULL: _slid(False, b, a, v, mode))
_composes(np.correlate)(lambda b, a, v, mode=_VALID: _slid(True, b, a, v, mode))


@_composes(np.sinc)
def _sinc(b: Builder, x: Value) -> Value:
    _doubles(b, x)
    return b.inlined(recipes.sinc, x)


@_composes(np.logaddexp)
def _logaddexp(b: Builder, x: Value, y: Value, /) -> Value:
    _doubles(b, x, y)
    return b.inlined(recipes.logaddexp, x, y)


@_composes(np.trapezoid)
def _trapezoid(b: Builder, y: Value, x: Value = NONE, dx: Value = _UNIT) -> Value:
    _doubles(b, y, *[x] * (x != NONE), rank=1)
    return b.inlined(recipes.trapezoid, y, dx if x == NONE else numpy_call(b, np.diff, x))


@_composes(np.corrcoef)
def _corrcoef(b: Builder, x: Value, y: Value = NONE) -> Value:
    covariances = numpy_call(b, np.cov, x, y)
    _doubles(b, covariances, rank=2)
    return b.inlined(recipes.corrcoef, covariances)


@_composes(np.delete)
def _delete(b: Builder, arr: Value, obj: Value) -> Value:
    places = as_tensor(b, obj)
    _require(b, places.dtype.is_integer and places.ndim < 2, "integers")
    return b.inlined(recipes.delete, flattened(b, arr), places if places.ndim else obj)


@_composes(np.linalg.det)
def _det(b: Builder, a: Value, /) -> Value:
    _doubles(b, a, rank=2)
    rows, columns = array_of(b, a).shape
    n = equate(b, rows, columns, np.linalg.LinAlgError)
    b.require(n <= MOST_UNKNOWNS, Unfit, f"the matrix in {{}} has more than {MOST_UNKNOWNS} rows")
    finite = Tensor((n, n), call("isfinite", array_of(b, a).element))
    with b.only_if(logical_not(as_tensor(b, numpy_call(b, np.all, finite)).element)):
        b.fail(np.linalg.LinAlgError, "the matrix in {} is not finite")
    return b.inlined(recipes.det, a)
