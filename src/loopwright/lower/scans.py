"""In Python's scalar loops, tests of the data that gcc would branch on take no branch.

    if x[i] > 0:                 total += pick(x[i] > 0, x[i], -0.0)
        total += x[i]      ->    count += pick(x[i] > 0, 1, 0)
        count += 1

A wrong guess costs as much as ten such iterations. A pick between reals is slow, so their test
keeps its branch if it waits for the iteration before.
"""

from dataclasses import replace

from loopwright.ir.code import (
    Alloc,
    Assign,
    Code,
    For,
    If,
    Item,
    arrays_written,
    expressions,
    items,
    rewritten,
)
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Select,
    arrays_read,
    logical_not,
    walk,
)
from loopwright.ir.intrinsics.pick import can_pick, neutral_zero, pick, seldom
from loopwright.ir.types import DType, f32, f64
from loopwright.lower.assignments import named
from loopwright.lower.bands import arrays_used, has_loops, map_all_bands
from loopwright.lower.job import Lowering
from loopwright.lower.masks import CHEAP
from loopwright.lower.picks import sure_parts

_MOST_ASSIGNMENTS = 4


def pick_in_scans(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        if has_loops(loop.body):
            return (loop,)
        if loop.marks.independent:
            return (replace(loop, body=tuple(new for e in loop.body for new in _moves(e, loop))),)
        scan = _Scan(loop, job)
        body = tuple(new for item in loop.body for new in scan.item(item))
        return (*scan.before, replace(loop, body=rewritten(body, _expecting_numbers, {})))

    # C is measured against its own branches, which win where the data are regular.
    return map_all_bands(code, changed) if job.runs_for_python else code


def _expecting_numbers(part: Expr) -> Expr:
    return seldom(part) if isinstance(part, Call) and part.op == "isnan" else part


def _moves(item: Item, loop: For) -> Code:
    """A branch that only moves an iteration's own variables about, as a swap does. From a series
    of them gcc makes a tree of all their outcomes, and computes it all in vectors."""
    own = {Access(e.name, e.dtype) for e in loop.marks.private if can_pick(e.dtype)}
    match item:
        case If(test, then, []) if loop.marks.vector and test in own:
            moves = [e for e in _stores(then) if {e.target, e.value} <= own - {test}]
            if len(moves) == len(then) > 1:
                return tuple(replace(e, value=pick(test, e.value, e.target)) for e in moves)
    return (item,)


def _is_scan(body: Code) -> bool:
    """Whether it stores or tests a variable that it carries. Any other loop may get vectors."""
    exposed, defined = set[str](), set[str]()
    for item in body:
        if isinstance(item, Assign):
            exposed |= arrays_read(item.value) - defined
            defined.add(item.target.array)
        else:
            exposed |= arrays_used((item,)) - defined
    stores = [each for each in items(body) if isinstance(each, Assign)]
    carried = exposed & {each.target.array for each in stores if not each.target.indices}
    parts = (part for each in stores for part in walk(each.value))
    uses = [arrays_read(each.value) - {each.target.array} for each in stores]
    uses += (arrays_read(each.condition) for each in parts if isinstance(each, Select))
    uses += (arrays_read(*expressions(e)) for e in items(body) if not isinstance(e, Assign))
    return any(carried & each for each in uses)


class _Scan:
    """It takes the items of the body in order."""

    def __init__(self, loop: For, job: Lowering) -> None:
        self._job, self._is_scan, self.before = job, _is_scan(loop.body), list[Item]()
        # What may depend on an earlier iteration, and the cells that this one has touched.
        self._late, self._touched = arrays_written(loop.body), set[Expr]()
        self._zeros: dict[DType, Expr] = {}

    def item(self, item: Item) -> Code:
        match item:
            case Assign(target, value):
                self._touched |= sure_parts(value)
                if not target.indices:
                    self._note(target.array, value)
            case Alloc(array, value) if value is not None:
                self._touched |= sure_parts(value)
                self._note(array.name, value)
            case If(test, then, otherwise):
                self._touched |= sure_parts(test)
                may_join = self._may_join(item)
                self._late |= arrays_written((item,))
                if may_join:
                    arms = (test, then), (logical_not(test), otherwise)
                    return tuple(self._always(e, when) for when, arm in arms for e in _stores(arm))
        return (item,)

    def _note(self, scalar: str, value: Expr) -> None:
        (self._late.discard if self._is_early(value) else self._late.add)(scalar)

    def _is_early(self, value: Expr) -> bool:
        return self._late.isdisjoint(arrays_read(value))

    def _is_cheap(self, value: Expr) -> bool:
        """Whether it may be computed where the source does not. Python's integers wrap."""
        cells = (part for part in walk(value) if isinstance(part, Access) and part.indices)
        return all(each in self._touched and not each.lookups for each in cells) and all(
            (not isinstance(part, Call) or part.op in CHEAP) and not part.dtype.is_complex
            for part in walk(value)
        )

    def _may_join(self, branch: If) -> bool:
        inside, read = tuple(items(branch.then + branch.otherwise)), arrays_read(branch.test)
        stores = _stores(inside)
        reals = [each for each in stores if each.target.dtype.is_float]
        is_sum = any(map(_term, stores if self._is_scan else reals))
        return (
            len(inside) == len(stores) <= _MOST_ASSIGNMENTS
            and (is_sum or (self._is_scan and len(stores) > 1))
            and (not reals or self._is_early(branch.test))
            and bool(read)
            and read.isdisjoint(arrays_written((branch,)))
            and all(self._is_own(each.target) and self._is_cheap(each.value) for each in stores)
        )

    def _is_own(self, cell: Access) -> bool:
        is_plain = cell.dtype in (f32, f64) or not cell.dtype.is_inexact
        return is_plain and not cell.indices and not self._job.is_argument(cell.array)

    def _always(self, store: Assign, when: Expr) -> Assign:
        """A sum picks its term, so that it waits for no pick."""
        cell, value = store.target, store.value
        if (term := _term(store)) is None:
            return replace(store, value=pick(when, value, cell))
        assert isinstance(value, Call)
        zero = self._zero(cell.dtype) if cell.dtype.is_float else Const(0, cell.dtype)
        if value.op == "sub" and cell.dtype.is_float:
            zero = Call("neg", (zero,), cell.dtype)
        return replace(store, value=replace(value, args=(cell, pick(when, term, zero))))

    def _zero(self, dtype: DType) -> Expr:
        if dtype not in self._zeros:
            declared, self._zeros[dtype] = named("zero", neutral_zero(Const(0, dtype)), self._job)
            self.before += declared
        return self._zeros[dtype]


def _stores(code: Code) -> list[Assign]:
    return [each for each in code if isinstance(each, Assign)]


def _term(store: Assign) -> Expr | None:
    """What it adds to its cell, or takes from it."""
    match store.value:
        case Call("add" | "sub", (old, term)) if old == store.target:
            return term
    return None
