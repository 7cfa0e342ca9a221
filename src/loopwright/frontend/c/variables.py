"""The variables of a region, their storage, and what its code says about them.

The reader's code has nothing affine in it yet. Every variable is an `Access`, iterators too, and an
access has no indices: its lookups are its subscripts.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias

from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.types import CType, Number
from loopwright.ir.errors import Place
from loopwright.ir.expr import Const
from loopwright.ir.region import Route

# Tells which of two variables was made first.
AGES = count()


@dataclass(eq=False)
class Variable:
    """One with no declaration belongs to the region. A macro or enumerator is a `constant` one."""

    name: str
    ctype: CType
    declaration: Declaration | None = None
    constant: Const | None = None
    is_macro: bool = False
    # The code relies on the constant's value.
    is_pinned: bool = False
    # A pointer to part of it, as `memset` gets, may run on into the next row.
    is_spanned: bool = False
    # The region declares it outside any block, so later code may name it.
    is_outermost: bool = False
    # The generated block declares it, for the sake of its own lines before or after the loops.
    is_the_blocks: bool = False
    # The routes to the pointers in it that the region leaves with another value.
    moved: set[Route] = field(default_factory=set)
    # It stands for whatever a moving pointer points into.
    is_proxy: bool = False
    # The variable of which it is a private copy.
    original: Variable | None = None
    age: int = field(default_factory=lambda: next(AGES))

    @property
    def originals(self) -> list[Variable]:
        return [self.original, *self.original.originals] if self.original else []

    @property
    def is_own(self) -> bool:
        """Whether only the region's code sees it."""
        return not (self.declaration or self.is_the_blocks or self.is_proxy)

    @property
    def is_object(self) -> bool:
        return self.declaration is not None and self.declaration.kind != "enumerator"


@dataclass(frozen=True, eq=False)
class Storage:
    """The numbers that one route leads to from a variable, such as each `p[i].x`."""

    name: str
    variable: Variable
    route: Route
    ctype: Number
    place: Place


@dataclass(frozen=True)
class DeclaredExtent:
    """The value is the extent that a type gives a dimension of the variable."""

    variable: Variable
    dimension: int


@dataclass(frozen=True)
class MustBeZero:
    """The code means what the source does only if the value is zero."""

    refusal: str


# What a `Let` says that is there only to be looked at.
Note: TypeAlias = DeclaredExtent | MustBeZero
