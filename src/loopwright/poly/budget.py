"""The isl context, and the budget and memo that every question to isl goes through.

Work is counted in isl's operations, never in seconds, so what is affordable is the same in every
run. A question has a limit on the operations of its own. An `allowance` bounds all the work in a
block, nested questions included. Running out of either is never an answer: it raises.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import islpy as isl

from loopwright.ir.errors import UnprovenSchedule

_P = ParamSpec("_P")
_R = TypeVar("_R")

# A few seconds' worth. Few questions need a hundredth of it.
_QUESTION = 4_000_000
_PATIENCE = 10
# What the Python around a question costs, in operations, and what a new answer adds to that.
_ASKING, _ANSWERING = 8, 60
_TICK = 1024
_NEVER = 2**62
_MEMO_ENTRIES = 4096

CONTEXT = isl.Context()


class _Meter:
    """isl's count of operations, and the counts at which the work in hand must stop."""

    def __init__(self) -> None:
        # An isl context serves one thread at a time.
        self.lock = threading.RLock()
        self.per_question, self.in_job = _QUESTION, False
        self.question_end = self.allowance_end = _NEVER
        self.restart()

    def restart(self) -> None:
        # isl's count when it was last read, and the work outside isl.
        self.operations = self.outside = 0
        # Of the questions that the one in hand has asked: their operations, the most that one of
        # them needed, and whether one fell short.
        self.nested, self.need, self.short = 0, 0, False
        CONTEXT.reset_operations()
        self.arm()

    def arm(self) -> None:
        # To isl, 0 means no limit.
        end = min(self.question_end + self.nested, self.allowance_end - self.outside)
        CONTEXT.set_max_operations(max(end, 1))

    def read(self) -> int:
        """isl hides its count, so we look for the greatest limit that it has met."""
        step, rising = _TICK, True
        while step >= _TICK:
            CONTEXT.set_max_operations(self.operations + step)
            if passed := not _has_budget():
                self.operations += step
            rising = rising and passed
            step = step * 2 if rising else step // 2
        self.arm()
        return self.operations

    def is_spent(self) -> bool:
        return self.operations + self.outside >= self.allowance_end


def _has_budget() -> bool:
    try:
        isl.Val.zero(CONTEXT)
    except isl.Error:
        return False
    return True


def _require_budget() -> None:
    """Not every call of islpy raises once the budget is spent: some give None."""
    _METER.arm()
    if not _has_budget():
        raise OutOfBudget


class OutOfBudget(UnprovenSchedule):
    """A question has met its limit, or an allowance is spent."""

    def __init__(self, message: str = "the analysis ran out of budget", *details: Any) -> None:
        super().__init__(message, *details)


_METER = _Meter()
_MEMOS: list[Any] = []
# The thread that was asking is gone from a child. It was not inside isl, which holds the GIL.
os.register_at_fork(after_in_child=_METER.__init__)  # type: ignore[misc]


def spent() -> int:
    """A count of work that only grows. Differences of it mean something within an `allowance`."""
    with _METER.lock:
        return _METER.read() + _METER.outside


def is_spent() -> bool:
    """Whether the allowance in force is used up."""
    # The count is read to a tick, and isl may have stopped within one.
    return spent() + _TICK > _METER.allowance_end


def charge(work: int) -> None:
    """Count work that is done outside isl, as so many of its operations."""
    with _METER.lock:
        # What is refused is not done.
        _METER.outside += min(work, max(_METER.allowance_end - spent(), 0))
        _require_budget()


@contextlib.contextmanager
def allowance(work: float) -> Iterator[None]:
    """Once the block has done this much work, its questions raise, and so does leaving it."""
    with _METER.lock:
        outer = _METER.allowance_end
        try:
            _METER.allowance_end = min(outer, spent() + int(work))
            _METER.arm()
            try:
                yield
            except Exception:
                _require_budget()
                raise
            _require_budget()
        finally:
            _METER.allowance_end = outer
            _METER.arm()


@contextlib.contextmanager
def job(*, afresh: bool = True) -> Iterator[None]:
    """A block that has the meter to itself.

    Remembered answers are cheap, so a job that must do the same in any process starts `afresh`.
    One inside another does the same whenever that one does, and so keeps its answers.
    """
    with _METER.lock:
        if afresh and not _METER.in_job:
            for memo in _MEMOS:
                memo.cache_clear()
            if _METER.question_end == _METER.allowance_end == _NEVER:
                _METER.restart()
        outer = _METER.in_job
        try:
            _METER.in_job = True
            yield
        finally:
            _METER.in_job = outer


@contextlib.contextmanager
def per_question(operations: int = _QUESTION) -> Iterator[None]:
    """Another limit for the questions that are asked in the block."""
    with _METER.lock:
        usual = _METER.per_question
        try:
            _METER.per_question = operations
            yield
        finally:
            _METER.per_question = usual


def be_patient() -> None:
    """Raise the limit of the question in hand, for work that has nothing to fall back on."""
    _require_budget()
    _METER.question_end += _METER.per_question * _PATIENCE
    _METER.arm()


class _Entry:
    """The answer to a question, once there is one, under limits from `need` on.

    One that was found in spite of a question that ran out is good only `until` a greater limit.
    """

    __slots__ = ("answer", "need", "until")

    def __init__(self, *_: object, **__: object) -> None:
        self.answer: tuple[Any, ...] = ()
        self.need, self.until = 0, _NEVER


def query(function: Callable[_P, _R], remembered: int = _MEMO_ENTRIES) -> Callable[_P, _R]:
    """Make `function` a memoised question to isl.

    The questions that it asks count against limits of their own and leave its count as it was, so
    whether it runs out does not depend on which of them are remembered.
    """
    entries: Callable[..., _Entry] = functools.lru_cache(remembered)(_Entry)
    _MEMOS.append(entries)

    @functools.wraps(function)
    def ask(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        meter = _METER
        with meter.lock:
            meter.outside += _ASKING
            entry = entries(*args, **kwargs)
            # Under a lower limit, a remembered answer must not do what a new one could not.
            if entry.need > meter.per_question or meter.is_spent():
                meter.short = True
                raise OutOfBudget
            if not entry.answer or entry.until < meter.per_question:
                _find(entry, functools.partial(function, *args, **kwargs))
            if entry.need > meter.need:
                meter.need = entry.need
            if entry.until < _NEVER:
                meter.short = True
            answer: _R = entry.answer[0]
            return answer

    return ask


def _find(entry: _Entry, question: Callable[[], object]) -> None:
    meter = _METER
    meter.outside += _ANSWERING
    start, limit = meter.read(), meter.per_question
    _require_budget()
    end, nested, need, short = meter.question_end, meter.nested, meter.need, meter.short
    done = 0
    try:
        meter.question_end, meter.nested, meter.need, meter.short = start + limit, 0, 0, False
        meter.arm()
        try:
            answer = _answered(question)
        finally:
            done = meter.read() - start
        entry.need = min(max(meter.need, done - meter.nested), limit)
        entry.answer, entry.until = (answer,), limit if meter.short else _NEVER
    except OutOfBudget:
        # With more of an allowance, it might have been answered.
        entry.need, short = entry.need if is_spent() else limit + 1, True
        raise
    finally:
        meter.question_end, meter.need, meter.short = end, need, short
        meter.nested = nested + done
        meter.arm()


def _answered(question: Callable[[], _R]) -> _R:
    try:
        result = question()
    except Exception as error:
        _require_budget()
        if isinstance(error, isl.Error):
            raise UnprovenSchedule(f"isl failed ({error})") from None
        raise
    _require_budget()
    return result
