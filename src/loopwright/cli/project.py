"""`loopwright cc` and `scan`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from loopwright.cli.options import Define, Include, Standard
from loopwright.dropin import scan as scanning
from loopwright.dropin import wrapper
from loopwright.dropin.scan import ScannedFile
from loopwright.frontend.files import C_SUFFIXES
from loopwright.ir.types import FpMode

SCHEMA_VERSION = 1


def cc(command: Annotated[list[str], typer.Argument(metavar="COMPILER ARGS...")]) -> None:
    """Run a C compiler, with the loops of each source optimised: make CC="loopwright cc gcc"."""
    raise typer.Exit(wrapper.cc(command))


def scan(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A C file, a folder or a compile_commands.json.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    fp: Annotated[FpMode | None, typer.Option(help="Default: what the flags allow.")] = None,
    include: Include = None,
    define: Define = None,
    standard: Standard = None,
) -> None:
    """Say what `cc` would do to each function with loops, and what stops more."""
    flags = [*(f"-I{each}" for each in include or ()), *(f"-D{each}" for each in define or ())]
    files: list[ScannedFile] = []
    for entry in scanning.sources(path, flags + [f"-std={standard}"] * bool(standard)):
        files.append(found := scanning.scan(entry, fp, is_alone=path.suffix in C_SUFFIXES))
        for line in () if as_json else _described(found):
            typer.echo(line)
    if as_json:
        whole = {"version": SCHEMA_VERSION, "files": [asdict(each) for each in files]}
        typer.echo(json.dumps(whole, indent=2))
    else:
        typer.echo(_total(files))


def _described(file: ScannedFile) -> Iterator[str]:
    if file.untouched:
        yield f"{file.file}: untouched: {file.untouched}"
    for function in file.functions:
        yield f"{function.file}:{function.line}: {function.name}"
        for region in function.regions:
            gains = ["threads"] * region.threads + ["SIMD lanes"] * region.lanes
            yield f"  line {region.line}: optimised{', with ' * bool(gains)}{' and '.join(gains)}"
            yield from (f"    {each}" for each in region.notes)
        for kind, told in ("warning", function.races), ("left as it is", function.blockers):
            for each in told:
                where = "line " if each.file == function.file else f"{each.file}:"
                yield f"  {where}{each.line}: {kind}: {each.reason}"


def _total(files: list[ScannedFile]) -> str:
    """A function in a header counts once."""
    found = {(f.file, f.line, f.name): f for each in files for f in each.functions}.values()
    gaining = sum(bool(each.regions) for each in found)
    untouched = sum(bool(each.untouched) for each in files)
    counts = f"Functions with loops: {len(found)}. Optimised: {gaining}. Files: {len(files)}."
    return counts + f" Untouched: {untouched}." * bool(untouched)
