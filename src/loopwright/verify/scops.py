"""Scops: the runs of code that one test of the flags lets run whole, as between a loop's exits.

In the whole program their statements are guarded, so nothing is certain of them. Taken out, a scop
is an ordinary affine program: the iterators round it are its sizes, and what it shares with other
code is its arguments. A step that is proved there holds for each run of it.

Any other run of siblings can be taken out in the same way, with no test. That is a *window*.
"""

from dataclasses import replace
from functools import lru_cache

from loopwright.ir.affine import Affine, Condition, all_of, conjuncts
from loopwright.ir.control import assuming, conjunction, entry_tests, finite
from loopwright.ir.expr import Expr
from loopwright.ir.frozen import frozen
from loopwright.ir.program import Array, Program, Size
from loopwright.ir.statement import Statement
from loopwright.ir.tree import (
    Address,
    Body,
    Loop,
    body_at,
    leaves_named,
    leaves_of,
    map_leaves,
    splice,
)
from loopwright.poly.arithmetic import one_to_one
from loopwright.poly.flow import is_live_in
from loopwright.poly.sharing import is_live_out
from loopwright.verify.violations import Defect, Flaw


@frozen
class Scop:
    """`count` siblings from `address` on, which run if `tests` hold.

    They run once for each value of `iterators` that meets `domain`, at `positions`.
    """

    address: Address
    count: int
    tests: tuple[Expr, ...]
    iterators: tuple[str, ...]
    domain: Condition
    positions: tuple[Affine, ...]

    @property
    def depth(self) -> int:
        return len(self.address) - 1

    def nodes(self, program: Program) -> Body:
        return body_at(program.body, self.address[:-1])[self.address[-1] :][: self.count]

    def holds(self, address: Address) -> bool:
        if len(address) <= self.depth or address[: self.depth] != self.address[:-1]:
            return False
        return 0 <= address[self.depth] - self.address[-1] < self.count


def scop_at(program: Program, address: Address) -> Scop | None:
    """The outermost one that holds the node."""
    levels = range(1, len(address) + 1 if program.has_controls else 0)
    return next(filter(None, (_scop_among_siblings(program, address[:n]) for n in levels)), None)


@lru_cache(16)
def _scop_among_siblings(program: Program, address: Address) -> Scop | None:
    *above, start = address
    body, stop = body_at(program.body, tuple(above)), start + 1

    def first_test(number: int) -> tuple[Expr, ...]:
        return entry_tests(program, body[number : number + 1], len(above))[:1]

    if not (test := first_test(start)):
        return None
    while start and first_test(start - 1) == test:
        start -= 1
    while stop < len(body) and first_test(stop) == test:
        stop += 1
    has_loop = any(isinstance(node, Loop) for node in body[start:stop])
    return scop_of(program, (*above, start), stop - start) if has_loop else None


def scop_of(program: Program, address: Address, count: int) -> Scop | None:
    """None if steps have left it no single run for each value of the iterators round it."""
    nodes = body_at(program.body, address[:-1])[address[-1] : address[-1] + count]
    depth, leaves = len(address) - 1, leaves_of(nodes)
    statements = [program.statement[leaf.statement] for leaf in leaves]
    if len(leaves_named(program.body, {each.name for each in statements})) > len(leaves):
        return None
    positions = leaves[0].positions[:depth]
    named = {name for position in positions for name in position.names}
    iterators = tuple(name for name in statements[0].iterators if name in named)
    if any(leaf.positions[:depth] != positions for leaf in leaves) or any(
        each.iterators[: len(iterators)] != iterators for each in statements
    ):
        return None
    inner = {name for each in statements for name in each.iterators[len(iterators) :]}
    shared = set.intersection(*(set(conjuncts(each.domain)) for each in statements))
    parts = conjuncts(statements[0].domain)
    domain = all_of(part for part in parts if part in shared and inner.isdisjoint(part.names))
    if not (inner.isdisjoint(named) and one_to_one(positions, iterators, domain)):
        return None
    tests = entry_tests(program, nodes, depth)
    return Scop(address, len(nodes), tests, iterators, domain, positions)


def isolated(program: Program, scop: Scop) -> Program:
    """One run of the scop, as a program of its own."""
    nodes, outer = scop.nodes(program), len(scop.iterators)
    inside = {leaf.statement for leaf in leaves_of(nodes)}
    around = {*conjuncts(scop.domain)} - {*conjuncts(finite(scop.domain))}
    statements = tuple(
        replace(
            assuming(each, len(scop.tests)),
            iterators=each.iterators[outer:],
            domain=all_of(part for part in conjuncts(each.domain) if part not in around),
        )
        for each in program.statements
        if each.name in inside
    )
    alone = replace(
        program,
        sizes=(*program.sizes, *map(Size, scop.iterators)),
        statements=statements,
        body=map_leaves(nodes, lambda leaf: replace(leaf, positions=leaf.positions[scop.depth :])),
        returns=None,
    )
    used = _arrays_of(statements)
    last = (*scop.address[:-1], scop.address[-1] + scop.count - 1)

    def is_own(array: Array) -> bool:
        if array.role != "local":
            return False
        is_shared = not program.users[array.name] <= inside
        if is_shared and (array.shape or is_live_out(program, last, array.name)):
            return False
        return not is_live_in(alone, alone.body, 0, array.name)

    seen = (each for each in program.arrays if each.role != "local" or each.name in used)
    arrays = (each if is_own(each) else replace(each, role="argument") for each in seen)
    return replace(alone, arrays=tuple(arrays))


def embedded(program: Program, scop: Scop, old: Program, new: Program) -> Program:
    """With `new` in the place of the scop, which `old` was."""
    own = {array.name: array for array in new.arrays if array.role == "local"}

    def guarded(each: Statement) -> Statement:
        may_discard = bool(scop.tests) and each.target.array in own
        if each == old.statement.get(each.name) and not may_discard:
            return program.statement[each.name]
        iterators = (*scop.iterators, *each.iterators)
        each = replace(each, iterators=iterators, domain=scop.domain & each.domain)
        if not scop.tests:
            return each
        return replace(
            each,
            guard=conjunction((*scop.tests, each.guard)),
            is_masked=False,
            # Where the scop does not run, nothing reads what it would have left in its locals.
            discards=may_discard and (each.discards or each.guard is None),
        )

    nodes = map_leaves(new.body, lambda e: replace(e, positions=(*scop.positions, *e.positions)))
    body, inside = splice(program.body, scop.address, nodes, scop.count), new.statements
    is_reordered = (new.arrays, inside) == (old.arrays, old.statements)
    if is_reordered and all(guarded(each) == program.statement[each.name] for each in inside):
        return program.with_body(body)
    others = tuple(each for each in program.statements if each.name not in old.statement)
    needed = _arrays_of(others)
    for name in sorted(needed & own.keys()):
        if own[name] != old.array.get(name):
            raise Defect(Flaw.SHARED_LOCAL, array=name)
    first = next(at for at, each in enumerate(program.statements) if each.name in old.statement)
    statements = (*others[:first], *map(guarded, inside), *others[first:])
    dropped = old.array.keys() - new.array.keys() - needed
    kept = (each for each in program.arrays if each.name not in dropped)
    arrays = {array.name: array for array in kept} | own
    return replace(program, arrays=tuple(arrays.values()), statements=statements, body=body)


def _arrays_of(statements: tuple[Statement, ...]) -> frozenset[str]:
    return frozenset().union(*(each.arrays for each in statements))
