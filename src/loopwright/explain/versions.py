"""Which of a kernel's versions a call runs, in words."""

from collections.abc import Mapping

from loopwright.ir.program import Program

SOURCE, FULL = "the source's order", "the full version"


def titles(program: Program) -> list[str]:
    """One for each of its variants."""
    lighter = [each for each in program.versions if not each.is_source]
    names = [
        SOURCE
        if each.is_source
        else "the light version"
        if len(lighter) == 1
        else f"version {number}"
        for number, each in enumerate(program.versions, 1)
    ]
    return [*names, FULL]


def chosen(program: Program, sizes: Mapping[str, int]) -> int:
    """The position among its variants of the one that runs."""
    taken = (n for n, each in enumerate(program.versions) if each.when.holds(sizes))
    return next(taken, len(program.versions))


def version_at(program: Program, sizes: Mapping[str, int]) -> str:
    return titles(program)[chosen(program, sizes)]
