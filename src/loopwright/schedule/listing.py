"""A program as Python-like text, with the names that steps take in the comments."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from loopwright.explain.subscripts import unwrapped
from loopwright.ir.affine import (
    TRUE,
    Affine,
    Condition,
    Extremum,
    Floor,
    all_of,
    conjuncts,
    maximum,
    minimum,
    var,
)
from loopwright.ir.control import INFINITY, conjunction, loop_bounds, tests_in
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import Expr, Holds, logical_not, names_in, rewrite
from loopwright.ir.names import fresh
from loopwright.ir.printer import (
    format_affine,
    format_condition,
    format_expr,
    format_operand,
    format_statement,
)
from loopwright.ir.program import Array, Extent, Program, Raises
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Body, Leaf, Loop, Node, leaves_of
from loopwright.poly.arithmetic import simplify
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import by_position, listed_range, occupied
from loopwright.schedule.listed_control import (
    FlagUse,
    bound_setters,
    counts_turns,
    flag_use,
    statements_of,
    without_tests,
)

_INDENT = "    "


def listing(program: Program) -> str:
    taken = frozenset((*program.array, *(size.name for size in program.sizes)))
    names = (program.returns,) if isinstance(program.returns, str) else program.returns or ()
    ending = f"return {', '.join(names)}".rstrip()
    lister, scope = _Lister(program), _ListingScope({}, program.facts, taken, ending)
    lines: list[str] = []
    for nests in _independent(program):
        try:
            lines += list(lister.lines(nests, scope))
        except UnprovenSchedule:
            lister.implied.clear()
            lines += _outline(program, nests)
    own = (a for a in program.arrays if a.role != "argument" and a.name not in lister.implied)
    lines = [*_sizes(program), *map(_declared, own), *lines]
    lines += [ending] * (program.returns is not None)
    head = f"def {program.name}({', '.join(program.parameters)}):"
    return "\n".join((head, *(_INDENT + line for line in lines)))


def _independent(program: Program) -> list[Body]:
    """Its nests one by one, unless a flag ties them together."""
    body = program.body
    is_tied = program.has_controls or any(flag_use(program, body[at:]) for at in range(len(body)))
    return [body] if is_tied else [(node,) for node in body]


def _sizes(program: Program) -> list[str]:
    """Where the sizes that the listing mentions come from."""
    used = {name for statement in program.statements for name in statement.names}
    for leaf in leaves_of(program.body):
        used.update(leaf.filter.names, *(position.names for position in leaf.positions))
    for array in (each for each in program.arrays if each.role != "argument"):
        used.update(*(extent.names for extent in array.extents))
    lines = []
    # A size is computed from earlier ones.
    for size in (each for each in reversed(program.sizes) if each.name in used):
        if isinstance(size.value, Extent):
            lines.append(f"{size.name} = {size.value.array}.shape[{size.value.dimension}]")
        elif size.value is not None:
            lines.append(f"{size.name} = {format_expr(size.value)}")
            used |= names_in(size.value)
    return lines[::-1]


def _declared(array: Array) -> str:
    shape = ", ".join(format_affine(_tidy(extent)) for extent in array.extents)
    notes = [f"on the {array.memory}"] * (array.memory is not None)
    notes += [f"dimensions {at} and {at + 1} count as one" for at in sorted(array.joined)]
    comment = f"  # {', '.join(notes)}" if notes else ""
    return f"{array.name}: {array.dtype}{f'[{shape}]' if shape else ''}{comment}"


@dataclass(frozen=True)
class _ListingScope:
    """`values` spells the positions in the loops around, of which `given` is known.

    The lines around already say that the tests in `known` hold. `exits` spells the exit that clears
    each flag, and `inner_exits` does so within a further loop. `ending` is what comes after the
    code in hand, if that is `continue` or `return`.
    """

    values: dict[str, Affine]
    given: Condition
    taken: frozenset[str]
    ending: str | None
    known: frozenset[Expr] = frozenset()
    exits: Mapping[Expr, str] = field(default_factory=dict)
    inner_exits: Mapping[Expr, str] = field(default_factory=dict)
    # The values of the next loop's bounds.
    limits: Mapping[Expr, Expr] = field(default_factory=dict)


class _Lister:
    """`implied` has the flags and bounds that no line mentions."""

    def __init__(self, program: Program) -> None:
        self._program, self.implied = program, set[str]()
        self._labels = (f"end{number}" for number in count())
        # The labels to which a `goto` has been listed.
        self._reached: set[str] = set()

    def lines(self, body: Body, scope: _ListingScope) -> Iterator[str]:
        program, depth = self._program, len(scope.values)
        while body:
            length, middle = 1, replace(scope, ending=None)
            if use := flag_use(program, body):
                length = use.length
                yield from self._flagged(body[0], use, scope if length == len(body) else middle)
            elif setters := bound_setters(program, body, depth):
                length, scope = len(setters), self._with_limits(setters, scope)
            elif isinstance(body[0], Loop):
                yield from self._loop(body[0], scope)
            else:
                yield self._statement(body[0], scope)
                length += bool(self._raises(body[0])) and self._is_exit(body[1:2], scope)
            body = body[length:]

    def _with_limits(self, setters: Body, scope: _ListingScope) -> _ListingScope:
        limits: dict[Expr, Expr] = {}
        for each in (self._placed(leaf, scope) for leaf in leaves_of(setters)):
            self.implied.add(each.target.array)
            limits[each.target] = rewrite(each.value, lambda part: limits.get(part, part))
        return replace(scope, limits=limits)

    def _raises(self, leaf: Leaf) -> Raises | None:
        return self._program.array[self._program.statement[leaf.statement].target.array].raises

    def _is_exit(self, nodes: Body, scope: _ListingScope) -> bool:
        leaves = (node for node in nodes if isinstance(node, Leaf))
        return any(self._program.statement[e.statement].target in scope.exits for e in leaves)

    def _branch(self, setter: Leaf, use: FlagUse, scope: _ListingScope) -> Iterator[str]:
        shown, flag = self._placed(setter, scope), use.setter.target
        rest = self._condition(setter, scope)
        entry = conjunction((None if rest == TRUE else Holds(rest), shown.guard))
        given = scope.given & occupied(self._program, [setter], len(scope.values))
        known = scope.known.union(tests_in(use.setter.guard))

        def arm(body: Body, holds: Expr) -> Iterator[str]:
            return _indented(self.lines(body, replace(scope, given=given, known=known | {holds})))

        test = shown.value if use.holds else logical_not(shown.value)
        lines = [f"if {format_expr(test)}:  # {shown.label}", *arm(use.holds, flag)]
        lines += ["else:"] * bool(use.holds and use.otherwise)
        lines += arm(use.otherwise, logical_not(flag))
        yield from lines if entry is None else (f"if {format_expr(entry)}:", *_indented(lines))

    def _flagged(self, setter: Node, use: FlagUse, scope: _ListingScope) -> Iterator[str]:
        flag = use.setter.target
        self.implied.add(flag.array)
        if not use.is_exit:
            yield from self._branch(setter.leaves[0], use, scope)
            return
        inside = replace(scope, known=scope.known | {flag})
        label = next(self._labels)
        jump = scope.ending if scope.ending and scope.ending != "continue" else f"goto {label}"
        first, *rest = use.holds
        inner_exits = {**scope.inner_exits, flag: jump}
        if (
            isinstance(first, Loop)
            and self._is_left_by(first, flag)
            and (not rest or self._can_follow_else(tuple(rest), flag))
        ):
            yield from self._loop(first, replace(inside, inner_exits=inner_exits), flag)
            if rest:
                yield "else:"
                yield from _indented(self.lines(tuple(rest), inside))
        else:
            exits = {**scope.exits, flag: scope.ending or jump}
            yield from self.lines(use.holds, replace(inside, exits=exits, inner_exits=inner_exits))
        if f"goto {label}" in self._reached:
            yield f"{label}:"

    def _is_left_by(self, loop: Loop, flag: Expr) -> bool:
        leaves = tuple(node for node in loop.body if isinstance(node, Leaf))
        return any(each.target == flag for each in statements_of(self._program, leaves))

    def _can_follow_else(self, body: Body, flag: Expr) -> bool:
        return all(each.target != flag for each in statements_of(self._program, body))

    def _placed(self, leaf: Leaf, scope: _ListingScope) -> Statement:
        """Its statement, in the names of the loops around, less the tests that are known."""
        statement = without_tests(self._program.statement[leaf.statement], scope.known)
        return by_position(unwrapped(self._program, statement), leaf).substituted(scope.values)

    def _condition(self, leaf: Leaf, scope: _ListingScope) -> Condition:
        rest = simplify(occupied(self._program, [leaf], len(scope.values)), scope.given)
        parts = (part for part in conjuncts(rest) if INFINITY not in part.names)
        return all_of(parts).substitute(scope.values)

    def _statement(self, leaf: Leaf, scope: _ListingScope) -> str:
        statement, rest = self._placed(leaf, scope), self._condition(leaf, scope)
        guard = "" if rest == TRUE else f"if {format_condition(rest)}: "
        if jump := scope.exits.get(statement.target):
            self._reached.add(jump)
        elif raises := self._raises(leaf):
            self.implied.add(statement.target.array)
            jump = f"raise {raises.error.__name__}"
        return f"{guard}{format_statement(statement, jump)}  # {statement.label}"

    def _loop(self, loop: Loop, scope: _ListingScope, flag: Expr | None = None) -> Iterator[str]:
        """`flag` is that of its `break`."""
        program, depth, sign = self._program, len(scope.values), -1 if loop.descending else 1
        runs = listed_range(program, loop, depth, scope.given)
        if (bounds := loop_bounds(program, loop, depth)) and runs.step != 1:
            # A stride has no meaning from a start that only the data know.
            position = var(outer_name(depth))
            runs = replace(
                runs, step=1, condition=(position >= runs.first) & (position <= runs.last)
            )
        affine_ends = (runs.first * sign, (runs.last + 1) * sign)
        ends = [_finite(_tidy(end.substitute(scope.values))) for end in affine_ends]
        for bound, direction in bounds.items():
            side, is_stop = bound.side * direction * sign, bound.side == direction
            limit = var(
                format_operand(scope.limits.get(bound.limit, bound.limit), direction * sign)
            )
            limit = limit * direction * sign + (bound.inclusive == is_stop) * sign
            pick, end = minimum if side > 0 else maximum, ends[is_stop]
            ends[is_stop] = limit if end is None else pick(end, limit)
        variable = fresh(loop.variable, scope.taken)
        inside = replace(
            scope,
            values=scope.values | {outer_name(depth): var(variable) * sign},
            given=scope.given & runs.condition,
            taken=scope.taken | {variable},
            ending="continue",
            known=scope.known.union(bound.test for bound in bounds),
            exits={**scope.inner_exits, **({} if flag is None else {flag: "break"})},
        )
        body, head = loop.body, f"for {variable} in {_range(ends, runs.step * sign, loop)}"
        if ends[1] is None and not counts_turns(program, loop, depth):
            test = self._while_test(loop, inside, flag)
            body, head = body[test is not None :], f"while {format_expr(test) if test else True}"
        yield f"{head}:  # {', '.join(_notes(loop))}"
        yield from _indented(self.lines(body, inside) if body else ["pass"])

    def _while_test(self, loop: Loop, inside: _ListingScope, flag: Expr | None) -> Expr | None:
        """The opposite of the test on which the loop's first statement leaves it."""
        if not isinstance(leaf := loop.body[0], Leaf) or self._condition(leaf, inside) != TRUE:
            return None
        first = self._placed(leaf, inside)
        return logical_not(first.guard) if first.guard and first.target == flag else None


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)


def _finite(end: Affine) -> Affine | None:
    """What is left of a bound without `UNBOUNDED`."""
    match end.terms:
        case ((Extremum(op, parts), 1),) if not end.constant and INFINITY in end.names:
            kept = [part for part in parts if INFINITY not in part.names]
            return (minimum if op == "min" else maximum)(*kept) if kept else None
    return None if INFINITY in end.names else end


def _range(ends: Sequence[Affine | None], step: int, loop: Loop) -> str:
    if loop.parts is not None:
        return f"range({loop.parts})"
    first, stop = ("..." if end is None else format_affine(end) for end in ends)
    numbers = [first, *[stop] * (ends[1] is not None), *[str(step)] * (step != 1)]
    name = "count" if ends[1] is None else "range"
    return f"{name}({', '.join(numbers[first == '0' and step == 1 :])})"


def _outline(program: Program, body: Body) -> Iterator[str]:
    """A nest whose bounds are too dear to work out. Its statements keep their own iterators."""
    for node in body:
        if isinstance(node, Leaf):
            statement = program.statement[node.statement]
            guard = "" if node.filter == TRUE else f"if {format_condition(node.filter)}: "
            positions = ", ".join(map(format_affine, node.positions))
            yield f"{guard}{format_statement(statement)}  # {statement.label}, at [{positions}]"
        else:
            yield f"for {node.variable} in ...:  # {', '.join(_notes(node))}"
            yield from (_INDENT + line for line in _outline(program, node.body))


def _tidy(value: Affine) -> Affine:
    """`n // 4` for `(n - 4) // 4 + 1`, and `min(4, n)` for `min(3, n - 1) + 1`."""
    match value.terms:
        case ((Floor(inner, divisor), 1),):
            return (inner + value.constant * divisor) // divisor
        case ((Floor(inner, divisor), -1),):
            return (value.constant * divisor + divisor - 1 - inner) // divisor
        case ((Extremum(op, parts), 1 | -1 as sign),):
            pick = minimum if (op == "min") == (sign > 0) else maximum
            return pick(*(_tidy(part * sign + value.constant) for part in parts))
    return value


def _notes(loop: Loop) -> Iterator[str]:
    notes = {
        f'"{loop.name}"': not loop.hidden,
        "merged into the loop above": loop.hidden,
        "parallel": loop.threads is not None,
        "vector": loop.vector,
        f"unrolled {loop.unroll} times": loop.unroll > 1,
        "a BLAS call": loop.blas,
        "takes a part of the next": loop.parts is not None,
    }
    return (note for note, holds in notes.items() if holds)
