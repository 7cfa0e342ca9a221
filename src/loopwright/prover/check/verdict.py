"""The two ways to a proof. Each returns only if the rewrite is equal to the original."""

from collections.abc import Mapping

from loopwright.ir.types import FpMode
from loopwright.poly.usage import reorderable_op
from loopwright.prover.check.doubts import Doubt, Gap, ValidCalls
from loopwright.prover.check.flows import Flows
from loopwright.prover.check.hazards import check_hazards
from loopwright.prover.check.order import Sources, check_order, useful
from loopwright.prover.check.races import check_races
from loopwright.prover.check.safety import check_demands, unsettled_accesses, valid_calls
from loopwright.prover.check.values import Adviser, Equalities
from loopwright.prover.routine import Routine


class Pair:
    """An original and a rewrite. Making one, and each proof, may raise a `Doubt`."""

    def __init__(self, old: Routine, new: Routine, fp: FpMode, headroom: int) -> None:
        self.old, self.new, self.fp, self._headroom = old, new, fp, headroom
        self.calls: ValidCalls = valid_calls(old, new)
        self.old_flows, self.new_flows = Flows(old, fp), Flows(new, fp)
        self._is_race_free = False

    def prove_by_order(self, sources: Sources) -> None:
        check_demands(self.old, self.new, self.calls, self._headroom)
        if len(useful(self.new)) != len(self.new.actions):
            # What is computed and dropped stands for nothing in the original.
            raise Doubt(Gap.OTHER_STATEMENT, self.calls.sizes)
        cleared = check_order(self.old, self.new, sources, self.calls, self.fp)
        check_races(self.new, self.calls, cleared)

    def prove_by_values(self, adviser: Adviser, sums: Mapping[str, str]) -> None:
        assert sums.items() <= self.reductions().items()
        check_demands(self.old, self.new, self.calls, self._headroom)
        self.check_races()
        unsettled = list(unsettled_accesses(self.old, self.new, self.calls, self.new.actions))
        values = Equalities(self.old_flows, self.new_flows, self.calls, self.fp, adviser, sums)
        values.check_results()
        check_hazards(values, unsettled)

    def check_races(self) -> None:
        if not self._is_race_free:
            check_races(self.new, self.calls)
        self._is_race_free = True

    def reductions(self) -> dict[str, str]:
        """The original's arrays whose updates by one operator may be taken in any order."""
        found = {}
        for name, writers in self.old.writers.items():
            statements = list(map(self.old_flows.statement, writers))
            for op in sorted({each.update.op for each in statements if each.update}):
                own = (each for each in statements if each.update and each.update.op == op)
                # Not one that only has no ties, as a tree of maxima may lose a NaN.
                if all(
                    reorderable_op(each, self.fp)
                    and (self.fp == "fast" or each.reorders or not each.has_no_ties)
                    for each in own
                ):
                    found[name] = op
        return found
