"""Running a strip of a parallel outer loop innermost, where the innermost loop is a poor one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from loopwright.auto import calls
from loopwright.auto.config import crowding, lanes, multiple
from loopwright.auto.costs import calls_library, overlapping_work
from loopwright.auto.nest import Nest, far_rows, stride
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import varies
from loopwright.auto.rules.borders import constraints_in, turning_point
from loopwright.auto.rules.parallelism import pivot_of
from loopwright.auto.threads import is_uneven, loops_to_share, share_out
from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.expr import Access, arrays_read
from loopwright.ir.tree import Address
from loopwright.poly.arithmetic import constant_bound
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import occupied

# Threads take whole strips, so many need narrow ones.
_ROW_BYTES, _FEWEST_ROW_BYTES = 2048, 512
_REGISTER_VECTORS = 8
_CHAINS = 8
# With this many cycles of other work in an iteration, a recurrence keeps nothing waiting.
_HIDDEN_LATENCY = 30
_JAMMED_ROWS = 8
_MOST_WRITTEN_OUT = 200


@dataclass(frozen=True)
class Strip:
    """Why a strip of an outer loop should run innermost.

    `rows`: to walk along rows and not down columns. `registers`: to keep several vectors of sums in
    registers. `chains`: to hide the latency of a recurrence behind independent ones.
    """

    purpose: Literal["rows", "registers", "chains"]
    width: int
    # Arrays of which it works on a copy, that has its lanes side by side.
    copied: tuple[str, ...] = ()


def wanted_strip(planner: Planner, nest: Nest, inner: Nest) -> Strip | None:
    """The strip of `nest` that the loop `inner` should hold, if no other loop serves it better."""
    own = far_rows(inner, inner)
    if not nest.is_independent or (not own and (inner.is_concurrent or _has_pivot(inner))):
        return None
    path = nest.down_to(inner.address)
    between = [each for each in path[:-1] if not each.is_short and each.is_independent]
    if min(reversed(between), key=lambda each: far_rows(inner, each)) is not nest:
        return None
    if _looks_up_by_lane(inner, nest):
        return None
    far = far_rows(inner, nest)
    dtype = max((access.dtype for access in inner.accesses), key=lambda each: each.bits)
    in_registers = Strip("registers", _REGISTER_VECTORS * lanes(planner.target, dtype))
    if far and not (inner.is_independent or calls_library(inner)):
        across = (access for access in inner.accesses if stride(access, nest) == "far")
        if all(_reusing_loop(access, path[1:]) for access in across):
            return in_registers
    if far < own or not far:
        if not own:
            return in_registers
        if not far or inner.is_concurrent:
            row = max(_ROW_BYTES / crowding(planner.target), _FEWEST_ROW_BYTES)
            width = planner.scaled("strip", row / dtype.bytes / len(nest.children))
            return Strip("rows", multiple(width, 2 * lanes(planner.target, dtype)))
    if inner.is_concurrent or calls_library(inner) or overlapping_work(inner) > _HIDDEN_LATENCY:
        return None
    return Strip("chains", _CHAINS)


def _looks_up_by_lane(inner: Nest, nest: Nest) -> bool:
    """Whether a subscript comes from a variable that each lane would have its own of."""
    used = arrays_read(*(lookup for access in inner.accesses for lookup in access.lookups))
    return any(map(nest.owns, used & inner.written))


def _has_pivot(inner: Nest) -> bool:
    return bool(inner.sharing.races) and pivot_of(inner) is not None


def _reusing_loop(access: Access, loops: list[Nest]) -> Nest | None:
    """The outermost long loop that touches the same few cells through the access each time round.
    A copy of them, laid out along the lanes, pays for itself there."""
    found = None
    for loop in reversed(loops):
        if not varies(access, loop):
            found = found if loop.is_short else loop
        elif loop.trips is None or access.array in loops[0].written:
            break
    return None if access.lookups else found


def sink(
    planner: Planner, nest: Nest, wanting: Iterable[Address], strip: Strip, setting: Setting
) -> bool:
    """Move strips of the loop inside the loops at those addresses."""
    planner.note(nest, f"strips of {strip.width} run innermost, for {strip.purpose}")
    outer = name = planner.name(nest.address)
    if not (setting.threaded and nest.trips is not None and nest.trips <= strip.width):
        outer, name = planner.schedule.split(name, strip.width)
    with planner.successors(nest.address) as pieces:
        for array in strip.copied:
            _copy(planner, outer, name, array)
        address = planner.find(name)
        moving = _Sinking(planner, strip, replace(setting, threaded=True), len(address) - 1)
        moving.move(address, {at[len(nest.address) :] for at in wanting})
    if not setting.threaded:
        planner.note(nest, "has threads")
        share_out(planner, pieces[0], loops_to_share(planner, planner.nest(pieces[0])))
    return True


def _copy(planner: Planner, outer: str, name: str, array: str) -> None:
    """Let the strip of that name, in the loop `outer`, work on a copy of its own cells."""
    strip = planner.nest(planner.find(name))
    # What all lanes read of the array lies elsewhere, and gets a copy that all strips share.
    shared = [
        (source.access, [planner.name(e.address) for e in work.loops if varies(placed.access, e)])
        for work in strip.works
        for source, placed in zip(work.statement.references, work.placed.references, strict=False)
        if placed.access.array == array and not varies(placed.access, strip)
    ]
    for access, axes in shared:
        planner.take(calls.pack(outer, access, axes))
    own = next(each for each in strip.accesses if each.array == array and varies(each, strip))
    with planner.successors(planner.find(name)) as pieces:
        _cache_along(planner, name, own, strip)
    # The fill comes first: until it is pruned, it reads what the last use wrote back.
    for transfer in [planner.nest(at) for at in reversed(pieces) if at != planner.find(name)]:
        if not far_rows(row := transfer.chain[-1], row):
            planner.schedule.vectorize(row.loop.name)
        # Scratch needs no filling, and often only the last of many uses has to be written back.
        if strip.owns(array):
            planner.schedule.prune(transfer.loop.name)


def _cache_along(planner: Planner, node: str, access: Access, across: Nest) -> str:
    """Cache its array, with the dimension that the lanes run along last."""
    local = planner.schedule.cache(node, access.array)
    moving = [outer_name(across.depth) in at.names for at in access.indices]
    if (order := sorted(range(len(moving)), key=moving.__getitem__)) != sorted(order):
        planner.schedule.var_reorder(local, order)
    return local


@dataclass(frozen=True)
class _Sinking:
    planner: Planner
    strip: Strip
    setting: Setting
    # The depth that the strip starts at.
    top: int

    def move(self, address: Address, wanting: set[Address]) -> None:
        planner = self.planner
        if not wanting:
            planner.visit(address, self.setting)
            return
        children = {at[0] for at in wanting}
        numbers = range(len(planner.nest(address).loop.body))
        runs = [list(run) for _, run in groupby(numbers, lambda n: n if n in children else None)]
        if len(runs) > 1:
            self._distribute(address, wanting, runs)
            return
        inside = (*address, 0)
        planner.schedule.reorder(planner.name(inside), planner.name(address))
        if deeper := {at[1:] for at in wanting if at[1:]}:
            self.move(inside, deeper)
        else:
            self._finish(address)

    def _distribute(self, address: Address, wanting: set[Address], runs: list[list[int]]) -> None:
        planner = self.planner
        groups = [[planner.name((*address, number)) for number in run] for run in runs]
        with planner.successors(address) as pieces:
            planner.schedule.distribute(planner.name(address), groups)
        # Pieces beyond the runs copy expanded temporaries out.
        firsts = {(*address[:-1], address[-1] + n): run[0] for n, run in enumerate(runs)}
        is_window = self.strip.purpose == "chains" and all(len(at) > 1 for at in wanting)
        for piece in filter(planner.is_loop, pieces):
            inside = {(0, *at[1:]) for at in wanting if at[0] == firsts.get(piece)}
            with planner.successors(piece) as copies:
                # A window's chain is short, and costs less than a loop of unknown length beside it.
                if is_window and not planner.nest(piece).children:
                    planner.schedule.isolate(name := planner.name(piece), [name])
            for copy in copies:
                self.move(copy, inside)

    def _finish(self, address: Address) -> None:
        """The strip is now alone inside the loop at `address`."""
        planner, schedule = self.planner, self.planner.schedule
        name, across = planner.name(address), planner.nest((*address, 0))
        write_out_short_loops(planner, across)
        if self.strip.purpose == "rows":
            if not add_rows_together(planner, planner.nest(address)):
                schedule.vectorize(planner.name(across.address))
            return
        if self.strip.purpose == "registers":
            schedule.vectorize(planner.name(across.address))
            self._stage(across)
        else:
            planner.unroll_last(across.loop.name)
        address = planner.find(name)
        with planner.successors(address) as pieces:
            for bound in _ragged_ends(planner.nest(address)):
                _, name = planner.cut(name, bound)
        for piece in pieces:
            schedule.isolate(planner.name(piece), [planner.name((*piece, 0))])

    def _stage(self, across: Nest) -> None:
        """Copy the operands that lie across the lanes into locals that lie along them."""
        planner = self.planner
        around = planner.nest(across.address[: self.top + 1]).down_to(across.address[:-1])
        names = {loop.depth: planner.name(loop.address) for loop in (*around, across)}
        cached: set[str] = set()
        for work in across.works:
            for source, placed in zip(
                work.statement.references, work.placed.references, strict=False
            ):
                access, array = placed.access, placed.access.array
                if stride(access, across) != "far" or array in cached:
                    continue
                if (outer := _reusing_loop(access, around)) is None:
                    continue
                if array in across.written:
                    cached.add(array)
                    _cache_along(planner, names[outer.depth], access, across)
                # A compiler hoists what stays the same throughout the innermost loop.
                elif varies(access, around[-1]):
                    used = [loop for loop in (*around, across) if loop.depth > outer.depth]
                    axes = [names[loop.depth] for loop in used if varies(access, loop)]
                    with suppress(NotApplicable):
                        planner.take(calls.pack(names[outer.depth], source.access, axes))


def _ragged_ends(nest: Nest) -> list[Affine]:
    """Where to cut a loop around a strip, so that between the cuts a test holds in all lanes or in
    none. That sets apart the diagonal of a triangle, or of `if i != j`."""
    starts, ends = full_range(nest)
    cuts = [*starts, *ends]
    if len(cuts) == 2 and (gap := cuts[1] - cuts[0]).is_constant and gap.constant < 0:
        cuts.reverse()
    return cuts if len(cuts) <= 2 else []


def full_range(nest: Nest) -> tuple[list[Affine], list[Affine]]:
    """For each test on the lanes of the strip inside: from where, or up to where, all pass it."""
    own, lane = outer_name(nest.depth), outer_name(nest.depth + 1)
    points = occupied(nest.program, nest.loop.leaves, nest.depth + 2)
    high, low = constant_bound(var(lane), points), constant_bound(-var(lane), points)
    if high is None or low is None or nest.sign < 0:
        return [], []
    starts, ends = dict[Affine, None](), dict[Affine, None]()
    for test in constraints_in(points):
        if (point := turning_point(test, own)) is not None and lane in point.names:
            is_start = test.value.coefficient(own) > 0
            worst = high if (point.coefficient(lane) > 0) == is_start else -low
            (starts if is_start else ends)[point.substitute({lane: affine(worst)})] = None
    return [*map(nest.named, starts)], [*map(nest.named, ends)]


def add_rows_together(planner: Planner, nest: Nest) -> bool:
    """Add several rows at a time to a row of sums, which is then loaded and stored less often."""
    inner = nest.only_child
    if inner is None or inner.children or len(nest.works) > 1 or is_uneven(nest):
        return False
    target = nest.works[0].placed.target
    if stride(target, nest) != "none" or stride(target, inner) != "unit" or far_rows(inner, inner):
        return False
    planner.schedule.vectorize(planner.name(inner.address))
    _, rows = planner.schedule.split(planner.name(nest.address), _JAMMED_ROWS)
    # The rows that are left over go one by one: a loop over them would leave the lanes idle.
    planner.schedule.isolate(rows, [rows])
    whole = (*nest.address, 0)
    planner.schedule.reorder(planner.name((*whole, 0)), planner.name(whole))
    planner.unroll_last(rows)
    return True


def write_out_short_loops(planner: Planner, nest: Nest) -> bool:
    """Unroll the loops inside, so that the nest's own can take lanes. False if they are too big."""

    def size(each: Nest) -> int:
        inside = sum(size(child) * (child.trips or 1) for child in each.children)
        return inside + len(each.loop.body) - len(each.children)

    def mark(each: Nest) -> None:
        for child in each.children:
            mark(child)
            if child.trips != 1 and child.loop.unroll == 1:
                planner.unroll_last(child.loop.name)

    if not nest.children:
        return True
    if size(nest) > _MOST_WRITTEN_OUT:
        return False
    mark(nest)
    return True
