"""Arguments on which a comparison means something."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loopwright.ir.expr import arrays_read
from loopwright.ir.program import Array, Program
from loopwright.testing.sizes import Sizing, follows_data

# signed: takes both sides of branches. positive: suits roots and logarithms.
# dominant: symmetric positive definite matrices and decaying vectors, which suit solvers.
# ordered: ascending integers, as in row pointers, and floats that stay bounded under iteration.
# spiked: positive but for a few zeros and outliers, at which a search ends midway.
Family = Literal["signed", "positive", "dominant", "ordered", "spiked"]
FAMILIES: tuple[Family, ...] = ("signed", "positive", "dominant", "ordered")
EXIT_FAMILIES: tuple[Family, ...] = ("spiked", *FAMILIES)
# Longer arrays of bounds always ascend. Else each row would span a third of all the entries.
_MOST_UNORDERED = 64

_GUARD_BYTES = 1024


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call, by name. Each array is the middle of one of the `buffers`."""

    arguments: dict[str, Any]
    buffers: dict[str, NDArray[Any]]
    # What the call may end in.
    errors: tuple[type[Exception], ...] = (IndexError,)

    def copy(self) -> "Inputs":
        buffers = {name: buffer.copy() for name, buffer in self.buffers.items()}
        views = {name: _middle(buffers[name], self.arguments[name].shape) for name in buffers}
        return Inputs(self.arguments | views, buffers, self.errors)

    def nudged(self, share: float) -> "Inputs":
        """A copy in which each float of each array is up to this `share` of itself off."""
        rng, other = np.random.default_rng(0), self.copy()
        for name in other.buffers:
            if (data := other.arguments[name]).dtype.kind in "fc":
                data *= 1 + rng.uniform(-share, share, data.shape)
        return other

    def guards(self, name: str) -> bytes:
        """The memory on either side of an array, which nothing may change."""
        buffer = self.buffers[name]
        guard = _GUARD_BYTES // buffer.itemsize
        return buffer[:guard].tobytes() + buffer[-guard:].tobytes()

    def call(self, function: Callable[..., Any], leads: Mapping[str, int] = {}) -> Any:
        """Call `function`, passing each array that has a lead from that row on."""
        return function(*(a[leads[n] :] if n in leads else a for n, a in self.arguments.items()))


def generate(program: Program, sizing: Sizing, family: Family, seed: int = 0) -> Inputs:
    rng = np.random.default_rng(seed)
    limit, bounds = index_limit(program, sizing), bound_sources(program)
    arguments: dict[str, Any] = {}
    buffers = {}
    for name in program.parameters:
        if (array := program.array.get(name)) is None:
            arguments[name] = sizing.sizes[name]
            continue
        shape = sizing.shapes[name]
        if name in sizing.knobs:
            data: Any = np.full(shape, sizing.knobs[name])
        elif array.dtype.is_complex:
            # Small turns keep the family's character.
            data = _reals(rng, shape, family)
            data = data * np.exp(
                1j * rng.uniform(-1, 1, shape) * (3 if family == "signed" else 0.2)
            )
        elif array.dtype.is_float:
            data = _reals(rng, shape, family)
        else:
            data = _integers(rng, array, shape, family, limit)
            if name in bounds and shape and (family == "dominant" or data.size > _MOST_UNORDERED):
                data = np.sort(data)
        if family == "spiked" and name not in sizing.knobs and name not in bounds:
            _spike(rng, data, signed=array.dtype.is_float or limit is None)
        if not shape and name not in program.written:
            arguments[name] = array.dtype(data).item()
            continue
        buffers[name] = _guarded(rng, np.asarray(data).astype(array.dtype.numpy))
        arguments[name] = _middle(buffers[name], shape)
    raised = (array.raises.error for array in program.arrays if array.raises)
    return Inputs(arguments, buffers, (IndexError, *raised))


def _spike(rng: np.random.Generator, data: NDArray[Any], signed: bool) -> None:
    """Each row gets a zero, which may be its last cell, and many get an outlier."""
    if not data.shape or not data.size:
        return
    rows, length = data.reshape(-1, data.shape[-1]), data.shape[-1]
    for values in ((-3, 90, 1), (0,))[not signed :]:
        at = np.minimum(rng.integers(0, length + length // 4 + 1, len(rows)), length - 1)
        rows[np.arange(len(rows)), at] = rng.choice(values, len(rows))


def bound_sources(program: Program) -> set[str]:
    """The integer arrays from which loops get their bounds."""
    found = {each.name for each in program.arrays if each.is_control and each.dtype.is_integer}
    for statement in reversed(program.statements):
        if statement.target.array in found:
            found |= arrays_read(statement.value)
    return found


def _guarded(rng: np.random.Generator, data: NDArray[Any]) -> NDArray[Any]:
    # Guards hold ordinary values: NaN would hide a stray `+=`, and zero a stray `*=`.
    guard = rng.uniform(3, 100, _GUARD_BYTES // data.itemsize).astype(data.dtype)
    return np.concatenate([guard, data.ravel(), guard[::-1]])


def _middle(buffer: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    guard = _GUARD_BYTES // buffer.itemsize
    return buffer[guard:-guard].reshape(shape)


def index_limit(program: Program, sizing: Sizing) -> int | None:
    """The shortest dimension that is subscripted by data, if there is one."""
    return min(
        (
            extent
            for statement in program.statements
            for access in (each.access for each in statement.references)
            for index, extent in zip(access.indices, sizing.shapes[access.array], strict=False)
            if follows_data(statement, index)
        ),
        default=None,
    )


def _reals(rng: np.random.Generator, shape: tuple[int, ...], family: Family) -> NDArray[Any]:
    data = np.asarray(rng.random(shape))
    if family == "signed":
        return 4 * data - 2
    if family in ("positive", "spiked"):
        return 0.5 + 1.5 * data
    if family == "ordered" or not shape:
        return 0.05 + 0.2 * data
    if len(shape) == 1:
        return (0.2 + 0.1 * data) / np.arange(1, shape[0] + 1) ** 2
    side = min(shape[-2:])
    corner, diagonal = data[..., :side, :side], np.arange(side)
    corner[...] = (corner + corner.swapaxes(-1, -2)) / 2
    data /= max(*shape[-2:], 1)
    data[..., diagonal, diagonal] += 1.5
    return data


def _integers(
    rng: np.random.Generator,
    array: Array,
    shape: tuple[int, ...],
    family: Family,
    limit: int | None,
) -> NDArray[Any]:
    if array.dtype.kind == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    top = min(20 if limit is None else limit, 2 ** (array.dtype.bits - 1))
    if family == "signed":
        low = -top if limit is None and array.dtype.kind == "int" else 0
    else:
        low = int(family in ("positive", "spiked") and top > 1)
    # Two families stay low, which leaves room for `a[index[i] + 1]` and for products.
    high = min(top // 2, 3 if limit is None else top) if family in FAMILIES[2:] else top
    data = np.asarray(rng.integers(low, max(high, low + 1), shape))
    return np.sort(data) if family == "ordered" and shape else data
