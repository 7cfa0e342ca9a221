"""Several schedules of one kernel, of which each call picks one by its sizes."""

import ast
from collections.abc import Mapping
from typing import TYPE_CHECKING

from loopwright.ir.affine import Affine
from loopwright.ir.choice import Amount, Comparison, SizeTest, When
from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Program
from loopwright.schedule.formula import evaluate, one_formula, size_names
from loopwright.schedule.log import make_call
from loopwright.schedule.registry import search

if TYPE_CHECKING:
    from loopwright.schedule.schedule import Schedule

_MOST_VERSIONS = 8
_LARGEST_LIMIT = 2**62
_COMPARISONS: dict[type[ast.cmpop], Comparison] = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Eq: "==",
    ast.GtE: ">=",
    ast.Gt: ">",
}


@search
def version(schedule: "Schedule", when: str) -> None:
    """Keep the steps so far for calls whose sizes meet a test, and start again from the source.

    Each version is proved for all sizes, so the test needs no proof.
    """
    if len(schedule._program.versions) >= _MOST_VERSIONS:
        raise NotApplicable(f"version: a schedule has at most {_MOST_VERSIONS} of them")
    schedule._start_again(_parsed(when, schedule._program), make_call("version", (when,), {}))


def _parsed(text: str, program: Program) -> When:
    names, formula = size_names(program), one_formula("when", text)
    if isinstance(formula, ast.Constant) and formula.value is True:
        return When(((),), "True")
    cases = (_operands(case, ast.And) for case in _operands(formula, ast.Or))
    return When(tuple(tuple(_test(each, names) for each in case) for case in cases), text)


def _operands(node: ast.expr, op: type[ast.AST]) -> list[ast.expr]:
    match node:
        case ast.BoolOp(found, parts) if isinstance(found, op):
            return parts
        case ast.BinOp(left, found, right) if isinstance(found, op):
            return [*_operands(left, op), right]
    return [node]


def _test(node: ast.expr, names: Mapping[str, Affine]) -> SizeTest:
    match node:
        case ast.Compare(left, [op], [ast.Constant(int(limit))]) if type(op) in _COMPARISONS:
            if limit <= _LARGEST_LIMIT:
                return SizeTest(_amount(left, names), _COMPARISONS[type(op)], int(limit))
    example = '"n * m < 4000 or m < 8"'
    raise NotApplicable(f"version: `when` compares sizes with whole numbers, as in {example}")


def _amount(node: ast.expr, names: Mapping[str, Affine]) -> Amount:
    products = (_operands(term, ast.Mult) for term in _operands(node, ast.Add))
    return tuple(tuple(evaluate(factor, names) for factor in each) for each in products)
