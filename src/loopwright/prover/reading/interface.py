"""A whole C function: its parameters, its result, and as many readings as it takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.tokens import texts
from loopwright.ir.errors import SourceError, UnprovenSchedule
from loopwright.ir.types import DType, bool_
from loopwright.prover.reading.directives import DirectiveReader
from loopwright.prover.reading.integers import Strided
from loopwright.prover.reading.rolling import rolled
from loopwright.prover.reading.source import CFunction, CSource
from loopwright.prover.reading.state import Lessons, Mention, Restart
from loopwright.prover.reading.trees import changed_names
from loopwright.prover.reading.values import (
    Buffer,
    Cursor,
    Holder,
    PointerType,
    RowType,
    Type,
    VectorType,
    element_of,
)
from loopwright.prover.routine import GLOBAL, RETURNED, Passed, Routine, null_flag, shown

# A size of type `int` is taken to be below 2**23, but only to see whether something overflows.
HEADROOM = 256


class Reading(NamedTuple):
    """With an `obstacle`, the routine has the parameters but not all of the actions."""

    routine: Routine
    obstacle: UnprovenSchedule | None = None
    mentions: dict[str, list[Mention]] | None = None


def read_c(
    source: CFunction,
    original: Routine | None = None,
    original_source: CFunction | None = None,
    headroom: int = HEADROOM,
) -> Reading:
    """A rewrite takes the names and shapes of its arguments from the `original`."""
    lessons = Lessons(unbounded=set(original.unbounded if original else ()))

    def is_shared(name: str) -> bool:
        found = original_source.find(name) if original_source else None
        return original is None or (found is not None and found.kind == "object")

    while True:
        reader = FunctionReader(source, lessons, headroom, is_shared)
        reader.is_original = original is None
        try:
            reader.declare_parameters(original)
            try:
                reader.read_body()
                if original_source is not None:
                    _require_same_globals(reader.routine, source, original_source)
                if original is not None:
                    _require_same_arrays(reader.routine, original)
            except (UnprovenSchedule, SourceError) as error:
                obstacle = UnprovenSchedule(error.message, error.place or reader.place)
                return Reading(reader.routine, obstacle)
        except Restart:
            continue
        sizes = reader.routine.sizes
        plain = {
            name
            for name in sizes
            if name not in reader.measures and name not in reader.routine.products
        }
        if original is not None:
            plain = plain - original.sizes.keys() | original.unbounded
        if plain <= lessons.unbounded:
            reader.routine.unbounded = frozenset(plain)
            return Reading(reader.finished(), None, reader.mentions)
        lessons.unbounded |= plain


def _require_same_globals(routine: Routine, source: CFunction, original: CFunction) -> None:
    """A variable at file scope is an input of both, so it must be the same variable."""

    def spelling(file: CFunction, name: str) -> list[str]:
        found = file.find(name)
        assert found is not None
        parts = (found.specifiers, found.declarator, found.initializer)
        words = (word for part in parts for word in texts(file.span(part)))
        return [word for word in words if word not in ("static", "extern")]

    for name in (*routine.arrays, *routine.sizes):
        if name.startswith(GLOBAL) and name not in routine.products:
            name = shown(name)
            if spelling(source, name) != spelling(original, name):
                message = f"`{name}` is declared otherwise than in the original's file"
                raise UnprovenSchedule(message, source.place)


def _require_same_arrays(routine: Routine, original: Routine) -> None:
    """A type or an enumerator may have one spelling and two meanings."""
    for name, array in routine.arrays.items():
        if name.startswith(GLOBAL) and original.arrays.get(name, array) != array:
            message = f"`{shown(name)}` has another type than in the original's file"
            raise UnprovenSchedule(message, routine.place)


class FunctionReader(DirectiveReader):
    def __init__(
        self, source: CSource, lessons: Lessons, headroom: int, is_shared: Callable[[str], bool]
    ) -> None:
        super().__init__(source, lessons, headroom, is_shared)
        self._returned: Holder | None = None

    def declare_parameters(self, original: Routine | None) -> None:
        function, routine = self.source.declaration, self.routine
        nodes = self.source.parameters(function)
        if original is not None:
            if len(nodes) != len(original.parameters):
                counts = f"{len(nodes)} parameters, and the original {len(original.parameters)}"
                raise SourceError(f"`{routine.name}` has {counts}", routine.place)
            self._inherit(original)
        for number, node in enumerate(nodes):
            self.place = node.coord
            model = original and original.parameters[number]
            kind = self.type_of(node.type)
            passed = self._passed(model.name if model else node.name, node, kind)
            if model and (model.kind, model.dtype) != (passed.kind, passed.dtype):
                message = f"`{node.name}` has another type than the original's `{model.name}`"
                raise SourceError(message, self.place)
            routine.parameters.append(passed)
            self._bind(node, passed, kind, original)
        result = self.result_type(function)
        if result is not None and not isinstance(result, DType):
            raise self.refusal("a result that is no number")
        if original is not None and result != original.result:
            raise SourceError(
                f"`{routine.name}` returns another type than the original", routine.place
            )
        routine.result = result
        if result is not None:
            self._returned = Holder(RETURNED, result, RETURNED, 0, 0)
            self._returned.home = self.allocated(RETURNED, result, None, argument=RETURNED)

    def _inherit(self, original: Routine) -> None:
        self.routine.facts, self.routine.products = original.facts, dict(original.products)
        for name, dtype in original.sizes.items():
            if name.startswith("!"):
                self.lessons.nullable.add(name[1:])
            self.new_size(name, dtype)

    def _passed(self, name: str, node: Node, kind: Type) -> Passed:
        if isinstance(kind, DType):
            return Passed(name, kind, "number" if kind.is_float else "size")
        element = element_of(kind.target) if isinstance(kind, RowType | PointerType) else None
        dtype = element.dtype if isinstance(element, VectorType) else element
        if not isinstance(dtype, DType):
            raise self.refusal(f"the type of `{node.name}`")
        return Passed(name, dtype, "pointer")

    def _bind(self, node: Node, passed: Passed, kind: Type, original: Routine | None) -> None:
        name, routine = passed.name, self.routine
        if passed.kind == "number":
            home = self.allocated(name, passed.dtype, None, argument=name)
            if node.name not in self._assigned():
                self.names[node.name] = Holder(node.name, kind, node, 0, 0, home)
                return
            value = self.load(home)
        elif passed.kind == "size":
            value = self.new_size(name, passed.dtype)
        else:
            assert isinstance(kind, RowType | PointerType)
            value = self._argument_array(passed, kind, original)
            kind = PointerType(kind.target)
        if passed.kind == "pointer" and name in self.lessons.nullable:
            self.new_size(null_flag(name), bool_)
            array = routine.arrays[name]
            routine.arrays[name] = replace(array, shape=(None, *array.shape[1:]))
        holder = self.names[node.name] = self.variable(node.name, kind, node)
        self.assign(holder, value)

    def _assigned(self) -> set[str]:
        try:
            return set(changed_names(self.source.body(self.source.declaration)))
        except (UnprovenSchedule, SourceError):
            # Reading the body says why.
            return set()

    def _argument_array(
        self, passed: Passed, kind: RowType | PointerType, original: Routine | None
    ) -> Cursor:
        name, routine = passed.name, self.routine
        if original is None:
            rows = RowType(kind.target, kind.length if isinstance(kind, RowType) else None)
            start = replace(self.allocated(name, rows, name, argument=name), target=kind.target)
            for extent in _extents(rows):
                if (length := self.as_affine(extent)) is not None:
                    routine.facts &= length >= 0
            return start
        array = routine.arrays[name] = original.arrays[name]
        lengths = tuple(filter(None, array.shape[1:]))
        self.measures.update(*(each.names for each in array.shape if each))
        start = self.start_of(
            Buffer(name, passed.dtype, None, len(array.shape), lengths), kind.target
        )
        is_same = _extents(kind.target) == [Strided(each) for each in lengths]
        return replace(start, is_direct=is_same)

    def finished(self) -> Routine:
        actions = self.routine.actions
        actions.sort(key=lambda each: each.address)
        for number, each in enumerate(actions):
            if self.is_original and each.unordered:
                actions[number] = replace(each, statement=replace(each.statement, reorders=True))
        actions[:] = rolled(actions, self.routine.concurrency)
        return self.routine

    def read_body(self) -> None:
        self.source.require_plain_file()
        self.run_function(self.source.declaration, self._returned)


def _extents(kind: Type) -> list[Strided]:
    if not isinstance(kind, RowType):
        return []
    return [*filter(None, [kind.length]), *_extents(kind.target)]
