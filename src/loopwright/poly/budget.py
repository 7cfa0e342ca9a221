"""The isl context, and the budget and memo that every question to isl goes through."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar, cast

import islpy as isl

from loopwright.ir.errors import UnprovenSchedule

_P = ParamSpec("_P")
_R = TypeVar("_R")

# A few seconds' worth. Few questions need a hundredth of it.
OPERATIONS = 4_000_000
_PATIENCE = 10
_MEMO_ENTRIES = 4096

CONTEXT = isl.Context()
CONTEXT.set_max_operations(OPERATIONS)

# An isl context serves one thread at a time.
_LOCK = threading.RLock()


@contextlib.contextmanager
def patience() -> Iterator[None]:
    """A larger budget, inside a `query`, for work that has no alternative to fall back on."""
    usual = CONTEXT.get_max_operations()
    CONTEXT.set_max_operations(usual * _PATIENCE)
    try:
        yield
        CONTEXT.reset_operations()
    finally:
        CONTEXT.set_max_operations(usual)


def _require_budget() -> None:
    """Not every call of islpy raises once the budget is spent: some give None."""
    try:
        isl.Val.zero(CONTEXT)
    except isl.Error:
        raise UnprovenSchedule("the analysis ran out of budget") from None


def query(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make `function` a memoised question to isl, with a budget of its own.

    The count restarts on the way in and out, remembered or not, so whether a question runs out
    does not depend on what was asked before. Running out is never an answer: it raises.
    """

    def answer(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            _require_budget()
            if isinstance(error, isl.Error):
                raise UnprovenSchedule(f"isl failed ({error})") from None
            raise
        _require_budget()
        return result

    remembered = cast(Callable[_P, _R], functools.lru_cache(_MEMO_ENTRIES)(answer))

    @functools.wraps(function)
    def ask(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with _LOCK:
            CONTEXT.reset_operations()
            try:
                return remembered(*args, **kwargs)
            finally:
                CONTEXT.reset_operations()

    return ask
