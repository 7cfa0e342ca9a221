"""`lw.jit`: plain NumPy code, specialised and optimised when it is first called."""

import contextlib
import functools
import hashlib
import inspect
import threading
import typing
from collections import deque
from collections.abc import Callable, Sequence
from itertools import compress
from types import CodeType, FunctionType, MethodType
from typing import Any, cast, overload

import numpy as np

from loopwright.auto.optimize import optimize
from loopwright.codegen import cache
from loopwright.codegen.contract import predicate
from loopwright.codegen.loader import Compiled
from loopwright.frontend.kernel import Kernel
from loopwright.frontend.python.calls import Wrapper
from loopwright.frontend.python.kernel import plain_function
from loopwright.frontend.python.kinds import Kind, kind_of
from loopwright.frontend.python.source import read
from loopwright.frontend.python.translate import translate
from loopwright.frontend.python.values import Static
from loopwright.ir.affine import all_of, conjuncts
from loopwright.ir.errors import LoopwrightError, NotApplicable, SourceError
from loopwright.ir.program import Extent, Program
from loopwright.ir.target import Target
from loopwright.ir.types import FpMode
from loopwright.schedule.schedule import Schedule

_REMEMBERED_CALLS = 1024
_REMEMBERED_VERSIONS = 64
_END = "\n# end\n"

_Call = Callable[[Sequence[Any]], Any]


class _Version:
    """Machine code for arguments of certain kinds, and sizes that meet a condition."""

    def __init__(
        self,
        function: FunctionType,
        kinds: dict[str, Kind],
        args: Sequence[Any],
        fp: FpMode,
        tune: bool,
    ) -> None:
        translation = translate(function, kinds, dict(zip(kinds, args, strict=True)))
        program = translation.program
        self.key = _key(kinds)
        self.is_current = translation.captures.are_current
        self._passed = [not isinstance(kind, Static) for kind in kinds.values()]
        self._captured = translation.captured_arrays
        self._program = program
        sizes = _sizes_to_tune_at(program, self._arguments(args)) if tune else None
        self.schedule = _scheduled(program, fp, sizes)
        self._compiled = cast(Compiled, self.schedule.compile())
        measured = {s.name for s in program.sizes if s.value is None or isinstance(s.value, Extent)}
        clauses = (each for each in conjuncts(program.precondition) if each.names <= measured)
        self._admits = predicate(all_of(clauses))

    def serves(self, args: Sequence[Any]) -> bool:
        given = dict(zip(self._program.parameters, self._arguments(args), strict=True))
        sizes = {}
        for size in self._program.sizes:
            if size.value is None:
                sizes[size.name] = int(given[size.name])
            elif isinstance(size.value, Extent):
                sizes[size.name] = given[size.value.array].shape[size.value.dimension]
        return self._admits(sizes)

    def _arguments(self, args: Sequence[Any]) -> tuple[Any, ...]:
        return (*compress(args, self._passed), *self._captured)

    def prepared(self, example: Sequence[Any]) -> _Call:
        """What runs the calls whose arguments have the same summaries as `example`."""
        run = self._compiled.prepared(self._arguments(example))
        if all(self._passed) and not self._captured:
            return run
        return lambda args: run(self._arguments(args))


class Jitted(Wrapper):
    """A function that compiles itself for the arguments that it is called with."""

    def __init__(self, function: FunctionType, fp: FpMode, tune: bool) -> None:
        super().__init__(function)
        self.fp, self.tune = fp, tune
        self._versions: deque[_Version] = deque(maxlen=_REMEMBERED_VERSIONS)
        self._recent: dict[object, tuple[_Version, _Call]] = {}
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._in_order(args, kwargs)
        summaries = tuple(map(_summary, args))
        recent = self._recent.get(summaries)
        if recent is None or not recent[0].is_current():
            version = self._version(args)
            if len(self._recent) >= _REMEMBERED_CALLS:
                self._recent.clear()
            recent = self._recent[summaries] = version, version.prepared(args)
        return recent[1](args)

    def schedule(self, /, *args: Any, **kwargs: Any) -> Schedule:
        """The schedule that a call with these arguments would run. Nothing is called."""
        return self._version(self._in_order(args, kwargs)).schedule.fork()

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def __repr__(self) -> str:
        return f"<jit function {self._function.__qualname__}>"

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        function = self._function
        code = function.__code__
        if not kwargs and len(args) == code.co_argcount and not code.co_kwonlyargcount:
            return args
        binder = _binder(function, code)
        # Defaults can be assigned at any time.
        binder.__defaults__, binder.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        in_order: tuple[Any, ...] = binder(*args, **kwargs)
        return in_order

    def _version(self, args: tuple[Any, ...]) -> _Version:
        kinds = {}
        for name, value in zip(self._function.__code__.co_varnames, args, strict=False):
            try:
                kinds[name] = kind_of(value)
            except SourceError as error:
                source = read(self._function)
                message = f"argument `{name}`: {error.message}"
                raise SourceError(message, source.place(source.tree)) from None
        key = _key(kinds)
        with self._lock:
            for version in self._versions:
                if version.key == key and version.is_current() and version.serves(args):
                    return version
            self._versions.appendleft(_Version(self._function, kinds, args, self.fp, self.tune))
            return self._versions[0]


@overload
def jit(function: Callable[..., Any], /, *, fp: FpMode = ..., tune: bool = ...) -> Jitted: ...
@overload
def jit(*, fp: FpMode = ..., tune: bool = ...) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None, /, *, fp: FpMode = "strict", tune: bool = False
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Specialise, optimise and compile a function at its first call. It needs no annotations.

        @lw.jit
        def smooth(u):
            u[1:-1] = (u[:-2] + u[2:]) / 2

    `fp` and `tune` are those of `lw.optimize`; it tunes at the sizes of that first call. The result
    is kept on disk for later processes.
    """
    if fp not in typing.get_args(FpMode):
        raise NotApplicable(f'`fp` is "strict", "fma" or "fast", not {fp!r}')
    if function is None:
        return functools.partial(jit, fp=fp, tune=tune)
    return Jitted(plain_function(function), fp, tune)


@functools.lru_cache(256)
def _binder(function: FunctionType, code: CodeType) -> Any:
    """A function with the same parameters that returns them. `Signature.bind` is too slow."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    bare = inspect.Signature([inspect.Parameter(each.name, each.kind) for each in parameters])
    binder = eval(f"lambda {str(bare)[1:-1]}: ({''.join(f'{name},' for name in bare.parameters)})")
    binder.__qualname__ = function.__qualname__
    return binder


def _summary(value: Any) -> object:
    """All that the choice of a version, and the sizes of a call, depend on."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.strides
    if kind is float:
        return kind
    if isinstance(value, (int, str, np.integer, np.bool_)):
        return kind, value
    if isinstance(value, np.ndarray):
        return kind, value.dtype, value.shape, value.strides
    if isinstance(value, (float, np.generic)):
        return kind
    return _constant(value)


def _constant(value: Any) -> object:
    """The same for objects that are compiled into the code alike."""
    if isinstance(value, tuple):
        return type(value), *map(_constant, value)
    plain = isinstance(value, int | float | str | slice | range | np.generic)
    return (type(value), repr(value)) if plain else Static(value)


def _key(kinds: dict[str, Kind]) -> list[object]:
    return [_constant(kind.value) if isinstance(kind, Static) else kind for kind in kinds.values()]


def _sizes_to_tune_at(program: Program, args: Sequence[Any]) -> dict[str, int] | None:
    """None if they are no use for that, as when the call is about to raise IndexError."""
    from loopwright.auto.tuner import sizes_of

    with contextlib.suppress(NotApplicable):
        return sizes_of(Kernel(program), args)
    return None


def _scheduled(program: Program, fp: FpMode, sizes: dict[str, int] | None) -> Schedule:
    """The optimiser's schedule, from its log on disk if this very program has been seen before.

    The program is translated afresh in every process, and a log is proved again as it is applied.
    So no entry can be stale, and a damaged one only costs the time to replace it.
    """
    from importlib.metadata import version

    import safer

    kernel = Kernel(program)
    key = ascii((program, fp, sizes, Target.host(), version("loopwright"))).encode()
    entry = cache.directory() / f"{hashlib.sha256(key).hexdigest()[:40]}.steps"
    with contextlib.suppress(OSError, UnicodeError, LoopwrightError):
        schedule = Schedule(kernel, fp=fp)
        if (text := entry.read_text("utf-8")).endswith(_END):
            schedule.apply(text)
            return schedule
    schedule = optimize(kernel, fp=fp, tune=sizes is not None, sizes=sizes)
    # If the cache cannot be written, compiling says so.
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with safer.open(entry, "w", encoding="utf-8", temp_file=True) as file:
            file.write(f"{schedule.log}{_END}")
    return schedule
