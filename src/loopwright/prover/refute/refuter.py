"""From a failed proof to a difference that a run has shown, if one can be found."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from loopwright.frontend.c.tokens import texts
from loopwright.ir.affine import affine, all_of, var
from loopwright.ir.errors import CompileError, Witness
from loopwright.ir.frozen import cached_property
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.poly.convert import to_set
from loopwright.poly.spaces import at_least, nearest, with_sizes
from loopwright.prover import wording
from loopwright.prover.check.doubts import Clash, Doubt, Gap, ValidCalls
from loopwright.prover.check.races import check_races
from loopwright.prover.check.safety import size_ranges
from loopwright.prover.check.verdict import Pair
from loopwright.prover.refute import witnesses
from loopwright.prover.refute.rig import Rig, Sighting, TestCall
from loopwright.prover.refute.search import DifferentialTest
from loopwright.prover.routine import ENDLESS, GOING, Need
from loopwright.prover.sides import Side
from loopwright.testing import thresholds

# Where a counter of a narrow type wraps.
_NARROW = {
    "char": 256,
    "int8_t": 256,
    "uint8_t": 256,
    "short": 2**16,
    "int16_t": 2**16,
    "uint16_t": 2**16,
}
_MOST_RACES = 4
_TEAMS = (2, 3, 5, 16)


class Refutation(NamedTuple):
    message: str
    witness: Witness
    program: str


class Refuter:
    def __init__(self, old: Side, new: Side, pair: Pair | None, fp: FpMode, folder: Path) -> None:
        self._old, self._new, self._pair, self._folder = old, new, pair, folder
        reordered = (each.statement for each in old.routine.actions if each.statement.reorders)
        # What has not been read may hold a reduction clause, which is leave to round otherwise.
        may_round = any(each.target.dtype.is_inexact for each in reordered) or (
            old.reading.obstacle is not None and _has_reduction(old)
        )
        self._is_exact = fp == "strict" and not may_round
        self._doubt: Doubt | None = None
        self._complaint = ""
        self._has_sought_races = False

    @cached_property
    def _test(self) -> DifferentialTest | None:
        routines = self._old.routine, self._new.routine
        try:
            rig = Rig(self._old, self._new, self._is_exact, self._folder)
        except CompileError as error:
            self._complaint = next(
                (e for e in error.message.splitlines()[1:] if "error" in e or "undefined" in e), ""
            )
            return None
        valid = self._pair.calls.sizes if self._pair else size_ranges(routines)
        may_hang = (
            self._pair is None
            or GOING in self._new.routine.arrays
            or (self._doubt is not None and self._doubt.gap is Need.ENDS)
        )
        return DifferentialTest(rig, self._old, self._new, valid, self._is_exact, may_hang)

    @property
    def agreed(self) -> tuple[Mapping[str, int], ...]:
        return tuple(self._test.agreed) if self._test else ()

    def summary(self) -> str:
        said = wording.tested(self.agreed)
        return (
            f"{said} The two do not build together: {self._complaint}" if self._complaint else said
        )

    def from_doubt(self, doubt: Doubt) -> Refutation | None:
        self._doubt = doubt
        # A race would make any run of the two a matter of chance, so it comes first.
        if self._pair is not None and not self._has_sought_races:
            self._has_sought_races = True
            try:
                self._pair.check_races()
            except Doubt as race:
                for each in self._smaller_races(race):
                    if (
                        each.gap is Gap.RACE
                        and each.clash
                        and (found := self._race(each, each.clash))
                    ):
                        return found
        return self._refutation(self._test.near(doubt.points) if self._test else None)

    def _smaller_races(self, race: Doubt) -> list[Doubt]:
        """Other pairs of accesses may race at smaller sizes. The smallest comes first."""
        assert self._pair is not None
        routine, races = self._new.routine, [race]
        names = [name for name in routine.sizes if name not in routine.products and name != ENDLESS]
        for _ in range(_MOST_RACES):
            point = nearest(with_sizes(races[0].points, names), len(names)) or ()
            natural = all_of(var(name) >= 0 for name in names)
            smaller = natural & (sum(map(var, names), affine(0)) < sum(point[: len(names)]))
            try:
                check_races(
                    routine, ValidCalls(self._pair.calls.sizes & to_set(smaller, ()).params())
                )
                break
            except Doubt as found:
                races.insert(0, found)
        return races

    def from_constants(self) -> Refutation | None:
        constants: list[int] = []
        for side in (self._new, self._old):
            if isinstance(side.code, Program):
                constants += thresholds.in_program(side.code)
            else:
                constants += thresholds.in_unit(side.code.unit)
                words = texts(side.code.span(side.code.declaration.body or range(0)))
                constants[:0] = (limit for word, limit in _NARROW.items() if word in words)
        return self._refutation(
            self._test.around(list(dict.fromkeys(constants))) if self._test else None
        )

    def _refutation(self, found: tuple[TestCall, Sighting] | None) -> Refutation | None:
        if found is None or self._test is None:
            return None
        (call, seen), rig = found, self._test.rig
        sizes = rig.all_sizes(call.sizes)
        witness = witnesses.of_run(seen, self._old.routine, self._new.routine, sizes, self._doubt)
        message = wording.difference(seen.kind, seen.text, witness, call.threads)
        return Refutation(message, witness, rig.text(call))

    def _race(self, doubt: Doubt, clash: Clash) -> Refutation | None:
        try:
            rig = Rig(self._old, self._new, True, self._folder, clash)
        except CompileError:
            return None
        count, split = len(rig.sizes), len(clash.first[0].statement.iterators)
        points = with_sizes(doubt.points, rig.sizes)
        for least in (0, 3, 8):
            point = nearest(at_least(points, count, least), count)
            assert point is not None
            sizes, instances = dict(zip(rig.sizes, point, strict=False)), point[count:]
            levels = clash.construct.levels
            is_backward = instances[: levels.stop] > instances[split : split + levels.stop]
            if clash.construct.kind in ("lanes", "ivdep") and not is_backward:
                return None
            for style, threads in enumerate(_TEAMS):
                call = TestCall(sizes, style % 2, 0, threads, milliseconds=2000)
                if (seen := rig.run(call)).kind == "race":
                    witness = witnesses.of_race(
                        clash, self._new.routine, rig.all_sizes(sizes), instances
                    )
                    message = wording.difference(seen.kind, seen.text, witness, threads)
                    return Refutation(message, witness, rig.text(call))
        return None


def _has_reduction(side: Side) -> bool:
    if isinstance(side.code, Program):
        return any(each.reorders for each in side.code.statements)
    return any(each.text.startswith("#pragma omp") for each in side.code.tokens)
