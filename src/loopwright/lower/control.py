"""Flags and bounds from data become exits and loop bounds again. `ir/control.py` has their form.

    going = True                                    while True:
    for count in range(0, UNBOUNDED):         ->        if not x > 1: break
        if going and not x > 1: going = False           x /= 2
        if going: x /= 2

One rule gives every exit. Where a run of code is all under one flag and can only clear it, nothing
of the run is left to do once it has.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile

from loopwright.ir.affine import Affine, maximum, minimum, var
from loopwright.ir.code import (
    Block,
    Code,
    Exit,
    For,
    Gemm,
    If,
    Item,
    Let,
    While,
    arrays_written,
    exits_to,
    map_bodies,
    statements_in,
    substituted,
)
from loopwright.ir.control import (
    INFINITY,
    as_bound,
    assuming,
    conjunction,
    control_of,
    controls,
    loop_bounds,
)
from loopwright.ir.expr import Access, Const, Expr, logical_not, names_in
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Loop, named
from loopwright.ir.types import bool_
from loopwright.lower.bands import (
    arrays_declared,
    arrays_needed,
    integers_defined,
    map_items,
)
from loopwright.lower.checks import has_checks
from loopwright.lower.job import Lowering

_SET, _CLEAR = Const(True, bool_), Const(False, bool_)


def restore_control(code: Code, job: Lowering) -> Code:
    if not job.program.has_controls:
        return code
    return _without_dead_controls(_Restorer(job).code(code, {}), job)


class _Restorer:
    """`labels` says, for each flag that is known to be set, where its run ends."""

    def __init__(self, job: Lowering) -> None:
        self._job = job

    def code(self, code: Code, labels: Mapping[Expr, str]) -> Code:
        done: list[Item] = []
        at = 0
        while at < len(code):
            if (test := self._entry_test(code[at])) is None:
                done += self._item(code[at], labels)
                at += 1
                continue
            run = self._run(code[at:], test)
            label = self._job.label("left")
            inside = self.code(self._assuming(run, test), {**labels, test: label})
            inside = (Block(label, inside),) if exits_to(inside, label) else inside
            is_sure = bool(done) and _assigns(done[-1], test, _SET)
            done += inside if is_sure else (If(test, inside),)
            at += len(run)
        return tuple(done)

    def _shared(self, item: Item) -> list[Expr]:
        """The tests of controls that every statement in it makes."""
        tests = [controls(each, self._job.arrays) for each in statements_in((item,))]
        return [test for test in tests[0] if all(test in each for each in tests)] if tests else []

    def _entry_test(self, item: Item) -> Expr | None:
        return next((test for test in self._shared(item) if self._is_hoistable(test, item)), None)

    def _run(self, code: Code, test: Expr) -> Code:
        return tuple(
            takewhile(lambda e: test in self._shared(e) and self._is_hoistable(test, e), code)
        )

    def _is_hoistable(self, test: Expr, item: Item) -> bool:
        control = control_of(test, self._job.arrays)
        stores = (each for each in statements_in((item,)) if each.target.array == control)
        return (
            all(each.target == test and each.value == _CLEAR for each in stores)
            and control not in arrays_declared((item,))
            and names_in(test).isdisjoint(integers_defined((item,)))
        )

    def _assuming(self, code: Code, test: Expr) -> Code:
        def without(item: Item) -> Code:
            if not isinstance(item, Statement):
                return (item,)
            tests = controls(item, self._job.arrays)
            rest = assuming(item, len(tests))
            guard = conjunction((*(each for each in tests if each != test), rest.guard))
            return (replace(rest, guard=guard),)

        return map_items(code, without)

    def _item(self, item: Item, labels: Mapping[Expr, str]) -> Code:
        match item:
            case Statement(target=flag, guard=guard) if flag in labels:
                leave = Exit(labels[flag], item.place)
                if guard is None:
                    return item, leave
                if has_checks(guard):
                    return item, If(logical_not(flag), (leave,))
                return (If(guard, (replace(item, guard=None), leave)),)
            case For():
                return self._loop(item, labels)
            case Gemm() if any(each.guard is not None for each in statements_in(item.body)):
                return self.code(item.body, labels)
        return (map_bodies(item, lambda body: self.code(body, labels)),)

    def _loop(self, loop: For, labels: Mapping[Expr, str]) -> Code:
        """Tests of the iterator against a bound that the loop leaves alone narrow its range."""
        changing = arrays_written(loop.body) | arrays_declared((loop,))
        at, ends, lets = var(loop.iterator), [loop.start, loop.last], []
        loop = self._with_plain_bounds(loop)
        for bound in filter(None, map(as_bound, self._shared(loop))):
            is_plain = abs(loop.step) == 1 and not loop.marks.is_grouping
            if not is_plain or bound.iterator not in (at, -at) or bound.limit.array in changing:
                continue
            flip = bound.iterator.coefficient(loop.iterator)
            which = int(bound.side * flip == loop.step)
            name = self._job.fresh(f"{loop.iterator}_{('from', 'to')[which]}")
            lets.append(Let(name, bound.limit))
            end = (var(name) - bound.side * (not bound.inclusive)) * flip
            ends[which] = _tighter(ends[which], end, bound.side * flip)
            loop = replace(loop, body=self._assuming(loop.body, bound.test))
        loop = replace(loop.between(*ends), body=self.code(loop.body, labels))
        assert INFINITY not in loop.start.names, "the checker refuses a loop with no start"
        return (*lets, self._endless(loop) if INFINITY in loop.last.names else loop)

    def _with_plain_bounds(self, loop: For) -> For:
        """A dynamic loop, with the tests of its bounds all in terms of its iterator. Where only
        `p == 1` runs a statement, its test has become `1 < p_stop`."""
        if INFINITY not in loop.start.names | loop.last.names:
            return loop
        program, inside = self._job.program, {each.name for each in statements_in(loop.body)}
        position = var(loop.iterator) * loop.step
        iterators = {
            bound.limit.array: position * sign
            for address, node in named(program.body, {loop.name})
            if isinstance(node, Loop) and inside <= node.names
            for bound, sign in loop_bounds(program, node, len(address) - 1).items()
        }

        def plain(part: Expr) -> Expr:
            if (bound := as_bound(part)) is None:
                return part
            limit = self._job.arrays[bound.limit.array]
            iterator = iterators.get(limit.private_of or limit.name)
            return part if iterator is None else bound._replace(iterator=iterator).test

        def changed(item: Item) -> Code:
            return (item.rewritten(plain) if isinstance(item, Statement) else item,)

        return replace(loop, body=map_items(loop.body, changed)) if iterators else loop

    def _endless(self, loop: For) -> While:
        body = substituted(loop.body, {loop.iterator: loop.start + var(loop.iterator) * loop.step})
        return While(loop.name, loop.iterator, self._job.label("left"), _SET, body, loop.place)


def _tighter(end: Affine, other: Affine, side: int) -> Affine:
    return other if INFINITY in end.names else (minimum if side > 0 else maximum)(end, other)


def _assigns(item: Item, cell: Expr, value: Expr) -> bool:
    return isinstance(item, Statement) and (item.target, item.value, item.guard) == (
        cell,
        value,
        None,
    )


def _without_dead_controls(code: Code, job: Lowering) -> Code:
    needed = arrays_needed(code)

    def kept(item: Item) -> Code:
        match item:
            case Statement(target=Access(name), value=Const(), guard=None):
                return () if job.arrays[name].is_control and name not in needed else (item,)
        return (item,)

    return map_items(code, kept)
