"""A quick search for what would make a refused step legal. All that it offers has been checked."""

from collections.abc import Callable, Iterator
from itertools import combinations, islice

from loopwright.ir.errors import NotApplicable, Repair, ScheduleError
from loopwright.ir.types import FpMode
from loopwright.schedule.draft import Draft, Site
from loopwright.schedule.log import StepCall, call_of, strings_in
from loopwright.schedule.steps.fuse import fuse
from loopwright.schedule.steps.iterator import reverse, shift, skew
from loopwright.schedule.steps.marks import parallelize, vectorize
from loopwright.schedule.steps.reorder import reorder

_MOST_ATTEMPTS = 24
_LONGEST_SHIFT = 8


# Applies some steps under an `fp` to the schedule that refused, and raises if one is refused.
Attempt = Callable[[FpMode, tuple[StepCall, ...]], None]


def find_repair(draft: Draft, refused: StepCall, attempt: Attempt) -> Repair | None:
    candidates: list[tuple[FpMode, tuple[StepCall, ...]]] = [("fast", ())] * (draft.fp != "fast")
    candidates += ((draft.fp, steps) for steps in islice(_preludes(draft, refused), _MOST_ATTEMPTS))
    for fp, steps in candidates:
        try:
            attempt(fp, (*steps, refused))
        except ScheduleError:
            continue
        return Repair(tuple(map(str, steps)), None if fp == draft.fp else fp)
    return None


def _preludes(draft: Draft, refused: StepCall) -> Iterator[tuple[StepCall, ...]]:
    """Steps to take first, the likeliest and the mildest first. None renames a loop."""
    named = _loops_named(draft, refused)
    if refused.function is fuse and len(named) == 2:
        (_, first), (second, _) = named.items()
        for by in range(1, _LONGEST_SHIFT + 1):
            yield (call_of(shift, second, by * first.sign),)
        yield from ((call_of(reverse, name),) for name in named)
    elif refused.function in (parallelize, vectorize) and named:
        yield from _wavefronts(draft, *next(iter(named.items())))
    elif refused.function is not reverse:
        nest = sorted(named, key=lambda name: named[name].depth)
        pairs = [(o, i) for o, i in combinations(nest, 2) if named[o].encloses(named[i].address)]
        for factor in (1, 2, 3, 4):
            skews = [_skew(named, outer, inner, factor) for outer, inner in pairs]
            yield from ((skew,) for skew in skews)
            if len(skews) > 1:
                yield tuple(skews[: len(nest) - 1])
                yield tuple(skews)
            if factor == 1:
                yield from ((call_of(reverse, inner),) for inner in nest[1:] if pairs)


def _wavefronts(draft: Draft, name: str, site: Site) -> Iterator[tuple[StepCall, ...]]:
    """Let a loop inside this one carry its dependences instead."""
    inner = next((child for child in site.children() if not child.loop.is_grouping), None)
    if inner is not None and len(draft.nodes(other := inner.loop.name)) == 1:
        outwards = call_of(reorder, other, name)
        yield (outwards,)
        for factor in (1, 2, 3):
            yield _skew({name: site, other: inner}, name, other, factor), outwards


def _skew(sites: dict[str, Site], outer: str, inner: str, factor: int) -> StepCall:
    return call_of(skew, inner, outer, factor * sites[outer].sign * sites[inner].sign)


def _loops_named(draft: Draft, call: StepCall) -> dict[str, Site]:
    found = {}
    for name in strings_in(call.args):
        try:
            found[name] = draft.sites(name)[0]
        except NotApplicable:
            continue
    return found
