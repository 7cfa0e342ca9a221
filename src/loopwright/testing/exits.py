"""The instances of a program whose loops the data end, found while it runs.

Memory changes only when a statement runs. So a loop may go straight on to the next position at
which the flags and bounds, as they stand now, let some statement in it run, and is over if there
is none. That is all that is assumed here of `ir/control.py`.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

from loopwright.ir.affine import FALSE, TRUE, Affine, Condition, affine, all_of, conjuncts, var
from loopwright.ir.control import INFINITY, as_bound, controls, written_controls
from loopwright.ir.expr import Expr
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, Leaf, Loop, placed_leaves
from loopwright.testing.order import Execution, leaf_executions
from loopwright.testing.points import Interval, interval_of

# What `UNBOUNDED` stands for: no i64 reaches it.
_BEYOND = 2**64
_FAR = 2**63

# The value now of a test of a flag, or of the cell that holds a bound.
Reader = Callable[[Expr], Any]


class Endless(Exception):
    """A run went on for longer than it was allowed, or has a loop with no first iteration."""


def executions_while(
    program: Program, sizes: Mapping[str, int], read: Reader, limit: float
) -> Iterator[Execution]:
    """Those that may have an effect, earliest first. Each must be run before the next is asked for.

    Raises `Endless` after `limit` instances and iterations.
    """
    return _Walk(program, {**sizes, INFINITY: _BEYOND}, read, limit).body(program.body, (), ())


class _Walk:
    def __init__(self, program: Program, sizes: dict[str, int], read: Reader, limit: float) -> None:
        self._program, self._sizes, self._read, self._left = program, sizes, read, limit
        self._controls = {each.name: controls(each, program.array) for each in program.statements}
        self._is_listable: dict[Address, bool] = {}

    def body(self, body: Body, above: Address, at: tuple[int, ...]) -> Iterator[Execution]:
        for number, node in enumerate(body):
            address = (*above, number)
            if isinstance(node, Loop) and not self._can_list(node, address):
                for position in self._positions(node, at):
                    yield from self.body(node.body, address, (*at, position))
            else:
                inside = [((*address, *below[1:]), leaf) for below, leaf in placed_leaves((node,))]
                yield from self._listed(inside, at)

    def _can_list(self, loop: Loop, address: Address) -> bool:
        """Whether its instances are known before it starts."""
        if address not in self._is_listable:
            self._is_listable[address] = not written_controls(self._program, loop.leaves) and all(
                self._is_finite(leaf, len(address) - 1) for leaf in loop.leaves
            )
        return self._is_listable[address]

    def _is_finite(self, leaf: Leaf, depth: int) -> bool:
        inner = {name for position in leaf.positions[depth:] for name in position.names}
        inner -= {name for position in leaf.positions[:depth] for name in _bare(position)}
        return not _unbounded(self._program.instances(leaf)) & inner

    def _listed(self, leaves: list[tuple[Address, Leaf]], at: tuple[int, ...]) -> list[Execution]:
        found: list[Execution] = []
        for address, leaf in leaves:
            if self._allowed(leaf) != FALSE:
                known, rest = self._pinned(leaf, at)
                found += leaf_executions(self._program, address, leaf, known, rest)
        self._spend(len(found))
        return sorted(found, key=attrgetter("time"))

    def _positions(self, loop: Loop, at: tuple[int, ...]) -> Iterator[int]:
        spans: dict[tuple[int, Condition], Interval | None] = {}

        def next_from(earliest: int) -> int | None:
            firsts = []
            for number, leaf in enumerate(loop.leaves):
                if (key := (number, self._allowed(leaf))) not in spans:
                    spans[key] = self._span(leaf, key[1], at)
                if (span := spans[key]) and span[1] >= earliest:
                    if span[0] <= earliest:
                        return earliest
                    firsts.append(span[0])
            return min(firsts, default=None)

        position = next_from(-2 * _BEYOND)
        if position is not None and position < -_FAR:
            raise Endless(f'"{loop.name}" has no first iteration')
        while position is not None:
            self._spend(1)
            yield position
            position = next_from(position + 1)

    def _span(self, leaf: Leaf, allowed: Condition, at: tuple[int, ...]) -> Interval | None:
        """Holds its positions in the loop that runs at `at`."""
        if allowed == FALSE:
            return None
        known, rest = self._pinned(leaf, at)
        iterators = self._program.statement[leaf.statement].iterators
        free = tuple(name for name in iterators if name not in known)
        instances = self._program.instances(leaf) & allowed & rest
        return interval_of(leaf.positions[len(at)], free, instances, known)

    def _allowed(self, leaf: Leaf) -> Condition:
        """The instances that the flags and bounds would let run now."""
        allowed = TRUE
        for test in self._controls[leaf.statement]:
            if bound := as_bound(test):
                room = (affine(int(self._read(bound.limit))) - bound.iterator) * bound.side
                allowed &= room >= (0 if bound.inclusive else 1)
            elif not self._read(test):
                return FALSE
        return allowed

    def _pinned(self, leaf: Leaf, at: tuple[int, ...]) -> tuple[dict[str, int], Condition]:
        """The values that are known once its outer positions are `at`, and what else holds."""
        known, rest = dict(self._sizes), []
        for position, value in zip(leaf.positions, at, strict=False):
            if names := _bare(position) - known.keys():
                known |= {name: value * position.coefficient(name) for name in names}
            else:
                rest.append(position.equals(value))
        return known, all_of(rest)

    def _spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise Endless(f"{self._program.name} did not end in time")


@lru_cache(maxsize=1024)
def _bare(position: Affine) -> frozenset[str]:
    """The name that it is, or is the opposite of."""
    return frozenset(name for name in position.names if position in (var(name), -var(name)))


def _unbounded(instances: Condition) -> set[str]:
    return {name for part in conjuncts(instances) if INFINITY in part.names for name in part.names}
