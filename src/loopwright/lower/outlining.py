"""Code that C compilers treat better as a function of its own."""

from loopwright.ir.code import (
    Alloc,
    Code,
    For,
    Gemm,
    If,
    Item,
    Outlined,
    Parallel,
    arrays_written,
    items,
    labels_left,
)
from loopwright.lower.bands import arrays_used, band, has_loops, map_all_bands, map_iteration
from loopwright.lower.job import Lowering
from loopwright.lower.teams import outer_scalars


def outline_iterations(code: Code, job: Lowering) -> Code:
    """OpenMP makes compilers forget `restrict`, and the parameters of a function remind them."""

    def outlined(loop: For) -> Code:
        marks, last = loop.marks, band(loop)[-1]
        if marks.threads is None or marks.vector or marks.reductions or not has_loops(last.body):
            return (loop,)
        if outer_scalars(loop, job) & arrays_written(loop.body):
            return (loop,)
        return (map_iteration(loop, lambda body: (Outlined(last.iterator, body),)),)

    return code if job.destination.embedded else map_all_bands(code, outlined)


def outline_nests(code: Code, job: Lowering) -> Code:
    """Where a kernel has memory to free afterwards, gcc spills inside its nests to keep track of
    that. Short rows then take a quarter longer."""
    declared = {item.array.name: item for item in code if isinstance(item, Alloc)}
    on_heap = {name for name, each in declared.items() if each.array.shape and not each.on_stack}
    if not (on_heap and job.destination.hosted and job.destination.small_calls):
        return code
    uses = [arrays_used((item,)) for item in code]
    moved: set[str] = set()

    def may_move(name: str) -> bool:
        is_plain = declared[name].array.role == "local" and declared[name].initial is None
        return is_plain and name != job.status and sum(name in each for each in uses) == 1

    def outlined(item: Item, used: frozenset[str]) -> Item:
        # A test of the sizes may choose between two forms of a nest.
        forms = item.then + item.otherwise if isinstance(item, If) else (item,)
        nest = next((e for e in forms if isinstance(e, For) and has_loops(e.body)), None)
        if nest is None or not _stands_alone(item):
            return item
        own = sorted(arrays_written((item,)) & declared.keys() - on_heap)
        if used.isdisjoint(on_heap) or not all(map(may_move, own)):
            return item
        moved.update(own)
        return Outlined(nest.iterator, (*map(declared.__getitem__, own), item), is_nest=True)

    made = list(map(outlined, code, uses))
    return tuple(e for e in made if not (isinstance(e, Alloc) and e.array.name in moved))


def _stands_alone(nest: Item) -> bool:
    """Whether it has no exit, no team and no memory of its own."""
    return not labels_left((nest,)) and not any(
        isinstance(item, Parallel | Gemm)
        or (isinstance(item, Alloc) and item.array.shape and not item.on_stack)
        for item in items((nest,))
    )
