"""What the writers of whole programs share."""

from collections.abc import Sequence

from loopwright.fuzz.dialects import Dialect, DrawnVariable, Lines
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.specimen import Specimen
from loopwright.ir.types import DType, f32, f64


class Writer:
    """Keeps the arguments that are used. One with an upper-case name is a matrix."""

    def __init__(self, dice: Dice, dialect: Dialect) -> None:
        self.dice, self.dialect = dice, dialect
        self.dtype = dice.pick((f64, f64, f32, dialect.integers[0]))
        self._used: dict[str, DrawnVariable] = {}

    def array(self, name: str, dtype: DType | None = None) -> str:
        self._used.setdefault(name, DrawnVariable(name, dtype or self.dtype, 1 + name.isupper()))
        return name

    def cell(self, name: str, *indices: str) -> str:
        return self.dialect.cell(self.array(name), indices)

    def scalar(self, name: str) -> str:
        """One that the caller sees, which only C can store to."""
        self._used.setdefault(name, DrawnVariable(name, self.dtype, 0))
        return self.dialect.cell(name, ())

    @property
    def scalars(self) -> list[str]:
        return [self.scalar(each.name) for each in self._used.values() if not each.rank]

    def nest(self, names: Sequence[str], body: Lines, low: str = "0") -> Lines:
        """Loops that end at `n` and at `m` in turn."""
        for depth, name in reversed(list(enumerate(names))):
            body = self.dialect.loop(name, low, "nm"[depth % 2], 1, body)
        return body

    def specimen(self, body: Lines) -> Specimen:
        lines = self.dialect.function("f", list(self._used.values()), body)
        return Specimen(self.dialect.language, "\n".join(lines) + "\n", "f")
