"""A slice laid out as shapes, in SVG's coordinates."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean
from typing import NamedTuple

import numpy as np

from loopwright.ir.control import INFINITY
from loopwright.ir.errors import bindings
from loopwright.report.arrows import Arrow
from loopwright.report.slices import Dot, Plane, open_iterators
from loopwright.report.timing import Clock, steps_of_time

# From early to late. It only gets darker, so it can be read without telling hues apart.
RAMP = ("#f9e07f", "#8fd07f", "#35b0a0", "#3478b4", "#3d3582")
_SIDE = 400
_CELL = 40
_SHARED_CELL = 66
_MOST_TICKS = 10
# Longer arrows are drawn only where they end at the dot in the middle.
_SHORT = 2
_MOST_LONG_ARROWS = 12
# Tiles with a border between more than this share of neighbouring samples are too fine to draw.
_FINEST = 0.23

Point = tuple[float, float]


class Mark(NamedTuple):
    """An instance. It has no `step` of time if the schedule has done away with it."""

    x: float
    y: float
    colour: str
    step: int | None
    title: str


class Label(NamedTuple):
    x: float
    y: float
    text: str


class Curve(NamedTuple):
    """An arrow, as the data of two paths."""

    shaft: str
    head: str


@dataclass(frozen=True)
class _Axis:
    values: tuple[int | None, ...]
    pitch: int

    def middle(self, value: int | None) -> float:
        return (self.values.index(value) + 0.5) * self.pitch

    @property
    def length(self) -> int:
        return len(self.values) * self.pitch

    def ticks(self) -> list[tuple[float, str]]:
        shown = self.values[:: math.ceil(len(self.values) / _MOST_TICKS)]
        return [(self.middle(value), "" if value is None else str(value)) for value in shown]


class Plot:
    """Dots with arrows, or if `far`, a square for each sample."""

    def __init__(
        self,
        part: Plane,
        clock: Clock,
        *,
        far: bool = False,
        arrows: Sequence[Arrow] = (),
        witness: tuple[Dot, Dot] | None = None,
    ) -> None:
        self.far, self._part, self._arrows, self._witness = far, part, arrows, witness
        self.lead = part.layers[0]
        self.statements = sorted({layer.statement.label for layer in part.layers})
        # With only one loop, each statement has a row of its own.
        self.stacked = self.lead.down is None
        rows: list[int | None] = [*part.rows, *[None] * any(not e.down for e in part.layers)]
        columns: list[int | None] = [
            *part.columns,
            *[None] * any(not e.across for e in part.layers),
        ]
        cell = _CELL if self.stacked or len(part.layers) == 1 else _SHARED_CELL
        self.across = _Axis(tuple(columns), _SIDE // len(columns) if far else cell)
        self.down = (
            _Axis(tuple(range(len(part.layers))), _SHARED_CELL)
            if self.stacked
            else _Axis(tuple(rows), _SIDE // len(rows) if far else cell)
        )
        self.radius = 8 if cell == _CELL else 6.5
        self._moments = {
            dot: moment
            for dot, values in part.dots.items()
            if (moment := clock.moment(part.layers[dot.layer].statement, values))
        }
        self._steps = steps_of_time(self._moments)
        self.duration = max(self._steps.values(), default=-1) + 1
        self.instances = len(self._steps)
        self.has_hollows = len(self._steps) < len(part.dots)
        self._tiles = self._drawn_tiles()

    @property
    def setting(self) -> str:
        """The values of the sizes that matter, and of the iterators that are not on an axis."""
        used = frozenset().union(*(layer.statement.domain.names for layer in self._part.layers))
        sizes = {name: value for name, value in self._part.sizes if name in used - {INFINITY}}
        return bindings(sizes | dict(self.lead.fixed))

    @property
    def open_axes(self) -> list[str]:
        """Those along which the data decide how many instances there are."""
        axes = (self.lead.down, self.lead.across)
        return [name for name in open_iterators(self.lead.statement) if name in axes]

    def row_labels(self) -> list[tuple[float, str]]:
        if not self.stacked:
            return self.down.ticks()
        layers = enumerate(self._part.layers)
        return [(self.down.middle(number), layer.statement.label) for number, layer in layers]

    def marks(self) -> Iterator[Mark]:
        for dot, values in self._part.dots.items():
            statement, step = self._part.layers[dot.layer].statement, self._steps.get(dot)
            title = f"{statement.label} at {bindings({n: values[n] for n in statement.iterators})}"
            colour = "none" if step is None else _colour(step / max(self.duration - 1, 1))
            yield Mark(*self._centre(dot), colour, step, title)

    def patches(self) -> dict[str, str]:
        """For each colour of a far view, the path of its squares."""
        width, height = self.across.pitch, self.down.pitch
        paths: dict[str, str] = defaultdict(str)
        for mark in self.marks():
            corner = _spelled((mark.x - width / 2, mark.y - height / 2))
            paths[mark.colour] += f"M{corner}h{width:g}v{height:g}h-{width:g}z"
        return paths

    def borders(self) -> str:
        """The path between neighbours that lie in different tiles."""
        path = ""
        for first, second in self._neighbours(self._tiles):
            if self._tiles[first] != self._tiles[second]:
                x, y = self._centre(second, offset=False)
                width, height = self.across.pitch, self.down.pitch
                line = f"v{height:g}" if first.row == second.row else f"h{width:g}"
                path += f"M{_spelled((x - width / 2, y - height / 2))}{line}"
        return path

    def waves(self) -> list[Label]:
        """A number on each tile that belongs to one wave, if there are several waves."""
        members = defaultdict(list)
        for dot, tile in self._tiles.items():
            members[tile].append(dot)
        waves = {}
        for tile, dots in members.items():
            wave, *others = {self._moments[dot].wave for dot in dots}
            if wave is not None and not others:
                waves[tile] = wave
        order = sorted(set(waves.values()))
        if len(order) < 2:
            return []
        return [
            Label(*self._label_spot(members[tile]), str(order.index(wave) + 1))
            for tile, wave in waves.items()
            if len(members[tile]) >= (12 if self.far else 1)
        ]

    def curves(self, *, flow: bool) -> list[Curve]:
        """Short arrows everywhere, and the long ones that end in the middle."""
        spans = {arrow: _span(arrow) for arrow in self._arrows}
        long = [arrow for arrow, span in spans.items() if span > _SHORT]
        middle = self.across.length * 0.7, self.down.length * 0.7
        focus = min(
            (a.sink for a in long), key=lambda d: math.dist(self._centre(d), middle), default=None
        )
        shown = [arrow for arrow, span in spans.items() if span <= _SHORT]
        shown += [arrow for arrow in long if arrow.sink == focus][:_MOST_LONG_ARROWS]
        return [self._curve(a.source, a.sink, 4.5) for a in shown if a.flow == flow]

    def witness(self) -> tuple[Point, Point, Curve | None] | None:
        if self._witness is None:
            return None
        source, sink = self._witness
        curve = None if source == sink else self._curve(source, sink, 9, clearance=4)
        return self._centre(source), self._centre(sink), curve

    def _centre(self, dot: Dot, *, offset: bool = True) -> Point:
        x = self.across.middle(dot.column)
        if self.stacked:
            return round(x, 1), self.down.middle(dot.layer)
        # Statements that share a cell lie along its diagonal, in the order of the source.
        layers = self._part.layers
        order = sorted(range(len(layers)), key=lambda n: layers[n].statement.place.line)
        shift = (order.index(dot.layer) - (len(layers) - 1) / 2) * offset / (len(layers) + 0.5)
        shift *= self.across.pitch
        return round(x + shift, 1), round(self.down.middle(dot.row) + shift, 1)

    def _label_spot(self, dots: list[Dot]) -> Point:
        centres = [self._centre(dot, offset=False) for dot in dots]
        x, y = mean(x for x, _ in centres), mean(y for _, y in centres)
        if not self.far:
            # The upper right corner of a cell is free of dots.
            x, y = min(centres, key=lambda centre: math.dist(centre, (x, y)))
            x, y = x + 0.3 * self.across.pitch, y - 0.3 * self.down.pitch
        return round(x, 1), round(y, 1)

    def _curve(self, source: Dot, sink: Dot, head: float, clearance: float = 1) -> Curve:
        start, end = (complex(*self._centre(dot)) for dot in (source, sink))
        # One that would run through other dots is bent around them.
        bend = 0.2 if _span(Arrow(source, sink, True)) > 1 else 0
        control = (start + end) / 2 - 1j * bend * (end - start)
        leaving, arriving = ((b - a) / abs(b - a) for a, b in pairwise((start, control, end)))
        gap = min(self.radius + clearance, abs(end - start) / 3)
        start, tip = start + gap * leaving, end - gap * arriving
        base, wing = tip - head * arriving, 0.45j * head * arriving
        start_, control_, base_, tip_, left, right = (
            _spelled((z.real, z.imag))
            for z in (start, control, base, tip, base + wing, base - wing)
        )
        return Curve(
            f"M{start_}{f'Q{control_} ' if bend else 'L'}{base_}", f"M{tip_}L{left} {right}z"
        )

    def _neighbours(self, dots: dict[Dot, tuple[int, ...]]) -> Iterator[tuple[Dot, Dot]]:
        below, beside = (dict(pairwise(axis)) for axis in (self._part.rows, self._part.columns))
        for dot in dots:
            lower = dot._replace(row=below[dot.row]) if dot.row in below else None
            right = dot._replace(column=beside[dot.column]) if dot.column in beside else None
            yield from ((dot, other) for other in (lower, right) if other and other in dots)

    def _drawn_tiles(self) -> dict[Dot, tuple[int, ...]]:
        """For each of the lead's instances, its positions in the tile loops that can be seen."""
        tiles = {dot: moment.tile for dot, moment in self._moments.items() if dot.layer == 0}
        pairs = list(self._neighbours(dict.fromkeys(tiles, ())))
        loops = list(dict.fromkeys(name for tile in tiles.values() for name in tile))

        def is_coarse(loop: str) -> bool:
            borders = sum(tiles[a].get(loop) != tiles[b].get(loop) for a, b in pairs)
            return borders <= _FINEST * len(pairs)

        seen = [loop for loop in loops if not self.far or is_coarse(loop)]
        return {dot: tuple(tile.get(loop, 0) for loop in seen) for dot, tile in tiles.items()}


def _span(arrow: Arrow) -> int:
    ends = zip(arrow.source[1:], arrow.sink[1:], strict=True)
    return max((abs(a - b) for a, b in ends if a is not None and b is not None), default=0)


def _spelled(point: Point) -> str:
    return " ".join(f"{round(each, 1):g}" for each in point)


def _colour(share: float) -> str:
    channels = zip(*(bytes.fromhex(stop[1:]) for stop in RAMP), strict=True)
    stops = np.linspace(0, 1, len(RAMP))
    # Few enough shades that a far view needs few paths.
    return "#" + bytes(round(np.interp(round(share, 2), stops, c)) for c in channels).hex()
