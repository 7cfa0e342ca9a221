"""Random kernels in NumPy's array notation."""

from dataclasses import dataclass

from loopwright.fuzz.dialects import DIALECTS, Dialect, DrawnVariable, Lines
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.specimen import Specimen
from loopwright.ir.types import f64, i64

# The arguments that have each shape. Sizes are chosen later, to make those agree that must.
_ARGUMENTS = {"n": "ab", "m": "cd", "nm": "AB", "mn": "C", "nn": "D", "mm": "E"}
# Slices that leave out no element, and one.
_SLICES = ((":", ":", "::-1"), ("1:", ":-1", ":0:-1", "-2::-1"))


@dataclass(frozen=True)
class _Dimension:
    size: str
    missing: int = 0


_Shape = tuple[_Dimension, ...]


def random_array_kernel(dice: Dice, dialect: Dialect = DIALECTS["python"]) -> Specimen:
    writer = _ArrayWriter(dice)
    body = [line for _ in range(dice.weighted({1: 3, 2: 1})) for line in writer.statement()]
    lines = dialect.function("f", list(writer.used), body)
    return Specimen("python", "\n".join(lines) + "\n", "f")


class _ArrayWriter:
    def __init__(self, dice: Dice) -> None:
        self._dice = dice
        # NumPy adds reals in an order of its own, so only integers are summed.
        self._dtype = f64 if dice.chance(30) else i64
        self.used: dict[DrawnVariable, None] = {}

    def statement(self) -> Lines:
        return self._dice.weighted({self._store: 6, self._loop: 2, self._flat: 2})()

    def _store(self) -> Lines:
        shape = tuple(self._axis() for _ in range(self._dice.between(1, 2)))
        target = self._view(shape)
        target += "[...]" * target.endswith(".T")
        return [f"{target} {self._operator()} {self._value(shape, 2)}"]

    def _loop(self) -> Lines:
        dice, axis = self._dice, self._axis()
        items, target = self._view((axis,)), self._view((axis,))
        head = dice.pick(
            (
                f"for i, x in enumerate({items}):",
                f"for i, x in enumerate(reversed({items})):",
                f"for i, x in zip(reversed(range(len({target}))), {items}):",
            )
        )
        skip = [f"    if {dice.pick(('i % 2 == 1', 'x > 1'))}:", "        continue"]
        return [head, *skip * dice.chance(60), f"    {target}[i] {self._operator()} x + i"]

    def _flat(self) -> Lines:
        dice = self._dice

        def cell() -> str:
            at = dice.pick(
                ("i * m + j",) * 4
                + (
                    "j + m * (i + 1)",
                    "i * m + m - 1 - j",
                    "j * n + i",
                    "i * m",
                    "j",
                    "i * m + j + 1",
                )
            )
            return f"{self._argument(dice.pick('pq'), 1)}[{at}]"

        store = f"{cell()} {self._operator()} {cell()} + j"
        body = [f"if {cell()} > 1:", f"    {store}"] if dice.chance(25) else [store]
        loops = ["for i in range(n):", f"    for j in range({dice.pick(('m', '1, m', 'm - 1'))}):"]
        return [*loops, *(f"        {line}" for line in body)]

    def _operator(self) -> str:
        return self._dice.pick(("=", "=", "+=", "-="))

    def _axis(self) -> _Dimension:
        return _Dimension(self._dice.pick("nnm"), self._dice.chance(40))

    def _argument(self, name: str, rank: int) -> str:
        self.used[DrawnVariable(name, self._dtype, rank)] = None
        return name

    def _view(self, shape: _Shape) -> str:
        dice = self._dice
        if len(shape) == 2 and dice.chance(25):
            return f"{self._view(shape[::-1])}.T"
        name = dice.pick(_ARGUMENTS["".join(axis.size for axis in shape)])
        slices = ", ".join(dice.pick(_SLICES[axis.missing]) for axis in shape)
        return f"{self._argument(name, len(shape))}[{slices}]"

    def _value(self, shape: _Shape, depth: int) -> str:
        dice, exact = self._dice, self._dtype.is_integer
        if not depth or not dice.chance(45 * depth):
            return self._view(shape)

        def operand(*axes: _Dimension) -> str:
            return self._value(axes or shape, depth - 1)

        inner, is_matrix = self._axis(), len(shape) == 2
        kinds = {"pair": 4, "where": 2, "broadcast": 4 * is_matrix, "product": 2 * exact}
        match dice.weighted(kinds | {"reduction": 4 * (not is_matrix)}):
            case "pair":
                return f"({operand()} {dice.pick('+-*')} {operand()})"
            case "where":
                return f"np.where({operand()} > 1, {operand()}, {dice.pick(('2', '-1'))})"
            case "broadcast":
                column = f"{operand(shape[0])}[:, {dice.pick(('None', 'np.newaxis'))}]"
                return f"({column} {dice.pick('+*')} {operand(*dice.pick((shape[1:], shape)))})"
            case "product":
                return f"({operand(shape[0], inner)} @ {operand(inner, *shape[1:])})"
        along = dice.between(0, 1)
        matrix = operand(*shape, inner) if along else operand(inner, *shape)
        return f"{matrix}.{dice.pick(('max', 'min', *['sum'] * 2 * exact))}(axis={along})"
