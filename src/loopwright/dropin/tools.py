"""Running the compiler for our own ends, and saying what came of it."""

import os
import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

# With these, gcc would write the user's dependency file.
DEPENDENCIES = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES")
# A failure that another try may not meet, and which is therefore not cached.
_PASSING = rb"Killed|Terminated|No space|quota|of memory"


class Untouched(Exception):
    """Why a source is left to the compiler alone."""


class NoGain(Untouched):
    """Its loops have been looked at, and the same source will give the same answer."""


class ToolFailed(Untouched):
    """The compiler gave an error."""


class Built(NamedTuple):
    """An object or assembly, the functions of libm that it calls, and lines for the log."""

    content: bytes
    libm: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()


def quietly(words: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    environment = {name: value for name, value in os.environ.items() if name not in DEPENDENCIES}
    # make's job server is an open file.
    return subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment,
        close_fds=False,
    )


def output_of(words: Sequence[str], job: str) -> bytes:
    if (done := quietly(words)).returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        first = next(
            (each for each in lines if "error" in each.lower()), f"status {done.returncode}"
        )
        if done.returncode < 0 or re.search(_PASSING, done.stderr):
            raise OSError(first)
        raise ToolFailed(f"the compiler could not {job}: {first}")
    return done.stdout
