"""When a schedule runs the instances of a slice: in which tile, wave and step of time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from loopwright.ir.affine import Affine, Floor
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Leaf, Loop, loops_along, placed_leaves, runs_at_once
from loopwright.report.slices import Dot, Values


@dataclass(frozen=True)
class Moment:
    """`time` alternates child numbers and positions, from the top of the tree down to `leaf`."""

    time: tuple[int, ...]
    leaf: Leaf
    loops: tuple[Loop, ...]

    @property
    def tile(self) -> dict[str, int]:
        """Its position in each loop that runs over tiles."""
        levels = zip(self.loops, self.leaf.positions, self.time[1::2], strict=True)
        return {loop.name: at for loop, position, at in levels if any(_divisions(position))}

    @property
    def wave(self) -> tuple[int, ...] | None:
        """The same for all instances in one run of a threaded loop, and None outside any."""
        depths = (depth for depth, loop in enumerate(self.loops) if loop.threads is not None)
        return next((self.time[: 2 * depth + 1] for depth in depths), None)


class Clock:
    """Finds the source's instances in a scheduled program."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._leaves: dict[str, list[tuple[Address, Leaf, tuple[Loop, ...]]]] = defaultdict(list)
        for address, leaf in placed_leaves(program.body):
            around = tuple(loops_along(program.body, address))
            self._leaves[program.statement[leaf.statement].label].append((address, leaf, around))

    def leaves(self, statement: Statement) -> list[tuple[Address, Leaf, tuple[Loop, ...]]]:
        """Where it runs, whole or in parts. It has no leaves once inlined or recomputed."""
        return [
            entry
            for entry in self._leaves[statement.label]
            if f"{entry[1].statement}.".startswith(f"{statement.name}.")
            if self._program.statement[entry[1].statement].iterators == statement.iterators
        ]

    def moment(self, statement: Statement, values: Values) -> Moment | None:
        for address, leaf, around in self.leaves(statement):
            domain = self._program.statement[leaf.statement].domain
            if leaf.filter.evaluate(values) and domain.evaluate(values):
                time = [0] * (2 * len(address) - 1)
                time[::2] = address
                time[1::2] = [position.evaluate(values) for position in leaf.positions]
                return Moment(tuple(time), leaf, around)
        return None

    def tile_size(self, statement: Statement, iterator: str) -> int:
        """How many values of an iterator the outermost tiles that cut it span, or 1."""
        outermost = []
        for _, leaf, _ in self.leaves(statement):
            spans = (
                [
                    each.divisor // max(abs(each.value.coefficient(iterator)), 1)
                    for each in _divisions(position)
                    if iterator in each.value.names
                ]
                for position in leaf.positions
            )
            outermost += next(filter(None, spans), [])
        return max(min(outermost, default=1), 1)


def _divisions(position: Affine) -> Iterator[Floor]:
    return (atom for atom, _ in position.terms if isinstance(atom, Floor))


def steps_of_time(moments: Mapping[Dot, Moment]) -> dict[Dot, int]:
    """When each would run if there were a thread or a lane for every concurrent iteration."""
    steps: dict[Dot, int] = {}

    def run(dots: list[Dot], level: int, start: int) -> int:
        """Time the dots, which agree before `level`, and give the first step after them."""
        first = moments[dots[0]]
        if level == len(first.time):
            steps.update(dict.fromkeys(dots, start))
            return start + 1
        together, end = level % 2 == 1 and runs_at_once(first.loops[: level // 2 + 1]), start
        for _, group in groupby(dots, lambda dot: moments[dot].time[level]):
            end = max(end, run(list(group), level + 1, start if together else end))
        return end

    if moments:
        run(sorted(moments, key=lambda dot: moments[dot].time), 0, 0)
    return steps
