"""Which memory a kernel works on for each array of a call, and which strides it is told."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loopwright.ir.code import Gemm, items
from loopwright.ir.control import INFINITY
from loopwright.ir.program import Program
from loopwright.lower.bands import arrays_used
from loopwright.lower.work import TRIPS_FROM_DATA
from loopwright.runtime.arguments import NDArray
from loopwright.runtime.contract import Contract, Shapes, Sizes
from loopwright.runtime.results import Order, result_orders, significant_strides
from loopwright.runtime.strides import (
    access_counts,
    copy_pays,
    dense_strides,
    is_dense,
    passed_strides,
    suits_blas,
)


class Placed(NamedTuple):
    # The order of the array that is made for the call, or None if the caller's is used.
    new: Order | None
    # What the C function takes, by its own dimensions.
    strides: dict[int, int]
    # The order in which it takes the axes, unless that is the caller's.
    order: Order | None = None


_AS_IT_LIES = Placed(None, {})


class Placement:
    def __init__(
        self, program: Program, contract: Contract, orders: Mapping[str, Order], *, strides: bool
    ) -> None:
        """Without `strides`, the code takes only contiguous arrays."""
        self.orders = dict(orders)
        self._program, self._contract, self._takes_strides = program, contract, strides
        products = (
            item for code in contract.loops for item in items(code) if isinstance(item, Gemm)
        )
        self._for_blas = {name for each in products for name in arrays_used(each.body)}

    def place(
        self, arguments: Mapping[str, NDArray], results: Shapes, sizes: Sizes
    ) -> dict[str, Placed]:
        placed = {name: self._argument(name, each, sizes) for name, each in arguments.items()}
        wanted = {}
        if (returned := self._program.returned).layouts:
            given = {name: significant_strides(a.shape, a.strides) for name, a in arguments.items()}
            wanted = result_orders(returned, given)
        for name, shape in results.items():
            order = wanted.get(name) or tuple(range(len(shape)))
            placed[name] = self._at(name, shape, dense_strides(shape, order), sizes, order)
        return placed

    def _order(self, name: str, rank: int) -> Order:
        return self.orders.get(name) or tuple(range(rank))

    def _argument(self, name: str, array: NDArray, sizes: Sizes) -> Placed:
        if array.flags.carray and array.dtype.isnative and name not in self.orders:
            return _AS_IT_LIES
        shape, leaps, width = array.shape, array.strides, array.itemsize
        native, order = array.flags.aligned and array.dtype.isnative, self._order(name, array.ndim)
        strides = [leap // width for leap in leaps]
        if native and not any(leap % width for leap in significant_strides(shape, leaps)):
            placed = self._at(name, shape, strides, sizes, None)
            seen = [shape[k] for k in order], [strides[k] for k in order]
            if not placed.strides or not self._is_copied(name, *seen, sizes):
                return placed
        return self._at(name, shape, dense_strides(shape, order), sizes, order)

    def _is_copied(self, name: str, shape: list[int], strides: list[int], sizes: Sizes) -> bool:
        if not self._takes_strides or (name in self._for_blas and not suits_blas(shape, strides)):
            return True
        accesses = access_counts(self._contract.loops[-1], {**sizes, INFINITY: TRIPS_FROM_DATA})[
            name
        ]
        return copy_pays(shape, strides, accesses, written=name in self._program.written)

    def _at(
        self,
        name: str,
        shape: Sequence[int],
        strides: Sequence[int],
        sizes: Sizes,
        new: Order | None,
    ) -> Placed:
        row_major = is_dense(shape, strides)
        if name in self.orders:
            shape, strides = ([each[k] for k in self.orders[name]] for each in (shape, strides))
            row_major = is_dense(shape, strides)
        array = self._contract.program.array[name]
        passed = {} if row_major else passed_strides(array, shape, strides, sizes)
        return Placed(new, passed, self.orders.get(name))
