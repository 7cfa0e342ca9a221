"""`for` and `while` become structured code."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol

from loopwright.frontend.python.arrays import settle
from loopwright.frontend.python.builder import NotAffine
from loopwright.frontend.python.carried import CarriedVariables
from loopwright.frontend.python.code_builder import OptionalStore
from loopwright.frontend.python.counters import CountedWhile, as_counted
from loopwright.frontend.python.exits import ExitTarget
from loopwright.frontend.python.expressions import ExpressionTranslator
from loopwright.frontend.python.frame import Manner, Unassigned
from loopwright.frontend.python.growing import as_items
from loopwright.frontend.python.library.sequences import items_of
from loopwright.frontend.python.pranges import maybe_prange
from loopwright.frontend.python.scalars import call
from loopwright.frontend.python.states import Unusable
from loopwright.frontend.python.syntax import assigned_names, own_nodes
from loopwright.frontend.python.values import (
    Grid,
    GrowingList,
    Items,
    Scalar,
    Shape,
    Value,
    arrays_in,
    as_tuple,
    axes,
    expressions,
    indices,
    integer,
)
from loopwright.ir import code as ir
from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.code import arrays_written
from loopwright.ir.expr import Const, Index, logical_not
from loopwright.ir.statement import outcomes
from loopwright.ir.types import bool_, i64, u64

_MOST_UNROLLED = 32
_MOST_PEELED = 3


class BodyTranslator(Protocol):
    """What translates the inside of a loop."""

    postponed: list[Unassigned]

    def block(self, body: Sequence[ast.stmt]) -> None: ...
    def assign(self, pairs: list[tuple[ast.expr, Value]], manner: Manner) -> None: ...


class LoopTranslator:
    def __init__(self, evaluator: ExpressionTranslator, statements: BodyTranslator) -> None:
        self._evaluator, self._statements = evaluator, statements
        self._frame, self._b = evaluator.frame, evaluator.b
        self._targets: dict[type[ast.stmt], ExitTarget] = {}

    # Exits

    @contextmanager
    def target_of(self, jump: type[ast.stmt]) -> Iterator[None]:
        """The code that such a jump leaves."""
        target = ExitTarget(self._frame)
        with target.block(), self._leading(jump, target):
            yield

    @contextmanager
    def _leading(self, jump: type[ast.stmt], target: ExitTarget) -> Iterator[None]:
        outer, self._targets = self._targets, {**self._targets, jump: target}
        try:
            yield
        finally:
            self._targets = outer

    def leave(self, jump: type[ast.stmt]) -> None:
        self._targets[jump].leave()

    def loop(self, node: ast.For | ast.While) -> None:
        """A `break` skips the `else`, and one inside that belongs to the loop round this."""
        target = ExitTarget(self._frame)
        with target.block():
            with self._leading(ast.Break, target):
                if isinstance(node, ast.For):
                    with maybe_prange(self._evaluator, node):
                        self._for(node)
                else:
                    self._any_while(node)
            self._statements.block(node.orelse)

    def _peels(self, node: ast.For | ast.While) -> bool:
        """Whether its first iteration is to stand apart, since it changes the type of an array."""
        path = self._frame.path
        return path.count(node) < _MOST_PEELED and bool(
            self._b.findings.get("peeled", (path, node))
        )

    def _peeled(self, node: ast.stmt, first: Callable[[], None], rest: Callable[[], None]) -> None:
        frame, path = self._frame, self._frame.path
        for number, part in enumerate((first, rest)):
            frame.path = (*path, node, number)
            if frame.reachable:
                part()
        frame.path = path

    def _body(self, node: ast.For | ast.While) -> None:
        with self.target_of(ast.Continue):
            self._statements.block(node.body)

    @contextmanager
    def _iteration(self, carried: CarriedVariables) -> Iterator[None]:
        postponed = self._statements.postponed
        skipped = len(postponed)
        carried.begin()
        yield
        if self._frame.reachable:
            carried.end(complete=len(postponed) == skipped)
        self._frame.reachable = True

    # for

    def _for(self, node: ast.For) -> None:
        b, frame, outer = self._b, self._frame, self._frame.iterated
        with b.at(node.iter):
            value = self._evaluator.outside.as_sequence(self._evaluator.value(node.iter))
            value = as_items(b, value) if isinstance(value, GrowingList) else value
            items = value if isinstance(value, Grid) else items_of(b, value)
        if isinstance(items, Grid):
            frame.iterated |= arrays_in(*expressions(items.item(axes(len(items.shape)))))
            self._nest(node, items, ())
            frame.iterated = outer
            return
        sample = settle(b, items) if isinstance(items, tuple) else items.item(items.start)
        frame.iterated |= arrays_in(*expressions(sample))
        b.copies.keep(frame.iterated, b.clock)
        if isinstance(items, tuple):
            self._unrolled(node, as_tuple(sample))
        else:
            self._over(node, items)
        frame.iterated = outer

    def _over(self, node: ast.For, items: Items) -> None:
        """`lw.jit` writes out a short loop in which a shape, such as `2**i`, is not affine."""
        b, site, count = self._b, (self._frame.path, node), items.count
        if (
            b.findings.get("unrolled", site)
            and count.is_constant
            and count.constant <= _MOST_UNROLLED
        ):
            positions = (items.start + k * items.step for k in range(count.constant))
            self._unrolled(node, map(items.item, positions))
            return
        if self._peels(node) and b.assume(count <= 0):
            return
        if self._peels(node) and b.assume(count > 0):
            rest = partial(self._over, node, replace(items, start=items.start + items.step))
            self._peeled(node, partial(self._with_item, node, items.item(items.start)), rest)
            return
        with self._repeated(node, node.target, items) as at:
            try:
                self._with_item(node, items.item(at))
            except NotAffine as error:
                if b.assumptions.example is not None and at.names <= error.names:
                    b.findings.note("unrolled", site)
                    self._evaluator.outside.fix_sizes(error.names | count.names)
                raise

    def _with_item(self, node: ast.For, item: Value) -> None:
        self._statements.assign([(node.target, item)], "passed")
        self._body(node)

    def _nest(self, node: ast.For, grid: Grid, outer: Shape) -> None:
        """The loops over the dimensions of `grid` that have no index in `outer` yet."""
        if (level := len(outer)) == len(shape := grid.shape):
            self._with_item(node, grid.item(outer))
            return
        target = node.target
        if (
            grid.item is indices
            and isinstance(target, ast.Tuple)
            and len(target.elts) == len(shape)
        ):
            target = target.elts[level]
        elif stem := next(iter(assigned_names(target)), None):
            target = ast.Name(self._b.names.loop(f"{stem}_{level}"))
        items = Items(affine(0), shape[level], 1, integer)
        with self._repeated(node, target, items, inner=len(shape) - level - 1) as at:
            self._nest(node, grid, (*outer, at))

    @contextmanager
    def _repeated(
        self, node: ast.For | ast.While, target: ast.expr, items: Items, inner: int = 0
    ) -> Iterator[Affine]:
        """A loop over `items`, named after `target`."""
        name, iterator = self._names(target, items)
        carried, site = (
            CarriedVariables(self._frame, node, items, iterator, inner),
            (self._frame.path, node),
        )
        carried.before()
        bounds = items.start, items.stop, items.step
        with (
            self._b.loop(name, iterator, *bounds, items.axis, site) as at,
            self._iteration(carried),
        ):
            yield at
        carried.after()

    def _names(self, target: ast.expr, items: Items) -> tuple[str, str]:
        """What schedules call the loop, and its iterator."""
        b = self._b
        name = next((part.id for part in own_nodes(target) if isinstance(part, ast.Name)), "loop")
        if self._frame.caller is not None:
            name = self._in_helper(name)
            return name, name
        counts = as_tuple(items.item(var("$")))[0] == integer(var("$"))
        taken = {*b.scope.iterators, *self._evaluator.outside.parameters}
        return name, name if counts and name not in taken else b.names.loop(f"{name}_index")

    def _in_helper(self, name: str) -> str:
        return self._b.names.loop(f"{getattr(self._frame.source.tree, 'name', '')}_{name}")

    def _unrolled(self, node: ast.For, items: Iterable[Value]) -> None:
        frame, path = self._frame, self._frame.path
        for number, item in enumerate(items):
            frame.path = (*path, node, number)
            if frame.reachable:
                self._with_item(node, item)
        frame.path = path

    # while

    def _any_while(self, node: ast.While) -> None:
        if self._peels(node) and self._is_entered(node):
            self._peeled(node, partial(self._body, node), partial(self._any_while, node))
        elif not ((counted := self._as_counted(node)) and self._counted(node, counted)):
            self._while(node)

    def _is_entered(self, node: ast.While) -> bool:
        """Whether it is sure to run once. If so, its test has been made."""
        b = self._b
        with b.collect() as code:
            test = self._evaluator.test(node.test)
        return b.place_if(b.assume(~outcomes(test)[1]), code)

    def _while(self, node: ast.While) -> None:
        """The failing test leaves the variables as a `for` loop of that many iterations would."""
        b, frame = self._b, self._frame
        name = "while" if frame.caller is None else self._in_helper("while")
        iterator, total = b.names.loop("round"), b.sizes.name_data("rounds", affine(0))
        carried = CarriedVariables(
            frame, node, Items(affine(0), var(total), 1, integer), iterator, 0
        )
        cell = b.cell("rounds", i64)
        carried.before()
        with b.endless(name, iterator) as label, self._iteration(carried):
            test = self._evaluator.test(node.test)
            if test != Const(True, bool_):
                with b.only_if(logical_not(test)):
                    b.emit(OptionalStore(cell, Index(var(iterator)), b.place, numbered=False))
                    b.exit(label)
            frame.reachable = test != Const(False, bool_)
            self._body(node)
        frame.reachable = label.exits > 0
        if frame.reachable:
            b.code.append(ir.Let(total, cell, b.place))
            carried.after()

    def counters(self, body: Sequence[ast.stmt]) -> frozenset[str]:
        loops = (node for node in own_nodes(*body) if isinstance(node, ast.While))
        return frozenset(each.counter.id for each in map(self._as_counted, loops) if each)

    def _as_counted(self, node: ast.While) -> CountedWhile | None:
        counted = as_counted(node)
        return None if counted is None or self._b.findings.get("uncounted", node) else counted

    def _counted(self, node: ast.While, loop: CountedWhile) -> bool:
        """Make it a `For`. If it turns out not to be one, the next pass will know."""
        b = self._b
        with b.collect() as setup:
            values = self._evaluator.values((loop.counter, loop.offset, loop.limit))
        b.code += setup
        first, offset, limit = [each if isinstance(each, Scalar) else None for each in values]
        if not (first and offset and limit and _are_countable(first, offset, limit)):
            b.findings.note("uncounted", node)
            return False
        role, past = "a bound of the loop", (1 if loop.step > 0 else -1) * loop.inclusive
        start = b.bound(first, role, "start")
        stop = b.bound(limit, role, "stop") - b.bound(offset, role, "offset") + past
        unusable = self._unusable()
        ended, items = ExitTarget(self._frame), Items(start, stop, loop.step, integer)
        with b.collect() as code, ended.block(), self._repeated(node, loop.counter, items) as at:
            counter = replace(integer(at), weak=first.weak)
            self._statements.assign([(loop.counter, counter)], "passed")
            for test in loop.other_tests:
                self._leave_unless(test, ended)
            self._body(node)
            if self._frame.reachable and not self._holds(loop.counter, counter, loop.step):
                b.findings.note("uncounted", node)
        b.code += code
        read = [each for item in ir.items(tuple(setup)) for each in ir.expressions(item)]
        # Where another test ends it, only a `While` keeps the arrays of the iteration before.
        is_lossy = loop.other_tests and self._unusable() - unusable
        if is_lossy or arrays_written(code) & arrays_in(*read, *expressions((offset, limit))):
            b.findings.note("uncounted", node)
        return True

    def _unusable(self) -> set[str]:
        return {name for name, e in self._frame.variables.items() if isinstance(e.state, Unusable)}

    def _leave_unless(self, node: ast.expr, target: ExitTarget) -> None:
        if self._frame.reachable and (test := self._evaluator.test(node)) != Const(True, bool_):
            with self._b.only_if(logical_not(test)):
                target.leave()
            self._frame.reachable = True

    def _holds(self, name: ast.Name, before: Scalar, step: int) -> bool:
        """Whether the variable is `step` further than it was `before`."""
        now, known = self._evaluator.value(name), self._b.sizes.known
        if not isinstance(now, Scalar) or (now.dtype, now.weak) != (before.dtype, before.weak):
            return False
        return known(now.expr) == known(call("add", before.expr, Const(step, i64)))


def _are_countable(first: Scalar, offset: Scalar, limit: Scalar) -> bool:
    """Narrow counters wrap, and one that meets a NumPy integer in a sum may become narrow."""
    return first.dtype == offset.dtype == i64 and limit.dtype.is_integer and limit.dtype != u64
