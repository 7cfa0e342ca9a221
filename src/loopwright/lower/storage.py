"""Where locals are declared, and whether they live on the stack or the heap."""

import math
from dataclasses import replace

from loopwright.ir.affine import TRUE
from loopwright.ir.code import Alloc, Code, For, Item, Parallel, items, map_bodies
from loopwright.ir.program import Array
from loopwright.lower.bands import arrays_used, band, map_items, map_iteration
from loopwright.lower.job import CACHE_LINE, Lowering
from loopwright.poly.arithmetic import constant_bound

# A thread may have only 16 KiB of stack. Unasked, it holds locals that might fit in registers, up
# to a total for the kernel's own and one for those of the loops that are running.
_TINY_BYTES = 256
_SMALL_BYTES = 2 * 1024
_KERNELS_BYTES = 4 * 1024
_LOOPS_BYTES = 6 * 1024
# The total of those that a step puts there.
_CHOSEN_BYTES = 1024 * 1024


def place_locals(code: Code, job: Lowering) -> Code:
    used = arrays_used(code)
    own = (
        Alloc(array)
        for array in job.program.arrays
        if (array.role == "result" and not array.shape)
        or (array.role == "local" and array.name in used)
    )
    placed = _Stack(job).code((*own, *code), threaded=False)
    return _with_room_reserved(placed) if job.destination.small_calls else placed


def _with_room_reserved(code: Code) -> Code:
    """The locals on the heap share as much of the stack as the kernel's own may take."""
    on_heap = {
        item.array
        for item in items(code)
        if isinstance(item, Alloc) and item.array.shape and not (item.on_stack or item.per_thread)
    }
    share = _KERNELS_BYTES // max(len(on_heap), 1) // CACHE_LINE * CACHE_LINE

    def reserved(item: Item) -> Code:
        if isinstance(item, Alloc) and item.array in on_heap and not item.per_thread:
            return (replace(item, reserved=share),)
        return (item,)

    return map_items(code, reserved)


class _Stack:
    def __init__(self, job: Lowering) -> None:
        self._hosted = job.destination.hosted
        self._left, self._chosen_left, self._depth = _KERNELS_BYTES, _CHOSEN_BYTES, 0
        self._shapes: dict[Array, tuple[int, ...] | None] = {}

    def code(self, code: Code, *, threaded: bool) -> Code:
        return tuple(self._item(item, threaded or isinstance(item, Parallel)) for item in code)

    def _item(self, item: Item, threaded: bool) -> Item:
        match item:
            case Alloc(array) if array.shape:
                return replace(item, on_stack=self._shape(array), per_thread=threaded)
            case For():
                return self._loop(item, threaded)
        return map_bodies(item, lambda body: self.code(body, threaded=threaded))

    def _loop(self, loop: For, threaded: bool) -> For:
        """What is declared in here takes the stack only until the end of an iteration."""
        private = [array for each in band(loop) for array in each.marks.private]
        used = arrays_used(loop.body) if private else ()
        own = [Alloc(array) for array in private if array.name in used]
        before = self._left
        self._left, self._depth = before if self._depth else _LOOPS_BYTES, self._depth + 1
        loop = map_iteration(loop, lambda body: self.code((*own, *body), threaded=threaded))
        self._left, self._depth = before, self._depth - 1
        return loop

    def _shape(self, array: Array) -> tuple[int, ...] | None:
        if array not in self._shapes:
            bounds = [
                e.constant if e.is_constant else constant_bound(e, TRUE) for e in array.extents
            ]
            shape = tuple(max(bound, 1) for bound in bounds if bound is not None)
            size = math.prod(shape) * array.dtype.bytes
            fits = len(shape) == len(bounds) and self._takes(array, size)
            self._shapes[array] = shape if fits else None
        return self._shapes[array]

    def _takes(self, array: Array, size: int) -> bool:
        if array.memory == "heap":
            return False
        # Who builds the C can see to its threads' stacks. A Python caller only gets a crash.
        if array.memory == "stack" and not self._hosted and size <= self._chosen_left:
            self._chosen_left -= size
        elif _TINY_BYTES < size <= min(_SMALL_BYTES, self._left):
            self._left -= size
        else:
            return size <= _TINY_BYTES
        return True
