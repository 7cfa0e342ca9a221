"""What a function reads from outside itself, and whether a later call finds the like there.

Each value is known by the path that leads to it from the function or an argument, and not by its
identity. So one translation serves every object with the same attributes, and keeps none alive.
"""

import builtins
import inspect
import keyword
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from numbers import Number
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopwright.frontend.python.library.registry import FUNCTIONS
from loopwright.frontend.python.numba.options import (
    Semantics,
    dispatcher_semantics,
    ufunc_semantics,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.intrinsics import for_callable
from loopwright.ir.types import DType

MISSING = object()

Path: TypeAlias = Hashable
# From a function and its arguments to the values that are asked for, or None if it is not alike.
Finder: TypeAlias = Callable[[FunctionType, Sequence[Any]], tuple[Any, ...] | None]

_GLOBAL = "{0}.__globals__[{1}] if {1} in {0}.__globals__ else BUILTINS.get({1}, MISSING)"
_BUILTIN = "{0}.__globals__[{1}] if {1} in {0}.__globals__ else BUILTINS[{1}]"
_BY_VALUE = Number, np.generic, str, range, CodeType, NoneType, Semantics
_BY_IDENTITY = ModuleType | type | np.dtype | DType | np.ufunc


class CapturedObject(NamedTuple):
    value: Any
    # None for a constant.
    path: Path
    # What holds it in the finder.
    variable: str

    @property
    def is_float(self) -> bool:
        return isinstance(self.value, float | complex | np.inexact)

    @property
    def may_vary(self) -> bool:
        """Whether it is a number that can be a parameter. To compile it in, `fix` it."""
        return self.is_float or type(self.value) is int or isinstance(self.value, np.integer)


def contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def same(first: Any, second: Any) -> bool:
    """Whether two values are translated alike: 1 differs from 1.0, and 0.0 from -0.0."""
    if type(first) is not type(second):
        return False
    if isinstance(first, CodeType):
        return (first, first.co_filename) == (second, second.co_filename)
    return repr(first) == repr(second) if isinstance(first, Number) else bool(first == second)


def _adopted(constants: dict[str, Any], name: str, value: object) -> bool:
    """Whether `value` is like a finder's constant. If so it takes its place, since one that came
    from the disk is never the very object, and comparing code takes longer than a call."""
    if is_alike := same(value, constants[name]):
        constants[name] = value
    return is_alike


_HELPERS = {
    "MISSING": MISSING,
    "BUILTINS": vars(builtins),
    "contents": contents,
    "adopted": _adopted,
    "dispatcher_semantics": dispatcher_semantics,
    "ufunc_semantics": ufunc_semantics,
}


@cache
def _reader(template: str) -> Callable[..., Any]:
    reader: Callable[..., Any] = eval(f"lambda x, y=None: {template.format('x', 'y')}", _HELPERS)
    return reader


class Captures:
    """Reads for a translation, and writes the code that repeats those reads for a later call."""

    def __init__(self, function: FunctionType, args: Sequence[Any]) -> None:
        self._args = CapturedObject(args, "args", "args")
        self._lines: list[str] = []
        self._constants: dict[str, object] = {}
        self._read: dict[Path, CapturedObject] = {}
        self._objects = {id(function): CapturedObject(function, "function", "function")}

    def constant(self, value: object) -> CapturedObject:
        self._constants[name := f"c{len(self._constants)}"] = value
        return CapturedObject(value, None, name)

    def argument(self, position: int) -> CapturedObject:
        """One that is passed on as it is. The caller has checked its type."""
        return CapturedObject(self._args.value[position], ("args", position), f"args[{position}]")

    def static_argument(self, position: int) -> CapturedObject:
        return self.item(self._args, position)

    def origin(self, value: object) -> CapturedObject:
        """Where an object that the translation holds was found."""
        return self._objects.get(id(value)) or self.constant(value)

    def read(self, template: str, *operands: CapturedObject, brief: str = "") -> CapturedObject:
        """What an expression gives now. All but a number's value and an array's shape and cells
        must be the same in later calls. Those use the `brief` one, which may raise."""
        if all(each.path is None for each in operands):
            return self.constant(_reader(template)(*(each.value for each in operands)))
        parts: list[Any] = [each.path or (type(each.value), each.value) for each in operands]
        path: Path = template, *parts
        if path not in self._read:
            value = _reader(template)(*(each.value for each in operands))
            found = CapturedObject(value, path, f"v{len(self._read)}")
            spelled = (template if value is MISSING else brief or template).format(
                *(each.variable for each in operands)
            )
            self._lines.append(f"{found.variable} = {spelled}")
            self._read[path] = self._guarded(found)
        return self._read[path]

    def _guarded(self, found: CapturedObject) -> CapturedObject:
        value = found.value
        if (earlier := self._objects.get(id(value))) is not None:
            self._require(f"{found.variable} is {earlier.variable}")
            return earlier
        if isinstance(value, _BY_VALUE) and not found.may_vary:
            self.fix(found)
            return found
        known = id(value) in FUNCTIONS or for_callable(value) or isinstance(value, _BY_IDENTITY)
        if known or value is MISSING:
            self._require(f"{found.variable} is {self.constant(value).variable}")
        elif inspect.isroutine(value) and not isinstance(value, FunctionType | MethodType):
            # It cannot be translated, and its type has no name by which to store it.
            name = self.constant(getattr(value, "__qualname__", "")).variable
            self._require(f"getattr({found.variable}, '__qualname__', '') == {name}")
        else:
            self._require(f"type({found.variable}) is {self.constant(type(value)).variable}")
        if isinstance(value, np.ndarray):
            dtype = self.constant(value.dtype).variable
            self._require(f"{found.variable}.dtype == {dtype}")
            self._require(f"{found.variable}.ndim == {value.ndim}")
        elif isinstance(value, tuple | list):
            self._require(f"len({found.variable}) == {len(value)}")
        if not (found.may_vary or value is MISSING or type(value) in (tuple, list, slice)):
            self._objects[id(value)] = found
        return found

    def fix(self, found: CapturedObject) -> None:
        """Depend on its value."""
        if found.path is not None:
            now, then = found.variable, self.constant(found.value).variable
            self._require(f"({now} is {then} or adopted(globals(), {then!r}, {now}))")

    def _require(self, test: str) -> None:
        self._lines.append(f"if not {test}: return None")

    def attribute(self, owner: CapturedObject, name: str) -> CapturedObject:
        brief = f"{{}}.{name}" if name.isidentifier() and not keyword.iskeyword(name) else ""
        return self.read("getattr({}, {}, MISSING)", owner, self.constant(name), brief=brief)

    def item(self, sequence: CapturedObject, position: int) -> CapturedObject:
        return self.read("{}[{}]", sequence, self.constant(position))

    def entry(self, table: CapturedObject, key: object) -> CapturedObject:
        return self.read("{}.get({}, MISSING)", table, self.origin(key))

    def name(self, function: FunctionType, name: str) -> CapturedObject:
        """The value of a variable that `function` does not assign."""
        owner, free = self.origin(function), function.__code__.co_freevars
        if name in free:
            cell = self.constant(free.index(name))
            found = self.read("contents({}.__closure__[{}])", owner, cell)
        else:
            brief = "{0}.__globals__[{1}]" if name in function.__globals__ else _BUILTIN
            found = self.read(_GLOBAL, owner, self.constant(name), brief=brief)
        if found.value is MISSING:
            raise SourceError(f"`{name}` is not defined")
        return found

    def definition(self, function: FunctionType) -> None:
        """Depend on the code of `function`, which reloading replaces in place."""
        self.read("{}.__code__", self.origin(function))

    def default(self, function: FunctionType, name: str) -> CapturedObject:
        owner, code = self.origin(function), function.__code__
        if (position := code.co_varnames.index(name)) >= code.co_argcount:
            return self.entry(self.attribute(owner, "__kwdefaults__"), name)
        return self.item(self.attribute(owner, "__defaults__"), position - code.co_argcount)

    def finder(self, wanted: Sequence[CapturedObject]) -> Finder:
        """It refers to nothing that was read but constants, types, modules and known functions."""
        lines = [*self._lines, f"return ({''.join(f'{each.variable},' for each in wanted)})"]
        return compiled_finder(lines, dict(self._constants))


def compiled_finder(lines: Sequence[str], constants: dict[str, object]) -> Finder:
    """It keeps these as its `recipe`, from which another process can make it."""
    scope: dict[str, Any] = {**_HELPERS, **constants}
    body = "\n  ".join(("def find(function, args):\n try:", *lines))
    exec(f"{body}\n except (AttributeError, KeyError): return None", scope)
    scope["find"].recipe = lines, constants
    found: Finder = scope.pop("find")
    return found
