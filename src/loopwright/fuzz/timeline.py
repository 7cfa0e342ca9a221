"""Every statement instance at concrete sizes, with the concurrent loops that it runs in."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from loopwright.ir.code import Code, For, Gemm, If
from loopwright.ir.expr import Holds
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, loops_along, placed_leaves
from loopwright.testing.order import executions


class Collision(Exception):
    """The loop tree gives two instances no order."""


class Lane(NamedTuple):
    """One iteration of one run of a concurrent loop. `declared` is its generated form, if known."""

    loop: str
    run: Hashable
    iteration: Hashable
    declared: For | None = None


class Event(NamedTuple):
    statement: Statement
    values: Mapping[str, int]
    lanes: tuple[Lane, ...]

    @property
    def identity(self) -> tuple[str, tuple[int, ...]]:
        return self.statement.name, tuple(self.values[name] for name in self.statement.iterators)


def tree_events(program: Program, sizes: Mapping[str, int]) -> list[Event]:
    """In the order of the loop tree."""
    marks = {address: _marks(program, address) for address, _ in placed_leaves(program.body)}
    ordered = executions(program, sizes)
    for one, other in pairwise(ordered):
        if one.time == other.time:
            raise Collision(f"{one.statement.name} runs {one.point} and {other.point} at one time")
    return [
        Event(
            each.statement,
            each.values,
            tuple(
                Lane(name, each.time[:start], each.time[start:end])
                for name, start, end in marks[each.address]
            ),
        )
        for each in ordered
    ]


def _marks(program: Program, address: Address) -> list[tuple[str, int, int]]:
    """Each concurrent loop around a leaf, and the part of a time that names its iteration."""
    around = loops_along(program.body, address)
    return [
        (
            loop.name,
            2 * depth + 1,
            2 * (depth + len(list(takewhile(lambda e: e.is_grouping, around[depth:-1])))) + 2,
        )
        for depth, loop in enumerate(around)
        if loop.concurrent
    ]


def nest_events(
    block: Code, values: Mapping[str, int], lanes: tuple[Lane, ...] = ()
) -> Iterator[Event]:
    """In the order of generated loops, except that concurrent ones run backwards.

    One with a selection does not, since the order of its iterations settles ties.
    """
    for item in block:
        match item:
            case Statement():
                yield Event(item, values, lanes)
            case If(Holds(condition), then, otherwise):
                yield from nest_events(
                    then if condition.evaluate(values) else otherwise, values, lanes
                )
            case Gemm():
                yield from nest_events(item.body, values, lanes)
            case For(marks=marks) if marks.concurrent:
                run, declared = (
                    object(),
                    replace(item, marks=replace(marks, private=_private_in(item))),
                )
                iterations = list(_iterations(item, values))
                if not any(each.selection for each in marks.reductions):
                    iterations.reverse()
                for number, (body, inside) in enumerate(iterations):
                    yield from nest_events(
                        body, inside, (*lanes, Lane(item.name, run, number, declared))
                    )
            case For():
                for at in _range(item, values):
                    yield from nest_events(item.body, {**values, item.iterator: at}, lanes)


def _private_in(loop: For) -> tuple[Array, ...]:
    """Its own private arrays, and those of the loops whose iterations it groups."""
    match loop.body:
        case [For() as child] if loop.marks.is_grouping:
            return loop.marks.private + _private_in(child)
    return loop.marks.private


def _iterations(loop: For, values: Mapping[str, int]) -> Iterator[tuple[Code, Mapping[str, int]]]:
    for at in _range(loop, values):
        inside = {**values, loop.iterator: at}
        match loop.body:
            case [For() as child] if loop.marks.is_grouping:
                yield from _iterations(child, inside)
            case body:
                yield body, inside


def _range(loop: For, values: Mapping[str, int]) -> range:
    beyond = loop.last.evaluate(values) + (1 if loop.step > 0 else -1)
    return range(loop.start.evaluate(values), beyond, loop.step)
