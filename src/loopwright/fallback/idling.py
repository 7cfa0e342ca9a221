"""Calls in which no nest is worth a crossing. Even the tests before the nests slow those down a
little, so later calls with such arguments run the function as it was written."""

import time
from collections.abc import Callable, Hashable, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

_IDLE_CALLS_NEEDED = 2
# One in so many goes back to the driver, and so does the next after one that is much longer.
_PERIOD, _MUCH = 16, 4
_REMEMBERED = 64


class _Streak(NamedTuple):
    calls: int
    seconds: float


class IdleCalls:
    def __init__(self) -> None:
        self._records: dict[Hashable, _Streak] = {}
        self.latest_seconds = 0.0

    def run(
        self,
        crossed: Callable[[], int],
        driver: Callable[..., Any],
        plain: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        """Make the call with one of the two. `crossed` tells how often machine code has run."""
        key = _key((*args, *kwargs, *kwargs.values()))
        calls, usual = self._records.pop(key, _Streak(0, 0.0))
        is_spared = calls >= _IDLE_CALLS_NEEDED and calls % _PERIOD > 0
        before, began = crossed(), time.perf_counter()
        result = (plain if is_spared else driver)(*args, **kwargs)
        self.latest_seconds = seconds = time.perf_counter() - began
        is_idle = seconds < _MUCH * usual if is_spared else crossed() == before
        if key is not None and is_idle:
            if len(self._records) >= _REMEMBERED:
                self._records.clear()
            self._records[key] = _Streak(calls + 1, usual if is_spared else seconds)
        return result


def _key(args: Sequence[Any]) -> Hashable:
    """What is likely to decide how long a call takes. None if an object may hide that."""
    parts: list[Hashable] = []
    for each in args:
        if isinstance(each, np.ndarray):
            parts.append((each.shape, each.dtype))
        elif type(each) in (int, float, bool, str, NoneType) or isinstance(each, np.number):
            parts.append(each)
        else:
            return None
    return tuple(parts)
