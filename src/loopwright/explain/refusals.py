"""From a violation to the error that the user gets."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopwright.explain.control import exits_of, loop_reason
from loopwright.explain.defects import defect_refusal
from loopwright.explain.values import changed_value_refusal
from loopwright.explain.witness import CHANGES_RESULT, conflict_case, refusal
from loopwright.ir.errors import ScheduleError, UnprovenSchedule
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.verify.violations import CarriedConflict, ChangedValue, Defect


@contextmanager
def explained(source: Program, fp: FpMode) -> Iterator[None]:
    """Raise a ScheduleError in place of a violation, in terms of the user's `source`."""
    try:
        yield
    except Defect as defect:
        raise defect_refusal(defect, source) from None
    except CarriedConflict as race:
        raise (_claim_refusal if race.is_claim else _race_refusal)(race, source) from None
    except ChangedValue as change:
        raise changed_value_refusal(change, source, fp) from None


def _race_refusal(race: CarriedConflict, source: Program) -> ScheduleError:
    kind = "threads" if race.loop.threads else "SIMD lanes"
    moral = f'Different iterations of "{race.loop.name}" do this, and {kind} keep no order.'
    return _shown(race, source, CHANGES_RESULT, moral)


def _claim_refusal(race: CarriedConflict, source: Program) -> ScheduleError:
    loop = race.loop
    moral = "Different iterations of the loop do this, so their order matters."
    error = _shown(race, source, f'"{loop.name}" is not a {loop.axis} axis', moral)
    if isinstance(error, UnprovenSchedule):
        error.message = f'"{loop.name}" cannot be proved a {loop.axis} axis: {error.message}'
    error.place = loop.place or error.place
    return error


def _shown(race: CarriedConflict, source: Program, headline: str, moral: str) -> ScheduleError:
    if exits := exits_of(race.program, race.loop):
        message = f"{loop_reason(race.program, race.loop)}, and later iterations must then not run"
        return UnprovenSchedule(message, exits[0].place)
    case = conflict_case(race.conflicts, race.program, race.fp)
    assert case is not None
    return refusal(case, source, headline, moral)
