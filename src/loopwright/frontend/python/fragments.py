"""What some statements, cut out of a function that CPython runs, leave in its variables.

They come back as one flat tuple: for each variable a header, and then what the header announces.
So a number keeps the very type that CPython would give it, though the data may decide that.
"""

import functools
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

from loopwright.frontend.python.cells import NumberState
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.scalars import merge, merge_some, select, truth, wrapped
from loopwright.frontend.python.states import Binding, State, UnstoredArray, provisional
from loopwright.frontend.python.values import (
    NONE,
    UNBOUND,
    Either,
    Number,
    Scalar,
    Tensor,
    Value,
    Weak,
    arms,
    arrays_in,
    as_number,
    describe,
    leaves,
    members,
)
from loopwright.ir.affine import FALSE
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Expr
from loopwright.ir.types import DType, bool_, i64

_ALWAYS = Const(True, bool_)


class _Announcement(NamedTuple):
    """So many values follow: the items of a tuple, or those of which one is `chosen`."""

    length: int
    chosen: int = 0
    is_pythons: bool = False
    is_tuple: bool = False

    @property
    def code(self) -> Const:
        """Its negative says that the variable has not been assigned."""
        return Const(
            1 + self.is_tuple + 2 * self.is_pythons + 4 * self.chosen + 256 * self.length, i64
        )

    @staticmethod
    @functools.cache
    def of(code: int) -> "_Announcement":
        count, rest = divmod(abs(code) - 1, 256)
        return _Announcement(count, rest // 4, bool(rest & 2), bool(rest & 1))


def flag_of(name: str) -> str:
    """The variable that says whether another has been assigned, where that is not certain."""
    return f"$assigned_{name}"


def encoded(frame: Frame, names: tuple[str, ...], arguments: Mapping[str, Value]) -> Value:
    """The values of these variables, at the end of a fragment."""
    held = {name: _final(frame, name) for name in names}
    _require_sharing(frame, {name: value for name, (value, _) in held.items()}, arguments)
    return tuple(
        part for value, assigned in held.values() for part in _parts(frame, value, assigned)
    )


def decoded(parts: Iterator[Any]) -> Any:
    """The next variable's value, or UNBOUND if it is to stay as it was."""
    code = int(next(parts))
    count, chosen, is_pythons, is_tuple = _Announcement.of(code)
    value: Any
    if is_tuple:
        value = tuple([decoded(parts) for _ in range(count)])
    elif count == 1:
        value = next(parts)
    else:
        value = [next(parts) for _ in range(count)][chosen] if count else None
    return UNBOUND if code < 0 else value.item() if is_pythons else value


def _final(frame: Frame, name: str) -> tuple[Value, Expr]:
    """Its value, which means nothing unless the test holds."""
    binding = frame.variables.get(name)
    if binding is None:
        return NONE, Const(False, bool_)
    state = binding.state
    if flag_of(name) not in frame.variables or (
        isinstance(state, NumberState) and binding.unbound == FALSE
    ):
        return frame.read(name), _ALWAYS
    parts = {n: each.state for n, each in frame.variables.items() if n.partition("[")[0] == name}
    if all(_is_harmless(frame, each) for each in parts.values()):
        frame.variables |= {part: Binding(each) for part, each in parts.items()}
    return frame.read(name), _plain(frame, truth(as_number(frame.read(flag_of(name)))))


def _is_harmless(frame: Frame, state: State) -> bool:
    """Whether it can be returned though no statement has made it. A view might lie anywhere."""
    if not isinstance(state, Tensor | UnstoredArray):
        return True
    tensor = provisional(state).tensor
    return frame.is_whole(tensor) and not any(map(frame.b.sizes.is_data, tensor.shape))


def _plain(frame: Frame, expr: Expr) -> Expr:
    """Without variables if possible, so that no loop has to keep their last values."""
    known = frame.b.sizes.known(expr)
    return expr if known is None or arrays_in(known) else known


def _parts(frame: Frame, value: Value, assigned: Expr) -> Iterator[Value]:
    def header(of: _Announcement) -> Expr:
        return select(assigned, of.code, Const(-of.code.value, i64))

    if isinstance(value, Scalar | Either):
        types = _types(value)

        def announced(case: Scalar) -> Expr:
            return header(_Announcement(len(types), types.index(case.dtype), bool(case.weak)))

        yield Scalar(merge(value, announced))
        for dtype in types:
            yield Scalar(select(assigned, _plain(frame, _as(value, dtype)), Const(0, dtype)))
    elif isinstance(value, Tensor):
        yield from (Scalar(header(_Announcement(1))), value)
    elif type(value) is tuple:
        yield Scalar(header(_Announcement(len(value), is_tuple=True)))
        for item in value:
            yield from _parts(frame, item, assigned)
    elif value == NONE:
        yield Scalar(header(_Announcement(0)))
    else:
        raise SourceError(f"{describe(value)} cannot be handed back to CPython")


def _types(number: Number) -> list[DType]:
    if any(case.boxed or isinstance(case.weak, Weak) for case in leaves(number)):
        raise SourceError("a number that may be of another class cannot be handed back to CPython")
    return [*dict.fromkeys(case.dtype for case in leaves(number))]


def _as(number: Number, dtype: DType) -> Expr:
    """Its value where it has this type."""
    found = merge_some(number, lambda case: wrapped(case, dtype) if case.dtype == dtype else None)
    assert found is not None
    return found


def _require_sharing(
    frame: Frame, values: Mapping[str, Value], arguments: Mapping[str, Value]
) -> None:
    """A copy may stand in for shared memory only while all stores can be seen, and CPython's
    cannot. One that a variable's own first array was copied to counts only if it is assigned."""
    b, views = frame.b, []
    for name, value in values.items():
        for view in (each for each in members(value) if isinstance(each, Tensor) and each.view):
            storage = {access.array for access in arms(view.element)}
            first = arguments.get(name)
            own = arrays_in(first.element) if isinstance(first, Tensor) else set()
            copied = b.copies.moved_to(storage)
            is_given = any(b.arrays[each].role == "argument" for each in copied - own)
            if is_given or b.copies.originals(storage):
                raise SourceError(f"`{name}` may or may not share memory with another array")
            views.append((name, storage, copied))
    for (name, storage, copied), (other, theirs, copied_too) in combinations(views, 2):
        if storage != theirs and (copied & (theirs | copied_too) or copied_too & storage):
            raise SourceError(f"`{name}` may or may not share memory with `{other}`")
