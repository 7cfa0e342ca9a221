"""What a loop may gain, judged from its tokens alone, since reading it properly costs far more."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from loopwright.frontend.c.declarations import Declaration, Scanner
from loopwright.frontend.c.library import is_pure
from loopwright.frontend.c.locate import is_loop
from loopwright.frontend.c.openmp import starts_team
from loopwright.frontend.c.tokens import OPENMP, after, is_name, pieces
from loopwright.ir.frozen import cached_property

# The trips of a loop whose bound is no number; and the operations in a function of libm.
_TRIPS, _LIBM = 100, 20
# Fewer operations than this pay for no threads or tiles.
_LEAST_WORK = 50_000
# A single loop with fewer in each iteration is taken only in a function of so few tokens.
_LIGHT, _SHORT = 5, 300
# With those of the functions that it calls. A longer region is taken a nest at a time.
_MOST_TOKENS = 2500
_ERRNO = "__errno_location"
_ARITHMETIC = frozenset(("+", "-", "*", "/", "+=", "-=", "*=", "/=", "^", "^=", "<<", ">>", "?"))
_COUNTING = frozenset(("<", "<=", ">", ">=", "!=", "--"))
_EXITS = frozenset(("break", "return", "goto"))
_NOT_CALLS = re.compile(
    r"if|for|while|do|else|switch|case|return|sizeof|_*typeof_*|_*attribute_*|__extension__"
    r"|void|char|short|int|long|float|double|unsigned|signed|const|(__builtin_)?mem(set|cpy)"
)


class Sketch(NamedTuple):
    """Some statements, with the functions that they call."""

    # How many counted loops they nest, and how many of those are in one called function.
    depth: int = 0
    called_depth: int = 0
    # Their operations, if each loop with a variable bound has `_TRIPS` trips.
    work: float = 0
    has_variable_bound: bool = False
    tokens: int = 0
    # A function that may have any effect.
    unknown_call: str | None = None
    calls_libm: bool = False


class Sketcher:
    """The `ruled` functions allow floating point less than the rest of the file does."""

    def __init__(self, scanner: Scanner, ruled: Collection[str]) -> None:
        self._scanner, self._ruled = scanner, ruled
        self._bodies = {each.name: each.body or range(0) for each in scanner.functions}
        self._public = {each.name for each in scanner.functions if "static" not in each.storage}
        self._sketches: dict[range, Sketch] = {}
        self._calls: dict[str, float] = {}

    def loops(self, span: range) -> list[range]:
        starts = (at for at in span if is_loop(self._scanner, at))
        return [range(at, self._scanner.statement_end(at)) for at in starts]

    def promise(self, span: range, function: Declaration) -> float:
        """The work of the heaviest loop in it that may gain, or 0."""
        hopeful = (each for each in self.loops(span) if not self.objection(each, function))
        works = (self.of(each).work or self._may_lack_private(each, function) for each in hopeful)
        return max(works, default=0)

    def calls(self, name: str) -> float:
        """How often a function runs, if `main` does once, or else other files call from a loop."""
        if name not in self._calls:
            # This is what a function that calls itself sees.
            self._calls[name] = 1
            own = sum(self.calls(caller) * trips for caller, trips in self._callers[name])
            is_public = name in self._public and "main" not in self._public
            self._calls[name] = max(own, _TRIPS if is_public else 1)
        return self._calls[name]

    @cached_property
    def _callers(self) -> dict[str, list[tuple[str, float]]]:
        """The functions that name each, and the trips of the loops round those places."""
        found = defaultdict(list)
        for caller, body in self._bodies.items():
            loops = [(each, float(self._trips(each.start) or _TRIPS)) for each in self.loops(body)]
            for at in body:
                if (name := self._scanner.text(at)) in self._bodies:
                    found[name].append((caller, math.prod(n for each, n in loops if at in each)))
        return found

    def barrier(self, span: range, function: Declaration) -> str | None:
        """Why some statements are not to be one region."""
        sketch = self.of(span)
        if sketch.unknown_call:
            return f"it calls `{sketch.unknown_call}`, which may have any effect"
        if sketch.called_depth > 1:
            return "it calls a function that has nests of its own"
        if sketch.tokens > _MOST_TOKENS:
            return "it is too long to take whole"
        if self._ruled and not {function.name, *self._reached(span)}.isdisjoint(self._ruled):
            return "a pragma or an attribute gives it floating-point rules of its own"
        if sketch.calls_libm and _ERRNO in map(self._scanner.text, function.body or ()):
            return "its function uses `errno`, which other threads would not set"
        return None

    def objection(self, loop: range, function: Declaration) -> str | None:
        """Why a loop cannot gain, though those inside it may."""
        sketch, words = self.of(loop), set(map(self._scanner.text, loop))
        if barrier := self.barrier(loop, function):
            return barrier
        if not sketch.depth or (sketch.depth == 1 and words & _EXITS):
            return "the data decide when it ends"
        if self._may_lack_private(loop, function):
            return None
        if not sketch.has_variable_bound and sketch.work < _LEAST_WORK:
            return "it has too few iterations"
        if sketch.depth == 1 and sketch.work < _TRIPS:
            return "it only moves data"
        if sketch.depth > 1 or not sketch.has_variable_bound or sketch.work >= _LIGHT * _TRIPS:
            return None
        whole = self.of(function.body or loop)
        if whole.unknown_call or whole.tokens > _SHORT:
            return "it does little beside the rest of its function"
        if self._may_be_inlined(function):
            return "more code would keep the compiler from inlining its function"
        return None

    def reached(self, *, is_program: bool) -> set[str]:
        """The functions that may run. Nothing but `main` is called from outside a whole program."""
        scanner = self._scanner
        roots = [each for each in scanner.functions if each.name in self._public]
        roots = [each for each in roots if is_program and each.name == "main"] or roots
        tables = (at for each in scanner.file_scope.names.values() for at in each.initializer)
        return self._reached([*(each.position for each in roots), *tables])

    def _reached(self, positions: Iterable[int]) -> set[str]:
        pending, found = [*map(self._scanner.text, positions)], set()
        while pending:
            if (name := pending.pop()) in self._bodies and name not in found:
                found.add(name)
                pending += map(self._scanner.text, self._bodies[name])
        return found

    def of(self, span: range) -> Sketch:
        if span not in self._sketches:
            # This is what a function that calls itself sees.
            self._sketches[span] = Sketch(unknown_call="itself")
            self._sketches[span] = self._drawn(span)
        return self._sketches[span]

    def _drawn(self, span: range) -> Sketch:
        scanner, text = self._scanner, self._scanner.text
        depth, called_depth, work, is_variable, tokens, unknown, libm = Sketch(tokens=len(span))
        # Where each open loop ends, with its trips; and where the open subscript and `if` end.
        around: list[tuple[int, int]] = []
        addressing = leaving = 0
        for at in span:
            while around and around[-1][0] <= at:
                around.pop()
            word, callee = text(at), Sketch()
            if is_loop(scanner, at) and (trips := self._trips(at)) != 0:
                around.append((scanner.statement_end(at), trips or _TRIPS))
                is_variable |= trips is None
                addressing = after(scanner.tokens, at + 1)
            elif word == "[":
                addressing = max(addressing, after(scanner.tokens, at))
            elif word == "if" and at >= leaving:
                branch = range(at, scanner.statement_end(at))
                leaving, callee = branch.stop * self._may_be_skipped(branch), Sketch(work=1)
            elif word in _ARITHMETIC and at >= addressing and _ends_operand(text(at - 1)):
                callee = Sketch(work=1)
            elif text(at + 1) == "(" and is_name(word):
                callee = self._called(word)
            elif (word, text(at + 1)) == ("(", "*") and text(at - 1) not in ("if", "while"):
                callee = Sketch(unknown_call=self._pointer_called(at))
            depth = max(depth, len(around) + callee.depth)
            called_depth = max(called_depth, callee.depth)
            work += callee.work and callee.work * math.prod(float(each) for _, each in around)
            is_variable |= callee.has_variable_bound
            libm |= callee.calls_libm
            tokens += callee.tokens
            unknown = unknown or (callee.unknown_call if at >= leaving else None)
        return Sketch(depth, called_depth, work, is_variable, tokens, unknown, libm)

    def _may_be_skipped(self, branch: range) -> bool:
        """Whether a region may hold an `if` with any call: on a way out, or one that is off."""
        words = [self._scanner.text(at) for at in branch]
        found = filter(None, map(self._scanner.file_scope.find, words))
        heads = (at for e in found if e.kind == "function" for at in (*e.specifiers, *e.declarator))
        is_off = words[2:4] == ["0", ")"] or words[2:4] == ["0", "&&"]
        ends = any("noreturn" in self._scanner.text(at).lower() for at in heads)
        return is_off or ends or not _EXITS.isdisjoint(words)

    def _called(self, name: str) -> Sketch:
        found = self._scanner.file_scope.find(name)
        if _NOT_CALLS.fullmatch(name) or (found and found.kind == "typedef"):
            return Sketch()
        if found and found.body is not None:
            return self.of(found.body)
        return Sketch(work=_LIBM, calls_libm=True) if is_pure(name) else Sketch(unknown_call=name)

    def _pointer_called(self, at: int) -> str | None:
        """In `(*table->step)(x)`. A cast such as `(double (*)[4])(p)` has no name there."""
        text, end = self._scanner.text, after(self._scanner.tokens, at)
        names = filter(is_name, map(text, reversed(range(at, end))))
        return next(names, None) if text(end) == "(" else None

    def _trips(self, at: int) -> int | None:
        """At most how many a loop has, or None for a variable number. 0 if it does not count."""
        tokens, text = self._scanner.tokens, self._scanner.text
        if text(at) == "do":
            return 0
        parts = pieces(tokens, at + 2, after(tokens, at + 1) - 1, ";")
        test = next((part for part in parts if _COUNTING.intersection(map(text, part))), None)
        if test is None:
            return 0
        start, rising = (
            " ".join(w for w in map(text, p) if w not in "()") for p in (parts[0], test)
        )
        bound = re.fullmatch(r"\w+ <=? ([1-9]\d{0,8})", rising)
        return int(bound[1]) if bound and re.fullmatch(r"[\w ]+ = \d+", start) else None

    def _may_lack_private(self, loop: range, function: Declaration) -> bool:
        """Whether threads share it, and it sets a variable that no clause names and that was
        declared before the team. Such a loop is worth reading for its race."""
        text, body = self._scanner.text, function.body or loop
        if not text(loop.start - 1).startswith(OPENMP):
            return False
        directives = [at for at in range(body.start, loop.start) if text(at).startswith(OPENMP)]
        team = max((at for at in directives if starts_team(text(at))), default=loop.stop)
        clauses = " ".join(text(at) for at in directives if at >= team)
        own = {*re.findall(r"\w+", clauses), *map(text, range(loop.start, loop.start + 3))}
        own |= {text(at) for at in range(team, loop.stop) if is_name(text(at - 1))}
        earlier = {*map(text, range(function.declarator.start, team))}
        earlier |= self._scanner.file_scope.names.keys()
        stored = {text(at) for at in loop if text(at + 1) == "=" and text(at - 1) in ";{}()"}
        return team < loop.start and any(map(is_name, (stored & earlier) - own))

    def _may_be_inlined(self, function: Declaration) -> bool:
        is_inline = any("inline" in self._scanner.text(at) for at in function.specifiers)
        return is_inline or ("static" in function.storage and function.name in self._in_loops)

    @cached_property
    def _in_loops(self) -> set[str]:
        bodies = (each.body for each in self._scanner.functions if each.body)
        return {self._scanner.text(at) for b in bodies for loop in self.loops(b) for at in loop}


def _ends_operand(word: str) -> bool:
    """Whether an operator after it is binary."""
    return word in (")", "]", "++", "--") or word[-1:].isalnum() or word.endswith(("_", "."))
