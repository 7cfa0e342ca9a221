"""The arguments `out` and `where`, by which NumPy's functions store their results."""

import numpy as np

from loopwright.frontend.python.arrays import as_tensor
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.faults import SourceTypeError
from loopwright.frontend.python.library.registry import YES
from loopwright.frontend.python.stores import store_where
from loopwright.frontend.python.values import NONE, Masked, Tensor, Value, describe
from loopwright.ir.errors import SourceError
from loopwright.ir.types import DType, bool_


def delivered(b: Builder, result: Value, out: Value, where: Value = YES) -> Value:
    """`result`, stored in `out` if that is given."""
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out == NONE and where == YES:
        return result
    out = as_tensor(b, out) if isinstance(out, Masked) else out
    if not isinstance(out, Tensor):
        raise SourceError(f"`out` must be an array, not {describe(out)}")
    check_in_place(b, as_tensor(b, result).dtype, out.dtype)
    store_where(b, out, result, mask_of(b, where))
    return out


def mask_of(b: Builder, where: Value) -> Tensor | None:
    """The argument `where` of a function that stores."""
    if where == YES:
        return None
    if (mask := as_tensor(b, where)).dtype != bool_:
        raise SourceTypeError(f"`where` in {b.subject} must be boolean, not {mask.dtype}")
    return mask


def check_in_place(b: Builder, result: DType, target: DType) -> None:
    if not np.can_cast(result.numpy, target.numpy, "same_kind"):
        raise SourceTypeError(
            f"NumPy does not store the {result} result of {b.subject} as {target}"
        )
