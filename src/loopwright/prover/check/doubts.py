"""What stands in the way of a proof, and the calls in which that matters."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from loopwright.ir.affine import TRUE, Condition
from loopwright.ir.errors import Place
from loopwright.ir.statement import Reference
from loopwright.poly.convert import to_map, to_set
from loopwright.poly.relations import lookup_names
from loopwright.poly.spaces import Points, Relation, leading
from loopwright.prover.routine import Action, Concurrency, Need


class Gap(Enum):
    # The same statements in another order
    OTHER_STATEMENT = auto()
    ADDED_INSTANCES = auto()
    MISSING_INSTANCES = auto()
    REVERSED = auto()
    # Values
    OTHER_VALUE = auto()
    UNINITIALISED = auto()
    UNORDERED = auto()
    OTHER_TERMS = auto()
    # Safety
    NEVER_DEFINED = auto()
    OUT_OF_BOUNDS = auto()
    LEAVES_ROW = auto()
    MAY_TRAP = auto()
    # Threads
    RACE = auto()
    LOCKED = auto()
    SHARED_COUNTER = auto()


@dataclass(eq=False)
class Doubt(Exception):
    """`points` has the sizes at which it arises. `new` and `old` are in the two functions."""

    gap: Gap | Need
    points: Points
    new: Place | None = None
    old: Place | None = None
    array: str | None = None
    # For an access out of bounds, the action whose instances the points are, and its access.
    access: tuple[Action, Reference] | None = None
    clash: Clash | None = None


@dataclass(frozen=True, eq=False)
class Clash:
    """Two accesses to one cell that may overlap in time. A doubt's points are the iterators of the
    first and then those of the second."""

    construct: Concurrency
    first: tuple[Action, Reference]
    second: tuple[Action, Reference]


@dataclass(frozen=True)
class ValidCalls:
    """The sizes at which the original is defined."""

    sizes: Points

    def among(self, points: Points) -> Points | None:
        """None if no valid call has any of them."""
        if points.is_empty():
            return None
        points = points.intersect_params(self.sizes)
        return None if points.is_empty() else points

    def require_none(
        self,
        points: Points,
        gap: Gap | Need,
        new: Place | None = None,
        old: Place | None = None,
        array: str | None = None,
    ) -> None:
        if (found := self.among(points)) is not None:
            raise Doubt(gap, found, new, old, array)


def instances(action: Action, when: Condition = TRUE) -> Points:
    statement = action.statement
    domain = to_set(statement.domain, statement.iterators)
    return domain if when == TRUE else domain.intersect(to_set(when, statement.iterators))


def touched(action: Action, reference: Reference) -> Relation:
    """From the instances to the cells that they may touch, whatever the data."""
    names, access = action.statement.iterators, reference.access
    cells = to_map(access.indices, names + lookup_names(len(access.lookups)))
    return leading(cells, len(names)).intersect_domain(instances(action, reference.when))


def accesses(action: Action) -> list[Reference]:
    """Without the read that dataflow adds to a write which may not happen."""
    return [each for each in action.statement.references if each.path != ("kept",)]
