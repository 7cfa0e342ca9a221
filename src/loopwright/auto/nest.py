"""What the rules ask about one loop: its trips, its strides and what it carries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from loopwright.explain.control import control_reason, early_end, exits_of, is_control
from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.control import controls, is_dynamic, loop_bounds
from loopwright.ir.expr import Access, Expr, names_in, rewrite
from loopwright.ir.frozen import cached_property
from loopwright.ir.intrinsics.exponential import by_real_functions
from loopwright.ir.intrinsics.fast import fast_form
from loopwright.ir.marks import SELECTED
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Leaf, Loop, loops_along, placed_leaves
from loopwright.ir.types import FpMode
from loopwright.poly.arithmetic import greatest, least
from loopwright.poly.flow import is_live_in, outer_name
from loopwright.poly.positions import by_position, most_trips, occupied
from loopwright.poly.sharing import DataSharing, sharing

Stride = Literal["none", "unit", "far"]

# A loop with no more iterations than this is better written out than scheduled.
SHORT = 7
# Rules that look at every pair of statements, or take a step for each, leave larger code alone.
MANY_STATEMENTS = 64


@dataclass(frozen=True)
class Nest:
    """The loop at `address`, as the program stands."""

    program: Program
    fp: FpMode
    address: Address

    @cached_property
    def path(self) -> list[Loop]:
        return loops_along(self.program.body, self.address)

    @property
    def loop(self) -> Loop:
        return self.path[-1]

    @property
    def depth(self) -> int:
        return len(self.address) - 1

    @property
    def sign(self) -> int:
        return -1 if self.loop.descending else 1

    def at(self, address: Address) -> Nest:
        return Nest(self.program, self.fp, address)

    @cached_property
    def children(self) -> list[Nest]:
        numbered = enumerate(self.loop.body)
        return [self.at((*self.address, n)) for n, node in numbered if isinstance(node, Loop)]

    @property
    def only_child(self) -> Nest | None:
        return self.children[0] if len(self.loop.body) == len(self.children) == 1 else None

    @property
    def chain(self) -> list[Nest]:
        """This loop, and those that each lie alone inside the one before."""
        return [self, *(self.only_child.chain if self.only_child else ())]

    @cached_property
    def works(self) -> list[Work]:
        return [Work(self, *placed) for placed in placed_leaves(self.loop.body, self.address)]

    @cached_property
    def accesses(self) -> list[Access]:
        return list({access: None for work in self.works for access in work.accesses})

    @cached_property
    def written(self) -> frozenset[str]:
        return frozenset(work.statement.target.array for work in self.works)

    @cached_property
    def has_control(self) -> bool:
        """Whether flags or bounds from data decide what runs in it."""
        arrays = self.program.array
        return self.program.has_controls and any(controls(w.statement, arrays) for w in self.works)

    @cached_property
    def has_exit(self) -> bool:
        """Whether the data may end it early."""
        return bool(exits_of(self.program, self.loop))

    @property
    def is_dynamic(self) -> bool:
        return is_dynamic(self.program, self.loop, self.depth)

    @cached_property
    def sweeps_a_selection(self) -> bool:
        """Whether it runs over a whole vector whose length the data decide, such as `a[mask]`."""
        if self.children or not self.is_dynamic or self.has_exit:
            return False
        own = (var(outer_name(self.depth)),)
        is_from_zero = all(e.side == 1 for e in loop_bounds(self.program, self.loop, self.depth))
        return is_from_zero and any(work.placed.target.indices == own for work in self.works)

    @cached_property
    def trips(self) -> int | None:
        """A constant bound on its iterations, if there is one."""

        def most(leaves: tuple[Leaf, ...]) -> int | None:
            return most_trips(occupied(self.program, leaves, self.depth + 1), self.depth)

        # One statement nearly always shows that there is none, and a union may be dear.
        return None if most(self.loop.leaves[:1]) is None else most(self.loop.leaves)

    @property
    def ends(self) -> tuple[Affine | None, Affine | None]:
        """Its first and last position, as functions of those of the loops round it."""
        own = outer_name(self.depth)
        points = occupied(self.program, self.loop.leaves, self.depth + 1)
        return least(var(own), (own,), points), greatest(var(own), (own,), points)

    @property
    def is_short(self) -> bool:
        return self.loop.axis != "prange" and self.trips is not None and self.trips <= SHORT

    @cached_property
    def height(self) -> int:
        """How many long loops its deepest statement lies in, from this one on."""
        return max((child.height for child in self.children), default=0) + (not self.is_short)

    @property
    def is_innermost(self) -> bool:
        return all(child.height == 0 for child in self.children)

    def innermost(self) -> Iterator[Nest]:
        """The long loops in it that hold no other."""
        if self.height == 1 and not self.is_short:
            yield self
        elif self.height:
            for child in self.children:
                yield from child.innermost()

    def down_to(self, address: Address) -> list[Nest]:
        """The loops from this one down to the one at `address`."""
        nests = [self]
        for length in range(len(self.address) + 1, len(address) + 1):
            nests.append(next(c for c in nests[-1].children if c.address == address[:length]))
        return nests

    @cached_property
    def sharing(self) -> DataSharing:
        return sharing(self.program, self.address, self.fp)

    @property
    def can_be_split(self) -> bool:
        """Whether its iterations could run at once, perhaps as a reduction or a selection."""
        return self.loop.axis != "opaque" and not (self.has_exit or self.sharing.races)

    @property
    def is_concurrent(self) -> bool:
        """Whether they could also trade places, which those of a selection cannot."""
        return self.can_be_split and all(each.op != SELECTED for each in self.sharing.reductions)

    @property
    def is_independent(self) -> bool:
        return self.is_concurrent and not self.sharing.reductions

    @property
    def contention(self) -> str | None:
        """Why threads would cost more than they gain, though they would be right."""
        for each in (each for each in self.sharing.reductions if not each.selection):
            # Cells with no known bound cannot be copied, so each update of one would take a lock.
            is_array = bool(self.program.array[each.array].shape)
            if not each.isolated or (is_array and (each.shape is None or self.depth)):
                return f"its iterations may update the same cells of {each.array}"
        return None

    @property
    def obstacle(self) -> str:
        """Why its iterations cannot run at once."""
        if end := early_end(self.program, self.loop):
            return f"it {end}"
        names = sorted({race.array for race in self.sharing.races})
        arrays = ", ".join(name for name in names if not is_control(self.program, name))
        if names and not arrays:
            return control_reason(self.program, names[0])
        return (
            f"its iterations depend on one another through {arrays}" if arrays else "it is opaque"
        )

    def owns(self, array: str) -> bool:
        """Whether each iteration writes what it reads of the array."""
        if array not in self._owned:
            self._owned[array] = array in self.written and not is_live_in(
                self.program, self.loop.body, self.depth + 1, array
            )
        return self._owned[array]

    @cached_property
    def _owned(self) -> dict[str, bool]:
        return {}

    def value(self, leaf: Leaf) -> Affine:
        """Its iterator, as a function of the leaf's."""
        return leaf.positions[self.depth] * self.sign

    @cached_property
    def direction(self) -> int:
        """-1 if it runs through the source's iterators backwards, whatever its own one does."""
        terms = self.loop.leaves[0].positions[self.depth].terms
        return -1 if terms and all(weight < 0 for _, weight in terms) else 1

    def coordinate(self, leaf: Leaf) -> Affine:
        """Its position, as a function that grows with the leaf's iterators."""
        return leaf.positions[self.depth] * self.direction

    def named(self, function: Affine) -> Affine:
        """A function of positions, in the variables of the loops down to this one."""
        return function.substitute(
            {
                outer_name(depth): var(loop.variable) * (-1 if loop.descending else 1)
                for depth, loop in enumerate(self.path)
            }
        )


@dataclass(frozen=True)
class Work:
    """One leaf of a nest."""

    nest: Nest
    address: Address
    leaf: Leaf

    @property
    def statement(self) -> Statement:
        return self.nest.program.statement[self.leaf.statement]

    @cached_property
    def computed(self) -> Expr:
        """The statement's value, with the operations that the C will have."""
        return self._as_emitted(self.statement.value)

    @property
    def tested(self) -> Expr | None:
        """Likewise its guard."""
        return self.statement.guard and self._as_emitted(self.statement.guard)

    def _as_emitted(self, expr: Expr) -> Expr:
        if self.nest.fp != "fast":
            return expr
        expr = rewrite(expr, fast_form)
        return rewrite(expr, by_real_functions) if self.nest.program.language == "python" else expr

    @cached_property
    def placed(self) -> Statement:
        """The statement in terms of the positions of its loops."""
        return by_position(self.statement, self.leaf)

    @cached_property
    def loops(self) -> list[Nest]:
        """The loops around it, from the nest's own inwards."""
        return self.nest.down_to(self.address[:-1])

    @cached_property
    def long_loops(self) -> list[Nest]:
        return [each for each in self.loops if not each.is_short]

    def span(self, value: Affine) -> Affine | None:
        """How far a function of the iterators ranges, if that is linear in the sizes."""
        where = self.statement.iterators, self.nest.program.instances(self.leaf)
        low, high = least(value, *where), greatest(value, *where)
        return None if low is None or high is None or not (high - low).is_linear else high - low

    @property
    def accesses(self) -> list[Access]:
        return list({reference.access: None for reference in self.placed.references})


def stride(access: Access, loop: Nest) -> Stride:
    """How the access moves through memory from one iteration of the loop to the next."""
    name = outer_name(loop.depth)
    if name not in names_in(access):
        return "none"
    *leading, last = access.indices
    # The cells of a matrix with one column lie side by side.
    if leading and last.is_constant and loop.program.array[access.array].shape[-1] == affine(1):
        *leading, last = leading
    weight = last.coefficient(name)
    elsewhere = (*leading, last - var(name) * weight)
    moves = any(name in each.names for each in elsewhere)
    looked_up = any(name in names_in(lookup) for lookup in access.lookups)
    return "unit" if abs(weight) == 1 and not (moves or looked_up) else "far"


def far_rows(inner: Nest, along: Nest) -> int:
    """How many rows of memory the statements in `inner` cut across, along some loop."""
    far = (access for access in inner.accesses if stride(access, along) == "far")
    return len({(access.array, *(at - at.constant for at in access.indices)) for access in far})
