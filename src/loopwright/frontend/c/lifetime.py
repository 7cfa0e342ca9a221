"""What the rest of a function may do with a variable, judged by where its name occurs.

Text that the preprocessor left out counts too, since other flags may bring it in.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from loopwright.frontend.c.declarations import PART_OPERATORS, Scanner
from loopwright.frontend.c.locate import Location
from loopwright.frontend.c.openmp import Construct, privatised, starts_team, words_read
from loopwright.frontend.c.preprocess import TranslationUnit
from loopwright.frontend.c.tokens import CHANGES, Directive, words_of
from loopwright.frontend.c.types import ArrayOf
from loopwright.frontend.c.variables import Storage, Variable
from loopwright.ir.frozen import cached_property
from loopwright.ir.region import Subscript


class Lifetimes:
    def __init__(self, unit: TranslationUnit, scanner: Scanner, location: Location) -> None:
        self._unit, self._scanner, self._location = unit, scanner, location
        body = location.function.body
        assert body is not None
        self._before = range(body.start, location.tokens.start)
        self._after = range(location.tokens.stop, body.stop)
        self._last: dict[range, dict[str, int]] = {}
        around, inside = self._words(self._before, self._after), self._words(location.tokens)
        labels = {name for name, mark in pairwise(inside) if mark == ":"}
        jumps = any("goto" in word or "setjmp" in word for word in around) or any(
            word == "goto" and name not in labels for word, name in pairwise(inside)
        )
        # Code outside jumps to these labels of the region.
        self.entered = sorted(labels & {name for word, name in pairwise(around) if word == "goto"})
        self._used_later: set[str] = set()
        # From here on, code before the region may also run after it.
        self._again = body.start if jumps else location.site.loop
        # The innermost construct that starts threads, and what is private to each of them.
        constructs = location.site.constructs
        self._team = max((at for at in constructs if starts_team(scanner.text(at))), default=0)
        pragmas = [scanner.text(at) for at in constructs if at >= self._team]
        self._private = {name for each in pragmas for name in privatised(each)}
        # What those reduce, and by which operator.
        self.reduced = {
            n: op for each in pragmas for n, op in Construct.of(each).reductions.items()
        }

    @property
    def repeats(self) -> bool:
        """Whether the region may run again in the same call, and read what it left."""
        return self._again is not None or bool(self._team)

    def note_later_use(self, name: str) -> None:
        """What runs after the new loops may use the variable, though no later text names it."""
        self._used_later.add(name)

    def is_exposed(self, variable: Variable) -> bool:
        """Whether a pointer may lead to a scalar."""
        if (declaration := variable.declaration) is None or "register" in declaration.storage:
            return False
        name = variable.name
        return not declaration.is_automatic or ("&", name) in self._pairs or name in self._hidden

    def is_shared(self, storage: Storage) -> bool:
        """Whether another thread may see the cells while the region runs."""
        variable = storage.variable
        if variable.declaration is None:
            return variable.is_proxy
        if not storage.route:
            return self.is_exposed(variable) or self.is_the_teams(variable)
        is_plain = all(step is Subscript.ARRAY for step in storage.route)
        return not (is_plain and self.is_scratch(variable))

    def is_surely_shared(self, storage: Storage) -> bool:
        """Whether all the threads of a team that runs the region mean the same cells by it."""
        variable, declaration = storage.variable, storage.variable.declaration
        if declaration is None or variable.name in self._private:
            return False
        return not declaration.is_automatic or self.is_the_teams(variable)

    def is_unseen(self, storage: Storage) -> bool:
        """Whether only the region's own threads can reach the cells."""
        variable = storage.variable
        is_seen = self.escapes(variable) or self.is_the_teams(variable)
        return Subscript.POINTER not in storage.route and not is_seen

    def escapes(self, variable: Variable) -> bool:
        """Whether a pointer may lead into a variable. An array's name is one."""
        if variable.declaration is None or not isinstance(variable.ctype, ArrayOf):
            return self.is_exposed(variable)
        is_bare = any(a == variable.name and b != "[" for a, b in self._pairs)
        return is_bare or self.is_exposed(variable)

    def is_read_later(self, variable: Variable) -> bool:
        """Whether code outside the region may read what the region leaves in it."""
        name = variable.name
        if variable.declaration is None:
            later = self._mentions(range(self._after.start, self._location.site.end))
            is_named = name in later or name in self._hidden
            return variable.is_the_blocks or (variable.is_outermost and is_named)
        again = range(self._again_for(variable) or self._before.stop, self._before.stop)
        is_named = self._is_named(variable, self._after) or self._is_named(variable, again)
        is_named |= name in self._used_later
        return is_named or name in self._hidden or self.is_exposed(variable)

    def is_restarted(self, variable: Variable) -> bool:
        """Whether later code names it only in loops that begin by setting it: `for (i = 0; ...`."""
        name, text = variable.name, self._scanner.text
        is_seen = name in self._used_later or name in self._hidden or self.is_exposed(variable)
        if variable.declaration is None or self.repeats or is_seen:
            return False
        end = 0
        for at in self._after:
            if at < end or name not in words_read(text(at)):
                continue
            if (text(at - 2), text(at - 1), text(at + 1)) != ("for", "(", "="):
                return False
            end = self._scanner.statement_end(at - 2)
            rest = self._words(range(at + 1, end))
            # A `switch` could enter the loop past its start.
            if {name, "{"} & {*rest[: rest.index(";")]} or {"case", "default"} & {*rest}:
                return False
        return True

    def is_the_teams(self, variable: Variable) -> bool:
        """Whether the threads of a construct around the region share it."""
        declaration = variable.declaration
        is_outside = declaration is not None and declaration.position < self._team
        return is_outside and variable.name not in self._private

    def _again_for(self, variable: Variable) -> int | None:
        """Another thread of the team may still be anywhere in its construct."""
        if not self.is_the_teams(variable):
            return self._again
        first = self._location.site.constructs[0]
        return min(first, self._again or first)

    def is_scratch(self, variable: Variable) -> bool:
        """Whether it holds nothing before the region, and nothing needs it after."""
        declaration = variable.declaration
        assert declaration is not None
        is_fresh = declaration.kind == "object" and not declaration.initializer
        is_once = self._again_for(variable) is None
        is_untouched = is_fresh and is_once and not self._is_named(variable, self._before)
        return is_untouched and not self.is_read_later(variable)

    def is_unchanged(self, variable: Variable) -> bool:
        """Whether nothing outside the region gives an automatic variable another value."""
        if variable.declaration is None or () in variable.moved or self.is_exposed(variable):
            return False
        name = variable.name
        changes = [(name, mark) for mark in CHANGES] + [("++", name), ("--", name)]
        own = self._scanner.text(variable.declaration.position + 1) == "="
        return sum(self._pairs[each] for each in changes) == own

    @cached_property
    def _pairs(self) -> Counter[tuple[str, str]]:
        """The neighbouring words outside the region, whatever parentheses are between them."""
        words = self._words(self._before, self._after)
        return Counter(
            pairwise(word for word in words if word not in "()" and word not in PART_OPERATORS)
        )

    def _is_named(self, variable: Variable, span: range) -> bool:
        """Whether the name occurs, other than as a member or as what a declaration declares."""
        assert variable.declaration is not None
        return self._mentions(span).get(variable.name, -1) > variable.declaration.position

    def _mentions(self, span: range) -> dict[str, int]:
        """Where each word that is not a member's name last occurs, in OpenMP's clauses too."""
        if span not in self._last:
            text = self._scanner.text
            positions = (at for at in span if text(at - 1) not in (".", "->"))
            self._last[span] = {word: at for at in positions for word in words_read(text(at))}
        return self._last[span]

    def _words(self, *spans: range) -> list[str]:
        return [word for span in spans for at in span for word in words_of(self._scanner.text(at))]

    @cached_property
    def _hidden(self) -> set[str]:
        """Names in text that was left out, in nested functions, and in the macros used."""
        unit, location = self._unit, self._location
        source, body = unit.source, location.function.body
        assert body is not None
        first, last = (unit.tokens[at] for at in (body.start - 1, body.stop))
        start = source.line_start(first.line) if first.file == source.name else 0
        stop = source.line_start(last.line + 1) if last.file == source.name else len(source.text)
        active = {token.line for token in unit.tokens[body.start - 1 : body.stop + 1]}
        words = source.words_between(start, location.start) + source.words_between(
            location.stop, stop
        )
        nested = (span for span in self._scanner.nested_functions if span.start in body)
        found = set(self._words(*nested))
        for opening, closing in _conditionals(source.directives_between(start, stop)):
            skipped = [w for w in words if opening <= w.offset < closing]
            if not any(source.line_of(word.offset) in active for word in skipped):
                found.update(word.text for word in skipped)
        return found | _through_macros(unit, {word.text for word in words})


def _conditionals(directives: Iterable[Directive]) -> list[tuple[int, int]]:
    """The stretches of text between one conditional directive and the next."""
    marks = [each for each in directives if each.name.startswith(("if", "el", "endif"))]
    return [(first.stop, second.start) for first, second in pairwise(marks)]


def _through_macros(unit: TranslationUnit, names: set[str]) -> set[str]:
    """The names that the user's macros among `names` bring in, under any of their definitions."""
    bodies = unit.definitions
    found: set[str] = set()
    while new := set().union(*(bodies.get(name, ()) for name in names | found)) - found:
        found |= new
    return found
