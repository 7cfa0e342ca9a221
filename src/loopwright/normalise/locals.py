"""The scalars that the passes add to a program."""

from loopwright.ir.code import Code, For, Let, While, items
from loopwright.ir.expr import Access
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Program
from loopwright.ir.types import DType


class Locals:
    """`arrays` has the frame's own too."""

    def __init__(self, frame: Program, code: Code) -> None:
        self.arrays = dict(frame.array)
        self._taken = {*frame.array, *(size.name for size in frame.sizes)}
        for item in items(code):
            if isinstance(item, For | While | Let):
                self._taken.add(item.name if isinstance(item, Let) else item.iterator)

    def fresh(self, wanted: str) -> str:
        self._taken.add(name := fresh(wanted, self._taken))
        return name

    def declare(self, name: str, dtype: DType, *, is_control: bool = False) -> Access:
        self.arrays[name] = Array(name, dtype, (), "local", is_control=is_control)
        return Access(name, dtype)

    def control(self, wanted: str, dtype: DType) -> Access:
        return self.declare(self.fresh(wanted), dtype, is_control=True)
