"""The command line."""

import atexit
import gc
import sys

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
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    args = sys.argv[1:] if args is None else args
    try:
        if args[:1] == ["cc"] and args[1:] and not args[1].startswith("-"):
            # All that follows is the compiler's. A build runs this for each file, so Typer waits.
            from loopwright.dropin import shortcut

            shortcut.take(args[1:])
            from loopwright.dropin.wrapper import cc

            sys.exit(cc(args[1:]))
        # The imports take long enough for a Ctrl-C to land in them.
        from loopwright.cli.application import run
        from loopwright.ir.process import deep

        deep(run)(args)
    except KeyboardInterrupt:
        sys.exit(Status.INTERRUPTED)
    except Exception:
        import traceback

        # Python's own status for this would be 1, which is a verdict.
        print(traceback.format_exc() + _INTERNAL, file=sys.stderr)
        sys.exit(Status.INTERNAL_ERROR)
