"""Schedule scripts, which are parsed and never executed."""

import ast
import difflib
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from loopwright.ir.errors import NotApplicable, Place, ScheduleError, SourceError
from loopwright.schedule.log import StepCall, make_call
from loopwright.schedule.registry import STEPS, Value

VERSION = 1
MOST_LINES = 20_000
_MOST_NESTING = 8
_HEADER = re.compile(r"\s*#\s*loopwright script (\d{1,9})\b")


class ScriptError(SourceError, NotApplicable):
    """A script is malformed, or names a step or a result that does not exist."""


@dataclass(frozen=True)
class Line:
    """One step of a script."""

    text: str
    place: Place
    call: ast.Call
    target: ast.expr | None


def parse_script(text: str, file: str = "<script>") -> list[Line]:
    """Its steps. Any fault that can be seen without running them is raised here."""
    if not isinstance(text, str):
        raise ScriptError(f"a script is a string, not {type(text).__name__}")
    rows = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
    if len(rows) - (rows[-1] == "") > MOST_LINES:
        raise ScriptError(f"a script may have at most {MOST_LINES} lines", Place(file, MOST_LINES))
    if (header := _HEADER.match(rows[0])) and int(header[1]) > VERSION:
        message = f"this script is in format {header[1]}; this Loopwright reads up to {VERSION}"
        raise ScriptError(message, Place(file, 1, 1))
    source = "\n".join(row.lstrip() for row in rows)
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except SyntaxError as error:
        raise ScriptError(error.msg, Place(file, error.lineno or 1, error.offset or 1)) from None
    except (ValueError, RecursionError, MemoryError):
        raise ScriptError("this is not a script", Place(file, 1, 1)) from None
    lines = []
    for statement in statements:
        row = rows[statement.lineno - 1]
        place = Place(file, statement.lineno, len(row) - len(row.lstrip()) + 1)
        match statement:
            case ast.Expr(ast.Call(ast.Name(name)) as call):
                target = None
            case ast.Assign([target], ast.Call(ast.Name(name)) as call):
                pass
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner)))) | ast.Assign(
                _, ast.Call(ast.Attribute(ast.Name(owner)))
            ):
                raise ScriptError(f"expected a step: leave out `{owner}.`", place)
            case ast.Expr(ast.Attribute()):
                raise ScriptError("expected a step: give a script's text, not its file name", place)
            case _:
                raise ScriptError('expected a step, as in `io, ii = split("i", 32)`', place)
        if name not in STEPS:
            near = difflib.get_close_matches(name, STEPS, 1)
            hint = f"; did you mean {near[0]}?" if near else ""
            raise ScriptError(f"there is no step named {name}{hint}", place)
        spanned = rows[statement.lineno - 1 : statement.end_lineno]
        lines.append(Line(" ".join(part.strip() for part in spanned), place, call, target))
    return lines


def run_script(lines: list[Line], apply: Callable[[StepCall], Value]) -> Iterator[Line]:
    """Apply each line, and yield it once it is accepted."""
    results: dict[str, Value] = {}
    for line in lines:
        assert isinstance(line.call.func, ast.Name)
        try:
            args = [_value(arg, results, 0) for arg in line.call.args]
            keywords = {str(k.arg): _value(k.value, results, 0) for k in line.call.keywords}
            result = apply(make_call(line.call.func.id, args, keywords))
            if line.target is not None:
                _bind(line.target, result, results)
        except ScheduleError as error:
            if error.place is None or isinstance(error, ScriptError):
                error.place = line.place
            elif not line.place.file.startswith("<"):
                error.message += f"\nThe step is at {line.place}."
            raise
        yield line


def _value(node: ast.expr, results: dict[str, Value], nesting: int) -> Value:
    match node:
        case ast.Constant(str() | int() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
            return -value
        case ast.List(parts) | ast.Tuple(parts) if nesting < _MOST_NESTING:
            return tuple(_value(part, results, nesting + 1) for part in parts)
        case ast.Name(name) if name in results:
            return results[name]
        case ast.Name(name):
            raise ScriptError(f'no earlier step gave a result named {name}; did you mean "{name}"?')
    raise ScriptError("an argument is a string, an integer, None, a list or an earlier result")


def _bind(target: ast.expr, value: Value, results: dict[str, Value]) -> None:
    match target:
        case ast.Name(name):
            results[name] = value
        case ast.Tuple(parts) | ast.List(parts):
            count = len(value) if isinstance(value, tuple) else int(value is not None)
            if not isinstance(value, tuple) or count != len(parts):
                raise ScriptError(f"the step gives {count} result(s) here, not {len(parts)}")
            for part, each in zip(parts, value, strict=True):
                _bind(part, each, results)
        case _:
            raise ScriptError("results go into plain names")
