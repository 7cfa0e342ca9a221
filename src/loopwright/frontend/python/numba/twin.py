"""A jitted function under Numba's own decorator, for a program that has loaded Numba."""

import functools
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import FunctionType
from typing import Any, NamedTuple

from loopwright.frontend.python import script
from loopwright.frontend.python.numba.options import Semantics, as_list
from loopwright.frontend.python.numba.signatures import DeclaredType, is_from_numba
from loopwright.ir.errors import Unfit
from loopwright.ir.types import ArrayType, FpMode

_PASSED_ON = ("cache", "nogil", "boundscheck", "fastmath", "inline", "parallel")
# Whether Numba compiles a function because we could not.
_IS_OURS = ContextVar("is_ours", default=False)


class AsWritten(NamedTuple):
    """What the decorator was given."""

    signatures: Any
    options: Mapping[str, Any]


class Twin:
    def __init__(
        self, function: FunctionType, semantics: Semantics, fp: FpMode, written: AsWritten
    ) -> None:
        self._function, self._semantics, self._fp, self._written = function, semantics, fp, written
        self._made: Any = None
        self.has_refused = False

    @property
    def numba_type(self) -> Any:
        if _IS_OURS.get() and not self._semantics.numba_types:
            raise AttributeError("Numba would give this helper its own types")
        return self._dispatcher()._numba_type_

    def callable(self) -> Callable[..., Any]:
        """This raises `Unfit` if Numba refuses the function. So does a call, having run nothing."""
        made: Callable[..., Any] = self._compiling(self._dispatcher)
        return made

    def _compiling(self, step: Callable[..., Any], *args: Any) -> Any:
        token = _IS_OURS.set(True)
        try:
            return step(*args)
        # Its refusals have many classes.
        except Exception:
            self.has_refused = True
            raise Unfit("Numba refuses it too") from None
        finally:
            _IS_OURS.reset(token)

    def _dispatcher(self) -> Any:
        if (numba := sys.modules.get("numba")) is None:
            raise AttributeError("Numba is not loaded")
        if self._made is not None and self._made.__code__ is self._function.__code__:
            return self._made
        _teach(numba)
        semantics, given = self._semantics, self._written.options
        options = {
            "locals": {name: _declared(dtype) for name, dtype in semantics.locals},
            "error_model": "python" if semantics.checks_division else "numpy",
            "fastmath": self._fp == "fast",
        } | {name: given[name] for name in _PASSED_ON if name in given}
        # Before its signatures are compiled, since it may call itself.
        self._made = made = numba.njit(**options)(self._function)
        try:
            # Numba calls this for new types, before anything runs.
            made._compile_for_args = functools.partial(self._compiling, made._compile_for_args)
            for each in (signatures := self._signatures()):
                made.compile(each)
            made.disable_compile(bool(signatures))
        except BaseException:
            self._made = None
            raise
        return made

    def _signatures(self) -> list[Any]:
        """Those in Numba's own terms keep their layouts, and the types that we do not know."""
        listed = as_list(self._written.signatures)
        return [
            tuple(
                e if is_from_numba(e) else _declared(o)
                for e, o in zip(each, own.parameters, strict=True)
            )
            if isinstance(each, tuple)
            else each
            for each, own in zip(listed, self._semantics.signatures, strict=True)
        ]


def _declared(kind: DeclaredType) -> Any:
    numba = sys.modules["numba"]
    if isinstance(kind, tuple):
        return numba.types.BaseTuple.from_types([*map(_declared, kind)])
    if isinstance(kind, ArrayType):
        return numba.types.Array(_declared(kind.dtype), len(kind.extents), "A")
    return kind and numba.from_dtype(kind.numpy)


@functools.cache
def _teach(numba: Any) -> None:
    numba.extending.overload(script.prange)(lambda *bounds: lambda *bounds: range(*bounds))
