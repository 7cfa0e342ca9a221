"""What a function reads from outside itself, and whether all of that is still the same."""

import builtins
from collections.abc import Callable, Hashable
from functools import partial
from numbers import Number
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from loopwright.ir.errors import SourceError

MISSING = object()


class Captures:
    def __init__(self) -> None:
        self._watched: dict[Hashable, tuple[Callable[[], object], object]] = {}

    def watch(self, key: Hashable, read: Callable[[], object]) -> Any:
        """What `read` gives now, on which the translation depends."""
        self._watched[key] = read, (value := read())
        return value

    def are_current(self) -> bool:
        for read, value in self._watched.values():
            if (now := read()) is not value and not same(now, value):
                return False
        return True

    def attribute(self, owner: object, name: str) -> Any:
        return self.watch((id(owner), name), partial(getattr, owner, name, MISSING))

    def name(self, function: FunctionType, name: str) -> Any:
        """The value of a variable that `function` does not assign."""
        free = function.__code__.co_freevars
        if name in free and function.__closure__:
            cell = function.__closure__[free.index(name)]
            value = self.watch(id(cell), partial(_contents, cell))
        else:
            for scope in (function.__globals__, vars(builtins)):
                value = self.watch((id(scope), name), partial(scope.get, name, MISSING))
                if value is not MISSING:
                    break
        if value is MISSING:
            raise SourceError(f"`{name}` is not defined")
        return value

    def definition(self, function: FunctionType) -> None:
        """Depend on the code and the defaults of `function`, which reloading replaces in place."""
        self.attribute(function, "__code__")
        self.attribute(function, "__defaults__")
        if (named := self.attribute(function, "__kwdefaults__")) is not None:
            self.watch(id(named), lambda: tuple(named.items()))


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def same(first: object, second: object) -> bool:
    """Whether two objects are translated alike: 1 differs from 1.0, and 0.0 from -0.0."""
    if first is second or type(first) is not type(second):
        return first is second
    if type(first) is tuple and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, Number):
        return repr(first) == repr(second)
    return isinstance(first, str | MethodType | BuiltinMethodType) and first == second
