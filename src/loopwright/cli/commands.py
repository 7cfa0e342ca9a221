"""`loopwright opt` and `show`."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from loopwright.auto.optimize import optimize
from loopwright.cli.files import (
    FileSpec,
    included_as,
    kernels_in,
    only,
    read_bytes,
    read_script,
    reader_of,
    require_own_file,
    write,
    write_header,
    write_report,
)
from loopwright.cli.narrowing import narrowed, with_regions
from loopwright.cli.options import (
    Cores,
    Define,
    File,
    Fp,
    Include,
    Report,
    Script,
    Seconds,
    Sizes,
    Standard,
    Tune,
)
from loopwright.cli.status import Status
from loopwright.emit.header import header_for, with_header_inlined
from loopwright.emit.region import rewrite, stays_as_written
from loopwright.explain.versions import guards, when_each_runs
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.target import Target
from loopwright.ir.types import FpMode
from loopwright.schedule.history import story
from loopwright.schedule.schedule import Schedule
from loopwright.schedule.script import run_script


def opt(
    file: File,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT", help="Default: standard output.")
    ] = None,
    script: Script = None,
    tune: Tune = False,
    size: Sizes = None,
    seconds: Seconds = 60,
    report: Report = None,
    cores: Cores = None,
    fp: Fp = "strict",
    include: Include = None,
    define: Define = None,
    standard: Standard = None,
    listing: Annotated[
        Path | None,
        typer.Option(
            "-p",
            "--compile-commands",
            metavar="PATH",
            help="Take the file's flags from this compile_commands.json, or this folder's.",
        ),
    ] = None,
    number: Annotated[
        int | None,
        typer.Option(
            "--helpers",
            metavar="N",
            min=0,
            help="Name the helpers lwN_..., in a C file that is included beside another.",
        ),
    ] = None,
    header: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT.h", help="Put the helpers in this header, which files may share."
        ),
    ] = None,
    prove: Annotated[
        bool, typer.Option("--prove", help="Read the output back, and prove it equal to the input.")
    ] = False,
) -> None:
    """Emit OpenMP C: a C file with its regions replaced, or a Python kernel as a function."""
    if size and not tune:
        raise typer.BadParameter("only --tune uses sizes", param_hint="--size")
    require_own_file(report, file, script, output, header)
    included = included_as(header, file, script, output) if header else None
    command = reader_of(file, listing, standard, has_flags=bool(include or define))
    kernels = kernels_in(
        file, include, define, as_one=bool(script or size), may_be_none=not script, command=command
    )
    if not kernels:
        _put(output, read_bytes(FileSpec.of(file).path))
        return
    if not isinstance(kernels[0], CKernel):
        only(kernels, "`opt` emits one Python kernel")
    tuning = {"sizes": sizes_in(size, kernels) or None, "seconds": seconds} if tune else None
    schedules = scheduled(kernels, script, fp, tuning, cores)
    if not (script or tune):
        schedules = narrowed(schedules, file, include, define, command)
    if pairs := with_regions(schedules):
        # Steps that the user chose or paid for are worth a record. Others can be had again.
        told = (lambda each: str(each.log)) if script or tune else _notes
        blocks = [(region, each._program, told(each)) for region, each in pairs]
        text = rewrite(blocks, fp, number, included)
    else:
        text = schedules[0].to_c().encode()
    helpers = header and header_for(text)
    if header and helpers:
        write_header(header, helpers)
    if report is not None:
        write_report(report, [story(each) for each in schedules])
    _put(output, text)
    for schedule in schedules:
        for line in _summary(schedule):
            typer.echo(f"{schedule._program.place}: note: {line}", err=True)
    if prove:
        text = with_header_inlined(text, helpers) if helpers else text
        _prove(schedules, text, fp, output.name if output else "output.c")


def _prove(schedules: Sequence[Schedule], text: bytes, fp: FpMode, title: str) -> None:
    from loopwright.prover.output.proof import prove_blocks, prove_function

    if regions := [(region, each._program) for region, each in with_regions(schedules)]:
        outcomes = prove_blocks(
            [e[0] for e in regions if not stays_as_written(*e)], text, fp, title
        )
    else:
        outcomes = [prove_function(program_of(schedules[0].kernel), text.decode(), fp, title)]
    for each in outcomes:
        typer.echo(str(each), err=True)
    if any(each.obstacle for each in outcomes):
        raise typer.Exit(Status.UNPROVEN)


def _notes(schedule: Schedule) -> str:
    """The tiles that the rules have given the nests."""
    found = (
        re.fullmatch(r'line \d+, "[^"]*": has (?!threads$)(.*)', note) for note in schedule.notes
    )
    features = "; ".join(dict.fromkeys(each[1] for each in found if each))
    return features and f"It has {features}."


def _summary(schedule: Schedule) -> list[str]:
    """Which calls run what."""
    program, kernel = schedule._program, schedule.kernel
    if not isinstance(kernel, CKernel):
        return list(when_each_runs(program))
    if (region := region_of(kernel)).obstacle:
        return [f"the region is left as it is: {region.obstacle}"]
    race = [region.race] if region.race else []
    if stays_as_written(region, program):
        return [*race, "the region is left as it is: new loops would gain nothing"]
    return [*race, *when_each_runs(program), *guards(region)]


def _put(output: Path | None, text: bytes) -> None:
    if output is None:
        typer.echo(text, nl=False)
    else:
        write(output, text)


def show(
    file: File,
    script: Annotated[
        Path | None, typer.Option("--schedule", metavar="SCRIPT", help="Apply these steps first.")
    ] = None,
    fp: Fp = "strict",
    include: Include = None,
    define: Define = None,
) -> None:
    """Print loops, statements and dependences, and what is parallel and why not."""
    kernels = kernels_in(file, include, define, as_one=bool(script))
    schedules = scheduled(kernels, script, fp) if script else [Schedule(k, fp=fp) for k in kernels]
    for number, schedule in enumerate(schedules):
        verdicts = [
            f'"{loop}" is parallel' if reason is None else f'"{loop}" is not parallel: {reason}'
            for loop, reason in schedule.parallelism().items()
        ]
        sections = {
            str(program_of(schedule.kernel).place): [str(schedule)],
            "Dependences": [str(each) for each in schedule.dependences()],
            "Loops": verdicts,
        }
        blocks = (
            f"{title}:\n" + textwrap.indent("\n".join(rows or ["none"]), "  ")
            for title, rows in sections.items()
        )
        typer.echo("\n" * bool(number) + "\n\n".join(blocks))


def scheduled(
    kernels: Sequence[Kernel],
    script: Path | None,
    fp: FpMode,
    tuning: dict[str, Any] | None = None,
    cores: int | None = None,
) -> list[Schedule]:
    target = None if cores is None else replace(Target.host(), cores=cores)
    if tuning is not None:
        if script is not None:
            raise typer.BadParameter("give either --schedule or --tune", param_hint="--tune")
        return [_tuned(kernel, fp, {**tuning, "target": target}) for kernel in kernels]
    if script is None:
        return [optimize(kernel, fp=fp, target=target) for kernel in kernels]
    schedule = Schedule(only(kernels, "a script is for one kernel"), fp=fp, target=target)
    list(run_script(read_script(script), schedule._call))
    return [schedule]


def _tuned(kernel: Kernel, fp: FpMode, tuning: dict[str, Any]) -> Schedule:
    schedule = optimize(kernel, fp=fp, tune=True, **tuning)
    for note in schedule.notes:
        typer.echo(f"{schedule._program.name}: {note}", err=True)
    return schedule


def sizes_in(options: list[str] | None, kernels: Sequence[Kernel]) -> dict[str, int]:
    if options:
        only(kernels, "--size is for one kernel")
    return dict(_binding(text) for listed in options or () for text in listed.split(","))


def _binding(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), int(value)
    except ValueError:
        message = f"expected NAME=N, as in n=1000, not {text!r}"
        raise typer.BadParameter(message, param_hint="--size") from None
