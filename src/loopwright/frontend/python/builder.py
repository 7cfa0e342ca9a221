"""What the code under construction needs of its sizes, and which of its integers are affine."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection

from loopwright.frontend.python.assumptions import Reach
from loopwright.frontend.python.code_builder import CodeBuilder
from loopwright.frontend.python.findings import Findings
from loopwright.frontend.python.origins import Origins
from loopwright.frontend.python.scalars import convert, limits, wrapped
from loopwright.frontend.python.source import Source
from loopwright.frontend.python.values import (
    Either,
    Scalar,
    Value,
    as_number,
    describe,
    leaves,
)
from loopwright.ir.affine import (
    TRUE,
    Affine,
    Condition,
    conjuncts,
    maximum,
)
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Const, Expr, Holds, arrays_read, names_in
from loopwright.ir.types import DType, bool_, i64, u64

_WRAPS = "{} overflows 32 bits"


class NotAffine(SourceError):
    """An integer must be affine and is not. It would be a constant if the `names` were."""

    def __init__(self, message: str, names: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.names = names


class Builder(CodeBuilder):
    def __init__(
        self,
        source: Source,
        findings: Findings,
        identifiers: Collection[str],
        example: dict[str, int] | None,
    ) -> None:
        super().__init__(source, findings, identifiers, example)
        self.origins = Origins(self)
        # Translates a call of a function of the library that is written in Python.
        self.inlined: Callable[..., Value]
        # The bound on lengths that only the data decide. A call that needs more is made again.
        self.room: Callable[[], Affine]
        # For a bound of a slice, the first length that it was cut off at.
        self.sliced: dict[Expr, Affine] = {}
        # What subscripts need in each guarded scope, and where they stand. Equal scopes may lie
        # under different tests, so the key is the identity of a scope, which the value keeps alive.
        self._bounds: dict[int, tuple[Reach, dict[Condition, tuple[ast.AST, Source]]]] = {}

    @property
    def has_room(self) -> bool:
        """Whether a length may be left to the `room`."""
        is_jitted = self.assumptions.example is not None and not self.is_fragment
        return is_jitted and self.source.semantics.numba_types

    def give_up_if(self, test: Expr, error: type[Exception], problem: str) -> None:
        with self.only_if(test):
            self.fail(error, problem)
            self.exit(self.whole)

    def holds(self, claim: Condition) -> bool:
        return self.assumptions.holds(claim, self.scope)

    def assume(self, claim: Condition) -> bool:
        return self.assumptions.assume(claim, self.scope)

    def decide(self, claim: Condition) -> bool | None:
        return self.assumptions.decide(claim, self.scope)

    def require(
        self,
        claim: Condition,
        error: type[Exception],
        problem: str,
        scope: Reach | None = None,
    ) -> None:
        """Have a call end in `error` if `claim` would fail here: before it starts, if that is sure.

        If the data decide whether this code runs, one for an example serves only the calls in
        which `claim` holds, and one for any sizes leaves the others to CPython. Where neither will
        do, it is tested here.
        """
        scope = scope or self.scope
        if claim == TRUE or self.assumptions.holds(claim, scope):
            return
        if error is not Unfit and (not scope.certain or self.is_dynamic(claim)):
            if self.assumptions.assume(claim, scope, simply=False):
                return
            if self.is_dynamic(claim) or self.assumptions.example is not None:
                with self.only_if(Holds(~claim)):
                    self.fail(error, problem)
                return
            error = Unfit
        message = problem.replace("{}", self.subject, 1)
        self.assumptions.require(claim, scope, error, message, self.place)

    def require_of(
        self, number: Value, low: int, high: int, error: type[Exception], problem: str
    ) -> None:
        """Have a call refused if an integer that the sizes decide would be outside these limits.

        Where only the source can tell whether it raises, the call is left to that: the data may
        keep this code from running, and Python's integers have more than 64 bits.
        """
        if not isinstance(number, Scalar) or number.dtype.kind != "int":
            return
        found = self.sizes.affine(wrapped(number, i64), from_data=True)
        value, unwrapped = found or (None, None)
        if value is None or unwrapped != TRUE:
            return
        # Under a test, the iterations in which it is out of range may be those that do not run.
        if self.scope.guarded and not value.names.isdisjoint(self.scope.iterators):
            return
        least, most = limits(i64)
        claim = (value >= low if low > least else TRUE) & (value <= high if high < most else TRUE)
        uncertain = self.scope.guarded or self.sizes.may_have_wrapped(value)
        self.require(claim, Unfit if uncertain and not self.is_dynamic(value) else error, problem)

    def require_fit(self, number: Value, dtype: DType) -> None:
        """NumPy raises rather than wrap one of Python's integers. `convert` sees to constants."""
        is_variable = (
            isinstance(number, Scalar) and number.adapts and not isinstance(number.expr, Const)
        )
        if is_variable and dtype.is_integer and dtype != i64:
            problem = f"an integer in {{}} does not fit in {dtype}"
            self.require_of(number, *limits(dtype), OverflowError, problem)

    def require_inside(self, claim: Condition, scope: Reach) -> None:
        """A subscript needs `claim`. Where the data decide if it runs, it may need a check too."""
        problem = "{} is out of bounds"
        if scope.guarded:
            _, claims = self._bounds.setdefault(id(scope), (scope, {}))
            claims.update(dict.fromkeys(conjuncts(claim), (self.node, self.source)))
        elif scope.certain and not self.is_dynamic(claim):
            self.require(claim, IndexError, problem, scope)
        elif self.assumptions.example is None and not self.is_dynamic(claim, scope):
            self.require(claim, Unfit, problem, scope)

    def require_shared(self, then: Reach, otherwise: Reach) -> None:
        """What the subscripts in both arms of a branch need is needed whatever the data."""
        first, second = (self._bounds.pop(id(arm), (arm, {}))[1] for arm in (then, otherwise))
        for claim, origin in first.items():
            if claim in second:
                with self.at(*origin):
                    self.require_inside(claim, self.scope)

    def length(self, length: Affine) -> Affine:
        """What `len` gives for a dimension."""
        return length if self.assume(length >= 0) else maximum(length, 0)

    def affine(self, value: Value, *, from_data: bool = False) -> Affine | None:
        """`value` as an affine function, if it is an integer and is one."""
        if not isinstance(value, Scalar | Either):
            return None
        if any(case.dtype.is_inexact for case in leaves(value)):
            return None
        found = self.sizes.affine(convert(value, i64), from_data=from_data)
        if found is None:
            return None
        function, unwrapped = found
        if self.scope.skippable or self.is_dynamic(unwrapped):
            return function if self.assume(unwrapped) else None
        self.require(unwrapped, Unfit if self.scope.guarded else OverflowError, _WRAPS)
        return function

    def position(self, value: Value) -> Affine | None:
        """Likewise for a bound or a shift, where a large uint64 must not pass for a negative."""
        found = self.affine(value, from_data=True)
        is_wide = isinstance(value, Scalar | Either) and any(c.dtype == u64 for c in leaves(value))
        if found is not None and is_wide and not self.is_dynamic(found):
            self.require(found >= 0, Unfit, "an integer in {} does not fit in int64")
        return found

    def bound(self, value: Value, role: str, stem: str) -> Affine:
        """`value` where an integer from data will do too."""
        if (found := self.position(value)) is not None:
            return found
        return self.let(stem, as_integer(value, role))

    def size(self, value: Value, role: str) -> Affine:
        """`value` where only an affine function will do."""
        if (found := self.affine(value, from_data=True)) is not None:
            return found
        known = self.sizes.known(as_integer(value, role))
        raise NotAffine(
            f"{role} in {self.subject} depends on data, or is not an affine function of "
            "iterators and sizes",
            frozenset() if known is None or arrays_read(known) else names_in(known),
        )

    def constant(self, value: Value, role: str) -> int:
        if (found := self.assumptions.pin(self.size(value, role))) is None:
            raise SourceError(f"{role} in {self.subject} must be a constant")
        return found


def as_integer(value: Value, role: str) -> Expr:
    types = [case.dtype for case in leaves(value)] if isinstance(value, Scalar | Either) else []
    if not types or not all(dtype.is_integer or dtype == bool_ for dtype in types):
        raise SourceError(f"{role} must be an integer, not {describe(value)}")
    return convert(as_number(value), i64)
