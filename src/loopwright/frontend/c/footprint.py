"""The memory that a region touches, and which parts of it the output must find apart."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from loopwright.frontend.c.lifetime import Lifetimes
from loopwright.frontend.c.model import Occurrence, ProgramParts
from loopwright.frontend.c.survey import Obstacle, SubscriptRange, Survey
from loopwright.frontend.c.types import ArrayOf, PointerTo
from loopwright.frontend.c.variables import Storage, Variable
from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    all_of,
    any_of,
    choose,
    var,
)
from loopwright.ir.code import Assign, Code, If, arrays_written
from loopwright.ir.control import is_dynamic
from loopwright.ir.expr import Access, Expr, Holds, Index, arrays_read
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Extent, Program
from loopwright.ir.region import Footprint, MemoryRange, Row, Subscript
from loopwright.ir.tree import Leaf, Loop, Node, Threads
from loopwright.ir.types import i64
from loopwright.normalise.assumptions import Instances
from loopwright.normalise.predicate import predicated
from loopwright.poly.arithmetic import exists, greatest, implies, least, simplify, simplify_function

# A variable itself; what a `restrict` variable, an unchanged parameter or anything else points to.
Origin = Literal["variable", "restrict", "parameter", "unknown"]

_FEW = 8
_WORTH_THREADS = 200_000


@dataclass(frozen=True)
class _Block:
    """One contiguous object on a storage's route: from step `start`, up to the next pointer."""

    storage: Storage
    start: int
    stop: int
    origin: Origin
    is_written: bool


class Footprints:
    def __init__(self, model: ProgramParts, program: Program, lifetimes: Lifetimes) -> None:
        self._model, self._program, self._lifetimes = model, program, lifetimes
        self._taken = {*program.array, *(size.name for size in program.sizes)}
        self._taken.update(model.taken, *(statement.iterators for statement in program.statements))
        self._index = self._fresh("index")
        # By storage: the ranges that a survey must find. And the accesses that it must visit.
        self._ranges: dict[str, list[SubscriptRange]] = {}
        self._wanted: dict[Access, list[SubscriptRange]] = {}
        self._known: Code = ()
        # The `restrict` variables that ruled out an overlap.
        self.restricted: dict[str, None] = {}

    def footprints(
        self, names: list[str], moved: Iterable[Variable]
    ) -> tuple[Footprint, Footprint]:
        """Those of these storages, as in `Region`. The region changes pointers in `moved`."""
        blocks = [block for name in names for block in self._blocks(self._model.storages[name])]
        self._require_moves_seen(blocks, moved)
        pairs = [p for p in _pairs(blocks) if self._may_conflict(*p)]
        spans = {block: self._span(block) for block in dict.fromkeys(b for p in pairs for b in p)}
        ends = {end.array for each in self._all_ranges for end in (each.low, each.high)}

        def is_surveyed(block: _Block) -> bool:
            corners = spans[block].corners or ()
            return any(at.names & ends for corner in corners for at in corner)

        def among(chosen: list[tuple[_Block, _Block]]) -> Footprint:
            numbers = {b: n for n, b in enumerate(dict.fromkeys(b for p in chosen for b in p))}
            conflicts = tuple((numbers[first], numbers[second]) for first, second in chosen)
            return Footprint(tuple(spans[block] for block in numbers), conflicts)

        late = [pair for pair in pairs if any(map(is_surveyed, pair))]
        early = among([pair for pair in pairs if not any(map(is_surveyed, pair))])
        return early, self._with_survey(among(late), late) if late else Footprint()

    def _require_moves_seen(self, blocks: list[_Block], moved: Iterable[Variable]) -> None:
        """A pointer that is only assigned has no block, but one that is loaded may be that one."""
        seen = {(each.storage.variable, each.storage.route[: each.stop]) for each in blocks}
        loaders = {
            b.storage.variable
            for b in blocks
            if b.origin != "variable" and b.stop < len(b.storage.route)
        }
        for variable in moved:
            for route in variable.moved:
                is_exposed = route or self._lifetimes.is_exposed(variable)
                if is_exposed and (variable, route) not in seen and loaders - {variable}:
                    raise Obstacle(
                        f"it changes a pointer in `{variable.name}` that another may lead to"
                    )

    @property
    def _all_ranges(self) -> list[SubscriptRange]:
        return [each for ranges in self._ranges.values() for each in ranges]

    def _blocks(self, storage: Storage) -> list[_Block]:
        route, variable = storage.route, storage.variable
        starts = [0, *(n for n, step in enumerate(route) if step is Subscript.POINTER)]
        array = self._program.array.get(storage.name)
        if variable.constant or not variable.declaration or (array and array.role == "local"):
            return []
        is_written = storage.name in self._program.written or storage.name in self._model.virtual
        blocks = []
        for number, (start, stop) in enumerate(zip(starts, [*starts[1:], len(route)], strict=True)):
            if number == 0 and stop == 0 and not self._lifetimes.is_exposed(variable):
                continue
            origin = "variable" if number == 0 else "unknown" if start else self._origin(variable)
            is_last = number == len(starts) - 1
            is_changed = is_written if is_last else route[:stop] in variable.moved
            blocks.append(_Block(storage, start, stop, origin, is_changed))
        return blocks

    def _origin(self, variable: Variable) -> Origin:
        declaration, ctype = variable.declaration, variable.ctype
        if declaration is None:
            return "unknown"
        if isinstance(ctype, PointerTo) and ctype.restrict:
            return "restrict"
        is_passed = declaration.kind == "parameter" and self._lifetimes.is_unchanged(variable)
        return "parameter" if is_passed else "unknown"

    def _may_conflict(self, first: _Block, second: _Block) -> bool:
        if not (first.is_written or second.is_written):
            return False
        if first is second:
            return self._dimensions(first.storage, first.start) > 0
        ways = [(b.storage.variable, b.storage.route[: b.start], b.origin) for b in (first, second)]
        if ways[0] == ways[1]:
            # They are different members of the same structs.
            return False
        origins = {first.origin, second.origin}
        if "restrict" in origins and "unknown" not in origins:
            for block in (first, second):
                if block.origin == "restrict":
                    self.restricted[block.storage.variable.name] = None
            return False
        # No caller could know the address of one of this call's variables.
        declarations = (
            b.storage.variable.declaration for b in (first, second) if b.origin == "variable"
        )
        return not ("parameter" in origins and any(d and d.is_automatic for d in declarations))

    def _ranks(self, storage: Storage, steps: int) -> tuple[int, ...]:
        """Those of the subscripts among the route's first steps."""
        count = sum(isinstance(step, Subscript) for step in storage.route[:steps])
        return self._model.ranks[storage.name][:count]

    def _dimensions(self, storage: Storage, steps: int) -> int:
        return sum(self._ranks(storage, steps))

    def _span(self, block: _Block) -> MemoryRange:
        storage = block.storage
        outer = self._dimensions(storage, block.start)
        # The block's first subscript that varies decides which part of it is touched.
        ends = range(block.start, block.stop)
        steps = next((n for n in ends if self._dimensions(storage, n + 1) > outer), block.stop)
        rank = self._dimensions(storage, steps + 1) - outer if steps < block.stop else 0
        is_object = block.origin == "variable" and _has_size(storage.variable)
        touches = self._model.touches.get(storage.name, [])
        if not outer and (not rank or is_object):
            return MemoryRange(storage.name, steps, (), TRUE, None)
        rows, parts = self._rows(storage, touches, outer)
        touched = _union(part.reached for part in parts)
        if not rank:
            return MemoryRange(storage.name, steps, rows, touched, None)
        ranges = [
            self._range(storage, touches, parts, touched, at) for at in range(outer, outer + rank)
        ]
        lows, highs = zip(*ranges, strict=True)
        return MemoryRange(storage.name, steps, rows, touched, (lows, highs))

    def _rows(
        self, storage: Storage, touches: list[Occurrence], count: int
    ) -> tuple[tuple[Row, ...], list[Instances]]:
        """The first `count` indices as variables, and each touch's instances given their values."""
        names = [self._fresh("row") for _ in range(count)]
        parts = []
        for touch in touches:
            indices = touch.access.indices[:count]
            if any(map(touch.is_data, range(count))):
                raise Obstacle(f"data decide which rows of `{storage.variable.name}` it touches")
            chosen = all_of(var(n).equals(index) for n, index in zip(names, indices, strict=True))
            context = touch.use.context
            # Too wide a span does no harm, but a row that the original skips may not be there.
            parts.append(
                context.boxed() if context.is_intricate and not count else context.under(chosen)
            )
        if not count:
            return (), parts
        possible = any_of(part.reached for part in parts)
        if not implies(possible, any_of(part.surely_reached for part in parts)):
            raise Obstacle(f"data decide whether a row of `{storage.variable.name}` is there")
        some, rows = exists(tuple(names), possible), []
        for name in names:
            first, last = (pick(var(name), tuple(names), possible) for pick in (least, greatest))
            assert first is not None and last is not None
            first, last = simplify_function(first, some), simplify_function(last, some)
            rows.append(
                Row(name, choose(some, first, Affine()), choose(some, last, Affine((), -1)))
            )
        return tuple(rows), parts

    def _range(
        self,
        storage: Storage,
        touches: list[Occurrence],
        parts: list[Instances],
        given: Condition,
        at: int,
    ) -> tuple[Affine, Affine]:
        """The least and greatest index of one dimension."""
        if any(touch.is_data(at) for touch in touches):
            return self._surveyed(storage, touches, at)
        indices = [(part, t.access.indices[at]) for t, part in zip(touches, parts, strict=True)]
        low = -self._most([(part, -index) for part, index in indices])
        return simplify_function(low, given), simplify_function(self._most(indices), given)

    def _most(self, indices: list[tuple[Instances, Affine]]) -> Affine:
        """The greatest value that any of them takes in its instances."""
        offsets: dict[tuple[Instances, Affine], int] = {}
        for part, index in indices:
            key = part, index - index.constant
            offsets[key] = max(offsets.get(key, index.constant), index.constant)
        # Unlike the values themselves, the numbers up to them make sets that merge.
        value = var(self._index)
        below = (p.under(value <= index + most).reached for (p, index), most in offsets.items())
        most = greatest(value, (self._index,), _union(below))
        assert most is not None
        return most

    def _surveyed(
        self, storage: Storage, touches: list[Occurrence], at: int
    ) -> tuple[Affine, Affine]:
        formulas = (size.value for size in self._program.sizes)
        if any(storage.name in arrays_read(f) for f in formulas if f and not isinstance(f, Extent)):
            raise Obstacle(f"data decide which part of `{storage.variable.name}` it touches")
        low, high = (Access(self._fresh(f"{storage.name}_{op}"), i64) for op in ("min", "max"))
        ends = SubscriptRange(storage.variable.name, at, low, high)
        self._ranges.setdefault(storage.name, []).append(ends)
        for access in dict.fromkeys(touch.access for touch in touches if touch.is_data(at)):
            self._wanted.setdefault(access, []).append(ends)
        if others := [(t.use.context, t.access.indices[at]) for t in touches if not t.is_data(at)]:
            first, last = (
                -self._most([(part, -index) for part, index in others]),
                self._most(others),
            )
            known = Assign(low, Index(first)), Assign(high, Index(last))
            self._known += (If(Holds(_union(part.reached for part, _ in others)), known),)
        return var(low.array), var(high.array)

    def _with_survey(self, footprint: Footprint, pairs: list[tuple[_Block, _Block]]) -> Footprint:
        program, doubt = self._program, Access(self._fresh("doubt"), i64)
        arguments = tuple(each for each in program.arrays if each.role == "argument")
        locals_ = program.array.keys() - {each.name for each in arguments}
        survey = Survey(
            self._model.code, self._wanted, doubt, locals_, lambda: Access(self._fresh("end"), i64)
        )
        # An offset that the region may yet change through another name could send it anywhere.
        for own, other in (each for pair in pairs for each in (pair, pair[::-1])):
            if own.storage.name in survey.steering and other.is_written and _may_alias(own, other):
                names = own.storage.variable.name, other.storage.variable.name
                raise Obstacle(
                    "`{}` decides what it touches, and `{}` may change that".format(*names)
                )
        least = tuple(each.low.array for each in self._all_ranges)
        greatest = tuple(each.high.array for each in self._all_ranges)
        greatest += (doubt.array,) * (doubt.array in arrays_written(survey.code))
        ends = [Array(name, i64, (), "argument") for name in least + greatest]
        scratch = sorted(arrays_written(survey.code).difference(least, greatest))
        ends += (Array(name, i64, (), "local") for name in scratch)
        made = predicated(replace(program, arrays=(*arguments, *ends)), self._known + survey.code)
        made = replace(made, body=tuple(_concurrent(made, node) for node in made.body))
        return replace(footprint, survey=made, least=least, greatest=greatest)

    def _fresh(self, wanted: str) -> str:
        name = fresh(wanted, self._taken)
        self._taken.add(name)
        return name


def _may_alias(first: _Block, second: _Block) -> bool:
    """Whether C lets one's numbers be stored to as the other's."""
    own, other = (each.storage.ctype.dtype for each in (first, second))
    is_alike = own.bits == other.bits and own.is_integer == other.is_integer
    return is_alike or 8 in (own.bits, other.bits)


def _concurrent(survey: Program, node: Node) -> Node:
    """One pass over all the entries of sparse rows must not take longer than the threaded rows."""
    if isinstance(node, Leaf) or any(isinstance(each, Loop) for each in node.body):
        return node
    if any(
        survey.array[survey.statement[e.statement].target.array].role == "local"
        for e in node.leaves
    ):
        return node
    threads = Threads(min_work=_WORTH_THREADS) if is_dynamic(survey, node, 0) else None
    return replace(node, threads=threads, vector=True)


def _pairs(blocks: list[_Block]) -> Iterator[tuple[_Block, _Block]]:
    """Each with itself and the later ones, but for two variables, which never overlap."""
    pointed = [at for at, block in enumerate(blocks) if block.origin != "variable"]
    for number, block in enumerate(blocks):
        others = pointed if block.origin == "variable" else range(number, len(blocks))
        yield from ((block, blocks[at]) for at in others if at >= number)


def _union(conditions: Iterable[Condition]) -> Condition:
    """isl's time grows with the square of a union's parts, so it gets a few at a time."""
    parts = list(dict.fromkeys(conditions))
    while len(parts) > _FEW:
        parts = [simplify(any_of(parts[at : at + _FEW])) for at in range(0, len(parts), _FEW)]
    return simplify(any_of(parts))


def reachable(storage: Storage, model: ProgramParts) -> Condition:
    """When the original surely follows the pointers that lead to a storage's first subscript.

    It is in terms of the sizes that are known before the storage is read.
    """
    if not (steps := _fixed_pointers(storage, model)):
        return TRUE
    known = set()
    for size in model.sizes:
        if storage.name in {size.name} | (
            arrays_read(size.value) if isinstance(size.value, Expr) else set()
        ):
            break
        known.add(size.name)
    reached = [
        context.surely_reached
        for other, context in model.evaluations.get(storage.variable, ())
        if context.surely != FALSE
        if other.route[:steps] == storage.route[:steps] and _fixed_pointers(other, model) >= steps
    ]
    return _union(each for each in reached if each.names <= known)


def _fixed_pointers(storage: Storage, model: ProgramParts) -> int:
    """How many steps lead through the last pointer that comes before any varying subscript."""
    ranks, steps = iter(model.ranks[storage.name]), 0
    for number, step in enumerate(storage.route):
        if isinstance(step, Subscript) and next(ranks):
            break
        if step is Subscript.POINTER:
            steps = number + 1
    return steps


def _has_size(variable: Variable) -> bool:
    """Whether `sizeof` surely works, as it does not after `extern double a[];`."""
    declaration, ctype = variable.declaration, variable.ctype
    is_declared_once = declaration is not None and declaration.position in declaration.declarator
    return is_declared_once and not (isinstance(ctype, ArrayOf) and ctype.extent is None)
