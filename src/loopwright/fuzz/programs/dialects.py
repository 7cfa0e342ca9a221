"""How whole programs are spelt, and how their parameters are read back from the text."""

import re
from collections.abc import Sequence

from loopwright.fuzz.dialects import (
    BANNER,
    C_TYPES,
    PROGRAM_BANNER,
    C,
    DrawnVariable,
    Lines,
    Python,
)
from loopwright.fuzz.pages import PAGE
from loopwright.fuzz.specimen import Specimen
from loopwright.ir import types
from loopwright.ir.types import DType, i64

_PYTHON_ARRAY = re.compile(r"^ +(\w+): lw\.(\w+)\[([:, ]+)\],$", re.M)
_C_ARRAY = re.compile(r"^ +(?:CELL\()?([\w ]+?)\)? \*?(\w+)((?:\[w?\])*)[,;]$", re.M)
_PAGED_ARRAY = re.compile(r"CELL\(.*\[\]")
_CELL = f"#define CELL(type) struct {{ type v; char rest[{PAGE} - sizeof(type)]; }}"


class PlainPython(Python):
    """The annotations only tell the fuzzer what to pass."""

    # NumPy raises when an integer does not fit the cell that it is stored in, and kernels wrap.
    integers = (i64, i64)

    def function(self, name: str, arguments: Sequence[DrawnVariable], body: Lines) -> Lines:
        lines = super().function(name, arguments, body)
        return [line.replace(BANNER, PROGRAM_BANNER) for line in lines if line != "@lw.kernel"]


class PlainC(C):
    """A scalar argument is a struct's member. If `paged`, so is each cell of an array."""

    def __init__(self, paged: bool, old_style: bool = False) -> None:
        super().__init__(old_style)
        self._paged, self.has_pointers = paged, not paged
        # What the function does before its region, and after it.
        self.before: Lines = []
        self.after: Lines = []

    def cell(self, name: str, indices: Sequence[str]) -> str:
        # Locals are numbered.
        if name[-1].isdigit():
            return super().cell(name, indices)
        return super().cell(name, indices) + ".v" * self._paged if indices else f"{name}->v"

    def parameter(self, variable: DrawnVariable) -> str:
        element = C_TYPES[variable.dtype]
        if not variable.rank:
            return f"CELL({element}) *{variable.name}"
        element = f"CELL({element})" if self._paged else element
        return f"{element} {variable.name}[]{'[w]' * (variable.rank - 1)}"

    def function(self, name: str, arguments: Sequence[DrawnVariable], body: Lines) -> Lines:
        _, *lines, closing = super().function(name, arguments, body)
        at = lines.index("#pragma scop")
        head = [f"/* {PROGRAM_BANNER} */", _CELL, *lines[:at]]
        return [*head, *self.before, *lines[at:], *self.after, closing]


def is_paged(specimen: Specimen) -> bool:
    return bool(_PAGED_ARRAY.search(specimen.source))


def arrays_of(specimen: Specimen) -> list[DrawnVariable]:
    """The array parameters, in order. The sizes `n` and `m` follow, and in C `w` comes first."""
    if specimen.language == "python":
        found = _PYTHON_ARRAY.findall(specimen.source)
        return [
            DrawnVariable(name, getattr(types, kind), axes.count(":")) for name, kind, axes in found
        ]
    named: dict[str, DType] = {text: dtype for dtype, text in C_TYPES.items()}
    found = _C_ARRAY.findall(specimen.source.partition("#pragma scop")[0])
    return [
        DrawnVariable(name, named[kind], at.count("[")) for kind, name, at in found if name != "w"
    ]
