"""A region's program: which storage is a size, an argument or a local, and of what shape."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from loopwright.frontend.c.analysis import Analysis, Store, Use
from loopwright.frontend.c.finals import split_finals
from loopwright.frontend.c.indices import Pin
from loopwright.frontend.c.lifetime import Lifetimes
from loopwright.frontend.c.plain import (
    CountedLoop,
    Plain,
    Storage,
    Variable,
    expressions,
    items,
    read,
    read_in,
    with_constants,
)
from loopwright.frontend.c.propagation import Propagated, propagate
from loopwright.ir import code as ir
from loopwright.ir.affine import Affine, maximum, var
from loopwright.ir.code import Assign, Code, For, If, Item
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, Call, Expr, Index, cast, lookup_name, rewrite, walk
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Extent, Size
from loopwright.ir.region import Final, Subscript
from loopwright.normalise.assumptions import Instances
from loopwright.normalise.delinearise import FlatAccess, Rows, delinearise, strides_of
from loopwright.normalise.liveness import live_before
from loopwright.poly.arithmetic import greatest, simplify_function

# A macro that multiplies a subscript stays symbolic from this value on, as a row length.
_SHORTEST_ROW = 8


@dataclass(frozen=True)
class Occurrence:
    """A use that is in the program, with its access there."""

    use: Use
    access: Access


class Model:
    """The parts of a program. `lengths`, `limits` and `finals` are as in `Region`."""

    def __init__(
        self,
        analysis: Analysis,
        propagated: Propagated,
        storages: Mapping[str, Storage],
        lifetimes: Lifetimes,
    ) -> None:
        self._analysis, self._lifetimes = analysis, lifetimes
        self._assumptions = analysis.indices.assumptions
        self.storages, self.virtual = storages, propagated.virtual
        self.ranks, self.taken = dict(propagated.ranks), analysis.taken
        self.arrays: dict[str, Array] = {}
        self.lengths: dict[str, Affine] = {}
        self.limits: list[tuple[Affine, Storage, int]] = []
        self.offsets: dict[str, str | None] = {}
        self.touches: dict[str, list[Occurrence]] = {}
        self._accesses: dict[int, Access] = {}
        self._rows: dict[str, tuple[Affine, ...]] = {}
        self._extents: list[Size] = []
        code, finals = split_finals(analysis.code, propagated.virtual)
        self.finals: list[Final] = finals
        self._lay_out(code)
        self.code = _mapped(code, self._resolved)
        formulas = {n: f and self._resolved(f) for n, f in analysis.indices.sizes.items()}
        exposed = live_before(self.code, frozenset())
        for name, touches in self.touches.items():
            if name not in formulas:
                self.arrays[name] = self._array(storages[name], touches, name in exposed)
        # Each place where the original reads or writes a storage.
        self.evaluations: dict[Variable, list[tuple[Storage, Instances]]] = {}
        uses = (touch.use for touches in self.touches.values() for touch in touches)
        for each in (*((use.storage, use.context) for use in uses), *analysis.indices.evaluations):
            self.evaluations.setdefault(each[0].variable, []).append(each)
        self.precondition = self._assumptions.precondition()
        self.sizes = (*(Size(name, formula) for name, formula in formulas.items()), *self._extents)

    def _lay_out(self, code: Code) -> None:
        # Attempts that the analysis gave up have left uses too, which nothing leads to.
        pending = [*filter(None, self._analysis.indices.sizes.values())]
        pending += [expr for item in ir.items(code) for expr in ir.expressions(item)]
        live: set[int] = set()
        for expr in pending:
            for number in (int(name[1:]) for name in read(expr)):
                live.add(number)
                pending += self._analysis.uses[number].values
        groups: dict[str, list[int]] = {}
        for number in sorted(live):
            groups.setdefault(self._analysis.uses[number].storage.name, []).append(number)
        for name, numbers in groups.items():
            uses = [self._analysis.uses[number] for number in numbers]
            is_flat = len(uses[0].subscripts) == 1
            if is_flat and (rows := self._delinearised(name, uses)):
                self._rows[name], self.offsets[name] = rows.extents, rows.offset
                self.ranks[name] = tuple(r * (1 + len(rows.extents)) for r in self.ranks[name])
                for number, indices in zip(numbers, rows.indices, strict=True):
                    self._accesses[number] = Access(name, uses[0].storage.ctype.dtype, indices)
            else:
                self._accesses |= {n: self._access(u) for n, u in zip(numbers, uses, strict=True)}

    def _delinearised(self, name: str, uses: list[Use]) -> Rows | None:
        views, assumed = self._analysis.indices, self._assumptions.parts
        flat = [FlatAccess(view, use.context) for use in uses if (view := use.subscripts[0])]
        if len(flat) == len(uses) and (rows := delinearise(name, flat, views)):
            return rows
        self._assumptions.parts = assumed
        views.pin([each for stride in strides_of(flat) for size in stride for each in size.names])
        return None

    def _access(self, use: Use) -> Access:
        indices, reader = [], self._analysis.indices
        lookups: list[Expr] = []
        for view, value in zip(use.subscripts, use.values, strict=True):
            if view and (known := reader.attempt(partial(reader.flatten, view, use.context))):
                indices.append(known)
            else:
                indices.append(var(lookup_name(len(lookups))))
                lookups.append(value)
        return Access(use.storage.name, use.storage.ctype.dtype, tuple(indices), tuple(lookups))

    def _resolved(self, expr: Expr) -> Expr:
        def change(part: Expr) -> Expr:
            if not isinstance(part, Access):
                return part
            number = int(part.array[1:])
            access = self._accesses[number]
            access = replace(access, lookups=tuple(map(self._resolved, access.lookups)))
            self.touches.setdefault(access.array, []).append(
                Occurrence(self._analysis.uses[number], access)
            )
            is_size = access.array in self._analysis.indices.sizes
            return cast(Index(var(access.array)), part.dtype) if is_size else access

        return rewrite(expr, change)

    def _array(self, storage: Storage, touches: list[Occurrence], is_exposed: bool) -> Array:
        name, dtype, variable = storage.name, storage.ctype.dtype, storage.variable
        is_written = any(touch.use.writes for touch in touches)
        has_lookups = any(touch.access.lookups for touch in touches)
        if variable.declaration is None:
            is_local = not self._lifetimes.is_read_later(variable)
        elif not is_written or any(step is not Subscript.ARRAY for step in storage.route):
            is_local = False
        elif storage.route:
            is_local = self._lifetimes.is_scratch(variable) and not has_lookups
        else:
            is_dead = not self._lifetimes.is_read_later(variable) and not is_exposed
            is_local = is_dead or self._lifetimes.is_scratch(variable)
        rank = len(touches[0].access.indices)
        if is_local:
            shape = tuple(self._local_extent(storage, touches, at) for at in range(rank))
            return Array(name, dtype, shape, "local")
        inner = self._rows.get(name) or [self._extent(storage, touches, d) for d in range(1, rank)]
        return Array(name, dtype, (None, *inner)[:rank], "argument")

    def _extent(self, storage: Storage, touches: list[Occurrence], dimension: int) -> Affine:
        """A size for the length of an argument's rows, within which its subscripts must stay."""
        name = fresh(f"{storage.name}_{dimension}", self._analysis.taken)
        self._analysis.taken.add(name)
        self._extents.append(Size(name, Extent(storage.name, dimension)))
        steps = [step for step in storage.route if isinstance(step, Subscript)]
        kept = [step for step, rank in zip(steps, self.ranks[storage.name], strict=True) if rank]
        is_pointer = kept[dimension] is Subscript.POINTER
        self._assume_within(var(name), touches, dimension, even_if_unsure=is_pointer)
        if is_pointer and (length := _reach(touches, dimension)) is not None:
            self.lengths[name] = length
        for shape, extents, context in self._analysis.shapes.get(storage.variable, ()):
            if not is_pointer and dimension in extents:
                extent = extents[dimension]
                if extent is None or not self._assumptions.assume(
                    [(extent.equals(var(name)), context)]
                ):
                    message = f"the rows of `{storage.variable.name}` get another length here"
                    raise SourceError(message, shape.place)
        return var(name)

    def _local_extent(self, storage: Storage, touches: list[Occurrence], dimension: int) -> Affine:
        if dimension and storage.name in self._rows:
            return self._rows[storage.name][dimension - 1]
        extent, declared = _reach(touches, dimension), self._declared(storage, dimension)
        if declared is not None and storage.name not in self._rows:
            extent = declared if extent is None or dimension or declared.is_constant else extent
        if extent is None:
            message = f"the size of `{storage.variable.name}` must be a function of sizes"
            raise SourceError(message, storage.place)
        if dimension and storage.variable.declaration is not None:
            self.limits.append((extent, storage, dimension))
        self._assume_within(extent, touches, dimension, even_if_unsure=False)
        return extent

    def _assume_within(
        self, extent: Affine, touches: list[Occurrence], dimension: int, *, even_if_unsure: bool
    ) -> None:
        """Where data decide, C's own rule that a subscript stays within its array has to do."""
        for touch in touches:
            index, use = touch.access.indices[dimension], touch.use
            may_run_on = use.storage.variable.is_spanned and dimension > 0 and not even_if_unsure
            if may_run_on and is_lookup(index):
                message = (
                    "a column that depends on data is not supported beside `memset` or `memcpy`"
                )
                raise SourceError(message, use.place)
            if is_lookup(index) or not (use.context.certain or even_if_unsure or may_run_on):
                continue
            if not self._assumptions.assume([((index >= 0) & (index < extent), use.context)]):
                message = f"a subscript of `{use.storage.variable.name}` leaves its dimension"
                raise SourceError(message, use.place)

    def _declared(self, storage: Storage, dimension: int) -> Affine | None:
        """The largest extent that a declaration in the region gives."""
        is_plain = all(isinstance(step, Subscript) for step in storage.route)
        for _, extents, context in self._analysis.shapes.get(storage.variable, ()):
            if is_plain and (extent := extents.get(dimension)):
                return _most(extent, context)
        return None


def build(
    code: Plain, storages: Mapping[str, Storage], lifetimes: Lifetimes, reserved: Collection[str]
) -> tuple[Model, set[str]]:
    """The model, and the constants whose values are baked into it."""
    constants = {name for name, each in storages.items() if each.variable.constant is not None}
    stored: set[str] = set()
    pinned = {name for name in constants if storages[name].variable.is_pinned}
    # A macro that only defines another, as `N` in `#define AREA (N * N)`, may have any value.
    constants -= {n for n in constants - read_in(code) if storages[n].variable.is_macro}
    while True:
        propagated = propagate(code, storages, stored)
        pinned |= constants - _sizes_among(constants, propagated.code, storages)
        values: dict[str, Expr] = {n: c for n in pinned if (c := storages[n].variable.constant)}
        propagated = replace(propagated, code=with_constants(propagated.code, values))
        wanted = {n for n in propagated.virtual if lifetimes.is_read_later(storages[n].variable)}
        if lifetimes.repeats:
            wanted |= propagated.virtual & read_in(propagated.code)
        try:
            analysis = Analysis(propagated, storages, wanted, reserved)
            model = Model(analysis, propagated, storages, lifetimes)
        except Pin as needed:
            pinned.update(needed.names)
        except Store as needed:
            stored.add(needed.name)
        else:
            if not (unused := constants & model.arrays.keys()):
                return model, pinned
            pinned |= unused


def _sizes_among(constants: set[str], code: Plain, storages: Mapping[str, Storage]) -> set[str]:
    """The constants that bound a loop, or are the length of a flat array's rows."""
    found: set[str] = set()
    for item in items(code):
        if isinstance(item, CountedLoop):
            found |= read(*expressions(item))
        accesses = (p for e in expressions(item) for p in walk(e) if isinstance(p, Access))
        for part in (p for access in accesses for each in access.lookups for p in walk(each)):
            if isinstance(part, Call) and part.op == "mul":
                values = {n: storages[n].variable.constant for n in read(part) & constants}
                found |= {n for n, each in values.items() if each and each.value >= _SHORTEST_ROW}
    return found


def is_lookup(index: Affine) -> bool:
    return any(name.startswith("?") for name in index.names)


def _most(value: Affine, context: Instances) -> Affine | None:
    top = greatest(value, context.iterators, context.where)
    return top and simplify_function(top, context.reached)


def _reach(touches: list[Occurrence], dimension: int) -> Affine | None:
    """One more than the greatest index, unless data decide it."""
    tops = []
    for touch in touches:
        index = touch.access.indices[dimension]
        if is_lookup(index) or (top := _most(index, touch.use.context)) is None:
            return None
        tops.append(top + 1)
    return maximum(*tops)


def _mapped(code: Code, change: Callable[[Expr], Expr]) -> Code:
    result: list[Item] = []
    for item in code:
        match item:
            case Assign(target, value):
                value, cell = change(value), change(target)
                assert isinstance(cell, Access)
                result.append(replace(item, target=cell, value=value))
            case If(test, then, otherwise, place):
                test = change(test)
                result.append(If(test, _mapped(then, change), _mapped(otherwise, change), place))
            case For():
                result.append(replace(item, body=_mapped(item.body, change)))
    return tuple(result)
