"""Running totals that NumPy 2 keeps in a narrow integer, where Numba would widen them."""

import ast

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.values import Either, Scalar, Value, leaves

_GROWING = ast.Add, ast.Sub, ast.Mult


def note_total(b: Builder, name: str, value: Value) -> None:
    """`value` is being assigned to the variable, by the statement that `b` is at."""
    if b.scope.iterators and _accumulates(b.node, name):
        note_if_narrow(b, f"`{name}`", value)


def note_if_narrow(b: Builder, subject: str, total: Value) -> None:
    cases = leaves(total) if isinstance(total, Scalar | Either) else ()
    narrow = [case.dtype for case in cases if case.dtype.is_integer and case.dtype.bits < 64]
    if narrow and not b.source.semantics.numba_types:
        b.narrow_totals[b.place] = (
            f"{subject} is kept as {narrow[0].numpy} and may wrap, as it does in CPython; start it "
            f"as `np.int64(0)`, or use `lw.njit`, which widens it as Numba does"
        )


def _accumulates(statement: ast.AST, name: str) -> bool:
    """Whether it combines the variable with more than a constant, as a counter does."""
    match statement:
        case ast.AugAssign(_, op, term) if isinstance(op, _GROWING):
            return not isinstance(term, ast.Constant)
        case ast.Assign(_, ast.BinOp() as value):
            terms = _terms(value)
            own = [each for each in terms if isinstance(each, ast.Name) and each.id == name]
            return bool(own) and sum(not isinstance(each, ast.Constant) for each in terms) > 1
    return False


def _terms(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, _GROWING):
        return _terms(node.left) + _terms(node.right)
    return [node]
