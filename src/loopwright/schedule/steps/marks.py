"""Steps that say how a loop's iterations are run: by threads, in lanes, or written out."""

from dataclasses import replace

from loopwright.ir.affine import Affine, Condition, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Program
from loopwright.ir.tree import SCHEDULES, Body, Leaf, Loop, Threads, loops
from loopwright.poly.arithmetic import constant_bound, greatest
from loopwright.poly.flow import outer_name
from loopwright.poly.footprint import cell_names, footprint
from loopwright.poly.positions import most_trips, position_names
from loopwright.schedule.draft import Draft, Site, require_positive
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.storage import positions_of, users

MOST_UNROLLED_STATEMENTS = 20_000


@step
def parallelize(
    draft: Draft,
    loop: str,
    *,
    schedule: str = "static",
    chunk: int | None = None,
    min_work: int | None = None,
) -> Proposal:
    """Share a loop's iterations among threads. Reductions and private temporaries are found.

    With `min_work`, a run of the loop that has fewer innermost iterations starts no threads.

    for i in range(n):    ->    for i in range(n):  # parallel
        S(i)                        S(i)
    """
    if schedule not in SCHEDULES:
        raise NotApplicable(f"`schedule` is one of {', '.join(SCHEDULES)}")
    require_positive("chunk", 1 if chunk is None else chunk)
    require_positive("min_work", 1 if min_work is None else min_work)
    threads = Threads(schedule, chunk, min_work)
    return Proposal(draft.rewritten(draft.sites(loop), lambda s: replace(s.loop, threads=threads)))


@step
def vectorize(draft: Draft, loop: str) -> Proposal:
    """Run a loop's iterations in SIMD lanes. They must be independent, or form a reduction.

    for i in range(n):    ->    for i in range(n):  # vector
        S(i)                        S(i)
    """
    return Proposal(draft.rewritten(draft.sites(loop), lambda s: replace(s.loop, vector=True)))


@step
def unroll(draft: Draft, loop: str, factor: int | None = None) -> Proposal:
    """Write out `factor` iterations in a row, or all of a loop of constant length.

    for i in range(2):    ->    S(0)
        S(i)                    S(1)
    """
    require_positive("factor", 1 if factor is None else factor)

    def marked(site: Site) -> Loop:
        return replace(site.loop, unroll=factor or constant_trips(draft.program, site))

    return Proposal(require_unrollable(draft.rewritten(draft.sites(loop), marked)))


def constant_trips(program: Program, site: Site) -> int:
    trips = None if site.loop.merged else most_trips(site.points(program), site.depth)
    if trips is None:
        message = f'"{site.loop.name}" has no constant length; split it first'
        raise NotApplicable(message, site.loop.place)
    return site.loop.parts or max(trips, 1)


def require_unrollable(program: Program) -> Program:
    def size(body: Body) -> int:
        return sum(1 if isinstance(node, Leaf) else node.unroll * size(node.body) for node in body)

    if size(program.body) > MOST_UNROLLED_STATEMENTS:
        raise NotApplicable(f"the code would grow past {MOST_UNROLLED_STATEMENTS} statements")
    return program


@step
def parallelize_as(draft: Draft, nest: str, reference: str, array: str) -> Proposal:
    """Share `nest` out so that each thread gets the part of `array` that it has in `reference`.

    for i in range(n):  # parallel          for i in range(n):  # parallel
        t[i] = ...                    ->        t[i] = ...
    for r in range(n):                      for r in range(n):  # parallel
        ... = t[r]                              ... = t[r]
    """
    program, cells = draft.program, cell_names(len(draft.array(array).shape))
    model = _first_parallel(program, draft.sites(reference)[0], array)
    level = model.depth + (model.loop.parts is not None)
    outer = position_names(level + 1)
    touched = footprint(program, model.loop.leaves, array, level + 1)
    if (owner := _about(var(outer[-1]), outer, touched)) is None:
        raise NotApplicable(f'the threads of "{model.loop.name}" share cells of {array}')
    name = draft.derived(nest, "threads")

    def shared_out(site: Site) -> Loop:
        touched = footprint(program, site.loop.leaves, array, site.depth + 1)
        position = None if site.loop.is_grouping else _about(owner, cells, touched)
        if position is None or outer_name(site.depth) not in position.names:
            inside = (each for each in site.children() if users(program, array, each.loop.body))
            changed = {each.address[-1]: shared_out(each) for each in inside}
            body = tuple(changed.get(at, node) for at, node in enumerate(site.loop.body))
            return replace(site.loop, body=body)
        if position.is_linear and position.coefficient(outer_name(site.depth)) == 1:
            return replace(site.loop, threads=model.loop.threads)
        body = site.moved(
            lambda leaf: (position.substitute(positions_of(leaf)), leaf.positions[site.depth])
        )
        inner = replace(site.loop, body=body)
        return Loop(name, (inner,), site.loop.place, threads=model.loop.threads)

    sites = draft.sites(nest)
    if not any(users(program, array, site.loop.body) for site in sites):
        raise NotApplicable(f'"{nest}" does not touch {array}', sites[0].loop.place)
    result = draft.rewritten(sites, shared_out)
    if result == program and not any(site.loop.threads for site in sites):
        raise NotApplicable(f'no loop of "{nest}" stays within one thread\'s part of {array}')
    return Proposal(result)


def _first_parallel(program: Program, site: Site, array: str) -> Site:
    for address, loop in loops(program.body):
        related = address == site.address or site.encloses(address)
        if related and loop.threads and users(program, array, loop.body):
            return Site(address, loop)
    raise NotApplicable(f'no parallel loop in "{site.loop.name}" touches {array}', site.loop.place)


def _about(value: Affine, names: tuple[str, ...], where: Condition) -> Affine | None:
    """`value` as a function of the other names, if `names` make no more difference than a halo."""
    most = greatest(value, names, where)
    return None if most is None or constant_bound(most - value, where) is None else most
