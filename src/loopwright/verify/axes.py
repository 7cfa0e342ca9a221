"""What the source declares about its loops: claims to prove, and loops never to reorder."""

from functools import lru_cache
from itertools import product

from loopwright.ir.affine import FALSE, Affine, Condition, all_of, any_of, var
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Loop, loops, loops_along, placed_leaves, runs_at_once
from loopwright.poly.arithmetic import satisfiable
from loopwright.poly.order import Placed, relative_order
from loopwright.poly.sharing import carried_conflicts, sharing
from loopwright.verify.correspondence import Correspondence, Origin
from loopwright.verify.violations import CarriedConflict, Defect, Flaw


def check_claims(source: Program) -> None:
    """A spatial axis carries nothing, and a reduce axis nothing but reductions."""
    for address, loop in loops(source.body):
        if loop.axis not in ("spatial", "reduce"):
            continue
        shared = sharing(source, address, "fast")
        races, exempt = shared.races, True
        if loop.axis == "spatial" and not races:
            summed = {reduction.array: None for reduction in shared.reductions}
            races = sum((carried_conflicts(source, address, name, None) for name in summed), ())
            exempt = False
        if races:
            raise CarriedConflict(source, loop, races, "fast" if exempt else None, is_claim=True)


def check_opaque(source: Program, after: Program) -> None:
    """Instances in different iterations of an opaque loop keep their order, and never overlap."""
    for address, loop in _opaque_loops(source):
        old = {leaf.statement: leaf.positions[: len(address)] for leaf in loop.leaves}
        inside = [
            placed
            for placed in placed_leaves(after.body)
            if after.statement[placed[1].statement].label in old
        ]
        if any(_disturbs(after, old, *pair) for pair in product(inside, repeat=2)):
            raise Defect(Flaw.OPAQUE_REORDERED, loop=loop)


def check_labels(source: Program, correspondence: Correspondence) -> None:
    """`check_opaque` finds the source's instances by their labels and iterators."""
    for _, loop in _opaque_loops(source)[:1]:
        for name, new in correspondence.new.statement.items():
            if (old := correspondence.original(name)) and (
                new.label != old.label or correspondence.origin(name) != Origin.of(old)
            ):
                raise Defect(Flaw.OPAQUE_REORDERED, loop=loop)


@lru_cache(64)
def _opaque_loops(source: Program) -> list[tuple[Address, Loop]]:
    return [(address, loop) for address, loop in loops(source.body) if loop.axis == "opaque"]


def _disturbs(
    after: Program, old: dict[str, tuple[Affine, ...]], first: Placed, second: Placed
) -> bool:
    one, other = after.statement[first[1].statement], after.statement[second[1].statement]
    primed = {name: var(f"{name}'") for name in other.iterators}

    def decided_at(levels: list[tuple[Affine, Affine]], depth: int, sign: int) -> Condition:
        gaps = [right.substitute(primed) - left for left, right in levels]
        tied = all_of(gap.equals(0) for gap in gaps[:depth])
        return tied & (gaps[depth] * sign > 0) if depth < len(gaps) else tied

    was = list(zip(old[one.label], old[other.label], strict=True))
    order = relative_order(first, second)
    now = list(order.levels)
    around = loops_along(after.body, first[0])
    led = any_of(decided_at(was, depth, 1) for depth in range(len(was)))
    trails = any_of(decided_at(now, depth, -1) for depth in range(len(now)))
    trails |= FALSE if order.first_leads else decided_at(now, len(now), 0)
    overlaps = any_of(
        decided_at(now, depth, 1)
        for depth in range(len(now))
        if runs_at_once(around[: depth + 1]) or any(outer.blas for outer in around[: depth + 1])
    )
    both = after.instances(first[1]) & after.instances(second[1]).substitute(primed)
    return satisfiable(both & ((led & trails) | (decided_at(was, len(was) - 1, 1) & overlaps)))
