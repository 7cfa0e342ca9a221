"""A Python function becomes a program, by interpreting its syntax tree on symbolic values."""

import ast
import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

from loopwright.frontend.cases import FAIR_WORK, within_budget
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.calls import Inliner
from loopwright.frontend.python.captures import Captures, Path
from loopwright.frontend.python.finders import CaptureFinder
from loopwright.frontend.python.findings import Findings
from loopwright.frontend.python.finish import finish
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.kinds import Kind
from loopwright.frontend.python.numba.division import raise_if_divided_by_zero
from loopwright.frontend.python.numba.options import CPYTHON, Semantics
from loopwright.frontend.python.obstacles import body_of
from loopwright.frontend.python.outside import Environment, Tailoring
from loopwright.frontend.python.records import unpacked
from loopwright.frontend.python.returns import ResultBuilder
from loopwright.frontend.python.source import Source, read
from loopwright.frontend.python.survey import BlockerSurvey
from loopwright.frontend.python.syntax import function_body
from loopwright.frontend.python.values import Static, Tensor, Value
from loopwright.frontend.python.windows import Overlaps
from loopwright.ir.errors import Blocker, LoopwrightError, Place, SourceError, UnprovenSchedule
from loopwright.ir.expr import Call, Const, Expr, walk
from loopwright.ir.process import deep
from loopwright.ir.program import Extent, Program
from loopwright.ir.returned import Packing
from loopwright.ir.types import ArrayType, FpMode, i64
from loopwright.poly.budget import per_question

# Each costs a translation, to see whether it can be a parameter though some other cannot.
_MOST_FLOATS_TRIED = 16
# A captured integer is compiled in until it has had more values than this.
_MOST_VALUES = 3
_SLIPS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Translation:
    """It holds no argument, and nothing that the function captured."""

    program: Program
    # Gives the values at `paths`, if the translation suits what the function now captures.
    # Unless arguments overlap, they are the program's arguments.
    find: CaptureFinder
    paths: tuple[Path, ...]
    # How many of them are the function's own arguments. What it captures comes after those.
    given: int
    # For each parameter, one of the `paths`, or a key of the `Overlaps`.
    sources: tuple[Hashable, ...]
    # The captured floats, whether they are parameters or not.
    floats: tuple[Path, ...]
    # The captured integers that are compiled in.
    integers: Mapping[Path, int]
    # The sizes whose values in the example it may rely on.
    foreseen: frozenset[str]
    # For each returned value, the path of the argument that it is, if any.
    echoes: tuple[Path, ...]
    # How `lw.jit` makes what it returns of the program's results.
    packing: Packing
    # The loops that are meant to get threads, and the running totals that may wrap.
    pranges: tuple[Place, ...]
    narrow_totals: tuple[tuple[Place, str], ...]
    # If only the data bound some lengths, this has the most that they can be in the next call.
    room: list[int]


@dataclass(frozen=True)
class Refusal:
    """Why calls like an example cannot be translated."""

    blockers: tuple[Blocker, ...]
    # Gives None once the function captures something else.
    find: CaptureFinder


@deep
def translate(
    function: FunctionType,
    kinds: Mapping[str, Kind],
    example: Mapping[str, Any] | None = None,
    fp: FpMode = "strict",
    tailoring: Tailoring | None = None,
    *,
    accurate: bool = True,
    semantics: Semantics = CPYTHON,
) -> Translation:
    """With the arguments of an `example`, the program need only serve calls that are like it.

    If that call is bound to fail, its error is raised here.
    """
    source = replace(read(function), semantics=semantics)
    begin = partial(
        _Pass, source, kinds=kinds, example=example, fp=fp, tailoring=tailoring, accurate=accurate
    )
    try:
        return within_budget(lambda: _settled(begin))
    except UnprovenSchedule as error:
        message = f"the code is too intricate: {error.message}"
    except RecursionError:
        message = "the code is nested too deeply"
    raise SourceError(message, source.place(source.tree))


def _settled(begin: Callable[[Findings], "_Pass"]) -> Translation:
    """Passes over the code, until one finds nothing that the one before did not know."""
    findings = Findings()
    while True:
        findings.begin_pass()
        attempt = begin(findings)
        try:
            attempt.run()
        except SourceError:
            if not findings.outdated:
                attempt.refuse_example()
                raise
        else:
            if not findings.outdated:
                attempt.refuse_example()
                translation = attempt.translation()
                # Only the finished code shows which subscripts it leaves unchecked.
                if not findings.outdated:
                    return translation


@deep
def surveyed(
    function: FunctionType,
    kinds: Mapping[str, Kind],
    example: Mapping[str, Any] | None,
    known: Sequence[Blocker],
    semantics: Semantics = CPYTHON,
) -> Refusal:
    """What is `known` to stand in the way of a translation, and all else that does."""
    source = replace(read(function), semantics=semantics)
    survey, findings = BlockerSurvey(source), Findings()
    tailoring = None if example is None else Tailoring()
    while True:
        findings.begin_pass()
        attempt = _Pass(source, findings, kinds, example, "strict", tailoring, False)
        attempt.survey(survey)
        if not findings.outdated:
            break
    found = {each.place: each for each in (*survey.blockers, *known)}
    in_order = sorted(found.values(), key=lambda each: _order(each.place, source.file))
    return Refusal(tuple(in_order), attempt.finder())


def _order(place: Place | None, file: str) -> tuple[object, ...]:
    return () if place is None else (place.file != file, place.file, place.line, place.column)


def tailored(
    function: FunctionType,
    kinds: Mapping[str, Kind],
    example: Mapping[str, Any],
    fp: FpMode,
    sharing: Overlaps,
    earlier: Sequence[Translation],
    semantics: Semantics = CPYTHON,
) -> Translation:
    """A translation whose parameters include the captured floats, and the integers that keep
    changing from one of the `earlier` translations to the next."""
    attempt = partial(translate, function, kinds, example, fp, semantics=semantics)
    best, tailoring = _with_floats(attempt, sharing)
    changing = {
        path
        for path, value in best.integers.items()
        if len({value, *(each.integers.get(path, value) for each in earlier)}) > _MOST_VALUES
    }
    if changing:
        with contextlib.suppress(Exception):
            general = attempt(replace(tailoring, integers=changing))
            if _growing(general.program) <= _growing(best.program):
                return general
    return best


def _with_floats(
    attempt: Callable[[Tailoring], Translation], sharing: Overlaps
) -> tuple[Translation, Tailoring]:
    """Floats are parameters, but for those whose values the translation needs.

    It needs one that rules out an arm which cannot run, say, or that an `assert` tests.
    """
    # The source's own `raise` may have any type.
    with contextlib.suppress(Exception):
        return attempt(every := Tailoring(None, sharing)), every
    best, passed = attempt(Tailoring((), sharing)), set[Path]()
    for path in best.floats[:_MOST_FLOATS_TRIED]:
        with contextlib.suppress(Exception):
            best = attempt(Tailoring(passed | {path}, sharing))
            passed.add(path)
    return best, Tailoring(passed, sharing)


def _growing(program: Program) -> int:
    """How many operations may pass 64 bits. On constants they are exact, and leave no trace."""
    sizes = (size.value for size in program.sizes if not isinstance(size.value, Extent))
    code = (part for each in program.statements for part in (each.target, each.value, each.guard))
    return sum(
        isinstance(part, Call)
        and part.dtype == i64
        and part.op in ("mul", "square", "pow", "shl")
        and not (part.op == "mul" and any(map(_is_small, part.args)))
        for expr in filter(None, (*sizes, *code))
        for part in walk(expr)
    )


def _is_small(factor: Expr) -> bool:
    return isinstance(factor, Const) and abs(factor.value) <= 2**10


class _Pass:
    def __init__(
        self,
        source: Source,
        findings: Findings,
        kinds: Mapping[str, Kind],
        example: Mapping[str, Any] | None,
        fp: FpMode,
        tailoring: Tailoring | None,
        accurate: bool,
    ) -> None:
        identifiers = {node.id for node in ast.walk(source.tree) if isinstance(node, ast.Name)}
        self._b = Builder(source, findings, {*identifiers, *kinds}, None if example is None else {})
        self._b.fp, self._b.accurate = fp, accurate
        known = {name: kind.value for name, kind in kinds.items() if isinstance(kind, Static)}
        args = [known.get(name, (example or {}).get(name)) for name in kinds]
        self._outside = Environment(self._b, Captures(source.function, args), tailoring)
        self._source, self._kinds, self._tailored = source, kinds, tailoring is not None

    def survey(self, survey: BlockerSurvey) -> None:
        survey.begin_pass(self._outside)
        source = self._source
        try:
            with per_question(FAIR_WORK):
                self.run(survey)
        except SourceError as error:
            if survey.has_begun or not function_body(source.tree)[0]:
                survey.note(error, ast.Expr(function_body(source.tree)[1]))
                return
        # With statements left out, the rest may not add up. The refusal stands anyway.
        except (LoopwrightError, *_SLIPS):
            pass
        else:
            return
        for statement in body_of(source.tree):
            survey.note(None, statement)

    def finder(self) -> CaptureFinder:
        return self._outside.captures.finder([])

    def run(self, survey: BlockerSurvey | None = None) -> None:
        b, inliner = self._b, Inliner(self._outside, survey)
        self._outside.captures.definition(self._source.function)
        with b.at(self._source.tree):
            # Where two sizes must be equal the later gives way, so those with names come first.
            order = sorted(self._kinds, key=lambda name: isinstance(self._kinds[name], ArrayType))
            arguments = {name: self._argument(name) for name in order}
        try:
            self._result = inliner.run(Frame(b, self._source), arguments)
        finally:
            if inliner.postponed:
                raise inliner.postponed[0]
        b.copies.check(b.findings)
        arguments_written = (a for a in b.last_write if b.arrays[a].role == "argument")
        if self._outside.room and (written := next(arguments_written, None)):
            # A call that is made again would find the stores of the first.
            raise SourceError(
                "a length that only the data bound is not supported in a function that stores to "
                f"`{b.names.stem(written)}`",
                self._source.place(self._source.tree),
            )
        with b.at(function_body(self._source.tree)[1]):
            self._values, self._packing = unpacked(self._outside, b, self._result)
            self._results = ResultBuilder(b, self._values, tailored=self._tailored)
        with b.at(self._source.tree):
            raise_if_divided_by_zero(b)

    def _argument(self, name: str) -> Value:
        outside, position = self._outside, [*self._kinds].index(name)
        if isinstance(kind := self._kinds[name], Static):
            return outside.lift(outside.captures.static_argument(position), name)
        return outside.parameter(name, kind, outside.captures.argument(position))

    def refuse_example(self) -> None:
        if broken := self._b.assumptions.broken():
            raise broken.error(f"{broken.place}: {broken.message}") from None

    def translation(self) -> Translation:
        outside, names = self._outside, self._results.names
        title = self._source.function.__name__
        given = [outside.captures.argument(k).path for k in range(len(self._kinds))]
        paths = sorted(outside.passed, key=lambda path: [*given, path].index(path))
        parameters = sorted(outside.parameters, key=lambda name: [*self._kinds, name].index(name))
        program, final = finish(
            self._b,
            title if title.isidentifier() else "kernel",
            parameters,
            names
            if isinstance(self._result, tuple) or self._packing.shape
            else names[0]
            if names
            else None,
            self._results.returned,
        )
        origins = {id(v): path for path, (_, v) in outside.passed.items() if isinstance(v, Tensor)}
        return Translation(
            program,
            outside.captures.finder([outside.passed[path][0] for path in paths]),
            tuple(paths),
            sum(path in given for path in paths),
            tuple(outside.parameters[name] for name in parameters),
            tuple(outside.floats),
            outside.integers,
            frozenset(final.get(name, name) for name in self._b.assumptions.example or ()),
            () if self._packing.shape else tuple(origins.get(id(each)) for each in self._values),
            self._packing,
            tuple(self._b.pranges),
            tuple(self._b.narrow_totals.items()),
            outside.room,
        )
