"""Lists that change. One of a few items is so many variables, and a long one is an array.

Either way a change must reach every name of the list, so it may have only the one.
"""

import ast
import heapq
from collections.abc import Iterator, Sequence
from functools import partial

from loopwright.frontend.python.arrays import pick, settle
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.growing import note_items
from loopwright.frontend.python.library.sequences import element_of
from loopwright.frontend.python.numba.scalars import as_type
from loopwright.frontend.python.scalars import call, convert, literal
from loopwright.frontend.python.syntax import RESULT, changed_list, own_nodes
from loopwright.frontend.python.values import (
    NONE,
    Function,
    List,
    Scalar,
    Slice,
    Value,
    as_number,
    describe,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const
from loopwright.ir.types import i64

MOST_ITEMS = 64
_READERS = frozenset(("len", "sum", "min", "max", "array"))


def unshared_lists(body: Sequence[ast.stmt], result: ast.expr) -> dict[str, bool]:
    """The variables that, if they are lists, are new ones and never get a second name.

    Of each, whether only its items are used, so that an array would do as well.
    """
    uses: dict[str, list[bool | None]] = {}
    whole = ast.Return(result)
    for parent in (nodes := [*_nodes(*body, whole)]):
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.Name):
                uses.setdefault(child.id, []).append(_use(parent, child))
    for name in _unsafe(nodes):
        uses.setdefault(name, []).append(None)
    return {name: all(each) for name, each in uses.items() if None not in each}


def _nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """Like `own_nodes`, with `a, b = x, y` as two assignments, `if a and b` as two tests, and no
    annotations."""
    parted: set[ast.AST] = set()
    for node in own_nodes(*roots):
        match node:
            case ast.Assign([ast.Tuple(left) as one], ast.Tuple(right) as other) if len(
                left
            ) == len(right):
                parted |= {one, other}
                yield from (
                    ast.Assign([each], value) for each, value in zip(left, right, strict=True)
                )
            case ast.If(ast.BoolOp(_, parts) as test) | ast.While(ast.BoolOp(_, parts) as test) if (
                not any(map(changed_list, ast.walk(test)))
            ):
                parted.add(test)
                yield from (ast.If(each, [], []) for each in parts)
            case ast.AnnAssign(target, _, ast.expr() as value):
                yield ast.Assign([target], value)
            case _ if node not in parted:
                yield node


def _use(parent: ast.AST, name: ast.Name) -> bool | None:
    """True for what an array does alike, False for what only a list does, None if it is shared."""
    match parent:
        case ast.Assign(targets, value) if name in targets:
            if len(targets) > 1 or not _is_new(value):
                return None
            return isinstance(value, ast.List | ast.ListComp) or _is_repetition(value)
        case ast.AugAssign():
            return False
        case _ if isinstance(name.ctx, ast.Store):
            return None
        case ast.Subscript(owner, index):
            return owner is name and not isinstance(index, ast.Slice | ast.Tuple)
        case ast.For() | ast.comprehension():
            return True
        case ast.Call(ast.Name(callee) | ast.Attribute(attr=callee)) if callee in _READERS:
            return True
        case ast.Assign([ast.Tuple() | ast.List() | ast.Subscript(slice=ast.Slice())]):
            return False
        case ast.Assign([ast.Name(target)]):
            return False if target == RESULT else None
        case ast.Tuple() | ast.List():
            return False  # `_unsafe` looks where those go
        case ast.Call() | ast.BinOp() | ast.Compare() | ast.Starred() | ast.Attribute():
            return False
        case ast.Return() | ast.If() | ast.While() | ast.UnaryOp():
            return False
    return None


def _is_repetition(value: ast.expr) -> bool:
    match value:
        case ast.BinOp(ast.List(), ast.Mult()) | ast.BinOp(_, ast.Mult(), ast.List()):
            return True
    return False


def _is_new(value: ast.expr) -> bool:
    match value:
        case ast.Subscript(slice=ast.Slice()) | ast.List() | ast.ListComp() | ast.BinOp():
            return True
        case ast.Call(ast.Name("list") | ast.Attribute(attr="copy")):
            return True
    return False


def _unsafe(nodes: Sequence[ast.AST]) -> Iterator[str]:
    """The lists that are put in others, seen by a nested function, or changed where a variable
    cannot be: in one arm of an expression, beside an operand that is that list, or in a loop
    over it."""
    returned = set()
    for node in nodes:
        if isinstance(node, ast.Call | ast.BinOp | ast.Subscript | ast.Tuple | ast.List):
            inside = [*ast.iter_child_nodes(node)]
            if operands := {each.id for each in inside if isinstance(each, ast.Name)}:
                yield from operands.intersection(map(changed_list, own_nodes(*inside)))
        match node:
            case ast.Return(value) | ast.Assign([ast.Name("$result")], value):
                returned.add(value)
            case ast.Tuple(parts) | ast.List(parts) if node not in returned:
                yield from (part.id for part in parts if isinstance(part, ast.Name))
            case ast.Call(ast.Attribute(attr=method), parts) if changed_list(node):
                given = parts[1:] if method.startswith("heap") else parts
                yield from (part.id for part in given if isinstance(part, ast.Name))
            case ast.FunctionDef() | ast.Lambda():
                yield from (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
            case ast.IfExp() | ast.BoolOp() | ast.Compare() | ast.ListComp():
                yield from filter(None, map(changed_list, ast.walk(node)))
            case ast.For(iter=ast.Call(ast.Name("range"))):
                pass
            case ast.For(iter=items):
                read = {part.id for part in ast.walk(items) if isinstance(part, ast.Name)}
                yield from read.intersection(map(changed_list, own_nodes(*node.body)))


def repeated(b: Builder, items: tuple[Value, ...], count: Value) -> Value:
    """`items * count`."""
    times = b.assumptions.typical(b.size(count, "the count"))
    if times is None or times * len(items) > MOST_ITEMS:
        raise SourceError(f"{b.subject} is not sure to have {MOST_ITEMS} items or fewer")
    kind = List if isinstance(items, List) else tuple
    return kind(tuple(map(partial(settle, b), items)) * b.constant(count, "the count"))


class ListVariable:
    """The changes to a list of few items, each of which assigns the variable."""

    def __init__(self, frame: Frame, name: str) -> None:
        if not frame.owns_list(name):
            raise SourceError(
                f"a change to the list `{name}` is not supported, since it may have another name"
            )
        self._frame, self._b, self._name = frame, frame.b, name

    @property
    def _items(self) -> List:
        items = self._frame.read(self._name)
        assert isinstance(items, List)
        return items

    def _item(self, value: Value) -> Value:
        """A store leaves Numba's list its type. Only a new item may widen that."""
        first = next(iter(self._items), None)
        if self._frame.source.semantics.numba_types and isinstance(first, Scalar):
            return as_type(as_number(value), first.dtype)
        return value

    def _become(self, items: Sequence[Value]) -> None:
        note_items(
            self._b,
            self._frame.site_of(self._name),
            items if self._frame.source.semantics.numba_types else (),
        )
        if len(items) > MOST_ITEMS:
            raise self._outgrown(f"the list `{self._name}` grows to more than {MOST_ITEMS} items")
        self._frame.bind(self._name, settle(self._b, List(items)), "statement")

    def _outgrown(self, problem: str) -> SourceError:
        """The next pass keeps it in memory, if it can."""
        for key in self._frame.remedy_by_growing(self._name):
            self._b.findings.note(*key)
        return SourceError(problem)

    def _position(self, position: Value, *new: Value) -> int:
        try:
            return self._b.constant(position, "the position")
        except SourceError as error:
            note_items(self._b, self._frame.site_of(self._name), new)
            raise self._outgrown(error.message) from None

    def as_heap(self, function: object) -> Function:
        """One of `heapq`'s functions, until the list is in memory."""

        def change(items: Value, *new: Value) -> Value:
            # Only a later push tells the type of its items.
            if function is heapq.heapify and items == List():
                return NONE
            note_items(self._b, self._frame.site_of(self._name), new)
            raise self._outgrown(f"{self._b.subject} is only supported with Numba's types")

        return Function(change)

    def store(self, index: Value, value: Value) -> None:
        b, items = self._b, [*self._items]
        numbers = tuple(map(literal, range(len(items))))
        if isinstance(index, Slice):
            given = index.start, index.stop, index.step
            part = slice(*(None if v == NONE else b.constant(v, "a bound") for v in given))
            try:
                items[part] = map(self._item, self._sequence(value))
            except ValueError as error:
                raise SourceError(f"{b.subject}: {error}") from None
            self._become(items)
            return
        position = b.remember(convert(as_number(element_of(b, numbers, index)), i64))
        value = self._item(value)
        value = value if isinstance(position, Const) else settle(b, value)
        for number, old in enumerate(items):
            test = b.test(call("eq", position, Const(number, i64)))
            if not isinstance(test, Const) or test.value:
                new = value if isinstance(test, Const) else pick(b, test, value, old)
                self._frame.bind(f"{self._name}[{number}]", new, "statement")

    def _sequence(self, value: Value) -> tuple[Value, ...]:
        if not isinstance(value, tuple):
            raise SourceError(f"{self._b.subject} needs a list or a tuple, not {describe(value)}")
        return value

    def method(self, name: str) -> Function:
        return Function(partial(self._call, name))

    def _call(self, method: str, /, *args: Value) -> Value:
        b, items = self._b, [*self._items]
        result: Value = NONE
        match method, args:
            case "append", [value]:
                items.append(value)
            case "extend", [values]:
                items += self._sequence(values)
            case "insert", [position, value]:
                items.insert(self._position(position, value), value)
            case "pop", [] | [_]:
                position = args[0] if args else literal(-1)
                result = settle(b, element_of(b, self._items, position))
                del items[self._position(position)]
            case "reverse", []:
                items.reverse()
            case "clear", []:
                items.clear()
            case _:
                raise SourceError(f"{b.subject} is not supported in this form")
        self._become(items)
        return result
