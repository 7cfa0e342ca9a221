"""Which instances a plot shows: a window on a plane through a statement's iteration space."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from loopwright.ir.affine import Constraint, all_of, conjuncts, var
from loopwright.ir.control import INFINITY, open_ends
from loopwright.ir.errors import Instance, Witness
from loopwright.ir.expr import Access
from loopwright.ir.frozen import cached_property
from loopwright.ir.program import Program
from loopwright.ir.sizes import derived_values
from loopwright.ir.statement import Statement
from loopwright.testing.points import Box, bounding_box

# A close-up has about this many iterations along each axis, and a far view this many samples.
CLOSE = 10
_SAMPLES = 40
# Where several statements share each cell, the cells are fewer and larger.
_CROWDED = 6
_FEW = 3
_MOST_LAYERS = 3

Values = Mapping[str, int]


@dataclass(frozen=True)
class Layer:
    """One statement's part of a plot: its iterators along the axes, and the others' values."""

    statement: Statement
    down: str | None
    across: str | None
    fixed: tuple[tuple[str, int], ...]


class Dot(NamedTuple):
    """An instance. Its row or column is None if its statement has no loop along that axis."""

    layer: int
    row: int | None
    column: int | None


@dataclass(frozen=True)
class Plane:
    """The first layer leads: the axes are named after its iterators, and the tiles are its."""

    sizes: tuple[tuple[str, int], ...]
    layers: tuple[Layer, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]

    @cached_property
    def dots(self) -> dict[Dot, Values]:
        """The instances that exist, each with the values of its iterators and the sizes."""
        return {
            Dot(number, row, column): values
            for number, layer in enumerate(self.layers)
            for row, column, values in self.instances(layer)
        }

    def instances(self, layer: Layer) -> Iterator[tuple[int | None, int | None, Values]]:
        rows: Sequence[int | None] = self.rows if layer.down else [None]
        columns: Sequence[int | None] = self.columns if layer.across else [None]
        for row, column in product(rows, columns):
            values = dict((*self.sizes, *layer.fixed))
            for name, at in ((layer.down, row), (layer.across, column)):
                if name is not None and at is not None:
                    values[name] = at
            if layer.statement.domain.evaluate(values):
                yield row, column, values


def drawable(source: Program) -> list[Statement]:
    """Its statements, but for those that set flags and bounds."""
    return [each for each in source.statements if not source.array[each.target.array].is_control]


def _box(statement: Statement, sizes: Values) -> Box | None:
    """A loop that only the data bound is drawn from zero."""
    starts = all_of(var(name) >= 0 for name in open_iterators(statement))
    return bounding_box(statement.iterators, statement.domain & starts, sizes)


def open_iterators(statement: Statement) -> list[str]:
    names = {name for end in open_ends(statement) for name in end.names}
    return [name for name in statement.iterators if name in names]


def companions(source: Program, lead: Statement) -> list[Statement]:
    """`lead`, and a few statements that have its iterators and share an array with it."""
    alike = [each for each in drawable(source) if each.iterators == lead.iterators]
    return [lead, *(s for s in alike if s != lead and s.arrays & lead.arrays)][:_MOST_LAYERS]


def close_up(source: Program, lead: Statement, down: str | None, across: str) -> Plane | None:
    """`lead` and its companions, instance by instance. None if it never runs."""
    drawn = companions(source, lead)
    reach = dict.fromkeys(filter(None, (down, across)), _side(len(drawn), down))
    return _slice(source, drawn, down, across, reach)


def _side(layers: int, down: str | None) -> int:
    return _CROWDED if layers > 1 and down else CLOSE


def far_view(source: Program, lead: Layer, reach: Mapping[str, int]) -> Plane | None:
    """Samples of the same plane, over as many iterations of each axis as `reach` says."""
    return _slice(source, [lead.statement], lead.down, lead.across, reach)


def _slice(
    source: Program,
    statements: list[Statement],
    down: str | None,
    across: str | None,
    reach: Mapping[str, int],
) -> Plane | None:
    lead = statements[0]
    sizes = _sizes_for(source, lead, max(CLOSE, *reach.values()))
    if (box := _box(lead, sizes)) is None:
        return None
    rows, columns = (_samples(*box[name], reach[name]) if name else () for name in (down, across))
    hidden = {name: box[name] for name in lead.iterators if name not in (down, across)}
    slices = []
    # In a triangular nest, the fullest plane may be at either end.
    for share in (0.5, 0, 1):
        fixed = tuple((n, low + int(share * (high - low))) for n, (low, high) in hidden.items())
        layers = tuple(Layer(each, down, across, fixed) for each in statements)
        slices.append(Plane(tuple(sizes.items()), layers, rows, columns))
        if _fullness(slices[-1]) == max(len(rows), 1) * len(columns):
            break
    fullest = max(slices, key=_fullness)
    if not _fullness(fullest):
        return None
    _, down_used, across_used = map(set, zip(*fullest.dots, strict=True))
    return replace(fullest, rows=_trimmed(rows, down_used), columns=_trimmed(columns, across_used))


def _trimmed(values: tuple[int, ...], used: set[int]) -> tuple[int, ...]:
    return tuple(value for value in values if min(used) <= value <= max(used))


def _fullness(part: Plane) -> int:
    return sum(dot.layer == 0 for dot in part.dots)


def _samples(low: int, high: int, reach: int) -> tuple[int, ...]:
    stop = min(high + 1, low + reach)
    # A stride that is a power of two meets the edges of most tiles.
    stride = 2 ** max(math.ceil(math.log2((stop - low) / _SAMPLES)), 0)
    return tuple(range(low, stop, stride))


def _sizes_for(source: Program, lead: Statement, scale: int) -> dict[str, int]:
    """Sizes of about `scale`. One may be a radius or an offset, and is then better small."""
    even = {size.name: scale for size in source.sizes}
    used = sorted(lead.domain.names & even.keys())
    horizon = {INFINITY: scale}
    choices = [even, *(even | {name: _FEW} for name in used)]
    choices += [dict.fromkeys(even, _FEW) | {name: scale} for name in used]
    return max(
        (_completed(source, sizes) | horizon for sizes in choices),
        key=lambda sizes: _volume(_box(lead, sizes), scale),
    )


def _completed(source: Program, sizes: dict[str, int]) -> dict[str, int]:
    """With the values that the kernel demands, and those that follow from others."""
    demanded = {
        name: -part.value.constant * part.value.coefficient(name)
        for part in conjuncts(source.precondition)
        if isinstance(part, Constraint) and part.op == "==" and len(part.value.terms) == 1
        for name in part.names
        if part.value.is_linear
    }
    return sizes | demanded | derived_values(source, sizes | demanded)


def _volume(box: Box | None, scale: int) -> int:
    return 0 if box is None else math.prod(min(b - a + 1, scale) for a, b in box.values())


def around_witness(source: Program, witness: Witness) -> tuple[Plane, Dot, Dot] | None:
    """A close-up that holds both ends of a witness, if they are instances of the source.

    A witness has the smallest sizes, which make a poor picture. They are raised if the same two
    instances then still exist and touch the same cell.
    """
    own = {size.name: CLOSE for size in source.sizes} | witness.params
    numbers = (*witness.source.iterators.values(), *witness.sink.iterators.values())
    own[INFINITY] = CLOSE + max(map(abs, numbers), default=0)
    raised = own | {size.name: max(own[size.name], CLOSE) for size in source.sizes}
    raised = _completed(source, raised)
    for sizes in (raised, own):
        first, second = (_found(source, end, sizes) for end in (witness.source, witness.sink))
        if first is None or second is None:
            continue
        if sizes is own or all(_touches(*end, witness, sizes) for end in (first, second)):
            return _holding([first, second], sizes)
    return None


_End = tuple[Statement, dict[str, int]]


def _found(source: Program, end: Instance, sizes: Values) -> _End | None:
    for statement in source.statements:
        # The iterators round a scop are among the sizes of a witness that lies in it.
        around = {name: sizes[name] for name in statement.iterators if name in sizes}
        known = around | end.iterators
        if statement.label == end.statement and {*statement.iterators} == known.keys():
            point = {name: known[name] for name in statement.iterators}
            if statement.domain.evaluate({**sizes, **point}):
                return statement, point
    return None


def _touches(statement: Statement, point: Values, witness: Witness, sizes: Values) -> bool:
    accesses = (each.access for each in statement.references if each.access.array == witness.array)
    return any(cell(each, {**sizes, **point}) in (None, witness.index) for each in accesses)


def cell(access: Access, values: Values) -> tuple[int, ...] | None:
    """The index that an access has in an instance, or None if the data decide."""
    return None if access.lookups else tuple(index.evaluate(values) for index in access.indices)


def _holding(ends: list[_End], sizes: dict[str, int]) -> tuple[Plane, Dot, Dot] | None:
    (lead, here), (_, there) = by_depth = sorted(ends, key=lambda end: -len(end[1]))
    if not here:
        return None
    # The axes are iterators in which the ends differ, as far as there are any.
    chosen = sorted(here, key=lambda name: here[name] == there.get(name, here[name]))[:2]
    axes = [None, *(name for name in here if name in chosen)][-2:]
    placed = [_layer(statement, point, lead, axes) for statement, point in by_depth]
    layers = tuple(dict.fromkeys(placed))
    dots = [
        Dot(layers.index(layer), *(point.get(name or "") for name in (layer.down, layer.across)))
        for layer, (_, point) in zip(placed, by_depth, strict=True)
    ]
    box = _box(lead, sizes) or {}
    side = _side(len(layers), axes[0])
    rows, columns = (
        _window(*box[name], side, [at for dot in dots if (at := dot[1 + axis]) is not None])
        if name
        else ()
        for axis, name in enumerate(axes)
    )
    first, second = dots if by_depth == ends else dots[::-1]
    return Plane(tuple(sizes.items()), layers, rows, columns), first, second


def _layer(
    statement: Statement, point: dict[str, int], lead: Statement, axes: list[str | None]
) -> Layer:
    def along(axis: str | None) -> str | None:
        """Its iterator of the same name, or else one of its own at the same depth."""
        if axis is None or axis in point:
            return axis
        at_depth = statement.iterators[lead.iterators.index(axis) :][:1]
        return next((name for name in at_depth if name not in lead.iterators), None)

    layer = Layer(statement, along(axes[0]), along(axes[1]), ())
    hidden = (pair for pair in point.items() if pair[0] not in (layer.down, layer.across))
    return replace(layer, fixed=tuple(hidden))


def _window(low: int, high: int, side: int, musts: list[int]) -> tuple[int, ...]:
    """The values that must be shown, and those nearest to them. There may be a gap."""
    near = {at + gap for at in musts for gap in range(-side, side) if low <= at + gap <= high}
    ranked = sorted(near | {*musts}, key=lambda at: (min(abs(at - must) for must in musts), at))
    return tuple(sorted(ranked[:side]))
