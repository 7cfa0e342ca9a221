"""The variables of one call of a function."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from loopwright.frontend.python.arrays import in_memory, materialise, settle
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.cells import NumberState, NumberStorage
from loopwright.frontend.python.numba.declared import as_declared
from loopwright.frontend.python.numba.scalars import typed
from loopwright.frontend.python.packing import selected
from loopwright.frontend.python.scalars import literal
from loopwright.frontend.python.sizes import is_unwieldy
from loopwright.frontend.python.source import Source
from loopwright.frontend.python.states import (
    Binding,
    CompoundState,
    State,
    UnstoredArray,
    Unusable,
    Variables,
    provisional,
)
from loopwright.frontend.python.syntax import RESULT
from loopwright.frontend.python.values import (
    NONE,
    Either,
    Function,
    Grid,
    GrowingList,
    Items,
    List,
    Masked,
    Maybe,
    Narrowed,
    Number,
    Scalar,
    Slice,
    Static,
    Tensor,
    Unrolled,
    Value,
    arms,
    arrays_in,
    axes,
    expressions,
    integer,
    leaves,
)
from loopwright.ir.affine import Condition
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Access, Const, Holds, Index, walk
from loopwright.ir.types import i64

# A variable gets its value by a statement; by one that may only compute a size; as an argument or
# an item of a loop; or as an argument that is to be evaluated wherever it is used.
Manner: TypeAlias = Literal["statement", "size", "passed", "substituted"]
_LARGEST_PASSED = 8
_USED_UP = "an iterator is used up by its first use; keep a `tuple` of it instead"


class Unassigned(SourceError):
    """A variable is read that nothing seen so far assigns, though the rest of a loop still may."""


class Unavailable(SourceError):
    """A variable is read that is `Unusable`."""

    name = ""


@dataclass
class LazyArray:
    """An array expression with a name, which is computed where it is read while that is safe."""

    moment: int
    iterators: tuple[str, ...]
    reads: int = 0


@dataclass(eq=False)
class Frame:
    b: Builder
    source: Source
    # The calls and unrolled iterations that lead here, which are the same in every pass.
    path: tuple[Hashable, ...] = ()
    caller: Frame | None = None
    # Its parameters, and every variable that it assigns.
    own_names: frozenset[str] = frozenset()
    # The frame whose variables a nested function sees.
    enclosing: Frame | None = None
    variables: Variables = field(default_factory=dict)
    # The arrays that running loops take their items from.
    iterated: frozenset[str] = frozenset()
    # False after an exit, until its path meets another.
    reachable: bool = True
    # The variables that become the iterators of `while` loops.
    counters: frozenset[str] = frozenset()
    # See `lists.unshared_lists`.
    lists: dict[str, bool] = field(default_factory=dict)
    _cells: dict[str, NumberStorage] = field(default_factory=dict)
    _deferred: dict[Hashable, LazyArray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._identity = self.path
        if self.caller is not None:
            self._deferred = self.caller._deferred

    def is_users(self, name: str) -> bool:
        """Whether `name` is written in the kernel itself, so that schedules can refer to it."""
        return self.caller is None and not name.startswith("$")

    def stack(self) -> Iterator[Frame]:
        yield self
        if self.caller is not None:
            yield from self.caller.stack()

    def held_by_others(self, name: str) -> set[str]:
        """The arrays that can be reached in another way than through `name`."""
        held: set[str] = set()
        for each in self.stack():
            held |= each.iterated
            for other, binding in each.variables.items():
                is_other = each is not self or other != name
                if is_other and isinstance(binding.state, Tensor | UnstoredArray):
                    tensor = provisional(binding.state).tensor
                    held.update(arm.array for arm in arms(tensor.element) if tensor.view)
        return held

    @property
    def holds_functions(self) -> bool:
        """What one of those holds cannot be seen."""
        states = (each.state for outer in self.stack() for each in outer.variables.values())
        return any(isinstance(each, Function) for each in states)

    def cells(self, name: str) -> NumberStorage:
        if name not in self._cells:
            key = self._identity, name
            self._cells[name] = NumberStorage(
                self.b,
                key,
                name.lstrip("$"),
                users=self.is_users(name),
                unifies=self.source.semantics.numba_types,
            )
        return self._cells[name]

    def clear_doubtful(self) -> None:
        """Numba has zero in a variable that only the data may have assigned, and never raises."""
        for found in self.b.findings.get("zeroed", self._identity):
            match found:
                case str(name), Scalar() as zero:
                    self.bind(name, zero, "passed")

    def holds_list(self, name: str) -> bool:
        binding = self.variables.get(name)
        return binding is not None and getattr(binding.state, "kind", None) is List

    def growing_list(self, name: str) -> GrowingList | None:
        binding = self.variables.get(name)
        return binding.state if binding and isinstance(binding.state, GrowingList) else None

    def site_of(self, name: str) -> Hashable:
        return self._identity, name

    def remedy_by_growing(self, name: str) -> tuple[tuple[Hashable, ...], ...]:
        """The findings that would have the next pass keep a list in memory, if it can be."""
        may_grow = self.source.semantics.numba_types and self.b.has_room
        return (("grows", self.site_of(name)),) if may_grow and self.owns_list(name) else ()

    def remedy_by_ends(self, name: str) -> tuple[Hashable, ...]:
        """The finding that would have the next pass keep the ends of a range in variables."""
        return "varying range", self._identity, name

    def share(self, name: str) -> None:
        """Record that if the variable is a list, that may have got another name."""
        self.b.findings.note("shared", self._identity, name)

    def owns_list(self, name: str) -> bool:
        return name in self.lists and not self.b.findings.get("shared", self._identity, name)

    # Reading

    def read(self, name: str) -> Value:
        binding = self.variables.get(name)
        if binding is None:
            raise Unassigned(f"`{name}` is read before it is assigned")
        # Every path that returns assigns the result, whatever its flags look like.
        if not name.startswith(RESULT) and not self.b.holds(~binding.unbound):
            if self.b.holds(binding.unbound):
                if self.source.semantics.numba_types and isinstance(binding.state, NumberState):
                    dtype = binding.state.forms[0].dtype
                    zero = name, Scalar(Const(0, dtype))
                    self.b.findings.note("zeroed", self._identity, item=zero)
                raise Unassigned(f"`{name}` may be read before it is assigned")
            self._require_assigned(~binding.unbound)
        match state := binding.state:
            case NumberState():
                return self.cells(name).read(state)
            case CompoundState(kind, count, made_in):
                if kind is Unrolled:
                    if made_in != self.b.scope.iterators:
                        raise SourceError(f"`{name}` cannot be used in a loop: {_USED_UP}")
                    self.variables[name] = Binding(Unusable(_USED_UP))
                parts = tuple(self.read(f"{name}[{number}]") for number in range(count))
                if kind is Items:
                    start, stop = (self.b.bound(e, "an end of the range", name) for e in parts)
                    return Items(start, stop, 1, integer, reusable=True)
                whole: Value = kind(parts) if issubclass(kind, tuple) else kind(*parts)
                return (
                    replace(whole, origin=(self._identity, name))
                    if isinstance(whole, Masked)
                    else whole
                )
            case Unusable(reason, findings):
                for key in findings:
                    self.b.findings.note(*key)
                self._suggest_maybe(name)
                what = "the result" if name.startswith("$") else f"`{name}`"
                error = Unavailable(f"{what} cannot be used here: {reason}")
                error.name = name
                raise error
            case UnstoredArray(findings, tensor):
                for key in findings:
                    self.b.findings.note(*key)
                return tensor
            case Static(int(huge)):
                return literal(huge)
            case Tensor() if state.origin in self._deferred:
                return self._used(state)
        return state

    def _suggest_maybe(self, name: str) -> None:
        """A variable that has been given both None and a number may do as a `Maybe`."""
        findings = self.b.findings
        given = findings.get("given", self._identity, name)
        if NONE in given and (number := next((each for each in given if each != NONE), None)):
            findings.note("maybe", self._identity, name, item=number)

    def maybe_like(self, name: str) -> Scalar | None:
        """A zero of the type of its numbers, if the variable is kept as a `Maybe`."""
        found = self.b.findings.get("maybe", self._identity, name)
        return next((each for each in found if isinstance(each, Scalar)), None)

    def _require_assigned(self, claim: Condition) -> None:
        """After `for k in range(n)` with a `break`, it is enough that the loop is not empty."""
        b = self.b
        is_general = b.assumptions.example is None and b.is_dynamic(claim)
        by_sizes = is_general and b.assumptions.is_affordable(claim, b.scope)
        b.require(claim, Unfit if by_sizes else UnboundLocalError, "{} has not been assigned")

    def _used(self, tensor: Tensor) -> Tensor:
        b, deferred = self.b, self._deferred[tensor.origin]
        deferred.reads += 1
        repeated = deferred.reads > 1 or deferred.iterators != b.scope.iterators
        stale = any(b.last_write.get(a, 0) > deferred.moment for a in arrays_in(tensor.element))
        if stale or (repeated and not _is_index(tensor)):
            return in_memory(b, tensor)
        return tensor

    # Assigning

    def bind(self, name: str, value: Value, manner: Manner) -> None:
        state: State
        value = self._as_held(name, value)
        match value:
            case Scalar() | Either():
                state = self._hold(name, value, manner)
            case Tensor():
                state = self._array(name, value)
            case Masked() if self.b.findings.get("packed", (self._identity, name)):
                in_place = self._is_replaced(name, value.values)
                state = self._array(name, selected(self.b, value, in_place=in_place))
            case Masked(values, mask):
                copies = (Tensor(each.shape, each.element) for each in (values, mask))
                state = self._parts(name, Masked, tuple(copies), manner)
            case Slice(start, stop, step):
                state = self._parts(name, Slice, (start, stop, step), "passed")
            case Items(reusable=False) | Grid():
                raise SourceError("an iterator can only be used directly in a `for` loop")
            case Items(start, stop, 1, item, None) if item is integer and self._varies(name):
                state = self._parts(name, Items, (integer(start), integer(stop)), "passed")
            case tuple():
                state = self._parts(name, type(value), value, manner)
            case Function(call, receiver):
                state = Function(call, tuple(settle(self.b, part) for part in receiver))
                self.b.copies.keep(arrays_in(*expressions(state)), self.b.clock)
            case _:
                state = value
        self.variables[name] = Binding(state)

    def _varies(self, name: str) -> bool:
        return bool(self.b.findings.get(*self.remedy_by_ends(name)))

    def _is_replaced(self, name: str, tensor: Tensor) -> bool:
        """Whether it is the variable's vector, which nothing else can reach, in a loop."""
        binding = self.variables.get(name)
        if not (binding and binding.state == tensor and self.b.scope.iterators):
            return False
        (array, *_) = arrays_in(tensor.element) or ("",)
        is_local = (
            tensor.ndim == 1 and self.is_whole(tensor) and self.b.arrays[array].role == "local"
        )
        return is_local and not self.holds_functions and array not in self.held_by_others(name)

    def _as_held(self, name: str, value: Value) -> Value:
        if (semantics := self.source.semantics).numba_types:
            value = as_declared(self.b, typed(value), dict(semantics.locals).get(name))
        given = value[1] if isinstance(value, Maybe) else value
        if isinstance(given, Scalar | Either):
            first = next(leaves(given))
            zero = Scalar(Const(0, first.dtype), first.weak)
            self.b.findings.note("given", self._identity, name, item=zero)
        if value == NONE or isinstance(value, Maybe):
            self.b.findings.note("given", self._identity, name, item=NONE)
        return Maybe.of(value, like) if (like := self.maybe_like(name)) else value

    def _parts(
        self, name: str, kind: type, parts: tuple[Value, ...], manner: Manner
    ) -> CompoundState:
        for number, part in enumerate(parts):
            self.bind(f"{name}[{number}]", part, manner)
        return self.parts(kind, len(parts))

    def parts(self, kind: type, count: int) -> CompoundState:
        return CompoundState(kind, count, self.b.scope.iterators if kind is Unrolled else None)

    def _hold(self, name: str, number: Number, manner: Manner) -> State:
        match number:
            case Scalar(Const(int(constant))) if not -(2**63) <= constant < 2**63 and number.weak:
                return Static(constant)  # no cell can hold it
        manner = "passed" if name in self.counters else manner
        direct = manner == "substituted" or (manner == "passed" and self._is_steady(number))
        if manner == "size" and (value := self._size(name, number)) is not None:
            number, direct = value, True
        numbered = self.is_users(name) and manner in ("statement", "size")
        kept = numbered and not direct
        return self.cells(name).write(number, numbered=numbered, kept=kept, direct=direct)

    def _is_steady(self, number: Number) -> bool:
        """Whether `number` is cheap, and nothing that this call does can change it."""
        parts = [part for expr in expressions(number) for part in walk(expr)]
        own = {array for cells in self._cells.values() for array in cells.arrays}
        reads = (part for part in parts if isinstance(part, Access))
        return len(parts) <= _LARGEST_PASSED and not any(r.indices or r.array in own for r in reads)

    def _size(self, name: str, number: Number) -> Scalar | None:
        """`number` without variables, if it is an integer that is fixed for the call."""
        sizes = self.b.sizes
        if not isinstance(number, Scalar) or number.dtype != i64:
            return None
        known = sizes.known(number.expr)
        if known is None or arrays_in(known) or not sizes.is_invariant(known):
            return None
        if self.is_users(name) and (found := sizes.affine(known)) is not None:
            self.b.names.define(name, found[0])
        # As it was written it wraps, which an affine function does not.
        return (
            number
            if self._is_steady(number) and not arrays_in(number.expr)
            else Scalar(known, number.weak)
        )

    def _array(self, name: str, tensor: Tensor) -> Tensor:
        b, users = self.b, self.is_users(name)
        if isinstance(tensor.origin, Narrowed):
            totals = next(part for part in walk(tensor.element) if isinstance(part, Access))
            if totals.indices == axes(tensor.ndim) and not name.startswith("$"):
                (b.names.claim if users else b.names.suggest)(totals.array, name)
            return tensor
        if tensor.origin is not None:
            self._deferred[tensor.origin].reads -= 1
            return tensor
        if not tensor.view:
            if isinstance(known := b.sizes.known(tensor.element), Index | Holds):
                tensor = replace(tensor, element=known)
            origin = self.path, b.node, name
            hidden = not users or b.assumptions.example is not None
            defers = (hidden or _is_index(tensor)) and not isinstance(tensor.element, Const)
            defers = defers and not b.findings.get("stored", origin)
            if defers and not is_unwieldy(tensor.element):
                self._deferred[origin] = LazyArray(b.clock, b.scope.iterators)
                return replace(tensor, origin=origin)
            # The size of an expression has no say in the numbers of statements.
            tensor = materialise(b, tensor, name.lstrip("$"), numbered=users and not defers)
        for access in arms(tensor.element):
            if self.is_whole(tensor) and not name.startswith("$"):
                (b.names.claim if users else b.names.suggest)(access.array, name)
            b.copies.keep((access.array,), b.clock)
        return tensor

    def is_whole(self, tensor: Tensor) -> bool:
        """Whether `tensor` is a piece of storage in its own layout, from its first cell on."""
        element = tensor.element
        return tensor.view and isinstance(element, Access) and element.indices == axes(tensor.ndim)


def _is_index(tensor: Tensor) -> bool:
    """Whether its elements cost no memory access and no rounding, like those of `np.arange`."""
    return not tensor.dtype.is_inexact and not arrays_in(tensor.element)
