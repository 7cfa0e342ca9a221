"""The commands, as one program."""

import sys

import typer

from loopwright.cli import check, commands, fuzz
from loopwright.cli.status import status_of
from loopwright.ir.errors import LoopwrightError

app = typer.Typer(
    help="Make loop nests fast, and prove that they still compute the same.",
    epilog="Exit status: 0 success, 1 illegal or mismatch, 2 bad input or usage, 3 unproven.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(commands.opt)
app.command()(check.check)
app.command()(commands.show)
app.command()(commands.test)
app.command()(commands.bench)
app.command()(fuzz.fuzz)


def run(args: list[str] | None) -> None:
    try:
        app(args, prog_name="loopwright")
    except LoopwrightError as error:
        typer.echo(error, err=True)
        sys.exit(status_of(error))
