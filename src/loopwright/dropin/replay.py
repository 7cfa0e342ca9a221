"""A command that has succeeded is not run again while its source stays the same.

What it wrote and what it said come from the cache, as with ccache. The preprocessor still runs each
time, so a new header that hides an old one is noticed.
"""

import contextlib
import hashlib
import os
import pickle
import re
from pathlib import Path

from loopwright.dropin.command import Command, Role
from loopwright.dropin.compiler import say
from loopwright.dropin.listing import Listing
from loopwright.dropin.objects import identity
from loopwright.dropin.process import log, replace_file, settings
from loopwright.dropin.settings import cores, includes_files
from loopwright.dropin.tools import DEPENDENCIES
from loopwright.runtime.lookup import checksum, entry_for, recalled

# The reports that go to standard error, or to the file of dependencies.
_KNOWN_REPORT = r"-(W(?![ap],).*|-?pedantic.*|fdiagnostics-(color|show).*|MM?D|MP|M[FTQ].*)"
# The variables that sway the language and the looks of diagnostics, or the paths in an object.
_HEEDED = r"LANG.*|LC_.*|.*TERM.*|.*COLOR.*|COLUMNS|GCC_.*|CCC_.*|COMPILER_PATH|PWD"


class Recording:
    """The files that a command makes of its one source, its diagnostics, and our log."""

    def __init__(self, command: Command, listing: Listing) -> None:
        self._paths, self._sources = _outputs(command), listing.files()
        # Comments and layout sway warnings and debugging information, and a listing has neither.
        self._read = _digest(self._sources)
        text = hashlib.sha256(listing.text.encode(errors="surrogateescape")).hexdigest()
        heeded = sorted(each for each in os.environ.items() if re.fullmatch(_HEEDED, each[0]))
        place = os.getcwd(), heeded, settings(), cores(), os.isatty(2) and os.get_terminal_size(2)
        self._key = ascii(("replay", identity(command), command.arguments, place, text, self._read))

    @staticmethod
    def of(command: Command, listing: Listing) -> "Recording | None":
        """None if the command may read or write a file that we do not know of."""
        reports = (each.words[0] for each in command.arguments if each.role is Role.REPORT)
        is_known = (
            # A launcher has a cache of its own.
            len(command.compiler) == len(command.words(Role.INPUT)) == 1
            and all(re.fullmatch(_KNOWN_REPORT, each) for each in reports)
            and not (command.last("-Xassembler|-B.*|--?specs.*") or includes_files(listing))
            and os.environ.keys().isdisjoint(DEPENDENCIES)
            and all(map(_is_plain, _outputs(command)))
        )
        return Recording(command, listing) if is_known else None

    def play(self) -> bool:
        """Whether there was one."""
        if (kept := recalled(self._key)) is None:
            return False
        contents, said, notes = pickle.loads(kept)
        for path, content in zip(self._paths, contents, strict=True):
            replace_file(os.path.realpath(path), content)
        say(said)
        if notes:
            log(notes)
        return True

    def keep(self, said: bytes, notes: str) -> None:
        """Unless a source was changed while the compiler ran."""
        if _digest(self._sources) != self._read:
            return
        contents = [Path(path).read_bytes() for path in self._paths]
        (entry, key), kept = entry_for(self._key), pickle.dumps((contents, said, notes))
        with contextlib.suppress(OSError):
            replace_file(str(entry), kept + checksum(key, kept))


def _digest(paths: list[str]) -> list[str]:
    return [hashlib.sha256(Path(each).read_bytes()).hexdigest() for each in paths]


def _is_plain(path: str) -> bool:
    is_special = path == "-" or path.startswith(("/dev/", "/proc/"))
    return not is_special and (os.path.isfile(path) or not os.path.exists(path))


def _outputs(command: Command) -> list[str]:
    (source,) = command.sources
    output, reports = command.output(source), [e.words for e in command.arguments]
    if not {("-MD",), ("-MMD",)}.intersection(reports):
        return [output]
    named = ["".join(each)[3:] for each in reports if each[0].startswith("-MF")]
    return [output, *(named[-1:] or [os.path.splitext(output)[0] + ".d"])]
