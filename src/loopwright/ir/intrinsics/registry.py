"""What an intrinsic is, how front ends find one, and how users add their own."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from loopwright.ir.errors import Place, SourceError
from loopwright.ir.types import KINDS, DType, bool_, c128, f8, f64, i64


@dataclass(frozen=True)
class Operator:
    """A C operator. One that `overflows` is done in an unsigned type wherever it has to wrap."""

    symbol: str
    overflows: bool = False


@dataclass(frozen=True)
class Library:
    """A function of libm, by its name for doubles. An `exact` one is correctly rounded."""

    name: str
    exact: bool = False
    # Compilers may call its vector versions, which glibc has from this minor version on.
    vectors_since: int | None = None


@dataclass(frozen=True)
class Formula:
    """A C expression in the `operands`, which may rely on the statements of `setup`.

    In a built-in one, `$T` is the operands' type, `$U` an unsigned type that C does not promote,
    `$bits` the width, and `$R` the type of a complex operand's parts. `@name` is the function of
    libm for that type, and `@{name}` another intrinsic that has a formula. `$rounded(x * y)` is a
    product that "strict" must keep from being fused, as one in a part of a complex number is.
    """

    value: str
    setup: tuple[str, ...] = ()
    operands: tuple[str, ...] = ("x", "y", "z")
    # Most of it goes away for a constant operand, so it is worth inlining whatever its length.
    folds: bool = False


Form: TypeAlias = Operator | Library | Formula

# Users' names are identifiers, so a new built-in entry has a dot in its own. C does without this.
OWN = "lw."
HAS_LIBMVEC = "#if defined(__x86_64__) && !defined(__clang__) && __GLIBC_MINOR__ + 0 >= {}"
LIBM_CALL = re.compile(r"@(\w+)")
INTRINSIC_CALL = re.compile(r"@\{([\w.]+)\}")


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """One `Call.op`. Calling it runs its Python reference, which gives the same bits as its C.

    `c` has a form for each kind of operand that it takes. Operands share one type, which is also
    the result's unless `result` or `results` gives that; a user's intrinsic has a `signature`.
    """

    name: str
    arity: int
    c: Mapping[str, Form]
    reference: Callable[..., Any]
    result: DType | None = None
    # What stands for it in Python source, and in C source with the operand type there.
    python: tuple[Callable[..., Any], ...] = ()
    c_names: Mapping[str, DType] = field(default_factory=dict)
    signature: tuple[DType, ...] | None = None
    results: Mapping[DType, DType] = field(default_factory=dict)
    # The one type of its kind that it takes, if it does not take all.
    only: DType | None = None
    # Its last operand is a truth value, whatever the others are.
    tests: bool = False

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(self.c)

    def accepts(self, operand: DType) -> bool:
        narrow = operand.is_float and operand.bits < 32
        return operand.kind in self.c and not narrow and self.only in (None, operand)

    def operand_types(self, first: DType) -> list[DType]:
        return [first] * (self.arity - self.tests) + [bool_] * self.tests

    def result_type(self, operand: DType) -> DType:
        return self.result or self.results.get(operand, operand)

    def calls_libm(self, operand: DType) -> bool:
        """Whether it needs a function that is not correctly rounded, and so has no instruction."""
        match self.c.get(operand.kind):
            case Library(exact=exact):
                return not exact
            case Formula(value, setup) if self.signature is None:
                called = (_BY_C_NAME[name] for name in LIBM_CALL.findall(" ".join((*setup, value))))
                return any(entry.calls_libm(dtype) for entry, dtype in called)
        return False

    def is_scalar_call(self, operand: DType) -> bool:
        """Whether it needs a function of libm that compilers do not vectorise."""
        form = self.c.get(operand.kind)
        return self.calls_libm(operand) and not (isinstance(form, Library) and form.vectors_since)

    def __call__(self, *operands: Any) -> Any:
        """Its value on NumPy scalars of the types that it takes."""
        with np.errstate(all="ignore"):
            return self.reference(*operands)


INTRINSICS: dict[str, Intrinsic] = {}
# By identity, since front ends ask about any global that a kernel calls, hashable or not.
_BY_CALLABLE: dict[int, Intrinsic] = {}
_BY_C_NAME: dict[str, tuple[Intrinsic, DType]] = {}


def register(entry: Intrinsic, place: Place | None = None) -> None:
    if INTRINSICS.setdefault(entry.name, entry) is not entry:
        raise SourceError(f"there is already an intrinsic named `{entry.name}`", place)
    _BY_CALLABLE.update((id(function), entry) for function in entry.python)
    _BY_C_NAME.update((name, (entry, dtype)) for name, dtype in entry.c_names.items())


def for_callable(function: object) -> Intrinsic | None:
    """The intrinsic that a Python function such as `math.sqrt` stands for."""
    sent = vars(function).get("_intrinsic") if isinstance(function, FunctionType) else None
    if sent is None or sent.reference is not function:
        return _BY_CALLABLE.get(id(function))
    # A user's function carries its entry, for a process that gets it by value.
    entry = INTRINSICS.setdefault(sent.name, sent)
    if (entry.c, entry.signature, entry.result) != (sent.c, sent.signature, sent.result):
        raise SourceError(f"there is already an intrinsic named `{sent.name}`")
    return entry


def for_c_name(name: str) -> tuple[Intrinsic, DType] | None:
    """The intrinsic that a C function such as `sqrtf` stands for, and its operands' type."""
    return _BY_C_NAME.get(name)


def intrinsic(
    *, c: str, name: str | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a pure function of scalars, so that kernels can call it.

        @lw.intrinsic(c="x > 0 ? x : slope * x")
        def leaky(x: lw.f32, slope: lw.f32) -> lw.f32:
            return x if x > 0 else slope * x

    `c` is a C expression in the parameters, and may use <math.h> and <stdint.h>. The function still
    runs as plain Python, with its arguments and result converted to the annotated types.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        place = Place(function.__code__.co_filename, function.__code__.co_firstlineno, 1)
        title = function.__name__ if name is None else name
        if not title.isidentifier():
            raise SourceError(f"an intrinsic's name is an identifier, not {title!r}", place)
        if not isinstance(c, str) or not c.strip():
            raise SourceError(f"intrinsic `{title}` needs its C expression as a string", place)
        signature = inspect.signature(function, eval_str=True)
        types = tuple(_operand_type(each, place) for each in signature.parameters.values())
        result = _scalar_type(signature.return_annotation, "the result", place)

        @functools.wraps(function)
        def converting(*args: Any, **kwargs: Any) -> Any:
            values = signature.bind(*args, **kwargs).args
            return result(function(*(to(value) for to, value in zip(types, values, strict=True))))

        forms: dict[str, Form] = dict.fromkeys(
            KINDS, Formula(c, operands=tuple(signature.parameters))
        )
        entry = Intrinsic(title, len(types), forms, converting, result, (converting,), {}, types)
        register(entry, place)
        vars(converting)["_intrinsic"] = entry
        return converting

    return decorate


def _operand_type(parameter: inspect.Parameter, place: Place) -> DType:
    positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    if not positional or parameter.default is not parameter.empty:
        message = f"`{parameter.name}` of an intrinsic must be positional, with no default"
        raise SourceError(message, place)
    return _scalar_type(parameter.annotation, f"`{parameter.name}`", place)


def _scalar_type(annotation: object, what: str, place: Place) -> DType:
    if isinstance(annotation, type):
        annotation = {bool: bool_, int: i64, float: f64, complex: c128}.get(annotation)
    if not isinstance(annotation, DType) or annotation == f8:
        message = f"annotate {what} of an intrinsic with a scalar type that C has, such as lw.f64"
        raise SourceError(message, place)
    return annotation
