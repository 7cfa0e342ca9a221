"""Rough costs of operations, which are much the same on current processors."""

from collections.abc import Callable, Iterator, Sequence, Set

from loopwright.auto.nest import Nest, stride
from loopwright.ir.expr import Access, Call, Expr, arrays_read, names_in, operands, walk
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.powers import constant
from loopwright.ir.statement import Statement

_SLOW = {"lw.whole_pow": 7, "div": 13, "sqrt": 18, "lw.half_pow": 21}
_SLOW |= dict.fromkeys(("numpy.div", "python.div", "c.div"), 35)
_SLOW |= dict.fromkeys(("numpy.abs", "numpy.fused_abs"), 35)
_LIBRARY_CALL = 50
# The latency that lanes must share for each cell that they load or store one by one.
_GATHERED_CELL = 5
_QUICK = {"min": 1, "max": 1, "add": 2, "sub": 2}


def _calls_libm(call: Call) -> bool:
    """Compilers make a product of `pow(x, 2)`."""
    is_square = call.op == "pow" and constant(call.args[1]) == 2
    return bool(call.args) and INTRINSICS[call.op].calls_libm(call.args[0].dtype) and not is_square


def _is_library(call: Call) -> bool:
    return _calls_libm(call) and INTRINSICS[call.op].is_scalar_call(call.args[0].dtype)


def latency(call: Call) -> int:
    if _calls_libm(call):
        return _LIBRARY_CALL
    return _SLOW.get(call.op, 3 if call.dtype.is_inexact else 1)


def least_latency(call: Call) -> int:
    """On the processors where the source's chains are shortest, which a version must beat too."""
    return min(latency(call), _QUICK.get(call.op, _LIBRARY_CALL))


def issue_cycles(statement: Statement, changing: Set[str] | None = None) -> float:
    """What one instance costs when nothing waits for it. A slow operation is taken out of the loop
    if it uses no name that is `changing` there."""
    roots = filter(None, (statement.guard, statement.value, statement.target))
    parts = {part for root in roots for part in walk(root)}
    loads = sum(isinstance(part, Access) and bool(part.indices) for part in parts)
    calls = [
        latency(part)
        for part in parts
        if isinstance(part, Call) and not (latency(part) > 3 and _is_fixed(part, changing))
    ]
    slow = sum(cycles * (0.6 if cycles == _LIBRARY_CALL else 0.3) for cycles in calls if cycles > 3)
    return max(loads / 2, len(calls) / 3, 0.25) + slow


def _is_fixed(expr: Expr, changing: Set[str] | None) -> bool:
    return changing is not None and changing.isdisjoint(names_in(expr) | arrays_read(expr))


def _calls(nest: Nest) -> list[Call]:
    parts = (part for work in nest.works for part in walk(work.computed))
    return [part for part in parts if isinstance(part, Call)]


def operations(nest: Nest) -> int:
    return len(_calls(nest))


def divisions(nest: Nest) -> int:
    """Of reals, and square roots. A vector of them takes no longer than one does."""
    return sum(each.op in ("div", "sqrt") and each.dtype.is_float for each in _calls(nest))


def calls_library(nest: Nest) -> bool:
    return any(map(_is_library, _calls(nest)))


def far_cells(nest: Nest) -> list[Access]:
    return [access for access in nest.accesses if stride(access, nest) == "far"]


def pays_for_lanes(nest: Nest, far: Sequence[Access]) -> bool:
    """Whether its slow operations save more in lanes than it costs to gather those cells."""
    real = {each for each in _calls(nest) if each.dtype.is_inexact}
    slow = sum(cycles for each in real if (cycles := latency(each)) >= _SLOW["div"])
    return not any(each.lookups for each in far) and slow >= _GATHERED_CELL * len(far)


def can_take_lanes(nest: Nest) -> bool:
    """For an innermost loop."""
    far = far_cells(nest)
    if _sums_from_tables(nest, far):
        far = [each for each in far if not each.lookups and not _repeats(each)]
    return not calls_library(nest) and pays_for_lanes(nest, far)


def _sums_from_tables(nest: Nest, far: Sequence[Access]) -> bool:
    """Whether it only adds up reals, and looks some up. Without lanes each term waits for the last.
    The rows of a sparse matrix are too short to gain."""
    if nest.program.language != "python" or nest.is_dynamic or not any(e.lookups for e in far):
        return False
    stores = [work.placed.target for work in nest.works]
    is_real = any(nest.program.array[e.array].dtype.is_float for e in nest.sharing.reductions)
    return is_real and all(stride(each, nest) == "none" for each in stores)


def _repeats(cell: Access) -> bool:
    """As `packed[i // 2]` does."""
    return len(cell.indices) == 1 and not cell.indices[0].is_linear


def overlapping_work(nest: Nest) -> int:
    """The cycles that go into an iteration's own temporaries, which wait for no other iteration."""
    targets = ((work.statement.target, work.computed) for work in nest.works)
    values = (value for target, value in targets if not target.indices and nest.owns(target.array))
    return sum(latency(part) for value in values for part in walk(value) if isinstance(part, Call))


def _terms(expr: Expr) -> Iterator[Expr]:
    """Its operands. Of several integers, compilers compare the one that comes latest last."""
    for part in operands(expr):
        match expr, part:
            case Call("min" | "max" as op), Call(inner) if op == inner and expr.dtype.is_integer:
                yield from _terms(part)
            case _:
                yield part


def recurrence_latency(nest: Nest, of: Callable[[Call], int] = latency) -> int:
    """The cycles from reading what the loop wrote to writing the next value."""

    def cycles(expr: Expr) -> int | None:
        if isinstance(expr, Access):
            return 0 if expr.array in nest.written else None
        slowest = max((c for part in _terms(expr) if (c := cycles(part)) is not None), default=None)
        return slowest + of(expr) if slowest is not None and isinstance(expr, Call) else slowest

    return sum(cycles(work.computed) or 0 for work in nest.works)
