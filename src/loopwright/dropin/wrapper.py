"""`loopwright cc`: the user's command runs as it was given, and then we better what it made.

So diagnostics, dependency files and the exit status are the compiler's own, and whatever goes wrong
on our side leaves the compiler's output in place. A command that has run before may be played back.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from loopwright.dropin import shortcut
from loopwright.dropin.command import Argument, Command, Role
from loopwright.dropin.compiler import Compiler
from loopwright.dropin.linking import runtime_flags
from loopwright.dropin.listing import Listing
from loopwright.dropin.process import log, replace_file, restore_locale
from loopwright.dropin.settings import includes_files, require_plain_flags
from loopwright.dropin.tools import Built, NoGain, Untouched, quietly

if TYPE_CHECKING:
    from loopwright.dropin.replay import Recording

# In characters. The compiler takes no longer over such a one than playing it back would.
_SHORT_SOURCE = 3000
# What a shell says of a command that it cannot find, or cannot run.
_NOT_FOUND, _NOT_RUNNABLE = 127, 126


def cc(words: Sequence[str]) -> int:
    """Do what the compiler's command does, and give its exit status."""
    restore_locale()
    # So that children and temporary files go too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    command, runtime = Command((words[0],), ()), list[str]()
    with _never_failing(words[0]):
        command = Command.of(words)
        if not (command.stops_at or command.words(Role.OTHER)):
            runtime = runtime_flags(command)
        if runtime and not command.sources and _links_silently([*words, *runtime]):
            return 0
    listings, recording = _listings(words, command), None
    for source, listing in listings.items() if command.stops_at else ():
        with _never_failing(source.words[0]):
            if (recording := _recording(command, listing)) and recording.play():
                return 0
    try:
        compiler = Compiler(words, is_heard=recording is not None)
    except OSError as error:
        print(f"loopwright cc: cannot run {words[0]}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
    built: dict[Argument, Built] = {}
    futile: dict[Argument, str] = {}
    with compiler:
        for source, listing in (each for each in listings.items() if each[1].has_loops()):
            with _never_failing(source.words[0]):
                from loopwright.dropin.objects import improved

                try:
                    built[source] = improved(command, listing, is_futile=compiler.has_failed)
                except NoGain as reason:
                    futile[source] = _untouched(source.words[0], reason)
                    raise
                log("\n".join(built[source].notes))
        status, said = compiler.wait()
    if status:
        return status
    if not command.stops_at:
        if built or runtime:
            with _never_failing(words[0]):
                return _link_again(words, command, listings, built)
        return 0
    for source, each in built.items():
        with _never_failing(source.words[0]):
            _replace(command, source, each)
            if recording and said is not None:
                recording.keep(said, "\n".join(each.notes))
    for source, note in futile.items():
        with _never_failing(source.words[0]):
            if recording and said is not None and len(listings[source].own_code()) > _SHORT_SOURCE:
                recording.keep(said, note)
            else:
                _remember(words, command, listings[source], note)
    return 0


def _listings(words: Sequence[str], command: Command) -> dict[Argument, Listing]:
    """Of the sources that can be read again."""
    listings = {}
    for source in command.sources:
        with _never_failing(source.words[0]):
            listings[source] = listing = _listing(command, source)
            if not listing.has_loops():
                _remember(words, command, listing, "")
    return listings


def _recording(command: Command, listing: Listing) -> "Recording | None":
    if not listing.has_loops():
        return None
    from loopwright.dropin.replay import Recording

    return Recording.of(command, listing)


@contextlib.contextmanager
def _never_failing(subject: str) -> Iterator[None]:
    try:
        yield
    except Untouched as reason:
        log(_untouched(subject, reason))
    except Exception:
        import traceback

        log(_untouched(subject, f"internal error\n{traceback.format_exc()}"))


def _untouched(subject: str, reason: object) -> str:
    return f"{subject}: untouched: {reason}"


def _remember(words: Sequence[str], command: Command, listing: Listing, notes: str) -> None:
    """A command that links may need the runtime for its other inputs."""
    if command.stops_at and len(command.sources) == 1:
        responses = (each[1:] for each in words if each.startswith("@"))
        shortcut.remember(words, [*listing.files(), *responses], notes)


def _links_silently(words: Sequence[str]) -> bool:
    done = quietly(words)
    return not (done.returncode or done.stdout or done.stderr)


def _listing(command: Command, source: Argument) -> Listing:
    require_plain_flags(command)
    if not _is_file(source.words[0]):
        raise Untouched("it is no file that can be read twice")
    output = command.output(source)
    if output == "-" or (os.path.exists(output) and not _is_file(output)):
        raise Untouched("its output is no file")
    try:
        return Listing.of(command, source.words[0])
    except (FileNotFoundError, PermissionError) as error:
        raise Untouched(f"the compiler cannot be run: {error.strerror}") from None


def _is_file(path: str) -> bool:
    """`/dev/stdin` may lead to one, but not for the programs that we start."""
    return os.path.isfile(path) and not path.startswith(("/dev/std", "/dev/fd/", "/proc/"))


def _replace(command: Command, source: Argument, built: Built) -> None:
    output = os.path.realpath(command.output(source))
    with open(output, "rb") as file:
        original = file.read()
    # Such a program may be linked without `-lm`. An object for `-flto` does not say what it calls.
    is_lto = command.last(r"-f(no-)?lto.*").startswith("-flto")
    if built.libm and not is_lto and not any(name.encode() in original for name in built.libm):
        raise Untouched(f"only the new loops would call `{min(built.libm)}`")
    replace_file(output, built.content)


def _link_again(
    words: Sequence[str],
    command: Command,
    listings: dict[Argument, Listing],
    built: dict[Argument, Built],
) -> int:
    """With our objects in place of its sources, and the runtime that they and its others need."""
    if not all(map(_is_file, command.words(Role.INPUT))):
        raise Untouched("one of its inputs is no file that can be read twice")
    import tempfile

    from loopwright.dropin.objects import plain

    contents = {source: each.content for source, each in built.items()}
    for source, listing in listings.items():
        # Or a build from the cache would compile it twice.
        if source not in contents and not includes_files(listing):
            contents[source] = plain(command, source.words[0], listing)
    with tempfile.TemporaryDirectory(prefix="loopwright-") as scratch:
        paths = {source: os.path.join(scratch, f"{n}.o") for n, source in enumerate(contents)}
        for source, path in paths.items():
            with open(path, "wb") as file:
                file.write(contents[source])
        again = [*command.compiler, "-w"]
        for each in command.arguments:
            if each in paths:
                again += ["-x", "none", paths[each]]
            elif each.role is Role.INPUT:
                again += ["-x", each.language, *each.words]
            elif each.role not in (Role.REPORT, Role.MODE):
                again += each.words
        done = quietly([*again, *runtime_flags(command, paths.values())])
    if not done.returncode:
        return 0
    log(f"{words[0]}: linked without our code: {done.stderr.decode(errors='replace')}")
    # A link that fails removes its output.
    return quietly(words).returncode
