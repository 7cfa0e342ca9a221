"""Random bounds, subscripts, conditions and values, as source text."""

from dataclasses import dataclass, replace

from loopwright.fuzz.dialects import Dialect, DrawnVariable
from loopwright.fuzz.dice import Dice
from loopwright.ir.types import DType, f32, f64, i32


@dataclass(frozen=True)
class Counter:
    """An iterator, which is at least `least` and below `limit`, a size or a number."""

    name: str
    least: int
    limit: str


@dataclass(frozen=True)
class LoopHead:
    counter: Counter
    low: str
    high: str
    # Text is for a step that is positive and not constant.
    step: int | str = 1


@dataclass(frozen=True)
class Enclosure:
    """The loops around a statement, and the locals that it may use."""

    counters: tuple[Counter, ...] = ()
    locals: tuple[DrawnVariable, ...] = ()

    def inside(self, *ranges: LoopHead) -> "Enclosure":
        return replace(self, counters=(*self.counters, *(each.counter for each in ranges)))

    def declaring(self, variable: DrawnVariable) -> "Enclosure":
        return replace(self, locals=(*self.locals, variable))


def plus(text: str, offset: int) -> str:
    return f"{text} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else text


class Phrases:
    """No subscript is negative. Arguments are made long enough later, by whoever picks sizes."""

    # Long enough for the subscripts that are drawn for a local array, at all but the least sizes.
    LOCAL_EXTENT = "n + m + 4"

    def __init__(self, dice: Dice, dialect: Dialect, affine: bool, real: bool) -> None:
        self.dice, self.dialect, self.affine = dice, dialect, affine
        wide, narrow = (f64, f32) if real or not dice.chance(55) else dialect.integers[:2]
        self.dtype = narrow if dice.chance(20) else wide
        self.mixed = dice.chance(20)
        self._arguments: dict[str, DrawnVariable] = {}
        # Few arrays, so that statements meet.
        names = dice.pick(("ab", "aA", "AB", "abA", "aAB", "abcA", "abAB"))
        self.pool = [self.argument(name) for name in names]
        self._named: dict[tuple[str, DType], set[Counter | DrawnVariable]] = {}
        self.used: dict[DrawnVariable, None] = {}

    def element(self) -> DType:
        """A type for a new variable. A kernel's are all integers or all reals."""
        if not self.mixed:
            return self.dtype
        return self.dice.pick((f64, f32) if self.dtype.is_float else self.dialect.integers)

    def argument(self, name: str) -> DrawnVariable:
        made = DrawnVariable(name, self.element(), 2 if name.isupper() else 1)
        return self._arguments.setdefault(name, made)

    def use(self, variable: DrawnVariable, *indices: str) -> str:
        """A cell of an argument, which thereby becomes a parameter."""
        self.used[variable] = None
        return self.dialect.cell(variable.name, indices)

    def range(self, scope: Enclosure) -> LoopHead:
        dice, name = self.dice, "ijkl"[len(scope.counters)]
        size = dice.pick(("n", "n", "m"))
        step = dice.weighted({1: 16, -1: 2, 2: 1, 3: 1, -2: 1})
        nested = bool(scope.counters)
        kinds = {"whole": 8, "trimmed": 3, "constant": 3, "half": 1}
        match dice.weighted(kinds | {"below": 2 * nested, "above": nested, "band": nested}):
            case "whole":
                return LoopHead(Counter(name, 0, size), "0", size, step)
            case "trimmed":
                least = dice.pick((1, 1, 2, -1))
                return LoopHead(
                    Counter(name, least, size), str(least), plus(size, -dice.chance(50)), step
                )
            case "constant":
                length = str(dice.pick((2, 3, 4, 2, 3, 1, 0)))
                return LoopHead(Counter(name, 0, length), "0", length, step)
            case "half":
                return LoopHead(
                    Counter(name, 0, size), "0", f"{size} {self.dialect.quotient} 2", step
                )
            case "below":
                outer = dice.pick(scope.counters)
                high = plus(outer.name, dice.between(0, 1))
                return LoopHead(Counter(name, 0, outer.limit), "0", high, step)
            case "above":
                outer, gap = dice.pick(scope.counters), dice.between(0, 1)
                return LoopHead(
                    Counter(name, outer.least + gap, size), plus(outer.name, gap), size, step
                )
        middle = dice.pick(scope.counters).name
        low = self.dialect.extremum("max", "0", plus(middle, -1))
        high = self.dialect.extremum("min", size, plus(middle, 2))
        return LoopHead(Counter(name, 0, size), low, high, step)

    def near(self, counter: Counter) -> str:
        offset = self.dice.weighted({0: 7, 1: 2, -1: 2, 2: 1})
        return plus(counter.name, max(offset, -counter.least))

    def subscript(self, scope: Enclosure, usual: Counter | None, plain: bool) -> str:
        dice = self.dice
        if usual is None or dice.chance(6):
            return str(dice.between(0, 2))
        if plain or not dice.chance(22):
            return self.near(usual)
        other, natural = dice.pick(scope.counters), plus(usual.name, max(0, -usual.least))
        kinds = {"sum": 3, "mirror": 2, "gap": 1, "double": 2, "quotient": 2, "remainder": 2}
        match dice.weighted(kinds | {"lookup": 3 * (not self.affine)}):
            case "sum":
                return f"{natural} + {self.near(other)}"
            case "mirror":
                return f"{usual.limit} - 1 - {usual.name}"
            case "gap":
                return f"{natural} + {other.limit} - {other.name}"
            case "double":
                return plus(f"2 * ({natural})", dice.between(0, 1))
            case "quotient":
                return f"({natural} - 3) {self.dialect.quotient} 2 + 2"
            case "remainder":
                return f"({natural} - 2) % {dice.between(2, 3)} + 2"
        return self.use(DrawnVariable("index", i32, 1), natural)

    def cell(self, scope: Enclosure) -> tuple[str, DType]:
        """Often one that was named before, so that statements meet in it."""
        around: set[Counter | DrawnVariable] = {*scope.counters, *scope.locals}
        known = [cell for cell, needs in self._named.items() if needs <= around]
        if known and self.dice.chance(12):
            return self.dice.pick(known)
        self._named[cell := self._new_cell(scope)] = around
        return cell

    def _new_cell(self, scope: Enclosure) -> tuple[str, DType]:
        dice = self.dice
        local = bool(scope.locals) and dice.chance(40)
        variable = dice.pick(scope.locals if local else self.pool)
        counters = list(scope.counters)
        if dice.chance(35):
            counters = dice.shuffled(counters)
        usual: list[Counter | None] = [*counters[-1:] * variable.rank, *counters] or [None] * 2
        indices = [
            self.subscript(scope, usual[k - variable.rank], local) for k in range(variable.rank)
        ]
        text = self.dialect.cell(variable.name, indices) if local else self.use(variable, *indices)
        return text, variable.dtype

    def ordered(self, scope: Enclosure) -> str:
        """A number from the data that can be compared with another."""
        return self.cell(scope)[0]

    def condition(self, scope: Enclosure) -> str:
        dice = self.dice
        if dice.chance(15):
            joint = dice.pick((self.dialect.both, self.dialect.either))
            return f"({self.condition(scope)}) {joint} ({self.condition(scope)})"
        if not self.affine and dice.chance(60):
            return f"{self.ordered(scope)} > {dice.pick(('1', '5', self.ordered(scope)))}"
        names = [counter.name for counter in scope.counters]
        name = dice.pick(names or ["n"])
        if dice.chance(30):
            dividend = plus(name, -dice.between(0, 2))
            return f"({dividend}) % {dice.between(2, 3)} == {dice.between(0, 1)}"
        other = dice.pick([each for each in ("1", "2", "m", "n - 1", *names) if each != name])
        return f"{name} {dice.pick(('<', '>=', '==', '!=', '>'))} {other}"

    def value(self, scope: Enclosure, depth: int = 2) -> str:
        """An expression that reads memory, so that its type is that of some variable."""
        dice, real = self.dice, self.dtype.is_float
        if not depth or not dice.chance(35 * depth):
            return self.cell(scope)[0]
        left = self.value(scope, depth - 1)
        kinds = {"pair": 10, "scaled": 3, "counted": 5, "divided": 1, "extremum": 1, "select": 1}
        match dice.weighted(kinds | {"root": real}):
            case "pair":
                op = dice.pick("++-*" if real else "++-*^")
                # C multiplies bytes as signed integers, which a long product would overflow.
                left = self.cell(scope)[0] if op == "*" else left
                return f"({left} {op} {self.cell(scope)[0]})"
            case "scaled":
                return f"{left} * {dice.pick(('0.5', '3') if real else ('3', '2'))}"
            case "counted":
                return f"({left} + {self._count(scope)})"
            case "divided":
                return f"({left} {'/' if real else dice.pick((self.dialect.quotient, '%'))} 3)"
            case "extremum":
                return self.dialect.extremum(dice.pick(("min", "max")), left, self.cell(scope)[0])
            case "select":
                return self.dialect.select(self.condition(scope), left, self.cell(scope)[0])
        return self.dialect.root(left)

    def _count(self, scope: Enclosure) -> str:
        name = self.dice.pick([counter.name for counter in scope.counters] or ["n"])
        form = self.dice.pick(
            (
                "{}",
                f"({{}} - 4) {self.dialect.quotient} 3",
                f"({{}} - 2) {self.dialect.quotient} 2",
                "({} - 2) % 3",
            )
        )
        return self.dialect.cast(form.format(name), self.element())
