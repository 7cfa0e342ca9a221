"""Variables that a loop assigns: what they hold as an iteration begins, and after the last."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import replace
from functools import reduce

from loopwright.frontend.python.arrays import as_tensor, equate, in_memory, materialise, pick
from loopwright.frontend.python.cells import NumberState, NumberType
from loopwright.frontend.python.copies import RESHAPED
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.joins import joined, outliving
from loopwright.frontend.python.shrinking import ShrinkingVectors
from loopwright.frontend.python.states import (
    Binding,
    CompoundState,
    State,
    UnstoredArray,
    Unusable,
    Variables,
    are_alike,
    provisional,
    sort_of,
)
from loopwright.frontend.python.stores import overwrite
from loopwright.frontend.python.syntax import (
    assigned_names,
    changed_list,
    exchanges,
    own_nodes,
    updated_names,
)
from loopwright.frontend.python.values import (
    Function,
    Items,
    List,
    Masked,
    Tensor,
    arms,
    arrays_in,
    joined_kind,
)
from loopwright.ir import code as ir
from loopwright.ir.affine import FALSE, Affine, var
from loopwright.ir.code import arrays_written
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Holds


class CarriedVariables:
    """Call `before`, then in the loop `begin` and `end` around its body, then `after`.

    A number stays in its cells. An array that is replaced by a new one in each iteration gets a
    home, which the new one is copied to; arrays that only trade names are told apart by the count.
    """

    def __init__(
        self, frame: Frame, loop: ast.For | ast.While, items: Items, iterator: str, inner: int
    ) -> None:
        """If the statement is a whole nest, `inner` more loops lie between this and its body."""
        self._frame, self._b = frame, frame.b
        self._loop, self._items, self._iterator = loop, items, iterator
        self._roots = [name for name in assigned_names(loop) if not self._only_updated(name)]
        changed = dict.fromkeys(filter(None, map(changed_list, own_nodes(loop))))
        self._roots += [name for name in changed if frame.holds_list(name)]
        self._site = frame.path, loop, inner
        self._exchanges = {} if inner else exchanges(loop)
        self._entry = dict(frame.variables)
        self._homes: dict[str, Tensor] = {}
        self._cycles: dict[str, list[Tensor]] = {}
        self._exit: Variables = {}
        # The arrays that the last iteration made, and the homes that they were copied to.
        self._moved: dict[Tensor, Tensor] = {}

    def _only_updated(self, name: str) -> bool:
        """`a += x` changes an array, but not which array `a` is."""
        binding = self._frame.variables.get(name)
        if binding is None or not isinstance(binding.state, Tensor | UnstoredArray):
            return False
        return name not in assigned_names(self._loop) - updated_names(self._loop)

    def _names(self) -> list[str]:
        parts = (name for name in self._frame.variables if name.partition("[")[0] in self._roots)
        return list(dict.fromkeys((*self._roots, *parts)))

    def _key(self, what: str, name: str) -> tuple[Hashable, ...]:
        # What was found while None and numbers were kept apart, a list was short or a selection
        # was not packed, is outdated.
        forms = (self._b.findings.get(e, self._frame.site_of(name)) for e in ("grows", "packed"))
        return what, self._site, name, self._frame.maybe_like(name), *forms

    def _unusable(self, name: str, reason: str, state: State | None) -> Unusable:
        """An array may have its last type after one iteration. A list may stay short, or grow."""
        if self._b.findings.get(*self._key("masked", name)):
            return Unusable(reason, (("packed", self._frame.site_of(name)),))
        remedy = "unrolled" if isinstance(state, CompoundState) else "peeled", self._site[:2]
        if getattr(state, "kind", None) is List and self._b.findings.get(*remedy):
            return Unusable(reason, self._frame.remedy_by_growing(name))
        return Unusable(reason, (remedy,))

    @property
    def _first(self) -> Holds:
        return Holds(var(self._iterator).equals(self._items.start))

    def before(self) -> None:
        for name, cycle in self._exchanges.items():
            states = [binding.state for each in cycle if (binding := self._entry.get(each))]
            bound = all(self._entry[each].unbound == FALSE for each in cycle if each in self._entry)
            if bound and len(states) == len(cycle) and (tensors := self._exchangeable(states)):
                self._cycles[name] = tensors
        for name in self._names():
            state = self._entry[name].state if name in self._entry else None
            wanted = name not in self._cycles and isinstance(state, Tensor | UnstoredArray)
            if wanted and self._b.findings.get(*self._key("home", name)):
                assert isinstance(state, Tensor | UnstoredArray)
                self._homes[name] = self._home(name, tensor := self._tensor(state))
                scope = self._b.scope
                idle = ~scope.domain | (self._items.count <= 0)
                known = not scope.iterators and scope.certain
                self._b.copies.housed(self._homes[name], tensor, idle if known else FALSE)
                self._b.origins.house(self._homes[name], tensor)
                self._b.origins.linger([self._homes[name]] * (not known))
        self._exits = self._b.exits_made
        self._shrinking = ShrinkingVectors(self._b, self._site, self._homes)
        self._existing, self._lets = set(self._b.arrays), set(self._b.sizes.lets)

    def _exchangeable(self, states: list[State]) -> list[Tensor]:
        arrays = [state for state in states if isinstance(state, Tensor | UnstoredArray)]
        if len(arrays) < len(states):
            return []
        return [in_memory(self._b, self._tensor(state)) for state in arrays]

    def _tensor(self, state: Tensor | UnstoredArray) -> Tensor:
        """The array of a variable that is certainly read."""
        for key in provisional(state).findings:
            self._b.findings.note(*key)
        return provisional(state).tensor

    def _home(self, name: str, tensor: Tensor) -> Tensor:
        b, storage = self._b, _storage(tensor)
        held = self._frame.held_by_others(name)
        private = all(b.arrays[array].role == "local" and array not in held for array in storage)
        if private and self._frame.is_whole(tensor):
            return tensor
        home = materialise(b, tensor, name.lstrip("$"))
        if not private:
            # After one iteration, the array may be the loop's own.
            remedy = "peeled", self._site[:2]
            b.copies.freeze(storage | _storage(home), b.horizon, _shared(name), *remedy)
        for array in storage:
            b.copies.moved(array, *_storage(home))
        return home

    def begin(self) -> None:
        self._homes = self._shrinking.current(self._homes)
        for name in self._names():
            if (binding := self._at_start(name)) is not None:
                self._frame.variables[name] = binding

    def _at_start(self, name: str) -> Binding | None:
        b, entry = self._b, self._entry.get(name)
        if name in self._cycles:
            done = (var(self._iterator) - self._items.start) // self._items.step
            return Binding(self._after_exchanges(name, done))
        seen = b.findings.get(*self._key("holds", name))
        forms = [each for each in seen if isinstance(each, NumberType)]
        others = [each for each in seen if isinstance(each, str)]
        later = entry.unbound if entry else ~FALSE
        later = later if b.findings.get(*self._key("unbound", name)) else FALSE
        if entry is None or isinstance(entry.state, NumberState):
            if others:
                reason = f"the previous iteration leaves {others[0]} in it"
                return Binding(
                    self._unusable(name, reason, entry.state) if entry else Unusable(reason)
                )
            if forms:
                return joined(
                    self._frame, name, self._first, entry, Binding(NumberState.of(forms), later)
                )
            if entry and isinstance(entry.state, NumberState):
                return replace(entry, state=NumberState.of(entry.state.forms))
            return None
        others = [other for other in others if other != sort_of(entry.state)]
        if forms or others:
            now = others[0] if not forms else "a number"
            reason = f"it changes from {sort_of(entry.state)} to {now} in a loop"
            return Binding(self._unusable(name, reason, entry.state))
        if name in self._homes:
            return replace(entry, state=self._homes[name])
        if isinstance(entry.state, Tensor | UnstoredArray):
            return replace(entry, state=self._wanting_home(name, entry.state))
        if b.findings.get(*self._key("changes", name)):
            return Binding(Unusable(f"it is {sort_of(entry.state)} that changes in a loop"))
        if isinstance(entry.state, CompoundState):
            left = b.findings.get(*self._key("kinds", name))
            kinds = [each.kind for each in left if isinstance(each, CompoundState)]
            kind = reduce(joined_kind, kinds, entry.state.kind)
            return replace(entry, state=self._frame.parts(kind, entry.state.count))
        return entry

    def _wanting_home(self, name: str, state: Tensor | UnstoredArray) -> State:
        """`a = advance(a)` needs none if it gives the same array. Released kernels have one even
        then, and the names of their statements must not shift."""
        is_kept = (
            isinstance(state, Tensor) and state.view and self._frame.source.semantics.numba_types
        )
        if is_kept and not self._b.findings.get(*self._key("replaced", name)):
            return state
        old = provisional(state)
        return UnstoredArray((*old.findings, self._key("home", name)), old.tensor)

    def _after_exchanges(self, name: str, count: Affine) -> State:
        *others, chosen = tensors = self._cycles[name]
        try:
            for number, tensor in reversed([*enumerate(others)]):
                test = Holds((count % len(tensors)).equals(number))
                chosen = as_tensor(self._b, pick(self._b, test, tensor, chosen))
        except SourceError as error:
            return Unusable(error.message)
        return chosen

    def end(self, *, complete: bool) -> None:
        """`complete` says that no statement of the body was skipped for lack of a variable."""
        b, variables = self._b, self._frame.variables
        self._exit = {name: variables[name] for name in self._names() if name in variables}
        for name, binding in self._exit.items():
            state, entry = binding.state, self._entry.get(name)
            for item in state.forms if isinstance(state, NumberState) else (sort_of(state),):
                b.findings.note(*self._key("holds", name), item=item)
            if (
                entry
                and not isinstance(state, NumberState | Tensor | UnstoredArray)
                and state != entry.state
            ):
                if isinstance(state, CompoundState) and are_alike(state, entry.state):
                    b.findings.note(*self._key("kinds", name), item=state)
                else:
                    b.findings.note(*self._key("changes", name))
            if entry and any(getattr(e, "kind", None) is Masked for e in (state, entry.state)):
                b.findings.note(*self._key("masked", name))
            if entry and isinstance(entry.state, Tensor) and state != entry.state:
                b.findings.note(*self._key("replaced", name))
            if complete and not b.holds(~(binding.unbound & self._first.condition)):
                b.findings.note(*self._key("unbound", name))
        self._return_home()

    def _return_home(self) -> None:
        b, moves = self._b, {}
        for name, home in self._homes.items():
            state = self._exit[name].state
            if isinstance(state, Tensor | UnstoredArray) and sort_of(state) == sort_of(home):
                tensor = self._tensor(state)
                if tensor != home:
                    self._homes[name] = self._fitted(name, home, tensor)
                    if tensor != self._homes[name]:
                        moves[name] = tensor
        homes = {array for home in self._homes.values() for array in _storage(home)}
        for name, tensor in moves.items():
            storage, target = _storage(tensor), _storage(self._homes[name])
            others = [each for other, each in moves.items() if other != name]
            kept = [home for other, home in self._homes.items() if other not in moves]
            twins = [each for each in (*others, *kept) if storage & _storage(each)]
            if twins or storage & (self._existing - homes):
                b.copies.freeze(storage | target, b.horizon, _shared(name))
            for array in storage:
                b.copies.moved(array, *target)
            self._moved[tensor] = self._homes[name]
        may_end = b.exits_made > self._exits
        b.origins.linger(home for name, home in self._homes.items() if may_end or name not in moves)
        b.origins.move({self._homes[name]: tensor for name, tensor in moves.items()})
        self._guard_originals(moves)
        self._copy_at_once(moves)
        self._shrinking.resize(self._homes)

    def _guard_originals(self, moves: dict[str, Tensor]) -> None:
        """A reshaped array that the next iteration gets is in use until that has last read it."""
        b = self._b
        reads = [_used_by(item) for item in b.code]
        reads.append(arrays_in(*(tensor.element for tensor in moves.values())))
        for home in map(_storage, self._homes.values()):
            originals = b.copies.originals(home)
            lasting = originals & self._existing
            for name, tensor in moves.items():
                if _storage(tensor) & originals:
                    lasting |= _storage(self._homes[name])
            until = max((at for at, read in enumerate(reads, 1) if read & home), default=0)
            b.copies.freeze(lasting & arrays_written(b.code[:until]), b.horizon, RESHAPED)

    def _fitted(self, name: str, old: Tensor, new: Tensor) -> Tensor:
        """The part of its home that an array is copied to."""
        b = self._b
        for before, after in zip(old.shape, new.shape, strict=True):
            same = before.equals(after) | ((before <= 0) & (after <= 0))
            differs = b.assumptions.foresee(same, b.scope) is False or (before - after).is_constant
            if (differs or b.sizes.is_data(same)) and not b.holds(same):
                # NumPy would not copy a view, and might return it.
                is_new = not _storage(new) & self._existing or self._is_packed(old, new)
                if is_new and self._shrinking.takes(name, old, new):
                    return replace(old, shape=new.shape)
                raise SourceError(f"a loop that changes the shape of `{name}` is not supported")
            equate(b, before, after)
        return old

    def _is_packed(self, home: Tensor, new: Tensor) -> bool:
        """Whether the loop has moved the elements that it keeps to the start of their home."""
        return new.element == home.element and _storage(home) <= arrays_written(self._b.code)

    def _copy_at_once(self, moves: dict[str, Tensor]) -> None:
        b = self._b
        while moves:
            read = {name: arrays_in(tensor.element) for name, tensor in moves.items()}
            for name in moves:
                target = _storage(self._homes[name])
                if not any(target & arrays for other, arrays in read.items() if other != name):
                    overwrite(b, self._homes[name], moves.pop(name))
                    break
            else:
                moves = {name: materialise(b, tensor) for name, tensor in moves.items()}

    def after(self) -> None:
        items, frame = self._items, self._frame
        ran, last = Holds(items.count > 0), {self._iterator: items.last}
        gone = self._b.sizes.lets.keys() - self._lets
        frame.variables = dict(self._entry)
        self._homes = self._shrinking.current(self._homes)
        for name, binding in self._exit.items():
            entry, state = self._entry.get(name), binding.state
            if name in self._cycles:
                frame.variables[name] = Binding(
                    self._after_exchanges(name, self._b.length(items.count))
                )
                continue
            if isinstance(state, Tensor | UnstoredArray):
                if entry and sort_of(entry.state) == sort_of(state):
                    assert isinstance(entry.state, Tensor | UnstoredArray)
                    home = self._homes.get(name) or self._wanting_home(name, entry.state)
                    frame.variables[name] = replace(entry, state=home)
                    continue
                binding = replace(binding, state=self._left_over(provisional(state)))
            left = outliving(frame, binding, last, gone)
            if entry and isinstance(state, Items | Function) and entry.state == state:
                left = replace(left, state=state)
            both = joined(frame, name, ran, left, entry)
            if entry and isinstance(both.state, Unusable):
                both = Binding(self._unusable(name, both.state.reason, entry.state), both.unbound)
            frame.variables[name] = both

    def _left_over(self, array: UnstoredArray) -> State:
        """An array that the last iteration made."""
        if not (tensor := self._moved.get(array.tensor)):
            replaced = (*self._homes.values(), *self._moved)
            if any(_storage(array.tensor) & _storage(each) for each in replaced):
                return Unusable("it shares memory with an array that the loop replaces")
            tensor = array.tensor
        return UnstoredArray(array.findings, tensor) if array.findings else tensor


def _storage(tensor: Tensor) -> set[str]:
    return {access.array for access in arms(tensor.element)} if tensor.view else set()


def _used_by(item: ir.Item) -> set[str]:
    parts = ir.items((item,))
    return arrays_in(*(expr for part in parts for expr in ir.expressions(part)))


def _shared(name: str) -> str:
    return f"a loop gives `{name}` a new array, and at times another name shares its memory"
