"""The commands, as one program."""

import io
import os
import sys
from collections.abc import Callable
from functools import wraps

import typer

from loopwright.cli import check, commands, prove
from loopwright.cli.status import Status, status_of

_COMMANDS = (commands.opt, check.check, prove.prove, commands.show, commands.test, commands.bench)


def application(first_word: str = "") -> typer.Typer:
    """The last commands are slow to import, so they are left out if the word names another."""
    app = typer.Typer(
        help="Make loop nests fast, and prove that they still compute the same.",
        epilog="Exit status: 0 success, 1 illegal or mismatch, 2 bad input or usage, 3 unproven, "
        "70 internal error.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in _COMMANDS:
        app.command()(_guarded(command))
    if first_word not in (command.__name__ for command in _COMMANDS):
        from loopwright.cli import fuzz, project

        for later in (project.cc, project.scan, fuzz.fuzz):
            app.command()(_guarded(later))
    return app


def run(args: list[str]) -> None:
    # A file's name or a line of C may hold bytes that are not UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    application(*args[:1])(args, prog_name="loopwright")


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Errors get their status before Typer sees them, which would give some of them 1."""

    @wraps(command)
    def guarded(**options: object) -> None:
        try:
            command(**options)
        except EOFError as error:
            raise RuntimeError("some data ended early") from error
        except Exception as error:
            if (status := status_of(error)) is Status.INTERNAL_ERROR:
                raise
            if status is Status.BROKEN_PIPE:
                # Or the flush at exit would fail too.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            else:
                typer.echo(error, err=True)
            raise typer.Exit(status) from None

    return guarded
