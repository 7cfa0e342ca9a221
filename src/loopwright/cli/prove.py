"""`loopwright prove`: whether a rewritten function is equal to its original."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopwright.cli.files import FileSpec, only, require_own_file, write
from loopwright.cli.options import Define, Fp, Include
from loopwright.cli.status import Status
from loopwright.frontend.files import C_SUFFIXES, file_kernels
from loopwright.frontend.kernel import program_of
from loopwright.ir.errors import Place, SourceError

if TYPE_CHECKING:
    from loopwright.prover.sides import Code

SCHEMA_VERSION = 1

_STATUSES = {"equal": Status.SUCCESS, "differs": Status.WRONG, "unproven": Status.UNPROVEN}
_FILE = "x.c or x.py, optionally followed by :function."
_OUR_MARK = b"Written by `loopwright prove`."


def prove(
    original: Annotated[str, typer.Argument(metavar="ORIGINAL", help=_FILE, show_default=False)],
    rewritten: Annotated[str, typer.Argument(metavar="REWRITTEN", help=_FILE, show_default=False)],
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdict as JSON.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Also write a page with both texts.")
    ] = None,
    witness: Annotated[
        Path | None,
        typer.Option(metavar="OUT.c", help="Where the C file that shows a difference goes."),
    ] = None,
    fp: Fp = "strict",
    include: Include = None,
    define: Define = None,
) -> None:
    """Prove that a rewritten function is equal to its original, for all sizes."""
    from loopwright.prover.answer import answer
    from loopwright.prover.api import proof_of, title_of

    paths = [FileSpec.of(each).path for each in (original, rewritten)]
    require_own_file(report, original, paths[1], witness)
    if witness is not None and os.path.realpath(witness) in map(os.path.realpath, paths):
        raise typer.BadParameter(f"it would replace {witness}", param_hint="--witness")
    old, new = (_code_in(each, include or [], define or []) for each in (original, rewritten))
    found = answer(old, new, fp)
    saved = None if found.program is None else _saved(found.program, witness, paths[1])
    if report is not None:
        from loopwright.report.pair import pair_page

        marks = (
            [each.place for each in (found.witness.source, found.witness.sink)]
            if found.witness
            else [found.place]
        )
        page = pair_page(
            (old.place, new.place),
            found.verdict,
            fp,
            found.message,
            found.assumptions,
            marks,
            found.program,
        )
        write(report, page.encode(errors="replace"))
    if as_json:
        described = {
            "version": SCHEMA_VERSION,
            "verdict": found.verdict,
            "original": title_of(old),
            "rewritten": title_of(new),
            "fp": fp,
            "assumptions": found.assumptions,
            "message": found.message or None,
            "place": found.place and asdict(found.place),
            "witness": found.witness and asdict(found.witness),
            "program": saved and str(saved),
            "test_calls": len(found.calls),
        }
        typer.echo(json.dumps(described, indent=2))
    elif found.verdict == "equal":
        typer.echo(proof_of(old, new, fp, found))
    else:
        typer.echo(f"{found.verdict}: {title_of(new)} against {title_of(old)}\n{found.message}")
        if saved is not None:
            typer.echo(f"{saved} shows this when it is run.")
    raise typer.Exit(_STATUSES[found.verdict])


def _code_in(file: str, include: list[str], define: list[str]) -> "Code":
    from loopwright.prover.reading.source import CFunction

    path, function, line = FileSpec.of(file)
    if line is not None:
        raise SourceError("whole functions are compared, so give no line", Place(str(path)))
    if path.suffix in C_SUFFIXES:
        return CFunction(str(path), function, include, define)
    return program_of(only(file_kernels(path, function, include), "one function is compared"))


def _saved(program: str, wanted: Path | None, rewritten: Path) -> Path | None:
    """By default it goes beside the rewrite. A verdict is not lost for want of a place for it."""
    path = wanted or rewritten.with_suffix(".witness.c")
    try:
        if wanted is None and path.exists() and _OUR_MARK not in path.read_bytes()[:4096]:
            raise SourceError("it is not replaced; choose another with --witness", Place(str(path)))
        write(path, program.encode(errors="surrogateescape"))
    except (SourceError, OSError) as error:
        typer.echo(f"note: {error}", err=True)
        return None
    return path
