"""The commands, as one program."""

import io
import os
import pkgutil
import sys
from collections.abc import Callable
from functools import wraps

import typer

from loopwright.cli.status import Status, status_of

_HOMES = {
    "opt": "commands",
    "check": "check",
    "prove": "prove",
    "show": "commands",
    **dict.fromkeys(("test", "bench"), "trials"),
    **dict.fromkeys(("cc", "scan"), "project"),
    "fuzz": "fuzz",
}


def application(first_word: str = "") -> typer.Typer:
    """Commands are slow to import, so if the word names one, the others are left out."""
    app = typer.Typer(
        help="Make loop nests fast, and prove that they still compute the same.",
        epilog="Exit status: 0 success, 1 illegal or mismatch, 2 bad input or usage, 3 unproven, "
        "70 internal error.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    # Without a callback, Typer would take a lone command for the whole program.
    app.callback()(lambda: None)
    for name in [first_word] if first_word in _HOMES else _HOMES:
        app.command()(_guarded(pkgutil.resolve_name(f"loopwright.cli.{_HOMES[name]}:{name}")))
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
