"""One translation of a jitted function, and what tells whether it serves a call."""

import ast
from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from loopwright.frontend.python.kinds import Kind, kind_of
from loopwright.frontend.python.lists import MOST_ITEMS
from loopwright.frontend.python.source import read
from loopwright.frontend.python.translate import Translation
from loopwright.frontend.python.transposed import crossings, transposed
from loopwright.frontend.python.values import UNBOUND, Static, arrays_in
from loopwright.frontend.python.windows import Overlaps
from loopwright.ir.affine import all_of, conjuncts
from loopwright.ir.errors import Blocker, SourceError
from loopwright.ir.program import Extent
from loopwright.ir.sizes import evaluate
from loopwright.runtime.arguments import overlapping
from loopwright.runtime.contract import predicate
from loopwright.runtime.loader import Compiled
from loopwright.runtime.results import Order, order_of, result_orders, significant_strides

# The kinds of the arguments, how they overlap, and why some cannot be passed.
CallKey: TypeAlias = tuple[Sequence[Kind | None], object, tuple[Blocker, ...]]


class Specialisation:
    """A translation for arguments of certain kinds, and sizes that meet a condition."""

    def __init__(self, key: CallKey, translation: Translation) -> None:
        self.key, self.translation, self.find = key, translation, translation.find
        self.program = program = translation.program
        # For each order of the arrays' axes.
        self.compiled: dict[tuple[tuple[str, Order], ...], Compiled] = {}
        self._suits: dict[object, bool] = {}
        clauses = conjuncts(program.precondition)
        self._admits = predicate(all_of(c for c in clauses if c.names <= translation.foreseen))
        formulas = [each.value for each in program.sizes if each.name in translation.foreseen]
        read = arrays_in(*(each for each in formulas if each and not isinstance(each, Extent)))
        by_floats = any(program.array[name].dtype.is_inexact for name in read)
        self.summary = _summary_with_floats if by_floats else summary_of

    def arguments(self, found: Sequence[Any], sharing: Overlaps | None) -> Sequence[Any]:
        """The program's, given what `find` has found."""
        if sharing is None or not sharing.windows:
            return found
        known = dict(zip(self.translation.paths, found, strict=True)) | sharing.values
        return [known[source] for source in self.translation.sources]

    def echoed(self, result: Any, found: Sequence[Any]) -> Any:
        """`result`, with the caller's own object wherever a window is returned."""
        known = dict(zip(self.translation.paths, found, strict=True))
        parts = result if isinstance(result, tuple) else (result,)
        echoed = tuple(map(known.get, self.translation.echoes, parts)) or parts
        return echoed if isinstance(result, tuple) else echoed[0]

    def suited(
        self, function: FunctionType, args: Sequence[Any], sharing: Overlaps | None
    ) -> Sequence[Any] | None:
        """The program's arguments, if it serves this call."""
        found = self.find(function, args)
        values = None if found is None else self.arguments(found, sharing)
        return values if values is not None and self._serves(values) else None

    def _serves(self, values: Sequence[Any]) -> bool:
        given = dict(zip(self.program.parameters, values, strict=True))
        sizes: dict[str, int] = {}
        for size in self.program.sizes:
            if size.value is None:
                sizes[size.name] = int(given[size.name])
            elif isinstance(size.value, Extent):
                sizes[size.name] = given[size.value.array].shape[size.value.dimension]
            elif size.name in self.translation.foreseen:
                sizes[size.name] = int(
                    evaluate(size.value, sizes, lambda at: at.dtype(given[at.array]))
                )
        return self._admits(sizes)

    def _arrays(self, values: Sequence[Any]) -> dict[str, Any]:
        named = zip(self.program.parameters, values, strict=True)
        return {name: value for name, value in named if isinstance(value, np.ndarray)}

    def overlaps(self, values: Sequence[Any]) -> list[dict[Hashable, Any]]:
        """The arrays that machine code cannot take apart, in groups and by their paths."""
        arrays = self._arrays(values)
        paths = dict(zip(self.program.parameters, self.translation.sources, strict=True))
        groups = overlapping(arrays, self.program.written)
        return [{paths[name]: arrays[name] for name in group} for group in groups]

    def orders(self, values: Sequence[Any]) -> dict[str, Order]:
        """Of the arguments and results that are not row-major, if a schedule can suit them all."""
        arrays = self._arrays(values).items()
        strides = {name: significant_strides(each.shape, each.strides) for name, each in arrays}
        orders = {name: order_of(len(each), [each]) for name, each in strides.items()}
        orders |= result_orders(self.program.returned, strides)
        orders = {name: order for name, order in orders.items() if list(order) != sorted(order)}
        if orders and (key := tuple(orders.items())) not in self._suits:
            self._suits[key] = crossings(transposed(self.program, orders)) <= crossings(
                self.program
            )
        return orders if orders and self._suits[key] else {}


def summary_of(value: Any) -> object:
    """All that the choice of a specialisation, and the sizes of a call, depend on."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.strides
    if kind is float:
        return kind
    if isinstance(value, (int, str, np.integer, np.bool_)):
        return kind, value
    if isinstance(value, np.ndarray):
        return kind, value.dtype, value.shape, value.strides
    return kind


def _summary_with_floats(value: Any) -> object:
    """For a specialisation that relies on a size such as `int(duration / settings.dt)`."""
    return repr(value) if isinstance(value, float | complex | np.inexact) else summary_of(value)


def kinds_of(
    function: FunctionType, args: Sequence[Any]
) -> tuple[dict[str, Kind], tuple[Blocker, ...]]:
    """With the reasons why some cannot be passed. Those count as having no value.

    This raises if the function has no source."""
    kinds, unsupported, source = {}, [], read(function)
    for name, value in zip(function.__code__.co_varnames, args, strict=False):
        try:
            # A fragment may read a short list, as a function may one that it captures.
            is_table = (
                source.outputs is not None and type(value) is list and len(value) <= MOST_ITEMS
            )
            kinds[name] = Static(value) if is_table else kind_of(value)
        except SourceError as error:
            kinds[name] = Static(UNBOUND)
            declared = (n for n in ast.walk(source.tree.args) if getattr(n, "arg", "") == name)
            place = source.place(next(declared, source.tree))
            what = "argument" if source.outputs is None else "variable"
            unsupported.append(Blocker(place, f"{what} `{name}`: {error.message}"))
    return kinds, tuple(unsupported)
