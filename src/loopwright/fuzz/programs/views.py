"""Variables that loops and branches bind to one view after another, and that are returned."""

from loopwright.fuzz.dialects import Lines
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.types import f64


def rebound_views(say: Writer) -> Lines:
    return _Views(say).program()


class _Views:
    """`x` and `y` always have three cells."""

    def __init__(self, say: Writer) -> None:
        self._dice, self._dialect = say.dice, say.dialect
        say.array("A", f64), say.array("b", f64)
        # A new array that was reversed on some path is returned with ascending strides.
        self._reverses = say.dice.chance(40)
        self._return = "return " + say.dice.pick(("x", "x", "x[1:]", "x, y", "y[::-1], x[0]"))

    def program(self) -> Lines:
        firsts = "A[0, :3]", "b[:3]", "A[:3, 1]", "b[2::-1]" if self._reverses else "b[:3] + 1"
        x, y = (self._dice.pick(firsts) for _ in "xy")
        loops = (line for _ in range(self._dice.pick((1, 1, 2))) for line in self._loop(0, ""))
        return [f"x, y = {x}, {y}", *loops, self._return]

    def _value(self, iterators: str) -> str:
        at, other = self._dice.pick((*iterators, "0", "2")), self._dice.pick("xy")
        views = f"A[{at}, :3]", f"A[:3, {at}]", f"A[{at}, 2::-1]", "b[:3]"
        made = (
            [f"{other}[::-1]"] if self._reverses else [f"{other} + 1", f"{other} / 2", "np.ones(3)"]
        )
        return self._dice.pick((*views, *made, other, other, f"({other} if m > n else b[:3])"))

    def _test(self, iterators: str) -> str:
        at = self._dice.pick((*iterators, "1"))
        return self._dice.pick(("x[0] > 0.5", "y[1] < 1", f"A[{at}, 1] > 0.5", "m > n"))

    def _loop(self, depth: int, iterators: str) -> Lines:
        name, end = "ijk"[len(iterators)], self._dice.pick(("n", "n - m", "3"))
        return self._dialect.loop(name, "0", end, 1, self._block(depth + 1, iterators + name))

    def _block(self, depth: int, iterators: str) -> Lines:
        count = self._dice.between(1, 2)
        return [line for _ in range(count) for line in self._statement(depth, iterators)]

    def _statement(self, depth: int, iterators: str) -> Lines:
        dice, dialect = self._dice, self._dialect
        weights = {"if": 6 * (depth < 3), "for": 3 * (depth < 2), "exit": 3, "both": 2, "one": 7}
        match dice.weighted(weights):
            case "if":
                then, otherwise = (self._block(depth + 1, iterators) for _ in range(2))
                return dialect.branch(self._test(iterators), then, otherwise * dice.chance(30))
            case "for":
                return self._loop(depth, iterators)
            case "exit":
                leave = dice.pick(("break", "break", "continue", self._return))
                return dialect.branch(self._test(iterators), [leave], [])
            case "both":
                return [f"x, y = {self._value(iterators)}, {self._value(iterators)}"]
        return [f"{dice.pick('xxy')} = {self._value(iterators)}"]
