"""From the loop tree to loops with bounds, through isl's AST generator.

A nest that is as the source wrote it does without isl, unless isl makes light work of it.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import islpy as isl

from loopwright.ir.affine import (
    TRUE,
    Affine,
    Condition,
    Extremum,
    any_of,
    divisions_in,
    maximum,
    minimum,
    var,
)
from loopwright.ir.code import NOWHERE, Code, For, Gemm, If, Item, only_if
from loopwright.ir.control import finite, is_dynamic
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import Access, Expr, Holds, operands
from loopwright.ir.marks import Marks
from loopwright.ir.names import fresh
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Body, Leaf, Loop, leaves_of
from loopwright.poly.arithmetic import constant_bound, exists, satisfiable, simplify
from loopwright.poly.ast_values import ast_condition, ast_value, kind
from loopwright.poly.budget import per_question, query
from loopwright.poly.flow import outer_name
from loopwright.poly.matmul import Product
from loopwright.poly.positions import by_position, position_names
from loopwright.poly.sharing import DataSharing
from loopwright.poly.skeleton import BlasNest, Part, Skeleton, runs, skeleton, tight_skeleton
from loopwright.poly.written import (
    Header,
    beyond,
    header,
    is_as_written,
    iterators_at,
    open_header,
    points_of,
)

_MOST_LEAVES_TO_BOUND = 8
# In operations of isl. Ordinary nests need a tenth of it.
_LIGHT_WORK = 100_000
# With more, even so few operations can take seconds.
_MOST_DIVISORS = 4


@query
def generate(program: Program) -> Code:
    """The loops of a program that the checker has accepted."""
    return _generated(program, Part(program.body, (), 0, TRUE, program.facts), _top(program))


def generate_all(program: Program) -> tuple[Code, ...]:
    """The loops of each of its variants."""
    return tuple(map(generate, program.variants))


def generate_nest(program: Program, number: int) -> Code:
    """The part of that for one of the outermost loops."""
    nest = Part(program.body[number : number + 1], (), number, TRUE, program.facts)
    return _generated(program, nest, _top(program))


def generate_as_written(program: Program) -> Code:
    """As `generate` would if no nest were light work for isl."""
    return _generated(program, Part(program.body, (), 0, TRUE, program.facts), _top(program), 0)


def _top(program: Program) -> _AstScope:
    return _AstScope(frozenset((*program.array, *(size.name for size in program.sizes))))


def _generated(program: Program, whole: Part, scope: _AstScope, most: float = math.inf) -> Code:
    """Nest by nest, since isl's time grows faster than the number of statements.

    isl is not offered a nest that is as written and has more than `most` leaves.
    """
    items: list[Item] = []
    numbered = enumerate(whole.body, whole.start)
    for _, run in groupby(numbered, key=lambda each: -1 if isinstance(each[1], Leaf) else each[0]):
        numbers, nodes = zip(*run, strict=True)
        part = replace(whole, body=nodes, start=numbers[0])
        if isinstance(nodes[0], Loop) and is_dynamic(program, nodes[0], len(part.above)):
            items += _dynamic(program, nodes[0], part, scope, most)
        elif not is_as_written(program, nodes):
            nest = _AstReader(program, skeleton(program, part)).whole(scope)
            items += only_if(TRUE if part.above else _needed_of_sizes(program, nodes), nest)
        elif len(leaves_of(nodes)) <= most:
            items += _lightly(program, part, scope)
        else:
            items += _as_written(program, part, scope, most)
    return tuple(items)


def _needed_of_sizes(program: Program, nest: Body) -> Condition:
    """For a nest under a test such as `n % 8 > 0`. Its loops go round a hull that has no
    remainders, and would all run for nothing where that test fails."""
    statements = [program.statement[leaf.statement] for leaf in leaves_of(nest)]
    for each in statements:
        if not any(e.value.names.isdisjoint(each.iterators) for e in divisions_in(each.domain)):
            return TRUE
    needs = (exists(each.iterators, finite(each.domain)) for each in dict.fromkeys(statements))
    return simplify(any_of(needs), program.facts)


def _lightly(program: Program, part: Part, scope: _AstScope) -> Code:
    """isl's loops have fewer tests in them, so they are worth a short try."""
    divisions = divisions_in(*map(program.instances, leaves_of(part.body)))
    if len({each.divisor for each in divisions}) <= _MOST_DIVISORS:
        with suppress(UnprovenSchedule), per_question(_LIGHT_WORK):
            return _AstReader(program, tight_skeleton(program, part)).whole(scope)
    with suppress(UnprovenSchedule):
        return _as_written(program, part, scope)
    # A step has left a loop whose bounds follow only from those of the loops inside.
    return _AstReader(program, skeleton(program, part)).whole(scope)


def _as_written(program: Program, part: Part, scope: _AstScope, most: float = math.inf) -> Code:
    items: list[Item] = []
    for number, node in enumerate(part.body, part.start):
        if isinstance(node, Leaf):
            at = iterators_at(program, node) or {}
            values = {name: value.substitute(scope.values) for name, value in at.items()}
            statement = replace(program.statement[node.statement], iterators=(), domain=TRUE)
            test = beyond(points_of(program, node) & part.only, part.given)
            items += _tested(test, scope.values, (_placed(statement, values, scope),))
            continue
        if is_dynamic(program, node, len(part.above)):
            items += _dynamic(program, node, replace(part, start=number), scope, most)
            continue
        address = (*part.above, number)
        for loop, only, shared in runs(program, node, address, part.only):
            if head := header(program, loop, len(part.above), only, part.given):
                inside = Part(loop.body, address, 0, only, part.given)
                items += _loop(program, loop, head, shared, inside, scope, most)
    return tuple(items)


def _dynamic(program: Program, node: Loop, part: Part, scope: _AstScope, most: float) -> Code:
    """A loop that only the data end. An end that is `UNBOUNDED` is left for lowering to find in
    the guards. isl sees the loops round it and those in it, but never this one."""
    depth, address, items = len(part.above), (*part.above, part.start), list[Item]()
    for loop, only, shared in runs(program, node, address, part.only):
        if head := open_header(program, loop, depth, only, part.given):
            inside = Part(loop.body, address, 0, only, part.given)
            items += _loop(program, loop, head, shared, inside, scope, most)
    return tuple(items)


def _loop(
    program: Program,
    loop: Loop,
    head: Header,
    shared: DataSharing,
    inside: Part,
    scope: _AstScope,
    most: float,
) -> Code:
    depth = len(inside.above) - 1
    first, last = head.first.substitute(scope.values), head.last.substitute(scope.values)
    variable, inner, own = _entered(scope, loop, shared)
    position, step = var(variable), head.step
    if loop.descending:
        first, last, step, position = _negated(first), _negated(last), -step, -position
    values = {**scope.values, outer_name(depth): position}
    inner = replace(inner, loops=(*scope.loops, (loop, shared)), values=values)
    # What was too hard is likely to be in the bulk of the nest. Halving bounds the tries.
    if not is_dynamic(program, loop, depth):
        most = min(most, len(loop.leaves) // 2)
    body = _generated(program, replace(inside, given=head.sure), inner, most)
    body = _tested(head.only, values, body)
    made = _marked(For.over(variable, first, last, step, body), loop, own)
    return _tested(head.entered, scope.values, (made,) if body else ())


def _tested(condition: Condition, values: dict[str, Affine], block: Code) -> Code:
    return only_if(condition.substitute(values), block)


def _marked(made: For, loop: Loop, shared: DataSharing) -> For:
    # Where isl drops a child for having one iteration, the loop that is found here is deeper.
    children = [item.name if isinstance(item, For) else None for item in made.body]
    merged = loop.merged and children == [c.name for c in loop.body if isinstance(c, Loop)]
    marks = Marks(
        loop.threads,
        loop.vector,
        loop.unroll,
        merged,
        loop.parts,
        shared.private,
        shared.reductions,
    )
    return replace(made, name=loop.name, place=loop.place or NOWHERE, marks=marks)


@dataclass(frozen=True)
class _AstScope:
    taken: frozenset[str]
    loops: tuple[tuple[Loop, DataSharing], ...] = ()
    values: dict[str, Affine] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)


class _AstReader:
    """Turns isl's AST into code."""

    def __init__(self, program: Program, made: Skeleton) -> None:
        self.program, self.made = program, made

    def whole(self, scope: _AstScope) -> Code:
        return () if self.made.ast is None else self.block(self.made.ast, scope)

    def block(self, node: isl.AstNode, scope: _AstScope) -> Code:
        match kind(node.get_type()):
            case "block":
                children = node.block_get_children()
                parts = (self.block(children.get_at(at), scope) for at in range(len(children)))
                return tuple(item for part in parts for item in part)
            case "mark":
                mark = self.made.marks[int(node.mark_get_id().get_name()[1:])]
                return self.block(node.mark_get_node(), replace(scope, loops=(*scope.loops, mark)))
            case "if":
                then = self.block(node.if_get_then_node(), scope)
                other = (
                    self.block(node.if_get_else_node(), scope) if node.if_has_else_node() else ()
                )
                return (If(Holds(ast_condition(node.if_get_cond(), scope.values)), then, other),)
            case "for":
                return (self._for(node, scope),)
        return self._unit(node.user_get_expr(), scope)

    def _for(self, node: isl.AstNode, scope: _AstScope) -> For:
        # A mark outlives a loop that isl drops, so it is the iterator that tells the depth.
        iterator = node.for_get_iterator().get_id().get_name()
        depth = int(iterator[1:])
        loop, shared = scope.loops[depth]
        if depth and (parent := scope.loops[depth - 1])[0].parts is not None:
            variable, inside, shared = _entered(scope, *parent)
            child = self._plain_for(node, iterator, inside, loop, scope.loops[depth][1])
            return _marked(For.over(variable, Affine(), Affine(), 1, (child,)), parent[0], shared)
        return self._plain_for(node, iterator, scope, loop, shared)

    def _plain_for(
        self, node: isl.AstNode, iterator: str, scope: _AstScope, loop: Loop, shared: DataSharing
    ) -> For:
        first = ast_value(node.for_get_init(), scope.values)
        test = node.for_get_cond()
        last = ast_value(test.op_get_arg(1), scope.values)
        last -= {"le": 0, "lt": 1}[kind(test.op_get_type())]
        if last.terms and (end := self._short_end(loop, int(iterator[1:]))) is not None:
            # isl leaves out a bound that outer tests imply, and gcc then warns of an overflow.
            last = minimum(*_bounds_in(last), end)
        step = node.for_get_inc().get_val().to_python()
        variable, inside, shared = _entered(scope, loop, shared)
        position = var(variable)
        if loop.descending:
            first, last, step, position = _negated(first), _negated(last), -step, -position
        inside = replace(inside, values={**scope.values, iterator: position})
        body = self.block(node.for_get_body(), inside)
        return _marked(For.over(variable, first, last, step, body), loop, shared)

    def _short_end(self, loop: Loop, depth: int) -> int | None:
        """The last position of a loop over part of a tile."""
        if len(loop.leaves) > _MOST_LEAVES_TO_BOUND:
            return None
        last = None
        for leaf in loop.leaves:
            instances = self.program.instances(leaf)
            if (end := constant_bound(leaf.positions[depth], instances)) is not None:
                last = end if last is None else max(last, end)
            elif satisfiable(instances):
                return None
        return last

    def _unit(self, call: isl.AstExpr, scope: _AstScope) -> Code:
        which = int(call.op_get_arg(0).get_id().get_name()[1:])
        positions = {name: scope.values[name] for name in position_names(self.made.base)}
        for number in range(1, call.op_get_n_arg()):
            positions[outer_name(len(positions))] = ast_value(call.op_get_arg(number), scope.values)
        block = self._body(self.made.units[which], positions, scope)
        return _tested(self.made.guards[which], positions, block)

    def _body(
        self, unit: Leaf | BlasNest | Part, positions: dict[str, Affine], scope: _AstScope
    ) -> Code:
        match unit:
            case Part():
                return _generated(self.program, unit, replace(scope, values=positions))
            case BlasNest(product):
                return (_gemm(product, positions, scope),)
        statement = by_position(self.program.statement[unit.statement], unit)
        return (_placed(statement, positions, scope),)


def _placed(statement: Statement, values: dict[str, Affine], scope: _AstScope) -> Statement:
    def rename(part: Expr) -> Expr:
        if isinstance(part, Access) and part.array in scope.renamed:
            return replace(part, array=scope.renamed[part.array])
        return part

    return statement.substituted(values).rewritten(rename)


def _gemm(product: Product, positions: dict[str, Affine], scope: _AstScope) -> Item:
    """The call, inside the loops over its batches."""
    variables: dict[str, str] = {}
    for name in product.statement.iterators:
        variables[name] = fresh(name, {*scope.taken, *variables.values()})
    counters = {name: var(variable) for name, variable in variables.items()}
    update = replace(_placed(product.statement, positions | counters, scope), iterators=())
    extents = (extent.substitute(positions) for extent in product.extents)
    axes = tuple(zip(variables.values(), extents, strict=True))
    item: Item = update
    for count, (variable, extent) in enumerate(reversed(axes), 1):
        item = For.over(variable, Affine(), extent - 1, 1, (item,))
        if count == 3:
            item = Gemm(update.target, *_factors(update), axes[-3:], product.transposed, (item,))
    return item


def _factors(update: Statement) -> tuple[Expr, Access, Access]:
    _, term = operands(update.value)
    scaled, right = operands(term)
    alpha, left = operands(scaled)
    assert isinstance(left, Access)
    assert isinstance(right, Access)
    return alpha, left, right


def _entered(
    scope: _AstScope, loop: Loop, shared: DataSharing
) -> tuple[str, _AstScope, DataSharing]:
    """The loop's variable, the scope inside it, and its sharing in that scope's names."""
    variable = fresh(loop.variable, scope.taken)
    taken, renamed = {*scope.taken, variable}, dict(scope.renamed)
    for array in shared.private:
        renamed[array.name] = fresh(f"{array.name}_own", taken)
        taken.add(renamed[array.name])
    private = tuple(replace(e, name=renamed[e.name], private_of=e.name) for e in shared.private)
    reductions = tuple(replace(r, array=renamed.get(r.array, r.array)) for r in shared.reductions)
    inside = replace(scope, taken=frozenset(taken), renamed=renamed)
    return variable, inside, replace(shared, private=private, reductions=reductions)


def _bounds_in(last: Affine) -> list[Affine]:
    match last.terms:
        case ((Extremum("min", values), 1),):
            return [value + last.constant for value in values]
    return [last]


def _negated(bound: Affine) -> Affine:
    """`max(-a, -b)` rather than `-min(a, b)`."""
    match bound.terms:
        case ((Extremum(op, values), 1),):
            opposite = maximum if op == "min" else minimum
            return opposite(*(-value - bound.constant for value in values))
    return -bound
