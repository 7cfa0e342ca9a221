"""What becomes of variables where paths meet, and where a loop ends."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from loopwright.frontend.python.arrays import each_arm_once, materialise, pick
from loopwright.frontend.python.cells import NumberState
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.scalars import select
from loopwright.frontend.python.sizes import is_intricate, is_unwieldy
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
from loopwright.ir.affine import FALSE, TRUE, Substitution
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, Expr, Holds, Select
from loopwright.poly.arithmetic import simplify

_MOST_ARMS = 8


def join(frame: Frame, test: Expr, then: Variables, otherwise: Variables) -> None:
    """Continue after a branch, whose `test` keeps its value."""
    names = dict.fromkeys((*then, *otherwise))
    frame.variables = {n: joined(frame, n, test, then.get(n), otherwise.get(n)) for n in names}
    for name, binding in frame.variables.items():
        if binding is not then.get(name):
            frame.variables[name] = replace(binding, state=_compact(frame, name, binding.state))


def outliving(frame: Frame, binding: Binding, last: Substitution, gone: Collection[str]) -> Binding:
    """What a loop leaves in a variable, given the `last` values of its iterators.

    The integers that are `gone` have their names only inside it.
    """
    match state := binding.state:
        case NumberState():
            state = state.at(last, gone)
        case Tensor():
            state = state.substituted(last)
        case UnstoredArray(_, tensor):
            state = replace(state, tensor=tensor.substituted(last))
        case CompoundState(kind, count):
            state = frame.parts(kind, count)
        case Items() | Function():
            state = Unusable("it was made in a loop that has ended")
    return Binding(state, binding.unbound.substitute(last))


def _compact(frame: Frame, name: str, state: State) -> State:
    """Each branch that may replace an array adds an arm to it. Those that no other name can
    reach are copied to one array, before there are many."""
    b = frame.b
    if isinstance(state, UnstoredArray):
        tensor = state.tensor
        if is_unwieldy(tensor.element):
            tensor = replace(materialise(b, tensor), view=False)
        return replace(state, tensor=tensor)
    if not isinstance(state, Tensor) or not state.view:
        return state
    local = {arm.array for arm in arms(state.element) if b.arrays[arm.array].role == "local"}
    if len(local) <= _MOST_ARMS or len(own := local - frame.held_by_others(name)) <= _MOST_ARMS:
        return state
    if frame.holds_functions:
        return state
    copy = materialise(b, state)
    for array in sorted(own):
        b.copies.moved(array, *arrays_in(copy.element))

    def merged(view: Expr) -> Expr:
        if isinstance(view, Select):
            return select(view.condition, merged(view.then), merged(view.otherwise))
        return copy.element if isinstance(view, Access) and view.array in own else view

    return replace(state, element=each_arm_once(b, merged(state.element)))


def joined(
    frame: Frame, name: str, test: Expr, then: Binding | None, other: Binding | None
) -> Binding:
    # Numba's type is for both paths, even if one cannot be taken.
    unifies = frame.source.semantics.numba_types and all(
        each and isinstance(each.state, NumberState) for each in (then, other)
    )
    if then is not None and (then is other or (test == Holds(TRUE) and not unifies)):
        return then
    if other is not None and test == Holds(FALSE) and not unifies:
        return other
    yes, no = (test.condition, ~test.condition) if isinstance(test, Holds) else (TRUE, TRUE)
    unbound = (yes & (then.unbound if then else TRUE)) | (no & (other.unbound if other else TRUE))
    if is_intricate(unbound):
        unbound = TRUE if is_intricate(unbound := simplify(unbound)) else unbound
    if then is None or other is None:
        only = then or other
        assert only is not None
        return Binding(only.state, unbound)
    return Binding(_joined_state(frame, name, test, then.state, other.state), unbound)


def _joined_state(frame: Frame, name: str, test: Expr, then: State, otherwise: State) -> State:
    match then, otherwise:
        case NumberState(), NumberState():
            return frame.cells(name).join(test, then, otherwise)
        case (Unusable() as unusable, _) | (_, Unusable() as unusable):
            return unusable
        case _ if then == otherwise:
            return then
        case CompoundState(first_kind, count), CompoundState(second_kind) if are_alike(
            then, otherwise
        ):
            return frame.parts(joined_kind(first_kind, second_kind), count)
        case Tensor() | UnstoredArray(), Tensor() | UnstoredArray():
            first, second = provisional(then), provisional(otherwise)
            try:
                tensor = pick(frame.b, test, first.tensor, second.tensor)
            except SourceError as error:
                return Unusable(error.message)
            assert isinstance(tensor, Tensor)
            findings = first.findings + second.findings
            return UnstoredArray(findings, replace(tensor, view=False)) if findings else tensor
    reason = f"it is {sort_of(then)} on one path and {sort_of(otherwise)} on another"
    if isinstance(then, Items) and isinstance(otherwise, Items):
        return Unusable(reason, (frame.remedy_by_ends(name),))
    kinds = {getattr(each, "kind", None) for each in (then, otherwise)}
    if Masked in kinds:
        return Unusable(reason, (("packed", frame.site_of(name)),))
    return Unusable(reason, frame.remedy_by_growing(name) if kinds == {List} else ())
