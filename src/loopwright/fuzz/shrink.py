"""Makes a failing case smaller while it breaks the same promise."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from loopwright.fuzz.specimen import Case, Failure

_NUMBERED = re.compile(r"(\bS|\b\w+#)(\d+)")
# A parenthesised pair of operands, with no parentheses inside.
_PAIR = re.compile(r"(?<![\w)])\((\w+(?:\[[^()]*?\])*) [-+*^] (\w+(?:\[[^()]*?\])*)\)")
# Without such a line, a loop would not end, threads would race, or CPython would not be allowed its
# statements.
_NEEDED = re.compile(r" *(turn\d+ \+= |if .*turn\d+ < |#pragma omp |TRACE.clear)")
_DIRECTIVE = re.compile(r" *#pragma omp (?!barrier)")


def shrink(failure: Failure, attempt: Callable[[Case], Failure | None], seconds: float) -> Failure:
    deadline, tried = time.monotonic() + seconds, set()
    while True:
        for case in _smaller(failure.case):
            if time.monotonic() > deadline:
                return failure
            if case not in tried:
                tried.add(case)
                if (found := attempt(case)) and found.promise == failure.promise:
                    failure = found
                    break
        else:
            return failure


def _smaller(case: Case) -> Iterator[Case]:
    for at in reversed(range(len(case.steps))):
        yield replace(case, steps=case.steps[:at] + case.steps[at + 1 :])
    if case.fp != "strict":
        yield replace(case, fp="strict")
    if case.specimen.is_generated:
        for source, is_renumbered in _simpler_sources(case.specimen.source):
            if case.specimen.is_program and _reads_unset_local(source):
                continue
            for steps in _renumberings(case.steps) if is_renumbered else [case.steps]:
                yield replace(case, specimen=replace(case.specimen, source=source), steps=steps)


def _reads_unset_local(source: str) -> bool:
    """Only the oracle knows that such a read is undefined, and whole programs do without it."""
    used = set(re.findall(r"(?<!\w )\b(t\d+)\[", source))
    return bool(used - set(re.findall(r"^ *(t\d+)\[.*\] = ", source, re.M)))


def _simpler_sources(source: str) -> Iterator[tuple[str, bool]]:
    """Each simpler text, and whether its statements or loops may have other numbers."""
    lines = source.splitlines(keepends=True)
    depths = [len(line) - len(line.lstrip()) for line in lines] + [0]
    for start, line in enumerate(lines):
        if not depths[start] or line.lstrip().startswith("}") or _NEEDED.match(line):
            continue
        end = next(at for at in range(start + 1, len(depths)) if depths[at] <= depths[start])
        inside = [each[4:] for each in lines[start + 1 : end]]
        # A directive goes with its statement, and the body of that cannot do without it.
        is_directed = bool(_DIRECTIVE.match(lines[start - 1]))
        before = "".join(lines[: start - is_directed])
        after = "".join(lines[end + line.endswith("{\n") :])
        if line.endswith(",\n"):
            name = re.findall(r"(\w+)[:[,]", line)[0]
            if not re.search(rf"\b{name}\b", before + after):
                yield before + after, False
            continue
        yield before + after, True
        if inside and not is_directed:
            yield before + "".join(inside) + after, line.lstrip().startswith("for")
    for pair in _PAIR.finditer(source):
        for operand in pair.groups():
            yield source[: pair.start()] + operand + source[pair.end() :], False


def _renumberings(steps: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The steps as they are, and as they would read with one statement or loop gone."""
    yield steps
    for stem, gone in sorted({found for step in steps for found in _NUMBERED.findall(step)}):

        def lowered(found: re.Match[str], stem: str = stem, gone: int = int(gone)) -> str:
            is_later = found[1] == stem and int(found[2]) >= max(gone, 1)
            return f"{found[1]}{int(found[2]) - is_later}"

        yield tuple(_NUMBERED.sub(lowered, step) for step in steps)
    yield tuple(re.sub(r"#\d+", "", step) for step in steps)
