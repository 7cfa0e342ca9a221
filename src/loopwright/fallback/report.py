"""Words for what runs in CPython, and for what has become of the nests."""

import ast
from collections.abc import Iterator, Sequence

from loopwright.explain.versions import call_report
from loopwright.fallback.crossing import Crossing, FormulaCrossing
from loopwright.fallback.mixture import Mixtures
from loopwright.frontend.python.numba.options import Semantics
from loopwright.ir.errors import Blocker, FallbackWarning


def warning(
    name: str, blockers: Sequence[Blocker], semantics: Semantics, is_numbas: bool
) -> FallbackWarning:
    if is_numbas:
        head = f"`{name}` cannot be compiled whole, because of these parts:"
        end = "It is left to Numba, or to CPython if Numba refuses it too."
        return FallbackWarning(
            "\n".join([head, *(f"  {each}" for each in blockers), end]), blockers
        )
    lines = [
        f"`{name}` cannot be compiled whole. These parts run in CPython:",
        *(f"  {each}" for each in blockers),
        f"The nests between them are compiled where that pays. After a call, `{name}.explain(...)` "
        "tells which were.",
    ]
    if semantics.numba_types:
        lines.append(
            "In CPython, operators follow Numba's rules. Functions such as `np.sqrt` follow their "
            "own, and a variable does not widen to the type that another path gives it."
        )
    return FallbackWarning("\n".join(lines), blockers)


def nest_reports(mixtures: Mixtures) -> Iterator[str]:
    """The types of a nest are only known once CPython has got there, so this goes by past calls."""
    for mixture in mixtures:
        crossings = sorted(mixture.crossings, key=lambda each: each.fragment.code.co_firstlineno)
        covered = 0
        for crossing in crossings:
            first, last = _lines(crossing)
            is_formula = isinstance(crossing, FormulaCrossing)
            if crossing.crossed or crossing.blockers or (first > covered and not is_formula):
                lines = f"line {first}" if first == last else f"lines {first} to {last}"
                what = "array formulas" if is_formula else "nest"
                head, *details = _fate(crossing)
                yield f"The {what} in {lines} of {mixture.original.co_qualname}: {head}"
                yield from (f"  {line}" for line in details)
                covered = covered if crossing.blockers else max(covered, last)


def _lines(crossing: Crossing) -> tuple[int, int]:
    tree = crossing.fragment.source.tree
    return tree.lineno, max(getattr(node, "end_lineno", 0) or 0 for node in ast.walk(tree))


def _fate(crossing: Crossing) -> list[str]:
    if crossing.blockers:
        return ["CPython ran it last, because of this:", *map(str, crossing.blockers)]
    if (latest := crossing.specialisations.latest()) is None:
        return ["it is compiled when a call first gets there with enough work for it."]
    times = "once" if crossing.crossed == 1 else f"{crossing.crossed} times"
    head = f"it has run as machine code {times}"
    head += ", and is left to CPython where that is faster." if crossing.has_lost else "."
    return [head, *call_report(latest.schedule._program, latest.sizes)]
