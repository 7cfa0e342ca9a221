"""The ways to a proof, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from loopwright.ir.errors import UnprovenSchedule
from loopwright.poly.budget import OutOfBudget
from loopwright.poly.spaces import affordable
from loopwright.prover.check.doubts import Doubt, Gap
from loopwright.prover.check.verdict import Pair
from loopwright.prover.guess.advice import Lookahead
from loopwright.prover.guess.sources import guess_sources

# In isl's operations, for each stage. That is ten or twenty seconds.
WORK = 20_000_000
_MOST_SUMS_ALONE = 3
_OF_VALUES = (Gap.OTHER_VALUE, Gap.UNORDERED, Gap.OTHER_TERMS, Gap.UNINITIALISED)

Setback: TypeAlias = Doubt | UnprovenSchedule


def attempts(pair: Pair) -> Iterator[Setback | None]:
    """How each fails. None is for one that succeeds, and is the last."""
    sources = None
    try:
        with affordable(WORK):
            sources = guess_sources(pair.old, pair.new, pair.calls, pair.fp)
            if sources is not None:
                pair.prove_by_order(sources)
    except (Doubt, UnprovenSchedule) as setback:
        yield setback
        # Dataflow through the same loops would cost more still.
        if isinstance(setback, OutOfBudget) and sources is not None:
            return
    else:
        if sources is not None:
            yield None
            return
    yield from _by_values(pair)


def _by_values(pair: Pair) -> Iterator[Setback | None]:
    """First with every update in its order; then with all reductions in none, and each alone."""
    reductions, setbacks = pair.reductions(), list[Setback]()
    alone = [{name: op} for name, op in reductions.items()][:_MOST_SUMS_ALONE]
    for sums in [{}, *[reductions] * (len(reductions) > 1), *alone]:
        try:
            with affordable(WORK):
                pair.prove_by_values(Lookahead(pair.old_flows, pair.new_flows, sums), sums)
        except (Doubt, UnprovenSchedule) as setback:
            setbacks.append(setback)
            if not isinstance(setback, Doubt) or setback.gap not in _OF_VALUES:
                break
        else:
            yield None
            return
    yield from setbacks[:2]
