"""`loopwright check`: a verdict on each step of a script."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from loopwright.cli.files import kernels_in, only, read_script, require_own_file, write_report
from loopwright.cli.options import Define, File, Fp, Include, Report
from loopwright.cli.status import Status, status_of
from loopwright.ir.errors import ScheduleError
from loopwright.schedule.history import Attempt, story
from loopwright.schedule.log import StepCall
from loopwright.schedule.schedule import Schedule
from loopwright.schedule.script import Line, run_script

SCHEMA_VERSION = 1

_VERDICTS = {
    Status.SUCCESS: "accepted",
    Status.WRONG: "illegal",
    Status.BAD_INPUT: "not_applicable",
    Status.UNPROVEN: "unproven",
}


def check(
    file: File,
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="The steps, one a line.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdicts as JSON.")] = False,
    report: Report = None,
    fp: Fp = "strict",
    include: Include = None,
    define: Define = None,
) -> None:
    """Give a verdict on each step of a script."""
    require_own_file(report, file, script)
    kernel = only(kernels_in(file, include, define, as_one=True), "a script is for one kernel")
    status, steps, attempts = Status.SUCCESS, [], []
    schedule = Schedule(kernel, fp=fp)
    for line, attempt in _outcomes(schedule, read_script(script)):
        attempts.append(attempt)
        schedule, error = attempt.schedule, attempt.refusal
        own = Status.SUCCESS if error is None else status_of(error)
        status = status or own
        steps.append(_described(line, _VERDICTS[own], error))
        if not as_json:
            typer.echo(
                f"{script}:{line.place.line}: {_VERDICTS[own].replace('_', ' ')}: {line.text}"
            )
            if error is not None:
                typer.echo(textwrap.indent(str(error), "    "))
    if report is not None:
        write_report(report, [story(schedule, attempts)])
    if as_json:
        answer = {"version": SCHEMA_VERSION, "verdict": _VERDICTS[status], "steps": steps}
        typer.echo(json.dumps(answer, indent=2))
    raise typer.Exit(status)


def _outcomes(fresh: Schedule, lines: list[Line]) -> Iterator[tuple[Line, Attempt]]:
    """After a refusal, the script goes on as if that line were not there."""
    accepted: list[Line] = []
    remaining = list(lines)
    calls: list[StepCall] = []

    def apply(call: StepCall) -> Any:
        calls.append(call)
        return schedule._call(call)

    while remaining:
        schedule = fresh.fork()
        try:
            for number, line in enumerate(run_script([*accepted, *remaining], apply)):
                if number == len(accepted):
                    accepted.append(remaining.pop(0))
                    yield line, Attempt(line.text, schedule.fork())
        except ScheduleError as error:
            line = remaining.pop(0)
            yield line, Attempt(line.text, schedule, error, calls[-1] if error.witness else None)


def _described(line: Line, verdict: str, error: ScheduleError | None) -> dict[str, Any]:
    return {
        "line": line.place.line,
        "step": line.text,
        "verdict": verdict,
        "message": error and error.message,
        "place": asdict(error.place) if error and error.place else None,
        "witness": asdict(error.witness) if error and error.witness else None,
        "repair": asdict(error.repair) if error and error.repair else None,
    }
