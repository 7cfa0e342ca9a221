"""What `cc` needs even where it only passes a command on. It imports next to nothing."""

import contextlib
import os

LOG = "LOOPWRIGHT_LOG"


def log(text: str) -> None:
    """Standard error is the compiler's, so our notes go only where the user asks for them."""
    if path := os.environ.get(LOG):
        with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
            file.write(os.fsencode(f"{text}\n"))


def settings() -> list[tuple[str, str]]:
    """Those of our variables that may change what is built."""
    return sorted(e for e in os.environ.items() if e[0].startswith("LOOPWRIGHT_") and e[0] != LOG)


def restore_locale() -> None:
    """Python makes a C locale a UTF-8 one, in which the compiler would quote differently."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = dict(each.partition(b"=")[::2] for each in file.read().split(b"\0"))
        os.environb.pop(b"LC_CTYPE", None)
        os.environb.update({name: given[name] for name in given.keys() & {b"LC_CTYPE"}})


def replace_file(path: str, content: bytes) -> None:
    """Whole or not at all."""
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
