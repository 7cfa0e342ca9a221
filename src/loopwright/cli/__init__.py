"""The command line."""

import sys

_INTERRUPTED = 130


def main(args: list[str] | None = None) -> None:
    try:
        # The imports take long enough for a Ctrl-C to land in them.
        from loopwright.cli.application import run

        run(args)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
