"""Lighter versions for the sizes at which the rules' schedule would lose.

The cost of each candidate is estimated at many sizes. Then a few tests of the source's trip counts
are found that bring the calls nearest to their best.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from loopwright.auto.builtin import planned
from loopwright.auto.cycles import TEAM, Cycles, cycles
from loopwright.auto.limits import LimitSearch, taken_by
from loopwright.auto.rules import LIGHT_RULES
from loopwright.auto.samples import Mask, Samples, holds, value
from loopwright.auto.users_threads import does_no_better, keeps_order
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.ir.affine import Affine, Condition, all_of, conjuncts, var
from loopwright.ir.choice import Amount, Comparison
from loopwright.ir.code import Code, For, If, bodies, items
from loopwright.ir.compiler import Unasked
from loopwright.ir.control import INFINITY
from loopwright.ir.errors import ScheduleError
from loopwright.ir.expr import Call, Expr, arrays_read, names_in
from loopwright.ir.intrinsics.fast import fast_form
from loopwright.ir.printer import format_affine
from loopwright.ir.program import Program, Size
from loopwright.ir.sizes import evaluate
from loopwright.ir.types import FpMode
from loopwright.lower.work import own_trips
from loopwright.poly.budget import job
from loopwright.poly.loopgen import generate
from loopwright.schedule.log import Log
from loopwright.schedule.schedule import Schedule

_LARGE_FACTOR = 100
_POINTS, _LEAST_VALID_SHARE, _RETRIES = 1200, 1 / 6, 4
# Each point is estimated at so many iterations of its loops.
_REPEATS = 8
# One or two sizes need fewer points. Each then stands so many times, and its estimates are pooled,
# without which tiles of a triangle can seem five times as dear as they are.
_COPIES = {1: 4, 2: 2}
_LARGEST_SIZE, _MOST_WORK, _LONGEST_CALL = 2e6, 1e10, 1e11
_THIN, _THIN_SHARE, _SQUARE_SHARE = (1, 1, 2, 3, 4, 6), 0.25, 0.15
_SHORT, _TALL_SHARE = (3, 5, 8, 10, 16, 20, 32, 64), 0.15
# The rules were made for large sizes, where caches decide. There they are taken to gain this much.
_TRUSTED_GAIN = 1.6
# From where a call begins to count as large to where it does in full, in instances and in trips.
_LARGE_WORK, _LARGE_TRIPS = (2e6, 3e7), (3, 16)
# The cycles of a call that are not the loops'; and of the tests of one pair of C's arrays.
_CALL, GUARD, _ROW_GUARD = 30, 4, 60
# Being slower than the source counts so much more than missing a gain.
_SLOWER = 5
# A gain that is missed counts up to this much more, as a call's cycles go from one to the other.
_MISSED_IF_LONG, _LONG_CALL = 3, (1e5, 1e7)
# Any loss counts this much more, however narrow.
_NO_GAIN = 2
# The logarithm of an estimate is often this far out, so a narrow gain may be a loss.
# Where a schedule only marks the source's loops, most of the two estimates' error is the same.
_ERROR, _ERROR_OF_MARKS = 0.25, 0.08
_MARKS = frozenset(("vectorize", "parallelize", "inline"))
# What a version must save over all points, in the logarithm of their times.
_VERSION_EARNS = 16
_MOST_AMOUNTS = 48
_HEAVIEST_NESTS = 3
# A larger kernel would take too long to plan, or to compile, once more.
_MOST_FOR_LIGHT, _MOST_FOR_SOURCE = 40, 64


def with_versions(start: Schedule, full: Schedule) -> Schedule:
    """`full`, after whichever of the source's loops and a light schedule earn their place."""
    if does_no_better(full):
        return _joined(start, [(start, "True")], full)
    # A C file has the source's text anyway.
    is_from_c = isinstance(start.kernel, CKernel)
    if len(start._program.statements) > _MOST_FOR_SOURCE and not is_from_c:
        return full
    if is_from_c and all(call.step == "inline" for call in full.log):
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
            what = "a light version, without tiles," if each.log else "the source's order"
            notes.append(f"{what} runs {'at all sizes' if when == 'True' else f'if {when}'}")
    joined._notes = (*full.notes, *notes)
    return joined


class _Study:
    def __init__(self, start: Schedule) -> None:
        self._start, source = start, start._program
        code = generate(source)
        self._sizes, self._copies = _sampled(source, code)
        kernel = start.kernel
        self._region = region = region_of(kernel) if isinstance(kernel, CKernel) else None
        self._unasked = region.unasked if region else Unasked.EXACT_VECTORS
        is_literal = self._unasked is not Unasked.ANY_VECTORS
        self._source = self._cycles(_computed(source, start.fp, is_source=is_literal))
        work = self._by_point(self._source.work)
        self._kept = (work < _LONGEST_CALL) & (self._by_point(self._source.instances) > 0)
        self._work = work[self._kept]
        self._points = {name: each[::_REPEATS][self._kept] for name, each in self._sizes.items()}
        self._amounts = {amount: self._measure(amount) for amount in self._worth_testing(code)}

    def tests(self, candidates: Sequence[Schedule], full: Schedule) -> list[str | None]:
        """For each candidate, when it should run. The first is the source."""
        source, *lighter, current = self._costs(candidates, full)
        # In a C file, a narrow gain is not worth the text.
        is_alike = full._program.language == "python" and {e.step for e in full.log} <= _MARKS
        error = _ERROR_OF_MARKS if is_alike else _ERROR

        def loss(cost: Samples) -> Samples:
            risk = error * np.logaddexp(0, np.log(cost / source) / error)
            dangers = _SLOWER * risk + _NO_GAIN * (cost > source)
            return np.asarray(np.log(cost) + dangers * (cost != source))

        def for_source(rival: Samples) -> tuple[str | None, Mask]:
            # Only tests for overlap that grow with the sizes can spoil a large call.
            grows = len(rival) and np.ptp(self._guards) > 0
            gains = loss(rival) - loss(source)
            gains *= 1 + (_MISSED_IF_LONG - 1) * (gains < 0) * _between(source, *_LONG_CALL)
            return self._best_tests(gains, 0, ("<", ">=") if grows else ("<",))

        tests: list[str | None] = []
        for cost in lighter:
            # The source's test comes first in the code, and what it takes is no merit of this one.
            _, small = for_source(np.minimum(cost, current))
            gains = np.where(small, 0, loss(current) - loss(cost))
            when, taken = self._best_tests(gains, _VERSION_EARNS, ("<",))
            current = np.where(taken, cost, current)
            tests.append(when)
        return [for_source(current)[0], *tests]

    def _cycles(self, program: Program) -> Cycles:
        return cycles(program, self._sizes, self._start.target, self._unasked)

    def _by_point(self, samples: Samples) -> Samples:
        return np.repeat(samples.reshape(-1, _REPEATS * self._copies).mean(axis=1), self._copies)

    def _costs(self, candidates: Sequence[Schedule], full: Schedule) -> list[Samples]:
        target, guards = self._start.target, self._guards
        programs = (_computed(each._program, each.fp) for each in (*candidates[1:], full))
        found = list(map(self._cycles, programs))
        source = self._work + self._by_point(self._source.overhead)[self._kept]
        if self._region and self._region.teams:
            source = source / target.cores + TEAM / 2
        ours = [self._by_point(each.work + each.overhead)[self._kept] for each in found]
        if full.log and not keeps_order(full):
            promised = np.minimum.reduce([source, *ours[:-1]]) / _TRUSTED_GAIN
            ours[-1] = ours[-1] * np.minimum(promised / ours[-1], 1) ** self._largeness()
        # Where the source's work is all unused, as in an image with no interior, nobody calls it.
        needed = self._by_point(found[-1].instances) > 0
        ours = [np.where(needed[self._kept], cost + guards, source) for cost in ours]
        return [cost + _CALL for cost in (source, *ours)]

    def _largeness(self) -> Samples:
        """From 0 to 1, for a point with much work and no thin loop."""
        trips = [each for amount, each in self._amounts.items() if sum(map(len, amount)) == 1]
        thinnest = np.minimum.reduce([*trips, np.full(len(self._work), math.inf)])
        instances = self._by_point(self._source.instances)[self._kept]
        large: Samples = _between(instances, *_LARGE_WORK) * _between(thinnest, *_LARGE_TRIPS)
        return large

    @cached_property
    def _guards(self) -> Samples:
        """What C's tests for overlap cost, which the source's own text is spared."""
        total, region = np.zeros(len(self._work)), self._region
        if region is None:
            return total
        for footprint in (each for each in (region.footprint, region.surveyed) if each.conflicts):
            total += GUARD * (len(footprint.spans) + len(footprint.conflicts))
            if footprint.survey is not None:
                survey = self._cycles(footprint.survey)
                total += self._by_point(survey.work)[self._kept]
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
        # A power of one size tells no more than the size does.
        plain = (e for e in amounts if len({f for p in e for f in p}) > 1 or e == ((e[0][0],),))
        return list(dict.fromkeys(plain))[:_MOST_AMOUNTS]

    def _measure(self, amount: Amount) -> Samples:
        ones = np.ones(len(self._work))
        return sum(
            (math.prod((value(e, self._points) for e in each), start=ones) for each in amount),
            0 * ones,
        )

    def _best_tests(
        self, gains: Samples, least: float, ops: Sequence[Comparison]
    ) -> tuple[str | None, Mask]:
        """Tests for the points that gain, and the points that they take."""
        if len(gains) and (gains > 0).all():
            return "True", gains > 0
        cases = LimitSearch(self._amounts, gains, ops).cases()
        taken = taken_by(cases, self._amounts, len(gains))
        if not cases or gains[taken].sum() < least:
            return None, taken & False
        spelled = ((f"{_spelled(a)} {op} {n}" for (a, op), n in each.items()) for each in cases)
        return " or ".join(map(" and ".join, spelled)), taken


def _between(amounts: Samples, low: float, high: float) -> Samples:
    return np.asarray(np.interp(np.log(amounts.clip(1)), np.log([low, high]), [0, 1]))


def _sampled(source: Program, code: Code) -> tuple[dict[str, Samples], int]:
    """The sizes, and how many copies of each point they have in a row. Those that the source's
    loops do not depend on are large, so that they bound nothing."""
    deciding: set[str] = set()
    for item in items(code):
        if isinstance(item, For):
            deciding |= item.start.names | item.last.names
        elif isinstance(item, If):
            deciding |= names_in(item.test)
    # Of `random`'s methods, only this one is promised to repeat in every Python.
    draw = random.Random(0).random
    names = [size.name for size in source.sizes if size.name in deciding]
    depth = max(map(len, _nests(code, ())), default=1)

    def points(count: int) -> NDArray[np.float64]:
        return np.array([_point(draw, len(names), depth) for _ in range(count)], float)

    copies = _COPIES.get(len(names), 1)
    drawn = points(_POINTS // copies)
    negative = {size.name for size in source.sizes if _is_negative(size)}
    # A specialisation serves only some sizes, and no other call should sway its tests.
    needs = all_of(e for e in conjuncts(source.precondition) if e.names <= set(names) - negative)
    if needs.names and not (is_valid := _meet(needs, names, drawn)).all():
        more = points(_RETRIES * len(drawn))
        valid = np.concatenate((drawn[is_valid], more[_meet(needs, names, more)]))
        if len(valid) >= _LEAST_VALID_SHARE * len(drawn):
            drawn = np.resize(valid, drawn.shape)
    drawn = np.repeat(drawn, copies, axis=0)
    sizes = {size.name: np.full(_POINTS, 2.0**20) for size in source.sizes}
    sizes |= {INFINITY: np.zeros(_POINTS), **dict(zip(names, drawn.T, strict=True))}
    sizes |= {name: -sizes[name] for name in negative}
    return {name: np.repeat(each, _REPEATS) for name, each in sizes.items()}, copies


def _meet(condition: Condition, names: list[str], points: NDArray[np.float64]) -> Mask:
    return holds(condition, dict(zip(names, points.T, strict=True))) > 0


def _is_negative(size: Size) -> bool:
    """C's `i < n * m` has the size `n * -m`, at whose positive values no loop runs."""
    formula = size.value
    if not isinstance(formula, Call) or formula.op != "mul" or arrays_read(formula):
        return False
    return bool(evaluate(formula, dict.fromkeys(names_in(formula), _LARGE_FACTOR)) < 0)


def _point(draw: Callable[[], float], count: int, depth: int) -> list[float]:
    """Some sizes are thin. The others share an amount of work, for a nest of that depth. Square
    arrays are far commoner than chance would make them, and so is a tall table of few columns."""
    if count > 2 and draw() < _TALL_SHARE:
        sizes: list[float] = [_SHORT[int(draw() * len(_SHORT))] for _ in range(count)]
        sizes[int(draw() * count)] = _LARGEST_SIZE ** (0.5 + draw() / 2) // 1
        return sizes
    weights = [(draw() > _THIN_SHARE) * (0.3 + draw()) for _ in range(count)]
    if draw() < _SQUARE_SHARE:
        weights = [1.0] * count
    total = max(sum(weights) * depth / max(count, 1), *weights, 0.3)
    work = _MOST_WORK ** draw()
    return [
        min(work ** (weight / total) // 1, _LARGEST_SIZE)
        if weight
        else _THIN[int(draw() * len(_THIN))]
        for weight in weights
    ]


def _nests(code: Code, around: tuple[For, ...]) -> Iterator[tuple[Affine, ...]]:
    """For each loop, the trips that depend on sizes, of itself and those round it."""
    for item in code:
        inside = (*around, item) if isinstance(item, For) else around
        if isinstance(item, For):
            counts = (own_trips(loop, inside[:depth]) for depth, loop in enumerate(inside))
            known = (e for e in counts if e is not None and e.terms and INFINITY not in e.names)
            yield tuple(map(_plainly, known))
        for body in bodies(item):
            yield from _nests(body, inside)


def _plainly(trips: Affine) -> Affine:
    """`n` reads better than `(n - 3) // 2 + 1`, and a limit can make up for the difference."""
    if len(trips.names) == 1:
        (name,) = trips.names
        if trips.evaluate({name: 2**20}) > trips.evaluate({name: 2**10}):
            return var(name)
    return trips - trips.constant if len(trips.names) > 1 else trips


def _is_within(part: tuple[Affine, ...], whole: tuple[Affine, ...]) -> bool:
    return len(part) < len(whole) and all(part.count(each) <= whole.count(each) for each in part)


def _spelled(amount: Amount) -> str:
    def factor(function: Affine) -> str:
        text = format_affine(function)
        return text if text.isidentifier() or amount == ((function,),) else f"({text})"

    return " + ".join(" * ".join(map(factor, product)) for product in amount)


def _computed(program: Program, fp: FpMode, *, is_source: bool = False) -> Program:
    """With the operations that its C will have. A C file's source version is the user's text."""
    if is_source and program.language != "python":
        form = _as_called
    elif fp == "fast":
        form = fast_form
    else:
        return program
    return replace(program, statements=tuple(s.rewritten(form) for s in program.statements))


def _as_called(expr: Expr) -> Expr:
    """gcc calls libm for C's `fmin` and `fmax`, so they cost what its other functions do."""
    if isinstance(expr, Call) and expr.op in ("fmin", "fmax"):
        return replace(expr, op="hypot")
    return expr
