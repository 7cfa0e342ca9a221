"""A command that left its sources untouched is handed straight to the compiler the next time.

That is most commands of most builds, and looking at a source takes as long as compiling a short
one. The sizes and times of its files decide. A change that they miss can cost only a gain, since
what is built is the compiler's own.
"""

import contextlib
import os
import signal
import zlib
from collections.abc import Iterable, Sequence

from loopwright.dropin.process import log, replace_file, restore_locale, settings


def take(words: Sequence[str]) -> None:
    """This process becomes the compiler, if there is nothing else to do."""
    with contextlib.suppress(Exception):
        if _is_remembered(words) or _needs_nothing(words):
            restore_locale()
            # Python ignores these, and so would the compiler.
            for each in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(each, signal.SIG_DFL)
            os.execvp(words[0], list(words))


def _is_remembered(words: Sequence[str]) -> bool:
    """If so, the log gets the same notes again."""
    key = _key(words)
    with contextlib.suppress(OSError, ValueError):
        with open(entry := _entry(key), "rb") as file:
            notes, stamps, *files, own_key = os.fsdecode(file.read()).split("\0")
        if own_key == key and stamps == _stamps(files):
            os.utime(entry)
            if notes:
                log(notes)
            return True
    return False


def _needs_nothing(words: Sequence[str]) -> bool:
    """Whether it has no C source, and links none of our threads."""
    from loopwright.dropin.command import Command
    from loopwright.dropin.linking import runtime_flags

    command = Command.of(words)
    return not command.sources and bool(command.stops_at or not runtime_flags(command))


def remember(words: Sequence[str], files: Iterable[str], notes: str) -> None:
    """That nothing gains while these `files` stay as they are, and what the log says of it."""
    key, files = _key(words), [__file__, *files]
    with contextlib.suppress(OSError):
        os.makedirs(folder(), 0o700, exist_ok=True)
        replace_file(_entry(key), os.fsencode("\0".join([notes, _stamps(files), *files, key])))


def folder() -> str:
    """The cache, as `runtime.lookup` has it on Linux. Its imports would double our time."""
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME", "").strip() or "~/.cache", "loopwright")
    return os.path.expanduser(os.environ.get("LOOPWRIGHT_CACHE_DIR") or usual)


def _key(words: Sequence[str]) -> str:
    return ascii((os.path.realpath(os.curdir), settings(), *words))


def _entry(key: str) -> str:
    return os.path.join(folder(), f"{zlib.crc32(key.encode()):08x}.untouched")


def _stamps(files: Iterable[str]) -> str:
    return ascii([(each.st_size, each.st_mtime_ns) for each in map(os.stat, files)])
