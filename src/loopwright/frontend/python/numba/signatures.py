"""Numba's types and signatures, read from its objects or from strings, without importing it."""

import ast
from typing import Any, TypeAlias

from loopwright.ir.errors import NotApplicable
from loopwright.ir.frozen import frozen
from loopwright.ir.types import (
    ArrayType,
    DType,
    bool_,
    c64,
    c128,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)

# None stands for any other type, such as a list or a record, whose values are left as they are.
DeclaredType: TypeAlias = "DType | ArrayType | tuple[DeclaredType, ...] | None"

# The short names count bytes.
_NAMES = {
    bool_: "bool bool_ boolean b1",
    i8: "int8 i1 char",
    i16: "int16 i2 short",
    i32: "int32 i4 intc",
    i64: "int64 i8 intp int_ long_ longlong ssize_t",
    u8: "uint8 u1 uchar byte",
    u16: "uint16 u2 ushort",
    u32: "uint32 u4 uintc",
    u64: "uint64 u8 uintp uint ulong ulonglong size_t",
    f32: "float32 f4",
    f64: "float64 f8 double",
    c64: "complex64 c8",
    c128: "complex128 c16",
}
NUMBER_TYPES = {name: dtype for dtype, names in _NAMES.items() for name in names.split()}
_OTHER_NAMES = ("void", "none", "string", "unicode_type", "pyobject", "voidptr")


@frozen
class DeclaredSignature:
    parameters: tuple[DeclaredType, ...]
    result: DeclaredType = None


def is_from_numba(value: object) -> bool:
    """Whether it is an instance of one of Numba's classes."""
    return str(type(value).__module__).startswith("numba.")


def is_signature(value: object) -> bool:
    """Whether the first argument of the decorator is a signature or a list of them."""
    is_numbas = is_from_numba(value) and hasattr(value, "return_type")
    return is_numbas or isinstance(value, str | tuple | list)


def signature_of(given: Any) -> DeclaredSignature:
    """From `"f8(f8[:])"`, `float64(float64[:])`, or a tuple of the parameters' types."""
    if isinstance(given, str):
        match _parsed(given):
            case ast.Call(result, parameters, []):
                return DeclaredSignature(tuple(map(_spelled, parameters)), _spelled(result))
            case ast.Tuple(parameters):
                return DeclaredSignature(tuple(map(_spelled, parameters)))
    elif isinstance(given, tuple):
        return DeclaredSignature(tuple(map(declared_type, given)))
    elif is_from_numba(given) and hasattr(given, "return_type"):
        returned = None if given.return_type is None else declared_type(given.return_type)
        return DeclaredSignature(tuple(map(declared_type, given.args)), returned)
    raise NotApplicable(f'{given!r} is not a signature, such as "float64(float64[:], int64)"')


def declared_type(given: Any) -> DeclaredType:
    """From one of Numba's types, its name, or one of ours."""
    if isinstance(given, DType | ArrayType):
        return given
    if isinstance(given, str):
        return _spelled(_parsed(given))
    if not is_from_numba(given):
        raise NotApplicable(f"{given!r} is not a type of Numba's or of Loopwright's")
    match type(given).__name__:
        case "Array":
            return _array(declared_type(given.dtype), given.ndim)
        case "Tuple" | "UniTuple":
            return tuple(map(declared_type, given.types))
        case "Optional":
            return declared_type(given.type)
    return NUMBER_TYPES.get(str(given))


def _array(element: DeclaredType, rank: int) -> DeclaredType:
    return ArrayType(element, (None,) * rank) if isinstance(element, DType) else None


def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise NotApplicable(f"{text!r} is not a signature or a type: {error.msg}") from None


def _spelled(node: ast.expr) -> DeclaredType:
    match node:
        case ast.Name(name) if name in NUMBER_TYPES or name in _OTHER_NAMES:
            return NUMBER_TYPES.get(name)
        case ast.Subscript(element, axes):
            return _array(_spelled(element), len(axes.elts) if isinstance(axes, ast.Tuple) else 1)
        case ast.Call(ast.Name("Array"), [element, ast.Constant(int(rank)), *_]):
            return _array(_spelled(element), rank)
        case ast.Call(ast.Name("UniTuple"), [element, ast.Constant(int(count))]):
            return (_spelled(element),) * count
        case ast.Call(ast.Name("Tuple"), [ast.Tuple(parts) | ast.List(parts)]):
            return tuple(map(_spelled, parts))
        case ast.Call(ast.Name("optional" | "Optional"), [inner]):
            return _spelled(inner)
        case ast.Call():
            return None
    raise NotApplicable(f"`{ast.unparse(node)}` is not one of Numba's types")
