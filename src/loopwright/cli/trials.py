"""`loopwright test` and `bench`, which run what they compile."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from loopwright.auto.scaling import scaling_report
from loopwright.cli.commands import scheduled, sizes_in
from loopwright.cli.files import kernels_in
from loopwright.cli.narrowing import narrowed
from loopwright.cli.options import (
    Cores,
    Define,
    File,
    Fp,
    Include,
    Script,
    Seconds,
    Sizes,
    Tune,
)
from loopwright.cli.status import Status
from loopwright.emit.choice import SOURCE
from loopwright.explain.versions import version_at
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.errors import Place, SourceError, bindings
from loopwright.schedule.schedule import Schedule
from loopwright.testing.bench import Bench, Timing
from loopwright.testing.c_programs import Printout
from loopwright.testing.difftest import difftest
from loopwright.testing.tally import TestReport


def test(
    file: File,
    script: Script = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="OTHER.c", help="Test this version of the C file, not a schedule."),
    ] = None,
    size: Sizes = None,
    fp: Fp = "strict",
    include: Include = None,
    define: Define = None,
) -> None:
    """Compare the optimised code with the original, on generated inputs."""
    if against and script:
        raise typer.BadParameter("give either --schedule or --against", param_hint="--against")
    kernels = kernels_in(file, include, define, as_one=bool(script or size or against))
    sizes = sizes_in(size, kernels)
    reports: Iterator[TestReport | Printout]
    if against is None:
        schedules = scheduled(kernels, script, fp)
        if not (script or size):
            schedules = narrowed(schedules, file, include, define)
        kernels = [each.kernel for each in schedules]
        reports = (difftest(each.kernel, each._program, fp, sizes=sizes) for each in schedules)
    elif isinstance(kernels[0], CKernel):
        from loopwright.testing.c_against import compare_files

        reports = (compare_files(kernel, against, fp, sizes) for kernel in kernels)
    else:
        raise SourceError("--against compares two C files, and this is not one", Place(file))
    status = Status.SUCCESS
    for kernel, report in zip(kernels, reports, strict=True):
        typer.echo(f"{_title(kernel, kernels)}: {report}")
        if report.doubt:
            status = Status.UNPROVEN
    raise typer.Exit(status)


def bench(
    file: File,
    size: Sizes = None,
    script: Script = None,
    tune: Tune = False,
    seconds: Seconds = 60,
    cores: Cores = None,
    fp: Fp = "strict",
    include: Include = None,
    define: Define = None,
) -> None:
    """Time the original against the optimised code, on generated inputs."""
    kernels = kernels_in(file, include, define, as_one=bool(script or size))
    sizes = sizes_in(size, kernels)
    tuning = {"sizes": sizes, "seconds": seconds} if tune else None
    schedules = scheduled(kernels, script, fp, tuning, cores)
    if not (script or size or tune):
        schedules = narrowed(schedules, file, include, define)
    kernels = [each.kernel for each in schedules]
    for schedule in schedules:
        program = schedule._program
        is_alone = sum(program_of(each).name == program.name for each in kernels) == 1
        race = Bench(schedule.kernel, program, fp, str(schedule.log), whole=is_alone)
        times, title = race.at(sizes), _title(schedule.kernel, kernels)
        typer.echo(" with ".join(filter(None, (title, bindings(times.sizes)))))
        typer.echo(f"  original  {times.original * 1e3:10.3f} ms")
        typer.echo(f"  optimised {times.scheduled * 1e3:10.3f} ms")
        typer.echo(f"  speed-up  {times.original / times.scheduled:10.2f}x")
        typer.echo(f"  runs      {_what_ran(schedule, times)}")
        if isinstance(schedule.kernel, CKernel):
            part = "the whole function" if times.is_whole else "the region alone"
            typer.echo(f"  timed     {part}, as `opt` emits it")
        model = () if times.fell_back else scaling_report(program, times.all_sizes, schedule.target)
        for number, line in enumerate(model):
            typer.echo(f"  {'' if number else 'model':9} {line}")
        for each in () if sizes else race.sweep():
            gain, ran = each.original / each.scheduled, _what_ran(schedule, each)
            typer.echo(f"  {gain:8.2f}x with {bindings(each.sizes)}: {ran}")


def _what_ran(schedule: Schedule, times: Timing) -> str:
    if isinstance(schedule.kernel, CKernel) and (obstacle := region_of(schedule.kernel).obstacle):
        return f"the source's loops, since {obstacle}"
    version = version_at(schedule._program, times.all_sizes)
    if times.fell_back and version != SOURCE:
        return "the source's loops, since a guard failed; `opt` lists the guards"
    return version


def _title(kernel: Kernel, kernels: Sequence[Kernel]) -> str:
    program = program_of(kernel)
    is_ambiguous = sum(program_of(each).name == program.name for each in kernels) > 1
    return f"{program.name} (line {program.place.line})" if is_ambiguous else program.name
