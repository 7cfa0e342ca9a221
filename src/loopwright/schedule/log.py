"""Calls of steps, and the log of those that were accepted."""

from __future__ import annotations

import inspect
import json
import operator
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec

from loopwright.ir.errors import NotApplicable
from loopwright.ir.frozen import frozen
from loopwright.schedule.registry import STEPS, Proposal, Value

_LARGEST_NUMBER = 2**31
_P = ParamSpec("_P")


@frozen
class StepCall:
    """A step with its arguments, in one canonical spelling."""

    step: str
    args: tuple[Value, ...] = ()
    keywords: tuple[tuple[str, Value], ...] = ()

    @property
    def function(self) -> Callable[..., Any]:
        return STEPS[self.step].function

    @property
    def values(self) -> tuple[Value, ...]:
        return (*self.args, *(value for _, value in self.keywords))

    def __str__(self) -> str:
        named = (f"{name}={_spelled(value)}" for name, value in self.keywords)
        return f"{self.step}({', '.join((*map(_spelled, self.args), *named))})"


def strings_in(values: Iterable[Value]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, tuple):
            yield from strings_in(value)


def call_of(
    step: Callable[Concatenate[Any, _P], Proposal], *args: _P.args, **keywords: _P.kwargs
) -> StepCall:
    """The call of a step's function, as a value. The type checker sees to the arguments."""
    return make_call(step.__name__, args, keywords)


def make_call(step: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> StepCall:
    """Check arguments against the step's signature. Those at their defaults are left out."""
    signature = STEPS[step].signature
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        raise NotApplicable(f"{step}({', '.join(signature.parameters)}): {error}") from None
    positional: list[Value] = []
    named: list[tuple[str, Value]] = []
    skipped = False
    for name, parameter in signature.parameters.items():
        if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
            positional += (
                _checked(step, name, v, parameter.annotation) for v in given.get(name, ())
            )
            continue
        value = _checked(step, name, given.get(name, parameter.default), parameter.annotation)
        if value == parameter.default:
            skipped = True
        elif skipped or parameter.kind is inspect.Parameter.KEYWORD_ONLY:
            named.append((name, value))
        else:
            positional.append(value)
    return StepCall(step, tuple(positional), tuple(named))


def _checked(step: str, name: str, value: Any, annotation: Any) -> Value:
    for kind in (
        typing.get_args(annotation) if isinstance(annotation, types.UnionType) else [annotation]
    ):
        if kind is type(None) and value is None:
            return None
        if kind is str and isinstance(value, str):
            if not all(each.isprintable() or each in "\t\r\n" for each in value):
                raise NotApplicable(f"{step}: `{name}` has an unprintable character: {value!a:.60}")
            return str(value)
        if kind is int and (number := _whole(value)) is not None:
            if abs(number) >= _LARGEST_NUMBER:
                raise NotApplicable(f"{step}: `{name}` must be smaller than 2**31")
            return number
        if typing.get_origin(kind) is tuple and isinstance(value, list | tuple):
            return tuple(_checked(step, name, each, typing.get_args(kind)[0]) for each in value)
    raise NotApplicable(f"{step}: `{name}` takes {_described(annotation)}, not {value!r:.60}")


def _whole(value: Any) -> int | None:
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None


def _described(annotation: Any) -> str:
    if isinstance(annotation, types.UnionType):
        return " or ".join(map(_described, typing.get_args(annotation)))
    return {str: "a string", int: "an integer", type(None): "None"}.get(annotation, "a list")


def _spelled(value: Value) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)


class Log:
    """The steps of a schedule, in order. `str(log)` is a script that replays them.

    Logs are values. One that extends another shares it, so forks cost nothing.
    """

    __slots__ = ("_earlier", "_hash", "_last", "_length")

    def __init__(self, earlier: Log | None = None, last: StepCall | None = None) -> None:
        self._earlier, self._last = earlier, last
        self._length: int = 0 if earlier is None else len(earlier) + 1
        self._hash = hash((earlier, last))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[StepCall]:
        calls, log = [], self
        while log._earlier is not None and log._last is not None:
            calls.append(log._last)
            log = log._earlier
        return reversed(calls)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Log) and self._hash == other._hash and list(self) == list(other)

    def __reduce__(self) -> tuple[object, ...]:
        return _log_of, (tuple(self),)

    def __str__(self) -> str:
        return "".join(f"{call}\n" for call in self)

    def __repr__(self) -> str:
        return f"<log: {'; '.join(map(str, self)) or 'no steps'}>"


def _log_of(calls: tuple[StepCall, ...]) -> Log:
    log = Log()
    for call in calls:
        log = Log(log, call)
    return log
