"""Handing a matrix product to BLAS."""

from dataclasses import replace
from itertools import accumulate

from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Program
from loopwright.ir.tree import Body, Loop, placed_leaves
from loopwright.poly.matmul import product_of
from loopwright.schedule.draft import Draft, replaced
from loopwright.schedule.expansion import expanded_where_parted
from loopwright.schedule.perfect_nests import parted
from loopwright.schedule.registry import Proposal, step


@step
def as_matmul(draft: Draft, loop: str) -> Proposal:
    """Make the matrix products in a nest BLAS calls. Its other statements get loops of their own.

    for i in range(n):                          for i in range(n):
        for j in range(m):                          for j in range(m):
            c[i, j] *= beta               ->            c[i, j] *= beta
            for k in range(p):                  gemm(c, a, b)
                c[i, j] += a[i, k] * b[k, j]
    """
    program, sites = draft.program, draft.counted(loop)
    if draft.fp != "fast":
        raise NotApplicable('BLAS sums in an order of its own, which needs fp="fast"')
    for site in reversed(sites):
        placed = placed_leaves(site.loop.body, site.address)
        # A product is at least three loops deep, and so is parted from its neighbours.
        deep = [len(address) - site.depth > 3 for address, _ in placed]
        if not any(deep):
            raise NotApplicable("a matrix product is three loops deep", site.loop.place)
        parts = list(accumulate(int(any(deep[max(at - 1, 0) : at + 1])) for at in range(len(deep))))
        program, copies = expanded_where_parted(draft, program, site.address, parts)
        nests = parted(program, site.address, parts, [site.loop.name] * (parts[-1] + 1))
        marked = _products_marked(program, nests, site.depth)
        program = replaced(program, [(site.address, marked + copies)])
    return Proposal(program, obstacle="the product cannot be parted from the other statements")


def _products_marked(program: Program, nests: tuple[Loop, ...], depth: int) -> Body:
    """If none of the nests is a product, it raises the obstacle in the deepest."""
    marked, obstacles = [], []
    for nest in nests:
        try:
            marked.append(_marked(program, nest, depth))
        except NotApplicable as error:
            marked.append(nest)
            obstacles.append((max(len(leaf.positions) for leaf in nest.leaves), error))
    if len(obstacles) == len(nests):
        raise max(obstacles, key=lambda each: each[0])[1]
    return tuple(marked)


def _marked(program: Program, nest: Loop, depth: int) -> Loop:
    """Outer loops over batches stay ordinary loops, which later steps can share among threads."""
    batches = len(product_of(program, nest, depth).extents) - 3
    inner = nest.body[0]
    if batches and isinstance(inner, Loop) and not nest.is_grouping:
        try:
            return replace(nest, body=(_marked(program, inner, depth + 1),))
        except NotApplicable:
            pass
    return replace(nest, blas=True)
