"""Steps that change where a local array's cells lie."""

import math
from dataclasses import replace

from loopwright.ir.affine import Affine, affine, maximum
from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Array
from loopwright.poly.arithmetic import implies
from loopwright.schedule.draft import Draft, require_positive
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.storage import Layout, declared, relaid

# Threads other than the first may have as little as 512 KiB of stack.
MOST_STACK_BYTES = 256 * 1024


@step
def set_mem_type(draft: Draft, array: str, memory: str) -> Proposal:
    """Keep a local on the "stack", which needs a small constant size, or on the "heap"."""
    local = draft.local(array)
    if memory == "heap":
        return Proposal(declared(draft.program, replace(local, memory="heap")))
    if memory != "stack":
        raise NotApplicable('`memory` is "stack" or "heap"')
    if not all(extent.is_constant for extent in local.extents):
        raise NotApplicable(f"{array} has no constant size, so it may not fit on the stack")
    size = math.prod(max(extent.constant, 0) for extent in local.extents) * local.dtype.bytes
    if size > MOST_STACK_BYTES:
        raise NotApplicable(f"{array} takes {size} bytes; the stack takes {MOST_STACK_BYTES}")
    return Proposal(declared(draft.program, replace(local, memory="stack")))


def _dimensions(array: Array) -> list[list[int]]:
    """The dimensions that users see, each as the run of stored ones that it stands for."""
    runs: list[list[int]] = []
    for stored in range(len(array.shape)):
        if stored - 1 in array.joined:
            runs[-1].append(stored)
        else:
            runs.append([stored])
    return runs


def _checked(array: Array, dim: int, count: int) -> int:
    if not 0 <= dim < count:
        rank = len(_dimensions(array))
        raise NotApplicable(f"`dim` is out of range: {array.name} has {rank} dimension(s)")
    return dim


def _respliced(
    draft: Draft,
    array: Array,
    start: int,
    stop: int,
    extents: tuple[Affine, ...],
    indices: Layout,
) -> Proposal:
    """With the stored dimensions from `start` to `stop` replaced by `extents`."""
    growth = len(extents) - (stop - start)
    joined = frozenset(d if d < start else d + growth for d in array.joined)
    new = replace(array, shape=(*array.shape[:start], *extents, *array.shape[stop:]), joined=joined)
    return Proposal(
        relaid(draft.program, new, lambda at: (*at[:start], *indices(at[start:stop]), *at[stop:]))
    )


@step
def var_split(draft: Draft, array: str, dim: int, factor: int) -> Proposal:
    """Cut a dimension into blocks.

    t[i]    ->    t[i // 4, i % 4]

    In a dimension that was merged over symbolic extents, each of the old rows starts a new block.
    """
    local = draft.local(array)
    runs = _dimensions(local)
    require_positive("factor", factor)
    at = runs[_checked(local, dim, len(runs))][-1]
    extents = (local.extents[at] + factor - 1) // factor, affine(factor)
    return _respliced(draft, local, at, at + 1, extents, lambda i: (i[0] // factor, i[0] % factor))


@step
def var_merge(draft: Draft, array: str, dim: int) -> Proposal:
    """Join dimensions `dim` and `dim + 1`.

    t[i, j]    ->    t[4 * i + j]
    """
    local = draft.local(array)
    runs = _dimensions(local)
    outer, inner = runs[_checked(local, dim, len(runs) - 1)], runs[dim + 1]
    at, width = outer[-1], local.extents[inner[0]]
    if not width.is_constant or width.constant < 0:
        return Proposal(declared(draft.program, replace(local, joined=local.joined | {at})))
    extent = local.extents[at] * width.constant
    return _respliced(
        draft, local, at, at + 2, (extent,), lambda i: (i[0] * width.constant + i[1],)
    )


@step
def var_reorder(draft: Draft, array: str, order: tuple[int, ...]) -> Proposal:
    """Put the dimensions in a new order, as `np.transpose` would.

    t[i, j]    ->    t[j, i]
    """
    local = draft.local(array)
    runs = _dimensions(local)
    if sorted(order) != list(range(len(runs))):
        raise NotApplicable(f"`order` must list each of {array}'s {len(runs)} dimension(s) once")
    stored = [at for dim in order for at in runs[dim]]
    joined = frozenset(stored.index(at) for at in local.joined)
    new = replace(local, shape=tuple(local.shape[at] for at in stored), joined=joined)
    return Proposal(relaid(draft.program, new, lambda indices: (indices[at] for at in stored)))


@step
def var_skew(draft: Draft, array: str, dim: int, by: int, factor: int = 1) -> Proposal:
    """Add `factor` times the subscript in dimension `by` to the one in `dim`.

    t[i, j]    ->    t[i, j + 2 * i]

    After the same skew of its loops, a diagonal of the old cells lies along dimension `by`.
    """
    local = draft.local(array)
    runs = _dimensions(local)
    (at, *joined), (other, *more) = (runs[_checked(local, e, len(runs))] for e in (dim, by))
    if joined or more or at == other:
        raise NotApplicable("`dim` and `by` must be different dimensions, and not merged ones")
    # A negative factor counts from the far end, so that no subscript falls below zero.
    reach = maximum(local.extents[other] - 1, 0) * abs(factor)
    start = reach * (factor < 0)
    new = replace(
        local, shape=(*local.shape[:at], local.extents[at] + reach, *local.shape[at + 1 :])
    )
    return Proposal(
        relaid(
            draft.program, new, lambda i: (*i[:at], i[at] + i[other] * factor + start, *i[at + 1 :])
        )
    )


@step
def var_unsqueeze(draft: Draft, array: str, dim: int) -> Proposal:
    """Insert a dimension of extent one.

    t[i]    ->    t[0, i]
    """
    local = draft.local(array)
    starts = [run[0] for run in _dimensions(local)] + [len(local.shape)]
    at = starts[_checked(local, dim, len(starts))]
    return _respliced(draft, local, at, at, (affine(1),), lambda _: (affine(0),))


@step
def var_squeeze(draft: Draft, array: str, dim: int) -> Proposal:
    """Drop a dimension of extent one.

    t[0, i]    ->    t[i]
    """
    local, program = draft.local(array), draft.program
    runs = _dimensions(local)
    at, *joined = runs[_checked(local, dim, len(runs))]
    if joined or not implies(program.facts, local.extents[at] <= 1):
        raise NotApplicable(f"dimension {dim} of {array} does not have extent one")
    return _respliced(draft, local, at, at + 1, (), lambda _: ())
