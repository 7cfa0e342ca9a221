"""The user's own command, while it runs."""

import contextlib
import os
import subprocess
from collections.abc import Sequence


class Compiler(contextlib.AbstractContextManager["Compiler"]):
    """If it `is_heard`, its standard error passes through us. Where ours is a terminal it then gets
    one too, and so keeps its colours."""

    def __init__(self, words: Sequence[str], *, is_heard: bool) -> None:
        self._ours = theirs = None
        if is_heard:
            with contextlib.suppress(OSError):
                self._ours, theirs = _terminal() if os.isatty(2) else os.pipe()
        self._process = subprocess.Popen(words, stderr=theirs, close_fds=False)
        if theirs is not None:
            os.close(theirs)

    def __exit__(self, *_: object) -> None:
        self._process.terminate()

    def has_failed(self) -> bool:
        return bool(self._process.poll())

    def wait(self) -> tuple[int, bytes | None]:
        """Its status as a shell gives it, and what it said, if that was heard."""
        said = b""
        # A terminal ends with an error.
        with contextlib.suppress(OSError):
            while self._ours is not None and (text := os.read(self._ours, 2**16)):
                say(text)
                said += text
        status = self._process.wait()
        return status if status >= 0 else 128 - status, None if self._ours is None else said


def say(text: bytes) -> None:
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stream:
        stream.write(text)


def _terminal() -> tuple[int, int]:
    import termios
    import tty

    ours, theirs = os.openpty()
    tty.setraw(theirs)
    termios.tcsetwinsize(theirs, termios.tcgetwinsize(2))
    return ours, theirs
