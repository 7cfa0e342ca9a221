"""The command line."""

import atexit
import gc
import sys
import traceback

from loopwright.cli.status import Status

_INTERNAL = "loopwright: internal error. This says nothing about your code; please report it."


def __getattr__(name: str) -> object:
    """`app` is the Typer application, which is made only for those who ask."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from loopwright.cli.application import application

    return application()


def main(args: list[str] | None = None) -> None:
    # Most objects last as long as the command, so collecting them early, or at exit, is wasted.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        # The imports take long enough for a Ctrl-C to land in them.
        from loopwright.cli.application import run
        from loopwright.ir.process import deep

        deep(run)(sys.argv[1:] if args is None else args)
    except KeyboardInterrupt:
        sys.exit(Status.INTERRUPTED)
    except Exception:
        # Python's own status for this would be 1, which is a verdict.
        print(traceback.format_exc() + _INTERNAL, file=sys.stderr)
        sys.exit(Status.INTERNAL_ERROR)
