"""How whole programs are spelt, and how their parameters are read back from the text."""

import re
from collections.abc import Sequence

from loopwright.fuzz.dialects import BANNER, C_TYPES, PROGRAM_BANNER, C, Lines, Python, Variable
from loopwright.fuzz.pages import PAGE
from loopwright.fuzz.specimen import Specimen
from loopwright.ir import types
from loopwright.ir.types import DType, i64

_PYTHON_ARRAY = re.compile(r"^ +(\w+): lw\.(\w+)\[([:, ]+)\],$", re.M)
_C_ARRAY = re.compile(r"^ +(?:CELL\()?([\w ]+?)\)? (\w+)(\[\](?:\[w\])*),$", re.M)
_CELL = f"#define CELL(type) struct {{ type v; char rest[{PAGE} - sizeof(type)]; }}"


class PlainPython(Python):
    """The annotations only tell the fuzzer what to pass."""

    # NumPy raises when an integer does not fit the cell that it is stored in, and kernels wrap.
    integers = (i64, i64)

    def function(self, name: str, arguments: Sequence[Variable], body: Lines) -> Lines:
        lines = super().function(name, arguments, body)
        return [line.replace(BANNER, PROGRAM_BANNER) for line in lines if line != "@lw.kernel"]


class PlainC(C):
    """If `paged`, each cell of an argument is a struct that fills a page."""

    def __init__(self, paged: bool) -> None:
        self._paged = paged
        # What the function does before its region, and after it.
        self.before: Lines = []
        self.after: Lines = []

    def cell(self, name: str, indices: Sequence[str]) -> str:
        # Locals are numbered, and a parameter is declared with no first extent.
        is_paged = self._paged and not name[-1].isdigit() and all(indices)
        return super().cell(name, indices) + ".v" * is_paged

    def function(self, name: str, arguments: Sequence[Variable], body: Lines) -> Lines:
        _, *lines, closing = super().function(name, arguments, body)
        at = lines.index("#pragma scop")
        head = "\n".join(lines[:at])
        if self._paged:
            head = f"{_CELL}\n" + _C_ARRAY.sub(r"    CELL(\1) \2\3,", head)
        return [f"/* {PROGRAM_BANNER} */", head, *self.before, *lines[at:], *self.after, closing]


def is_paged(specimen: Specimen) -> bool:
    return _CELL in specimen.source


def arrays_of(specimen: Specimen) -> list[Variable]:
    """The array parameters, in order. The sizes `n` and `m` follow, and in C `w` comes first."""
    if specimen.language == "python":
        found = _PYTHON_ARRAY.findall(specimen.source)
        return [Variable(name, getattr(types, kind), axes.count(":")) for name, kind, axes in found]
    named: dict[str, DType] = {text: dtype for dtype, text in C_TYPES.items()}
    found = _C_ARRAY.findall(specimen.source)
    return [Variable(name, named[kind], axes.count("[")) for kind, name, axes in found]
