"""Calls that CPython makes of the user's plain functions, whose nests are compiled as well."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Protocol

from loopwright.fallback.pacing import every

_PATIENCE = 32


class Driven(Protocol):
    @property
    def crossed(self) -> int:
        """How often its fragments, and those of its helpers, have run as machine code."""

    def driver(self, function: FunctionType) -> FunctionType: ...


class HelperCalls:
    """Those of one expression. It calls what `swap` gives if this `is_on`, at one of the `ticks`.

    That costs as much as a short function, so it is rarely done while nothing comes of it.
    """

    def __init__(self, mixture_of: Callable[[FunctionType], Driven | None]) -> None:
        self._mixture_of = mixture_of
        self.is_on, self.ticks = True, every(1)
        self._met: dict[Driven, None] = {}
        self.crossed = self._fruitless = 0

    def swap(self, callee: Any) -> Any:
        function: Any = callee.__func__ if type(callee) is MethodType else callee
        mixture = self._mixture_of(function) if type(function) is FunctionType else None
        if mixture is not None:
            self._met[mixture] = None
        self._review()
        if mixture is None:
            return callee
        driver = mixture.driver(function)
        return driver if function is callee else MethodType(driver, callee.__self__)

    def _review(self) -> None:
        # Helpers may call each other, so a count is only passed on as far as one of these.
        crossed = sum(each.crossed for each in [*self._met])
        if crossed != self.crossed:
            self.ticks = self.ticks if self._fruitless < _PATIENCE else every(1)
            self.crossed, self._fruitless = crossed, 0
            return
        self._fruitless += 1
        if self._fruitless == _PATIENCE:
            self.is_on, self.ticks = bool(self._met), every(2 * _PATIENCE)
