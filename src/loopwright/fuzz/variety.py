"""Picks runs in which a program's exits are taken early, late and never."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from loopwright.ir.program import Program
from loopwright.testing.coverage import exits_of
from loopwright.testing.points import Point

_T = TypeVar("_T")

# By statement, the instances that stored something.
Stored: TypeAlias = Mapping[str, Collection[Point]]


def most_varied(program: Program, runs: Sequence[tuple[_T, Stored]], most: int) -> list[_T]:
    """The busiest run, and then those that show the most that is new."""
    exits = {each.name for each in exits_of(program)}
    busiest = sorted(runs, key=lambda run: -sum(map(len, run[1].values())))
    left = [(run, _traits(exits, stored)) for run, stored in busiest]
    chosen: list[_T] = []
    seen: set[Hashable] = set()
    while left and len(chosen) < most:
        run, traits = max(left, key=lambda each: len(each[1] - seen)) if chosen else left[0]
        chosen.append(run)
        seen |= traits
        left = [each for each in left if not each[1] <= seen]
    return chosen


def _traits(exits: set[str], stored: Stored) -> set[Hashable]:
    """Whether each statement runs once or more, and in which iterations each exit is taken."""
    traits: set[Hashable] = {(name, min(len(points), 2)) for name, points in stored.items()}
    for name in exits:
        traits |= {(name, point[-1:]) for point in stored.get(name, ())} or {name}
    return traits
