"""What a Python caller gets back besides values: which memory a result shows, and in what order.

None of this concerns a schedule. The loader applies it once the kernel has run.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

from loopwright.ir.affine import Affine
from loopwright.ir.expr import Expr
from loopwright.ir.frozen import frozen

Rearrangement: TypeAlias = Literal["reshape", "ravel", "ascontiguousarray", "broadcast_to"]


def axis_name(number: int) -> str:
    return f"@{number}"


@frozen
class View:
    """Cells of other arrays. `element` is an access at the view's axes, or a choice among such.

    What it reads to make a choice or a lookup is a scalar result.
    """

    shape: tuple[Affine, ...]
    element: Expr


@frozen
class Reshaped:
    """The array `name` is what NumPy's `function` makes of `original`: a view if it can be."""

    name: str
    function: Rearrangement
    original: View
    shape: tuple[Affine, ...]


@frozen
class Steps:
    """For each axis of a view, how far it moves along each axis of the memory numbered `memory`."""

    memory: int
    along: tuple[tuple[int, ...], ...]


@frozen
class Allocation:
    """A new array, whose axes NumPy orders `like` those of earlier ones, or else row-major.

    The axes in `outer` come before the others. One that is `joined` is made by `np.concatenate`.
    """

    rank: int
    like: tuple[Steps, ...] = ()
    outer: tuple[int, ...] = ()
    joined: bool = False


@frozen
class Returned:
    # For each returned value, the view that the caller gets in its place, if any.
    views: tuple[View | None, ...] = ()
    reshaped: tuple[Reshaped, ...] = ()
    # Arguments by name, and new arrays. Each follows those that it is like.
    memories: tuple[str | Allocation, ...] = ()
    # How the results lie. One that is not named is row-major.
    layouts: tuple[tuple[str, Steps], ...] = ()
    # The integers from data that views mention as they do sizes, and the results that hold them.
    integers: tuple[tuple[str, str], ...] = ()


@frozen
class Packed:
    """A `tuple`, a `list` or a named tuple. Its parts are others, results by their numbers, or
    constants."""

    kind: type
    parts: tuple[Packed | NoneIf | Listed | int | str | None, ...]


@frozen
class NoneIf:
    """None if the result numbered `flag` is true, and else the result after that."""

    flag: int


@frozen
class Listed:
    """A list of the numbers in one result, or of tuples with a number from each of these."""

    results: int | tuple[int, ...]


@frozen
class Packing:
    """What a caller of `lw.jit` gets in the place of a tuple of results."""

    shape: Packed | NoneIf | Listed | None = None
    # Numbers come as Python's own, and not as NumPy's.
    python_numbers: bool = False
