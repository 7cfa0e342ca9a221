"""What a call did, and whether two calls did the same."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.ir.expr import walk
from loopwright.ir.program import Program
from loopwright.testing.coverage import Coverage
from loopwright.testing.inputs import Inputs

_EPSILON = {8: 2.0**-3, 16: 2.0**-10, 32: 2.0**-23, 64: 2.0**-52}


@dataclass(frozen=True)
class Outcome:
    """Arrays and results after a call. `overrun` names arrays whose guard zones it changed."""

    values: dict[str, NDArray[Any]]
    overrun: tuple[str, ...] = ()
    refused: bool = False
    error: str = "IndexError"
    # It is refused because it did not end.
    endless: bool = False
    coverage: Coverage | None = None


def observe(function: Callable[..., Any], inputs: Inputs, leads: Mapping[str, int] = {}) -> Outcome:
    """Call `function` on a copy of `inputs`. It is `refused` if it raises one of their `errors`."""
    used, error = inputs.copy(), Outcome.error
    try:
        returned, refused = used.call(function, leads), False
    except inputs.errors as raised:
        returned, refused, error = None, True, type(raised).__name__
    values = {name: used.arguments[name] for name in used.buffers}
    if isinstance(returned, tuple):
        values |= {f"result {k}": np.asarray(each) for k, each in enumerate(returned)}
    elif returned is not None:
        values["the result"] = np.asarray(returned)
    overrun = tuple(name for name in used.buffers if used.guards(name) != inputs.guards(name))
    return Outcome(values, overrun, refused, error)


def rounding_tolerance(program: Program, work: int) -> float:
    """The relative error that contracting or reordering `work` operations may plausibly cause."""
    types = [part.dtype for each in program.statements for part in walk(each.value)]
    epsilon = max((_EPSILON[dtype.real.bits] for dtype in types if dtype.is_inexact), default=0.0)
    return min(0.5, max(math.sqrt(epsilon), 4 * epsilon * math.sqrt(work)))


def difference(expected: Outcome, actual: Outcome, tolerance: float = 0.0) -> str | None:
    """The first way in which `actual` departs from `expected`. With no tolerance, bits count."""
    if actual.overrun:
        return f"it writes outside {actual.overrun[0]}"
    if expected.refused != actual.refused:
        return (
            f"it raises {actual.error}" if actual.refused else f"it does not raise {expected.error}"
        )
    if expected.refused or tolerance == math.inf:
        return None
    if expected.values.keys() != actual.values.keys():
        return "it returns another number of values"
    for name, want in expected.values.items():
        got = actual.values[name]
        if want.shape != got.shape:
            return f"{name} has the shape {got.shape}, not {want.shape}"
        if want.tobytes() != got.tobytes() and (wrong := ~_agree(want, got, tolerance)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            cell = f"{name}{list(at)}" if at else name
            others = f" ({wrong.sum()} of {want.size} cells differ)" if at else ""
            return f"{cell} is {got[at].item()!r}, not {want[at].item()!r}{others}"
    return None


def computed(inputs: Inputs, outcome: Outcome) -> dict[str, NDArray[Any]]:
    """For each output, the cells that the call changed or made."""
    before = inputs.arguments
    return {
        name: after[after != before[name]] if name in before else after.ravel()
        for name, after in outcome.values.items()
    }


def _agree(want: NDArray[Any], got: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    if want.dtype.kind in "biu":
        return np.asarray(want == got)
    wide = np.complex128 if "c" in (want.dtype.kind, got.dtype.kind) else np.float64
    if wide is np.complex128 and not tolerance:
        return _agree(want.real, got.real, 0) & _agree(want.imag, got.imag, 0)
    with np.errstate(all="ignore"):
        want, got = want.astype(wide), got.astype(wide)
        if not tolerance:
            same = (want == got) & (np.signbit(want) == np.signbit(got))
            return np.asarray(same | np.isnan(want) & np.isnan(got))
        # Cancellation leaves a small cell with the absolute error of the large ones.
        scale = np.abs(want).max(initial=1.0, where=np.isfinite(want))
        return np.asarray(np.isclose(got, want, tolerance, scale * tolerance**1.5, equal_nan=True))
