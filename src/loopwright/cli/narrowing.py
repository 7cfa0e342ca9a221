"""A nest that gains nothing leaves its region, and so stays as it was written."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from loopwright.auto.optimize import optimize
from loopwright.cli.files import FileSpec
from loopwright.emit.region import changed_nests
from loopwright.frontend.c.kernel import CKernel, read_file, region_of
from loopwright.ir.errors import Place
from loopwright.ir.region import TITLED, Region
from loopwright.schedule.schedule import Schedule

# A longer plan would take seconds to make again.
_MOST_STEPS = 60


def with_regions(schedules: Sequence[Schedule]) -> list[tuple[Region, Schedule]]:
    return [(region_of(e.kernel), e) for e in schedules if isinstance(e.kernel, CKernel)]


def narrowed(
    schedules: list[Schedule],
    file: str,
    include: list[str] | None,
    define: list[str] | None,
    command: Sequence[str] | None = None,
) -> list[Schedule]:
    """Those of the smaller regions, if the optimiser does all to them that it did before."""
    path, function, line = FileSpec.of(file)
    is_dear = any(len(each.log) > _MOST_STEPS for each in schedules)
    if line is not None or is_dear or not (kept := _unchanged(schedules)):
        return schedules
    found = read_file(path, function, include or (), define or (), command=command, kept=kept)
    fp, target = schedules[0].fp, schedules[0].target
    narrower = [optimize(kernel, fp=fp, target=target) for kernel in found.kernels]
    return narrower if _steps(narrower) >= _steps(schedules) else schedules


def _unchanged(schedules: list[Schedule]) -> set[Place]:
    # The user's team, and a block of an earlier run, are replaced whole or not at all.
    found = (
        changed_nests(region, each._program)
        for region, each in with_regions(schedules)
        if not (region.teams or TITLED.search(region.text))
    )
    return {place for each in found if any(each.values()) for place in each if not each[place]}


def _steps(schedules: list[Schedule]) -> Counter[str]:
    """Those of the full versions."""
    backwards = ([call.step for call in each.log][::-1] for each in schedules)
    found = Counter(step for each in backwards for step in takewhile("version".__ne__, each))
    # A temporary that a smaller region shares with the code round it stays.
    del found["inline"]
    return found
