"""The speed-up that a schedule allows on many cores, from its work and its span.

It is a model. The threads of each team are dealt its iterations as OpenMP would deal them, at the
costs of `cycles.py`, and the team ends with its last thread. Memory is never a limit.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopwright.auto.cycles import (
    BLAS_CALL,
    CHUNK,
    FROM_DATA,
    TEAM,
    CostModel,
    costed_code,
    idle_cycles,
    start_and_trips,
    starts_threads,
)
from loopwright.auto.samples import Samples, Values, holds, value
from loopwright.explain.versions import variant_at
from loopwright.ir.affine import Affine
from loopwright.ir.code import Code, For, Gemm, If, Item, items
from loopwright.ir.control import INFINITY
from loopwright.ir.expr import Holds
from loopwright.ir.program import Program
from loopwright.ir.target import Target
from loopwright.ir.tree import Threads
from loopwright.lower.bands import band, has_loops, remarked
from loopwright.lower.concurrency import as_shared_out, cost_of_copies
from loopwright.poly.loopgen import generate

CORES = (16, 64)
# So many runs of a team are looked at, and so many iterations of all those together. Each of these
# is costed at so many places in the loops inside it.
_RUNS, _ITERATIONS, _PLACES = 48, 6144, 16
# Further chunks are too small to matter.
_MOST_CHUNKS_FOR_A_THREAD = 32
# A smaller share of the time is not worth a word.
_NOTABLE = 0.05

Cause = Literal["serial", "idle", "teams"]
_CAUSES: dict[Cause, str] = {
    "serial": "{} runs on one thread",
    "idle": "{} has too few or uneven iterations",
    "teams": "{} starts and ends its teams",
}


class Loss(NamedTuple):
    cause: Cause
    where: str

    def __str__(self) -> str:
        return _CAUSES[self.cause].format(self.where)


@dataclass(frozen=True)
class Scaling:
    """In cycles. `work` is the time on one thread, and `span` that with a core for each iteration.
    `losses` has, for each number of cores, all that adds to an even share of the work."""

    work: float
    span: float
    losses: Mapping[int, Mapping[Loss, float]]

    def time(self, cores: int) -> float:
        return self.work / cores + sum(self.losses[cores].values())

    def speed_up(self, cores: int) -> float:
        return self.work / self.time(cores) if self.work else 1

    @property
    def parallelism(self) -> float:
        return self.work / self.span if self.work else 1

    def limit(self, cores: int) -> str | None:
        """The greatest loss, if it is worth a word."""
        losses = self.losses[cores]
        worst = max(losses, key=losses.__getitem__, default=None)
        if worst is None or losses[worst] <= _NOTABLE * self.time(cores):
            return None
        return f"{losses[worst] / self.time(cores):.0%} of the time is lost where {worst}"


def scaling(
    program: Program, sizes: Mapping[str, int], target: Target, cores: Sequence[int] = CORES
) -> Scaling:
    """Of the version that these sizes get, against itself on one thread."""
    values = {name: np.full(1, float(n)) for name, n in {**sizes, INFINITY: FROM_DATA}.items()}
    tally = _Tally(replace(target, cores=1), cores, from_c=program.language != "python")
    tally.code(costed_code(variant_at(program, sizes)), _Points(values, np.ones(1)), None)
    return Scaling(tally.work, tally.span, tally.losses)


def scaling_report(program: Program, sizes: Mapping[str, int], target: Target) -> Iterator[str]:
    """Nothing for a version that has no threads."""
    if not any(map(_has_team, generate(variant_at(program, sizes)))):
        return
    cores = sorted({*CORES, max(target.cores, min(CORES))})
    found = scaling(program, sizes, target, cores)
    gains = ", ".join(f"{found.speed_up(n):.1f}x on {n} cores" for n in cores)
    yield f"{gains} and {found.parallelism:.1f}x at most, over one thread"
    if limit := found.limit(cores[0]):
        yield f"on {cores[0]} cores, {limit}"
    yield f"it ignores memory bandwidth, and keeps the schedule made for {target.cores} cores"


class _Points(NamedTuple):
    """Some iterations of the loops round a piece of code, and how many each stands for."""

    values: Values
    weights: Samples

    def inside(self, loop: For, most: int) -> tuple["_Points", NDArray[np.intp]]:
        """With about `most` in all, evenly spaced. Also gives the point that each lies in."""
        start, trips = start_and_trips(loop, self.values)
        counts = trips.clip(0, max(most // max(len(trips), 1), 2)).astype(int)
        outer = np.repeat(np.arange(len(trips)), counts)
        number = np.arange(len(outer)) - (counts.cumsum() - counts)[outer]
        stride = trips[outer] / counts[outer]
        values = {name: each[outer] for name, each in self.values.items()}
        values[loop.iterator] = start[outer] + np.floor((number + 0.5) * stride) * loop.step
        return _Points(values, self.weights[outer] * stride), outer

    def where(self, taken: Samples) -> "_Points":
        kept = taken > 0
        return _Points({name: each[kept] for name, each in self.values.items()}, self.weights[kept])


class _Run(NamedTuple):
    """One run of a threaded loop: its iterations in order, in groups that cost the same."""

    counts: Samples
    costs: Samples

    def time(self, loop: For, cores: int) -> float:
        """Until the last thread is done."""
        how = loop.marks.threads or Threads()
        ends = np.cumsum([0, *self.counts])
        cuts = _chunks(loop, round(ends[-1]), cores)
        chunks = np.diff(np.interp(cuts, ends, np.cumsum([0, *(self.counts * self.costs)])))
        if how.schedule == "static":
            return float(np.bincount(np.arange(len(chunks)) % cores, chunks, 1).max())
        done = [0.0] * cores
        for chunk in chunks.tolist():
            heapq.heapreplace(done, done[0] + chunk + CHUNK)
        return max(done)


def _chunks(loop: For, trips: int, cores: int) -> Samples:
    """The iterations at which they begin, and the end."""
    how = loop.marks.threads or Threads()
    length = how.chunk or 1
    if how.schedule == "guided":
        cuts = [0]
        while (rest := trips - cuts[-1]) > 0:
            cuts.append(cuts[-1] + min(max(math.ceil(rest / cores), length), rest))
        return np.array(cuts, float)
    if how.schedule == "static" and how.chunk is None:
        length = math.ceil(trips / cores)
    elif loop.marks.chunks:
        length = trips // (loop.marks.chunks * cores) + 1
    length = max(length, trips // (_MOST_CHUNKS_FOR_A_THREAD * cores), 1)
    return np.append(np.arange(0.0, trips, length), trips)


def _cells(shape: Sequence[Affine], points: _Points) -> Samples:
    return math.prod((value(e, points.values) for e in shape), start=np.ones(len(points.weights)))


def _has_team(item: Item) -> bool:
    inside = items((item,))
    return any(isinstance(e, Gemm) or (isinstance(e, For) and e.marks.threads) for e in inside)


class _Tally:
    def __init__(self, target: Target, cores: Sequence[int], *, from_c: bool) -> None:
        self._from_c = from_c
        self._target, self.work, self.span = target, 0.0, 0.0
        self.losses: dict[int, dict[Loss, float]] = {n: defaultdict(float) for n in cores}

    def code(self, code: Code, points: _Points, around: For | None) -> None:
        for item in code if len(points.weights) else ():
            match item:
                case If(Holds(condition), then, otherwise) if has_loops((item,)) or _has_team(item):
                    taken = holds(condition, points.values)
                    self.code(then, points.where(taken), around)
                    self.code(otherwise, points.where(1 - taken), around)
                case For() if item.marks.threads:
                    started = starts_threads(item, points.values).astype(float)
                    self._team(item, points.where(started))
                    self._idle_team(item, points.where(1 - started), around)
                case For() if _has_team(item):
                    self.code(item.body, points.inside(item, _RUNS)[0], item)
                case Gemm():
                    self.work += float(self._costs((item,), points) @ points.weights)
                    self._wait(Loss("teams", "BLAS"), BLAS_CALL * points.weights.sum())
                case _:
                    self._serial(item, points, item if isinstance(item, For) else around)

    def _costs(self, code: Code, points: _Points) -> Samples:
        """On one thread. Like iterations get like figures, so sampling makes no team uneven."""
        values = {name: each.repeat(_PLACES) for name, each in points.values.items()}
        model = CostModel(self._target, len(points.weights) * _PLACES, _PLACES, from_c=self._from_c)
        work = model.code(code, values, threaded=True).work
        return np.asarray(work.reshape(-1, _PLACES).mean(axis=1))

    def _serial(self, item: Item, points: _Points, loop: For | None) -> None:
        work = float(self._costs((item,), points) @ points.weights)
        self.work, self.span = self.work + work, self.span + work
        for cores, losses in self.losses.items():
            losses[Loss("serial", _spelled(loop))] += work - work / cores

    def _wait(self, loss: Loss, cycles: float) -> None:
        self.span += cycles
        for losses in self.losses.values():
            losses[loss] += cycles

    def _idle_team(self, loop: For, points: _Points, around: For | None) -> None:
        if len(points.weights):
            self._serial(loop, points, loop)
            if cycles := idle_cycles(loop, repeated=around is not None, from_c=self._from_c):
                self._wait(Loss("teams", _spelled(loop)), cycles * points.weights.sum())

    def _team(self, loop: For, points: _Points) -> None:
        if not len(points.weights):
            return
        teams, idle = (Loss(cause, _spelled(loop)) for cause in ("teams", "idle"))
        self._wait(teams, TEAM * points.weights.sum())
        # The threads add up their copies of an array in turn.
        for _, shape in cost_of_copies(loop):
            cells = float(_cells(shape, points) @ points.weights)
            for cores, losses in self.losses.items():
                losses[teams] += cells * cores
        loop = as_shared_out(loop)
        for run, weight in zip(self._runs(loop, points), points.weights, strict=True):
            work = float(run.counts @ run.costs)
            self.work += work * weight
            self.span += run.costs.max(initial=0) * weight
            for cores, losses in self.losses.items():
                losses[idle] += (run.time(loop, cores) - work / cores) * weight

    def _runs(self, loop: For, points: _Points) -> Iterator[_Run]:
        loops, count = band(loop), len(points.weights)
        inner = _Points(points.values, np.ones(count))
        owners: NDArray[np.intp] = np.arange(count)
        for each in loops:
            inner, outer = inner.inside(each, _ITERATIONS)
            owners = owners[outer]
        if not len(owners):
            costs = inner.weights
        elif has_loops(loops[-1].body):
            costs = self._costs(loops[-1].body, inner)
        else:
            # An iteration of a vector loop has no cost of its own.
            whole = self._costs((remarked(loop, threads=None),), points)
            costs = whole[owners] / np.bincount(owners, inner.weights)[owners]
        for number in range(count):
            counts, own = inner.weights[owners == number], costs[owners == number]
            if parts := loop.marks.parts:
                counts, own = counts * parts, own / parts
            yield _Run(counts, own)


def _spelled(loop: For | None) -> str:
    if loop is None:
        return "the code outside the loops"
    return f'"{loop.name}"' + f" of line {loop.place.line}" * bool(loop.place)
