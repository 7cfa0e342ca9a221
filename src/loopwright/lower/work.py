"""Rough bounds on loops, for deciding about threads, sharing out triangles and prefetching."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import permutations

from loopwright.ir.affine import (
    Affine,
    Choice,
    Extremum,
    Floor,
    Mod,
    divisions_in,
    maximum,
    minimum,
)
from loopwright.ir.code import Code, For, Gemm, Item, While, bodies
from loopwright.ir.expr import Call, Cast, Const, Expr, Index
from loopwright.ir.printer import format_affine
from loopwright.ir.types import f64
from loopwright.lower.bands import integers_defined

_UNKNOWN_TRIPS = 100
# Sparse rows and iterations that converge are mostly short.
TRIPS_FROM_DATA = 32


def most_trips(loop: For) -> int | None:
    """A constant that the trips of a loop with a step of one seldom exceed, if one shows."""
    spans = (end - start for start in _cases(loop.start) for end in _cases(loop.last))
    return min((max(span.constant + 1, 0) for span in spans if span.is_constant), default=None)


def trip_counts(loop: For) -> list[Affine]:
    """Bounds on the trips of each loop on the way to the busiest statement, known before the
    first one starts."""
    return _untiled(_trip_counts(loop, (), integers_defined(loop.body)))


def _untiled(counts: list[Affine]) -> list[Affine]:
    """With `n // 64 + 1` tiles of `min(63, n) + 1` points as `n + 1`, which is also nearer."""
    for (at, tiles), (inner, points) in permutations(enumerate(counts), 2):
        if (whole := _tiled_length(tiles - 1, points - 1)) is not None:
            return _untiled([*(e for n, e in enumerate(counts) if n not in (at, inner)), whole])
    return counts


def _tiled_length(last_tile: Affine, last_point: Affine) -> Affine | None:
    """The loop that was tiled may lie in a larger tile itself."""
    match sorted(_cases(last_point), key=lambda each: bool(each.terms)):
        case [Affine((), most), last] if most >= 0:
            clipped = (each.value for each in divisions_in(last_tile) if last in _cases(each.value))
            return next((e + 1 for e in (last, *clipped) if e // (most + 1) == last_tile), None)
    return None


def product(known: int, others: Sequence[Affine]) -> Expr:
    """In floating point, since integers might overflow."""
    factors: list[Expr] = [Const(known, f64)] * (known > 1 or not others)
    factors += (Cast(Index(each), f64) for each in others)
    return reduce(lambda *pair: Call("mul", pair, f64), factors)


def own_trips(loop: For, around: Sequence[For]) -> Affine | None:
    """A simple bound on its trips in all iterations `around` it, if there is one."""
    return next(
        (span // abs(loop.step) + 1 for span in _spans(loop, [_simple(e) for e in around])), None
    )


def _spans(loop: For, around: Sequence[For]) -> list[Affine]:
    """Bounds on the distance between its ends, the simplest first. But a window that is clipped to
    an image is mostly as long as its own size says, so the sizes of outer loops come last."""
    rising = ascending(loop)
    gaps = (end - start for start in _cases(rising.start) for end in _cases(rising.last))
    spans = (outer_bound(each, around, 1) for each in gaps)
    sizes = [(each.last - each.start).names for each in around]

    def rank(span: Affine) -> tuple[int, int]:
        first = next((n for n, each in enumerate(sizes) if each & span.names), len(sizes))
        return -first, _length(span)

    return sorted((span for span in spans if span is not None), key=rank)


def _simple(loop: For) -> For:
    """Ascending, between the simplest of its bounds."""
    rising = ascending(loop)
    return For.over(
        loop.iterator, shortest(_cases(rising.start)), shortest(_cases(rising.last)), 1, ()
    )


def _trip_counts(loop: For | While, around: tuple[For, ...], unknown: set[str]) -> list[Affine]:
    trips = Affine((), TRIPS_FROM_DATA)
    if isinstance(loop, For):
        bounds = _spans(loop, around)
        known = [each for each in bounds if unknown.isdisjoint(each.names)]
        # Of a tile's side and the extent that clips it, the smaller counts.
        sizes = [each for each in known if each.terms][: 1 if around else None]
        if kept := [each for each in known if each.is_constant] + sizes:
            trips = minimum(*kept) // abs(loop.step) + 1
        elif not bounds:
            trips = Affine((), _UNKNOWN_TRIPS)
        around += (_simple(loop),)
    inside = (_trip_counts(inner, around, unknown) for inner in _outermost(loop.body))
    return [trips, *max(inside, key=_bulk, default=[])]


def shortest(values: Iterable[Affine]) -> Affine:
    return min(values, key=_length)


def _length(value: Affine) -> int:
    return len(format_affine(value))


def _cases(bound: Affine) -> list[Affine]:
    for atom, weight in bound.terms:
        if isinstance(atom, Extremum | Choice):
            rest = bound - Affine(((atom, weight),))
            values = atom.values if isinstance(atom, Extremum) else (atom.then, atom.otherwise)
            return [case for value in values for case in _cases(rest + value * weight)][:4]
    return [bound]


def _bulk(counts: list[Affine]) -> tuple[int, int, int]:
    """For comparing nests, with a guess for what is not known. Of two alike, the one that is
    longer at small sizes counts, since the other may then be empty."""
    product = 1
    for count in counts:
        product *= min(
            (case.constant for case in _cases(count) if case.is_constant), default=_UNKNOWN_TRIPS
        )
    small = sum(count.evaluate(dict.fromkeys(count.names, 1)) for count in counts)
    return product, len(counts), small


def _outermost(code: Code) -> list[For | While]:
    found: list[For | While] = []
    for item in code:
        if isinstance(item, For | While):
            found.append(item)
        elif not isinstance(item, Gemm):
            found += (loop for body in bodies(item) for loop in _outermost(body))
    return found


def placed(code: Code, around: tuple[For, ...] = ()) -> Iterator[tuple[Item, tuple[For, ...]]]:
    """Each item, with the `ascending` heads of the loops round it."""
    for item in code:
        yield item, around
        inside = (*around, ascending(item)) if isinstance(item, For) else around
        for body in bodies(item):
            yield from placed(body, inside)


def ascending(loop: For) -> For:
    """The head of a loop over the same values, as `outer_bound` needs it."""
    ends = (loop.start, loop.last) if loop.step > 0 else (loop.last, loop.start)
    return For.over(loop.iterator, *ends, abs(loop.step), ())


def outer_bound(value: Affine, around: Sequence[For], side: int) -> Affine | None:
    """A bound on `value` over all iterations of ascending loops: from above if `side` is 1."""
    bound: Affine | None = value
    for loop in reversed(around):
        bound = None if bound is None else _bound(bound, loop, side)
    return bound


def _bound(value: Affine, loop: For, side: int) -> Affine | None:
    total = Affine((), value.constant)
    for atom, weight in value.terms:
        towards, term = side * (1 if weight > 0 else -1), Affine(((atom, 1),))
        if atom == loop.iterator:
            term = loop.last if towards > 0 else loop.start
        elif isinstance(atom, Mod) and loop.iterator in term.names:
            term = Affine((), atom.divisor - 1 if towards > 0 else 0)
        elif loop.iterator in term.names:
            if not isinstance(atom, Floor | Extremum):
                return None
            values = atom.values if isinstance(atom, Extremum) else (atom.value,)
            parts = [part for each in values if (part := _bound(each, loop, towards)) is not None]
            if len(parts) < len(values):
                return None
            if isinstance(atom, Floor):
                term = parts[0] // atom.divisor
            else:
                term = (minimum if atom.op == "min" else maximum)(*parts)
        total += term * weight
    return total
