"""A loop over `prange`. It is one over `range`, with what may help it to get threads."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from loopwright.frontend.python import script
from loopwright.frontend.python.code_builder import reordering
from loopwright.frontend.python.expressions import ExpressionTranslator
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.numba.objects import stand_in
from loopwright.frontend.python.obstacles import resolved
from loopwright.frontend.python.owners import with_owners
from loopwright.frontend.python.syntax import summed_names
from loopwright.frontend.python.values import Tensor, arrays_in
from loopwright.ir.code import For


@contextmanager
def maybe_prange(evaluator: ExpressionTranslator, node: ast.For) -> Iterator[None]:
    """Round the translation of any `for`. Only the outermost `prange` counts, as in Numba."""
    b, frame = evaluator.b, evaluator.frame
    function, items = frame.source.function, node.iter
    callee = resolved(function, items.func) if isinstance(items, ast.Call) else None
    if (stand_in(callee) or callee) is not script.prange or b.in_prange:
        yield
        return
    is_parallel = b.in_prange = frame.source.semantics.parallel
    with b.collect() as code:
        try:
            yield
        finally:
            b.in_prange = False
    for number, item in enumerate(code):
        if isinstance(item, For) and item.place == b.place:
            code[number] = with_owners(b, item, evaluator.outside.passes)
    if is_parallel:
        b.pranges[b.place] = None
    b.code += reordering(tuple(code), _totals(frame, node)) if is_parallel else code


def _totals(frame: Frame, node: ast.For) -> set[str]:
    """The storage of the variables that the loop sums into, which may be whole arrays."""
    totals: set[str] = set()
    for name in summed_names(node) & frame.variables.keys():
        state = frame.variables[name].state
        totals |= arrays_in(state.element) if isinstance(state, Tensor) else set()
        totals.update(frame.cells(name).arrays)
    return totals
