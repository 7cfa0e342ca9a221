"""Python's, NumPy's and Loopwright's functions, as they are translated in kernels."""

import numpy as np

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library import (
    averages,
    choices,
    complex_numbers,
    composed,
    creation,
    histograms,
    integers,
    layout,
    nans,
    norms,
    padding,
    predicates,
    reductions,
    searching,
    sequences,
    solvers,
    sorting,
    vectors,
)
from loopwright.frontend.python.library.grids import grid
from loopwright.frontend.python.library.numbers import (
    is_scalar_function,
    power,
    remainder,
    scalar_function,
    ufunc_method,
)
from loopwright.frontend.python.library.products import matmul
from loopwright.frontend.python.library.registry import ATTRIBUTES, FUNCTIONS, METHODS, bound
from loopwright.frontend.python.values import (
    Either,
    Function,
    Masked,
    Scalar,
    Static,
    Tensor,
    Value,
)

# Importing a module registers its functions.
__all__ = [
    "attribute",
    "averages",
    "choices",
    "complex_numbers",
    "composed",
    "creation",
    "function",
    "grid",
    "has",
    "histograms",
    "integers",
    "layout",
    "matmul",
    "nans",
    "norms",
    "padding",
    "power",
    "predicates",
    "reductions",
    "remainder",
    "searching",
    "sequences",
    "solvers",
    "sorting",
    "vectors",
]


def has(callee: object) -> bool:
    return id(callee) in FUNCTIONS or is_scalar_function(callee)


def function(b: Builder, callee: object) -> Function | None:
    lowering = FUNCTIONS.get(id(callee))
    return bound(b, lowering) if lowering else scalar_function(b, callee)


def attribute(b: Builder, owner: Value, name: str) -> Value | None:
    if isinstance(owner, Static) and isinstance(owner.value, np.ufunc):
        if name == "reduce":
            return reductions.ufunc_reduce(b, owner.value)
        return ufunc_method(b, owner.value, name)
    if not isinstance(owner, Tensor | Masked | Scalar | Either):
        return None
    if name in ATTRIBUTES:
        return ATTRIBUTES[name](b, owner)
    return Function(bound(b, METHODS[name]).call, (owner,)) if name in METHODS else None
