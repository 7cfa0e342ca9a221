"""What `lw.jit` keeps on disk, so that a later process neither translates nor proves again.

A stored translation is used as one from an earlier call is: only if its `find` sees the same code
and the like of all that it captured.
"""

import contextlib
import hashlib
import io
import linecache
import marshal
import pickle
import sys
import types
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from loopwright.auto.config import makes_versions
from loopwright.frontend.python.finders import MISSING
from loopwright.frontend.python.translate import Refusal, Translation
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.process import NO_FORK
from loopwright.ir.target import Target
from loopwright.runtime import cache


def key_of(*parts: object) -> str:
    """Stands for the parts, and all else that a translation, a schedule or its C depend on."""
    users = [(op, e.c, e.signature) for op, e in INTRINSICS.items() if e.signature is not None]
    setting = Target.host(), makes_versions(), np.__version__, users
    return hashlib.sha256(ascii((parts, setting)).encode()).hexdigest()


def stored_translation(
    function: FunctionType, occasion: object, translate: Callable[[], Translation | Refusal]
) -> Translation | Refusal | None:
    """What `translate` gives, now or in another process. None if that no longer loads."""
    code, made = function.__code__, list[Translation | Refusal]()

    def pickled() -> bytes:
        made.append(translate())
        # What has no name, such as a local class, cannot be found again.
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError), NO_FORK:
            _Pickler(file := io.BytesIO()).dump(made[0])
            return file.getvalue()
        return b""

    where = code.co_filename, code.co_firstlineno, code.co_qualname, _digest(code.co_filename)
    content = cache.remembered(key_of(where, occasion), pickled)
    if made:
        return made[0]
    with contextlib.suppress(Exception), NO_FORK:
        found: Translation | Refusal = _Unpickler(io.BytesIO(content)).load()
        return found
    return None


def _digest(file: str) -> str:
    return hashlib.sha256(ascii(linecache.getlines(file)).encode()).hexdigest()


def _code(data: bytes, digest: str) -> CodeType:
    """Equal bytecode is not enough: it leaves out the annotations of local variables."""
    code: CodeType = marshal.loads(data)
    if _digest(code.co_filename) != digest:
        raise pickle.UnpicklingError("the file has changed")
    return code


def _module(name: str) -> ModuleType:
    return sys.modules[name]


def _missing() -> object:
    return MISSING


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return _code, (marshal.dumps(value), _digest(value.co_filename))
        if value is FunctionType or value is MethodType:
            return getattr, (types, "FunctionType" if value is FunctionType else "MethodType")
        if isinstance(value, ModuleType):
            return _module, (value.__name__,)
        return (_missing, ()) if value is MISSING else NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """It imports nothing of the user's: what a function captures is loaded already."""
        if module not in sys.modules and module.partition(".")[0] not in ("loopwright", "numpy"):
            raise pickle.UnpicklingError(f"{module} is not loaded")
        return super().find_class(module, name)
