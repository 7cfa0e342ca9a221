"""If-conversion: structured code becomes statements with domains and guards, and a loop tree.

`ir/control.py` shows what becomes of exits.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from loopwright.ir.affine import TRUE, Affine, Condition, affine, var
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    For,
    If,
    While,
    exits_to,
    items,
)
from loopwright.ir.control import INFINITY, UNBOUNDED, as_bound, conjunction, control_of, tests_in
from loopwright.ir.errors import Place
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Holds,
    Select,
    arrays_read,
    logical_and,
    logical_not,
)
from loopwright.ir.program import Program
from loopwright.ir.statement import Series, Statement, unwidened
from loopwright.ir.tree import Body, Leaf, Loop, Node
from loopwright.ir.types import bool_
from loopwright.normalise.data_bounds import without_lets
from loopwright.normalise.liveness import Live, live_before
from loopwright.normalise.locals import Locals
from loopwright.normalise.updates import with_updates


def predicated(frame: Program, code: Code) -> Program:
    """`frame`, which declares the sizes and arrays, with `code` as its statements and body."""
    locals_ = Locals(frame, code)
    code = without_lets(code, locals_)
    converter = _Converter(locals_, code)
    outliving = frozenset(array.name for array in frame.arrays if array.role != "local")
    body = converter.code(code, _Context(), outliving)
    arrays, statements = tuple(locals_.arrays.values()), tuple(converter.statements)
    return with_updates(replace(frame, arrays=arrays, statements=statements, body=body))


@dataclass(frozen=True)
class _Context:
    iterators: tuple[str, ...] = ()
    positions: tuple[Affine, ...] = ()
    domain: Condition = TRUE
    # The tests of flags and bounds, and then those of other data.
    controls: tuple[Expr, ...] = ()
    guard: Expr | None = None
    # What may still be read if one of those fails.
    needed_otherwise: Live = frozenset()
    # By label: the flag that an exit clears, and what is live where it leads.
    flags: Mapping[str, Access] = field(default_factory=dict)
    exits: Mapping[str, Live] = field(default_factory=dict)


class _Converter:
    def __init__(self, locals_: Locals, code: Code) -> None:
        self.statements: list[Statement] = []
        self._locals = locals_
        loops = (item for item in items(code) if isinstance(item, For | While))
        self._loop_counts = Counter(loop.name for loop in loops)
        self._numbers: Counter[str] = Counter()

    def code(self, code: Code, context: _Context, live_after: Live) -> Body:
        lives = [live_after]
        for item in reversed(code[1:]):
            lives.append(live_before((item,), lives[-1], context.exits))
        nodes: list[Node] = []
        for item in code:
            live = lives.pop()
            match item:
                case Assign():
                    nodes.append(self._assign(item, context))
                case If():
                    nodes += self._if(item, context, live)
                case For():
                    nodes += self._for(item, context, live)
                case While() | Block():
                    nodes += self._labelled(item, context, live)
                case Exit(label, place):
                    nodes.append(self._set(context.flags[label], False, place, context))
        return tuple(nodes)

    def _numbered(self, prefix: str) -> str:
        self._numbers[prefix] += 1
        return f"{prefix}{self._numbers[prefix] - 1}"

    def _under(self, context: _Context, test: Expr, needed_otherwise: Live) -> _Context:
        known, rest = _affine_part(test)
        inside = replace(context, domain=context.domain & known)
        if rest is None:
            return inside
        inside = replace(inside, needed_otherwise=context.needed_otherwise | needed_otherwise)
        if self._is_control(rest):
            return replace(inside, controls=context.controls + tests_in(rest))
        guard = rest if context.guard is None else logical_and(context.guard, rest)
        return replace(inside, guard=guard)

    def _is_control(self, test: Expr) -> bool:
        return all(control_of(part, self._locals.arrays) for part in tests_in(test))

    def _assign(self, item: Assign, context: _Context) -> Leaf:
        series = Series.USER if item.numbered else item.series
        name = self._numbered(series.value)
        guard = conjunction((*context.controls, context.guard))
        # A flag holds for all the cells of an array alike.
        is_whole = context.guard is None and not any(map(as_bound, context.controls))
        discards = (
            guard is not None
            and (is_whole or not item.target.indices)
            and item.target.array not in context.needed_otherwise
        )
        self.statements.append(
            Statement(
                name,
                context.iterators,
                context.domain,
                item.target,
                unwidened(item.target, item.value),
                item.place,
                guard,
                discards,
                if_changed=item.if_changed,
                series=series,
                reorders=item.reorders,
            )
        )
        return Leaf(name, context.positions)

    def _set(self, cell: Access, value: bool, place: Place, context: _Context) -> Leaf:
        return self._assign(Assign(cell, Const(value, cell.dtype), place, numbered=False), context)

    def _if(self, item: If, context: _Context, live: Live) -> Body:
        yes, no = item.test, logical_not(item.test)
        setup: Body = ()
        if self._governs_controls(item):
            flag = self._locals.control("taken", bool_)
            setup = (self._assign(Assign(flag, yes, item.place, numbered=False), context),)
            yes, no = _restated(yes, flag), _restated(no, logical_not(flag))
        elif _disturbs_test(item):
            flag = self._locals.declare(self._locals.fresh("taken"), bool_)
            setup = (self._assign(Assign(flag, yes, item.place, numbered=False), context),)
            yes = _restated(yes, flag)
            no = logical_not(yes)
        # Each statement evaluates the test again, so what it reads stays live.
        live |= arrays_read(yes)
        needed = live_before(item.otherwise, live, context.exits)
        then = self.code(item.then, self._under(context, yes, needed), live)
        otherwise = self.code(item.otherwise, self._under(context, no, live), live)
        return (*setup, *then, *otherwise)

    def _governs_controls(self, branch: If) -> bool:
        """Whether flags or bounds are set only if the data pass its test. It then needs a flag of
        its own, since those are tested first."""
        rest = _affine_part(branch.test)[1]
        return not (rest is None or self._is_control(rest)) and any(
            isinstance(item, While)
            or (isinstance(item, For) and INFINITY in item.running.names)
            or (isinstance(item, Block) and exits_to(item.body, item.label))
            or (isinstance(item, If) and self._is_control(item.test))
            for item in items(branch.then + branch.otherwise)
        )

    def _for(self, item: For, context: _Context, live: Live) -> Body:
        name = self._numbered(f"{item.name}#") if self._loop_counts[item.name] > 1 else item.name
        sign = 1 if item.step > 0 else -1
        inside = replace(
            context,
            iterators=(*context.iterators, item.iterator),
            positions=(*context.positions, var(item.iterator) * sign),
            domain=context.domain & item.iterations,
        )
        body = self.code(item.body, inside, live_before((item,), live, context.exits))
        return (Loop(name, body, item.place, sign < 0, axis=item.axis),) if body else ()

    def _labelled(self, item: While | Block, context: _Context, live: Live) -> Body:
        exits = {**context.exits, item.label: live}
        before: Code
        rest: Code
        if isinstance(item, While):
            before, rest, after = (), (_counted(item),), frozenset[str]()
        else:
            leaving = (at for at, each in enumerate(item.body) if exits_to((each,), item.label))
            first = next(leaving, len(item.body))
            before, rest, after = item.body[:first], item.body[first:], live
        on_entry = live_before(rest, after, exits)
        nodes = self.code(before, context, on_entry)
        if not rest:
            return nodes
        flag = self._locals.control("going", bool_)
        # Dataflow cannot tell that one of the guarded writes is sure to happen.
        cells = [e for e in _scalars_set(rest) if self._locals.arrays[e.array].role == "local"]
        unset = [(cell, context) for cell in cells if cell.array in live - on_entry]
        if isinstance(loop := rest[0], For) and INFINITY not in loop.iterations.names:
            dead = on_entry - live_before(loop.body, on_entry | live, exits)
            runs = context.domain & loop.running.substitute({loop.iterator: loop.start})
            unset += ((cell, replace(context, domain=runs)) for cell in cells if cell.array in dead)
        nodes += tuple(self._set(cell, False, item.place, where) for cell, where in unset)
        nodes += (self._set(flag, True, item.place, context),)
        inside = replace(
            self._under(context, flag, live | {flag.array}),
            flags={**context.flags, item.label: flag},
            exits=exits,
        )
        return nodes + self.code(rest, inside, after)


def _counted(loop: While) -> For:
    body, place = loop.body, loop.place
    if loop.test != Const(True, bool_):
        body = (If(loop.test, (), (Exit(loop.label, place),), place), *body)
    running = var(loop.iterator) < UNBOUNDED
    return For(loop.name, loop.iterator, affine(0), 1, running, body, place)


def _scalars_set(code: Code) -> list[Access]:
    targets = (item.target for item in items(code) if isinstance(item, Assign))
    return list(dict.fromkeys(Access(t.array, t.dtype) for t in targets if not t.indices))


def _restated(test: Expr, flag: Expr) -> Expr:
    """A `flag` that holds the value of `test`, and the affine part of that for the domain."""
    known = _affine_part(test)[0]
    return flag if known == TRUE else logical_and(Holds(known), flag)


def _disturbs_test(branch: If) -> bool:
    """Whether the branch may change its own test before the last statement evaluates it."""
    code = branch.then + branch.otherwise
    assigns = [item for item in items(code) if isinstance(item, Assign)]
    if code and isinstance(code[-1], Assign):
        assigns.pop()
    return not arrays_read(branch.test).isdisjoint(assign.target.array for assign in assigns)


def _affine_part(test: Expr) -> tuple[Condition, Expr | None]:
    """`test` as an affine condition and a remainder, both of which must hold."""
    match test:
        case Holds(condition):
            return condition, None
        case Const(value):
            return TRUE if value else ~TRUE, None
        case Select(Holds(condition), right, Const(False)):
            known, rest = _affine_part(right)
            return condition & known, rest
        case Call("not", (Select(Holds(condition), Const(True), right),)):
            known, rest = _affine_part(logical_not(right))
            return ~condition & known, rest
    return TRUE, test
