"""The base of the built-in rules, which share one planner and so can work on one kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from loopwright.auto.config import Config
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rule import Outcome, ScheduleRule
from loopwright.frontend.kernel import Kernel
from loopwright.ir.process import deep
from loopwright.ir.target import Target
from loopwright.poly.budget import job
from loopwright.schedule.schedule import Schedule


class BuiltinRule(ScheduleRule):
    """A rule that rewrites the nests that it fits, and leaves the others to other rules."""

    # Whether it is offered the nests in which the data end a loop.
    takes_control = False
    # Whether `prepare` also has work inside a loop, where a long one is cut into windows.
    prepares_inside = False

    def prepare(self, planner: Planner) -> bool:
        """Rewrite the program as a whole, before any loop is visited."""
        return False

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        """Schedule the nest, visiting what it leaves undone inside. False undoes every step."""
        return False

    def apply(self, kernel: Kernel, target: Target, tunable: bool) -> Outcome:
        found = planned(Schedule(kernel, target=target), [self])
        first = next(found)
        return None if not first.log else [first, *found] if tunable else first

    def apply_config(self, kernel: Kernel, config: Mapping[str, Any]) -> Schedule | None:
        schedule = next(planned(Schedule(kernel), [self], Config(**config)))
        return schedule if schedule.log else None


def planned(
    start: Schedule,
    rules: Sequence[BuiltinRule],
    config: Config | None = None,
    simple: Sequence[BuiltinRule] = (),
) -> Iterator[Schedule]:
    """The rules' schedule, and then the others that nearby configurations give."""
    config = config or Config()
    first = _run(Planner(start.fork(), rules, config, simple), afresh=True)
    yield first.schedule
    seen = {first.schedule.log}
    for other in config.neighbours(first.consulted):
        schedule = _run(Planner(start.fork(), rules, other, simple), afresh=False).schedule
        if schedule.log not in seen:
            seen.add(schedule.log)
            yield schedule


@deep
def _run(planner: Planner, *, afresh: bool) -> Planner:
    with job(afresh=afresh):
        planner.run()
    ordered = sorted(planner.notes, key=lambda note: note[0])
    planner.schedule._notes = tuple({text: None for _, text in ordered})
    return planner
