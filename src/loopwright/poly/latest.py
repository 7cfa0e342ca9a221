"""Array dataflow analysis (Feautrier's): the latest write before each read.

This is isl's `compute_flow` over again, because that can be wrong: in looking for a modulo
expression, isl's lexicographic optimiser may add a false constraint, and so lose solutions. Here
each maximum is taken over one convex piece, where such a loss is cheap to detect.

Call these functions only inside a `query`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import NamedTuple, TypeAlias

import islpy as isl

from loopwright.ir.tree import Address, shared_depth
from loopwright.poly.convert import IN, OUT
from loopwright.poly.extremes import lexmax


@dataclass(frozen=True, eq=False)
class TimedAccess:
    """An access. `cells` starts from its position in each loop along `address`, and its lookups."""

    address: Address
    cells: isl.Map


Link: TypeAlias = tuple[TimedAccess, isl.Map]


class _Rank(NamedTuple):
    """Why a write comes before a read. With `tied` loops in the same iteration, either the next
    loop decides, or the text does, by the write's number among its siblings. Greater is later."""

    tied: int
    by_loop: bool
    sibling: int = 0


def latest(read: TimedAccess, writes: Sequence[TimedAccess]) -> tuple[list[Link], isl.Set]:
    """Relations from the read to the writes that feed it, and the instances that none feeds."""
    links: list[Link] = []
    unfed = read.cells.domain()
    for rivals in _rounds(read, writes):
        found: list[Link] = []
        for write, piece in rivals:
            found = [link for held in found for link in _contested(held, write, piece)]
            last, unfed = lexmax(piece, unfed)
            found += [(write, last)] * (not last.is_empty())
        links += found
        if unfed.is_empty():
            break
    return links, unfed


def unfed_by(read: TimedAccess, writes: Sequence[TimedAccess]) -> isl.Set:
    """The instances of the read that no write comes before."""
    unfed = read.cells.domain()
    for rivals in _rounds(read, writes):
        for _, piece in rivals:
            if (unfed := lexmax(piece, unfed)[1]).is_empty():
                return unfed
    return unfed


def fed(read: TimedAccess, writes: Sequence[TimedAccess]) -> Iterator[isl.Set]:
    """The instances of the read that some write comes before, in parts that may overlap."""
    return (piece.domain().to_set() for rivals in _rounds(read, writes) for _, piece in rivals)


def since(
    read: TimedAccess, links: list[Link], unfed: isl.Set, update: TimedAccess
) -> Iterator[isl.Map]:
    """The instances of `update` that come between the read and its source."""
    pairs = _same_cell(read, update)
    for earlier in (p.to_map() for rank in _ranks(read, update) for p in _earlier(pairs, rank)):
        yield earlier.intersect_domain(unfed)
        for write, link in links:
            yield earlier.intersect(link.apply_range(_following(write, update)))


def _rounds(
    read: TimedAccess, writes: Sequence[TimedAccess]
) -> Iterator[list[tuple[TimedAccess, isl.BasicMap]]]:
    """The earlier writes of the same cell, in convex pieces. Any piece of one round is later than
    all those of the next, so the first rounds mostly settle the matter."""
    ranked = [(rank, write) for write in writes for rank in _ranks(read, write)]
    ranked.sort(key=lambda each: (each[0], each[1].address), reverse=True)
    touching = cache(lambda write: _same_cell(read, write))
    for rank, same in groupby(ranked, key=lambda each: each[0]):
        parts = ((write, _earlier(touching(write), rank)) for _, write in same)
        if rivals := [(write, piece) for write, pieces in parts for piece in pieces]:
            yield rivals


def _ranks(read: TimedAccess, write: TimedAccess) -> Iterator[_Rank]:
    depth = shared_depth(read.address, write.address)
    yield from (_Rank(level, by_loop=True) for level in range(depth))
    if write.address < read.address:
        yield _Rank(depth, by_loop=False, sibling=write.address[depth])


def _same_cell(read: TimedAccess, write: TimedAccess) -> isl.Map:
    return read.cells.apply_range(write.cells.reverse())


def _earlier(pairs: isl.Map, rank: _Rank) -> list[isl.BasicMap]:
    """Those of the pairs whose write comes first for this reason."""
    for level in range(rank.tied):
        pairs = pairs.equate(IN, level, OUT, level)
    if rank.by_loop:
        pairs = pairs.order_gt(IN, rank.tied, OUT, rank.tied)
    return [piece for piece in pairs.get_basic_maps() if not piece.is_empty()]


def _following(first: TimedAccess, second: TimedAccess) -> isl.Map:
    """From each instance of one access to those of another that run after it."""
    ends = (isl.Set.universe(each.cells.domain().get_space()) for each in (first, second))
    tied = isl.Map.from_domain_and_range(*ends)
    after = isl.Map.empty(tied.get_space())
    for level in range(shared_depth(first.address, second.address)):
        after = after.union(tied.order_lt(IN, level, OUT, level))
        tied = tied.equate(IN, level, OUT, level)
    return after.union(tied) if first.address < second.address else after


def _contested(held: Link, write: TimedAccess, piece: isl.BasicMap) -> Iterator[Link]:
    """What is left of a link once `write` has taken the reads for which it is later."""
    owner, link = held
    overtaking = link.apply_range(_following(owner, write)).intersect(piece.to_map())
    if overtaking.is_empty():
        yield held
        return
    # The greatest write of the piece is the one to compare, and it is later if any is.
    lost = overtaking.domain().compute_divs().coalesce()
    for each in ((owner, link.subtract_domain(lost)), (write, lexmax(piece, lost)[0])):
        if not each[1].is_empty():
            yield each
