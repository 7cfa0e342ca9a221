"""Cells that a loop of conditional minima and maxima can keep in variables.

After a store that may not happen, gcc loads the array's other cells again. That keeps a running
maximum in memory, and a SIMD loop scalar.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations

from loopwright.emit.context import Context, nested
from loopwright.emit.expressions import Evaluation
from loopwright.emit.reductions import improved
from loopwright.emit.text import Text, braced
from loopwright.ir.affine import TRUE
from loopwright.ir.expr import Access, Call, names_in
from loopwright.ir.nest import For
from loopwright.ir.statement import Statement


def with_cells_held(context: Context, loop: For, emit: Callable[[For], list[str]]) -> list[str]:
    """The lines of a loop, none of whose statements takes part in a reduction around it."""
    body = [item for item in loop.body if isinstance(item, Statement)]
    is_plain = len(body) == len(loop.body) and not (loop.reductions or loop.private)
    if not is_plain or not all(_is_conditional_store(each, context) for each in body):
        return emit(loop)
    held = _only_read(loop, body) if loop.loop.concurrent else _running(loop, body)
    if not held:
        return emit(loop)
    before, after, variables = [], [], {}
    for cell, op in held.items():
        name = context.names.define(f"{cell.array}_held")
        context.spellings[name], variables[cell] = nested(name), Access(name, cell.dtype)
        text = Evaluation(context, fail="", wraps=False).value(cell)
        before.append(
            f"{'const ' * (op is None)}{context.dialect.type(cell.dtype)} {name} = {text};"
        )
        after += [improved(text, op, Text(name))] if op else []
    changed = tuple(
        each.rewritten(lambda part: variables.get(part, part) if isinstance(part, Access) else part)
        for each in body
    )
    runs = loop.first <= loop.last if loop.step > 0 else loop.first >= loop.last
    head = "" if runs == TRUE else f"if ({context.indices.condition(runs)})"
    return braced(head, [*before, *emit(replace(loop, body=changed)), *after])


def _is_conditional_store(statement: Statement, context: Context) -> bool:
    array = context.program.array.get(statement.target.array)
    is_callers = array is not None and array.role == "argument"
    return is_callers and statement.if_changed and statement.guard is None


def _only_read(loop: For, body: list[Statement]) -> Mapping[Access, None]:
    """No iteration of a concurrent loop writes a cell that another one reads."""
    if len(body) != 1 or _is_fixed(target := body[0].target, loop):
        return {}
    sure = (each.access for each in body[0].references if each.certain and each.when == TRUE)
    return {cell: None for cell in sure if cell.array == target.array and _is_fixed(cell, loop)}


def _running(loop: For, body: list[Statement]) -> Mapping[Access, str]:
    """Each target with its operator, if the loop reaches their arrays in no other way."""
    updates = {(s.target, s.value.op): None for s in body if isinstance(s.value, Call)}
    cells = dict(updates.keys())
    arrays = {cell.array for cell in cells}
    uses = (each.access for s in body for each in s.references if each.access.array in arrays)
    is_alone = len(cells) == len(updates) and all(each in cells for each in uses)
    if not is_alone or not all(_is_fixed(cell, loop) for cell in cells):
        return {}
    return cells if all(_are_apart(*pair) for pair in combinations(cells, 2)) else {}


def _is_fixed(cell: Access, loop: For) -> bool:
    return not cell.lookups and loop.variable not in names_in(cell)


def _are_apart(first: Access, second: Access) -> bool:
    gaps = (a - b for a, b in zip(first.indices, second.indices, strict=False))
    return first.array != second.array or any(gap.is_constant and gap.constant for gap in gaps)
