"""Setting apart the ends of a loop, where its subscripts are clamped, wrapped or tested."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import MANY_STATEMENTS, Nest, Work
from loopwright.auto.planner import Planner, Setting
from loopwright.ir.affine import (
    Affine,
    Choice,
    Condition,
    Constraint,
    Extremum,
    all_of,
    conjuncts,
    maximum,
    minimum,
    var,
)
from loopwright.ir.expr import Holds, walk
from loopwright.ir.statement import Statement
from loopwright.poly.arithmetic import greatest, least
from loopwright.poly.flow import outer_name

# For telling which end of a loop a bound is near: its extent, and any other size.
_LONG, _NARROW = 10**6, 10
# A border is at most this part of the loop.
_THINNEST = 8
# Each cut triples the code inside, so tests are only followed through the loops over an image.
_TALLEST = 2


class Borders(BuiltinRule):
    """Cuts a loop that runs along rows, so that its interior has plain subscripts and no tests."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if (
            nest.depth < setting.trimmed
            or nest.is_short
            or nest.sign < 0
            or len(nest.works) > MANY_STATEMENTS
        ):
            return False
        if not (nest.height <= _TALLEST or any(_is_bent(work, nest) for work in nest.works)):
            return False
        starts, ends = _interior(nest)
        if not (starts or ends) or not nest.is_independent:
            return False
        name = planner.name(nest.address)
        with planner.successors(nest.address) as pieces:
            if starts:
                _, name = planner.cut(name, maximum(*starts))
            if ends:
                planner.cut(name, minimum(*ends))
        planner.note(nest, "has its borders set apart")
        for piece in pieces:
            if planner.is_loop(piece) and planner.nest(piece).height:
                planner.visit(piece, replace(setting, trimmed=nest.depth + 1))
        return True


class Triangles(BuiltinRule):
    """Cuts a row at the diagonal, where a value such as that of `np.triu` changes its formula."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if nest.children or not nest.depth or nest.depth < setting.trimmed or nest.trips:
            return False
        own = outer_name(nest.depth)
        values = (part for work in nest.works for part in walk(work.placed.value))
        tests = (
            t for part in values if isinstance(part, Holds) for t in constraints_in(part.condition)
        )
        points = {at for test in tests if (at := turning_point(test, own)) is not None}
        if len(points) != 1 or nest.sign < 0 or not nest.can_be_split:
            return False
        if (point := points.pop()).names.isdisjoint(map(outer_name, range(nest.depth))):
            return False
        with planner.successors(nest.address) as pieces:
            planner.cut(planner.name(nest.address), nest.named(point))
        planner.note(nest, "is cut at the diagonal")
        for piece in pieces:
            planner.visit(piece, replace(setting, trimmed=nest.depth + 1))
        return True


def _is_bent(work: Work, nest: Nest) -> bool:
    """Whether the loop runs along a row through a subscript that has cases."""
    along = nest.value(work.leaf).names
    return any(along & test.names for test in _subscript_tests(work))


def _subscript_tests(work: Work) -> Iterator[Constraint]:
    for reference in work.statement.references:
        for index in reference.access.indices[-1:]:
            yield from _cases(index)


def _cases(value: Affine) -> Iterator[Constraint]:
    for atom, _ in value.terms:
        match atom:
            case Extremum(_, values):
                for first, second in combinations(_alternatives(Affine(((atom, 1),))), 2):
                    yield from constraints_in(first >= second)
                for part in values:
                    yield from _cases(part)
            case Choice(condition, then, otherwise):
                yield from (*constraints_in(condition), *_cases(then), *_cases(otherwise))


def _alternatives(value: Affine) -> list[Affine]:
    match value.terms:
        case ((Extremum(_, values), 1),):
            return [each + value.constant for part in values for each in _alternatives(part)]
    return [value]


def constraints_in(condition: Condition) -> Iterator[Constraint]:
    """Its linear inequalities, whatever connects them. An equality counts as two."""
    if not isinstance(condition, Constraint):
        for part in condition.parts:
            yield from constraints_in(part)
    elif not condition.value.is_linear:
        yield from _cases(condition.value)
    else:
        for sign in (1, -1) if condition.op == "==" else (1,):
            yield Constraint(condition.value * sign, ">=")


def turning_point(test: Constraint, name: str) -> Affine | None:
    """The value of `name` from which on the test has the other outcome."""
    weight = test.value.coefficient(name)
    rest = test.value - var(name) * weight
    return -rest if weight == 1 else rest + 1 if weight == -1 else None


def _interior(nest: Nest) -> tuple[list[Affine], list[Affine]]:
    """Bounds from below and from above, between which no test changes its outcome."""
    ranges: list[Affine] = []
    turns: dict[tuple[Affine, Affine], None] = {}
    for work in nest.works:
        if (along := nest.value(work.leaf)) not in map(var, work.statement.iterators):
            return [], []
        (name,), statement = along.names, work.statement
        bounds = list(constraints_in(statement.domain))
        ranges += (low for low, high in _turns(statement, name, bounds) if low == high)
        tests = list(_subscript_tests(work))
        if nest.height <= _TALLEST:
            held = (part for part in walk(statement.value) if isinstance(part, Holds))
            tests += (*bounds, *(test for part in held for test in constraints_in(part.condition)))
        turns |= dict.fromkeys(_turns(statement, name, tests))
    if len(ranges) < 2:
        return [], []
    extents = {name for bound in ranges for name in bound.names if bound.coefficient(name) > 0}

    def guess(value: Affine) -> int:
        return value.evaluate({name: _LONG if name in extents else _NARROW for name in value.names})

    first, last = min(map(guess, ranges)), max(map(guess, ranges))
    reach = (last - first) // _THINNEST
    starts = [high for _, high in turns if first < guess(high) <= first + reach]
    return starts, [low for low, _ in turns if last - reach <= guess(low) < last]


def _turns(
    statement: Statement, name: str, tests: Iterable[Constraint]
) -> Iterator[tuple[Affine, Affine]]:
    """For each test, the least and the greatest of its turning points, as functions of sizes."""
    for test in tests:
        if (point := turning_point(test, name)) is None:
            continue
        others = tuple(each for each in statement.iterators if each in point.names)
        foreign = set(statement.iterators) - set(others)
        where = all_of(
            part
            for part in conjuncts(statement.domain)
            if part.names & set(others) and not part.names & foreign
        )
        low, high = least(point, others, where), greatest(point, others, where)
        if low is not None and high is not None and low.is_linear and high.is_linear:
            yield low, high
