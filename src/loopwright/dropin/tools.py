"""Running the compiler for our own ends, and saying what came of it."""

import os
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

LOG = "LOOPWRIGHT_LOG"
# With these, gcc would write the user's dependency file.
_DEPENDENCIES = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES")


class Untouched(Exception):
    """Why a source is left to the compiler alone."""


class ToolFailed(Untouched):
    """The compiler gave an error."""


class Built(NamedTuple):
    """An object or assembly, and the functions of libm that it calls."""

    content: bytes
    libm: frozenset[str] = frozenset()


def quietly(words: Sequence[str], folder: str | None = None) -> subprocess.CompletedProcess[bytes]:
    environment = {name: value for name, value in os.environ.items() if name not in _DEPENDENCIES}
    # make's job server is an open file.
    return subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd=folder,
        env=environment,
        close_fds=False,
    )


def output_of(words: Sequence[str], job: str, folder: str | None = None) -> bytes:
    if (done := quietly(words, folder)).returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        first = next((each for each in lines if "error" in each.lower()), f"status {done.returncode}")
        raise ToolFailed(f"the compiler could not {job}: {first}")
    return done.stdout


def log(text: str) -> None:
    """Standard error is the compiler's, so our notes go only where the user asks for them."""
    if path := os.environ.get(LOG):
        try:
            with open(path, "ab", buffering=0) as file:
                file.write(os.fsencode(f"{text}\n"))
        except OSError:
            return
