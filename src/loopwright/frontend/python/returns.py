"""What a kernel returns: results, and views of arguments or of other results."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from loopwright.frontend.python.arrays import as_tensor, axes_in, materialise
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.copies import ReshapedCopy
from loopwright.frontend.python.layouts import Layout, recipes
from loopwright.frontend.python.scalars import convert, holding_type
from loopwright.frontend.python.sizes import names_in as own_names
from loopwright.frontend.python.values import (
    Either,
    Masked,
    Scalar,
    Tensor,
    Value,
    arms,
    arrays_in,
    axes,
    axis_name,
    describe,
)
from loopwright.ir.affine import FALSE, Affine, var
from loopwright.ir.complex import as_part, part_of
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, Expr, Holds, Index, Select, names_in, walk
from loopwright.ir.returned import Reshaped, Returned, View

# From so many cells on, a copy costs more than the Python that makes a view.
_LONG_VIEW = 2**15


class ResultBuilder:
    """The C function fills a result for each returned view too, unless it is `tailored` to lw.jit.

    Only then can it have further results, which a view may need.
    """

    def __init__(self, b: Builder, values: Sequence[Value], *, tailored: bool) -> None:
        self._b, self._tailored = b, tailored
        self._layouts: dict[str, Layout] = {}
        self._reshaped: dict[str, Reshaped] = {}
        traced = [
            b.origins.as_returned(e) if tailored and isinstance(e, Tensor) else e for e in values
        ]
        # A result that is all of its array keeps its layout.
        pairs = zip(values, traced, strict=True)
        values = [
            self._viewable(e if isinstance(e, Tensor) and self._whole(e) else t) for e, t in pairs
        ]
        tensors = dict.fromkeys(each for each in values if isinstance(each, Tensor) and each.view)
        self._showings = Counter(array for each in tensors for array in self._storage(each))
        self.names = tuple(map(self._name, values))
        shown = map(self._unless_replaced, values, traced)
        views = tuple(self._view(each) if self._is_view(each) else None for each in shown)
        reshaped = tuple(self._reshaped.values())
        mentioned = {n for view in filter(None, views) for n in view_names(view)}
        data = sorted(mentioned & b.sizes.lets.keys())
        integers = tuple((name, self._stored(Index(var(name))).array) for name in data)
        views = views if any(views) else ()
        self.returned = Returned(views, reshaped, *recipes(self._layouts), integers)

    def _has_data_shape(self, value: Value) -> bool:
        return isinstance(value, Tensor) and any(map(self._b.sizes.is_data, value.shape))

    def _viewable(self, value: Value) -> Value:
        """An array whose shape the data decide is returned as a view of one that is long enough."""
        value = as_tensor(self._b, value) if isinstance(value, Masked) else value
        if not isinstance(value, Tensor) or not self._has_data_shape(value):
            return value
        has_fixed_steps = value.view and not any(map(axes_in, _deciding(value.element)))
        has_fixed_steps &= all(
            _moves_evenly(index) for e in arms(value.element) for index in e.indices
        )
        return value if has_fixed_steps else materialise(self._b, value, "result")

    def _name(self, value: Value) -> str:
        b = self._b
        if isinstance(value, Scalar | Either):
            return self._stored(convert(value, holding_type(value))).array
        if not isinstance(value, Tensor):
            raise SourceError(f"a kernel returns numbers and arrays, not {describe(value)}")
        if (self._tailored or self._has_data_shape(value)) and self._is_view(value):
            return min(map(self._kept, sorted(self._storage(value))))
        name = self._kept(self._whole(value) or self._whole(materialise(b, value, "result")))
        if b.arrays[name].role == "result" and value.layout is not None and value.ndim > 1:
            self._layouts[name] = value.layout
        return name

    def _unless_replaced(self, value: Value, traced: Value) -> Value:
        """After `for _ in range(0): u = u + 1`, the variable still holds the argument."""
        b = self._b
        if isinstance(value, Tensor) and self._whole(value) and not self._is_view(value):
            if (
                isinstance(traced, Tensor)
                and traced != value
                and value.element in walk(traced.element)
            ):
                return traced
            first, idle = b.copies.unreplaced.get(value.element, (value, FALSE))
            given = all(b.arrays[name].role == "argument" for name in self._storage(first))
            if idle != FALSE and given:
                return replace(value, element=Select(Holds(idle), first.element, value.element))
        return value

    def _kept(self, name: str) -> str:
        if (array := self._b.arrays[name]).role == "local":
            self._b.arrays[name] = replace(array, role="result")
        return name

    def _stored(self, value: Expr) -> Access:
        self._b.assign(cell := self._b.cell("result", value.dtype), value)
        return Access(self._kept(cell.array), value.dtype)

    def _whole(self, tensor: Tensor) -> str:
        """The storage that `tensor` is all of, or the empty string."""
        b, access = self._b, tensor.element
        if not tensor.view or not isinstance(access, Access) or access.indices != axes(tensor.ndim):
            return ""
        array = b.arrays[access.array]
        lengths = zip(array.extents, tensor.shape, strict=True)
        return array.name if all(b.holds(own.equals(seen)) for own, seen in lengths) else ""

    def _stand_in(self, array: str) -> ReshapedCopy | None:
        """What `array` is a copy of, if the two are still the same."""
        b = self._b
        if (copy := b.copies.stand_ins.get(array)) is None:
            return None
        original = copy.original
        names = names_in(original.element).union(*(length.names for length in original.shape))
        names -= {*b.sizes.declared, *map(axis_name, range(original.ndim))}
        moments = (b.last_write.get(each, 0) for each in (array, *arrays_in(original.element)))
        in_loop = any(not name.startswith("?") for name in names)
        return None if in_loop or max(moments) > copy.moment else copy

    def _sources(self, view: Tensor) -> list[Tensor]:
        """`view`, and those that the arrays which it shows stand in for."""
        copies = filter(None, (self._stand_in(access.array) for access in arms(view.element)))
        return [view, *(source for each in copies for source in self._sources(each.original))]

    def _storage(self, view: Tensor) -> set[str]:
        """The arrays whose memory NumPy may show."""
        shown = (access.array for each in self._sources(view) for access in arms(each.element))
        return {array for array in shown if not self._stand_in(array)}

    def _is_view(self, value: Value) -> bool:
        """Whether the caller could tell it from a copy, and can be given the view."""
        if not isinstance(value, Tensor) or not value.view:
            return False
        roles = {array: self._b.arrays[array].role for array in self._storage(value)}
        if self._whole(value) in roles:
            return False
        if self._has_data_shape(value):
            return True
        if not any(role == "argument" or self._showings[name] > 1 for name, role in roles.items()):
            return self._tailored and self._is_dear_to_copy(value)
        if self._tailored:
            return True
        read = arrays_in(
            *(part for each in self._sources(value) for part in _deciding(each.element))
        )
        return not read and "local" not in roles.values()

    def _is_dear_to_copy(self, view: Tensor) -> bool:
        """Whether it is long, and shows all of one local: reversed, say, or reshaped."""
        b, (name, *others) = self._b, self._storage(view)
        if others or _deciding(view.element) or not (extents := b.arrays[name].extents):
            return False

        def cells(shape: Sequence[Affine]) -> int:
            return math.prod(b.assumptions.typical(each) or 0 for each in shape)

        shown = self._sources(view)[-1] if self._whole(view) else view
        is_all = 0 < cells(shown.shape) == cells(extents)
        is_long = extents[0] * cells(extents[1:]) >= _LONG_VIEW
        return is_all and bool(b.assumptions.decide(is_long, b.scope))

    def _view(self, value: Value) -> View:
        assert isinstance(value, Tensor)
        return View(value.shape, self._cells(value.element))

    def _cells(self, element: Expr) -> Expr:
        if isinstance(element, Select):
            arms = map(self._cells, (element.then, element.otherwise))
            return Select(self._visible(element.condition), *arms)
        if taken := as_part(element):
            return part_of(self._cells(taken[0]), taken[1])
        assert isinstance(element, Access)
        name = element.array
        if (copy := self._stand_in(name)) is not None:
            shape, name = self._b.arrays[name].extents, f"{copy.function}({name})"
            self._reshaped[name] = Reshaped(name, copy.function, self._view(copy.original), shape)
        return replace(element, array=name, lookups=tuple(map(self._visible, element.lookups)))

    def _visible(self, number: Expr) -> Expr:
        """`number` in terms of what the loader has."""
        return self._stored(number) if arrays_in(number) else number


def view_names(view: View) -> set[str]:
    """The sizes and other integers that it mentions."""
    found = {name for part in walk(view.element) for name in own_names(part)}
    return found.union(*(length.names for length in view.shape))


def _moves_evenly(index: Affine) -> bool:
    return not any(
        axes_in(Index(Affine((term,)))) for term in index.terms if not isinstance(term[0], str)
    )


def _deciding(element: Expr) -> list[Expr]:
    """What says which cells a view shows."""
    if isinstance(element, Select):
        return [element.condition, *_deciding(element.then), *_deciding(element.otherwise)]
    if taken := as_part(element):
        return _deciding(taken[0])
    return [lookup for access in arms(element) for lookup in access.lookups]
