"""The steps by name. Scripts, the log, the reference page and the fuzzer all read this table."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from loopwright.ir.program import Program
from loopwright.schedule.draft import Draft

# What a script can spell: the arguments and results of steps.
Value: TypeAlias = str | int | tuple["Value", ...] | None


@dataclass(frozen=True)
class Proposal:
    """A program for the checker, and what the step returns if it is accepted.

    If it is refused, `otherwise` is tried in its place. With an `obstacle`, an order that the
    checker refuses was the step's own idea, and the step is reported as not applicable.

    Once it is accepted, each of `afterwards` may tidy up. They are checked like any step, and one
    that is refused is left out.
    """

    program: Program
    result: Value = None
    otherwise: "Proposal | None" = None
    obstacle: str | None = None
    afterwards: "tuple[Callable[[Draft], Proposal], ...]" = ()

    def or_else(self, last: "Proposal") -> "Proposal":
        return replace(self, otherwise=self.otherwise.or_else(last) if self.otherwise else last)


@dataclass(frozen=True)
class Step:
    """`function` takes a `Draft` and then the step's arguments, whose annotations are enforced.

    A `search` is made of other steps: it takes the `Schedule` itself, and logs what it found.
    """

    function: Callable[..., Any]
    signature: inspect.Signature
    search: bool


STEPS: dict[str, Step] = {}

_F = TypeVar("_F", bound=Callable[..., Any])


def _register(function: _F, search: bool) -> _F:
    signature = inspect.signature(function)
    signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    STEPS[function.__name__] = Step(function, signature, search)
    return function


def step(function: _F) -> _F:
    return _register(function, search=False)


def search(function: _F) -> _F:
    return _register(function, search=True)
