"""What a function reads from outside itself, and whether a later call finds the like there.

Each value is known by the path that leads to it from the function or an argument, and not by its
identity. So one translation serves every object with the same attributes, and keeps none alive.
"""

import inspect
import itertools
from collections.abc import Hashable, Sequence
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopwright.frontend.python.finders import (
    MISSING,
    CaptureFinder,
    FinderStep,
    Shortcut,
    Variable,
    evaluator,
)
from loopwright.frontend.python.library.registry import FUNCTIONS
from loopwright.frontend.python.numba.options import NOTED_FUNCTION, NOTED_SEMANTICS, Semantics
from loopwright.frontend.python.numba.signatures import is_from_numba
from loopwright.frontend.python.wrapper import Wrapper
from loopwright.ir.errors import SourceError
from loopwright.ir.intrinsics import for_callable
from loopwright.ir.types import DType

Path: TypeAlias = Hashable

_TEMPLATES = {
    Shortcut.GLOBAL: (
        "{0}.__globals__[{1}] if {1} in {0}.__globals__ else BUILTINS.get({1}, MISSING)"
    ),
    Shortcut.CODE: "{}.__code__",
    Shortcut.ATTRIBUTE: "getattr({}, {}, MISSING)",
    Shortcut.ITEM: "{}[{}]",
    Shortcut.ENTRY: "{}.get({}, MISSING)",
    Shortcut.CELL: "contents({}.__closure__[{}])",
    Shortcut.IS: "{} is {}",
    Shortcut.TYPE: "type({}) is {}",
    Shortcut.EQUAL: "type({0}) is type({1}) and {0} == {1}",
    Shortcut.ALIKE: "adopted({}, {})",
    Shortcut.LENGTH: "len({}) == {}",
    Shortcut.ARRAY: "({0}.dtype, {0}.ndim) == {1}",
}
_BY_VALUE = Number, np.generic, str, range, CodeType, NoneType, Semantics
_BY_IDENTITY = ModuleType | type | np.dtype | DType | np.ufunc
_FUNCTION = Variable(0)


class CapturedObject(NamedTuple):
    value: Any
    # None for a constant.
    path: Path = None
    # None if later calls must find this very value, or its like.
    variable: Variable | None = None

    @property
    def is_float(self) -> bool:
        return isinstance(self.value, float | complex | np.inexact)

    @property
    def may_vary(self) -> bool:
        """Whether it is a number that can be a parameter. To compile it in, `fix` it."""
        return self.is_float or type(self.value) is int or isinstance(self.value, np.integer)

    @property
    def is_known_by_value(self) -> bool:
        return isinstance(self.value, _BY_VALUE) and not self.may_vary

    @property
    def is_known_by_identity(self) -> bool:
        value = self.value
        is_library = id(value) in FUNCTIONS or bool(for_callable(value))
        return is_library or isinstance(value, _BY_IDENTITY) or value is MISSING

    @property
    def operand(self) -> object:
        return self.variable or self.value


class Captures:
    """Reads for a translation, and lists the steps that repeat those reads for a later call."""

    def __init__(self, function: FunctionType, args: Sequence[Any]) -> None:
        self._args, self._variables = args, map(Variable, itertools.count(len(args) + 1))
        self._steps: list[FinderStep] = []
        self._read: dict[Path, CapturedObject] = {}
        self._fixed: set[Path] = set()
        # What the steady steps read.
        self._steady: set[Variable] = set()
        self._objects = {id(function): CapturedObject(function, "function", _FUNCTION)}

    def constant(self, value: object) -> CapturedObject:
        return CapturedObject(value)

    def argument(self, position: int) -> CapturedObject:
        """One that is passed on as it is. The caller has checked its type."""
        return CapturedObject(self._args[position], ("args", position), Variable(position + 1))

    def static_argument(self, position: int) -> CapturedObject:
        return self._guarded(self.argument(position)._replace(path=("static", position)))

    def origin(self, value: object) -> CapturedObject:
        """Where an object that the translation holds was found."""
        return self._objects.get(id(value)) or self.constant(value)

    def read(
        self,
        template: str,
        *operands: CapturedObject,
        shortcut: Shortcut = Shortcut.NONE,
        is_final: bool = False,
    ) -> CapturedObject:
        """What an expression gives now. All but a number's value and an array's shape and cells
        must be the same in later calls. If it `is_final`, the same operands always give it."""
        values = [each.value for each in operands]
        if all(each.path is None for each in operands):
            return self.constant(evaluator(template)(*values))
        parts: list[Any] = [each.path or (type(each.value), each.value) for each in operands]
        path: Path = template, *parts
        if path in self._read:
            return self._read[path]
        found = CapturedObject(evaluator(template)(*values), path)
        given = (*(each.operand for each in operands), None)[:2]
        is_steady = (is_final or _is_watched(shortcut, *values)) and (
            self._are_steady(*given) or (shortcut is Shortcut.GLOBAL and given[0] == _FUNCTION)
        )
        if found.is_known_by_value or found.is_known_by_identity:
            read = template.format("{0}", "{1}")
            test = f"adopted({read}, {{2}})" if found.is_known_by_value else f"({read}) is {{2}}[0]"
            self._steps.append(FinderStep(test, (*given, [found.value]), shortcut, True, is_steady))
            if found.is_known_by_identity and found.value is not MISSING:
                found = self._objects.setdefault(id(found.value), found)
        else:
            self._steps.append(FinderStep(template, given, shortcut, False, is_steady))
            variable = next(self._variables)
            self._steady.update([variable] * is_steady)
            found = self._guarded(found._replace(variable=variable))
        return self._read.setdefault(path, found)

    def _are_steady(self, *operands: object) -> bool:
        return all(each in self._steady for each in operands if isinstance(each, Variable))

    def _usual(
        self, read: Shortcut, *operands: CapturedObject, is_final: bool = False
    ) -> CapturedObject:
        return self.read(_TEMPLATES[read], *operands, shortcut=read, is_final=is_final)

    def _require(self, found: CapturedObject, test: Shortcut, other: object) -> None:
        is_final = test is Shortcut.IS or _is_final(found.value) or found.may_vary
        is_steady = is_final and self._are_steady(found.operand, other)
        operands = found.operand, other
        self._steps.append(FinderStep(_TEMPLATES[test], operands, test, True, is_steady))

    def _guarded(self, found: CapturedObject) -> CapturedObject:
        value = found.value
        if (earlier := self._objects.get(id(value))) is not None:
            self._require(found, Shortcut.IS, earlier.operand)
            return earlier
        if found.is_known_by_value:
            self.fix(found)
            return found
        if found.is_known_by_identity:
            self._require(found, Shortcut.IS, value)
        elif inspect.isroutine(value) and not (isinstance(value, MethodType) or _is_final(value)):
            # It cannot be translated, and its type has no name by which to store it.
            self.attribute(found, "__qualname__")
        else:
            self._require(found, Shortcut.TYPE, type(value))
        if isinstance(value, np.ndarray):
            self._require(found, Shortcut.ARRAY, (value.dtype, value.ndim))
        elif isinstance(value, tuple | list):
            self._require(found, Shortcut.LENGTH, len(value))
        if not (found.may_vary or value is MISSING or type(value) in (tuple, list, slice)):
            self._objects[id(value)] = found
        return found

    def fix(self, found: CapturedObject) -> None:
        """Depend on its value."""
        if found.variable is None or found.path in self._fixed:
            return
        self._fixed.add(found.path)
        if type(found.value) in (bool, int, str, NoneType):
            self._require(found, Shortcut.EQUAL, found.value)
        else:
            self._require(found, Shortcut.ALIKE, [found.value])

    def attribute(self, owner: CapturedObject, name: str, is_final: bool = False) -> CapturedObject:
        return self._usual(Shortcut.ATTRIBUTE, owner, self.constant(name), is_final=is_final)

    def item(self, sequence: CapturedObject, position: int) -> CapturedObject:
        is_final = type(sequence.value) is tuple
        return self._usual(Shortcut.ITEM, sequence, self.constant(position), is_final=is_final)

    def entry(self, table: CapturedObject, key: object) -> CapturedObject:
        return self._usual(Shortcut.ENTRY, table, self.origin(key))

    def setting(self, holder: list[int]) -> CapturedObject:
        """What a list of the translation's own holds at each call."""
        self._steps.append(
            FinderStep(_TEMPLATES[Shortcut.ITEM], (holder, 0), Shortcut.ITEM, is_test=False)
        )
        return CapturedObject(holder[0], "setting", next(self._variables))

    def decorated(self, helper: object, noting: str | None = None) -> tuple[Any, Any]:
        """The function under a decorator, and its semantics. A helper of our own has them. One of
        Numba's gets them from the expression `noting`."""
        owner, template = self.origin(helper), noting or _TEMPLATES[Shortcut.ATTRIBUTE]
        name = self.constant(NOTED_SEMANTICS if noting else "_semantics")
        semantics = self.read(template, owner, name, shortcut=Shortcut.ATTRIBUTE, is_final=True)
        function = self.attribute(owner, NOTED_FUNCTION if noting else "_function", is_final=True)
        return function.value, semantics.value

    def name(self, function: FunctionType, name: str) -> CapturedObject:
        """The value of a variable that `function` does not assign."""
        owner, free = self.origin(function), function.__code__.co_freevars
        if name in free:
            found = self._usual(Shortcut.CELL, owner, self.constant(free.index(name)))
        else:
            found = self._usual(Shortcut.GLOBAL, owner, self.constant(name))
        if found.value is MISSING:
            raise SourceError(f"`{name}` is not defined")
        return found

    def definition(self, function: FunctionType) -> None:
        """Depend on the code of `function`, which reloading replaces in place."""
        self._usual(Shortcut.CODE, self.origin(function))

    def default(self, function: FunctionType, name: str) -> CapturedObject:
        owner, code = self.origin(function), function.__code__
        if (position := code.co_varnames.index(name)) >= code.co_argcount:
            return self.entry(self.attribute(owner, "__kwdefaults__"), name)
        return self.item(self.attribute(owner, "__defaults__"), position - code.co_argcount)

    def finder(self, wanted: Sequence[CapturedObject]) -> CaptureFinder:
        """It refers to nothing that was read but constants, types, modules and known functions."""
        return CaptureFinder(len(self._args), self._steps, [each.operand for each in wanted])


def _is_final(value: object) -> bool:
    """Whether it is a tuple or a helper. Neither changes its class or its length."""
    is_decorated = isinstance(value, Wrapper) or is_from_numba(value)
    return type(value) in (tuple, FunctionType) or (is_decorated and callable(value))


def _is_watched(read: Shortcut, owner: object, key: object = None) -> bool:
    """Whether runtime/finders.c can tell that this read may give something else."""
    if read is Shortcut.ATTRIBUTE:
        return type(owner) is ModuleType and key in vars(owner)
    return read in (Shortcut.GLOBAL, Shortcut.CODE)
