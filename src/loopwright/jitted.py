"""`lw.jit`: plain NumPy code, specialised and optimised when it is first called."""

import contextlib
import functools
import inspect
import sys
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, MappingProxyType, MethodType
from typing import Any, NamedTuple, TextIO, TypeAlias, overload

from loopwright.auto.optimize import optimize
from loopwright.auto.scaling import scaling_report
from loopwright.explain.versions import call_report
from loopwright.fallback import handover, report
from loopwright.fallback.idling import IdleCalls
from loopwright.fallback.mixture import Mixtures, follows, only_offers
from loopwright.frontend.kernel import Kernel
from loopwright.frontend.python.kernel import plain_function
from loopwright.frontend.python.numba.options import Semantics, fp_of, semantics_of
from loopwright.frontend.python.numba.signatures import is_signature
from loopwright.frontend.python.numba.twin import AsWritten, Twin
from loopwright.frontend.python.source import read
from loopwright.frontend.python.wrapper import Parcel, Wrapper
from loopwright.ir.errors import Blocker, CompileError, NotApplicable, OutOfRoom, SourceError, Unfit
from loopwright.ir.process import NO_FORK
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.runtime import cache
from loopwright.runtime.bridge import DECLINED
from loopwright.runtime.dispatch import GATHERS, Dispatcher
from loopwright.schedule.schedule import Schedule
from loopwright.specialisations import Forecast, Refused, Specialisations
from loopwright.stored import key_of

_REMEMBERED_FUNCTIONS = 64
# After so many refused calls, most are not looked at, if they last less than so many seconds.
_PATIENCE, _BRIEF = 8, 1e-3


class JitOptions(NamedTuple):
    fp: FpMode
    tune: bool
    semantics: Semantics
    fallback: bool


class Jitted(Wrapper):
    """A function that compiles itself for the arguments that it is called with."""

    # Each instance has its own. Once there is machine code, that is reached with no Python frame.
    __slots__ = ("__call__",)
    __call__: Callable[..., Any]

    def __init__(self, function: FunctionType, options: JitOptions, written: AsWritten) -> None:
        super().__init__(function)
        self._written = written
        self._options, self._semantics = options, options.semantics
        self.fp, self.tune = options.fp, options.tune
        self._specialisations, self._mixtures = _compilations(options)
        self._under_numba = Twin(function, options.semantics, options.fp, written)
        self._is_left_to_numba = False
        self._binder: tuple[CodeType, Any] | None = None
        # What CPython runs, and the function's code that it was made for.
        self._driver: tuple[CodeType | None, FunctionType] = None, function
        # What takes the calls on a detour: that, or Numba's function.
        self._detour: Callable[..., Any] = function
        # Calls in a row that machine code could not make.
        self._misses = 0
        self._has_warned, self._idle = False, IdleCalls()
        self._dispatcher: Dispatcher | None = None
        self.__call__ = self._call

    def _dispatch(self) -> Dispatcher:
        """Have C take the calls, with all that is known now."""
        known = self._function, self._specialisations.entries, self._detour
        if (dispatcher := self._dispatcher) is None or not dispatcher.is_for(*known):
            dispatcher = Dispatcher(*known, self._call)
            self._dispatcher, self.__call__ = dispatcher, dispatcher.call
        return dispatcher

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self._function
        code = function.__code__
        is_plain = not (kwargs or code.co_kwonlyargcount or code.co_flags & GATHERS)
        in_order = (
            args if is_plain and len(args) == code.co_argcount else self._in_order(args, kwargs)
        )
        blockers: Sequence[Blocker] = ()
        try:
            result = self._in_machine_code(in_order)
            self._misses = 0
            self._dispatch().close_detour()
            return result
        except Unfit as reason:
            blockers = reason.blockers if isinstance(reason, Refused) else ()
        # With no blockers, the call may be one that must raise, and Numba checks no subscript.
        is_numbas = bool(blockers) and self._is_numbas(blockers)
        if blockers and not self._has_warned:
            name = function.__qualname__
            warnings.warn(report.warning(name, blockers, self._semantics, is_numbas), stacklevel=2)
            self._has_warned = True
        self._misses += 1
        if is_numbas:
            with contextlib.suppress(Unfit):
                result = (twin := self._under_numba.callable())(*args, **kwargs)
                self._open_detour(twin, spares=False)
                return result
        driver, crossed = self._in_cpython(), self._mixtures.crossed
        self._mixtures.wake()
        may_idle = only_offers(driver, self._semantics)
        try:
            if may_idle:
                return self._idle.run(crossed, driver, function, args, kwargs)
            return driver(*args, **kwargs)
        finally:
            if blockers and self._misses > _PATIENCE and self._idle.latest_seconds < _BRIEF:
                # Crossing costs more than such calls can gain.
                self._is_left_to_numba = True
                self._open_detour(driver, spares=may_idle and not crossed())

    def _is_numbas(self, blockers: Sequence[Blocker]) -> bool:
        if self._under_numba.has_refused or not handover.is_open(self._semantics):
            return False
        if not (self._is_left_to_numba or self._has_warned):
            self._is_left_to_numba = not handover.has_nests_to_gain(self._function, blockers)
        return self._is_left_to_numba

    def _in_machine_code(self, args: tuple[Any, ...]) -> Any:
        function, known = self._function, self._specialisations
        while True:
            try:
                result = known.enter(known.entries, function, args)
                return known.call(function, args) if result is DECLINED else result
            except OutOfRoom:
                if not known.make_room():
                    raise

    def _open_detour(self, callee: Callable[..., Any], *, spares: bool) -> None:
        self._detour = callee
        try:
            self._dispatch().open_detour(spares=spares)
        except CompileError:
            # The call needed no compiler, and has been made.
            self._misses = -sys.maxsize

    def _in_cpython(self) -> FunctionType:
        function, known = self._function, self._driver
        if known[0] is not function.__code__ or not follows(known[1], function):
            is_mixed = self._options.fallback or self._semantics.numba_types
            mixture = self._mixtures.of(function) if is_mixed else None
            driver = mixture.bound(function, self) if mixture else function
            known = self._driver = function.__code__, driver
        return known[1]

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
        except Refused as reason:
            lines = [f"  {each}" for each in reason.blockers]
            if self._is_numbas(reason.blockers):
                return "\n".join([head, "It is left to Numba, because of these parts:", *lines])
            lines.insert(0, "These parts run in CPython:")
        except Unfit as reason:
            lines = [f"This call runs in CPython: {reason}"]
        else:
            return "\n".join([head, *_explained(forecast)])
        self._in_cpython()
        return "\n".join([head, *lines, *report.nest_reports(self._mixtures)])

    # What code that was written for Numba asks of a jitted function.

    @property
    def signatures(self) -> list[tuple[object, ...]]:
        return self._specialisations.kinds

    @property
    def targetoptions(self) -> Mapping[str, Any]:
        return MappingProxyType(self._written.options)

    def compile(self, signature: Any) -> "Jitted":
        written = self._written._replace(signatures=signature)
        options = self._options._replace(semantics=semantics_of(*written))
        return Jitted(self._function, options, written)

    def recompile(self) -> None:
        self._specialisations, self._mixtures = _compilations(self._options)
        self._driver, self._misses = (None, self._function), 0
        self._dispatcher, self.__call__ = None, self._call
        self._under_numba = Twin(self._function, self._semantics, self.fp, self._written)

    def parallel_diagnostics(self, signature: object = None, level: int = 1) -> None:
        latest = self._specialisations.latest()
        print(*(_explained(latest) if latest else report.nest_reports(self._mixtures)), sep="\n")

    def inspect_types(self, file: TextIO | None = None, **style: object) -> None:
        if latest := self._specialisations.latest():
            print(f"{self._function.__qualname__} {self.signatures}\n{latest.schedule}", file=file)

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when a function that it still compiles calls this one."""
        return self._under_numba.numba_type

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (Parcel.of(self), self._options, self._written)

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
    schedule = forecast.schedule
    if lines := list(scaling_report(schedule._program, forecast.sizes, schedule.target)):
        yield "By a model of its work and span:"
        yield from (f"  {line}" for line in lines)
    if notes := schedule.notes:
        yield "The optimiser's notes on the full version, and on when the others run:"
        yield from (f"  {note}" for note in notes)


def _received(parcel: Parcel, options: JitOptions, written: AsWritten) -> Jitted:
    function, sent = parcel.open()
    if isinstance(sent, Jitted) and sent._options == options:
        return sent
    jitted = Jitted(function, options, written)
    jitted._specialisations, jitted._mixtures = _shared_compilations(
        function.__code__, function.__code__.co_filename, options
    )
    return jitted


@functools.lru_cache(_REMEMBERED_FUNCTIONS)
def _shared_compilations(
    code: CodeType, file: str, options: JitOptions
) -> tuple[Specialisations, Mixtures]:
    """A worker gets the function anew with each task."""
    return _compilations(options)


_Decorator: TypeAlias = Callable[[Callable[..., Any]], Jitted]


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    fp: FpMode = ...,
    tune: bool = ...,
    fallback: bool = ...,
    **options: Any,
) -> Jitted: ...
@overload
def jit(
    signatures: Any = ...,
    /,
    *,
    fp: FpMode = ...,
    tune: bool = ...,
    fallback: bool = ...,
    **options: Any,
) -> _Decorator: ...
def jit(
    function: Any = None,
    /,
    *,
    fp: FpMode = "strict",
    tune: bool = False,
    fallback: bool = True,
    **options: Any,
) -> Jitted | _Decorator:
    """Specialise, optimise and compile a function at its first call. It needs no annotations.

        @lw.jit
        def smooth(u):
            u[1:-1] = (u[:-2] + u[2:]) / 2

    `fp` and `tune` are those of `lw.optimize`; it tunes at the sizes of that first call. The result
    is kept on disk for later processes. Statements that cannot be compiled run in CPython, with one
    `FallbackWarning`, or without `fallback` raise `SourceError`. The other `options` are Numba's,
    and as there a signature or a list of them may stand in the place of the function.
    """
    if fp not in typing.get_args(FpMode):
        raise NotApplicable(f'`fp` is "strict", "fma" or "fast", not {fp!r}')
    function = options.pop("signature_or_function", function)
    signatures, function = (function, None) if is_signature(function) else (None, function)
    fp = fp_of(options.get("fastmath")) if fp == "strict" else fp
    chosen = JitOptions(fp, tune, semantics_of(signatures, options), fallback)

    def decorate(function: Callable[..., Any]) -> Jitted:
        plain = plain_function(function)
        # Now, since its file may change before the first call.
        with contextlib.suppress(*[SourceError] * fallback):
            read(plain)
        return Jitted(plain, chosen, AsWritten(signatures, options))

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
    names = function.__code__.co_varnames[: len(parameters)]
    binder = eval(f"lambda {str(bare)[1:-1]}: ({''.join(f'{name},' for name in names)})")
    binder.__qualname__ = function.__qualname__
    return binder


def _compilations(options: JitOptions) -> tuple[Specialisations, Mixtures]:
    """Where to keep what is compiled of the whole function, and of its parts."""
    new = functools.partial(_new_specialisations, options)
    return new(options.semantics), Mixtures(new, options.semantics)


def _new_specialisations(options: JitOptions, semantics: Semantics) -> Specialisations:
    fp, tune = options.fp, options.tune

    def scheduler(program: Program, args: Sequence[Any]) -> Schedule:
        return _scheduled(program, fp, _sizes_to_tune_at(program, args) if tune else None)

    return Specialisations(
        scheduler, fp, tunes=tune, semantics=semantics, falls_back=options.fallback
    )


def _sizes_to_tune_at(program: Program, args: Sequence[Any]) -> dict[str, int] | None:
    """None if they are no use for that, as when the call is about to raise IndexError."""
    with NO_FORK:
        from loopwright.auto.tuner import sizes_of

    with contextlib.suppress(NotApplicable):
        return sizes_of(Kernel(program), args)
    return None


def _scheduled(program: Program, fp: FpMode, sizes: dict[str, int] | None) -> Schedule:
    """The optimiser's schedule, from its log on disk if this very program has been seen before."""
    kernel, made = Kernel(program), list[Schedule]()

    def optimised() -> tuple[str, tuple[str, ...]]:
        made.append(optimize(kernel, fp=fp, tune=sizes is not None, sizes=sizes))
        return str(made[0].log), tuple(made[0].notes)

    log, notes = cache.remembered(key_of("log", program, fp, sizes), optimised)
    if made:
        return made[0]
    schedule = Schedule(kernel, fp=fp)
    schedule.apply(log)
    schedule._notes = notes
    return schedule
