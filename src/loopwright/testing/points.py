"""The integer points of a condition, found by narrowing intervals and bisecting them.

This is deliberately naive. It is the second opinion on everything that isl computes.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from loopwright.ir.affine import (
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Junction,
    Mod,
    affine,
    all_of,
    any_of,
)
from loopwright.testing.shadows import shadow

Interval = tuple[int, int]
Box = dict[str, Interval]
Point = tuple[int, ...]

_EVERYTHING = (-(2**65), 2**65)
_UNBOUNDED = 2**32
# Narrowing may creep along by one a round, so it is cut short. Bisection finishes the job.
_ROUNDS = 4
_NARROW = 32


def points(
    names: tuple[str, ...], condition: Condition, sizes: Mapping[str, int]
) -> Iterator[Point]:
    """Each value of `names` that meets `condition`, in no particular order."""
    box = bounding_box(names, condition, sizes)
    return iter(()) if box is None else _search(box, _at(condition, sizes))


def bounding_box(
    names: tuple[str, ...], condition: Condition, sizes: Mapping[str, int]
) -> Box | None:
    """Intervals that hold every point, perhaps with room to spare. None if there is no point."""
    return _box(names, _at(condition, sizes), names)


def interval_of(
    value: Affine, names: tuple[str, ...], condition: Condition, sizes: Mapping[str, int]
) -> Interval | None:
    """One that holds `value` at every point, if there may be any."""
    value = value.substitute({name: affine(sizes[name]) for name in value.names & sizes.keys()})
    box = _box(names, _at(condition, sizes), tuple(sorted(value.names)))
    return None if box is None else value_range(value, box)


@lru_cache(maxsize=1024)
def _box(names: tuple[str, ...], condition: Condition, wanted: tuple[str, ...]) -> Box | None:
    box = _narrowed(dict.fromkeys(names, _EVERYTHING), condition)
    for name in wanted:
        if box is not None and box[name][1] - box[name][0] > _UNBOUNDED:
            cases = any_of(all_of(row >= 0 for row in rows) for rows in shadow(name, condition))
            box = _narrowed(box, cases & condition)
    return box


def value_range(value: Affine, box: Box) -> Interval:
    """An interval that holds `value` throughout `box`."""
    low = high = value.constant
    for atom, weight in value.terms:
        least, most = _scaled(_atom_range(atom, box), weight)
        low, high = low + least, high + most
    return low, high


def _at(condition: Condition, sizes: Mapping[str, int]) -> Condition:
    return condition.substitute({name: affine(value) for name, value in sizes.items()})


def _search(wide: Box, condition: Condition) -> Iterator[Point]:
    box = _narrowed(wide, condition)
    if box is None:
        return
    widths = {name: high - low for name, (low, high) in box.items() if high > low}
    values = {name: low for name, (low, _) in box.items()}
    if not widths:
        if condition.evaluate(values):
            yield tuple(values.values())
        return
    name = min(widths, key=widths.__getitem__)
    low, high = box[name]
    if high - low > _NARROW:
        middle = (low + high) // 2
        yield from _search(box | {name: (low, middle)}, condition)
        yield from _search(box | {name: (middle + 1, high)}, condition)
        return
    for value in range(low, high + 1):
        values[name] = value
        if len(widths) > 1:
            yield from _search(box | {name: (value, value)}, condition)
        elif condition.evaluate(values):
            yield tuple(values.values())


def _narrowed(box: Box, condition: Condition) -> Box | None:
    for _ in range(_ROUNDS + len(box)):
        before, box = box, dict(box)
        if not _narrow(box, condition):
            return None
        if box == before:
            break
    return box


def _narrow(box: Box, condition: Condition) -> bool:
    """Shrink `box` without losing a point. False if it is certain to hold none."""
    match condition:
        case Constraint(value, op):
            return _at_least(box, value, 0) and (op == ">=" or _at_least(box, -value, 0))
        case Junction("and", parts):
            return all(_narrow(box, part) for part in parts)
    options = [(dict(box), part) for part in condition.parts]
    possible = [option for option, part in options if _narrow(option, part)]
    if possible:
        box.update({name: _hull([option[name] for option in possible]) for name in box})
    return bool(possible)


def _at_least(box: Box, value: Affine, bound: int) -> bool:
    """Narrow to `value >= bound`: no term can fall short of its best by more than the slack."""
    best = [_scaled(_atom_range(atom, box), weight)[1] for atom, weight in value.terms]
    slack = value.constant + sum(best) - bound
    return slack >= 0 and all(
        _atom_at_least(box, atom, 1 if weight > 0 else -1, -((slack - most) // abs(weight)))
        for (atom, weight), most in zip(value.terms, best, strict=True)
    )


def _atom_at_least(box: Box, atom: Atom, sign: int, bound: int) -> bool:
    """Narrow to `sign * atom >= bound`."""
    match atom:
        case str():
            low, high = box[atom]
            low, high = (max(low, bound), high) if sign > 0 else (low, min(high, -bound))
            box[atom] = low, high
            return low <= high
        case Floor(value, divisor):
            return _at_least(box, value * sign, bound * divisor - (sign < 0) * (divisor - 1))
        case Extremum(op, values) if (op == "min") == (sign > 0):
            return all(_at_least(box, value * sign, bound) for value in values)
        case Extremum(_, values):
            return _narrow(box, Junction("or", tuple(value * sign >= bound for value in values)))
        case Choice(test, then, otherwise):
            either = test & (then * sign >= bound) | ~test & (otherwise * sign >= bound)
            return _narrow(box, either)
    return True


def _atom_range(atom: Atom, box: Box) -> Interval:
    match atom:
        case str():
            return box[atom]
        case Floor(value, divisor):
            low, high = value_range(value, box)
            return low // divisor, high // divisor
        case Mod(value, divisor):
            low, high = value_range(value, box)
            wraps = low // divisor != high // divisor
            return (0, divisor - 1) if wraps else (low % divisor, high % divisor)
        case Extremum(op, values):
            pick = min if op == "min" else max
            lows, highs = zip(*(value_range(value, box) for value in values), strict=True)
            return pick(lows), pick(highs)
        case Choice(test, then, otherwise):
            arms = [(then, test), (otherwise, ~test)]
            taken = [arm for arm, when in arms if _narrow(dict(box), when)] or [then]
            return _hull([value_range(arm, box) for arm in taken])


def _scaled(interval: Interval, weight: int) -> Interval:
    low, high = interval
    return (low * weight, high * weight) if weight > 0 else (high * weight, low * weight)


def _hull(intervals: list[Interval]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)
