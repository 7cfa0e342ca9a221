"""The other ways in which C programs spell the same loops and arrays."""

from collections.abc import Sequence
from functools import reduce

from loopwright.fuzz.dialects import BANNER, C_TYPES, C, DrawnVariable, Lines
from loopwright.fuzz.dice import Dice

_MACROS = [
    "#define AT(a, i) (a)[i]",
    "#define MIN(a, b) ((a) < (b) ? (a) : (b))",
    "#define MAX(a, b) ((a) > (b) ? (a) : (b))",
]


class SpeltC(C):
    def __init__(self, dice: Dice) -> None:
        super().__init__()
        self._matrices = dice.pick(("flat", "flat", "table", "rows"))
        self._subscript = dice.pick(("{}[{}]", "{}[{}]", "(*({} + ({})))", "AT({}, {})"))
        self._owner = "p->" * (self._matrices != "rows" and dice.chance(35))
        self._unsigned = dice.chance(35)

    def cell(self, name: str, indices: Sequence[str]) -> str:
        # Locals are numbered.
        if name[-1].isdigit():
            return super().cell(name, indices)
        if self._matrices == "flat":
            indices = [reduce("({}) * w + ({})".format, indices)]
        text = self._owner + name
        for index in indices:
            text = self._subscript.format(text, index)
        return text

    def extremum(self, op: str, left: str, right: str) -> str:
        return f"{op.upper()}({left}, {right})"

    def loop(self, name: str, low: str, high: str, step: int, body: Lines) -> Lines:
        head, *rest = super().loop(name, low, high, step, body)
        # With any other bounds, an unsigned loop may never end.
        if self._unsigned and step > 0 and low.isdigit() and (high in "nm" or high.isdigit()):
            head = head.replace("(int ", "(size_t ", 1)
        return [head, *rest]

    def function(self, name: str, arguments: Sequence[DrawnVariable], body: Lines) -> Lines:
        declared = list(map(self.parameter, arguments))
        head = [f"/* {BANNER} */", "typedef __SIZE_TYPE__ size_t;", *_MACROS]
        if self._owner and declared:
            head.append(f"struct data {{ {'; '.join(declared)}; }};")
            declared = ["struct data *p"]
        _, prototypes, opening, width, *rest = super().function(name, [], body)
        return [*head, prototypes, opening, width, *(f"    {each}," for each in declared), *rest]

    def parameter(self, variable: DrawnVariable) -> str:
        forms = {"table": "*" * variable.rank + "{}", "rows": "(*{})" + "[w]" * (variable.rank - 1)}
        form = forms.get(self._matrices, "*{}")
        return f"{C_TYPES[variable.dtype]} {form.format(variable.name)}"
