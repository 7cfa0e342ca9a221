"""Lighter versions for the sizes at which the rules' schedule would lose.

The cost of each candidate is estimated at many sizes. Then tests of the source's trip counts are
picked, one at a time, for as long as one brings the calls markedly nearer to their best.
"""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import combinations

import numpy as np

from loopwright.auto.builtin import planned
from loopwright.auto.cycles import TEAM, Samples, cycles, value
from loopwright.auto.rules import LIGHT_RULES
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.ir.affine import Affine
from loopwright.ir.choice import Amount, Comparison
from loopwright.ir.code import Code, For, If, bodies, items
from loopwright.ir.control import INFINITY
from loopwright.ir.errors import ScheduleError
from loopwright.ir.expr import names_in
from loopwright.ir.printer import format_affine
from loopwright.ir.program import Program
from loopwright.lower.work import own_trips
from loopwright.poly.budget import job
from loopwright.poly.loopgen import generate
from loopwright.schedule.log import Log
from loopwright.schedule.schedule import Schedule

_SIZES = (1, 2, 3, 4, 6, 10, 17, 40, 100, 250, 700, 2000, 20_000, 500_000)
_POINTS = 600
# Each point is estimated at so many iterations of its loops.
_REPEATS = 6
_LONGEST_CALL = 1e11
# The rules were made for large sizes, where caches decide. There they are taken to gain this much.
_LARGE_WORK, _TRUSTED_GAIN = 1e9, 1.2
# The cycles of a call that are not the loops'; and of the tests of one pair of C's arrays.
_CALL, _GUARD, _ROW_GUARD = 30, 4, 60
# Being slower than the source counts so much more than missing a gain.
_SLOWER = 3
_TOLERANCE = 1.08
# What a test must save over all points, in the logarithm of their times; and what a version must.
_TEST_EARNS, _VERSION_EARNS = 1.5, 8
_MOST_TESTS = 4
_MOST_AMOUNTS = 48
_HEAVIEST_NESTS = 3
# A larger kernel would take too long to plan, or to compile, once more.
_MOST_FOR_LIGHT, _MOST_FOR_SOURCE = 40, 150


def with_versions(start: Schedule, full: Schedule) -> Schedule:
    """`full`, after whichever of the source's loops and a light schedule earn their place."""
    if len(start._program.statements) > _MOST_FOR_SOURCE:
        return full
    if isinstance(start.kernel, CKernel) and all(call.step == "inline" for call in full.log):
        # The user's compiler does as well on the user's text, which needs no tests.
        return _joined(start, [(start, "True")], full)
    candidates = [start]
    if full.log and len(start._program.statements) <= _MOST_FOR_LIGHT:
        light = next(planned(start, LIGHT_RULES))
        candidates += [light] * (light.log not in (Log(), full.log))
    with suppress(ScheduleError), job(afresh=False), np.errstate(all="ignore"):
        chosen = _Study(start).tests(candidates, full)
        return _joined(
            start,
            [(each, when) for each, when in zip(candidates, chosen, strict=True) if when],
            full,
        )
    return full


def _joined(start: Schedule, versions: list[tuple[Schedule, str]], full: Schedule) -> Schedule:
    """Each was proved from the same source, so its steps need no replay."""
    joined, notes = start.fork(), []
    for each, when in (*versions, (full, "")):
        joined._state, joined._log = each._state, reduce(Log, each.log, joined.log)
        if when:
            joined.version(when)
            what = "a light version, with threads alone," if each.log else "the source's order"
            notes.append(f"{what} runs {'at all sizes' if when == 'True' else f'if {when}'}")
    joined._notes = (*full.notes, *notes)
    return joined


class _Study:
    def __init__(self, start: Schedule) -> None:
        self._start, source = start, start._program
        code = generate(source)
        self._sizes = _sampled(source, code)
        self._source = cycles(source, self._sizes, start.target)
        work = _by_point(self._source.work)
        self._kept = (work < _LONGEST_CALL) & (_by_point(self._source.instances) > 0)
        self._work = work[self._kept]
        self._points = {name: each[::_REPEATS][self._kept] for name, each in self._sizes.items()}
        self._amounts = {amount: self._measure(amount) for amount in self._worth_testing(code)}

    def tests(self, candidates: Sequence[Schedule], full: Schedule) -> list[str | None]:
        """For each candidate, when it should run. The first is the source."""
        source, *lighter = costs = self._costs(candidates, full)
        current, best = lighter.pop(), np.minimum.reduce(costs)

        def loss(cost: Samples) -> Samples:
            found: Samples = np.log(cost / best) + _SLOWER * np.log(
                cost / source / _TOLERANCE
            ).clip(0)
            return found

        tests: list[str | None] = []
        # The source's test comes first in the code, so it is chosen last and knows the others.
        for cost in (*lighter, source):
            # What the source will take anyway is no merit of the light version.
            rival = current if cost is source else np.where(self._work < TEAM, cost, current)
            gains = loss(rival) - loss(cost)
            if cost is source:
                when, taken = self._best_tests(gains, 0, ("<", ">="))
            else:
                when, taken = self._best_tests(gains, _VERSION_EARNS, ("<",))
            current = np.where(taken, cost, current)
            tests.insert(0, when)
        return tests

    def _costs(self, candidates: Sequence[Schedule], full: Schedule) -> list[Samples]:
        target, guards = self._start.target, self._guards()
        found = [cycles(each._program, self._sizes, target) for each in (*candidates[1:], full)]
        works = [self._work, *(_by_point(each.work)[self._kept] for each in found)]
        if (large := self._is_large()).any():
            gain = np.median(np.minimum.reduce(works[:-1])[large] / works[-1][large])
            works[-1] = works[-1] * min(gain / _TRUSTED_GAIN, 1) if full.log else works[-1]
        overheads = [_by_point(each.overhead)[self._kept] + guards for each in found]
        source = self._work + _by_point(self._source.overhead)[self._kept]
        kernel = self._start.kernel
        if isinstance(kernel, CKernel) and region_of(kernel).teams:
            source = source / target.cores + TEAM / 2
        ours = (work + overhead for work, overhead in zip(works[1:], overheads, strict=True))
        return [cost + _CALL for cost in (source, *ours)]

    def _is_large(self) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
        """The points with much work and no thin loop, as far as there are any."""
        trips = [each for amount, each in self._amounts.items() if sum(map(len, amount)) == 1]
        if not trips or not len(self._work):
            return np.ones(len(self._work), bool)
        merit = np.minimum.reduce(trips) * np.minimum(self._work, _LARGE_WORK) ** (1 / 8)
        large: np.ndarray[tuple[int], np.dtype[np.bool_]] = merit >= np.quantile(merit, 0.97)
        return large

    def _guards(self) -> Samples:
        """What C's tests for overlap cost, which the source's own text is spared."""
        total, kernel = np.zeros(len(self._work)), self._start.kernel
        if not isinstance(kernel, CKernel):
            return total
        region = region_of(kernel)
        for footprint in (each for each in (region.footprint, region.surveyed) if each.conflicts):
            total += _GUARD * (len(footprint.spans) + len(footprint.conflicts))
            if footprint.survey is not None:
                survey = cycles(footprint.survey, self._sizes, self._start.target)
                total += _by_point(survey.work)[self._kept]
            for span in (each for each in footprint.spans if each.rows):
                ends = ((row.last - row.first + 1) for row in span.rows)
                counts = (
                    value(each, self._points) for each in ends if each.names <= self._points.keys()
                )
                total += _ROW_GUARD * math.prod(
                    (each.clip(0) for each in counts), start=np.ones(len(total))
                )
        return total

    def _worth_testing(self, code: Code) -> list[Amount]:
        """The work of the heaviest nests, and the products of some of their trips."""
        nests = sorted(set(_nests(code, ())), key=lambda each: (-len(each), _spelled((each,))))
        deepest = [e for e in nests if e and not any(_is_within(e, other) for other in nests)]
        heaviest = tuple(deepest[:_HEAVIEST_NESTS])
        parts = (part for n in range(1, 4) for each in heaviest for part in combinations(each, n))
        amounts = [heaviest, *((each,) for each in (*heaviest, *parts))] if heaviest else []
        return list(dict.fromkeys(amounts))[:_MOST_AMOUNTS]

    def _measure(self, amount: Amount) -> Samples:
        ones = np.ones(len(self._work))
        return sum(
            (math.prod((value(e, self._points) for e in each), start=ones) for each in amount),
            0 * ones,
        )

    def _best_tests(
        self, gains: Samples, least: float, ops: Sequence[Comparison]
    ) -> tuple[str | None, np.ndarray[tuple[int], np.dtype[np.bool_]]]:
        """Tests for the points that gain, and the points that they take."""
        taken, tests, earned = np.zeros(len(gains), bool), list[str](), 0.0
        if len(gains) and (gains > 0).all():
            return "True", ~taken
        while len(tests) < _MOST_TESTS and self._amounts:
            left = np.where(taken, 0, gains)
            found = {
                (amount, op): _best_limit(each, left, op)
                for amount, each in self._amounts.items()
                for op in ops
            }
            amount, op = max(found, key=lambda each: round(found[each][0], 1))
            gain, limit = found[amount, op]
            if gain < _TEST_EARNS:
                break
            taken |= (self._amounts[amount] < limit) == (op == "<")
            tests.append(f"{_spelled(amount)} {op} {limit}")
            earned += gain
        return (" or ".join(tests), taken) if tests and earned >= least else (None, taken & False)


def _best_limit(amounts: Samples, gains: Samples, op: Comparison) -> tuple[float, int]:
    """The most that the points on one side of a limit gain, and a round limit in that gap."""
    distinct, groups = np.unique(amounts, return_inverse=True)
    totals = np.cumsum(np.bincount(groups, gains, len(distinct)))[:-1]
    totals = totals if op == "<" else gains.sum() - totals
    if not len(totals):
        return 0, 0
    at = int(np.argmax(totals.round(2)))
    low, high = max(distinct[at], 0), distinct[at + 1]
    middle = math.ceil(math.sqrt((low + 0.5) * max(high, 0)))
    rounded = int(float(f"{middle:.1g}"))
    return float(totals[at]), min(
        max(rounded if low < rounded <= high else middle, int(low) + 1), 2**62
    )


def _sampled(source: Program, code: Code) -> dict[str, Samples]:
    """Sizes that the source's loops do not depend on are large, so that they bound nothing."""
    deciding: set[str] = set()
    for item in items(code):
        if isinstance(item, For):
            deciding |= item.start.names | item.last.names
        elif isinstance(item, If):
            deciding |= names_in(item.test)
    # Of `random`'s methods, only this one is promised to repeat in every Python.
    draw = random.Random(0).random
    # Where there are many sizes, few calls have large ones throughout.
    reach = [len(_SIZES) * (0.4 + 0.6 * (point % 4) / 3) for point in range(_POINTS)]
    sizes = {INFINITY: np.zeros(_POINTS)}
    for size in source.sizes:
        drawn = (
            [_SIZES[int(draw() * each)] for each in reach]
            if size.name in deciding
            else [2**20] * _POINTS
        )
        sizes[size.name] = np.array(drawn, float)
    return {name: np.repeat(each, _REPEATS) for name, each in sizes.items()}


def _by_point(samples: Samples) -> Samples:
    means: Samples = samples.reshape(-1, _REPEATS).mean(axis=1)
    return means


def _nests(code: Code, around: tuple[For, ...]) -> Iterator[tuple[Affine, ...]]:
    """For each loop, the trips that depend on sizes, of itself and those round it."""
    for item in code:
        inside = (*around, item) if isinstance(item, For) else around
        if isinstance(item, For):
            counts = (own_trips(loop, inside[:depth]) for depth, loop in enumerate(inside))
            yield tuple(e for e in counts if e is not None and e.terms and INFINITY not in e.names)
        for body in bodies(item):
            yield from _nests(body, inside)


def _is_within(part: tuple[Affine, ...], whole: tuple[Affine, ...]) -> bool:
    return len(part) < len(whole) and all(part.count(each) <= whole.count(each) for each in part)


def _spelled(amount: Amount) -> str:
    def factor(function: Affine) -> str:
        text = format_affine(function)
        return text if text.isidentifier() or amount == ((function,),) else f"({text})"

    return " + ".join(" * ".join(map(factor, product)) for product in amount)
