"""One long loop over narrow integers, whose arms store to cells and feed several reductions."""

from loopwright.fuzz.dialects import DrawnVariable, Lines
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.types import DType, f64, i8, i16, i32, i64, u8, u16

_NARROW = u8, u8, i8, i16, u16, i32
_EDGES = 0, 1, 3, -2, 100, 127, 128, 255, 256, 32767, -32768, 65535, 70000
_TOTALS = "s0", "s1", "top0"


def branching_loop(say: Writer) -> Lines:
    return _Arms(say).loop()


class _Arms:
    """It computes in 64 bits, which no expression outgrows. So C and NumPy define all of it."""

    def __init__(self, say: Writer) -> None:
        self._say, self._dice, self._dialect = say, say.dice, say.dialect
        self._types = {name: say.dice.pick(_NARROW) for name in ("a", "b", "out")}
        self._types["kept"] = say.dice.pick((*_NARROW, f64))

    def loop(self) -> Lines:
        say, dialect = self._say, self._dialect
        own = [*self._variable("u0", self._load("a", "i")), *self._variable("v0", "1")]
        body = [*own, *self._block(0), *self._block(0)]
        total = say.array("total", i64)
        return [
            *(line for name in _TOTALS for line in self._variable(name, "0")),
            *dialect.loop("i", "0", "n", 1, body),
            *(
                line
                for at, name in enumerate(_TOTALS)
                for line in dialect.assign(say.cell(total, str(at)), "", name)
            ),
        ]

    def _variable(self, name: str, value: str) -> Lines:
        return self._dialect.scalar(DrawnVariable(name, i64, 0), value)

    def _cell(self, name: str, at: str) -> str:
        return self._say.cell(self._say.array(name, self._types[name]), at)

    def _load(self, name: str, at: str) -> str:
        return self._dialect.cast(self._cell(name, at), i64)

    def _through(self, dtype: DType, value: str) -> str:
        return self._dialect.cast(self._dialect.cast(value, dtype), i64)

    def _value(self, depth: int) -> str:
        dice, dialect = self._dice, self._dialect
        if depth <= 0 or dice.chance(20):
            if dice.chance(40):
                return dice.pick(("u0", "v0", dialect.cast(str(dice.pick(_EDGES)), i64)))
            return self._load(*dice.pick((("a", "i"), ("b", "i"), ("a", "i + 1"), ("out", "i"))))
        left = self._value(depth - 1)
        match dice.weighted({"pair": 7, "product": 1, "part": 3, "end": 2, "cut": 1, "choice": 2}):
            case "pair":
                return f"({left} {dice.pick('++--&|^')} {self._value(depth - 1)})"
            case "product":
                return f"({self._through(i16, left)} * {self._through(u16, self._value(0))})"
            case "part":
                op = dice.pick((dialect.quotient, "%", ">>"))
                return f"({left} {op} {dice.pick((1, 2, 3, 7, 8, 16))})"
            case "end":
                return dialect.extremum(dice.pick(("min", "max")), left, self._value(0))
            case "cut":
                return self._through(dice.pick(_NARROW), left)
        return dialect.select(self._test(), left, self._value(depth - 1))

    def _test(self) -> str:
        dice, dialect = self._dice, self._dialect
        op = dice.pick(("<", ">", "==", "!=", "<=", ">="))
        test = f"{self._value(1)} {op} {dice.pick((self._value(0), 'm', '0'))}"
        if dice.chance(75):
            return test
        other = dice.pick((f"{self._cell('b', 'i')} % 2 == 0", "m % 2 == 0", self._test()))
        return f"({test} {dice.pick((dialect.both, dialect.either))} {other})"

    def _block(self, depth: int) -> Lines:
        dice = self._dice
        return [
            line
            for _ in range(dice.between(1, 2))
            for line in (self._branch(depth) if depth < 2 and dice.chance(50) else self._store())
        ]

    def _branch(self, depth: int) -> Lines:
        otherwise = self._block(depth + 1) if self._dice.chance(60) else []
        return self._dialect.branch(self._test(), self._block(depth + 1), otherwise)

    def _store(self) -> Lines:
        dice, dialect, value = self._dice, self._dialect, self._value(2)
        match dice.weighted({"u0": 2, "v0": 2, "out": 4, "kept": 2, "s0": 3, "s1": 2, "top0": 1}):
            case "u0" | "v0" as name:
                return dialect.assign(name, "", value)
            case "out" | "kept" as name:
                stored = dialect.cast(value, self._types[name])
                return dialect.assign(self._cell(name, "i"), "", stored)
            case "top0":
                return dialect.assign("top0", "", dialect.extremum("max", value, "top0"))
            case name:
                return dialect.assign(name, dice.pick("++-"), value)
