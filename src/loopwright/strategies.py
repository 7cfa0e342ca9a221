"""Hypothesis strategies for kernels, schedules and inputs. They need the extra `fuzz`.

@given(st.data(), lw.strategies.kernels())
def test_schedules_keep_the_result(data, kernel):
    schedule = data.draw(lw.strategies.schedules(kernel))
    args = data.draw(lw.strategies.inputs(kernel))
"""

import tempfile
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from loopwright.frontend.kernel import Kernel, program_of
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.kernels import random_kernel
from loopwright.fuzz.notations import random_notation
from loopwright.fuzz.specimen import Specimen
from loopwright.fuzz.steps import random_steps
from loopwright.ir.errors import ScheduleError, SourceError
from loopwright.ir.types import FpMode
from loopwright.schedule.schedule import Schedule
from loopwright.testing.defensive import defensive, leads
from loopwright.testing.exits import Endless
from loopwright.testing.inputs import FAMILIES, generate
from loopwright.testing.interpreter import interpret
from loopwright.testing.outcome import observe
from loopwright.testing.sizes import Sizer

try:
    from hypothesis import assume, note, reject
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError(
        "lw.strategies needs Hypothesis: install Loopwright's extra `fuzz`"
    ) from error

__all__ = ["inputs", "kernels", "schedules", "scripts", "sources"]

_MOST_INSTANCES = 20_000
_dice = st.randoms(use_true_random=False).map(Dice)


def sources(
    language: Literal["python", "c"] = "python", *, affine: bool | None = None
) -> st.SearchStrategy[str]:
    """Files that each define a kernel `f`. Nothing depends on data if `affine`, and may if not."""
    return _dice.map(lambda dice: _specimen(dice, language, affine).source)


@st.composite
def kernels(
    draw: st.DrawFn, language: Literal["python", "c"] | None = None, *, affine: bool | None = None
) -> Kernel:
    """Kernels, through either front end. A failing test prints the source."""
    specimen = _specimen(draw(_dice), language, affine)
    note(specimen.source)
    try:
        return specimen.load(Path(_scratch().name))
    except SourceError:
        reject()


@st.composite
def scripts(draw: st.DrawFn, kernel: Kernel, *, fp: FpMode = "strict", max_steps: int = 5) -> str:
    """Scripts for `kernel` whose last step may be refused. All the others are accepted."""
    schedule = draw(schedules(kernel, fp=fp, max_steps=max_steps - 1))
    last, _ = next(random_steps(draw(_dice), schedule), ("", False))
    return f"{schedule.log}{last}"


@st.composite
def schedules(
    draw: st.DrawFn, kernel: Kernel, *, fp: FpMode = "strict", max_steps: int = 5
) -> Schedule:
    """Schedules of `kernel`, made by trying up to `max_steps` steps of every kind."""
    schedule, dice = Schedule(kernel, fp=fp), draw(_dice)
    for line, _ in islice(random_steps(dice, schedule), dice.between(0, max(max_steps, 0))):
        with suppress(ScheduleError):
            schedule.apply(line)
    note(str(schedule.log))
    return schedule


@st.composite
def inputs(draw: st.DrawFn, kernel: Kernel, *, max_size: int = 8) -> tuple[Any, ...]:
    """Arguments on which `kernel` stays in bounds, and ends. An array outgrows `max_size` only if
    it must."""
    source = program_of(kernel)
    program = defensive(source)
    sizer = Sizer(program)
    sizing = sizer.near({name: draw(st.integers(0, max_size)) for name in sizer.knobs})
    if sizing is None:
        reject()
    made = generate(program, sizing, draw(st.sampled_from(FAMILIES)), draw(st.integers(0, 2**16)))
    try:
        assume(not observe(partial(interpret, program, limit=_MOST_INSTANCES), made).refused)
    except Endless:
        reject()
    arguments: tuple[Any, ...] = made.call(lambda *args: args, leads(source))
    return arguments


def _specimen(dice: Dice, language: Literal["python", "c"] | None, affine: bool | None) -> Specimen:
    if affine is None and dice.chance(10):
        return random_notation(dice, language)
    return random_kernel(dice, language, affine)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Kernels are read from files, which their messages point into."""
    return tempfile.TemporaryDirectory(prefix="loopwright-kernels-")
