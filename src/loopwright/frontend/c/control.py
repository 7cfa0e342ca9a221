"""C's loops, `switch` and `goto`, as loops and blocks with exits."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from pycparser import c_ast

from loopwright.frontend.c.objects import ObjectReader
from loopwright.frontend.c.operators import (
    binary,
    call,
    convert,
    promoted,
    select,
)
from loopwright.frontend.c.reading import Surroundings
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.variables import Variable
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    If,
    Item,
    While,
    arrays_written,
    labels_left,
    map_expressions,
)
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr, arrays_read, logical_not
from loopwright.ir.types import bool_
from loopwright.normalise.induction import closing_step, step_of
from loopwright.normalise.jumps import always_exits, without_exits
from loopwright.normalise.scalars import with_values

_ALWAYS: Expr = Const(True, bool_)
_NEVER: Expr = Const(False, bool_)


class ControlReader(ObjectReader):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        # By label: the pointers that had been set at each jump to it.
        self._arriving: dict[str, set[Variable]] = {}

    @abstractmethod
    def directed(self, pragma: Node, rest: Iterable[Node]) -> None:
        """An OpenMP directive, which takes the statement that it applies to from `rest`."""

    @contextmanager
    def block(self) -> Iterator[None]:
        self.frame.blocks.append({})
        try:
            yield
        finally:
            self.frame.blocks.pop()

    @contextmanager
    def leading(self, targets: Mapping[str, str]) -> Iterator[None]:
        """With these jumps, by their keyword or name, leading to those labels."""
        frame, outer = self.frame, self.frame.targets
        frame.targets = {**outer, **targets}
        try:
            yield
        finally:
            frame.targets = outer

    def jump(self, label: str, place: Place) -> None:
        self._arriving.setdefault(label, set(self.pointers)).intersection_update(self.pointers)
        self.code.append(Exit(label, place))

    def structured(self, label: str, code: Iterable[Item], place: Place) -> Code:
        """Code whose exits to `label` go to its end."""
        flags = iter(lambda: self.storages.temporary("going", bool_, place), None)
        return without_exits(Block(label, tuple(code), place), flags)

    def sequence(self, nodes: Iterable[Node]) -> None:
        """All that comes before a label is a block, which a `goto` leaves."""
        flat = [each for node in nodes for each in _unlabelled(node)]
        ahead = {n.name: self.label(n.name) for n in flat if isinstance(n, c_ast.Label)}
        rest, start = iter(flat), len(self.code)
        with self.leading(ahead), self.failures() as failures:
            for node in rest:
                if isinstance(node, c_ast.Pragma) and str(node.string).startswith("omp "):
                    with failures.noted():
                        self.directed(node, rest)
                elif isinstance(node, c_ast.Label):
                    self.novelties += 1
                    label = self.frame.targets.pop(node.name, "")
                    self.code[start:] = self.structured(label, self.code[start:], node.coord)
                    for skipped in self.pointers.keys() - self._arriving.get(label, self.pointers):
                        del self.pointers[skipped]
                else:
                    with failures.noted():
                        self.statement(node)

    def _iteration(self, body: Node, label: str) -> Code:
        following = self.label("continue")
        self.frame.loops += 1
        try:
            with self.nested() as code, self.leading({"break": label, "continue": following}):
                self.statement(body)
        finally:
            self.frame.loops -= 1
        return self.structured(following, code, body.coord)

    def do_loop(self, node: Node) -> None:
        label, place = self.label("do"), node.coord
        with self.failures() as failures:
            with failures.noted():
                body = self._iteration(node.stmt, label)
            with self.nested() as testing:
                test = self.test(node.cond)
        if isinstance(node.cond, c_ast.Constant) and node.cond.value == "0":
            self.code += self.structured(label, body, place)
            return
        self.novelties += 1
        body += (*testing, *_unless(test, label, place))
        self.code.append(While("do", label, label, _ALWAYS, body, place))

    def loop(self, node: Node) -> None:
        """A `for` or a `while`."""
        is_for, place = isinstance(node, c_ast.For), node.coord
        label = self.label(name := "for" if is_for else "while")
        with self.failures() as failures:
            with self.nested() as start, failures.noted():
                pointers = self.pointers
                self.statement(node.init if is_for else None)
                pointers = self.pointers
            self.pointers = pointers
            with self.nested() as testing, failures.noted():
                test = _ALWAYS if node.cond is None else self.test(node.cond)
            with self.nested() as stepping, failures.noted():
                self.statement(node.next if is_for else None)
            iteration = self._iteration(node.stmt, label)
        first: Code = ()
        if self.only_claims(testing):
            start, first, testing = start + testing, tuple(testing), []
        elif seen := self._stepping_first(test, testing, place):
            self.novelties += bool(stepping)
            test, start, stepping, testing = seen, start + testing[-1:], stepping + testing[-1:], []
        tested = arrays_read(test)
        counters = [e for e in stepping if step_of(e) and arrays_written((e,)) <= tested]
        if counters and isinstance(counter := counters[0], Assign):
            start = [_unnumbered(each, counter.target) for each in start]
            stepping = _closed_by(counter, stepping)
        self.code += start
        body = (*first, *iteration, *stepping)
        if testing:
            test, body = _ALWAYS, (*testing, *_unless(test, label, place), *body)
        if test == _ALWAYS and not labels_left(body):
            raise SourceError("this loop never ends", place)
        made = While(name, label, label, test, body, place)
        is_counted = is_for and counters and not testing and closing_step(made.body)
        self.novelties += not is_counted
        self.code.append(made)

    def _stepping_first(self, test: Expr, testing: list[Item], place: Place) -> Expr | None:
        """The test of `for (i = n; i-- > 0;)`, in terms of the value that the body sees."""
        match testing:
            case [Assign(old, iterator, numbered=False), Assign() as counter] if (
                counter.target == iterator
            ):
                step = step_of(counter)
                if step and old.array in arrays_read(test):
                    before = binary("-", iterator, convert(step, iterator.dtype), place)
                    return with_values(test, {old.array: convert(before, iterator.dtype)})
            case [Assign() as counter] if step_of(counter):
                return test
        return None

    def switch(self, node: Node) -> None:
        """Each run of statements is under the cases from which it can be reached."""
        self.novelties += 1
        place, label = node.coord, self.label("switch")
        value = promoted(self.number(node.cond))
        if not value.dtype.is_integer:
            raise SourceError("`switch` needs an integer", place)
        value = self.remember("switched", value, place)
        body = node.stmt.block_items or () if isinstance(node.stmt, c_ast.Compound) else [node.stmt]
        cases = [case for each in body for case in _cases(each)]
        tests = {
            id(case): call("eq", value, convert(self.number(case.expr), value.dtype))
            for case in cases
            if isinstance(case, c_ast.Case)
        }
        default = reduce(_both, (_negated(each) for each in tests.values()), _ALWAYS)
        arms: list[Item] = []
        reached = _NEVER
        with self.block(), self.leading({"break": label}), self.failures() as failures:
            for case in cases:
                is_case = isinstance(case, c_ast.Case | c_ast.Default)
                if is_case:
                    reached = _either(reached, tests.get(id(case), default))
                with self.nested() as code, failures.noted():
                    self.sequence(_statements(case) if is_case else [case])
                if code and reached != _NEVER:
                    arms += (
                        code if reached == _ALWAYS else [If(reached, tuple(code), (), case.coord)]
                    )
                reached = _NEVER if always_exits(tuple(code)) else reached
        self.code += self.structured(label, arms, place)


def _unlabelled(node: Node) -> Iterator[Node]:
    """Its labels, and then the statement."""
    yield node
    if isinstance(node, c_ast.Label):
        yield from _unlabelled(node.stmt)


def _unless(test: Expr, label: str, place: Place) -> Code:
    return () if test == _ALWAYS else (If(test, (), (Exit(label, place),), place),)


def _unnumbered(item: Item, target: Access) -> Item:
    is_its = isinstance(item, Assign) and item.target == target
    return replace(item, numbered=False) if isinstance(item, Assign) and is_its else item


def _closed_by(counter: Assign, stepping: list[Item]) -> list[Item]:
    """With the counter's step last if it can be. What followed it then computes the next value."""
    at = stepping.index(counter)
    later, last = tuple(stepping[at + 1 :]), replace(counter, numbered=False)
    if arrays_written(later) & arrays_read(counter.value) or not all(
        isinstance(each, Assign) for each in later
    ):
        return stepping

    def seeing(part: Expr) -> Expr:
        return counter.value if part == counter.target else part

    return [*stepping[:at], *(map_expressions(each, seeing) for each in later), last]


def _cases(node: Node) -> Iterator[Node]:
    """pycparser puts a case that follows another directly inside it."""
    yield node
    for each in getattr(node, "stmts", None) or ():
        if isinstance(each, c_ast.Case | c_ast.Default):
            yield from _cases(each)


def _statements(case: Node) -> list[Node]:
    return [each for each in case.stmts or () if not isinstance(each, c_ast.Case | c_ast.Default)]


def _negated(test: Expr) -> Expr:
    return Const(not test.value, bool_) if isinstance(test, Const) else logical_not(test)


def _both(first: Expr, second: Expr) -> Expr:
    return first if second == _ALWAYS else select(first, second, _NEVER)


def _either(first: Expr, second: Expr) -> Expr:
    return first if second == _NEVER else select(first, _ALWAYS, second)
