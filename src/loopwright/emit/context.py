"""What every part of the emitter shares while it writes one function or region."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TypeAlias

from loopwright.emit.dialect import Dialect
from loopwright.emit.fusing import Fusing
from loopwright.emit.indices import Indices
from loopwright.emit.names import Names
from loopwright.emit.short_names import ShortNames
from loopwright.emit.text import Text, infix
from loopwright.emit.values import Values
from loopwright.ir.affine import Affine
from loopwright.ir.expr import Cast, walk
from loopwright.ir.program import Program
from loopwright.ir.types import f32, f64, i64

# From the subscripts of a cell to the C that names it.
Spelling: TypeAlias = Callable[[Sequence[Text]], Text]


def _widens(program: Program) -> bool:
    roots = (
        e
        for each in program.variants
        for s in each.statements
        for e in (s.guard, s.target, s.value)
        if e is not None
    )
    casts = (part for root in roots for part in walk(root) if isinstance(part, Cast))
    return any((cast.value.dtype.real, cast.dtype.real) == (f32, f64) for cast in casts)


class Context:
    def __init__(self, program: Program, names: Names, dialect: Dialect) -> None:
        self.program = program
        self.names = names
        self.dialect = dialect
        self.values = Values(dialect, from_c=program.language == "c", widens=_widens(program))
        self.fusing = Fusing(program)
        self.index_type = dialect.type(i64)
        self.indices = Indices(self.variable, dialect.use, self.index_type)
        self.spellings: dict[str, Spelling] = {}
        # How a function would take each of the variables that are in scope throughout.
        self.as_parameter = {
            size.name: f"{self.index_type} {names.of(size.name)}" for size in program.sizes
        }
        # The variables that have been spelled.
        self.used: set[str] = set()
        self.short_names = ShortNames(program)

    def variable(self, name: str) -> Text:
        self.used.add(name)
        return Text(self.names.of(name))

    @contextlib.contextmanager
    def watching(self) -> Iterator[set[str]]:
        """The variables that are spelled in here."""
        before, self.used = self.used, set()
        yield self.used
        # In place, since a watcher further out holds that set.
        before |= self.used
        self.used = before

    def cell(self, array: str, subscripts: Sequence[Text]) -> Text:
        return self.spellings[array](subscripts)

    def nested(self, name: str) -> Spelling:
        """Cells of a C array, or the variable itself where there are no subscripts."""
        return lambda at: Text(self.variable(name).code + "".join(f"[{each}]" for each in at))

    def row_major(self, name: str, extents: Sequence[Affine]) -> Spelling:
        """Cells behind a plain pointer. `extents` lacks the first, which plays no part."""

        def spell(subscripts: Sequence[Text]) -> Text:
            offset = subscripts[0] if subscripts else Text("0")
            for extent, subscript in zip(extents, subscripts[1:], strict=True):
                if offset.code == "0":
                    offset = subscript
                    continue
                width = self.indices.affine(extent)
                scaled = width if offset.code == "1" else infix(offset, "*", width)
                offset = scaled if subscript.code == "0" else infix(scaled, "+", subscript)
            return Text(f"{self.variable(name)}[{offset}]")

        return spell

    def strided(self, name: str, strides: Sequence[str | None]) -> Spelling:
        """Cells at any distances from the first. A stride of None is 1."""

        def spell(subscripts: Sequence[Text]) -> Text:
            pairs = ((at, by) for at, by in zip(subscripts, strides, strict=True) if at.code != "0")
            terms = [infix(at, "*", self.variable(by)) if by else at for at, by in pairs]
            offset = reduce(lambda left, right: infix(left, "+", right), terms or [Text("0")])
            return Text(f"{self.variable(name)}[{offset}]")

        return spell
