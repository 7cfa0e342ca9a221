"""The instances of a program at concrete sizes, in the order that its loop tree gives them."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import NamedTuple

from loopwright.ir.affine import TRUE, Affine, Condition, var
from loopwright.ir.control import INFINITY
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Leaf, placed_leaves
from loopwright.testing.points import Point, points


class Execution(NamedTuple):
    """One instance of a statement. `values` binds its iterators and the sizes.

    `time` alternates child numbers and positions from the top of the tree down to the leaf.
    """

    time: tuple[int, ...]
    address: Address
    statement: Statement
    point: Point
    values: dict[str, int]


def executions(program: Program, sizes: Mapping[str, int]) -> list[Execution]:
    """Every instance, earliest first. Marks are ignored: concurrent loops count as sequential."""
    found = [
        execution
        for address, leaf in placed_leaves(program.body)
        for execution in leaf_executions(program, address, leaf, sizes)
    ]
    return sorted(found, key=attrgetter("time"))


def leaf_executions(
    program: Program, address: Address, leaf: Leaf, known: Mapping[str, int], only: Condition = TRUE
) -> Iterator[Execution]:
    """Those that meet `only`, in no particular order. Iterators may be `known` as sizes are."""
    statement = program.statement[leaf.statement]
    time = [0] * (2 * len(address) - 1)
    time[::2], positions = address, evaluator(leaf.positions)
    domain = statement.domain if only == TRUE else statement.domain & only
    if INFINITY in domain.names:
        # Where the leaf does not run, the data have set no bounds.
        domain &= leaf.filter
    for point, values in _instances(statement.iterators, domain, tuple(known.items())):
        if leaf.filter is TRUE or leaf.filter.evaluate(values):
            time[1::2] = positions(values)
            yield Execution(tuple(time), address, statement, point, values)


@lru_cache(maxsize=4096)
def evaluator(functions: tuple[Affine, ...]) -> Callable[[Mapping[str, int]], tuple[int, ...]]:
    """Evaluates them all. Most are bare iterators, which need only be looked up."""
    parts = [
        itemgetter(*each.names) if each.names and each == var(min(each.names)) else each.evaluate
        for each in functions
    ]
    return lambda values: tuple([part(values) for part in parts])


@lru_cache(maxsize=256)
def _instances(
    iterators: tuple[str, ...], domain: Condition, bound: tuple[tuple[str, int], ...]
) -> list[tuple[Point, dict[str, int]]]:
    known = dict(bound)
    if free := tuple(name for name in iterators if name not in known):
        found = [known | dict(zip(free, at, strict=True)) for at in points(free, domain, known)]
    else:
        found = [known] if domain.evaluate(known) else []
    return [(tuple([values[name] for name in iterators]), values) for values in found]
