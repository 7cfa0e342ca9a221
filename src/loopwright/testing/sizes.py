"""Sizes at which to run a program: ones that it accepts, and that give it something to do."""

import math
import random
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Constraint,
    Floor,
    Mod,
    affine,
    all_of,
    conjuncts,
    var,
)
from loopwright.ir.control import INFINITY, controls, open_ends
from loopwright.ir.expr import Access, Index, walk
from loopwright.ir.program import Extent, Program
from loopwright.ir.statement import Reference, Statement
from loopwright.ir.tree import leaves_of, loops
from loopwright.poly.arithmetic import exists
from loopwright.testing.interpreter import Machine, StrayAccess
from loopwright.testing.points import bounding_box

# What a caller chooses: lengths, integer parameters, and arguments from which sizes are computed.
Knobs = dict[str, int]

_REPAIRS = 40
_ATTEMPTS = 6
# Arrays are to have room for the last of so many iterations of a loop with no affine bound.
_FEW_TRIPS = 4
_MOST_CELLS = 30_000_000


@dataclass(frozen=True)
class Sizing:
    """`work` bounds the number of instances, and `busy` counts statements that may have one."""

    knobs: Knobs
    sizes: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    work: int
    busy: int

    @property
    def cells(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def within(self, work: int) -> bool:
        return self.work <= work and self.cells <= _MOST_CELLS


class Sizer:
    """Finds sizes for one program, every extent of which must be known, that are `allowed`.

    A loop with no affine bound is taken to make so many `trips`. With `tight` sizes, only an exit
    may keep a loop within its arrays.
    """

    def __init__(
        self, program: Program, allowed: Condition = TRUE, trips: int = 24, tight: bool = False
    ) -> None:
        self._program, self.statements = program, len(program.statements)
        self._horizon = {INFINITY: affine(trips)}
        # The knobs on which each size depends.
        self._inputs: dict[str, list[str]] = {}
        for size in program.sizes:
            if size.value is None or isinstance(size.value, Extent):
                self._inputs[size.name] = [size.name]
            else:
                parts = list(walk(size.value))
                names = [n for p in parts if isinstance(p, Index) for n in sorted(p.value.names)]
                self._inputs[size.name] = [
                    *(knob for name in names for knob in self._inputs[name]),
                    *(part.array for part in parts if isinstance(part, Access)),
                ]
        self.knobs = list(dict.fromkeys(k for knobs in self._inputs.values() for k in knobs))
        self._lengths = {size.name for size in program.sizes if isinstance(size.value, Extent)}
        self._required = program.precondition & program.facts & allowed
        if program.language == "c":
            self._required &= all_of(e >= 0 for array in program.arrays for e in array.extents)
        roomy = _in_bounds(program, tight)
        if program.language == "c":
            roomy &= _long_enough(program, tight)
        self._preferred = self._required & roomy.substitute({INFINITY: affine(_FEW_TRIPS)})

    def near(self, wanted: Mapping[str, int], fixed: Mapping[str, int] = {}) -> Sizing | None:
        """Sizes that the program accepts, reached from `wanted` by raising knobs if possible."""
        pinned = all_of(var(n).equals(v) for n, v in fixed.items() if n in self._inputs)
        for condition in (self._preferred & pinned, self._required & pinned):
            knobs = {name: fixed.get(name, wanted[name]) for name in self.knobs}
            for _ in range(_REPAIRS):
                if (sizes := self._sizes(knobs)) is None:
                    knobs = {name: value + (name not in fixed) for name, value in knobs.items()}
                elif condition.evaluate(sizes):
                    return self._sizing(knobs, sizes)
                elif repaired := self._repaired(knobs, sizes, condition, fixed):
                    knobs = repaired
                else:
                    break
        return None

    def around(
        self, rng: random.Random, scales: Mapping[str, int], fixed: Mapping[str, int] = {}
    ) -> Sizing | None:
        """Uneven sizes of about these scales, such that as many statements as possible run."""
        best = None
        for attempt in range(_ATTEMPTS):
            wanted = {
                name: scale + rng.randint(0, scale // 3 + 2) for name, scale in scales.items()
            }
            # A parameter may be a radius or an offset, and a large one leaves the loops empty.
            wanted |= {
                name: rng.randint(1, 2)
                for name in self.knobs
                if attempt and name not in self._lengths and rng.random() < 0.5
            }
            found = self.near(wanted, fixed)
            if found and (best is None or (found.busy, found.work) > (best.busy, best.work)):
                best = found
            if best and best.busy == self.statements:
                break
        return best

    def small(self, rng: random.Random, work: int) -> Iterator[Sizing]:
        """Empty, tiny and uneven sizes, the last of them within `work` where that is possible."""
        lowest = -1 if self._program.language == "python" else 0
        choices = [dict.fromkeys(self.knobs, value) for value in (0, 1, 2)]
        choices += [
            {name: rng.randint(0 if name in self._lengths else lowest, 4) for name in self.knobs}
            for _ in range(2)
        ]
        yield from filter(None, map(self.near, choices))
        for scale in (3, 5, 9):
            found = self.around(rng, dict.fromkeys(self.knobs, scale))
            if found and (scale == 3 or found.within(work)):
                yield found

    def large(self, rng: random.Random, scale: int, work: int) -> Iterator[Sizing]:
        """Sizes within `work`, among which each knob reaches `scale`, or as near as it can."""
        waiting = list(self.knobs)
        while waiting:
            scales, best = dict.fromkeys(self.knobs, 11), None
            for name in dict.fromkeys([*waiting, *self.knobs]):
                for size in _falling(scale) if best is None else (scale,):
                    found = self.around(rng, scales | {name: size})
                    if found and found.within(work):
                        scales[name], best = size, found
                        break
            waiting = [name for name in waiting[1:] if scales[name] < scale]
            if best:
                yield best

    def filling(self, work: int, fixed: Mapping[str, int]) -> Sizing | None:
        """The largest even sizes within `work`. Others do not outgrow those that are `fixed`."""
        found = None
        for scale in _falling(max(fixed.values(), default=_MOST_CELLS)):
            even = self.near(dict.fromkeys(self.knobs, scale), fixed)
            if not (even and even.busy == self.statements):
                even = self.around(random.Random(0), dict.fromkeys(self.knobs, scale), fixed)
            if even and even.work <= even.busy:
                # Equal sizes may cancel, as in `i < n / s`.
                lowered = (self.near(even.knobs | {name: 3}, fixed) for name in self.knobs)
                even = max([even, *filter(None, lowered)], key=lambda each: each.work)
            found = even or found
            if even and even.within(work):
                break
        return found

    def _sizes(self, knobs: Knobs) -> dict[str, int] | None:
        program = self._program
        args: list[object] = []
        for name in program.parameters:
            if (array := program.array.get(name)) is None:
                args.append(knobs[name])
                continue
            # Only lengths that are knobs are looked at, so any others may be wrong.
            shape = [_length(extent, knobs) for extent in array.passed_shape]
            if math.prod(filter(None, shape)) * array.dtype.bytes > sys.maxsize:
                return None
            args.append(np.broadcast_to(array.dtype(knobs.get(name, 0)), shape))
        try:
            return Machine(program, args).sizes
        except (IndexError, StrayAccess):
            return None

    def _repaired(
        self, knobs: Knobs, sizes: dict[str, int], condition: Condition, fixed: Mapping[str, int]
    ) -> Knobs | None:
        """Knobs under which some broken constraint is less so. Lowering one is the last resort."""
        for direction in (1, -1):
            for constraint in _broken(condition, sizes):
                gap = abs(constraint.value.evaluate(sizes))
                names = [k for name in sorted(constraint.names) for k in self._inputs[name]]
                for name, step in ((n, s) for n in names if n not in fixed for s in (gap, 1)):
                    moved = knobs | {name: knobs[name] + direction * step}
                    if moved[name] < 0 and name in self._lengths:
                        continue
                    after = self._sizes(moved)
                    if after is None:
                        continue
                    if constraint.evaluate(after) or abs(constraint.value.evaluate(after)) < gap:
                        return moved
        return None

    def _sizing(self, knobs: Knobs, sizes: dict[str, int]) -> Sizing:
        program = self._program
        shapes = {
            array.name: tuple(max(0, extent.evaluate(sizes)) for extent in array.passed_shape)
            for array in program.arrays
        }
        boxes = [
            bounding_box(each.iterators, each.domain.substitute(self._horizon), sizes)
            for each in program.statements
        ]
        volumes = [
            math.prod(high - low + 1 for low, high in box.values())
            for box in boxes
            if box is not None
        ]
        knobs = {name: sizes.get(name, value) for name, value in knobs.items()}
        return Sizing(knobs, sizes, shapes, sum(volumes), len(volumes))


def largest_tile(program: Program) -> int:
    """The most iterations that a step has grouped along one loop."""
    spans = [_span(position) for leaf in leaves_of(program.body) for position in leaf.positions]
    spans += [max(loop.unroll, loop.parts or 1) for _, loop in loops(program.body)]
    return max(spans, default=1)


def _span(position: Affine) -> int:
    divisions = [atom for atom, _ in position.terms if isinstance(atom, Floor | Mod)]
    return max((max(atom.divisor, _span(atom.value)) for atom in divisions), default=1)


def _falling(scale: int) -> Iterator[int]:
    yield scale
    while scale > 12:
        yield (scale := scale * 4 // 5)


def _length(extent: Affine, knobs: Knobs) -> int:
    return max(0, extent.evaluate(knobs)) if extent.names <= knobs.keys() else 2**16


def _broken(condition: Condition, sizes: dict[str, int]) -> Iterator[Constraint]:
    """Constraints that, mended, bring a false `condition` nearer to holding."""
    if isinstance(condition, Constraint):
        yield condition
        return
    false = [part for part in condition.parts if not part.evaluate(sizes)]
    for part in false[:1] if condition.op == "and" else false:
        yield from _broken(part, sizes)


def _foreseeable(program: Program, tight: bool) -> Iterator[tuple[Statement, Reference]]:
    """The accesses to find room for. If `tight`, only those that no exit may skip."""
    for statement in program.statements:
        if not (tight and controls(statement, program.array)):
            late = all_of(var(*end.names) >= _FEW_TRIPS - 2 for end in open_ends(statement))
            for each in statement.references:
                yield statement, replace(each, when=each.when & late)


def follows_data(statement: Statement, index: Affine) -> bool:
    """Whether it has a lookup, or an iterator that only the data bound."""
    unbounded = {name for end in open_ends(statement) for name in end.names}
    return any(name in unbounded or name.startswith("?") for name in index.names)


def _in_bounds(program: Program, tight: bool) -> Condition:
    """That no checked access with affine subscripts fails, whatever the data."""
    return all_of(
        ~exists(statement.iterators, stray)
        for statement, each in _foreseeable(program, tight)
        if not each.access.lookups
        and (stray := statement.domain & each.when & ~each.access.check) != FALSE
        and each.access.check != FALSE
    )


def _long_enough(program: Program, tight: bool) -> Condition:
    """That arrays hold what C's own text may read before a loop that turns out to be empty.

    The program evaluates the test of `if (a[i] > 0) for (j = 0; j < n; j++)` inside the loop.
    """
    needs = []
    for statement, each in _foreseeable(program, tight):
        access, outer = each.access, list(statement.iterators)
        if access.lookups or not access.indices:
            continue
        while outer and not any(outer[-1] in index.names for index in access.indices):
            outer.pop()
        inner, array = set(statement.iterators) - set(outer), program.array[access.array]
        if inner and array.role == "argument":
            parts = conjuncts(statement.domain & each.when)
            where = all_of(part for part in parts if inner.isdisjoint(part.names))
            needs.append(~exists(tuple(outer), where & (access.indices[0] >= array.extents[0])))
    return all_of(needs)
