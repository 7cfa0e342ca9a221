"""A schedule's history, gathered for a report."""

import inspect
import linecache
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from loopwright.emit.dialect import EmbeddedDialect
from loopwright.emit.helpers import PREFIX
from loopwright.emit.layout import wrapped
from loopwright.emit.region_block import replacement
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.errors import ScheduleError
from loopwright.report.story import DependenceRow, ShownCode, Stage, Story
from loopwright.schedule.log import StepCall
from loopwright.schedule.registry import STEPS
from loopwright.schedule.schedule import Schedule
from loopwright.schedule.state import propose


class Attempt(NamedTuple):
    """A step as it was written, and the schedule after it. `call` is the one that was refused."""

    step: str
    schedule: Schedule
    refusal: ScheduleError | None = None
    call: StepCall | None = None


def story(schedule: Schedule, attempts: Iterable[Attempt] | None = None) -> Story:
    """How a schedule came about: by `attempts`, or else by the steps of its log."""
    fresh = Schedule(schedule.kernel, fp=schedule.fp, target=schedule.target)
    history = [
        Attempt("source", fresh),
        *(_replayed(fresh, schedule) if attempts is None else attempts),
    ]
    rows = (
        DependenceRow(each.kind, each.array, each.source, each.sink, each.gaps, each.carrier)
        for each in fresh.dependences()
    )
    return Story(
        schedule.fp,
        _source(schedule.kernel),
        _output(schedule),
        tuple(map(_stage, history)),
        tuple(rows),
        fresh.parallelism(),
        schedule.notes,
    )


def _stage(attempt: Attempt) -> Stage:
    step, schedule, refusal, call = attempt
    proposal = None
    if refusal and refusal.witness and call and not STEPS[call.step].search:
        with suppress(ScheduleError):
            proposal = propose(schedule._state, call)[1].program
    return Stage(step, schedule._proven.program, str(schedule), refusal, proposal)


def _replayed(fresh: Schedule, schedule: Schedule) -> Iterator[Attempt]:
    for call in schedule.log:
        fresh = fresh.fork()
        fresh._call(call)
        yield Attempt(str(call), fresh)


def _source(kernel: Kernel) -> ShownCode:
    if isinstance(kernel, CKernel):
        region = region_of(kernel)
        start = region.text.rfind("\n", 0, region.start) + 1
        text, line = region.text[start : region.stop], region.text.count("\n", 0, start) + 1
    else:
        place = program_of(kernel).place
        lines = linecache.getlines(place.file)[place.line - 1 :]
        text, line = "".join(inspect.getblock(lines)), place.line
    return ShownCode(textwrap.dedent(text), line)


def _output(schedule: Schedule) -> ShownCode:
    if not isinstance(schedule.kernel, CKernel):
        return ShownCode(schedule.to_c())
    region = region_of(schedule.kernel)
    if region.obstacle:
        return ShownCode(f"/* The region is left as it is: {region.obstacle} */")
    dialect = EmbeddedDialect(PREFIX, may_fuse=schedule.fp != "strict")
    lines = replacement(region, schedule._program, dialect, fp=schedule.fp)
    rows = ("  /* the original loops */" if row is None else row for row in lines)
    return ShownCode("\n".join(wrapped(rows)))
