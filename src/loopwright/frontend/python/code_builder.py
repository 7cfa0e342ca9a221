"""The program under construction: its storage, its code, and the place that code has reached."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TypeVar, cast

from loopwright.frontend.cases import is_too_fine
from loopwright.frontend.python.assumptions import Assumptions, Reach
from loopwright.frontend.python.copies import CopyTracker
from loopwright.frontend.python.faults import SourceFault
from loopwright.frontend.python.findings import Findings
from loopwright.frontend.python.gathers import CheckedRead
from loopwright.frontend.python.names import NameTable
from loopwright.frontend.python.sizes import Sizes
from loopwright.frontend.python.source import Source
from loopwright.frontend.python.values import (
    Cell,
    Shape,
    Tensor,
    axes,
    axis_name,
)
from loopwright.ir.affine import (
    FALSE,
    Affine,
    Condition,
    affine,
    all_of,
    var,
)
from loopwright.ir.code import Assign, Block, Code, Exit, For, If, Item, Let, While, map_bodies
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr, Holds, Index, arrays_read
from loopwright.ir.program import Array, Raises
from loopwright.ir.statement import Series, outcomes
from loopwright.ir.tree import Axis
from loopwright.ir.types import DType, FpMode, bool_

_T = TypeVar("_T")

MOST_ASSIGNMENTS = 20_000
DEEPEST_NEST = 32


@dataclass(eq=False)
class BlockLabel:
    """A block that is being built, inside `depth` loops, and how many exits lead out of it."""

    name: str
    depth: int
    exits: int = 0


@dataclass(frozen=True)
class OptionalStore(Assign):
    """A store to a variable's cell, which is dropped if nothing reads the cell.

    The stores of one assignment in the source share a `group`, and one of them gets its number.
    If none is needed, the one that is `kept` remains.
    """

    group: int = 0
    kept: bool = False


def reordering(code: Code, totals: Container[str] | None) -> Code:
    """`code` with leave to reorder its updates of `totals`, or for None all of them."""

    def marked(item: Item) -> Item:
        if isinstance(item, Assign) and (totals is None or item.target.array in totals):
            return replace(item, reorders=True)
        return map_bodies(item, lambda body: reordering(body, totals))

    return tuple(map(marked, code))


class CodeBuilder:
    def __init__(
        self,
        source: Source,
        findings: Findings,
        identifiers: Collection[str],
        example: dict[str, int] | None,
    ) -> None:
        self.findings = findings
        self.names = NameTable(identifiers)
        self.arrays: dict[str, Array] = {}
        self.sizes = Sizes(self.names, self.arrays, findings, example)
        self.assumptions = Assumptions(self.sizes, example)
        self.scope = Reach()
        self.code: list[Item] = []
        # Runs before everything else.
        self.prologue: list[Item] = []
        self.source = self._kernel = source
        self.node: ast.AST = source.tree
        # Moments are counted in assignments made.
        self.clock = 0
        self.last_write: dict[str, int] = {}
        self.copies = CopyTracker()
        self.checked_reads: list[CheckedRead] = []
        self.exits_made = 0
        self.fp: FpMode = "strict"
        # Whether long sums get a wider total or blocks.
        self.accurate = True
        # The loops that are meant to get threads, and whether the code is inside one.
        self.pranges: dict[Place, None] = {}
        self.in_prange = False
        # See `numba/division.py`.
        self.divided_by_zero: Cell | None = None
        # The running totals that may wrap, each with what to say of it.
        self.narrow_totals: dict[Place, str] = {}
        # The block round the whole kernel, which a `raise` leaves.
        self.whole = BlockLabel("kernel", 0)
        self._labels, self._label_numbers = [self.whole], count()
        # Each value that has a name, with the scope and the moment in which it got it.
        self._named: dict[Hashable, tuple[object, Reach, int]] = {}
        self._aside = False
        self._nest_began = 0
        self._groups = count(1)

    @property
    def place(self) -> Place:
        return self.source.place(self.node)

    @property
    def in_kernel(self) -> bool:
        """Whether the code is the kernel's own, whose statements have numbers, or a helper's."""
        return self.source is self._kernel

    @property
    def is_fragment(self) -> bool:
        return self._kernel.outputs is not None

    @property
    def subject(self) -> str:
        """The text that is being translated, for messages."""
        text = ast.unparse(self.node).splitlines()[0]
        return f"`{text if len(text) <= 60 else text[:57] + '...'}`"

    @contextmanager
    def at(self, node: ast.AST, source: Source | None = None) -> Iterator[None]:
        """Attribute the code that is made, and the errors that are raised, to `node`."""
        outer = self.node, self.source
        self.node, self.source = node, source or self.source
        try:
            yield
        except SourceError as error:
            if isinstance(error, SourceFault) and error.place is None and self.scope.certain:
                error.is_reached = self.assumptions.foresee(FALSE, self.scope) is False
            error.place = error.place or self.place
            raise
        finally:
            self.node, self.source = outer

    # Storage

    def allocate(self, suggestion: str, dtype: DType, shape: Shape) -> Tensor:
        """A local array, large enough for `shape` in every iteration."""
        name = self.names.provisional(suggestion)
        self.arrays[name] = Array(name, dtype, tuple(map(self.largest, shape)), "local")
        return Tensor(shape, Access(name, dtype, axes(len(shape))), view=True)

    def cell(self, suggestion: str, dtype: DType) -> Cell:
        name = self.names.provisional(suggestion)
        self.arrays[name] = Array(name, dtype, (), "local")
        return Cell(name, dtype)

    def largest(self, length: Affine) -> Affine:
        if (most := self.assumptions.greatest(length, self.scope)) is None:
            raise SourceError(
                f"the length of the array in {self.subject} depends on data, and nothing bounds it"
            )
        return most

    def remember(self, expr: Expr) -> Expr:
        """The value that `expr` has now, whatever is written later."""
        if isinstance(expr, Const | Holds):
            return expr
        cell = self.cell("value", expr.dtype)
        self.emit(OptionalStore(cell, expr, self.place, numbered=False))
        return replace(cell, known=self.sizes.known(expr))

    def let(
        self, stem: str, value: Expr, low: Affine | None = None, high: Affine | None = None
    ) -> Affine:
        """A name for the integer that `value` is now, which is between `low` and `high`."""

        def named() -> Affine:
            name = self.sizes.name_data(stem, *self.limits(low, high))
            self.code.append(Let(name, value, self.place))
            return var(name)

        return self.once(value, value, named)

    def once(self, key: Hashable, source: Expr, make: Callable[[], _T]) -> _T:
        """What `make` gave for that key in this scope, unless `source` may have changed since."""
        made, scope, moment = self._named.get(key, (None, None, 0))
        written = (self.last_write.get(array, 0) for array in arrays_read(source))
        if scope is not self.scope or max(written, default=0) > moment:
            made = make()
            self._named[key] = made, self.scope, self.clock
        return cast(_T, made)

    def limits(
        self, low: Affine | None, high: Affine | None
    ) -> tuple[Affine | None, Affine | None]:
        """The least that `low` can be and the most that `high` can, as functions of the sizes."""
        opposite = low and self.assumptions.greatest(-low, self.scope)
        return opposite and -opposite, high and self.assumptions.greatest(high, self.scope)

    # Code

    def assign(self, target: Expr, value: Expr, *, numbered: bool = False) -> None:
        assert isinstance(target, Access) and target.dtype == value.dtype
        self.emit(Assign(target, value, self.place, numbered))

    def emit(self, item: Assign) -> None:
        self.clock += 1
        if self.clock > MOST_ASSIGNMENTS:
            raise SourceError(f"the kernel grows to more than {MOST_ASSIGNMENTS} assignments")
        self.last_write[item.target.array] = self.clock
        self.findings.note("written", item.target.array)
        self.code.append(replace(item, series=Series.ASIDE) if self._aside else item)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Code that is there for accuracy or a check has names of its own, and shifts no others."""
        outer, self._aside = self._aside, True
        try:
            yield
        finally:
            self._aside = outer

    @contextmanager
    def reordered(self, is_free: bool) -> Iterator[None]:
        """Code whose sums may be reordered if it `is_free`, whatever `fp` says."""
        start = len(self.code)
        yield
        if is_free and self.fp != "fast":
            self.code[start:] = reordering(tuple(self.code[start:]), None)

    @property
    def horizon(self) -> int:
        """The moment after which all code that can still run was made."""
        return self._nest_began if self.scope.iterators else self.clock

    def new_group(self) -> int:
        return next(self._groups)

    @contextmanager
    def collect(self, scope: Reach | None = None) -> Iterator[list[Item]]:
        """Gather code, to be placed by the caller."""
        outer = self.code, self.scope
        self.code, self.scope = [], scope or self.scope
        try:
            yield self.code
        finally:
            self.code, self.scope = outer
            if not self.scope.skippable and any(label.exits for label in self._labels):
                self.scope = self.scope.opened()

    def place_if(self, is_wanted: bool, code: Sequence[Item]) -> bool:
        """Add code that was gathered, or forget it."""
        if is_wanted:
            self.code += code
        else:
            self._named.clear()
        return is_wanted

    def test(self, expr: Expr) -> Expr:
        """`expr` with its affine parts as `Holds`, unless they would cut the scope too finely."""
        found, domain = self.sizes.test(expr), self.scope.domain
        for outcome in outcomes(found):
            # A test of sizes alone may decide a shape, so it stays affine.
            if not outcome.names.isdisjoint(self.scope.iterators) and is_too_fine(outcome, domain):
                return expr
        return found

    def under(self, test: Expr, outcome: bool = True) -> Reach:
        """The scope of what runs only if `test` has that outcome."""
        scope = self._within(outcomes(test)[not outcome])
        return scope if isinstance(test, Holds | Const) else scope.under(self.place, outcome)

    def _within(self, condition: Condition, *iterators: str) -> Reach:
        scope = self.scope.within(condition, *iterators)
        return scope.opened(*iterators) if self.is_dynamic(condition) else scope

    def is_dynamic(self, part: Affine | Condition, scope: Reach | None = None) -> bool:
        """Whether only the data can tell which values it takes."""
        open_ended = (scope or self.scope).open_ended
        return self.sizes.is_data(part) or not part.names.isdisjoint(open_ended)

    def over(self, shape: Shape) -> Reach:
        """The scope of the element of an array of `shape`."""
        inside = all_of((at >= 0) & (at < n) for at, n in zip(axes(len(shape)), shape, strict=True))
        return self._within(inside, *map(axis_name, range(len(shape))))

    def branch(self, test: Expr, then: Sequence[Item], otherwise: Sequence[Item] = ()) -> None:
        if then or otherwise:
            self.code.append(If(test, tuple(then), tuple(otherwise), self.place))

    @contextmanager
    def only_if(self, test: Expr) -> Iterator[None]:
        with self.collect(self.under(test)) as then:
            yield
        self.branch(test, then)

    @contextmanager
    def loop(
        self,
        name: str,
        iterator: str,
        start: Affine,
        stop: Affine,
        step: int = 1,
        axis: Axis | None = None,
        site: Hashable = None,
    ) -> Iterator[Affine]:
        """One that exits may leave needs a `site`, by which the next pass knows it."""
        at, sign = var(iterator), 1 if step > 0 else -1
        running = at * sign < stop * sign
        reached = (at * sign >= start * sign) & ((at - start) % abs(step)).equals(0)
        scope, exits = self._within(reached & running, iterator), self._exits
        if site is not None and self.findings.get("left", site):
            scope = scope.opened(iterator)
        with self._repeated(scope) as body:
            yield at
        if self._exits > exits:
            self.findings.note("left", site)
        self.code.append(For(name, iterator, start, step, running, tuple(body), self.place, axis))

    @contextmanager
    def endless(self, name: str, iterator: str) -> Iterator[BlockLabel]:
        """A loop that only an exit ends."""
        scope = self.scope.within(var(iterator) >= 0, iterator).opened(iterator)
        label = self._new_label()
        self.findings.note("endless")
        with self._repeated(scope) as body, self._open(label):
            yield label
        always = Const(True, bool_)
        self.code.append(While(name, iterator, label.name, always, tuple(body), self.place))

    def _repeated(self, scope: Reach) -> AbstractContextManager[list[Item]]:
        if len(self.scope.iterators) >= DEEPEST_NEST:
            raise SourceError(f"loops are nested more than {DEEPEST_NEST} deep")
        if not self.scope.iterators:
            self._nest_began = self.clock
        return self.collect(scope)

    @contextmanager
    def block(self) -> Iterator[BlockLabel]:
        label = self._new_label()
        with self.collect() as body, self._open(label):
            yield label
        self.code += [Block(label.name, tuple(body), self.place)] if label.exits else body
        if label.exits:
            self._named.clear()  # an exit may have skipped them

    def _new_label(self) -> BlockLabel:
        return BlockLabel(f"block {next(self._label_numbers)}", len(self.scope.iterators))

    @contextmanager
    def _open(self, label: BlockLabel) -> Iterator[None]:
        self._labels.append(label)
        try:
            yield
        finally:
            self._labels.pop()

    @property
    def _exits(self) -> int:
        return sum(label.exits for label in self._labels)

    def exit(self, label: BlockLabel) -> None:
        label.exits += 1
        self.exits_made += 1
        self.code.append(Exit(label.name, self.place))

    def fail(self, error: type[Exception], problem: str) -> None:
        """End the call with `error`, if it gets here."""
        cell, message = self.cell("failure", bool_), problem.replace("{}", self.subject, 1)
        self.arrays[cell.array] = replace(self.arrays[cell.array], raises=Raises(error, message))
        with self.aside():
            self.assign(Access(cell.array, bool_, check=FALSE), Const(True, bool_))

    @contextmanager
    def nest(self, shape: Sequence[Affine], array: str) -> Iterator[Shape]:
        """Loops over `shape`, named after the `array` that they compute."""
        letters = "uvwxyzrs" if self._aside else "ijklmnpq"
        with ExitStack() as loops:
            indices = []
            for number, length in enumerate(shape):
                if self.assumptions.normal(length) == affine(1):
                    indices.append(affine(0))
                    continue
                name = iterator = self.names.loop(f"{self.names.stem(array)}_{letters[number % 8]}")
                if len(shape) == 1 and self.sizes.is_data(length):
                    # Loops with a bound from data can be fused only if they test it alike.
                    iterator = self.once(("iterator", length), Index(length), partial(str, name))
                indices.append(loops.enter_context(self.loop(name, iterator, affine(0), length)))
            yield tuple(indices)
