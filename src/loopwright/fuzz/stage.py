"""Picks loops, statements and arrays out of a program, by the names that steps take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from loopwright.fuzz.dice import Dice
from loopwright.ir.affine import Mod, conjuncts
from loopwright.ir.program import Array, Program
from loopwright.ir.tree import Address, Body, Leaf, Loop, Node, loops, loops_along, nodes
from loopwright.ir.types import FpMode

_T = TypeVar("_T")


class NoFit(Exception):
    """The program has nothing that the step could be given."""


@dataclass(frozen=True)
class Draw:
    """The arguments of a step; or of another one, `enabler`, which has to come first."""

    args: tuple[object, ...]
    keywords: dict[str, object]
    enabler: str | None = None


def given(*args: object, **keywords: object) -> Draw:
    return Draw(args, {name: value for name, value in keywords.items() if value is not None})


def first(enabler: str, *args: object) -> Draw:
    return Draw(args, {}, enabler)


class Picker:
    """Picks the parts of one program."""

    def __init__(self, dice: Dice, program: Program, fp: FpMode) -> None:
        self.dice, self.program, self.fp = dice, program, fp
        self.loops = loops(program.body)

    def pick(self, options: Sequence[_T]) -> _T:
        if not options:
            raise NoFit
        return self.dice.pick(options)

    def factor(self) -> int:
        return self.dice.pick((2, 3, 2, 4, 1, 5))

    def names(self, *chosen: Node) -> list[str]:
        """Loops that have copies are named all together, or one by one."""
        singly = self.dice.chance(40)
        found = []
        for node in chosen:
            if isinstance(node, Leaf):
                found.append(self.program.statement[node.statement].label)
                continue
            copies = [loop for _, loop in self.loops if loop.name == node.name]
            suffix = f"@{copies.index(node)}" if singly and len(copies) > 1 else ""
            found.append(node.name + suffix)
        return found

    def name(self, node: Node) -> str:
        return self.names(node)[0]

    def loop(self, wanted: Callable[[Loop], bool] = lambda loop: True) -> str:
        return self.name(self.pick([loop for _, loop in self.loops if wanted(loop)]))

    def node(self) -> Node:
        return self.pick([node for _, node in nodes(self.program.body)])

    def nest(self, least: int, most: int) -> list[str]:
        """Loops that each lie directly in the one before."""
        address = self.pick([address for address, _ in self.loops if len(address) >= least])
        around = loops_along(self.program.body, address)
        return self.names(*around[-self.dice.between(least, most) :])

    def families(self) -> list[Body]:
        return [self.program.body, *(loop.body for _, loop in self.loops)]

    def neighbours(self) -> list[str]:
        pairs = [pair for body in self.families() for pair in pairwise(body)]
        return self.names(*self.pick([p for p in pairs if all(isinstance(n, Loop) for n in p)]))

    def local(self, wanted: Callable[[Array], bool] = lambda array: True) -> Array:
        return self.pick([a for a in self.program.arrays if a.role == "local" and wanted(a)])

    def touched(self, node: Node) -> list[str]:
        statements = (self.program.statement[leaf.statement] for leaf in node.leaves)
        return sorted({name for statement in statements for name in statement.arrays})

    def user_of(self, array: Array) -> str:
        return self.loop(lambda loop: array.name in self.touched(loop))

    def is_short(self, address: Address, loop: Loop) -> bool:
        """A guess at whether the loop has a constant length."""
        sizes = {size.name for size in self.program.sizes}
        leaf = loop.leaves[0]
        position = leaf.positions[len(address) - 1]
        domain = self.program.statement[leaf.statement].domain
        bounds = [part for part in conjuncts(domain) if part.names & position.names]
        is_remainder = any(isinstance(atom, Mod) for atom, _ in position.terms)
        return is_remainder or not any(part.names & sizes for part in bounds)

    def short_loop(self) -> str:
        return self.name(self.pick([loop for at, loop in self.loops if self.is_short(at, loop)]))

    def mapping(self, names: Sequence[str]) -> list[str]:
        """Expressions in `names` that are mostly one-to-one."""
        dice = self.dice
        rows = [f"-{name}" if dice.chance(20) else name for name in dice.shuffled(names)]
        if len(rows) > 1 and dice.chance(50):
            target, source, *_ = dice.shuffled(range(len(rows)))
            rows[target] = f"{rows[target]} + {dice.pick(('', '', '2 * '))}({rows[source]})"
        if rows and dice.chance(20):
            at, size = dice.between(0, len(rows) - 1), self.factor()
            rows[at : at + 1] = dice.shuffled([f"({rows[at]}) // {size}", f"({rows[at]}) % {size}"])
        return rows[1:] if len(rows) > 1 and dice.chance(8) else rows
