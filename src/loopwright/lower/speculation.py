"""Tests in a SIMD loop for which gcc has no masks: chains of them, and those round a call.

Where few lanes would make the call, the source's branch is quicker. So each strip runs as in the
source until a few iterations in a row have made many calls.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from loopwright.ir.affine import minimum, var
from loopwright.ir.code import Assign, Block, Code, Exit, For, If, Item, Let, subexpressions
from loopwright.ir.expr import Call, Const, Expr, Index, Select, logical_or, operands, walk
from loopwright.ir.intrinsics.fast import is_vector_call
from loopwright.ir.marks import Marks
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_, i32, i64
from loopwright.lower.arms import with_stores_joined
from loopwright.lower.assignments import named
from loopwright.lower.bands import map_all_bands, straight_line
from loopwright.lower.intervals import fits, values_of
from loopwright.lower.invariants import DIVISIONS
from loopwright.lower.job import Lowering
from loopwright.lower.masks import (
    MaskedBody,
    is_harmless,
    is_masked_sum,
    one_holds,
    reduced,
    with_arms_joined,
    with_variables_picked,
    without_branches,
)
from loopwright.lower.picks import is_at_hand, sure_parts
from loopwright.lower.reductions import must_keep_order

_STRIP, _SAMPLE = 512, 8
# So many of a sample's iterations must call, by the bits of a real. Vectors hold twice as many f32.
_ENOUGH = {32: 2, 64: 4}
# A store under a mask is slow on some processors.
_FOR_A_STORE = 2
_ALWAYS, _NEVER = Const(True, bool_), Const(False, bool_)


def speculate(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        body = straight_line(loop.body)
        if not (loop.marks.vector and body):
            return (loop,)
        sure = set[Expr]().union(*(sure_parts(each.guard or each.value) for each in body))
        if not _may_all_run(body, sure, job):
            return (loop,)
        if any(must_keep_order(each, job) for each in loop.marks.reductions):
            return (loop,)
        calls = set(filter(is_vector_call, subexpressions(loop.body))) - sure
        if job.runs_for_python and not calls:
            body = with_stores_joined(with_arms_joined(body, loop), reduced(loop))
            loop = replace(loop, body=tuple(body))
        sums = [each.target for each in body if is_masked_sum(each, loop)]
        # gcc masks one addition to a sum, and under its default flags none.
        adds = len(sums) > len(set(sums)) if job.destination.hosted else bool(sums)
        if not (calls or adds):
            counts = sum(bool(each.guard) for each in body if each.name in reduced(loop))
            plain = tuple(without_branches(each, loop) for each in body)
            if job.runs_for_python:
                plain = with_variables_picked(plain, loop)
            return (replace(loop, body=plain) if job.runs_for_python or counts > 1 else loop,)
        masked = MaskedBody(loop, job)
        if not calls or one_holds([_makes_call(each) for each in body]):
            return *masked.before, replace(loop, body=masked.code)
        if loop.step != 1:
            return (loop,)
        enough = max(_ENOUGH[each.dtype.bits] for each in calls)
        enough += _FOR_A_STORE * masked.has_masked_store
        return *masked.before, _in_strips(loop, masked.code, enough, job)

    is_from_c = job.program.language != "python" and not job.destination.surveys
    return map_all_bands(code, changed) if job.runs_for_python or is_from_c else code


def _may_all_run(body: list[Statement], sure: set[Expr], job: Lowering) -> bool:
    """Whether its tests and values may be computed in every lane. In C, a cell may be read only if
    each iteration does, and arithmetic on integers may overflow."""
    if not all(map(is_harmless, subexpressions(tuple(body)))):
        return False
    tests = (part for each in body if each.guard for part in walk(each.guard))
    if any(_divides_one_by_one(part) for part in tests if part not in sure):
        return False
    roots = (root for each in body for root in (each.guard, *_terms(each)) if root)
    return job.program.language == "python" or all(e in sure or is_at_hand(e, sure) for e in roots)


def _divides_one_by_one(part: Expr) -> bool:
    """No vector divides 64-bit integers, so a test that can skip one should."""
    match part:
        case Call(op, (value, divisor)) if op in DIVISIONS and part.dtype.is_integer:
            is_shift = isinstance(divisor, Const) and int(divisor.value).bit_count() == 1
            is_narrow = isinstance(divisor, Const) and fits(values_of(value, {}), i32)
            return not (is_shift or is_narrow)
    return False


def _terms(statement: Statement) -> Sequence[Expr]:
    """Its value, but for an update's own operation on a variable."""
    parts, cell = operands(statement.value), statement.target
    is_update = statement.update and not cell.indices and parts[0] == cell
    return parts[1:] if is_update else (statement.value,)


def _calls(expr: Expr) -> Expr:
    """Whether computing it calls a function."""
    if is_vector_call(expr):
        return _ALWAYS
    parts = [_calls(each) for each in operands(expr)]
    if isinstance(expr, Select):
        in_test, then, otherwise = parts
        parts = [in_test, then if then == otherwise else Select(expr.condition, then, otherwise)]
    some = [each for each in parts if each != _NEVER] or [_NEVER]
    return _ALWAYS if _ALWAYS in some else reduce(logical_or, some)


def _makes_call(statement: Statement) -> Expr:
    guard, value = statement.guard, statement.value
    return _calls(value if guard is None else Select(guard, value, Const(0, value.dtype)))


def _in_strips(loop: For, masked: Code, enough: int, job: Lowering) -> For:
    strip, part, rest = (job.fresh(f"{loop.iterator}_{e}") for e in ("strip", "part", "rest"))
    declared, count = named("calls", Const(0, i64), job)
    counting: list[Item] = []
    for statement in straight_line(loop.body):
        if (test := _makes_call(statement)) != _NEVER:
            counting.append(If(test, (Assign(count, Call("add", (count, Const(1, i64)), i64)),)))
        counting.append(statement)
    plain = replace(loop, marks=Marks(private=loop.marks.private))
    end, label = minimum(loop.last, var(strip) + _STRIP - 1), job.label("dense")
    sample = plain.between(var(part), minimum(loop.last, var(part) + _SAMPLE - 1))
    started, reached = named("reached", Index(end + 1), job)
    is_dense = Call("ge", (count, Const(enough, i64)), bool_)
    leave = If(is_dense, (Assign(reached, Index(var(part) + _SAMPLE)), Exit(label)))
    one = (*declared, replace(sample, body=tuple(counting)), leave)
    lanes = replace(plain.marks, vector=True, independent=True, reductions=loop.marks.reductions)
    body = (
        *started,
        Block(label, (For.over(part, var(strip), end, _SAMPLE, one),)),
        Let(rest, reached),
        replace(plain.between(var(rest), end), body=masked, marks=lanes),
    )
    shared = replace(loop.marks, vector=False, private=(), unroll=1)
    strips = For.over(strip, loop.start, loop.last, _STRIP, body)
    return replace(strips, marks=shared if shared.threads else Marks())
