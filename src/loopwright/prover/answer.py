"""From two functions to one of three answers: equal, differs or unproven."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from loopwright.ir.errors import Place, UnprovenSchedule, Witness
from loopwright.ir.process import deep
from loopwright.ir.types import FpMode
from loopwright.poly.budget import job
from loopwright.poly.spaces import affordable
from loopwright.prover import wording
from loopwright.prover.check.doubts import Doubt, Gap
from loopwright.prover.check.verdict import Pair
from loopwright.prover.guess.advice import Lookahead
from loopwright.prover.guess.sources import guess_sources
from loopwright.prover.reading.interface import HEADROOM
from loopwright.prover.sides import Code, Side, read_pair

# In isl's operations, for each stage. That is some tens of seconds.
_WORK = 40_000_000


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
            with affordable(_WORK):
                sides = read_pair(original, rewritten, headroom)
        except UnprovenSchedule as obstacle:
            return Answer("unproven", _unread(obstacle) + "\n" + wording.tested(()), obstacle.place)
        except RecursionError:
            return Answer("unproven", "The code is nested too deeply.")
        return _Inquiry(*sides, fp, headroom, Path(folder)).answer()


def _unread(obstacle: UnprovenSchedule) -> str:
    return f"{obstacle.place}: the prover cannot follow this: {obstacle.message}."


class _Inquiry:
    def __init__(self, old: Side, new: Side, fp: FpMode, headroom: int, folder: Path) -> None:
        self._old, self._new, self._fp, self._headroom, self._folder = (
            old,
            new,
            fp,
            headroom,
            folder,
        )
        self._pair: Pair | None = None

    def answer(self) -> Answer:
        # Most pairs are equal, and need no compiler or templates.
        refuter, message, place = None, "", None
        for failure in self._failures():
            if failure is None:
                assert self._pair is not None
                with affordable(_WORK):
                    assumed = wording.assumptions(
                        self._pair, (self._old, self._new), self._headroom
                    )
                    return Answer("equal", assumptions=tuple(dict.fromkeys(assumed)))
            from loopwright.prover.refute.refuter import Refuter

            refuter = refuter or Refuter(self._old, self._new, self._pair, self._fp, self._folder)
            if isinstance(failure, Doubt):
                with suppress(UnprovenSchedule), affordable(_WORK):
                    if (found := refuter.from_doubt(failure)) is not None:
                        return Answer(
                            "differs", *found[:2], witness=found.witness, program=found.program
                        )
                message, place = (
                    f"The proof fails since {wording.reason(failure)}.",
                    failure.new or failure.old,
                )
            elif not message:
                is_read = self._pair is not None or not failure.place
                message = f"The proof stopped: {failure.message}." if is_read else _unread(failure)
                place = failure.place
        assert refuter is not None
        with suppress(UnprovenSchedule), affordable(_WORK):
            if (found := refuter.from_constants()) is not None:
                return Answer("differs", *found[:2], witness=found.witness, program=found.program)
        return Answer("unproven", f"{message}\n{refuter.summary()}", place, calls=refuter.agreed)

    def _failures(self) -> Iterator[Doubt | UnprovenSchedule | None]:
        """How each way to a proof fails. None is for one that succeeds."""
        for side in (self._old, self._new):
            if side.reading.obstacle is not None:
                yield side.reading.obstacle
                return
        try:
            with affordable(_WORK):
                pair = self._pair = Pair(
                    self._old.routine, self._new.routine, self._fp, self._headroom
                )
        except (Doubt, UnprovenSchedule) as failure:
            yield failure
            return
        try:
            with affordable(_WORK):
                if (sources := guess_sources(pair.old, pair.new, pair.calls, self._fp)) is not None:
                    pair.prove_by_order(sources)
            if sources is not None:
                yield None
        except (Doubt, UnprovenSchedule) as failure:
            yield failure
        reductions = pair.reductions()
        ways = [{}, reductions, *({name: op} for name, op in list(reductions.items())[:3])]
        failures = []
        for sums in (each for at, each in enumerate(ways) if each not in ways[:at]):
            try:
                with affordable(_WORK):
                    pair.prove_by_values(Lookahead(pair.old_flows, pair.new_flows, sums), sums)
                yield None
            except (Doubt, UnprovenSchedule) as failure:
                failures.append(failure)
                if not isinstance(failure, Doubt) or failure.gap not in _OF_VALUES:
                    break
        yield from failures[:2]


_OF_VALUES = (Gap.OTHER_VALUE, Gap.UNORDERED, Gap.OTHER_TERMS, Gap.UNINITIALISED)
