"""`lw.kernel`: a Python function with the types of its arguments."""

import contextlib
import inspect
import pickle
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import cloudpickle

from loopwright.frontend.kernel import Kernel
from loopwright.frontend.python.kinds import Kind, ScalarType, annotated_kinds
from loopwright.frontend.python.source import read
from loopwright.frontend.python.translate import Translation, surveyed, translate
from loopwright.frontend.python.wrapper import Parcel, Wrapper
from loopwright.ir.errors import SourceError
from loopwright.ir.program import Program


class _CallableKernel(Kernel, Wrapper):
    """A kernel that still runs as the function that it was made from, `py_func`."""

    def __init__(self, function: FunctionType, kinds: dict[str, Kind]) -> None:
        Wrapper.__init__(self, function)
        self._kinds = kinds

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.py_func(*args, **kwargs)

    @property
    def _original(self) -> Callable[[Sequence[Any]], Any]:
        return self._in_cpython

    def _in_cpython(self, args: Sequence[Any]) -> Any:
        """Call the function with numbers of the annotated types, as machine code takes them."""
        named = dict(zip(self._kinds, args, strict=True))
        for name, kind in self._kinds.items():
            if isinstance(kind, ScalarType):
                number = kind.dtype(named[name]).reshape(())[()]
                named[name] = number.item() if kind.weak else number
        positional = list(named)[: self._function.__code__.co_argcount]
        return self._function(*[named.pop(name) for name in positional], **named)

    def __reduce__(self) -> tuple[object, ...]:
        # A schedule does not need the function, so it is packed apart and may fail to arrive.
        packed = None
        with contextlib.suppress(pickle.PicklingError, TypeError):
            packed = cloudpickle.dumps(Parcel.of(self))
        state = {"_program": self._program, "_defaults": self._defaults}
        return _received, (self._program, self._kinds, packed), state


def _received(program: Program, kinds: dict[str, Kind], packed: bytes | None) -> Kernel:
    with contextlib.suppress(ImportError, AttributeError):
        if packed is not None:
            return _CallableKernel(pickle.loads(packed).open()[0], kinds)
    return Kernel(program)


class PythonKernel(_CallableKernel):
    """A kernel whose program follows what its function captures."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function, annotated_kinds(function))
        self._translation = self._translated()
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    @property
    def _program(self) -> Program:  # type: ignore[override]
        """The function as it is now: what it captures may have been given a new value."""
        if self._translation.find(self._function, [None] * len(self._kinds)) is None:
            self._translation = self._translated()
        return self._translation.program

    def _translated(self) -> Translation:
        try:
            return translate(self._function, self._kinds)
        except SourceError as error:
            error.also(surveyed(self._function, self._kinds, None, error.blockers).blockers)
            raise

    def _with_plain_sums(self) -> Kernel:
        return Kernel(translate(self._function, self._kinds, accurate=False).program)


def kernel(function: Callable[..., Any]) -> PythonKernel:
    """Make a kernel of a function whose arguments are all annotated, to be scheduled.

    @lw.kernel
    def scale(y: lw.f64[:], x: lw.f64[:], factor: float):
        for i in range(len(x)):
            y[i] = factor * x[i]
    """
    source = read(plain := plain_function(function))
    if rest := source.tree.args.vararg or source.tree.args.kwarg:
        raise SourceError(f"a kernel cannot gather arguments in `{rest.arg}`", source.place(rest))
    return PythonKernel(plain)


def plain_function(function: Callable[..., Any]) -> FunctionType:
    """The Python function behind what a decorator was given."""
    plain = function.py_func if isinstance(function, Wrapper) else function
    if not isinstance(plain, FunctionType):
        raise TypeError(f"expected a Python function, not {function!r}")
    return plain
