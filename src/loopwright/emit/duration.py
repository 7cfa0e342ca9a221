"""A bound on how many statements a call runs, as a formula in its sizes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

from loopwright.ir.affine import Affine, affine, maximum
from loopwright.ir.code import Code, For, bodies
from loopwright.ir.control import INFINITY
from loopwright.ir.expr import Call, Const, Expr
from loopwright.ir.program import Program
from loopwright.ir.types import f64
from loopwright.lower.work import most_trips, outer_bound, placed, product
from loopwright.poly.loopgen import generate_all

ENDLESS = affine(2**32)


def instances(program: Program, trips: Affine = ENDLESS) -> Expr:
    """A real number. The loops that only the data end count with so many `trips`."""
    variants = generate_all(program)
    # The bounds on loops over tiles are loose, and every version does the source's work.
    if program.versions and program.versions[0].is_source:
        variants = variants[:1]
    counts = reduce(Counter.__or__, (Counter(_nests(each)) for each in variants))
    terms = [
        product(count, [maximum(each.substitute({INFINITY: trips}), 0) for each in nest])
        for nest, count in counts.items()
    ]
    return _sum(terms or [Const(0, f64)])


def _sum(terms: Sequence[Expr]) -> Expr:
    """By halves, since there may be thousands."""
    half = len(terms) // 2
    return Call("add", (_sum(terms[:half]), _sum(terms[half:])), f64) if half else terms[0]


def _nests(code: Code) -> Iterator[tuple[Affine, ...]]:
    """For each statement, bounds on the trips of its loops."""
    for item, around in placed(code):
        if not bodies(item):
            yield tuple(_trips(around[:depth]) for depth in range(1, len(around) + 1))


def _trips(loops: tuple[For, ...]) -> Affine:
    """Of the last."""
    *around, loop = loops
    if (most := most_trips(loop)) is not None:
        return affine(most)
    span = outer_bound(loop.last - loop.start, around, 1)
    return ENDLESS if span is None else span // loop.step + 1
