"""The loop tree, which says when each instance of a statement runs and nothing else.

Loops have no bounds. A leaf gives each instance one position for every loop around it, and a loop
runs its positions in ascending order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import compress, count
from operator import attrgetter, not_
from typing import Literal, TypeAlias

from loopwright.ir.affine import TRUE, Affine, Condition
from loopwright.ir.errors import Place
from loopwright.ir.frozen import cached_property, frozen
from loopwright.ir.names import NodeName

# A "prange" claims nothing. It asks for threads, however few its iterations.
Axis = Literal["spatial", "reduce", "scan", "opaque", "prange"]
# The ways in which OpenMP may share a loop out.
SCHEDULES = ("static", "dynamic", "guided")


@frozen
class Leaf:
    """The instances of a statement that meet `filter`. A statement's leaves partition it."""

    statement: str
    positions: tuple[Affine, ...]
    filter: Condition = TRUE

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return (self,)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset((self.statement,))


@frozen
class Threads:
    """How OpenMP shares a loop out."""

    schedule: str = "static"
    chunk: int | None = None
    # A run of the loop with fewer innermost iterations than this is not worth waking threads for.
    min_work: int | None = None


@frozen
class Loop:
    """A loop and its marks. Copies of one loop share its name."""

    name: str
    body: tuple[Node, ...]
    place: Place | None = None
    # The iterator that users see counts down: it is minus the position.
    descending: bool = False
    threads: Threads | None = None
    vector: bool = False
    # How many iterations are written out in a row; 1 leaves the loop rolled.
    unroll: int = 1
    # What the source declared about the loop: a claim, proved when a schedule is made.
    axis: Axis | None = None
    # The nest that starts here is emitted as a BLAS call.
    blas: bool = False
    # Over symbolic extents, neither of the next two is affine. Both keep the order, so they only
    # group the iterations of the loop's one child: `merged` runs the two as one loop, and `parts`
    # (whose own position is always 0) deals the child's range into that many pieces.
    merged: bool = False
    parts: int | None = None
    # It was merged into the loop around it, so users no longer see it.
    hidden: bool = False

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return leaves_of(self.body)

    @cached_property
    def names(self) -> frozenset[str]:
        """Its own, and those of the loops and statements in it. Steps share the nests that they
        leave alone, so this is an index that survives them."""
        return names_of(self.body) | {self.name}

    @property
    def variable(self) -> str:
        """Its name without the number that tells `j#0` from `j#1`."""
        return NodeName.parse(self.name).stem

    @property
    def concurrent(self) -> bool:
        return self.threads is not None or self.vector

    @property
    def is_grouping(self) -> bool:
        return self.merged or self.parts is not None


Node: TypeAlias = Loop | Leaf
Body: TypeAlias = tuple[Node, ...]
# The child numbers that lead from the top of the tree to a node. Addresses sort in text order.
Address: TypeAlias = tuple[int, ...]


def leaves_of(body: Body) -> tuple[Leaf, ...]:
    return tuple(leaf for node in body for leaf in node.leaves)


def names_of(body: Body) -> frozenset[str]:
    return frozenset().union(*[node.names for node in body])


def holding(body: Body, names: Set[str]) -> Iterator[int]:
    """The numbers of the nodes that have one of `names`, or hold something that does."""
    # With no Python in the loop, since a long body is searched again and again.
    is_apart = map(frozenset(names).isdisjoint, map(attrgetter("names"), body))
    return compress(count(), map(not_, is_apart))


def named(body: Body, names: Set[str], above: Address = ()) -> Iterator[tuple[Address, Node]]:
    """The loops and the statements' leaves that have one of `names`, in text order."""
    for number in holding(body, names):
        node, address = body[number], (*above, number)
        if isinstance(node, Leaf) or node.name in names:
            yield address, node
        if isinstance(node, Loop):
            yield from named(node.body, names, address)


def leaves_named(body: Body, names: Set[str]) -> list[tuple[Address, Leaf]]:
    return [(address, node) for address, node in named(body, names) if isinstance(node, Leaf)]


def nodes(body: Body, above: Address = ()) -> Iterator[tuple[Address, Node]]:
    """Every node with its address, in text order."""
    for number, node in enumerate(body):
        yield (*above, number), node
        if isinstance(node, Loop):
            yield from nodes(node.body, (*above, number))


def loops(body: Body, above: Address = ()) -> list[tuple[Address, Loop]]:
    return [(address, node) for address, node in nodes(body, above) if isinstance(node, Loop)]


def placed_leaves(body: Body, above: Address = ()) -> list[tuple[Address, Leaf]]:
    return [(address, node) for address, node in nodes(body, above) if isinstance(node, Leaf)]


def shared_depth(first: Address, second: Address) -> int:
    """How many loops enclose both of two leaves."""
    depth, most = 0, min(len(first), len(second)) - 1
    while depth < most and first[depth] == second[depth]:
        depth += 1
    return depth


def loops_along(body: Body, address: Address) -> list[Loop]:
    """The loops that `address` passes through or ends at, outermost first."""
    found = []
    for number in address:
        if isinstance(node := body[number], Loop):
            found.append(node)
            body = node.body
    return found


def runs_at_once(around: Sequence[Loop]) -> bool:
    """Whether the last of some nested loops is concurrent, or grouped into one that is."""
    *outer, loop = around
    return loop.concurrent or (bool(outer) and outer[-1].is_grouping and runs_at_once(outer))


def node_at(body: Body, address: Address) -> Node:
    return body_at(body, address[:-1])[address[-1]]


def has_node(body: Body, address: Address) -> bool:
    for number in address:
        if number >= len(body):
            return False
        body = node.body if isinstance(node := body[number], Loop) else ()
    return True


def body_at(body: Body, address: Address) -> Body:
    """The children of the loop at `address`, or all of `body` for an empty one."""
    return loops_along(body, address)[-1].body if address else body


def splice(body: Body, address: Address, new: Body, count: int = 1) -> Body:
    """With `count` siblings from `address` on replaced by `new`. Emptied loops go too."""
    number, *deeper = address
    if deeper:
        loop = body[number]
        assert isinstance(loop, Loop)
        inside = splice(loop.body, tuple(deeper), new, count)
        new, count = (replace(loop, body=inside),) if inside else (), 1
    return (*body[:number], *new, *body[number + count :])


def map_leaves(body: Body, change: Callable[[Leaf], Node | None]) -> Body:
    """With each leaf replaced, or dropped for None. Emptied loops go too."""
    result: list[Node] = []
    for node in body:
        if isinstance(node, Leaf):
            if (changed := change(node)) is not None:
                result.append(changed)
        elif inside := map_leaves(node.body, change):
            result.append(node if inside == node.body else replace(node, body=inside))
    return tuple(result)
