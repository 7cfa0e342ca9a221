"""Assignment to an array, which in NumPy reads all of its operands before it writes."""

from dataclasses import replace

from loopwright.frontend.python.arrays import (
    as_tensor,
    axes_in,
    broadcast_to,
    materialise,
    same_mask,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.scalars import call, limits, recast
from loopwright.frontend.python.values import (
    Masked,
    Scalar,
    Shape,
    Tensor,
    Value,
    arms,
    axes,
    axis,
    axis_name,
    describe,
)
from loopwright.ir.affine import FALSE, TRUE, Condition, affine, all_of, var
from loopwright.ir.complex import as_part, with_part
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, Const, Expr, Select, lookup_name, operands, rewrite, walk
from loopwright.ir.types import DType, f64, i64


def store(b: Builder, target: Tensor | Masked, value: Value) -> None:
    """`target[...] = value`."""
    if isinstance(value, Scalar) and value.adapts and value.dtype.is_float:
        _require_whole_part(
            b, value.expr, (target.values if isinstance(target, Masked) else target).dtype
        )
    if isinstance(target, Tensor):
        store_where(b, target, value, None)
    elif isinstance(value, Masked) and same_mask(target.mask, value.mask):
        store_where(b, target.values, value.values, target.mask)
    elif isinstance(value, Masked | Tensor | tuple):
        raise SourceError(
            "through a boolean mask, only a number or a selection by the same mask can be "
            f"stored, not {describe(value)}"
        )
    else:
        store_where(b, target.values, value, target.mask)


def _require_whole_part(b: Builder, real: Expr, dtype: DType) -> None:
    """A Python float goes into an array of integers by way of `int`, which raises for a NaN."""
    is_known = isinstance(real, Const) or b.assumptions.example is not None
    if not dtype.is_integer or not is_known or b.scope.guarded:
        return
    (low, high), whole = limits(dtype), call("trunc", real)
    inside = call(
        "bitand", call("ge", whole, Const(low, f64)), call("lt", whole, Const(high + 1, f64))
    )
    for test, error in ((call("eq", real, real), ValueError), (inside, OverflowError)):
        if (passes := b.affine(Scalar(recast(test, i64)), from_data=True)) is not None:
            b.require(passes > 0, error, f"the number stored in {{}} does not fit in {dtype}")


def store_where(b: Builder, target: Tensor, value: Value, mask: Tensor | None) -> None:
    if target.origin is not None:
        b.findings.note("stored", target.origin)
        return
    if not target.view:
        raise SourceError(f"{b.subject} stores into an array that is not in memory")
    source = as_tensor(b, value, target.dtype)
    if not target.ndim and source.ndim:
        raise SourceError(f"{b.subject} stores an array into one element")
    element = broadcast_to(b, source, target.shape).element
    test = broadcast_to(b, mask, target.shape).element if mask else None
    _write(b, target.shape, target.element, element, test, b.in_kernel)
    for access in arms(target.element):
        b.copies.stored(access.array, b.clock, b.place)


def overwrite(b: Builder, target: Tensor, value: Tensor) -> None:
    """A copy that the user did not write, between arrays of one shape and type."""
    _write(b, target.shape, target.element, value.element, None, False)


def _write(
    b: Builder, shape: Shape, cell: Expr, value: Expr, test: Expr | None, numbered: bool
) -> None:
    if isinstance(cell, Select):
        blocks = []
        for outcome, arm in ((True, cell.then), (False, cell.otherwise)):
            with b.collect(b.under(cell.condition, outcome)) as code:
                where = test and _given(test, cell.condition, outcome)
                _write(b, shape, arm, _given(value, cell.condition, outcome), where, numbered)
            blocks.append(code)
        b.branch(cell.condition, *blocks)
        return
    if taken := as_part(cell):
        _write(b, shape, taken[0], with_part(*taken, value), test, numbered)
        return
    assert isinstance(cell, Access)
    source = Tensor(shape, _safe(b, shape, cell, value))
    mask = Tensor(shape, _safe(b, shape, cell, test)) if test else None
    with b.nest(shape, cell.array) as at:
        if mask is None:
            b.assign(Tensor(shape, cell).at(at), source.at(at), numbered=numbered)
        else:
            with b.only_if(b.sizes.test(mask.at(at))):
                b.assign(Tensor(shape, cell).at(at), source.at(at), numbered=numbered)


def _given(expr: Expr, test: Expr, outcome: bool) -> Expr:
    def decide(part: Expr) -> Expr:
        if isinstance(part, Select) and part.condition == test:
            return part.then if outcome else part.otherwise
        return part

    return rewrite(expr, decide)


def _safe(b: Builder, shape: Shape, cell: Access, value: Expr) -> Expr:
    """`value`, reading nothing that a loop over `shape` would have overwritten in `cell`."""
    reads = dict.fromkeys(p for p in walk(value) if isinstance(p, Access) and p.array == cell.array)
    spoilt = [read for read in reads if shape and _is_overwritten(b, shape, cell, read)]
    if not spoilt:
        return value
    certain = _certain_parts(value)
    if all(read in certain and len(axes_in(read)) < len(shape) for read in spoilt):
        # Saving a row or a column is cheaper than computing everything aside.
        saved: dict[Expr, Expr] = {read: _saved(b, shape, read) for read in spoilt}
        return rewrite(value, lambda part: saved.get(part, part))
    return materialise(b, Tensor(shape, value)).element


def _certain_parts(expr: Expr) -> set[Expr]:
    """The accesses that are evaluated whatever the data, and cannot fail."""
    if isinstance(expr, Access):
        return {expr} if expr.check == TRUE else set()
    parts = (expr.condition,) if isinstance(expr, Select) else operands(expr)
    return set().union(*map(_certain_parts, parts))


def _saved(b: Builder, shape: Shape, read: Access) -> Expr:
    used = axes_in(read)
    packed = [axis(used.index(k)) if k in used else affine(0) for k in range(len(shape))]
    part = Tensor(shape, read).mapped([shape[k] for k in used], packed)
    return materialise(b, part, "saved").at([axis(k) for k in used])


def _is_overwritten(b: Builder, shape: Shape, cell: Access, read: Access) -> bool:
    """Whether one iteration may write `cell` where a later one has `read`."""
    later = {axis_name(k): var(f"{axis_name(k)}'") for k in range(len(shape))}
    for number, lookup in enumerate(read.lookups):
        if cell.lookups[number : number + 1] != (lookup,) or axes_in(lookup):
            later[lookup_name(number)] = var(f"{lookup_name(number)}'")
    pairs = zip(cell.indices, read.indices, strict=True)
    same_cell = all_of(written.equals(index.substitute(later)) for written, index in pairs)
    ordered: Condition = FALSE
    for at in reversed(axes(len(shape))):
        ordered = (at < at.substitute(later)) | (at.equals(at.substitute(later)) & ordered)
    scope = b.over(shape)
    both = replace(scope, domain=scope.domain & scope.domain.substitute(later) & same_cell)
    return not b.assumptions.holds(~ordered, both)
