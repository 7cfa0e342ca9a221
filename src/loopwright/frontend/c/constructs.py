"""What the user's OpenMP means: the code that one thread would run, with its private copies.

Where a clause could give more threads another result, the region is noted as one to leave in place.
`teamwork` judges the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from pycparser import c_ast

from loopwright.frontend.c.expressions import StaysInPlace
from loopwright.frontend.c.names import ObjectPath
from loopwright.frontend.c.openmp import HINTS, Clause, Construct, has_effects, is_standalone
from loopwright.frontend.c.operators import binary, call, convert, select, truth
from loopwright.frontend.c.reading import Reread, Surroundings
from loopwright.frontend.c.sharing import (
    OPERATIONS,
    clobbered,
    only_accumulates,
    with_leave_to_reorder,
)
from loopwright.frontend.c.statements import StatementReader
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.teamwork import Directed, Teamwork, teamwork
from loopwright.frontend.c.tokens import OPENMP, Token, is_name, names_in, words_of
from loopwright.frontend.c.types import ArrayOf, Number
from loopwright.frontend.c.variables import AGES, Variable
from loopwright.ir.code import Assign, Block, Code, Item, While, arrays_written, expressions, items
from loopwright.ir.errors import Blocker, Place, SourceError
from loopwright.ir.expr import Const, Expr, arrays_read
from loopwright.ir.region import Subscript, Team
from loopwright.ir.statement import identity
from loopwright.ir.types import DType, bool_, i64
from loopwright.normalise.induction import closing_step, step_of
from loopwright.normalise.liveness import live_before

_SHARING = ("private", "firstprivate", "lastprivate", "linear", "reduction", "shared")
_OF_SHARES = ("collapse", "ordered", "nowait", "copyprivate")
# The name of a `critical` is a clause with none.
_OF_LOCKS = ("", "hint", "read", "write", "update", "capture", "compare", "relaxed")
_UNDERSTOOD = (*_SHARING, *_OF_SHARES, *_OF_LOCKS, *HINTS, "default", "if", "num_threads")


def read_code(surroundings: Surroundings, tree: Node) -> tuple[OpenMpReader, Teamwork]:
    """A private variable gets a copy only where that shows, so that it keeps its name."""
    try:
        reader, code = _read(surroundings, tree, None)
    except SourceError as first:
        try:
            _read(replace(surroundings, goes_on=True), tree, None)
        except SourceError as error:
            first.also(error.blockers)
        raise
    if reader.copies:
        reader, code = _read(surroundings, tree, reader.needing_copies(code))
    return reader, reader.finished(code)


def _read(
    surroundings: Surroundings, tree: Node, copied: Mapping[str, bool] | None
) -> tuple[OpenMpReader, Code]:
    while True:
        with suppress(Reread):
            reader = OpenMpReader(surroundings, copied)
            return reader, reader.region(tree)


class OpenMpReader(StatementReader):
    """`copied` names the private variables that get a copy, or is None for all.

    It tells of each whether the region uses the original too.
    """

    def __init__(self, surroundings: Surroundings, copied: Mapping[str, bool] | None) -> None:
        super().__init__(surroundings)
        self._copied = copied
        self._outermost = self.code
        self.storages.originals = {name for name, is_used in (copied or {}).items() if is_used}
        # Each variable's private copy, which all the constructs share.
        self.copies: dict[Variable, Variable] = {}
        # The threads that each parallel loop asks for, and where it does.
        self.teams: dict[Team, Place] = {}
        # Why the region must stay as the user wrote it.
        self._obstacles: list[Blocker] = []
        # By the label of its block.
        self._directed: dict[str, Directed] = {}

    def needing_copies(self, code: Code) -> dict[str, bool]:
        storages, lifetimes = self.storages.named, self.lifetimes
        needed = clobbered(code, storages, lifetimes.repeats)
        for each in self.copies:
            is_seen = lifetimes.is_read_later(each) or lifetimes.is_the_teams(each)
            is_seen |= lifetimes.escapes(each)
            if is_seen or each in self.pointed or each in self.inherited:
                needed.add(each.name)
        used = {each.variable for each in storages.values()}
        return {each.name: each in used for each in self.copies if each.name in needed}

    def finished(self, code: Code) -> Teamwork:
        self._require_fixed_teams(code)
        for variable in self.variables.values():
            op = self.lifetimes.reduced.get(variable.name)
            if op and self._reduces(variable, op, code):
                code = with_leave_to_reorder(code, self._reached(variable), op)
        storages = self.storages.named
        found = teamwork(code, self._directed, storages, self.lifetimes, self._is_thread_local)
        found.obstacles[:0] = self._obstacles
        return found

    def _require_fixed_teams(self, code: Code) -> None:
        """The block counts its threads once, before any of its loops."""
        changing = {self.storages.named[name].variable.name for name in arrays_written(code)}
        changing |= {variable.name for variable in self.pointed}
        for team, place in self.teams.items():
            if changing.intersection(words_of(f"{OPENMP}{team.test} {team.threads}")):
                self._leave("the region changes what decides the number of threads", place)

    def directed(self, pragma: Node, rest: Iterable[Node]) -> None:
        text, place = f"#pragma {pragma.string}", pragma.coord
        construct = Construct.of(text)
        if not construct.name:
            raise StaysInPlace(f"`{text}` is not supported in a region", place)
        start, directed = len(self.code), Directed(construct, place, next(AGES))
        if not is_standalone(text):
            if not (nodes := _next_statement(rest)):
                raise SourceError(f"`{text}` applies to a statement outside the region", place)
            if "sections" in construct:
                self._name_sections(nodes[-1])
            directed = self._construct(directed, nodes)
        self._directed[label := self.label("omp")] = directed
        self.code[start:] = [Block(label, tuple(self.code[start:]), place)]
        if "flush" in construct:
            self._leave("`#pragma omp flush` speaks to other threads", place)
        for clause in construct.clauses:
            if clause.name not in _UNDERSTOOD or has_effects(clause.words):
                self._leave(f"new loops cannot keep its `{clause.name}` clause", place)
        if "parallel" in construct:
            self._count_threads(construct, place)

    def _leave(self, reason: str, place: Place) -> None:
        self._obstacles.append(Blocker(place, reason))

    def _name_sections(self, block: Node) -> None:
        """The first needs no directive."""
        inside = getattr(block, "block_items", None) or []
        if inside and getattr(inside[0], "string", "") != "omp section":
            inside.insert(0, c_ast.Pragma("omp section", inside[0].coord))
        rest = iter(inside)
        for each in rest:
            if getattr(each, "string", "") != "omp section" or not _next_statement(rest):
                self._leave("a section has several statements and no braces", each.coord)

    def _construct(self, directed: Directed, nodes: list[Node]) -> Directed:
        construct, place = directed.construct, directed.place
        iterators = self._iterators(construct, nodes[-1], place)
        private, first = self._privatised(construct, iterators, nodes[-1], place)
        last = [self.variable(name, place) for name in construct.variables("lastprivate")]
        # These stand for their own copies.
        uncopied = [v for v in private if self._copied is not None and v.name not in self._copied]
        private = [v for v in private if v not in uncopied]
        reduced = {self.variable(name, place): op for name, op in construct.reductions.items()}
        code = self._under(private, nodes)
        if self.surroundings.moving:
            for variable in (*first, *last, *reduced):
                if not isinstance(variable.ctype, Number):
                    message = f"a clause for `{variable.name}` is not supported where pointers move"
                    raise StaysInPlace(message, place)
        # These two need a copy only in rare cases, which the code has now shown.
        changed = [v for v in first if self._own(v) & arrays_written(code)]
        irregular = {v: op for v, op in reduced.items() if not self._reduces(v, op, code)}
        for variable in irregular:
            self._leave(f"`{variable.name}` is not a plain reduction by its operator", place)
        started = [v for v in changed if v not in last]
        combined = {v: op for v, op in irregular.items() if _identity(v, op) is not None}
        for variable in started:
            self.copy(self._private_path(variable, place), _path(variable), place)
        for variable, op in combined.items():
            start = _identity(variable, op)
            self.initialise(self._private_path(variable, place), start, place, numbered=False)
        if started or combined:
            code = self._under([*private, *started, *combined], nodes)
        for variable in reduced.keys() - irregular.keys():
            code = with_leave_to_reorder(code, self._reached(variable), reduced[variable])
        for variable in changed if iterators or "sections" in construct else ():
            self._require_fresh(variable, code, variable in last, place)
        for clause in construct.having("linear"):
            for name in (name for name in clause.variables if name not in iterators):
                code = self._linear(self.variable(name, place), clause, code, iterators, place)
        self.code += code
        for variable, op in combined.items():
            old, part = (
                self.storages.access(_path(v), place) for v in (variable, self.copies[variable])
            )
            self.initialise(_path(variable), _combined(op, old, part, place), place, numbered=False)
        if "parallel" in construct:
            self._require_no_thread_local(code, place)
        merged = construct.variables("lastprivate", "linear", "reduction")
        merged += filter(None, iterators) if "simd" in construct else ()
        broadcast = construct.variables("copyprivate")
        return replace(
            directed,
            private=(*uncopied, *(self.copies[v] for v in (*private, *started, *combined))),
            combined=tuple(self._meant(self.variable(name, place)) for name in merged),
            broadcast=tuple(self.variable(name, place) for name in broadcast),
            loop=nodes[-1].coord if iterators else None,
            chunk=_chunk(construct),
        )

    def _iterators(self, construct: Construct, loop: Node, place: Place) -> list[str | None]:
        """Those of the loops that it applies to; None where the loop declares its own."""
        if "for" not in construct and "simd" not in construct:
            return []
        depth = 1
        for clause in construct.having("collapse", "ordered"):
            if clause.words:
                count = self.constant(self._parsed(clause.words, place), None)
                depth = max(depth, int(count.value) if count else 1)
        found: list[str | None] = []
        for _ in range(depth):
            if not isinstance(loop, c_ast.For):
                wanted = f"{depth} nested `for` loops" if depth > 1 else "a `for` loop"
                raise SourceError(f"this directive needs {wanted}", place)
            is_outer = isinstance(loop.init, c_ast.Assignment)
            found.append(getattr(loop.init.lvalue, "name", None) if is_outer else None)
            loop = _inner_loop(loop.stmt)
        return found

    def _privatised(
        self, construct: Construct, iterators: list[str | None], node: Node, place: Place
    ) -> tuple[list[Variable], list[Variable]]:
        """The variables that are `private`, and those that are `firstprivate`."""
        listed = construct.variables(*_SHARING)
        names = {kind: construct.variables(kind) for kind in ("private", "firstprivate")}
        # Under `simd`, the iterators end as they would without it.
        if "simd" not in construct:
            names["private"] += [each for each in iterators if each and each not in listed]
        for clause in construct.having("default"):
            if (kind := "".join(clause.words)) in names:
                unlisted = (n for n in _names(node) if n not in listed and n not in iterators)
                names[kind] += filter(self._is_variable, unlisted)
        private, first = ([self.variable(n, place) for n in each] for each in names.values())
        return private, first

    def _is_variable(self, name: str) -> bool:
        found = self.frame.scope.find(name)
        return bool(self.frame.find(name) or (found and found.kind in ("object", "parameter")))

    def _under(self, private: list[Variable], nodes: list[Node]) -> Code:
        """The code of a construct in which these variables are private."""
        with self.nested() as code, self.block():
            for variable in dict.fromkeys(private):
                copy = self._private_path(variable, nodes[-1].coord).variable
                self.frame.blocks[-1][variable.name] = copy
            self.sequence(nodes)
        return tuple(code)

    def _private_path(self, variable: Variable, place: Place) -> ObjectPath:
        new = Variable(variable.name, variable.ctype, original=variable)
        copy = self.copies.setdefault(variable, new)
        if isinstance(variable.ctype, ArrayOf):
            # Without a fixed length, the copy is as long as its subscripts reach.
            with suppress(SourceError):
                self.size_of(c_ast.ID(variable.name, place))
                self.note_extents(copy, variable.ctype, place)
        return _path(copy)

    def _own(self, variable: Variable) -> set[str]:
        """The storages that are part of a variable, as what it points to is not."""
        storages = (each for each in self.storages.named.values() if each.variable is variable)
        return {each.name for each in storages if Subscript.POINTER not in each.route}

    def _meant(self, variable: Variable) -> Variable:
        """An array section in a clause may be reached through a pointer."""
        return self.pointers[variable].target.variable if variable in self.pointers else variable

    def _reached(self, variable: Variable) -> set[str]:
        meant = self._meant(variable)
        return {name for name, each in self.storages.named.items() if each.variable is meant}

    def _reduces(self, variable: Variable, op: str, code: Code) -> bool:
        return op in OPERATIONS and only_accumulates(code, self._reached(variable), OPERATIONS[op])

    def _require_fresh(self, variable: Variable, code: Code, is_last: bool, place: Place) -> None:
        """A `firstprivate` variable that changes may pass values on within each thread's share."""
        own = self._own(variable if is_last else self.copies[variable])
        body = code[-1].body if code and isinstance(code[-1], While) else code
        if own & live_before(body, frozenset(own if is_last else ())):
            self._leave(f"`{variable.name}` depends on how the threads share the loop", place)

    def _linear(
        self, variable: Variable, clause: Clause, code: Code, loops: Sequence[object], place: Place
    ) -> Code:
        """Each iteration starts with the variable where its number puts it."""
        *before, loop = code
        if not (closing := isinstance(loop, While) and closing_step(loop.body)) or len(loops) > 1:
            raise SourceError("`linear` is supported only on one loop", place)
        assert isinstance(loop, While)
        (iterator, step), counter = closing, self.storages.access(_path(variable), place)
        words = clause.parts[1] if clause.parts[1:] else ("1",)
        stride = convert(self.number(self._parsed(words, place)), i64)
        steps = [step_of(each) for each in loop.body if counter.array in arrays_written((each,))]
        if steps != [stride]:
            self._leave(f"`{variable.name}` does not move as its `linear` clause says", place)
        with self.nested() as starts:
            origin = self.remember(f"{variable.name}_first", counter, place)
            start = self.remember("start", iterator, place)
        travelled = binary("-", convert(iterator, i64), convert(start, i64), place)
        offset = binary("*", binary("/", travelled, step, place), stride, place)
        value = convert(binary("+", origin, offset, place), counter.dtype)
        body: tuple[Item, ...] = (Assign(counter, value, place, numbered=False), *loop.body)
        return (*before, *starts, replace(loop, body=body))

    def _require_no_thread_local(self, code: Code, place: Place) -> None:
        for name in sorted(arrays_read(*(e for item in items(code) for e in expressions(item)))):
            if self._is_thread_local(variable := self.storages.named[name].variable):
                self._leave(f"each thread has its own `{variable.name}`", place)

    def _is_thread_local(self, variable: Variable) -> bool:
        declaration = variable.declaration
        return declaration is not None and self.scanner.is_thread_local(declaration)

    def _count_threads(self, construct: Construct, place: Place) -> None:
        tests = [c.parts[-1] for c in construct.having("if") if c.parts[:-1] != (("simd",),)]
        counts = [clause.words for clause in construct.having("num_threads")]
        for words in (*tests, *counts):
            is_inside = self.frame.function or any(map(self.frame.find, names_in(words)))
            if is_inside or (self.code is not self._outermost and _may_trap(words)):
                self._leave("the number of threads is not known before the region", place)
        test, threads = (" ".join(each[0]) if each else None for each in (tests, counts))
        self.teams.setdefault(Team(test, threads), place)

    def _parsed(self, words: Sequence[str], place: Place) -> Node:
        tokens = [Token(word, place.file, place.line) for word in words]
        return self.parser.expression(tokens, range(len(tokens)), self.frame.scope)


def _path(variable: Variable) -> ObjectPath:
    return ObjectPath(variable, variable.ctype)


def _chunk(construct: Construct) -> int | None:
    match [each.parts[-1] for each in construct.having("schedule") if each.parts]:
        case [] | [("static" | "dynamic" | "guided" | "auto" | "runtime",)]:
            return 1
        case [("static" | "dynamic", ",", size)] if size.isdigit():
            return int(size)
    return None


def _next_statement(nodes: Iterable[Node]) -> list[Node]:
    """With the pragmas before it."""
    found = []
    for node in nodes:
        found.append(node)
        if not isinstance(node, c_ast.Pragma):
            return found
    return []


def _inner_loop(node: Node) -> Node | None:
    if isinstance(node, c_ast.Compound):
        return next(filter(None, map(_inner_loop, node.block_items or ())), None)
    return node if isinstance(node, c_ast.For) else None


def _names(node: Node) -> list[str]:
    if isinstance(node, c_ast.ID):
        return [node.name]
    parts = [node.name] if isinstance(node, c_ast.StructRef) else node
    return list(dict.fromkeys(name for part in parts for name in _names(part)))


def _may_trap(words: Sequence[str]) -> bool:
    """Whether an expression follows a pointer, or divides by a variable."""
    for before, word in pairwise(("(", *words)):
        follows_operand = is_name(before) or before[0].isdigit() or before == ")"
        if word in ("[", "->") or (word == "*" and not follows_operand):
            return True
        if before in ("/", "%") and word[0] not in "123456789":
            return True
    return False


def _identity(variable: Variable, op: str) -> Const | None:
    """What each thread's copy starts as, for a number and one of OpenMP's own operators."""
    if not isinstance(variable.ctype, Number):
        return None
    dtype: DType = variable.ctype.dtype
    if op in ("&&", "||"):
        return Const(op == "&&", dtype)
    return identity(OPERATIONS[op][0], dtype) if op in OPERATIONS else None


def _combined(op: str, old: Expr, part: Expr, place: Place) -> Expr:
    if op in ("&&", "||"):
        decided = Const(op == "||", bool_)
        arms = (truth(part), decided) if op == "&&" else (decided, truth(part))
        return select(truth(old), *arms)
    return call(op, old, part) if op.isalpha() else binary(op.replace("-", "+"), old, part, place)
