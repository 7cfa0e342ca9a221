"""Everything between a kernel's braces: its derived sizes, its locals and its loops."""

import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from loopwright.emit.context import Context, Spelling
from loopwright.emit.dialect import EmbeddedDialect
from loopwright.emit.expressions import Expressions
from loopwright.emit.names import Names, identifiers
from loopwright.emit.printer import Printer
from loopwright.emit.storage import Allocator
from loopwright.emit.text import PRIMARY, Text, braced, branches
from loopwright.ir.affine import TRUE
from loopwright.ir.expr import Access, Const, Expr, Holds, Select, rewrite
from loopwright.ir.program import Extent, Program
from loopwright.ir.types import FpMode
from loopwright.lower.job import Destination
from loopwright.lower.passes import Lowered, lower


@dataclass(frozen=True)
class Body:
    """`work` may run once `setup` has, unless `starved` holds. `cleanup` follows in either case."""

    setup: list[str]
    starved: str | None
    work: list[str]
    cleanup: list[str]
    # The variable that tells which statement failed a check, if any can.
    status: str | None


def emit_body(context: Context, lowered: Lowered, results: Mapping[str, str]) -> Body:
    """The context spells what the caller owns. `results` has a pointer for each scalar result."""
    storage = Allocator(context)
    work = Printer(context, storage, lowered).lines()
    work += [f"*{pointer} = {context.cell(name, ())};" for name, pointer in results.items()]
    starved = " || ".join(f"!{memory}" for memory in storage.allocated) or None
    status = lowered.status and context.names.of(lowered.status)
    return Body(storage.allocations, starved, work, storage.releases(), status)


def derived_sizes(context: Context) -> list[str]:
    """Those that have been used, and those that they use."""
    lines: list[str] = []
    for size in reversed(context.program.sizes):
        name = context.names.of(size.name)
        if size.name in context.used and not isinstance(size.value, Extent | None):
            value = rewrite(size.value, lambda part: _harmless(part, context.program))
            text = Expressions(context, wraps=True).value(value)
            lines.insert(0, f"const {context.index_type} {name} = {text};")
    return lines


def _harmless(part: Expr, program: Program) -> Expr:
    """A size is computed even if the code that needs it never runs, so its cell may not exist."""
    if not isinstance(part, Access) or part.lookups:
        return part
    inside = program.array[part.array].contains(part.indices)
    plain = replace(part, check=TRUE)
    return plain if inside == TRUE else Select(Holds(inside), plain, Const(0, part.dtype))


def emit_block(
    program: Program,
    cells: Mapping[str, str],
    sizes: Mapping[str, str],
    avoid: Collection[str] = (),
    fallback: Sequence[str] = (),
    fp: FpMode = "strict",
) -> list[str]:
    """The loops of a C kernel as one block that needs no header and leaves no name behind.

    `cells` spells each argument as a format string over its subscripts and the sizes, such as
    `c[{0} * {m} + {1}]`, and `sizes` spells those that the program does not compute. The block
    hides no name that these mention, nor one in `avoid`. `fallback` runs instead of the loops if
    there is no memory for the locals, and then nothing has been written.
    """
    lowered = lower(program, Destination(embedded=True, strided=frozenset(cells)), fp)
    literal = (text for cell in cells.values() for text, *_ in string.Formatter().parse(cell))
    mentioned = identifiers(" ".join((*literal, *sizes.values())))
    variables = [name for name in lowered.names if name not in cells]
    names = Names(variables, {*avoid, *mentioned})
    dialect = EmbeddedDialect(names.prefix)
    context = Context(program, names, dialect)
    context.spellings.update({name: _formatted(cell, context) for name, cell in cells.items()})
    body = emit_body(context, lowered, {})
    derived = derived_sizes(context)
    assert body.status is None, "only Python kernels have checks"
    copies = [
        f"const {context.index_type} {names.of(name)} = {value};"
        for name, value in sizes.items()
        if name in context.used
    ]
    inside = [*dialect.definitions(), *copies, *derived, *body.setup]
    if body.starved is None:
        return _scoped([*inside, *body.work, *dialect.undefinitions()], context.labels)
    # The original loops run outside the scope of our names, which might hide the user's.
    flag = f"{names.prefix}starved"
    attempt = [f"{flag} = {body.starved};", *branches(f"!{flag}", body.work, []), *body.cleanup]
    ours = _scoped([*inside, *attempt, *dialect.undefinitions()], context.labels)
    return braced("", [f"int {flag};", *ours, *branches(flag, list(fallback), [])])


def _scoped(lines: list[str], labels: list[str]) -> list[str]:
    """A label is the whole function's, with its other blocks, unless it is declared."""
    if not labels:
        return braced("", lines)
    declared = braced("", [f"__label__ {', '.join(dict.fromkeys(labels))};", *lines])
    return ["{", "__extension__({", *declared[1:-1], "});", "}"]


def _formatted(template: str, context: Context) -> Spelling:
    fields = {field for _, field, _, _ in string.Formatter().parse(template)}
    named = [size.name for size in context.program.sizes if size.name in fields]

    def spell(subscripts: Sequence[Text]) -> Text:
        alone = [
            template.count(f"[{{{n}}}]") == template.count(f"{{{n}}}")
            for n in range(len(subscripts))
        ]
        spelled = (
            s.code if bare else s.within(PRIMARY) for s, bare in zip(subscripts, alone, strict=True)
        )
        return Text(template.format(*spelled, **{n: context.variable(n) for n in named}))

    return spell
