"""A program as Python-like text, with the names that steps take in the comments."""

from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.ir.affine import (
    TRUE,
    Affine,
    Condition,
    Extremum,
    Floor,
    affine,
    maximum,
    minimum,
    var,
)
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import names_in
from loopwright.ir.names import fresh
from loopwright.ir.printer import format_affine, format_condition, format_expr, format_statement
from loopwright.ir.program import Array, Extent, Program
from loopwright.ir.tree import Body, Leaf, Loop, leaves_of
from loopwright.poly.arithmetic import simplify
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import by_position, listed_range, occupied

_INDENT = "    "


def listing(program: Program) -> str:
    taken = frozenset((*program.array, *(size.name for size in program.sizes)))
    lines = [*_sizes(program), *(_declared(a) for a in program.arrays if a.role != "argument")]
    for node in program.body:
        try:
            lines += list(_lines(program, (node,), _Scope({}, program.facts, taken)))
        except UnprovenSchedule:
            lines += _outline(program, (node,))
    if program.returns is not None:
        names = (program.returns,) if isinstance(program.returns, str) else program.returns
        lines.append(f"return {', '.join(names)}")
    head = f"def {program.name}({', '.join(program.parameters)}):"
    return "\n".join((head, *(_INDENT + line for line in lines)))


def _sizes(program: Program) -> list[str]:
    """Where the sizes that the listing mentions come from."""
    used = {name for statement in program.statements for name in statement.names}
    for leaf in leaves_of(program.body):
        used.update(leaf.filter.names, *(position.names for position in leaf.positions))
    for array in (each for each in program.arrays if each.role != "argument"):
        used.update(*(extent.names for extent in array.extents))
    lines = []
    # A size is computed from earlier ones.
    for size in (each for each in reversed(program.sizes) if each.name in used):
        if isinstance(size.value, Extent):
            lines.append(f"{size.name} = {size.value.array}.shape[{size.value.dimension}]")
        elif size.value is not None:
            lines.append(f"{size.name} = {format_expr(size.value)}")
            used |= names_in(size.value)
    return lines[::-1]


def _declared(array: Array) -> str:
    shape = ", ".join(format_affine(_tidy(extent)) for extent in array.extents)
    notes = [f"on the {array.memory}"] * (array.memory is not None)
    notes += [f"dimensions {at} and {at + 1} count as one" for at in sorted(array.joined)]
    comment = f"  # {', '.join(notes)}" if notes else ""
    return f"{array.name}: {array.dtype}{f'[{shape}]' if shape else ''}{comment}"


@dataclass(frozen=True)
class _Scope:
    """`values` spells the positions in the loops around, of which `given` is known."""

    values: dict[str, Affine]
    given: Condition
    taken: frozenset[str]


def _lines(program: Program, body: Body, scope: _Scope) -> Iterator[str]:
    for node in body:
        if isinstance(node, Leaf):
            yield _statement(program, node, scope)
        else:
            head, inside = _head(program, node, scope)
            yield head
            yield from (_INDENT + line for line in _lines(program, node.body, inside))


def _outline(program: Program, body: Body) -> Iterator[str]:
    """A nest whose bounds are too dear to work out. Its statements keep their own iterators."""
    for node in body:
        if isinstance(node, Leaf):
            statement = program.statement[node.statement]
            guard = "" if node.filter == TRUE else f"if {format_condition(node.filter)}: "
            positions = ", ".join(map(format_affine, node.positions))
            yield f"{guard}{format_statement(statement)}  # {statement.label}, at [{positions}]"
        else:
            yield f"for {node.variable} in ...:  # {', '.join(_notes(node))}"
            yield from (_INDENT + line for line in _outline(program, node.body))


def _statement(program: Program, leaf: Leaf, scope: _Scope) -> str:
    statement = by_position(program.statement[leaf.statement], leaf).substituted(scope.values)
    rest = simplify(occupied(program, [leaf], len(scope.values)), scope.given)
    guard = "" if rest == TRUE else f"if {format_condition(rest.substitute(scope.values))}: "
    return f"{guard}{format_statement(statement)}  # {statement.label}"


def _head(program: Program, loop: Loop, scope: _Scope) -> tuple[str, _Scope]:
    depth, sign = len(scope.values), -1 if loop.descending else 1
    runs = listed_range(program, loop, depth, scope.given)
    ends = (runs.first * sign, (runs.last + 1) * sign, affine(runs.step * sign))
    numbers = [format_affine(_tidy(end.substitute(scope.values))) for end in ends]
    if numbers[2] == "1":
        numbers = numbers[numbers[0] == "0" : 2]
    if loop.parts is not None:
        numbers = [str(loop.parts)]
    variable = fresh(loop.variable, scope.taken)
    inside = _Scope(
        scope.values | {outer_name(depth): var(variable) * sign},
        scope.given & runs.condition,
        scope.taken | {variable},
    )
    notes = ", ".join(_notes(loop))
    return f"for {variable} in range({', '.join(numbers)}):  # {notes}", inside


def _tidy(value: Affine) -> Affine:
    """`n // 4` for `(n - 4) // 4 + 1`, and `min(4, n)` for `min(3, n - 1) + 1`."""
    match value.terms:
        case ((Floor(inner, divisor), 1),):
            return (inner + value.constant * divisor) // divisor
        case ((Floor(inner, divisor), -1),):
            return (value.constant * divisor + divisor - 1 - inner) // divisor
        case ((Extremum(op, parts), 1 | -1 as sign),):
            pick = minimum if (op == "min") == (sign > 0) else maximum
            return pick(*(_tidy(part * sign + value.constant) for part in parts))
    return value


def _notes(loop: Loop) -> Iterator[str]:
    notes = {
        f'"{loop.name}"': not loop.hidden,
        "merged into the loop above": loop.hidden,
        "parallel": loop.threads is not None,
        "vector": loop.vector,
        f"unrolled {loop.unroll} times": loop.unroll > 1,
        "a BLAS call": loop.blas,
        "takes a part of the next": loop.parts is not None,
    }
    return (note for note, holds in notes.items() if holds)
