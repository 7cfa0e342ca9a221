"""The commands, as one program."""

import io
import sys

import typer

from loopwright.cli import check, commands
from loopwright.cli.status import status_of
from loopwright.ir.errors import LoopwrightError

_COMMANDS = (commands.opt, check.check, commands.show, commands.test, commands.bench)


def application(first_word: str = "") -> typer.Typer:
    """The fuzzer is slow to import, so it is left out if the word names another command."""
    app = typer.Typer(
        help="Make loop nests fast, and prove that they still compute the same.",
        epilog="Exit status: 0 success, 1 illegal or mismatch, 2 bad input or usage, 3 unproven.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in _COMMANDS:
        app.command()(command)
    if first_word not in (command.__name__ for command in _COMMANDS):
        from loopwright.cli.fuzz import fuzz

        app.command()(fuzz)
    return app


def run(args: list[str]) -> None:
    # A file's name or a line of C may hold bytes that are not UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(*args[:1])(args, prog_name="loopwright")
    except (LoopwrightError, OSError) as error:
        typer.echo(error, err=True)
        sys.exit(status_of(error))
