"""The object, or the assembly, of a source with its loops improved."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.dropin import threads
from loopwright.dropin.command import Command
from loopwright.dropin.listing import Line, Listing, Origin, marked
from loopwright.dropin.settings import Settings
from loopwright.dropin.survey import TAG, UNRESERVED, Survey
from loopwright.dropin.tools import Built, NoGain, output_of
from loopwright.frontend.c.library import is_pure

if TYPE_CHECKING:
    from loopwright.dropin.planning import Improved

# Our loops declare their iterators. These take the place of a C that does not allow that.
_C99 = {
    **dict.fromkeys(("-ansi", "-std=c89", "-std=c90", "-std=iso9899:1990"), "-std=c99"),
    "-std=iso9899:199409": "-std=c99",
    **dict.fromkeys(("-std=gnu89", "-std=gnu90"), "-std=gnu99"),
}
_AS_IN_C89 = ("-fgnu89-inline", "-Wno-implicit-int", "-Wno-implicit-function-declaration")


def build(command: Command, listing: Listing, scratch: Path) -> Built:
    survey = Survey(command, listing, Settings.of(command, listing), scratch)
    if not any(each.promise for each in survey.functions):
        raise NoGain("no loop can gain")
    # Many files have loops but none worth these imports.
    from loopwright.dropin.planning import plans

    made = plans(survey).values()
    races = [f"{each.place}: warning: {each.reason}" for plan in made for each in plan.races]
    if not (improved := [each for plan in made for each in plan.improved]):
        raise NoGain("\n".join(["no loop gains", *races]))
    assembly = _assembly(command, survey, improved, scratch)
    content = assembly.encode(errors="surrogateescape")
    if command.stops_at != "-S":
        (source := scratch / "new.s").write_bytes(content)
        new = scratch / "new.o"
        output_of([*survey.compiler, "-fno-lto", "-c", str(source), "-o", str(new)], "assemble it")
        content = new.read_bytes()
    programs = (each.program for each in improved)
    notes = tuple(f"{survey.place(each.place)}: optimised, in `{each.name}`" for each in programs)
    called = re.findall(r"(?m)^\s+(?:callq?|jmp|bl?)\s+(?:_ZGV\w+?_)?([a-z]\w*)", assembly)
    return Built(content, frozenset(filter(is_pure, called)), (*notes, *races))


def _assembly(
    command: Command, survey: Survey, improved: Sequence["Improved"], scratch: Path
) -> str:
    from loopwright.emit.region import rewrite

    settings, regions = survey.settings, []
    for region, program, *_ in improved:
        baked = replace(region.baked, checks=(threads.IS_LINKED, *region.baked.checks))
        regions.append((replace(region, baked=baked), program, ""))
    rows = rewrite(regions, settings.fp).decode(errors="surrogateescape").split("\n")
    ours = [row for row in rows if not TAG.search(row)]
    is_threaded = settings.may_add_threads and any(map(threads.TEAM.search, ours))
    is_weak = is_threaded and not settings.needs_runtime
    # Without threads of our own, the runtime must not be named unless the user's code does.
    openmp = ["-fopenmp"] if is_threaded or settings.needs_runtime else ["-fno-openmp"]
    flags = [*survey.compiler, *openmp, "-fopenmp-simd", "-fno-lto"]
    if newer := _C99.get(command.last(r"-ansi|-std=.*")):
        flags += [newer, *_AS_IN_C89]
    prelude = threads.prelude(is_weak=is_weak) if is_threaded else threads.NO_RUNTIME
    lines = _expanded(survey, flags, prelude, rows, scratch, announces=is_threaded)
    if "__clang__" in settings.macros:
        # It expands its own macros even in preprocessed text, and there ignores `-U`.
        lines[:0] = [Line(f"#undef {each}", survey.main) for each in UNRESERVED]
        # Where it may assume that there is none, an infinity that starts our maximum is undefined.
        if any(re.search("__builtin_(inf|nan)", row) for row in ours):
            flags += ["-fhonor-infinities", "-fhonor-nans"]
    (source := scratch / "new.i").write_bytes(
        marked(survey.main, lines).encode(errors="surrogateescape")
    )
    made = output_of([*flags, "-S", str(source), "-o", "-"], "compile the new loops")
    assembly = made.decode(errors="surrogateescape")
    return threads.weakened(assembly) if is_weak else assembly


def _expanded(
    survey: Survey, flags: list[str], prelude: str, rows: list[str], scratch: Path, announces: bool
) -> list[Line]:
    """With our own macros expanded. What we added comes from the line of the user's after it."""
    first = prelude.count("\n")
    rows = [*prelude.splitlines(), *rows]
    origins: list[Origin] = []
    for row in reversed(rows):
        tag = TAG.search(row)
        origins.append(survey.lines[int(tag[1])].origin if tag else (origins or [survey.main])[-1])
    origins.reverse()
    (source := scratch / "new.c").write_bytes("\n".join(rows).encode(errors="surrogateescape"))
    # Our code asks for the version of the C library, whose headers are no longer included.
    library = [
        f"-D{n}={v}" for n, v in survey.settings.macros.items() if n.startswith("__GLIBC_MI")
    ]
    text = output_of([*flags, *library, "-E", str(source)], "preprocess the new loops")
    lines = []
    for row, origin in Listing(text.decode(errors="surrogateescape")).lines():
        at = origin.line - 1
        is_ours = at >= first and not TAG.search(rows[at])
        if announces and is_ours and row.lstrip().startswith("#") and threads.TEAM.search(row):
            row = threads.announced(row)
        lines.append(Line(row, origins[at]))
    return lines
