"""A function with Numba's types that cannot be compiled whole goes back to Numba, if the program
has loaded that. CPython would be far slower than the code was before it moved."""

import ast
import os
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType

from loopwright.frontend.python.numba.options import Semantics
from loopwright.frontend.python.obstacles import resolved
from loopwright.frontend.python.source import read
from loopwright.ir.errors import Blocker, SourceError

_LOOPS = ast.For | ast.While
_REPEATING = _LOOPS | ast.ListComp | ast.GeneratorExp


def is_open(semantics: Semantics) -> bool:
    is_wanted = os.environ.get("LOOPWRIGHT_NUMBA") != "off"
    return semantics.numba_types and is_wanted and sys.modules.get("numba") is not None


def has_nests_to_gain(function: FunctionType, blockers: Sequence[Blocker]) -> bool:
    """Whether its innermost loops are sure to meet nothing that only CPython can handle."""
    try:
        source = read(function)
    except SourceError:
        return False
    plain = {source.place(each) for each in _plain_calls(function, source.tree)}
    return _holds_loops(source.tree) and all(each.place in plain for each in blockers)


def _holds_loops(node: ast.AST) -> bool:
    return any(isinstance(each, _LOOPS) and each is not node for each in ast.walk(node))


def _plain_calls(function: FunctionType, node: ast.AST) -> Iterator[ast.AST]:
    """Those outside innermost loops that print, or give numbers and arrays, and their parts.
    Random numbers are not among them: all functions must draw from the generator that one seeds."""
    if isinstance(node, _REPEATING) and not _holds_loops(node):
        return
    if isinstance(node, ast.Call):
        callee = resolved(function, node.func)
        if callee is print:
            yield from (each for each in ast.walk(node) if isinstance(each, ast.JoinedStr))
        if callee is print or getattr(callee, "__module__", None) in ("numpy", "numpy.linalg"):
            yield node
    for child in ast.iter_child_nodes(node):
        yield from _plain_calls(function, child)
