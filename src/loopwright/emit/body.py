"""Everything between a kernel's braces: its derived sizes, its locals and its loops."""

import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from loopwright.emit.context import Context, Spelling
from loopwright.emit.dialect import Dialect
from loopwright.emit.expressions import Expressions
from loopwright.emit.names import Names, identifiers
from loopwright.emit.printer import Printer
from loopwright.emit.storage import Allocator
from loopwright.emit.text import UNARY, Text, braced
from loopwright.ir.affine import TRUE
from loopwright.ir.code import Alloc, items
from loopwright.ir.compiler import Unasked
from loopwright.ir.expr import Access, Const, Expr, Holds, Select, rewrite
from loopwright.ir.program import Extent, Program
from loopwright.ir.types import FpMode
from loopwright.lower.job import Destination
from loopwright.lower.passes import Lowered, lower


@dataclass(frozen=True)
class Body:
    """`work` may run once `setup` has, unless one of the pointers that it has `allocated` is null.
    `cleanup` follows in either case."""

    setup: list[str]
    allocated: list[str]
    work: list[str]
    cleanup: list[str]
    # The variable that tells which statement failed a check, if any can.
    status: str | None


def names_for(
    program: Program,
    variants: Sequence[Lowered],
    avoid: Collection[str] = (),
    given: Mapping[str, str] | None = None,
) -> Names:
    """Where a local is only ever private, each iteration's own copy takes its name."""
    names = Names((*program.parameters, *(size.name for size in program.sizes)), avoid, given)
    declared = (item for each in variants for item in items(each.code) if isinstance(item, Alloc))
    own = dict.fromkeys(item.array.name for item in declared)
    for name in (
        name for name in program.array if name in own or program.array[name].role != "local"
    ):
        names.of(name)
    for name in own:
        original = name.rpartition("_own")[0]
        names.of(name, original if original in program.array and original not in own else name)
    return names


def emit_body(
    context: Context, lowered: Lowered, results: Mapping[str, str], *, hosted: bool = False
) -> Body:
    """The context spells what the caller owns. `results` has a pointer for each scalar result."""
    storage = Allocator(context, pools=hosted)
    work = Printer(context, storage, lowered).lines()
    work += [f"*{pointer} = {context.cell(name, ())};" for name, pointer in results.items()]
    storage.finish()
    status = lowered.status and context.names.of(lowered.status)
    return Body(storage.allocations, storage.allocated, work, storage.releases, status)


def derived_sizes(context: Context) -> list[str]:
    """Those that have been used, and those that they use."""
    lines: list[str] = []
    for size in reversed(context.program.sizes):
        name = context.names.of(size.name)
        if size.name in context.used and not isinstance(size.value, Extent | None):
            value = size_formula(context, size.value)
            lines.insert(0, f"const {context.index_type} {name} = {value};")
    return lines


def size_formula(context: Context, value: Expr) -> Text:
    safe = rewrite(value, lambda part: _harmless(part, context.program))
    return Expressions(context, wraps=True).value(safe)


def _harmless(part: Expr, program: Program) -> Expr:
    """A size is computed even if the code that needs it never runs, so its cell may not exist."""
    if not isinstance(part, Access) or part.lookups:
        return part
    inside = program.array[part.array].contains(part.indices)
    plain = replace(part, check=TRUE)
    return plain if inside == TRUE else Select(Holds(inside), plain, Const(0, part.dtype))


@dataclass(frozen=True)
class Surroundings:
    """What code in the middle of the user's function may rely on, and must not hide.

    `cells` spells each argument as a format string over its subscripts and the sizes, such as
    `c[{0} * {m} + {1}]`, and `sizes` spells the sizes.
    """

    dialect: Dialect
    cells: Mapping[str, str]
    sizes: Mapping[str, str]
    visible: Collection[str]
    # The sizes that are `int`s there.
    ints: frozenset[str] = frozenset()
    # The region as the user wrote it.
    source: Program | None = None
    # The values that macros give to sizes there.
    constants: Mapping[str, int] = field(default_factory=dict)
    unasked: Unasked = Unasked.EXACT_VECTORS

    def formula(self, program: Program, value: Expr) -> Text:
        """The value of a size."""
        return size_formula(self._context(program, ()), value)

    def loops(
        self, program: Program, ok: str, fp: FpMode = "strict", *, surveys: bool = False
    ) -> list[str]:
        """If there is no memory for the locals, they write nothing and clear the variable `ok`."""
        place = Destination(
            embedded=True,
            strided=frozenset(self.cells),
            ints=self.ints,
            constants=self.constants,
            source=self.source,
            surveys=surveys,
            unasked=self.unasked,
        )
        lowered = lower(program, place, fp)
        body = emit_body(self._context(program, (lowered,)), lowered, {})
        assert body.status is None, "only Python kernels have checks"
        if not body.allocated:
            return body.work
        has_memory = f"{ok} = {' && '.join(body.allocated)}{' != 0' * (len(body.allocated) == 1)};"
        return [*body.setup, has_memory, *braced(f"if ({ok})", body.work), *body.cleanup]

    def _context(self, program: Program, variants: Sequence[Lowered]) -> Context:
        literal = (text for e in self.cells.values() for text, *_ in string.Formatter().parse(e))
        avoid = {*self.visible, *identifiers(" ".join((*literal, *self.sizes.values())))}
        names = names_for(program, variants, avoid, {**self.cells, **self.sizes})
        context = Context(program, names, self.dialect)
        context.spellings |= {name: _formatted(each, context) for name, each in self.cells.items()}
        return context


def _formatted(template: str, context: Context) -> Spelling:
    fields = {field for _, field, _, _ in string.Formatter().parse(template)}
    named = [size.name for size in context.program.sizes if size.name in fields]

    def spell(subscripts: Sequence[Text]) -> Text:
        alone = [
            template.count(f"[{{{n}}}]") == template.count(f"{{{n}}}")
            for n in range(len(subscripts))
        ]
        spelled = (
            s.code if bare else s.within(UNARY) for s, bare in zip(subscripts, alone, strict=True)
        )
        return Text(template.format(*spelled, **{n: context.variable(n) for n in named}))

    return spell
