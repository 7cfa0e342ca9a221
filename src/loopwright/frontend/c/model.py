"""A region's program: which storage is a size, an argument or a local, and of what shape."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from loopwright.frontend.c.analysis import AffineAnalysis, SourceAccess
from loopwright.frontend.c.finals import split_finals
from loopwright.frontend.c.lifetime import Lifetimes
from loopwright.frontend.c.variables import Storage, Variable
from loopwright.ir.affine import Affine, maximum, var
from loopwright.ir.code import Assign, Code, If, Item, Let, expressions, items, map_bodies
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, Expr, Index, arrays_read, cast, lookup_name, rewrite
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Extent, Size
from loopwright.ir.region import FinalValue, Subscript
from loopwright.normalise.assumptions import Instances
from loopwright.normalise.delinearise import FlatAccess, Rows, delinearise, strides_of
from loopwright.normalise.liveness import live_before
from loopwright.poly.arithmetic import greatest, simplify_function


@dataclass(frozen=True)
class Occurrence:
    """A use that is in the program, with its access there."""

    use: SourceAccess
    access: Access

    def is_data(self, dimension: int) -> bool:
        """Whether only the data tell how far this index goes."""
        index = self.access.indices[dimension]
        return is_lookup(index) or not self.use.context.bounds(index)


class ProgramParts:
    """The parts of a program. `lengths`, `limits` and `finals` are as in `Region`."""

    def __init__(
        self,
        analysis: AffineAnalysis,
        virtual: frozenset[str],
        ranks: Mapping[str, tuple[int, ...]],
        storages: Mapping[str, Storage],
        lifetimes: Lifetimes,
    ) -> None:
        self._analysis, self._lifetimes = analysis, lifetimes
        self._assumptions = analysis.indices.assumptions
        self.storages, self.virtual = storages, virtual
        self.ranks, self.taken = dict(ranks), analysis.taken
        self.arrays: dict[str, Array] = {}
        self.lengths: dict[str, Affine] = {}
        self.limits: list[tuple[Affine, Storage, int]] = []
        self.offsets: dict[str, str | None] = {}
        self.touches: dict[str, list[Occurrence]] = {}
        self._accesses: dict[int, Access] = {}
        self._rows: dict[str, tuple[Affine, ...]] = {}
        self._extents: list[Size] = []
        code, finals = split_finals(analysis.code, virtual)
        self.finals: list[FinalValue] = [
            each for each in finals if not lifetimes.is_restarted(storages[each.variable].variable)
        ]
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
        pending += [expr for item in items(code) for expr in expressions(item)]
        live: set[int] = set()
        for expr in pending:
            for number in (int(name[1:]) for name in arrays_read(expr)):
                live.add(number)
                pending += self._analysis.uses[number].values
        groups: dict[str, list[int]] = {}
        for number in sorted(live):
            groups.setdefault(self._analysis.uses[number].storage.name, []).append(number)
        for name, numbers in groups.items():
            uses = [self._analysis.uses[number] for number in numbers]
            leading: list[tuple[Affine, ...]] = [()] * len(uses)
            if self._may_be_flat(uses[0].storage) and (rows := self._delinearised(name, uses)):
                self._rows[name], self.offsets[name] = rows.extents, rows.offset
                ranks, leading = list(self.ranks[name]), rows.indices
                ranks[ranks.index(1)] += len(rows.extents)
                self.ranks[name] = tuple(ranks)
            self._accesses.update(zip(numbers, map(self._access, uses, leading), strict=True))

    def _varying(self, storage: Storage) -> list[Subscript]:
        """The steps on its route whose subscripts are not always zero."""
        steps = [step for step in storage.route if isinstance(step, Subscript)]
        return [step for step, rank in zip(steps, self.ranks[storage.name], strict=True) if rank]

    def _may_be_flat(self, storage: Storage) -> bool:
        """Whether its first subscript may stand for rows: of numbers, or, in what can never be a
        local, of arrays and structs, as in `cells[j * nx + i].speed[k]`."""
        steps = self._varying(storage)
        if len(steps) < 2:
            return bool(steps)
        is_callers = any(step is not Subscript.ARRAY for step in storage.route)
        is_callers &= storage.variable.declaration is not None
        subscripts = [step for step in storage.route if isinstance(step, Subscript)]
        later = subscripts[self.ranks[storage.name].index(1) + 1 :]
        return is_callers and Subscript.POINTER not in later

    def _delinearised(self, name: str, uses: list[SourceAccess]) -> Rows | None:
        views, assumed = self._analysis.indices, self._assumptions.parts
        flat = [FlatAccess(view, use.context) for use in uses if (view := use.subscripts[0])]
        if len(flat) == len(uses) and (rows := delinearise(name, views.in_parts(flat), views)):
            return rows
        self._assumptions.parts = assumed
        if len(uses[0].subscripts) == 1:
            views.pin([n for stride in strides_of(flat) for size in stride for n in size.names])
        return None

    def _access(self, use: SourceAccess, leading: tuple[Affine, ...]) -> Access:
        """`leading` has the indices that the first subscript stands for, if it is flat."""
        indices, reader = list(leading), self._analysis.indices
        lookups: list[Expr] = []
        for view, value in list(zip(use.subscripts, use.values, strict=True))[bool(leading) :]:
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
        is_data = (
            touch.is_data(at) for touch in touches for at in range(len(touch.access.indices))
        )
        if variable.declaration is None:
            is_local = not self._lifetimes.is_read_later(variable)
        elif not is_written or any(step is not Subscript.ARRAY for step in storage.route):
            is_local = False
        elif storage.route:
            is_local = self._lifetimes.is_scratch(variable) and not any(is_data)
        else:
            is_dead = not self._lifetimes.is_read_later(variable) and not is_exposed
            is_local = is_dead or self._lifetimes.is_scratch(variable)
        rank = len(touches[0].access.indices)
        if is_local:
            shape = tuple(self._local_extent(storage, touches, at) for at in range(rank))
            return Array(name, dtype, shape, "local")
        rows = self._rows.get(name, ())
        inner = [self._extent(storage, touches, d) for d in range(1 + len(rows), rank)]
        return Array(name, dtype, (None, *rows, *inner)[:rank], "argument")

    def subscript_of(self, array: str, dimension: int) -> int:
        """Which of the source's subscripts that vary stands for a dimension."""
        return max(dimension - len(self._rows.get(array, ())), 0)

    def _extent(self, storage: Storage, touches: list[Occurrence], dimension: int) -> Affine:
        """A size for the length of an argument's rows, within which its subscripts must stay."""
        subscript = self.subscript_of(storage.name, dimension)
        name = fresh(f"{storage.name}_{subscript}", self._analysis.taken)
        self._analysis.taken.add(name)
        self._extents.append(Size(name, Extent(storage.name, dimension)))
        is_pointer = self._varying(storage)[subscript] is Subscript.POINTER
        self._assume_within(var(name), touches, dimension, even_if_unsure=is_pointer)
        if is_pointer and (length := _reach(touches, dimension)) is not None:
            self.lengths[name] = length
        for at, extent, context, place in self._analysis.shapes.get(storage.variable, ()):
            if is_pointer or at != subscript:
                continue
            if extent is None or not self._analysis.indices.assume(
                extent.equals(var(name)), context
            ):
                message = f"the rows of `{storage.variable.name}` get another length here"
                raise SourceError(message, place)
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
        alike: dict[tuple[Affine, Instances], Occurrence] = {}
        for touch in touches:
            alike.setdefault((touch.access.indices[dimension], touch.use.context), touch)
        for touch in alike.values():
            index, use = touch.access.indices[dimension], touch.use
            may_run_on = use.storage.variable.is_spanned and dimension > 0 and not even_if_unsure
            if may_run_on and touch.is_data(dimension):
                name = use.storage.variable.name
                message = f"a column of `{name}` that depends on data is not supported beside"
                message += " `memset`, `memcpy` or a pointer that may run on into the next row"
                raise SourceError(message, use.place)
            if touch.is_data(dimension) or not (
                use.context.certain or even_if_unsure or may_run_on
            ):
                continue
            if not self._assumptions.assume([((index >= 0) & (index < extent), use.context)]):
                message = f"a subscript of `{use.storage.variable.name}` leaves its dimension"
                raise SourceError(message, use.place)

    def _declared(self, storage: Storage, dimension: int) -> Affine | None:
        """The largest extent that a declaration in the region gives."""
        is_plain = all(isinstance(step, Subscript) for step in storage.route)
        for at, extent, context, _ in self._analysis.shapes.get(storage.variable, ()):
            if is_plain and at == dimension and extent:
                return _most(extent, context)
        return None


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
        if touch.is_data(dimension) or (top := _most(index, touch.use.context)) is None:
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
            case Let(_, value):
                result.append(replace(item, value=change(value)))
            case _:
                item = replace(item, test=change(item.test)) if isinstance(item, If) else item
                result.append(map_bodies(item, lambda body: _mapped(body, change)))
    return tuple(result)
