"""The ways to a proof that suit what our own steps make, the cheapest first."""

from contextlib import suppress

from loopwright.ir.types import FpMode
from loopwright.prover.check.doubts import Doubt, ValidCalls
from loopwright.prover.check.safety import check_demands, unsettled_accesses
from loopwright.prover.check.verdict import Pair
from loopwright.prover.guess.hulls import Hulls
from loopwright.prover.guess.sources import guess_sources
from loopwright.prover.guess.unbuffered import unbuffered
from loopwright.prover.output.mirrors import without_mirrors, without_temporaries
from loopwright.prover.routine import Routine


def require_equal(old: Routine, new: Routine, fp: FpMode) -> ValidCalls:
    """In the calls that it gives. It raises a `Doubt` if that is not proved."""
    pair = Pair(old, new, fp, headroom=1)
    if _keeps_statements(pair):
        return pair.calls
    if (plain := without_mirrors(new)) is not None:
        # Only what is stored is the same in the two, so the rest is checked of the text's own.
        check_demands(old, new, pair.calls, 1)
        pair.check_races()
        if not any(True for _ in unsettled_accesses(old, new, pair.calls, new.actions)):
            return require_equal(without_temporaries(old), plain, fp)
    try:
        _by_values(pair, {})
    except Doubt:
        if not pair.reductions():
            raise
        _with_reordering(pair)
    return pair.calls


def _keeps_statements(pair: Pair) -> bool:
    with suppress(Doubt):
        if (sources := guess_sources(pair.old, pair.new, pair.calls, pair.fp)) is not None:
            pair.prove_by_order(sources)
            return True
    return False


def _by_values(pair: Pair, sums: dict[str, str]) -> None:
    pair.prove_by_values(Hulls(pair.old_flows, pair.new_flows, sums), sums)


def _with_reordering(pair: Pair) -> None:
    if (between := unbuffered(pair.new_flows)) is None:
        _by_values(pair, pair.reductions())
        return
    first, second = Pair(pair.old, between, pair.fp, 1), Pair(between, pair.new, pair.fp, 1)
    first.calls = second.calls = pair.calls
    # It is no original, in which any value would do for one that was never stored.
    between.stale = set(between.arrays)
    _by_values(second, {})
    between.stale = pair.new.stale
    if not _keeps_statements(first):
        _by_values(first, first.reductions())
