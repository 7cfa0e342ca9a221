"""The parameters of a kernel's C function."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from loopwright.ir.program import Array, Extent, Program
from loopwright.ir.types import DType, i64

# The dimensions whose strides a function takes, each with its array. An array that is named here
# has a stride of 1 in any other dimension, and one that is not named is contiguous.
Strided: TypeAlias = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class FormalParameter:
    """One of the C function's: a size or a scalar by value, or the address of an array."""

    name: str
    dtype: DType
    passed: Literal["value", "address"]


def parameters(program: Program, strides: Strided = ()) -> list[FormalParameter]:
    """The kernel's parameters, each array followed by its extents; the results; the strides."""
    found = []
    for name in program.parameters:
        array = program.array.get(name)
        if array is None:
            found.append(FormalParameter(name, i64, "value"))
            continue
        found.append(
            FormalParameter(name, array.dtype, "value" if _by_value(program, array) else "address")
        )
        extents = (
            s for s in program.sizes if isinstance(s.value, Extent) and s.value.array == name
        )
        found += [FormalParameter(size.name, i64, "value") for size in extents]
    results = (array for array in program.arrays if array.role == "result")
    found += [FormalParameter(array.name, array.dtype, "address") for array in results]
    return found + [FormalParameter(stride_name(*each), i64, "value") for each in strides]


def stride_name(array: str, dimension: int) -> str:
    return f"{array}.stride{dimension}"


def _by_value(program: Program, array: Array) -> bool:
    # Compilers and foreign callers disagree on how a small float or a complex number is passed.
    small = array.dtype.is_complex or (array.dtype.is_float and array.dtype.bits < 32)
    return not (array.shape or small or array.name in program.written)
