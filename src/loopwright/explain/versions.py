"""Which of a kernel's versions runs, and what each does, in words."""

import math
from collections.abc import Iterator, Mapping

from loopwright.emit.choice import titles
from loopwright.ir.affine import TRUE, conjuncts
from loopwright.ir.code import For, items
from loopwright.ir.errors import bindings
from loopwright.ir.printer import format_condition
from loopwright.ir.program import Program
from loopwright.ir.region import Region
from loopwright.ir.tree import Loop, loops
from loopwright.lower.concurrency import work_and_least
from loopwright.poly.loopgen import generate


def _chosen(program: Program, sizes: Mapping[str, int]) -> int:
    """The position among its variants of the one that runs."""
    taken = (n for n, each in enumerate(program.versions) if each.when.holds(sizes))
    return next(taken, len(program.versions))


def version_at(program: Program, sizes: Mapping[str, int]) -> str:
    return titles(program)[_chosen(program, sizes)]


def variant_at(program: Program, sizes: Mapping[str, int]) -> Program:
    return program.variants[_chosen(program, sizes)]


def when_each_runs(program: Program) -> Iterator[str]:
    *names, last = titles(program)
    for name, version in zip(names, program.versions, strict=True):
        if version.when.is_always:
            yield f"{name} runs at all {'other ' * (name != names[0])}sizes"
            return
        yield f"{name} runs if {version.when.text}"
    yield f"{last} runs at all {'other ' * bool(names)}sizes"


def guards(region: Region) -> Iterator[str]:
    """What sends a call to the source's loops, apart from its version and from sizes so large that
    they might overflow."""
    conditions = region.program.precondition, *(each.reachable for each in region.operands.values())
    needed = dict.fromkeys(part for each in conditions for part in conjuncts(each) if part != TRUE)
    if tests := [*map(format_condition, needed), *region.baked.checks]:
        joined = (f"({each})" if " or " in each and len(tests) > 1 else each for each in tests)
        yield f"the source's loops run unless {' and '.join(joined)}"
    rivals: dict[str, dict[str, None]] = {}
    for footprint in region.footprint, region.surveyed:
        for pair in footprint.conflicts:
            first, second = (region.operands[footprint.spans[n].operand].variable for n in pair)
            rivals.setdefault(first, {})[second if second != first else "itself"] = None
    if rivals:
        pairs = (f"{name} overlaps {' or '.join(others)}" for name, others in rivals.items())
        yield f"the source's loops run if {', or '.join(pairs)}"
    if region.needs_openmp:
        yield "the source's loops run in a build without OpenMP"


def call_report(program: Program, sizes: Mapping[str, int]) -> Iterator[str]:
    """The version that these sizes get and why, and then a line for each of its nests."""
    number = _chosen(program, sizes)
    tested = program.versions[: number + 1]
    names = {name for each in tested for factor in each.when.factors for name in factor.names}
    reason = ""
    if names:
        tests = [f"`{each.when.text}`" for each in tested]
        reason = f"{tests[-1]} holds" if number < len(tested) else f"{' and '.join(tests)} fail"
        reason += "s" * (number == len(tested) == 1)
        reason = f", since {reason} with {bindings({n: v for n, v in sizes.items() if n in names})}"
    yield f"This call runs {titles(program)[number]}{reason}."
    variant = program.variants[number]
    code = generate(variant)
    teams = {
        each.name: each for each in items(code) if isinstance(each, For) and each.marks.threads
    }
    for nest in (node for node in variant.body if isinstance(node, Loop)):
        inside = [loop for _, loop in loops((nest,))]
        done = [_team(teams[e.name], sizes) for e in inside if e.threads and e.name in teams]
        lanes = ", ".join(dict.fromkeys(f'"{each.name}"' for each in inside if each.vector))
        done += [f"SIMD lanes on {lanes}"] * bool(lanes)
        done += ["a call of BLAS"] * any(each.blas for each in inside)
        line = f"line {nest.place.line}, " if nest.place else ""
        yield f'  {line}"{nest.name}": {"; ".join(dict.fromkeys(done)) or "no threads or lanes"}'


def _team(loop: For, sizes: Mapping[str, int]) -> str:
    assert loop.marks.threads is not None
    text = f'threads on "{loop.name}"'
    if loop.marks.threads.min_work is None:
        return text
    work, least = work_and_least(
        loop, lambda each: each.evaluate(sizes) if each.names <= sizes.keys() else math.nan
    )
    if math.isnan(work - least):
        return f"{text} where it has {loop.marks.threads.min_work} instances"
    return text if work >= least else f"{text}, idle here, since {work} instances are under {least}"
