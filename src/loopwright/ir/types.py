"""Element types, which double as annotations and as casts in plain Python."""

import importlib
from typing import Any, Literal, get_args

import numpy as np

from loopwright.ir.errors import SourceError
from loopwright.ir.frozen import cached_property, frozen

FpMode = Literal["strict", "fma", "fast"]
TypeKind = Literal["bool", "int", "uint", "float", "complex"]
KINDS: tuple[TypeKind, ...] = get_args(TypeKind)


@frozen
class DType:
    """An element type. `T[:, 4]` is an array type, and `T(x)` casts."""

    name: str
    kind: TypeKind
    bits: int

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def is_inexact(self) -> bool:
        """Whether its arithmetic rounds, as that of floats and of complex numbers does."""
        return self.kind in ("float", "complex")

    @property
    def real(self) -> "DType":
        """The type of a complex number's parts. Any other type is its own."""
        return self if not self.is_complex else f32 if self.bits == 64 else f64

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name != "f8":
            return np.dtype("bool" if self.kind == "bool" else f"{self.kind}{self.bits}")
        try:
            scalar: type[np.generic] = importlib.import_module("ml_dtypes").float8_e4m3fn
        except ImportError:
            raise SourceError("f8 needs ml_dtypes: install Loopwright's extra `f8`") from None
        return np.dtype(scalar)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy looks for this, so that `np.zeros(n, lw.f32)` runs as plain Python."""
        return self.numpy

    def __call__(self, value: Any) -> Any:
        given = np.asarray(value)
        if given.dtype.kind == "c" and self.kind not in ("complex", "bool"):
            given = given.real  # as in C; NumPy would warn
        with np.errstate(all="ignore"):
            return given.astype(self.numpy)[()]

    def __getitem__(self, extents: slice | int | tuple[slice | int, ...]) -> "ArrayType":
        listed = extents if isinstance(extents, tuple) else (extents,)
        for each in listed:
            if each != slice(None) and not (type(each) is int and each >= 0):
                raise SourceError(f"an extent of {self} is `:` or a whole number, not {each!r}")
        return ArrayType(self, tuple(None if isinstance(e, slice) else e for e in listed))

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """There is one of each, in every process."""
        return self.name


@frozen
class ArrayType:
    """The annotation of an array argument. An extent of None is free."""

    dtype: DType
    extents: tuple[int | None, ...]

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(':' if e is None else str(e) for e in self.extents)}]"


bool_ = DType("bool_", "bool", 8)
i8, i16, i32, i64 = (DType(f"i{bits}", "int", bits) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"u{bits}", "uint", bits) for bits in (8, 16, 32, 64))
f8, f16, f32, f64 = (DType(f"f{bits}", "float", bits) for bits in (8, 16, 32, 64))
c64, c128 = (DType(f"c{bits}", "complex", bits) for bits in (64, 128))

DTYPES = (bool_, i8, i16, i32, i64, u8, u16, u32, u64, f8, f16, f32, f64, c64, c128)


def complex_type(part: DType) -> DType:
    """The complex type whose parts are `f32` or `f64`."""
    return {f32: c64, f64: c128}[part]


def unsigned(dtype: DType) -> DType:
    """The type in which integers of `dtype` wrap: C would promote a narrower one to int."""
    return u64 if dtype.bits == 64 else u32
