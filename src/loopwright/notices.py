"""What `lw.jit` warns of in code that it compiles: totals that may wrap, and idle `prange`s."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from loopwright.frontend.python.translate import Translation
from loopwright.ir.errors import (
    IllegalSchedule,
    ParallelWarning,
    Place,
    ScheduleError,
    WrapWarning,
)
from loopwright.ir.tree import loops
from loopwright.schedule.schedule import Schedule


class Notice(NamedTuple):
    category: type[Warning]
    place: Place
    message: str


def notices(translation: Translation, scheduled: Callable[[], Schedule]) -> list[Notice]:
    found = [Notice(WrapWarning, *each) for each in translation.narrow_totals]
    if translation.pranges:
        found += _sequential(translation.pranges, scheduled())
    return found


def _sequential(pranges: Iterable[Place], schedule: Schedule) -> Iterator[Notice]:
    """One that could have threads, and has too little work for them, goes unmentioned."""
    program = schedule._program
    threaded = {
        (loop.place, program.statement[leaf.statement].label)
        for _, loop in loops(program.body)
        for leaf in loop.leaves * (loop.threads is not None)
    }
    source = Schedule(schedule.kernel, fp=schedule.fp)
    for _, loop in loops(source._program.body):
        bulk = max(loop.leaves, key=lambda leaf: len(leaf.positions)).statement
        if loop.place and loop.place in pranges and (loop.place, bulk) not in threaded:
            try:
                source.fork().parallelize(loop.name)
            except ScheduleError as error:
                why = "would race" if isinstance(error, IllegalSchedule) else "are not proved safe"
                lead = f"this `prange` runs in order, since threads {why}"
                yield Notice(ParallelWarning, loop.place, f"{lead}: {error.message}")


def issue(found: Iterable[Notice], issued: set[Place]) -> None:
    """Warn of each, at the user's line, unless one has been `issued` there."""
    for category, place, message in found:
        if place not in issued:
            warnings.warn_explicit(message, category, place.file, place.line)
            issued.add(place)
