"""List comprehensions: a short one is written out, and one that becomes an array is a loop."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from loopwright.frontend.python.arrays import as_tensor, fill, settle
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.library.sequences import items_of, unpack
from loopwright.frontend.python.lists import MOST_ITEMS
from loopwright.frontend.python.syntax import assigned_names
from loopwright.frontend.python.values import (
    Function,
    Items,
    List,
    Tensor,
    Value,
    arrays_in,
    axes,
    expressions,
    members,
)
from loopwright.ir.affine import affine, var
from loopwright.ir.code import arrays_written
from loopwright.ir.errors import SourceError

_Evaluate = Callable[[Frame, ast.expr], Value]


def as_list(frame: Frame, node: ast.ListComp, evaluate: _Evaluate) -> List:
    b, items = frame.b, _items(frame, node, evaluate)
    if isinstance(items, Items):
        count = b.assumptions.typical(items.count)
        if count is None or count > MOST_ITEMS:
            raise SourceError(f"{b.subject} is not sure to have {MOST_ITEMS} items or fewer")
        b.assumptions.pin(items.count)
        items = tuple(items.item(items.start + k * items.step) for k in range(count))
    scopes = (_scope(frame, node, item, number) for number, item in enumerate(items))
    made = List(settle(b, evaluate(scope, node.elt)) for scope in scopes)
    if any(isinstance(each, Function) for each in members(made)):
        raise SourceError(f"the functions in {b.subject} would share its variable")
    return made


def as_array(frame: Frame, node: ast.ListComp, evaluate: _Evaluate) -> Tensor:
    """What `np.array` makes of it."""
    b, items = frame.b, _items(frame, node, evaluate)
    if not isinstance(items, Items):
        return as_tensor(b, as_list(frame, node, evaluate))
    # NumPy does not look at the expression for the type and the rank of an empty one.
    if not frame.source.semantics.numba_types and not b.assume(items.count > 0):
        raise SourceError(f"{b.subject} is not supported where it may be empty")
    name = b.names.loop(next(iter(assigned_names(node.generators[0].target)), "item"))
    existing = set(b.arrays)
    with b.loop(name, name, affine(0), items.count) as at:
        scope = _scope(frame, node, items.item(items.start + at * items.step), None)
        if isinstance(node.elt, ast.ListComp):
            row = as_array(scope, node.elt, evaluate)
        else:
            item = evaluate(scope, node.elt)
            views = tuple(e for e in members(item) if isinstance(e, Tensor) and e.view)
            if existing & arrays_written(b.code) & arrays_in(*expressions(views)):
                raise SourceError(f"{b.subject} changes an array that its earlier items show")
            row = as_tensor(b, item)
        if any(name in length.names or b.sizes.is_data(length) for length in row.shape):
            raise SourceError(f"the rows of {b.subject} may differ in length")
        whole = b.allocate("items", row.dtype, (items.count, *row.shape))
        fill(b, whole.mapped(row.shape, (var(name), *axes(row.ndim))), row)
    return whole


def _items(frame: Frame, node: ast.ListComp, evaluate: _Evaluate) -> Items | tuple[Value, ...]:
    first, *others = node.generators
    if others or first.ifs:
        raise SourceError("a list comprehension with `if` or a second `for` is not supported")
    return items_of(frame.b, evaluate(frame, first.iter))


def _scope(frame: Frame, node: ast.ListComp, item: Value, number: int | None) -> Frame:
    """Its variables are its own."""
    target = node.generators[0].target
    source = replace(frame.source, semantics=frame.source.semantics.inherited)
    names = frozenset(assigned_names(target))
    scope = Frame(frame.b, source, (*frame.path, node, number), frame, names, frame)
    waiting = [(target, item)]
    for part, value in waiting:
        if isinstance(part, ast.Name):
            scope.bind(part.id, value, "passed")
        elif isinstance(part, ast.Tuple | ast.List):
            waiting += zip(part.elts, unpack(frame.b, value, len(part.elts)), strict=True)
        else:
            raise SourceError(f"`{ast.unparse(part)}` cannot be the variable of a comprehension")
    return scope
