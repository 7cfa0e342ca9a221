"""Running sums and last values in Python, whose tests of the data take no branch.

    if x[i] > 0:                 total += pick(x[i] > 0, x[i], -0.0)
        total += x[i]      ->    out[i] = total
    out[i] = total

gcc branches on reals, and a wrong guess costs as much as ten such iterations. A test that waits for
the iteration before keeps its branch, since a pick would lengthen that wait.
"""

from dataclasses import replace

from loopwright.ir.code import Alloc, Assign, Code, For, If, Item, arrays_written, items
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Select,
    arrays_read,
    logical_not,
    rewrite,
    walk,
)
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.pick import neutral_zero, pick
from loopwright.ir.types import DType
from loopwright.lower.assignments import named
from loopwright.lower.bands import has_loops, map_all_bands
from loopwright.lower.job import Lowering
from loopwright.lower.picks import sure_parts

_CHEAP = frozenset(("add", "sub", "mul", "neg", "abs", "pick"))
_MOST_ASSIGNMENTS = 4


def pick_in_scans(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        # Without a store it is a reduction, which gcc takes through vectors in order.
        stores = any(isinstance(each, Assign) and each.target.indices for each in loop.body)
        if loop.marks.independent or has_loops(loop.body) or not stores:
            return (loop,)
        scan = _Scan(loop, job)
        body = tuple(new for item in loop.body for new in scan.item(item))
        return (*scan.before, replace(loop, body=body))

    # C is measured against its own branches, which win where the data are regular.
    is_due = job.destination.hosted and job.program.language == "python"
    return map_all_bands(code, changed) if is_due else code


class _Scan:
    """It takes the items of the body in order."""

    def __init__(self, loop: For, job: Lowering) -> None:
        self._job, self.before = job, list[Item]()
        # What may depend on an earlier iteration, and the cells that this one has touched.
        self._late, self._touched = set(arrays_written(loop.body)), set[Expr]()
        self._zeros: dict[DType, Expr] = {}

    def item(self, item: Item) -> Code:
        made: Code = (item,)
        match item:
            case Assign(target, value):
                self._touched |= sure_parts(value)
                made = (replace(item, value=rewrite(value, self._without_choice)),)
                if not target.indices:
                    self._note(target.array, value)
            case Alloc(array, value) if value is not None:
                self._touched |= sure_parts(value)
                self._note(array.name, value)
            case If(test, then, otherwise):
                self._touched |= sure_parts(test)
                if self._may_join(item):
                    arms = (test, then), (logical_not(test), otherwise)
                    made = tuple(self._always(e, when) for when, arm in arms for e in _stores(arm))
        if not isinstance(item, Assign | Alloc):
            self._late |= arrays_written((item,))
        return made

    def _note(self, scalar: str, value: Expr) -> None:
        is_late = not self._late.isdisjoint(arrays_read(value))
        (self._late.add if is_late else self._late.discard)(scalar)

    def _is_early(self, test: Expr) -> bool:
        return bool(read := arrays_read(test)) and self._late.isdisjoint(read)

    def _is_cheap(self, value: Expr) -> bool:
        """Whether it may be computed where the source does not. Python's integers wrap."""
        cells = (part for part in walk(value) if isinstance(part, Access) and part.indices)
        return all(each in self._touched and not each.lookups for each in cells) and all(
            (not isinstance(part, Call) or part.op in _CHEAP) and not part.dtype.is_complex
            for part in walk(value)
        )

    def _without_choice(self, expr: Expr) -> Expr:
        match expr:
            case Select(test, then, otherwise) if expr.dtype.is_float and self._is_early(test):
                waits = not self._late.isdisjoint(arrays_read(then, otherwise))
                if not waits and _can_pick(expr) and all(map(self._is_cheap, (then, otherwise))):
                    return pick(test, then, otherwise)
        return expr

    def _may_join(self, branch: If) -> bool:
        inside = list(items(branch.then + branch.otherwise))
        stores = _stores(tuple(inside))
        return (
            len(inside) == len(stores) <= _MOST_ASSIGNMENTS
            and any(each.target.dtype.is_float for each in stores)
            and self._is_early(branch.test)
            and arrays_read(branch.test).isdisjoint(arrays_written((branch,)))
            and all(self._is_own(e.target) and self._is_cheap(e.value) for e in stores)
        )

    def _is_own(self, cell: Access) -> bool:
        return not cell.indices and not self._job.is_argument(cell.array) and _can_pick(cell)

    def _always(self, store: Assign, when: Expr) -> Assign:
        """A sum of reals picks its term, so that it waits for no pick."""
        cell = store.target
        match store.value:
            case Call("add" | "sub" as op, (old, term)) if old == cell and cell.dtype.is_float:
                zero = self._zero(cell.dtype)
                zero = zero if op == "add" else Call("neg", (zero,), cell.dtype)
                return replace(store, value=Call(op, (cell, pick(when, term, zero)), cell.dtype))
        return replace(store, value=pick(when, store.value, cell))

    def _zero(self, dtype: DType) -> Expr:
        if dtype not in self._zeros:
            declared, self._zeros[dtype] = named("zero", neutral_zero(Const(0, dtype)), self._job)
            self.before += declared
        return self._zeros[dtype]


def _stores(code: Code) -> list[Assign]:
    return [each for each in code if isinstance(each, Assign)]


def _can_pick(expr: Expr) -> bool:
    is_small_real = expr.dtype.is_float and expr.dtype.bits < 32
    return INTRINSICS["pick"].accepts(expr.dtype) and not is_small_real
