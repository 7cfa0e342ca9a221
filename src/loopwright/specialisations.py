"""A jitted function as translated for each kind of call, and the choice among those."""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from loopwright.frontend.kernel import Kernel
from loopwright.frontend.python.faults import SourceFault
from loopwright.frontend.python.kinds import Kind, ScalarType
from loopwright.frontend.python.numba.options import CPYTHON, Semantics
from loopwright.frontend.python.translate import Refusal, Translation, surveyed, tailored, translate
from loopwright.frontend.python.transposed import transposed
from loopwright.frontend.python.values import Static
from loopwright.frontend.python.windows import Overlaps, as_windows
from loopwright.ir.errors import Blocker, Place, ScheduleError, SourceError, Unfit
from loopwright.ir.process import deep
from loopwright.ir.program import Program
from loopwright.ir.returned import Returned
from loopwright.ir.types import FpMode
from loopwright.notices import issue, notices
from loopwright.runtime import cache
from loopwright.runtime.bridge import DECLINED, bridge
from loopwright.runtime.code import BuildOptions, MachineCode
from loopwright.runtime.contract import Contract, Sizes
from loopwright.runtime.entries import Entries, with_entry
from loopwright.runtime.loader import Compiled, Prepared
from loopwright.runtime.results import Order
from loopwright.schedule.schedule import Schedule
from loopwright.specialisation import CallKey, Specialisation, kinds_of, summary_of
from loopwright.stored import key_of, stored_translation

_REMEMBERED_CALLS = 1024
_REMEMBERED_SPECIALISATIONS = 64
# Calls that differ only in their objects' attributes are told apart by trying each in turn.
_REMEMBERED_RIVALS = 8
# After so many kinds of call have been refused, no further kind is translated.
_MOST_REFUSALS = 8

_MORE_ROOM, _MOST_ROOM = 8, 2**30

_APART = Overlaps({}, {})
_OVERLAP = "its arguments overlap"

_Call: TypeAlias = Callable[[Sequence[Any]], Any]
_Listener: TypeAlias = Callable[[Translation, Sequence[Any]], None]
_K = TypeVar("_K")
_V = TypeVar("_V")


class _Recent(NamedTuple):
    """A specialisation that has served arguments with certain summaries."""

    specialisation: Specialisation
    # How many of its values are arguments. `calls` go by the summaries of the others.
    own: int
    summary: Callable[[Any], object]
    calls: dict[object, Prepared]


class Refused(Unfit):
    """The function cannot be translated whole for this call."""

    def __init__(self, blockers: tuple[Blocker, ...]) -> None:
        super().__init__(blockers)
        self.blockers = blockers


class Forecast(NamedTuple):
    """How a call would run. `orders` has the arrays whose axes are not in row-major order."""

    schedule: Schedule
    sizes: Sizes
    copied: list[str]
    orders: dict[str, Order]
    overlaps: bool


class Specialisations:
    """All that has been compiled of one function. It refers to no argument, nor to the function."""

    def __init__(
        self,
        scheduler: Callable[[Program, Sequence[Any]], Schedule],
        fp: FpMode,
        *,
        tunes: bool,
        semantics: Semantics = CPYTHON,
        falls_back: bool = False,
    ) -> None:
        """If it `falls_back`, a call that cannot be translated raises `Refused`."""
        self._scheduler, self._fp, self._tunes = scheduler, fp, tunes
        self._semantics, self._falls_back = semantics, falls_back
        self._refusals: list[tuple[CallKey, Refusal]] = []
        self._translations, self.most_translations = 0, sys.maxsize
        # Of the latest call that C could not make at once.
        self._latest: tuple[Program, dict[str, Order], Sizes, list[str]] | None = None
        self._warned: set[Place] = set()
        self._specialisations: list[Specialisation] = []
        self._schedules: dict[Program, Schedule] = {}
        self._recent: dict[object, list[_Recent]] = {}
        self._overlapping: dict[object, tuple[Specialisation, _Call] | None] = {}
        # The calls that translation has left to CPython.
        self._unfit: dict[object, str] = {}
        # `enter(entries, function, args)` makes most calls, and gives DECLINED for the others.
        self.entries = Entries()
        self.enter: Callable[[Entries, FunctionType, tuple[Any, ...]], Any] = lambda *_: DECLINED
        self._lock = threading.RLock()
        _ALL_SPECIALISATIONS.add(self)

    def call(
        self, function: FunctionType, args: Sequence[Any], before: _Listener = lambda *_: None
    ) -> Any:
        """This raises `Unfit`, having written nothing, if only CPython can make the call.

        `before` is given what is about to run, and its arguments.
        """
        summaries = tuple(map(summary_of, args))
        for specialisation, own, summary, calls in self._recent.get(summaries, ()):
            values: Sequence[Any] | None = specialisation.find(function, args)
            if values is not None and (ready := calls.get(tuple(map(summary, values[own:])))):
                break
        else:
            if (like := (function.__code__, summaries)) in self._unfit:
                raise Unfit(self._unfit.get(like))
            try:
                specialisation, values = self._specialisation(function, args, _APART)
            except Unfit as reason:
                if not isinstance(reason, Refused) and self._translations < self.most_translations:
                    _remember(self._unfit, like, str(reason))
                raise
            ready = self._register(summaries, specialisation, values)
        try:
            before(specialisation.translation, values)
            return self._start(ready, values)
        except Unfit:
            if not (groups := specialisation.overlaps(values)) or not (
                sharing := as_windows(groups)
            ):
                raise
        kind = specialisation, *map(specialisation.summary, values)
        return self._call_overlapping(function, args, sharing, kind, before)

    def make_room(self) -> bool:
        """For longer lists and arrays in later calls. False if they have all that they can get."""
        rooms = [each.translation.room for each in self._specialisations]
        rooms = [each for each in rooms if each and each[0] < _MOST_ROOM]
        for room in rooms:
            room[0] *= _MORE_ROOM
        return bool(rooms)

    def schedule(self, function: FunctionType, args: Sequence[Any]) -> Schedule:
        specialisation, values = self._specialisation(function, args, None)
        return self._schedule(specialisation.program, values)

    @deep
    def forecast(self, function: FunctionType, args: Sequence[Any]) -> Forecast:
        """What `call` would do. It raises as that would before it runs anything."""
        specialisation, values = self._specialisation(function, args, _APART)
        if groups := specialisation.overlaps(values):
            if not (sharing := as_windows(groups)):
                raise Unfit("its arguments overlap, and are not windows on one array")
            try:
                specialisation, values = self._specialisation(function, args, sharing)
            except SourceError as error:
                raise Unfit(f"its arguments overlap, and then {error}") from None
        orders = specialisation.orders(values)
        sizes, copied = self._code_for(specialisation, values).foreseen(values)
        schedule = self._arranged(specialisation.program, orders, values)
        return Forecast(schedule, sizes, copied, orders, bool(groups))

    @property
    def kinds(self) -> list[tuple[object, ...]]:
        """The types of the arguments that it has been translated for, with None for the others."""
        listed = (each.key[0] for each in reversed(self._specialisations))
        plain = (
            tuple(k.dtype if isinstance(k, ScalarType) else k for k in each) for each in listed
        )
        return [*dict.fromkeys(plain)]

    @deep
    def latest(self) -> Forecast | None:
        """How a recent call ran."""
        if self._latest is None:
            return None
        program, orders, sizes, copied = self._latest
        return Forecast(self._arranged(program, orders, ()), sizes, copied, orders, False)

    def _register(
        self, summaries: object, specialisation: Specialisation, example: Sequence[Any]
    ) -> Prepared:
        rivals = self._recent.get(summaries, [])
        recent = next((each for each in rivals if each.specialisation is specialisation), None)
        if recent is None:
            recent = _Recent(
                specialisation, specialisation.translation.given, specialisation.summary, {}
            )
            _remember(self._recent, summaries, [recent, *rivals][:_REMEMBERED_RIVALS])
        key, calls = tuple(map(recent.summary, example[recent.own :])), recent.calls

        def first_call(values: Sequence[Any]) -> Any:
            # No code is built for arrays that are apart until a call has such.
            if specialisation.overlaps(values):
                raise Unfit(_OVERLAP)
            calls[key] = ready = self._prepared(specialisation, values)
            return self._start(ready, values)

        _remember(calls, key, first := Prepared(first_call))
        return first

    def _start(self, ready: Prepared, values: Sequence[Any]) -> Any:
        if ready.entry is not None:
            self.entries, self.enter = with_entry(self.entries, ready.entry), bridge().enter
        return ready.call(values)

    def _call_overlapping(
        self,
        function: FunctionType,
        args: Sequence[Any],
        sharing: Overlaps,
        like: object,
        before: _Listener,
    ) -> Any:
        key = like, *sharing.windows.items(), *map(summary_of, sharing.values.values())
        known = self._overlapping.get(key, ())
        if known is None:
            raise Unfit(_OVERLAP)
        if not known or (found := known[0].find(function, args)) is None:
            try:
                specialisation, values = self._specialisation(function, args, sharing)
            except SourceError:
                _remember(self._overlapping, key, None)
                raise Unfit(_OVERLAP) from None
            _remember(
                self._overlapping,
                key,
                known := (specialisation, self._prepared(specialisation, values).call),
            )
            found = specialisation.find(function, args) or ()
        specialisation, call = known
        before(specialisation.translation, values := specialisation.arguments(found, sharing))
        return specialisation.echoed(call(values), found)

    @deep
    def _specialisation(
        self, function: FunctionType, args: Sequence[Any], sharing: Overlaps | None
    ) -> tuple[Specialisation, Sequence[Any]]:
        """One for this call, and its arguments. With no `sharing` it keeps the signature."""
        try:
            kinds, unsupported = kinds_of(function, args)
        except SourceError as error:
            if self._falls_back and sharing is _APART:
                raise Refused(error.blockers) from None
            raise
        passed = [None if isinstance(kind, Static) else kind for kind in kinds.values()]
        key = passed, sharing and sharing.windows, unsupported
        with self._lock:
            for specialisation in () if unsupported else self._specialisations:
                values = (
                    specialisation.suited(function, args, sharing)
                    if specialisation.key == key
                    else None
                )
                if values is not None:
                    return specialisation, values
            example = {
                name: kind.value if isinstance(kind, Static) else value
                for (name, kind), value in zip(kinds.items(), args, strict=True)
            }
            specialisation, values = self._translated(function, key, kinds, example, sharing)
            self._specialisations = [
                specialisation,
                *self._specialisations[: _REMEMBERED_SPECIALISATIONS - 1],
            ]
            if self._tunes and sharing is _APART and not specialisation.orders(values):
                self._adopt_tuning(
                    specialisation.program, *self._specialisation(function, args, None)
                )
            return specialisation, values

    def _translated(
        self,
        function: FunctionType,
        key: CallKey,
        kinds: dict[str, Kind],
        example: dict[str, Any],
        sharing: Overlaps | None,
    ) -> tuple[Specialisation, Sequence[Any]]:
        args, unsupported = tuple(example.values()), key[-1]
        falls_back = self._falls_back and sharing is _APART
        for known, refusal in self._refusals if falls_back else ():
            if known == key and refusal.find(function, args) is not None:
                raise Refused(refusal.blockers)
        if falls_back and len(self._refusals) >= _MOST_REFUSALS:
            raise Refused(self._refusals[-1][1].blockers)
        if self._translations >= self.most_translations:
            raise Unfit("its types, or the values that are compiled in, keep changing")
        self._translations += 1
        call = function, kinds, example, self._fp
        earlier = [each.translation for each in self._specialisations]

        def make() -> Translation | Refusal:
            try:
                if unsupported:
                    raise SourceError(unsupported[0].reason, unsupported[0].place).also(unsupported)
                if sharing:
                    return tailored(*call, sharing, earlier, self._semantics)
                return translate(*call, semantics=self._semantics)
            except SourceError as error:
                refusal = surveyed(function, kinds, example, error.blockers, self._semantics)
                # CPython would only raise the same, and later.
                if falls_back and not (isinstance(error, SourceFault) and error.is_reached):
                    return refusal
                error.also(refusal.blockers)
                raise

        # A later process is likely to meet the same calls in the same order.
        occasion = key, self._fp, self._semantics, falls_back, len(earlier), len(self._refusals)
        for attempt in (partial(stored_translation, function, occasion, make), make):
            if isinstance(made := attempt(), Refusal):
                if attempt is make or made.find(function, args) is not None:
                    self._refusals.append((key, made))
                    raise Refused(made.blockers)
            elif made is not None:
                specialisation = Specialisation(key, made)
                found = specialisation.find(function, args)
                if attempt is make and found is not None:
                    return specialisation, specialisation.arguments(found, sharing)
                if (values := specialisation.suited(function, args, sharing)) is not None:
                    return specialisation, values
        raise Unfit(f"what {function.__name__}() captures changed while it was translated")

    def _adopt_tuning(self, program: Program, plain: Specialisation, values: Sequence[Any]) -> None:
        """Records are filed under the kernel that `schedule` shows, which has its floats in it."""
        if program != plain.program and program.body == plain.program.body:
            schedule = Schedule(Kernel(program), fp=self._fp)
            with contextlib.suppress(ScheduleError):
                schedule.apply(self._schedule(plain.program, values).log)
                _remember(self._schedules, program, schedule, _REMEMBERED_SPECIALISATIONS)

    @deep
    def _schedule(self, program: Program, values: Sequence[Any]) -> Schedule:
        with self._lock:
            if (schedule := self._schedules.get(program)) is None:
                schedule = self._scheduler(program, values)
                _remember(self._schedules, program, schedule, _REMEMBERED_SPECIALISATIONS)
            return schedule

    @deep
    def _prepared(self, specialisation: Specialisation, example: Sequence[Any]) -> Prepared:
        """What runs the calls whose arguments have the same summaries as `example`."""
        code, orders = self._code_for(specialisation, example), specialisation.orders(example)
        self._latest = specialisation.program, orders, *code.foreseen(example)
        return code.prepared(example)

    def _code_for(self, specialisation: Specialisation, example: Sequence[Any]) -> Compiled:
        orders = specialisation.orders(example)
        with self._lock:
            if (key := tuple(orders.items())) not in specialisation.compiled:
                specialisation.compiled[key] = self._compiled(specialisation, orders, example)
            return specialisation.compiled[key]

    def _arranged(
        self, program: Program, orders: dict[str, Order], values: Sequence[Any]
    ) -> Schedule:
        """The schedule for arrays whose axes lie in these orders."""
        if orders or program.returned.views:
            program = replace(program, returned=Returned())
        if orders:
            named = zip(program.parameters, values, strict=False)
            values = [each.transpose(orders[n]) if n in orders else each for n, each in named]
            program = transposed(program, orders)
        return self._schedule(program, values)

    def _compiled(
        self, specialisation: Specialisation, orders: dict[str, Order], values: Sequence[Any]
    ) -> Compiled:
        source = specialisation.program

        def scheduled() -> tuple[Contract, str]:
            schedule = self._arranged(source, orders, values)
            return Contract(source, schedule._program), str(schedule.log)

        # What is tuned follows its record, which may change.
        key = None if self._tunes else key_of(source, orders, self._fp)
        contract, log = cache.remembered(key, scheduled)
        translation, schedule = (
            specialisation.translation,
            partial(self._arranged, source, orders, values),
        )
        of_pranges = key and f"{key} {translation.pranges}" if translation.pranges else None
        issue(cache.remembered(of_pranges, partial(notices, translation, schedule)), self._warned)
        code = MachineCode(BuildOptions(self._fp, log, key=key))
        return Compiled(source, contract, code, orders, specialisation.find, translation.packing)


_ALL_SPECIALISATIONS: weakref.WeakSet[Specialisations] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held one does not exist in a child. What it was making is not yet listed."""
    for each in _ALL_SPECIALISATIONS:
        each._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


def _remember(table: dict[_K, _V], key: _K, value: _V, most: int = _REMEMBERED_CALLS) -> None:
    if len(table) >= most:
        table.clear()
    table[key] = value
