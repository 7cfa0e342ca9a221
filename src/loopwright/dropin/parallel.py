"""Planning a file's functions on the cores that its build leaves idle."""

import multiprocessing
import os
import re
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from loopwright.ir.cores import visible_cores

_T = TypeVar("_T")
_R = TypeVar("_R")

_MOST_WORKERS = 4
# Workers inherit these by the fork, so only numbers and results are pickled.
_JOBS: list[Callable[[int], object]] = []


def in_order(function: Callable[[_T], _R], items: Sequence[_T]) -> Generator[_R, None, None]:
    """As `map`. Closing it ends the work that is left."""
    is_shared = re.search(r"(^| )(-j(?!1\b)|--jobserver)", os.environ.get("MAKEFLAGS", ""))
    workers = 1 if is_shared else min(visible_cores(), len(items) // 2, _MOST_WORKERS)
    if workers < 2:
        yield from map(function, items)
        return
    _JOBS.append(lambda number: function(items[number]))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
    others = multiprocessing.active_children()
    try:
        yield from pool.map(_run, range(len(items)))  # type: ignore[misc]
    finally:
        for each in multiprocessing.active_children():
            if each not in others:
                each.kill()
        pool.shutdown()
        _JOBS.pop()


def _run(number: int) -> object:
    return _JOBS[-1](number)
