"""How far runs got in the loops that the data end, and which exits they took."""

from collections import defaultdict

from loopwright.ir.control import controls, is_dynamic
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Loop, loops
from loopwright.testing.order import Execution
from loopwright.testing.points import Point


def exits_of(program: Program) -> list[Statement]:
    """The statements that clear a flag which they run under."""
    return [each for each in program.statements if each.target in controls(each, program.array)]


def data_loops(program: Program) -> dict[Address, Loop]:
    """The loops that have bounds from data, or can be left early."""
    if not program.has_controls:
        return {}
    exits = {each.name for each in exits_of(program)}

    def can_be_left(loop: Loop) -> bool:
        inside = [program.statement[leaf.statement] for leaf in loop.leaves]
        reset = {each.target for each in inside if each.name not in exits}
        return any(each.target not in reset for each in inside)

    return {
        address: loop
        for address, loop in loops(program.body)
        if can_be_left(loop) or is_dynamic(program, loop, len(address) - 1)
    }


class Coverage:
    """`iterations` has the most that did anything in one run of each of the `data_loops`, and
    `stored` the instances that stored something, by statement."""

    def __init__(self, program: Program) -> None:
        self._program, self._loops = program, data_loops(program)
        self.iterations = dict.fromkeys(self._loops, 0)
        self.stored: defaultdict[str, set[Point]] = defaultdict(set)
        self._positions: defaultdict[tuple[int, ...], set[int]] = defaultdict(set)

    def note(self, execution: Execution) -> None:
        self.stored[execution.statement.name].add(execution.point)
        for depth in range(len(execution.address) - 1):
            if (address := execution.address[: depth + 1]) in self._loops:
                seen = self._positions[execution.time[: 2 * depth + 1]]
                seen.add(execution.time[2 * depth + 1])
                self.iterations[address] = max(len(seen), self.iterations[address])

    def add(self, other: "Coverage") -> None:
        for address, count in other.iterations.items():
            self.iterations[address] = max(count, self.iterations[address])
        for name, points in other.stored.items():
            self.stored[name] |= points

    @property
    def is_trivial(self) -> bool:
        return max(self.iterations.values(), default=2) < 2

    def __str__(self) -> str:
        if not self._loops:
            return ""
        text = f"loops that the data end ran up to {max(self.iterations.values()):,} times"
        if idle := [loop.name for at, loop in self._loops.items() if self.iterations[at] < 2]:
            text += ", but " + " and ".join(f'"{name}"' for name in idle) + " never twice"
        exits = exits_of(self._program)
        if lines := sorted({each.place.line for each in exits if each.name not in self.stored}):
            text += f", and no exit was taken in line {' or '.join(map(str, lines))}"
        return text
