"""From two functions to one of three answers: equal, differs or unproven."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from loopwright.ir.errors import Place, UnprovenSchedule, Witness
from loopwright.ir.process import deep
from loopwright.ir.types import FpMode
from loopwright.poly.budget import job
from loopwright.poly.spaces import affordable
from loopwright.prover import wording
from loopwright.prover.attempts import WORK, Setback, attempts
from loopwright.prover.check.doubts import Doubt
from loopwright.prover.check.verdict import Pair
from loopwright.prover.reading.interface import HEADROOM
from loopwright.prover.sides import Code, Side, read_pair

if TYPE_CHECKING:
    from loopwright.prover.refute.refuter import Refutation


@dataclass(frozen=True)
class Answer:
    """`message` has the difference, or what stood in the way of a proof. `program` is a C file that
    shows the difference. `calls` has the sizes of the test calls in which none showed."""

    verdict: Literal["equal", "differs", "unproven"]
    message: str = ""
    place: Place | None = None
    assumptions: tuple[str, ...] = ()
    witness: Witness | None = None
    program: str | None = None
    calls: tuple[Mapping[str, int], ...] = ()


@deep
def answer(original: Code, rewritten: Code, fp: FpMode, headroom: int = HEADROOM) -> Answer:
    with job(afresh=False), tempfile.TemporaryDirectory() as folder:
        try:
            with affordable(WORK):
                sides = read_pair(original, rewritten, headroom)
        except UnprovenSchedule as obstacle:
            said = f"{wording.setback(obstacle)}\n{wording.tested(())}"
            return Answer("unproven", said, obstacle.place)
        except RecursionError:
            return Answer("unproven", "The code is nested too deeply.")
        pair, outcomes = started(*sides, fp, headroom)
        return _settled(sides, pair, outcomes, fp, headroom, Path(folder))


def started(
    old: Side, new: Side, fp: FpMode, headroom: int = HEADROOM
) -> tuple[Pair | None, Iterable[Setback | None]]:
    """The pair, if both can be read, and how each attempt at a proof ends."""
    for side in (old, new):
        if side.reading.obstacle is not None:
            return None, [side.reading.obstacle]
    try:
        with affordable(WORK):
            pair = Pair(old.routine, new.routine, fp, headroom)
    except (Doubt, UnprovenSchedule) as setback:
        return None, [setback]
    return pair, attempts(pair)


def _settled(
    sides: tuple[Side, Side],
    pair: Pair | None,
    outcomes: Iterable[Setback | None],
    fp: FpMode,
    headroom: int,
    folder: Path,
) -> Answer:
    """A run is tried after each doubt, since it may cost less than the next attempt."""
    refuter, last = None, None
    for setback in outcomes:
        if setback is None:
            assert pair is not None
            with affordable(WORK):
                return Answer(
                    "equal", assumptions=tuple(wording.assumptions(pair, sides, headroom))
                )
        # An equal pair does not wait for the emitter and the templates.
        from loopwright.prover.refute.refuter import Refuter

        refuter = refuter or Refuter(*sides, pair, fp, folder)
        last = setback if last is None or isinstance(setback, Doubt) else last
        if isinstance(setback, Doubt) and (found := _shown(partial(refuter.from_doubt, setback))):
            return found
    assert refuter is not None and last is not None
    if found := _shown(refuter.from_constants):
        return found
    place = last.new or last.old if isinstance(last, Doubt) else last.place
    return Answer(
        "unproven", f"{wording.setback(last)}\n{refuter.summary()}", place, calls=refuter.agreed
    )


def _shown(search: Callable[[], Refutation | None]) -> Answer | None:
    with suppress(UnprovenSchedule), affordable(WORK):
        if (found := search()) is not None:
            place = found.witness.sink.place
            return Answer(
                "differs", found.message, place, witness=found.witness, program=found.program
            )
    return None
