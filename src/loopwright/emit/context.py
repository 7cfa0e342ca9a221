"""What every part of the emitter shares while it writes one function or region."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from loopwright.emit.dialect import Dialect
from loopwright.emit.indices import Indices
from loopwright.emit.names import Names
from loopwright.emit.text import Text, infix
from loopwright.emit.values import Values
from loopwright.ir.expr import Cast, walk
from loopwright.ir.nest import Block, For, items
from loopwright.ir.program import Program
from loopwright.ir.types import f32, f64, i64

# From the subscripts of a cell to the C that names it.
Spelling: TypeAlias = Callable[[Sequence[Text]], Text]


def names_in(program: Program, block: Block) -> list[str]:
    """The names that C variables are made for."""
    loops = [item for item in items(block) if isinstance(item, For)]
    variables = [name for f in loops for name in (f.variable, *(a.name for a in f.private))]
    return [*program.parameters, *program.array, *(s.name for s in program.sizes), *variables]


def row_major(pointer: str, extents: Sequence[Text]) -> Spelling:
    """Cells behind a plain pointer. `extents` lacks the first, which plays no part."""

    def spell(subscripts: Sequence[Text]) -> Text:
        offset = subscripts[0] if subscripts else Text("0")
        for extent, subscript in zip(extents, subscripts[1:], strict=True):
            if offset.code == "0":
                offset = subscript
                continue
            scaled = extent if offset.code == "1" else infix(offset, "*", extent)
            offset = scaled if subscript.code == "0" else infix(scaled, "+", subscript)
        return Text(f"{pointer}[{offset}]")

    return spell


def strided(pointer: str, strides: Sequence[Text | None]) -> Spelling:
    """Cells at any distances from the first. A stride of None is 1."""

    def spell(subscripts: Sequence[Text]) -> Text:
        pairs = zip(subscripts, strides, strict=True)
        terms = [infix(at, "*", step) if step else at for at, step in pairs if at.code != "0"]
        offset = reduce(lambda left, right: infix(left, "+", right), terms or [Text("0")])
        return Text(f"{pointer}[{offset}]")

    return spell


def nested(variable: str) -> Spelling:
    """Cells of a C array, or the variable itself where there are no subscripts."""
    return lambda subscripts: Text(variable + "".join(f"[{each}]" for each in subscripts))


def _widens(program: Program) -> bool:
    roots = (e for s in program.statements for e in (s.guard, s.target, s.value) if e is not None)
    casts = (part for root in roots for part in walk(root) if isinstance(part, Cast))
    return any((cast.value.dtype, cast.dtype) == (f32, f64) for cast in casts)


class Context:
    def __init__(self, program: Program, names: Names, dialect: Dialect) -> None:
        self.program = program
        self.names = names
        self.dialect = dialect
        self.values = Values(dialect, from_c=program.language == "c", widens=_widens(program))
        self.index_type = dialect.type(i64)
        self.indices = Indices(lambda n: Text(names.of(n)), dialect.index_helper, self.index_type)
        self.spellings: dict[str, Spelling] = {}
        # The arrays whose rows are known to have no gaps.
        self.contiguous: set[str] = set()
        # How a function would take each of the variables that are in scope throughout.
        sizes = (names.of(size.name) for size in program.sizes)
        self.as_parameter = {name: f"{self.index_type} {name}" for name in sizes}

    def cell(self, array: str, subscripts: Sequence[Text]) -> Text:
        return self.spellings[array](subscripts)

    def counting(self, counter: Text, extent: Text) -> str:
        """The head of a loop from zero up to `extent`."""
        return f"for ({self.index_type} {counter} = 0; {infix(counter, '<', extent)}; {counter}++)"
