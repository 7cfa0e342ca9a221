"""Everything between a kernel's braces: its derived sizes, its locals and its loops."""

import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from loopwright.emit.context import Context, Spelling, names_in
from loopwright.emit.dialect import EmbeddedDialect
from loopwright.emit.expressions import Evaluation
from loopwright.emit.loops import Loops
from loopwright.emit.names import Names, identifiers
from loopwright.emit.storage import Storage
from loopwright.emit.text import PRIMARY, Text, braced, branches
from loopwright.emit.unrolling import unrolled
from loopwright.emit.work import statements_in
from loopwright.ir.affine import TRUE
from loopwright.ir.expr import Access, Const, Expr, Holds, Select, rewrite
from loopwright.ir.nest import Block
from loopwright.ir.program import Extent, Program
from loopwright.poly.loopgen import generate


@dataclass(frozen=True)
class Body:
    """`work` may run once `setup` has, unless `starved` holds. `cleanup` follows in either case."""

    setup: list[str]
    starved: str | None
    work: list[str]
    cleanup: list[str]
    # The variable that tells which statement failed a check, if any can.
    status: str | None


def emit_body(context: Context, block: Block, results: Mapping[str, str]) -> Body:
    """The context spells what the caller owns. `results` has a pointer for each scalar result."""
    program, block = context.program, unrolled(block)
    storage = Storage(context)
    loops = Loops(context, storage, block)
    used = {name for statement in statements_in(block) for name in statement.arrays}
    work = []
    for array in program.arrays:
        if array.name in results or (array.role == "local" and array.name in used):
            work += storage.declare(array) if array.name in results else loops.declare(array)
            context.as_parameter[context.names.of(array.name)] = storage.as_parameter(array)
    work += loops.emit(block)
    work += [f"*{pointer} = {context.cell(name, ())};" for name, pointer in results.items()]
    if loops.can_fail:
        work.append(f"{loops.exit}:")
    setup = _derived_sizes(context, identifiers("\n".join(storage.allocations + work)))
    setup += [f"int {loops.status} = 0;"] * loops.can_fail + storage.allocations
    starved = " || ".join(f"!{memory}" for memory in storage.allocated) or None
    return Body(setup, starved, work, storage.releases(), loops.status if loops.can_fail else None)


def _derived_sizes(context: Context, needed: set[str]) -> list[str]:
    lines: list[str] = []
    for size in reversed(context.program.sizes):
        name = context.names.of(size.name)
        if size.value is not None and not isinstance(size.value, Extent) and name in needed:
            value = rewrite(size.value, lambda part: _harmless(part, context.program))
            text = Evaluation(context, fail="", wraps=True).value(value).code
            lines.insert(0, f"const {context.index_type} {name} = {text};")
            needed |= identifiers(text)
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
) -> list[str]:
    """The loops of a C kernel as one block that needs no header and leaves no name behind.

    `cells` spells each argument as a format string over its subscripts and the sizes, such as
    `c[{0} * {m} + {1}]`, and `sizes` spells those that the program does not compute. The block
    hides no name that these mention, nor one in `avoid`. `fallback` runs instead of the loops if
    there is no memory for the locals, and then nothing has been written.
    """
    block = generate(program)
    literal = (text for cell in cells.values() for text, *_ in string.Formatter().parse(cell))
    mentioned = identifiers(" ".join((*literal, *sizes.values())))
    variables = [name for name in names_in(program, block) if name not in cells]
    names = Names(variables, {*avoid, *mentioned})
    dialect = EmbeddedDialect(names.prefix)
    context = Context(program, names, dialect)
    size_names = {size.name: names.of(size.name) for size in program.sizes}
    context.spellings.update({name: _formatted(cell, size_names) for name, cell in cells.items()})
    body = emit_body(context, block, {})
    assert body.status is None, "only Python kernels have checks"
    needed = identifiers("\n".join(body.setup + body.work))
    copies = [
        f"const {context.index_type} {names.of(name)} = {value};"
        for name, value in sizes.items()
        if names.of(name) in needed
    ]
    inside = [*dialect.definitions(), *copies, *body.setup]
    if body.starved is None:
        return braced("", [*inside, *body.work, *dialect.undefinitions()])
    # The original loops run outside the scope of our names, which might hide the user's.
    flag = f"{names.prefix}starved"
    attempt = [f"{flag} = {body.starved};", *branches(f"!{flag}", body.work, []), *body.cleanup]
    ours = braced("", [*inside, *attempt, *dialect.undefinitions()])
    return braced("", [f"int {flag};", *ours, *branches(flag, list(fallback), [])])


def _formatted(template: str, sizes: Mapping[str, str]) -> Spelling:
    def spell(subscripts: Sequence[Text]) -> Text:
        alone = [
            template.count(f"[{{{n}}}]") == template.count(f"{{{n}}}")
            for n in range(len(subscripts))
        ]
        fields = (
            s.code if bare else s.within(PRIMARY) for s, bare in zip(subscripts, alone, strict=True)
        )
        return Text(template.format(*fields, **sizes))

    return spell
