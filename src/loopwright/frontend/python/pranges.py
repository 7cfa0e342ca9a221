"""A loop over `prange`. It is one over `range`, with what may help it to get threads."""

import ast
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace

from loopwright.frontend.python import script
from loopwright.frontend.python.arrays import fill, within_bounds
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.code_builder import reordering
from loopwright.frontend.python.expressions import ExpressionTranslator
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.numba.objects import stand_in
from loopwright.frontend.python.obstacles import resolved
from loopwright.frontend.python.owners import with_owners
from loopwright.frontend.python.syntax import summed_names
from loopwright.frontend.python.values import Tensor, arrays_in, axes
from loopwright.ir.affine import TRUE
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    For,
    If,
    While,
    arrays_written,
    bodies,
    rewritten,
    subexpressions,
)
from loopwright.ir.expr import Access, Expr, Holds
from loopwright.ir.intrinsics.undefined import undefined


@contextmanager
def maybe_prange(evaluator: ExpressionTranslator, node: ast.For) -> Iterator[None]:
    """Round the translation of any `for`. Only the outermost `prange` counts, as in Numba."""
    b, frame, items = evaluator.b, evaluator.frame, node.iter
    callee = resolved(frame.source.function, items.func) if isinstance(items, ast.Call) else None
    if (stand_in(callee) or callee) is not script.prange or b.in_prange:
        yield
        return
    is_parallel = b.in_prange = frame.source.semantics.parallel
    existing = set(b.arrays)
    with b.collect() as code:
        try:
            yield
        finally:
            b.in_prange = False
    for number, item in enumerate(code):
        if isinstance(item, For) and item.place == b.place:
            own = b.arrays.keys() - existing - arrays_written(code[:number])
            loop = with_owners(b, item, evaluator.outside.passes)
            code[number] = replace(loop, body=_cleared(b, loop, own, is_parallel), axis="prange")
    if is_parallel:
        b.pranges[b.place] = None
    b.code += reordering(tuple(code), _totals(frame, node)) if is_parallel else code


def _cleared(b: Builder, loop: For, own: Set[str], is_parallel: bool) -> Code:
    """Its body, after a fill of those `own` arrays in which the data pick the cells.

    Else an iteration might seem to read what an earlier one left, and could have no private copy.
    It only says that they are new, and takes no time.
    """
    firsts: dict[str, bool] = {}
    for target, is_sure in _stores(b, loop.body, True):
        firsts.setdefault(target.array, is_sure and not target.lookups)
    unsure = {name for name, is_sure in firsts.items() if not is_sure}
    if is_parallel:
        # The checks that a sort then gets are worth it only for threads.
        cells = (part for part in subexpressions(loop.body) if isinstance(part, Access))
        unsure |= {each.array for each in cells if each.lookups} & firsts.keys()
    names = sorted(name for name in own & unsure if b.arrays[name].shape)
    with b.collect(b.scope.within(loop.iterations, loop.iterator)) as code, b.aside():
        for name in names:
            shape, dtype = b.arrays[name].extents, b.arrays[name].dtype
            whole = Tensor(shape, Access(name, dtype, axes(len(shape))), view=True)
            fill(b, whole, Tensor(shape, undefined(dtype)))

    def checked(part: Expr) -> Expr:
        """Only a check tells the prover that a subscript from data stays among the filled cells."""
        if not (isinstance(part, Access) and part.array in names):
            return part
        is_wanted = is_parallel or (part.lookups and part.check == TRUE)
        return within_bounds(b, part) if is_wanted else part

    return *code, *rewritten(loop.body, checked, {})


def _stores(b: Builder, code: Code, is_sure: bool) -> Iterator[tuple[Access, bool]]:
    for item in code:
        match item:
            case Assign(target):
                yield target, is_sure
            case If(test):
                by_data = not isinstance(test, Holds) or b.sizes.is_data(test.condition)
            case For():
                by_data = b.sizes.is_data(item.iterations)
            case _:
                by_data = isinstance(item, While | Block)
        for body in bodies(item):
            yield from _stores(b, body, is_sure and not by_data)


def _totals(frame: Frame, node: ast.For) -> set[str]:
    """The storage of the variables that the loop sums into, which may be whole arrays."""
    totals: set[str] = set()
    for name in summed_names(node) & frame.variables.keys():
        state = frame.variables[name].state
        totals |= arrays_in(state.element) if isinstance(state, Tensor) else set()
        totals.update(frame.cells(name).arrays)
    return totals
