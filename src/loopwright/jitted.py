"""`lw.jit`: plain NumPy code, specialised and optimised when it is first called."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple, TypeAlias, overload

from loopwright.auto.optimize import optimize
from loopwright.explain.versions import call_report
from loopwright.frontend.kernel import Kernel
from loopwright.frontend.python.kernel import plain_function
from loopwright.frontend.python.numba.options import Semantics, fp_of, semantics_of
from loopwright.frontend.python.numba.signatures import is_signature
from loopwright.frontend.python.wrapper import Parcel, Wrapper
from loopwright.ir.errors import LoopwrightError, NotApplicable, Unfit
from loopwright.ir.process import NO_FORK
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.runtime import cache
from loopwright.runtime.bridge import DECLINED
from loopwright.schedule.schedule import Schedule
from loopwright.specialisations import Forecast, Specialisations
from loopwright.stored import key_of

_REMEMBERED_FUNCTIONS = 64
# In a stored log. Its notes are comments.
_NOTE, _END = "# note: ", "\n# end of steps and notes\n"


class JitOptions(NamedTuple):
    fp: FpMode
    tune: bool
    semantics: Semantics


class Jitted(Wrapper):
    """A function that compiles itself for the arguments that it is called with."""

    def __init__(self, function: FunctionType, options: JitOptions) -> None:
        super().__init__(function)
        self._options, self._semantics = options, options.semantics
        self.fp, self.tune = options.fp, options.tune
        self._specialisations = _new_specialisations(options)
        self._binder: tuple[CodeType, Any] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, specialisations = self._function, self._specialisations
        code = function.__code__
        is_plain = not kwargs and len(args) == code.co_argcount and not code.co_kwonlyargcount
        in_order = args if is_plain else self._in_order(args, kwargs)
        try:
            result = specialisations.enter(specialisations.entries, function, in_order)
            return specialisations.call(function, in_order) if result is DECLINED else result
        except Unfit:
            pass
        return function(*args, **kwargs)

    def schedule(self, /, *args: Any, **kwargs: Any) -> Schedule:
        """The schedule for a call with these arguments, as a kernel with the function's signature.

        Nothing is called.
        """
        return self._specialisations.schedule(self._function, self._in_order(args, kwargs)).fork()

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """For each nest, which version a call with these arguments runs, what was done to it and
        what stopped more. Nothing is called."""
        function = self._function
        head = f"{function.__qualname__}, at {function.__code__.co_filename}"
        try:
            forecast = self._specialisations.forecast(function, self._in_order(args, kwargs))
        except Unfit as reason:
            return f"{head}\nThis call runs in CPython: {reason}"
        return "\n".join([head, *_explained(forecast)])

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (Parcel.of(self), self._options)

    def __repr__(self) -> str:
        return f"<jit function {self._function.__qualname__}>"

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        function = self._function
        code = function.__code__
        if self._binder is None or self._binder[0] is not code:
            self._binder = code, _binder(function)
        binder = self._binder[1]
        # Defaults can be assigned at any time.
        binder.__defaults__, binder.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        in_order: tuple[Any, ...] = binder(*args, **kwargs)
        return in_order


def _explained(forecast: Forecast) -> Iterator[str]:
    yield from call_report(forecast.schedule._program, forecast.sizes)
    if forecast.overlaps:
        yield "Its arguments overlap, so it has code of its own, for windows on one array."
    for name, order in forecast.orders.items():
        yield f"The loops suit the order in which the axes of `{name}` lie, {order}."
    for name in forecast.copied:
        yield f"It works on a contiguous copy of `{name}`."
    if notes := forecast.schedule.notes:
        yield "The optimiser's notes on the full version, and on when the others run:"
        yield from (f"  {note}" for note in notes)


def _received(parcel: Parcel, options: JitOptions) -> Jitted:
    function, sent = parcel.open()
    if isinstance(sent, Jitted) and sent._options == options:
        return sent
    jitted = Jitted(function, options)
    jitted._specialisations = _shared_specialisations(
        function.__code__, function.__code__.co_filename, options
    )
    return jitted


@functools.lru_cache(_REMEMBERED_FUNCTIONS)
def _shared_specialisations(code: CodeType, file: str, options: JitOptions) -> Specialisations:
    """A worker gets the function anew with each task."""
    return _new_specialisations(options)


_Decorator: TypeAlias = Callable[[Callable[..., Any]], Jitted]


@overload
def jit(
    function: Callable[..., Any], /, *, fp: FpMode = ..., tune: bool = ..., **options: Any
) -> Jitted: ...
@overload
def jit(
    signatures: Any = ..., /, *, fp: FpMode = ..., tune: bool = ..., **options: Any
) -> _Decorator: ...
def jit(
    function: Any = None, /, *, fp: FpMode = "strict", tune: bool = False, **options: Any
) -> Jitted | _Decorator:
    """Specialise, optimise and compile a function at its first call. It needs no annotations.

        @lw.jit
        def smooth(u):
            u[1:-1] = (u[:-2] + u[2:]) / 2

    `fp` and `tune` are those of `lw.optimize`; it tunes at the sizes of that first call. The result
    is kept on disk for later processes. The other `options` are Numba's, and as there a signature
    or a list of them may stand in the place of the function.
    """
    if fp not in typing.get_args(FpMode):
        raise NotApplicable(f'`fp` is "strict", "fma" or "fast", not {fp!r}')
    function = options.pop("signature_or_function", function)
    signatures, function = (function, None) if is_signature(function) else (None, function)
    fp = fp_of(options.get("fastmath")) if fp == "strict" else fp
    chosen = JitOptions(fp, tune, semantics_of(signatures, options))

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(plain_function(function), chosen)

    return decorate if function is None else decorate(function)


@overload
def njit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def njit(signatures: Any = ..., /, **options: Any) -> _Decorator: ...
def njit(function: Any = None, /, **options: Any) -> Any:
    """`jit` with Numba's results: narrow integers widen, and `0.0` is a float64."""
    return jit(function, **{**options, "nopython": True, "forceobj": False})


def _binder(function: FunctionType) -> Any:
    """A function with the same parameters that returns them. `Signature.bind` is too slow."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    bare = inspect.Signature([inspect.Parameter(each.name, each.kind) for each in parameters])
    binder = eval(f"lambda {str(bare)[1:-1]}: ({''.join(f'{name},' for name in bare.parameters)})")
    binder.__qualname__ = function.__qualname__
    return binder


def _new_specialisations(options: JitOptions) -> Specialisations:
    fp, tune = options.fp, options.tune

    def scheduler(program: Program, args: Sequence[Any]) -> Schedule:
        return _scheduled(program, fp, _sizes_to_tune_at(program, args) if tune else None)

    return Specialisations(scheduler, fp, tunes=tune, semantics=options.semantics)


def _sizes_to_tune_at(program: Program, args: Sequence[Any]) -> dict[str, int] | None:
    """None if they are no use for that, as when the call is about to raise IndexError."""
    with NO_FORK:
        from loopwright.auto.tuner import sizes_of

    with contextlib.suppress(NotApplicable):
        return sizes_of(Kernel(program), args)
    return None


def _scheduled(program: Program, fp: FpMode, sizes: dict[str, int] | None) -> Schedule:
    """The optimiser's schedule, from its log on disk if this very program has been seen before.

    A log is proved again as it is applied, so a damaged one only costs the time to replace it.
    """
    with NO_FORK:
        import safer
    kernel = Kernel(program)
    key = key_of(program, fp, sizes, cache.installation())
    entry = cache.directory() / f"{key[:40]}.steps"
    with contextlib.suppress(OSError, UnicodeError, LoopwrightError):
        schedule = Schedule(kernel, fp=fp)
        if (text := entry.read_text("utf-8")).endswith(_END):
            schedule.apply(text)
            notes = (line for line in text.splitlines() if line.startswith(_NOTE))
            schedule._notes = tuple(line.removeprefix(_NOTE) for line in notes)
            # The cache evicts what has not been used for longest.
            with contextlib.suppress(OSError):
                entry.touch()
            return schedule
    schedule = optimize(kernel, fp=fp, tune=sizes is not None, sizes=sizes)
    # If the cache cannot be written, compiling says so.
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with safer.open(entry, "w", encoding="utf-8", temp_file=True) as file:
            notes = (f"{_NOTE}{' '.join(each.split())}\n" for each in schedule.notes)
            file.write(f"{schedule.log}{''.join(notes)}{_END}")
    return schedule
