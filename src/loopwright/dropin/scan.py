"""What `cc` would do to each function of a source, and what stops more."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loopwright.dropin import database
from loopwright.dropin.command import Argument, Command, Role
from loopwright.dropin.database import Entry
from loopwright.dropin.listing import Listing
from loopwright.dropin.planning import FunctionPlan, Improved, plans
from loopwright.dropin.settings import Settings, require_plain_flags
from loopwright.dropin.survey import Function, Survey
from loopwright.dropin.tools import ToolFailed, Untouched
from loopwright.explain.versions import guards, when_each_runs
from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.files import C_SUFFIXES
from loopwright.ir.compiler import compiler_command
from loopwright.ir.errors import Blocker, Place, SourceError
from loopwright.ir.types import FpMode


@dataclass(frozen=True)
class ScannedRegion:
    line: int
    threads: bool
    lanes: bool
    notes: list[str]


@dataclass(frozen=True)
class ScannedBlocker:
    file: str
    line: int
    reason: str


@dataclass(frozen=True)
class ScannedFunction:
    """It may be in a header."""

    name: str
    file: str
    line: int
    regions: list[ScannedRegion]
    blockers: list[ScannedBlocker]
    # Of the user's own threads.
    races: list[ScannedBlocker]


@dataclass(frozen=True)
class ScannedFile:
    """Its fields, and theirs, are those of `scan --json`."""

    file: str
    fp: FpMode | None = None
    # Why all of it is left to the compiler.
    untouched: str | None = None
    functions: list[ScannedFunction] = field(default_factory=list)


def sources(path: Path, flags: Sequence[str]) -> list[Entry]:
    """The C files that the path stands for, with their project's flags and then these."""
    if not path.exists():
        raise SourceError("there is no such file or folder", Place(str(path)))
    if path.is_dir():
        files = _visible(path, "*.c")
    elif path.suffix in C_SUFFIXES:
        files = [path]
    elif path.suffix != ".json":
        raise SourceError(f"expected a C file, a folder or a {database.NAME}", Place(str(path)))
    elif not (listed := database.entries(path)):
        raise SourceError("it lists no C file", Place(str(path)))
    else:
        return [_with(listed[each], flags) for each in sorted(listed)]
    if not files:
        raise SourceError("there is no C file in it", Place(str(path)))
    folder = path if path.is_dir() else path.parent
    listed = database.entries(found) if (found := database.find(folder)) else {}
    # With no flags to go by, a header may be anywhere in the folder.
    headers = _visible(path, "*.h") if path.is_dir() else []
    homes = dict.fromkeys(home for each in headers for home in each.parents[1::-1])
    guessed = Command.of([*compiler_command(), *(f"-idirafter{each}" for each in homes)])
    return [_with(listed.get(each.resolve(), Entry(each, guessed)), flags) for each in files]


def _visible(folder: Path, pattern: str) -> list[Path]:
    """Not in `.git` and its like, nor among CMake's trials."""
    inner = (each.relative_to(folder) for each in folder.rglob(pattern) if each.is_file())
    shown = (e for e in inner if not any(p[0] == "." or p == "CMakeFiles" for p in e.parts))
    return [folder / each for each in sorted(shown)]


def _with(entry: Entry, flags: Sequence[str]) -> Entry:
    """A build for debugging is scanned as it would be with `-O2`."""
    arguments = *entry.command.arguments, *Command.of(["cc", *flags]).arguments
    command = entry.command._replace(arguments=arguments)
    if command.last("-O.*") in ("", "-O0", "-Og"):
        command = command._replace(arguments=(*arguments, Argument(Role.CODE, ("-O2",))))
    return entry._replace(command=command)


def scan(entry: Entry, fp: FpMode | None, *, is_alone: bool) -> ScannedFile:
    """By default, `fp` follows from the flags. A file that `is_alone` must preprocess."""
    name = _shown(str(entry.file))
    try:
        require_plain_flags(entry.command)
        listing = Listing.of(entry.command, os.path.abspath(entry.file))
        if not listing.has_loops():
            return ScannedFile(name)
        settings = Settings.of(entry.command, listing)
        settings = settings._replace(fp=fp or settings.fp)
        with tempfile.TemporaryDirectory(prefix="loopwright-") as scratch:
            survey = Survey(entry.command, listing, settings, Path(scratch))
            functions = [_function(survey, *each) for each in plans(survey).items()]
    except Untouched as reason:
        if is_alone and isinstance(reason, ToolFailed):
            raise SourceError(str(reason), Place(name)) from None
        return ScannedFile(name, untouched=str(reason))
    return ScannedFile(name, settings.fp, None, functions)


def _function(survey: Survey, function: Function, plan: FunctionPlan) -> ScannedFunction:
    place = function.place

    def told(blockers: Iterable[Blocker]) -> list[ScannedBlocker]:
        placed = ((each.place or place, each.reason) for each in dict.fromkeys(blockers))
        found = (ScannedBlocker(_shown(at.file), at.line, reason) for at, reason in placed)
        return sorted(found, key=lambda each: (each.file, each.line))

    return ScannedFunction(
        function.declaration.name,
        _shown(place.file),
        place.line,
        sorted((_region(survey, each) for each in plan.improved), key=lambda each: each.line),
        told([*plan.left, *_objections(survey, function.declaration, plan)]),
        told(plan.races),
    )


def _region(survey: Survey, improved: Improved) -> ScannedRegion:
    region, program, done, _ = improved
    notes = [*done, *when_each_runs(program), *guards(region)]
    return ScannedRegion(
        survey.place(region.program.place).line,
        any(each.threads for each in improved.loops),
        any(each.vector for each in improved.loops),
        [survey.retold(each) for each in notes],
    )


def _objections(survey: Survey, function: Declaration, plan: FunctionPlan) -> Iterator[Blocker]:
    """Why the loops that are in no region were not read. A nest gives each reason once."""
    tokens, source = survey.unit.tokens, survey.unit.source
    taken = [
        range(source.line_of(r.start), source.line_of(r.stop - 1) + 1) for r, *_ in plan.improved
    ]
    told: dict[str, range] = {}
    for loop in survey.sketcher.loops(function.body or range(0)):
        line, reason = tokens[loop.start].line, survey.sketcher.objection(loop, function)
        is_new = reason is not None and loop.start not in told.get(reason, ())
        if reason and is_new and not any(line in each for each in taken):
            told[reason] = loop
            yield Blocker(survey.place(Place(source.name, line)), reason)


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith(os.pardir) else relative
