"""A function's syntax tree, and the places in it."""

import ast
import dis
import inspect
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType, FunctionType

from loopwright.frontend.python.numba.options import CPYTHON, Semantics
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.process import deep

LONGEST_FILE = 10_000_000
_REMEMBERED_FILES = 256

# Files, by name and lines, that came from other processes with their functions. The latest is last.
_RECEIVED: dict[tuple[str, tuple[str, ...]], None] = {}


@dataclass(frozen=True, eq=False)
class Source:
    function: FunctionType
    tree: ast.FunctionDef | ast.Lambda
    lines: tuple[str, ...]
    file: str
    semantics: Semantics = CPYTHON
    # If the statements are a fragment of a function, the variables that the rest of it needs.
    outputs: tuple[str, ...] | None = None

    def place(self, node: ast.AST) -> Place:
        line, offset = getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
        # The parser counts bytes, and people count characters.
        return Place(self.file, line, len(self.lines[line - 1].encode()[:offset].decode()) + 1)


def read(function: FunctionType) -> Source:
    """A fragment has no text of its own, and brings its source along."""
    if isinstance(given := vars(function).get("__source__"), Source):
        return replace(given, function=function)
    code = function.__code__
    return Source(function, *_definition(code, code.co_filename))


def receive(file: str, lines: tuple[str, ...]) -> None:
    """Look in these lines for functions that have no source here. A pickle loses their file."""
    _RECEIVED.pop((file, lines), None)
    _RECEIVED[file, lines] = None
    for oldest in list(_RECEIVED)[:-_REMEMBERED_FILES]:
        _RECEIVED.pop(oldest, None)


@lru_cache(256)
@deep
def _definition(
    code: CodeType, file: str
) -> tuple[ast.FunctionDef | ast.Lambda, tuple[str, ...], str]:
    """The text that `code` was compiled from. Equal code in another file is not the same."""
    place = Place(file, code.co_firstlineno, 1)
    try:
        files = [(file, tuple(inspect.findsource(code)[0]))]
        problem = f"the file has changed since `{code.co_name}` was defined; reload it"
    except OSError:
        files = list(_RECEIVED)[::-1]
        problem = (
            f"the source of `{code.co_name}` is not available; define it in a file or notebook"
        )
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise SourceError("`async def` is not supported", place)
    for name, lines in files:
        if sum(map(len, lines)) > LONGEST_FILE:
            raise SourceError(f"the file has more than {LONGEST_FILE} characters", place)
        for tree, made in _functions("".join(lines)).get((code.co_name, code.co_firstlineno), ()):
            if _operations(made, tree) == _operations(code, tree):
                return tree, lines, name
    raise SourceError(problem, place)


_Functions = dict[tuple[str, int], list[tuple[ast.FunctionDef | ast.Lambda, CodeType]]]


@lru_cache(8)
def _functions(text: str) -> _Functions:
    """The definitions in a file with their code, by name and first line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            module = compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        return {}
    codes: dict[tuple[str, int], list[CodeType]] = {}
    for code in nested_code(module):
        codes.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    found: _Functions = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            key = node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])
        elif isinstance(node, ast.Lambda):
            key = "<lambda>", node.lineno
        else:
            continue
        pairs = ((node, code) for code in codes.get(key, ()) if _is_code_of(code, node))
        found.setdefault(key, []).extend(pairs)
    return found


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _is_code_of(code: CodeType, node: ast.FunctionDef | ast.Lambda) -> bool:
    """Several lambdas may share a line, so their columns decide."""
    if isinstance(node, ast.FunctionDef):
        return True
    body = node.body.lineno, node.body.end_lineno, node.body.col_offset, node.body.end_col_offset
    return body in code.co_positions()


def _operations(code: CodeType, tree: ast.AST) -> set[object]:
    """What `code` does and where, apart from what depends on how its module was compiled.

    Test runners rewrite assertions, and a notebook compiles each statement alone, which changes
    how an attribute of a module is called.
    """
    asserted = {
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.Assert)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }
    operations: set[object] = {code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for step in dis.get_instructions(code):
        if step.positions is None or step.positions.lineno in asserted:
            continue
        where = step.positions.lineno, step.positions.col_offset
        if isinstance(step.argval, CodeType):
            operations |= _operations(step.argval, tree)
        elif step.opname.startswith(("LOAD_", "STORE_")):
            operations.add((step.opname.partition("_")[0], repr(step.argval), where))
        elif step.opname.startswith(("BINARY_", "UNARY_")) or step.opname.endswith("_OP"):
            operations.add((step.opname, step.argrepr or step.arg, where))
        elif "_IF_" in step.opname:
            operations.add((step.opname.partition("_IF_")[2], where))
    return operations
