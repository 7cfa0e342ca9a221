"""`python -m benchmarks suite`, `sweep`, `shapes`, `costs`, `cores` and `arm`."""

import os
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from typer import Option

from benchmarks import emulation, many_cores, overheads, slowdowns, tables
from benchmarks.contest import Contest
from benchmarks.contestants import PEERS, REFERENCE, Loopwright, NumPy
from benchmarks.kernels import CASES
from benchmarks.products import PRODUCTS, SIZES
from benchmarks.shapes import KINDS
from loopwright.auto.scaling import CORES

Mode = StrEnum("Mode", ["strict", "fma", "fast"])
Peer = StrEnum("Peer", list(dict.fromkeys(peer.column for peer in PEERS)))
Kind = StrEnum("Kind", KINDS)

Kernels = Annotated[list[str] | None, typer.Argument(help="Kernels or families. Default: all.")]
Modes = Annotated[list[Mode], Option("--fp", help="Loopwright's mode. May be repeated.")]
Tune = Annotated[float, Option(min=0, metavar="SECONDS", help="Also tune each mode, this long.")]
Repetitions = Annotated[int, Option("--repetitions", "-r", min=1, help="The best one counts.")]
Timeout = Annotated[float, Option(min=0, help="Seconds for one build or one run.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder for table, JSON and chart.")]

app = typer.Typer(add_completion=False, help="Loopwright against its peers.")


@app.command()
def suite(
    kernels: Kernels = None,
    peers: Annotated[
        list[Peer], Option("--peer", "-p", help="May be repeated. gcc always runs.")
    ] = tuple(Peer),
    modes: Modes = (Mode.fma,),
    tune: Tune = 0,
    repetitions: Repetitions = 3,
    size: Annotated[
        int | None, Option(min=8, help="One scale for all, to try the harness out.")
    ] = None,
    timeout: Timeout = 30,
    output: Output = Path("build/bench"),
):
    """Time the kernels under Loopwright and its peers."""
    cases = _cases(kernels)
    rivals = [peer for peer in PEERS if peer.column in ("gcc", *peers)]
    contest = Contest(REFERENCE, rivals + _ours(modes, tune), repetitions, timeout)
    _hold(contest, [(case, size or case.size) for case in cases], output / "suite")


@app.command()
def sweep(
    sizes: Annotated[list[int], Option("--size", min=1, help="May be repeated.")] = SIZES,
    modes: Modes = (Mode.fma,),
    tune: Tune = 0,
    repetitions: Repetitions = 5,
    timeout: Timeout = 30,
    output: Output = Path("build/bench"),
):
    """Time a plain matrix product against OpenBLAS, over a range of sizes."""
    # Plain loops would take minutes to give the expected result.
    contest = Contest(NumPy(), [NumPy(), *_ours(modes, tune)], repetitions, timeout)
    _hold(contest, [(case, n) for case in PRODUCTS for n in sizes], output / "sweep")


@app.command()
def shapes(
    kernels: Kernels = None,
    kinds: Annotated[list[Kind], Option("--kind", help="May be repeated. Default: all.")] = (),
    fp: Annotated[Mode, Option(help="Loopwright's mode.")] = Mode.fma,
    build_only: Annotated[bool, Option("--build-only", help="Only fill the cache.")] = False,
    output: Output = Path("build/bench"),
):
    """Time the kernels against their plain loops at tiny, thin, medium and large shapes."""
    programs = ((case, slowdowns.optimised(case.kernel, str(fp))) for case in _cases(kernels))
    duels = [slowdowns.Duel(case, program, str(fp)) for case, program in programs]
    if build_only:
        return
    found = slowdowns.sweep(duels, kinds)
    found.sort(key=lambda each: (not each.fault, each.ratio))
    output.mkdir(parents=True, exist_ok=True)
    (output / "shapes.json").write_text(tables.as_json(found))
    (output / "shapes.md").write_text(tables.shapes(found, len(found)))
    typer.echo(tables.shapes(found))
    raise typer.Exit(any(each.fault for each in found))


@app.command()
def costs():
    """Measure the overheads that the optimiser's cost model counts."""
    typer.echo(tables.costs(overheads.measured()))


@app.command()
def cores(
    kernels: Kernels = None,
    counts: Annotated[list[int], Option("--cores", min=1, help="May be repeated.")] = CORES,
    fp: Annotated[Mode, Option(help="Loopwright's mode.")] = Mode.fma,
    output: Output = Path("build/bench"),
):
    """Model the speed-up that each kernel's schedule allows on many cores. Nothing is timed."""
    counts = sorted(set(counts))
    found = {case.name: many_cores.modelled(case, str(fp), counts) for case in _cases(kernels)}
    output.mkdir(parents=True, exist_ok=True)
    (output / "cores.md").write_text(table := tables.cores(found, counts))
    typer.echo(table)


@app.command()
def arm(
    kernels: Kernels = None,
    kinds: Annotated[list[Kind], Option("--kind", help="May be repeated.")] = emulation.KINDS,
    modes: Modes = (Mode.strict,),
):
    """Build the kernels for AArch64, and compare their results with plain C's under qemu."""
    cases, faults, calls = _cases(kernels), 0, 0
    if missing := emulation.missing_tools():
        typer.echo(f"error: {missing}", err=True)
        raise typer.Exit(2)
    os.environ["LOOPWRIGHT_VERSIONS"] = "off"
    with TemporaryDirectory() as folder:
        emulator = emulation.Emulator(Path(folder))
        for fp in map(str, modes):
            for title, fault in emulation.verdicts(emulator, cases, fp, kinds):
                typer.echo(f"{title}, {fp}: {fault or 'agrees'}")
                calls, faults = calls + 1, faults + bool(fault)
    typer.echo(f"{calls - faults} of {calls} agree.")
    raise typer.Exit(bool(faults))


def _cases(kernels):
    known = {name for case in CASES.values() for name in (case.name, case.family)}
    if unknown := set(kernels or ()) - known:
        raise typer.BadParameter(f"{min(unknown)} is none of {', '.join(sorted(known))}")
    return [c for c in CASES.values() if not kernels or {c.name, c.family} & {*kernels}]


def _ours(modes, tune):
    return [Loopwright(str(mode), seconds) for mode in modes for seconds in sorted({0, tune})]


def _hold(contest, rounds, stem):
    from benchmarks import charts

    stem.parent.mkdir(parents=True, exist_ok=True)
    results = []
    with closing(contest):
        for case, n in rounds:
            results.append(result := contest.hold(case, n))
            shown = (
                f"{e.contestant} {f'{min(e.seconds) * 1e3:.1f} ms' if e.seconds else e.status}"
                for e in result.entries
                if e.status != "missing"
            )
            typer.echo(f"{case.name}, {n}: {', '.join(shown)}", err=True)
            # After each kernel, so that an interrupted run leaves its figures.
            stem.with_suffix(".json").write_text(tables.as_json(results))
    table = getattr(tables, stem.name)(results)
    typer.echo(table)
    stem.with_suffix(".md").write_text(table)
    getattr(charts, stem.name)(results, stem.with_suffix(".png"))
    ours = (e for result in results for e in result.entries if tables.is_ours(e.column))
    raise typer.Exit(any(entry.status != "ok" for entry in ours))


if __name__ == "__main__":
    app()
