"""What a front end hands to a schedule."""

from collections.abc import Callable, Sequence
from typing import Any

from loopwright.ir.program import Program


class Kernel:
    """A loop nest that can be scheduled. Each front end has its own kind."""

    def __init__(self, program: Program) -> None:
        self._program = program
        # The values of the parameters that a call may leave out.
        self._defaults: dict[str, Any] = {}

    @property
    def _original(self) -> Callable[[Sequence[Any]], Any] | None:
        """What runs the source itself, given arguments in the order of the parameters."""
        return None

    def _with_plain_sums(self) -> "Kernel":
        """With one running total for each of NumPy's sums, as older tuning records know it."""
        return self

    def __repr__(self) -> str:
        return f"<kernel {self._program.name} at {self._program.place}>"


def program_of(kernel: Kernel) -> Program:
    """The kernel's IR, which is not part of the public interface."""
    if not isinstance(kernel, Kernel):
        is_jitted = hasattr(kernel, "py_func") and hasattr(kernel, "schedule")
        hint = "; its `schedule(*args)` gives the schedule of a call" * is_jitted
        raise TypeError(f"expected a kernel from lw.kernel or lw.from_c, not {kernel!r}{hint}")
    return kernel._program
