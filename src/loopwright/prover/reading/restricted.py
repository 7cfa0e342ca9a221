"""What `restrict` on a local pointer or a helper's parameter promises, as demands.

In the block of such a pointer, a cell that is written is reached only through it, or never.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loopwright.ir.affine import Condition, all_of, var
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access
from loopwright.prover.reading.values import Holder
from loopwright.prover.routine import Demand, Need


class Visit(NamedTuple):
    """An access, and the restricted pointers that its address is based on."""

    cell: Access
    writes: bool
    bases: frozenset[Holder]
    iterators: tuple[str, ...]
    where: Condition
    place: Place


def promises(pointer: Holder, visits: Sequence[Visit]) -> Iterator[Demand]:
    """`visits` has all that is done while the pointer is in scope."""
    for own in (each for each in visits if pointer in each.bases):
        for other in visits:
            is_rival = pointer not in other.bases and other.cell.array == own.cell.array
            if is_rival and (own.writes or other.writes):
                apart = {name: var(f"{name}'") for name in other.iterators[pointer.depth :]}
                same = all_of(
                    one.equals(two.substitute(apart))
                    for one, two in zip(own.cell.indices, other.cell.indices, strict=True)
                    if not any(name.startswith("?") for name in one.names | two.names)
                )
                names = (*own.iterators, *(f"{name}'" for name in apart))
                broken = own.where & other.where.substitute(apart) & same
                yield Demand(Need.RESTRICTED, names, broken, other.place, False)
