"""A function as CPython runs it when its nests are compiled: the *driver*, with its crossings."""

from __future__ import annotations
import __future__

import ast
import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from weakref import WeakKeyDictionary

from loopwright.fallback.crossing import Crossing
from loopwright.fallback.helpers import HelperCalls
from loopwright.fallback.liveness import read_names
from loopwright.fallback.numba_types import with_numba_types
from loopwright.fallback.outlining import placed
from loopwright.fallback.rewriting import (
    DRIVER,
    GLOBALS,
    ITSELF,
    DriverWriter,
    without_tests_of_itself,
)
from loopwright.frontend.python.numba.options import Semantics
from loopwright.frontend.python.obstacles import is_foreign
from loopwright.frontend.python.source import Source, nested_code, read
from loopwright.ir.errors import SourceError
from loopwright.ir.process import deep
from loopwright.specialisations import Specialisations

# They would see variables that are not the user's, and miss values that nothing else reads.
_INTROSPECTION = frozenset(("locals", "vars", "dir", "eval", "exec", "breakpoint"))
_FUTURES = functools.reduce(
    operator.or_, (getattr(__future__, name).compiler_flag for name in __future__.all_feature_names)
)
_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_REMEMBERED_HELPERS = 1024


class Mixtures:
    """Those of a jitted function and of the helpers that it has called, by their code."""

    def __init__(
        self, new_specialisations: Callable[[Semantics], Specialisations], semantics: Semantics
    ) -> None:
        self._new_specialisations, self._semantics = new_specialisations, semantics
        # Code is slow to hash. Each entry keeps its own alive.
        self._known: dict[int, Mixture] = {}

    def __iter__(self) -> Iterator[Mixture]:
        return iter([*self._known.values()])

    def crossed(self) -> int:
        return sum(each.crossed for mixture in self for each in mixture.crossings)

    def wake(self) -> None:
        """What was short in earlier calls may be long in this one."""
        for mixture in self:
            for crossing in mixture.crossings:
                crossing.wake()

    def of(self, function: FunctionType) -> Mixture:
        if (found := self._known.get(id(function.__code__))) is None:
            found = self._add(function, self._semantics)
        return found

    def _of_helper(self, module: str, helper: FunctionType) -> Mixture | None:
        if (found := self._known.get(id(helper.__code__))) is None:
            if len(self._known) >= _REMEMBERED_HELPERS or is_foreign(helper, module):
                return None
            found = self._add(helper, self._semantics.inherited)
        return found if found.is_rewritten else None

    @deep
    def _add(self, function: FunctionType, semantics: Semantics) -> Mixture:
        of_helper = functools.partial(self._of_helper, function.__module__)
        of_fragments = replace(semantics, python_numbers=False, signatures=())
        mixture = Mixture(function.__code__)
        # CPython limits the depth of blocks, and we have added some.
        with suppress(SourceError, SyntaxError, RecursionError):
            source = replace(read(function), semantics=semantics)
            if read_names(source.tree).isdisjoint(
                _INTROSPECTION - {*function.__code__.co_varnames}
            ):
                rewriter = DriverWriter(
                    source,
                    lambda: self._new_specialisations(of_fragments),
                    lambda: HelperCalls(of_helper),
                )
                mixture.adopt(source, rewriter)
        return self._known.setdefault(id(function.__code__), mixture)


class Mixture:
    """It serves all functions with one code, and keeps none of them alive."""

    def __init__(self, code: CodeType) -> None:
        self.original = self._code = self._deeper = code
        self.crossings: list[Crossing] = []
        self._calls: list[HelperCalls] = []
        self._cells: dict[str, CellType] = {}
        self._drivers: WeakKeyDictionary[FunctionType, FunctionType] = WeakKeyDictionary()

    def adopt(self, source: Source, rewriter: DriverWriter) -> None:
        body, names = rewriter.body, rewriter.names
        if source.semantics.numba_types:
            body, names = with_numba_types(source, body, names)
        elif not rewriter.has_changed:
            return
        added = [*names, GLOBALS, ITSELF, DRIVER]
        code = _compiled(source, body, added)
        if {*code.co_freevars} - {*added} == {*self.original.co_freevars}:
            self._code, self._deeper, self.crossings = code, code, rewriter.crossings
            is_lazy = code.co_flags & _LAZY
            if DRIVER in code.co_freevars and rewriter.keeps_its_name and not is_lazy:
                self._deeper = _compiled(source, without_tests_of_itself(body), added)
            self._calls = [v for v in rewriter.names.values() if isinstance(v, HelperCalls)]
            self._cells = {name: CellType(value) for name, value in names.items()}

    @property
    def is_rewritten(self) -> bool:
        return self._code is not self.original

    @property
    def crossed(self) -> int:
        return sum(each.crossed for each in self.crossings) + sum(c.crossed for c in self._calls)

    def driver(self, function: FunctionType) -> FunctionType:
        """For a helper."""
        driver = self._drivers.get(function)
        if driver is None or not follows(driver, function):
            driver = self.bound(function, function)
            # Only a function that stays anyway can be kept with what refers to it.
            if ITSELF not in self._code.co_freevars or not function.__closure__:
                self._drivers[function] = driver
        return driver

    def bound(self, function: FunctionType, itself: object) -> FunctionType:
        """The driver with the globals, closure and defaults of `function`, whose name stands for
        `itself`."""
        if not self.is_rewritten:
            return function
        own = {
            GLOBALS: CellType(function.__globals__),
            ITSELF: CellType(itself),
            DRIVER: CellType(),
        }
        closure = zip(self.original.co_freevars, function.__closure__ or (), strict=True)
        cells = self._cells | own | dict(closure)

        def made(code: CodeType) -> FunctionType:
            closure = tuple(cells[name] for name in code.co_freevars)
            driver = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
            driver.__name__, driver.__qualname__ = function.__name__, function.__qualname__
            driver.__kwdefaults__ = function.__kwdefaults__
            return driver

        driver = made(self._code)
        own[DRIVER].cell_contents = driver if self._deeper is self._code else made(self._deeper)
        return driver


def only_offers(driver: FunctionType, semantics: Semantics) -> bool:
    """Whether the function as it was written would do as well, if no nest crossed during a call."""
    code = driver.__code__
    is_lazy = code.co_flags & _LAZY
    return not (semantics.numba_types or is_lazy or ITSELF in code.co_freevars)


def follows(driver: FunctionType, function: FunctionType) -> bool:
    """Defaults can be assigned at any time."""
    return (
        driver.__defaults__ is function.__defaults__
        and driver.__kwdefaults__ is function.__kwdefaults__
    )


def _compiled(source: Source, body: list[ast.stmt], added: list[str]) -> CodeType:
    """It is defined in scopes with the names of the original's, which private names, `super()` and
    the names of nested functions depend on."""
    original, tree = source.function.__code__, source.tree

    def scope(text: str, name: str, inside: list[ast.stmt]) -> ast.FunctionDef:
        node: ast.FunctionDef = ast.parse(text).body[0]  # type: ignore[assignment]
        node.name, node.body = name, inside
        return node

    function = placed(scope("def _(): ...", original.co_name, body), tree)
    function.args = copy(tree.args)
    function.args.defaults, function.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    path = original.co_qualname.split(".")
    for outer, inner in reversed([*pairwise(path)]):
        if outer != "<locals>":
            text = "def _(): ..." if inner == "<locals>" else "class _: ..."
            function = scope(text, outer, [function])
    free = [name for name in (*original.co_freevars, *added) if name != path[0]]
    root = scope(f"def _({', '.join(free)}): ...", "_", [ast.Global([path[0]]), function])
    module = ast.fix_missing_locations(ast.Module([root], []))
    flags = original.co_flags & _FUTURES
    with warnings.catch_warnings(action="ignore"):
        whole = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    code = next(each for each in nested_code(whole) if each.co_qualname == original.co_qualname)
    return code.replace(co_firstlineno=original.co_firstlineno)
