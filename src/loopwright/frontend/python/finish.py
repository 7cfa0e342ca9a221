"""The code that a translation has built becomes a program: pruned, named and lowered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.gathers import unchecked
from loopwright.frontend.python.pruning import pruned, without_unread
from loopwright.frontend.python.returns import view_names
from loopwright.frontend.python.rows import with_rows
from loopwright.frontend.python.sizes import names_in
from loopwright.frontend.python.values import Shape, arrays_in
from loopwright.ir.affine import FALSE, TRUE, Affine, Condition, all_of, conjuncts, var
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    For,
    Item,
    While,
    exits_to,
    expressions,
    items,
    map_bodies,
    rewritten,
)
from loopwright.ir.expr import Access, Expr, rewrite, substitution, walk
from loopwright.ir.program import Array, Extent, Program, Size
from loopwright.ir.returned import Returned, View
from loopwright.ir.statement import Statement
from loopwright.normalise.labels import with_fewer_labels
from loopwright.normalise.predicate import predicated
from loopwright.normalise.updates import with_updates
from loopwright.poly.arithmetic import implies

Returns = str | tuple[str, ...] | None


def finish(
    b: Builder, name: str, parameters: Sequence[str], returns: Returns, returned: Returned
) -> tuple[Program, dict[str, str]]:
    """The program, and the final names of its sizes and arrays."""
    code = pruned((*b.prologue, *b.code))
    if returned.reshaped:
        code = without_unread(code, {n for n in b.copies.stand_ins if b.arrays[n].role == "local"})
    for place in unchecked(b.checked_reads, code, b.assumptions):
        b.findings.note("unchecked", place)
    code = with_fewer_labels(_abandoning(code, b.whole.name))
    equal, precondition = b.assumptions.equal, b.assumptions.precondition()
    for size, value in equal.items():
        if len(value.names) == 1 and value == var(*value.names):
            b.names.hand_over(size, *value.names)
    used = {array for item in items(code) for array in arrays_in(*expressions(item))}
    arrays = [array for array in b.arrays.values() if array.role != "local" or array.name in used]
    sizes = _needed_sizes(b, code, arrays, precondition, _sizes_in(returned))
    iterators = (item.iterator for item in items(code) if isinstance(item, For | While))
    taken = {*parameters, *iterators, *b.sizes.lets}
    final = b.names.settle([*(s.name for s in sizes), *(a.name for a in arrays)], taken)

    renamed = {size.name: var(final[size.name]) for size in sizes if size.name in final}
    replaced = renamed | {size: value.substitute(renamed) for size, value in equal.items()}

    def named(provisional: str) -> str:
        return final.get(provisional, provisional)

    def extent(array: Array, length: Affine) -> Affine:
        """A constant extent of an argument is a declaration, whose breach is another error."""
        simple = length.substitute(replaced)
        declares = simple.is_constant and array.role == "argument" and b.assumptions.example is None
        return length.substitute(renamed) if declares else simple

    def size_value(value: Extent | Expr | None) -> Extent | Expr | None:
        if isinstance(value, Extent):
            return replace(value, array=named(value.array))
        return value and rewrite(value, _renaming(final, renamed))

    frame = Program(
        name,
        "python",
        b.source.place(b.source.tree),
        tuple(map(named, parameters)),
        tuple(Size(named(size.name), size_value(size.value)) for size in sizes),
        tuple(
            replace(a, name=named(a.name), shape=tuple(extent(a, n) for n in a.extents))
            for a in arrays
        ),
        (),
        (),
        tuple(map(named, returns)) if isinstance(returns, tuple) else returns and named(returns),
        precondition.substitute(renamed),
        tuple(
            replace(each, condition=each.condition.substitute(renamed))
            for each in b.assumptions.requirements
        ),
        tuple(
            (alias, value.substitute(replaced))
            for alias, value in b.names.aliases.items()
            if value.names <= {size.name for size in sizes}
            and alias not in {*final.values(), *taken}
        ),
        _renamed(returned, final, replaced),
    )
    program = predicated(frame, rewritten(code, _renaming(final, replaced), replaced))
    statements = tuple(_with_needed_checks(each, program) for each in program.statements)
    sample = b.assumptions.example
    example = None if sample is None else {named(size): value for size, value in sample.items()}
    return with_rows(with_updates(replace(program, statements=statements)), example), final


def _sizes_in(returned: Returned) -> set[str]:
    views = [*filter(None, returned.views), *(each.original for each in returned.reshaped)]
    lengths = (length for each in returned.reshaped for length in each.shape)
    return {name for length in lengths for name in length.names}.union(*map(view_names, views))


def _renamed(returned: Returned, final: Mapping[str, str], sizes: Mapping[str, Affine]) -> Returned:
    def lengths(shape: Shape) -> Shape:
        return tuple(length.substitute(sizes) for length in shape)

    def view(old: View) -> View:
        return View(lengths(old.shape), rewrite(old.element, _renaming(final, sizes)))

    return Returned(
        tuple(each and view(each) for each in returned.views),
        tuple(
            replace(each, original=view(each.original), shape=lengths(each.shape))
            for each in returned.reshaped
        ),
        tuple(
            final.get(each, each) if isinstance(each, str) else each for each in returned.memories
        ),
        tuple((final[name], steps) for name, steps in returned.layouts),
        tuple((name, final[held]) for name, held in returned.integers),
    )


def _failing(cell: Access) -> Access:
    return Access(cell.array, cell.dtype, check=FALSE)


def _abandoning(code: Code, label: str) -> Code:
    """`code` as a block, which each store that raises leaves.

    The call ends there anyway. But what follows may rely on it, as on two lengths being the same,
    and only a dependence keeps that from being moved before. Other iterations do not rely on it, so
    the body of each loop is such a block too.
    """

    def leaving(code: Code) -> Code:
        made: list[Item] = []
        for item, following in pairwise((*code, None)):
            assert item is not None
            if isinstance(item, For | While):
                made.append(replace(item, body=_abandoning(item.body, f"{item.iterator} fails")))
                continue
            made.append(map_bodies(item, leaving))
            raises = isinstance(item, Assign) and item.target == _failing(item.target)
            if raises and not isinstance(following, Exit):
                made.append(Exit(label, item.place))
        return tuple(made)

    body = leaving(code)
    return (Block(label, body, body[0].place),) if exits_to(body, label) else body


def _needed_sizes(
    b: Builder, code: Code, arrays: list[Array], precondition: Condition, wanted: set[str]
) -> list[Size]:
    """Parameters, extents, and the computed sizes that something mentions."""
    conditions = (precondition, *(each.condition for each in b.assumptions.requirements))
    mentioned = wanted | {name for condition in conditions for name in condition.names}
    mentioned.update(name for array in arrays for extent in array.extents for name in extent.names)
    for item in items(code):
        mentioned.update(n for e in expressions(item) for part in walk(e) for n in names_in(part))
        if isinstance(item, For):
            mentioned |= item.start.names | item.running.names
    needed = []
    for size in reversed(b.sizes.declared.values()):
        if size.value is None or isinstance(size.value, Extent):
            needed.append(size)
        elif size.name in mentioned:
            needed.append(size)
            mentioned.update(name for part in walk(size.value) for name in names_in(part))
    return needed[::-1]


def _renaming(arrays: Mapping[str, str], sizes: Mapping[str, Affine]) -> Callable[[Expr], Expr]:
    substitute = substitution(sizes)

    def rename(part: Expr) -> Expr:
        if isinstance(part := substitute(part), Access):
            name = arrays.get(part.array, part.array)
            return Access(name, part.dtype, part.indices, part.lookups, part.check)
        return part

    return rename


def _with_needed_checks(statement: Statement, program: Program) -> Statement:
    """`statement` without the parts of checks that cannot fail.

    Equal accesses stay equal, so that an update is still recognised as one.
    """
    needed: dict[Condition, dict[Condition, None]] = {}
    known = (*conjuncts(program.facts), *conjuncts(program.precondition))
    for reference in statement.references:
        if (check := reference.access.check) != TRUE:
            where = statement.domain & reference.when
            where &= all_of(part for part in known if part.names <= where.names | check.names)
            failing = (part for part in conjuncts(check) if not implies(where, part))
            needed.setdefault(check, {}).update(dict.fromkeys(failing))

    def shorten(part: Expr) -> Expr:
        if isinstance(part, Access) and part.check in needed:
            return replace(part, check=all_of(needed[part.check]))
        return part

    return statement.rewritten(shorten) if needed else statement
