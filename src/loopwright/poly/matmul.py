"""Recognising the defining loops of a BLAS call.

Only the set of instances matters, not their order: under fp="fast" the updates commute, and
nothing that they read is written meanwhile. So a nest may be tiled, skewed or reversed first.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import permutations
from typing import TypeAlias

from loopwright.ir.affine import TRUE, Affine, Condition, affine, all_of, var
from loopwright.ir.control import entered
from loopwright.ir.errors import NotApplicable
from loopwright.ir.expr import Access, Call, Const, Expr, names_in
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Leaf, Loop
from loopwright.ir.types import f32, f64
from loopwright.poly.arithmetic import (
    constant_bound,
    exists,
    greatest,
    implies,
    least,
    satisfiable,
    simplify_function,
    stride,
)
from loopwright.poly.flow import in_iteration
from loopwright.poly.footprint import footprint

# A change of indices: empty for none, and None for one that is not constant.
_Move: TypeAlias = tuple[int, ...] | None


@dataclass(frozen=True)
class Product:
    """`statement` is `c += (alpha * a) * b`. Its iterators count from zero up to `extents`.

    The last three are the row, the term and the column; those before them are batches. Any other
    name is a size or an `outer_name`. `transposed` tells of `a` and `b`.
    """

    statement: Statement
    extents: tuple[Affine, ...]
    transposed: tuple[bool, bool]


def product_of(program: Program, loop: Loop, depth: int) -> Product:
    """One run of a loop that lies in `depth` others, or NotApplicable with the obstacle."""
    statement = program.statement[loop.leaves[0].statement]
    if len(loop.leaves) > 1:
        raise NotApplicable(f'"{loop.name}" must hold the product and nothing else', loop.place)
    try:
        return _product(program, statement, loop.leaves[0], depth)
    except NotApplicable as error:
        message = f"{statement.label} is not a matrix product: {error.message}"
        raise NotApplicable(message, statement.place) from None


def _product(program: Program, source: Statement, leaf: Leaf, depth: int) -> Product:
    _require_plain(entered(program, (leaf,), depth).statement[source.name])
    written = footprint(program, [leaf], source.target.array, depth, lambda r: r.writes)
    read = footprint(
        program, [leaf], source.target.array, depth, lambda r: not source.accumulates(r)
    )
    if satisfiable(written & read):
        raise NotApplicable(f"it reads cells of {source.target.array} that it also updates")
    instances = program.instances(leaf) & in_iteration(leaf, depth)
    statement, extents = _counted_from_zero(source, instances)
    factors = _term(statement)
    moves: dict[Expr, dict[str, _Move]] = {
        factor: {
            name: _move(_squeezed(factor, program), name, statement.domain) for name in extents
        }
        for factor in (statement.target, *factors)
        if isinstance(factor, Access)
    }
    matrices = [at for at, factor in enumerate(factors) if factor in moves]
    obstacle = "it needs two factors that share a loop, and each a loop of its own with the target"
    # The innermost loops are tried first, so that outer ones become batches.
    for axes in permutations(reversed(extents), 3):
        row, term, column = axes
        for first, second in permutations(matrices, 2):
            operands = statement.target, factors[first], factors[second]
            scalars = [f for at, f in enumerate(factors) if at not in (first, second)]
            spans = (row, column), (row, term), (term, column)
            if any(names_in(each) & {*axes} for each in scalars) or not all(
                {name for name in axes if moves[each][name] != ()} == {*span}
                for each, span in zip(operands, spans, strict=True)
            ):
                continue
            c, a, b = (
                _is_transposed(moves[each], *span)
                for each, span in zip(operands, spans, strict=True)
            )
            if c is not False or a is None or b is None:
                obstacle = "BLAS needs each matrix to lie in rows or columns of adjacent cells"
                continue
            order = (*(name for name in extents if name not in axes), *axes)
            value = _canonical(statement.target, scalars, factors[first], factors[second])
            statement = replace(statement, iterators=order, domain=TRUE, value=value)
            return Product(statement, tuple(extents[name] for name in order), (a, b))
    raise NotApplicable(obstacle)


def _require_plain(statement: Statement) -> None:
    if statement.target.dtype not in (f32, f64):
        raise NotApplicable(f"BLAS takes f32 and f64, not {statement.target.dtype}")
    if any(not each.exact or each.access.check != TRUE for each in statement.references):
        raise NotApplicable("the data decide which cells it touches")
    _term(statement)


def _term(statement: Statement) -> list[Expr]:
    """The factors of what the statement adds to its target."""
    match statement.value:
        case Call("add", (old, term)) if old == statement.target:
            return _factors(term)
        case Call("add", (term, old)) if old == statement.target:
            return _factors(term)
        case Call("sub", (old, term)) if old == statement.target:
            return [Const(-1, term.dtype), *_factors(term)]
    raise NotApplicable("it does not add one term to its target")


def _factors(expr: Expr) -> list[Expr]:
    match expr:
        case Call("mul", (left, right)):
            return _factors(left) + _factors(right)
        case Call("neg", (value,)):
            return [Const(-1, expr.dtype), *_factors(value)]
    return [expr]


def _counted_from_zero(
    statement: Statement, instances: Condition
) -> tuple[Statement, dict[str, Affine]]:
    """The statement over counters, with its instances as its domain; and how far each counts."""
    names, extents, values = statement.iterators, {}, {}
    running = exists(names, instances)
    for name in names:
        first, last = least(var(name), names, instances), greatest(var(name), names, instances)
        assert first is not None and last is not None
        step = stride(var(name) - first, tuple(sorted(instances.names)), instances)
        if implies(running, first.equals(last)):
            values[name] = first
        else:
            values[name] = first + var(name) * step
            extents[name] = simplify_function((last - first) // step + 1, running)
    box = running & all_of((var(name) >= 0) & (var(name) < extents[name]) for name in extents)
    # The bounds hold every instance, so it is enough that the box has nothing else.
    if not implies(box, instances.substitute(values)):
        raise NotApplicable("its iterations do not form a rectangle")
    return replace(statement.substituted(values), domain=box), extents


def _squeezed(access: Access, program: Program) -> Access:
    """Without a last dimension of one cell, as a local that is broadcast has."""
    array = program.array[access.array]
    is_spare = array.role == "local" and array.shape[-1:] == (affine(1),)
    return replace(access, indices=access.indices[:-1]) if is_spare else access


def _move(access: Access, name: str, box: Condition) -> _Move:
    """How the indices change from one value of a counter to the next."""
    following = {name: var(name) + 1}
    both, gaps = box & box.substitute(following), []
    for index in access.indices:
        gap = index.substitute(following) - index
        most = gap.constant if gap.is_constant else constant_bound(gap, both)
        if most is None or not implies(both, gap.equals(most)):
            return None
        gaps.append(most)
    return tuple(gaps) if any(gaps) else ()


def _is_transposed(moves: dict[str, _Move], row: str, column: str) -> bool | None:
    """Whether adjacent cells lie down a column rather than along a row, or None for neither."""
    for transposed, (along, across) in enumerate(((column, row), (row, column))):
        near, far = moves[along], moves[across]
        if far and far > (0,) * len(far) and near == (*[0] * (len(far) - 1), 1):
            return bool(transposed)
    return None


def _canonical(target: Access, scalars: list[Expr], first: Expr, second: Expr) -> Expr:
    def times(left: Expr, right: Expr) -> Expr:
        return Call("mul", (left, right), target.dtype)

    alpha = reduce(times, scalars) if scalars else Const(1, target.dtype)
    return Call("add", (target, times(times(alpha, first), second)), target.dtype)
