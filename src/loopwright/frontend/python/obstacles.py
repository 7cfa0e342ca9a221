"""What cannot be translated whatever the types are, as far as a syntax tree and its names tell."""

import ast
import builtins
import functools
import site
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, ModuleType

import numpy as np

from loopwright.frontend.python import library
from loopwright.frontend.python.finders import MISSING, contents
from loopwright.frontend.python.library.composed import COMPOSED
from loopwright.frontend.python.library.registry import METHODS
from loopwright.frontend.python.list_code import for_heap
from loopwright.frontend.python.numba.objects import stand_in
from loopwright.frontend.python.source import Source, read
from loopwright.frontend.python.syntax import changed_list, unsupported
from loopwright.frontend.python.wrapper import Wrapper
from loopwright.ir.errors import Blocker, SourceError

_CONSTRUCTS = (
    *(ast.Try, ast.TryStar, ast.With, ast.Match, ast.Delete, ast.Global, ast.Nonlocal),
    *(ast.Import, ast.ImportFrom, ast.ClassDef, ast.AsyncFunctionDef, ast.Yield, ast.YieldFrom),
    *(ast.SetComp, ast.DictComp, ast.Dict, ast.Set, ast.NamedExpr, ast.JoinedStr),
)
# A class of the user's is unlikely to have these for work that can be compiled.
CONTAINER_METHODS = frozenset(
    ("append", "extend", "insert", "pop", "remove", "tolist", "write", "format", "items")
)
_OTHER_METHODS = frozenset(
    name for kind in (list, str, np.ndarray, np.random.Generator) for name in dir(kind)
)


def resolved(function: FunctionType, node: ast.expr) -> object:
    """What a name such as `np.linalg.solve` stands for now, or MISSING. No code is run."""
    code = function.__code__
    match node:
        case ast.Name(name) if name in code.co_freevars and function.__closure__:
            return contents(function.__closure__[code.co_freevars.index(name)])
        case ast.Name(name) if name not in (*code.co_varnames, *code.co_cellvars):
            return function.__globals__.get(name, vars(builtins).get(name, MISSING))
        case ast.Attribute(owner, name):
            if isinstance(module := resolved(function, owner), ModuleType):
                return getattr(module, name, MISSING)
    return MISSING


def is_foreign(callee: FunctionType, module: str | None) -> bool:
    """Whether it is of another, installed package than `module`, and so not the user's."""
    packages = {(each or "").partition(".")[0] for each in (callee.__module__, module)}
    return len(packages) > 1 and callee.__code__.co_filename.startswith(("<frozen", *_libraries()))


@functools.cache
def _libraries() -> tuple[str, ...]:
    folders = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return tuple(f"{folder}/" for folder in folders)


def obstacles(
    source: Source,
    root: ast.AST,
    *,
    surely: bool = False,
    meet: Callable[[ast.expr], None] = lambda _: None,
) -> Iterator[Blocker]:
    """Those under `root`, and in the user's functions that it calls. `meet` is told of each callee.

    To be found `surely`, one must not be in an arm, which a constant might rule out.
    """
    return _Scan(source, surely, meet, {source.function}).under(root)


class _Scan:
    def __init__(
        self, source: Source, surely: bool, meet: Callable[[ast.expr], None], seen: set[object]
    ) -> None:
        self._source, self._surely, self._meet, self._seen = source, surely, meet, seen

    @functools.cached_property
    def _queues(self) -> set[str]:
        """The lists that both gain and lose items, and so may keep their length."""
        calls = [node for node in ast.walk(self._source.tree) if isinstance(node, ast.Call)]
        pops = (each for each in calls if getattr(each.func, "attr", "") == "pop")
        return set(filter(None, map(changed_list, pops)))

    def under(self, root: ast.AST) -> Iterator[Blocker]:
        waiting = [root]
        while waiting:
            node = waiting.pop()
            if isinstance(node, _CONSTRUCTS):
                yield Blocker(self._source.place(node), unsupported(node).message)
            elif isinstance(node, ast.Call):
                yield from self._of_call(node)
            elif isinstance(value := getattr(node, "value", None), ast.GeneratorExp):
                yield Blocker(self._source.place(value), unsupported(value).message)
            waiting += reversed(self._parts(node))

    def _parts(self, node: ast.AST) -> list[ast.AST]:
        match node:
            case ast.Assert(test):
                return [test]
            case ast.Raise() | ast.JoinedStr():
                return []
            case ast.If(test) | ast.IfExp(test) | ast.BoolOp(_, [test, *_]) if self._surely:
                return [test]
        return [*ast.iter_child_nodes(node)]

    def _of_call(self, node: ast.Call) -> Iterator[Blocker]:
        self._meet(node.func)
        function, place = self._source.function, self._source.place(node)
        callee = resolved(function, node.func)
        callee = callee.py_func if isinstance(callee, Wrapper) else callee
        refusal = Blocker(place, f"calling `{ast.unparse(node.func)}` is not supported")
        if callee is function:
            yield Blocker(place, "recursion is not supported")
        elif callee is MISSING:
            yield from [refusal] * self._is_unknown_method(node.func)
        elif _needs_numbas_types(callee):
            yield from [refusal] * self._has_cpythons_types
        elif library.has(callee) or stand_in(callee) is not None:
            return
        elif _is_opaque(callee):
            yield refusal
        elif isinstance(callee, FunctionType) and is_foreign(callee, function.__module__):
            yield from [refusal] * any(self._inside(callee))
        elif isinstance(callee, FunctionType):
            yield from self._inside(callee)

    @property
    def _has_cpythons_types(self) -> bool:
        return not self._source.semantics.numba_types

    def _is_unknown_method(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Attribute):
            return False
        if node.attr in METHODS:
            return node.attr in ("sort", "argsort") and self._has_cpythons_types
        is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
        if isinstance(node.value, ast.Name) and node.value.id in self._queues:
            return False
        is_likely = not self._surely and node.attr in _OTHER_METHODS
        return not is_own and (is_likely or node.attr in CONTAINER_METHODS)

    def _inside(self, helper: FunctionType) -> Iterator[Blocker]:
        if helper not in self._seen:
            self._seen.add(helper)
            with suppress(SourceError):
                source = replace(read(helper), semantics=self._source.semantics)
                scan = _Scan(source, self._surely, lambda _: None, self._seen)
                for each in body_of(source.tree):
                    yield from scan.under(each)


def body_of(tree: ast.FunctionDef | ast.Lambda) -> list[ast.stmt]:
    if isinstance(tree, ast.Lambda):
        return [ast.copy_location(ast.Return(tree.body), tree.body)]
    return tree.body


def _needs_numbas_types(callee: object) -> bool:
    is_sort = any(callee is each for each in (np.sort, np.argsort, np.unique))
    return is_sort or id(callee) in COMPOSED or for_heap(callee) is not None


def _is_opaque(callee: object) -> bool:
    """Whether it has no Python source to inline, or is NumPy's."""
    if isinstance(callee, type):
        return not issubclass(callee, tuple)
    package = (getattr(callee, "__module__", None) or "").partition(".")[0]
    return isinstance(callee, BuiltinFunctionType | np.ufunc) or package in ("numpy", "random")
