"""What the syntax tells of whether machine code is worth calling."""

import ast
import math
from collections.abc import Sequence
from types import FunctionType

from loopwright.auto.config import makes_versions
from loopwright.fallback.liveness import Names, read_names
from loopwright.frontend.python import library
from loopwright.frontend.python.library.registry import METHODS
from loopwright.frontend.python.obstacles import resolved
from loopwright.frontend.python.syntax import own_nodes

# CPython takes about four times as long for so many operations as a crossing does.
_ENOUGH_OPERATIONS = 400
_CALL_OF_NUMPY = 20
_COUNTED = ast.Subscript | ast.BinOp | ast.Compare | ast.AugAssign | ast.Call
# Their results have NumPy's very bits, and they gain by being fused with what is round them.
_EXACT_CALLS = frozenset(
    (
        *("abs", "absolute", "sqrt", "square", "where", "minimum", "maximum", "clip", "min", "max"),
        *("floor", "ceil", "sign", "roll", "astype"),
    )
)


def fewest_iterations(loop: ast.For | ast.While, function: FunctionType) -> int:
    """From how many on it pays to cross. It is 0 if a single one may be long."""
    if not makes_versions():
        return 0
    operations = _operations([*loop.body, *[getattr(loop, "test", ast.Pass())]], function)
    return math.ceil(_ENOUGH_OPERATIONS / (operations + 1))


def fewest_cells() -> int:
    """With fewer, NumPy's temporaries stay in the cache, and formulas would gain little."""
    return 2**14 if makes_versions() else 1


def constant_iterations(loop: ast.For | ast.While) -> float:
    """Infinite, unless they are spelt out."""
    match loop:
        case ast.For(iter=ast.Tuple(items) | ast.List(items)):
            return math.inf if any(isinstance(each, ast.Starred) for each in items) else len(items)
        case ast.For(iter=ast.Call(ast.Name("range"), bounds)):
            try:
                return len(range(*map(ast.literal_eval, bounds)))
            except (ValueError, TypeError, OverflowError):
                pass
    return math.inf


def _operations(nodes: Sequence[ast.AST], function: FunctionType) -> float:
    total, waiting = 0.0, [*nodes]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.For | ast.While):
            total += (constant_iterations(node) or 1) * (1 + _operations(node.body, function))
            continue
        if isinstance(node, ast.Call) and not is_library_call(node, function):
            return math.inf
        total += _CALL_OF_NUMPY if isinstance(node, ast.Slice) else isinstance(node, _COUNTED)
        waiting += ast.iter_child_nodes(node)
    return total


def is_library_call(node: ast.Call, function: FunctionType) -> bool:
    match node.func:
        case _ if library.has(resolved(function, node.func)):
            return True
        case ast.Attribute(owner, name) if name in METHODS:
            return not isinstance(owner, ast.Name) or owner.id != "self"
    return False


def is_formula(statement: ast.stmt, function: FunctionType) -> bool:
    """Whether it may be arithmetic on whole arrays that gives the same bits compiled or not.

    Nothing else is worth taking from NumPy outside a loop, and the choice may then go by the clock.
    """
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return False
    for node in ast.walk(statement):
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in _EXACT_CALLS:
                if not is_library_call(node, function):
                    return False
            case ast.BinOp(_, ast.Pow(), power) | ast.AugAssign(_, ast.Pow(), power):
                if not isinstance(power, ast.Constant) or power.value != 2:
                    return False
            case ast.Call() | ast.MatMult() | ast.Lambda() | ast.comprehension() | ast.List():
                return False
    return arithmetic([statement]) > 0 and bool(whole_operands([statement]))


def arithmetic(statements: Sequence[ast.stmt]) -> int:
    """How many operations they have outside subscripts. A single one leaves nothing to fuse."""
    indices = {id(each) for node in own_nodes(*statements) for each in _index_nodes(node)}
    operations = ast.BinOp | ast.AugAssign | ast.Call | ast.Compare
    return sum(isinstance(n, operations) and id(n) not in indices for n in own_nodes(*statements))


def _index_nodes(node: ast.AST) -> list[ast.AST]:
    return [*ast.walk(node.slice)] if isinstance(node, ast.Subscript) else []


def whole_operands(statements: Sequence[ast.stmt]) -> Names:
    """The variables of which more than single elements may be used."""
    found: set[str] = set()
    waiting: list[ast.AST] = [*statements]
    while waiting:
        match node := waiting.pop():
            case ast.Subscript(owner, index):
                waiting += [owner] * any(isinstance(each, ast.Slice) for each in ast.walk(index))
            case ast.Name():
                found.add(node.id)
            case ast.Attribute(_, "shape" | "size" | "ndim" | "dtype"):
                pass
            case _:
                waiting += ast.iter_child_nodes(node)
    return frozenset(found) & read_names(*statements)
