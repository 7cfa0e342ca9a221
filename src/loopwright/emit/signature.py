"""The parameters of a kernel's C function."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from loopwright.ir.affine import Affine, var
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

    @property
    def slot(self) -> Literal["address", "real", "integer"]:
        """What its slot holds, in a call from Python."""
        if self.passed == "address":
            return "address"
        return "real" if self.dtype.is_float else "integer"


class DemandedExtent(NamedTuple):
    """The length that one dimension of an argument must have."""

    array: Array
    dimension: int
    length: Affine


def demanded_extents(program: Program) -> list[DemandedExtent]:
    """All but those that hold by definition, since a size is that very extent."""
    measured = {(size.value, var(size.name)) for size in program.sizes}
    return [
        DemandedExtent(array, dimension, length)
        for array in program.arrays
        for dimension, length in enumerate(array.shape if array.role == "argument" else ())
        if length is not None and (Extent(array.name, dimension), length) not in measured
    ]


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
