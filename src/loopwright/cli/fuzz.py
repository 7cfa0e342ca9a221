"""`loopwright fuzz`: a campaign with a progress bar, its counts, and its failures as files."""

import hashlib
import os
import shlex
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from loopwright.cli.files import FileSpec, kernels_in, only, read_bytes, read_script, write
from loopwright.cli.options import FILE_HELP, Define, Include
from loopwright.cli.status import Status
from loopwright.fuzz.campaign import Campaign, run_campaign, run_case
from loopwright.fuzz.isolation import available_toolchains
from loopwright.fuzz.judge import VERDICTS, Counts
from loopwright.fuzz.programs.draw import FAMILIES
from loopwright.fuzz.session import Only
from loopwright.fuzz.specimen import Case, Failure, Specimen, Toolchain
from loopwright.ir.errors import LoopwrightError
from loopwright.ir.types import FpMode
from loopwright.schedule.registry import STEPS


def fuzz(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help=f"{FILE_HELP} Default: random kernels.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="Start no new work after this long.")] = 60,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same cases.")] = 0,
    kernels: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    step: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Draw this step far more often.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Default: one for each core, or Dask thread.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    script: Annotated[
        Path | None,
        typer.Option("--schedule", metavar="SCRIPT", help="Check just these steps on FILE."),
    ] = None,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(metavar="CC", help="Such as clang or gcc+sanitizers. Default: all there are."),
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Go on after a failure.")
    ] = False,
    shrink_seconds: Annotated[float, typer.Option(min=0, help="For each failure.")] = 30,
    failures: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")] = Path(
        "fuzz-failures"
    ),
    fp: Annotated[FpMode | None, typer.Option(help="Default: any; strict for --schedule.")] = None,
    include: Include = None,
    define: Define = None,
    drawn: Annotated[
        Only | None,
        typer.Option(
            "--only", help="Draw just kernels without exits, those with, or whole programs."
        ),
    ] = None,
    family: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Draw this family of whole programs far more often."),
    ] = None,
) -> None:
    """Apply random steps, and hold every verdict against an independent oracle."""
    specimen = None if file is None else _specimen(file, include, define)
    if unknown := set(step or ()) - STEPS.keys():
        raise typer.BadParameter(f"there is no step named {min(unknown)}", param_hint="--step")
    if set(family or ()) - (families := {name for _, name in FAMILIES}):
        listed = ", ".join(sorted(families))
        raise typer.BadParameter(f"the families are {listed}", param_hint="--family")
    if drawn and specimen:
        raise typer.BadParameter("nothing is drawn when there is a FILE", param_hint="--only")
    toolchains = [Toolchain.named(name) for name in toolchain or ()]
    if script is not None:
        if specimen is None:
            raise typer.BadParameter("it needs a FILE", param_hint="--schedule")
        case = Case(
            specimen, fp or "strict", tuple(line.text for line in read_script(script)), seed
        )
        campaign = Campaign()
        for each in toolchains or available_toolchains():
            if not campaign.failures:
                campaign.add(run_case(case, each), each)
    else:
        with _executor(scheduler) as (executor, slots), _progress_bar(seconds) as progress:
            campaign = run_campaign(
                seconds=seconds,
                seed=seed,
                kernels=kernels,
                specimen=specimen,
                fp=fp,
                favoured=[*(step or ()), *(family or ())],
                only=drawn,
                executor=executor,
                workers=workers or slots,
                toolchains=toolchains,
                keep_going=keep_going,
                shrink_seconds=shrink_seconds,
                progress=progress,
            )
        _print_counts(campaign.tally)
    for failure, used in campaign.failures:
        typer.echo(f"\nFAILED ({failure.promise}), under {used}: {failure.message}")
        if script is None:
            typer.echo(f"To see it again:\n  {_saved(failure, used, failures)}")
    if campaign.failures:
        raise typer.Exit(Status.WRONG)
    finished = ("kernels optimised", "programs through lw.jit", "programs through opt")
    if not campaign.tally.checked and not any(campaign.tally.events[each] for each in finished):
        typer.echo("inconclusive: no step was checked; the kernel must run at small sizes")
        raise typer.Exit(Status.UNPROVEN)
    typer.echo("no failure")


def _specimen(file: str, include: list[str] | None, define: list[str] | None) -> Specimen:
    path, function, _ = FileSpec.of(file)
    specimen = Specimen(
        "python" if path.suffix == ".py" else "c",
        read_bytes(path).decode(errors="surrogateescape"),
        function,
        tuple(os.path.abspath(folder) for folder in (path.parent, *(include or ()))),
        tuple(define or ()),
    )
    if not specimen.is_program:
        only(kernels_in(file, include, define, as_one=True), "`fuzz` takes one kernel")
    return specimen


@contextmanager
def _executor(scheduler: str | None) -> Iterator[tuple[Executor | None, int]]:
    """The executor, and how many pieces it can run at once."""
    if scheduler is None:
        yield None, os.cpu_count() or 1
        return
    try:
        from distributed import Client
    except ImportError:
        raise LoopwrightError("--scheduler needs Dask: install Loopwright's extra `dask`") from None
    try:
        client = Client(scheduler)
    except (OSError, ValueError) as error:
        raise LoopwrightError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False), max(1, sum(client.nthreads().values()))


@contextmanager
def _progress_bar(seconds: float) -> Iterator[Callable[[Campaign], None]]:
    from rich.console import Console
    from rich.progress import Progress

    start = time.monotonic()
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("fuzzing", total=seconds)

        def update(campaign: Campaign) -> None:
            counts = f"{campaign.tally.checked:,} steps, {len(campaign.failures)} failures"
            bar.update(task, completed=time.monotonic() - start, description=counts)

        yield update


def _print_counts(tally: Counts) -> None:
    from rich import box, print
    from rich.table import Column, Table

    columns = (Column(verdict, justify="right") for verdict in VERDICTS)
    table = Table("step", *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for step in sorted(STEPS):
        table.add_row(step, *(f"{tally.verdicts[step, verdict]:,}" for verdict in VERDICTS))
    table.add_row("all", *(f"{tally.count(verdict):,}" for verdict in VERDICTS), style="bold")
    if tally.verdicts:
        print(table)
    typer.echo(f"\n{tally.checked:9,} checked steps")
    for event, number in sorted(tally.events.items()):
        typer.echo(f"{number:9,} {event}")


def _saved(failure: Failure, toolchain: Toolchain, parent: Path) -> str:
    """Write the kernel and the script, and return the command that reproduces the failure."""
    case, specimen = failure.case, failure.case.specimen
    folder = parent / hashlib.sha256(ascii(case).encode()).hexdigest()[:8]
    kernel, script = folder / f"kernel{specimen.suffix}", folder / "steps.txt"
    words = ["loopwright", "fuzz", ":".join(filter(None, (str(kernel), specimen.function)))]
    words += ["--schedule", str(script), "--fp", case.fp, "--seed", str(case.seed)]
    words += ["--toolchain", str(toolchain)]
    words += [*(f"-I{each}" for each in specimen.folders), *(f"-D{m}" for m in specimen.defines)]
    command = shlex.join(words)
    note = f"# {command}\n# Breaks the promise '{failure.promise}'.\n"
    write(kernel, specimen.content, make_parents=True)
    write(script, (note + "".join(f"{step}\n" for step in case.steps)).encode())
    return command
