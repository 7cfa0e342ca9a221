"""Which text becomes a region: all that the user marked if it can, and else the nests in it.

A call with unknown effects, and the control above it, stay as the user wrote them. Each run of
loops between such calls is a region of its own, with its own tests at run time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

from loopwright.frontend.c.declarations import Declaration, Scanner
from loopwright.frontend.c.expressions import UnknownCall
from loopwright.frontend.c.locate import Location, is_loop, locate, own_functions, parts_at
from loopwright.frontend.c.preprocess import TranslationUnit
from loopwright.frontend.c.reader import Candidate, read_region
from loopwright.frontend.c.tokens import after
from loopwright.ir.errors import SourceError
from loopwright.ir.region import Region

_MARKS = ("#pragma scop", "#pragma endscop")
# What the first releases refused: most of C23, and OpenMP other than plain parallel loops.
_RECENT_C = re.compile(r"alignas|auto|constexpr|nullptr|static_assert|typeof_unqual|.*'.*")
_RECENT_OPENMP = re.compile(
    r"#pragma omp ((?!parallel for\b|simd\b)|.*\b(firstprivate|linear|ordered|copyin)\b)"
)


@dataclass
class FoundRegions:
    """What has become of one marked region or named function."""

    # Why it is not one region, if it is not.
    refusal: SourceError | None = None
    # All that `opt` replaces, in the order of the file.
    parts: list[Region] = field(default_factory=list)
    # Why other loops stay as they are.
    left: list[SourceError] = field(default_factory=list)


def read_selections(
    unit: TranslationUnit, function: str | None, *, splits: bool
) -> list[FoundRegions]:
    """Unless it `splits`, the only part is the whole."""
    scanner = Scanner(unit.tokens)
    finder = Finder(unit, scanner)
    return [finder.selection(each, splits) for each in locate(unit, scanner, function)]


def find_regions(unit: TranslationUnit) -> Iterator[tuple[str, FoundRegions]]:
    """Those of each function that has loops of its own, whatever is marked."""
    scanner = Scanner(unit.tokens)
    finder = Finder(unit, scanner, is_asked=False)
    for each in own_functions(unit, scanner):
        if any(is_loop(scanner, at) for at in each.body or ()):
            yield each.name, finder.search(each)


class Finder:
    """If the user `is_asked` for a region, one with an obstacle is a part too."""

    def __init__(self, unit: TranslationUnit, scanner: Scanner, is_asked: bool = True) -> None:
        self._unit, self._scanner, self._is_asked = unit, scanner, is_asked
        self._depths: dict[range, int] = {}
        self._has_bulk = any(token.text.endswith(("memset", "memcpy")) for token in unit.tokens)

    def selection(self, locations: list[Location], splits: bool) -> FoundRegions:
        all_of_it = locations[0]
        try:
            region, location, is_novel = self._best(locations)
        except UnknownCall as error:
            found = FoundRegions(error)
            if splits:
                self._split(found, all_of_it.function, all_of_it.tokens, depth=1, tried=True)
            return found if found.left else FoundRegions(error, found.parts, [error])
        found = FoundRegions()
        if splits and region.obstacle and is_novel:
            # Inside a loop that the data end, a nest may be tested each time that it starts.
            self._split(found, location.function, location.tokens, depth=2, tried=True)
            found.left = [SourceError(region.obstacle, location.place)] if found.parts else []
        found.parts = found.parts or [region]
        if splits and location is not all_of_it:
            before = range(all_of_it.tokens.start, location.tokens.start)
            for rest in (before, range(location.tokens.stop, all_of_it.tokens.stop)):
                self._split(found, location.function, rest, depth=1)
        found.parts.sort(key=lambda each: each.start)
        return found

    def search(self, function: Declaration) -> FoundRegions:
        assert function.body is not None
        self._split(found := FoundRegions(), function, function.body, depth=1)
        return found

    def may_hold_gain(self, statement: range) -> bool:
        """A subclass may spare itself a statement and all that is in it."""
        return True

    def is_worth_reading(self, span: range) -> bool:
        """Or only the attempt to make one region of some statements."""
        return True

    def _best(self, locations: list[Location]) -> Candidate:
        """Readings that need only the oldest constructs come first: scripts rely on their names."""

        def is_recent(attempt: tuple[bool, Location]) -> bool:
            tokens = (self._unit.tokens[at] for at in attempt[1].tokens)
            return any(_RECENT_C.fullmatch(t.typed) or _RECENT_OPENMP.match(t.text) for t in tokens)

        attempts = sorted(product((False, True)[: 1 + self._has_bulk], locations), key=is_recent)
        errors, novel = {}, list[Candidate]()
        for allows_bulk, each in attempts:
            if any(each is other.location for other in novel):
                continue
            try:
                found = read_region(self._unit, self._scanner, each, allows_bulk)
            except SourceError as error:
                errors[allows_bulk, each] = error
                continue
            if not (found.is_novel or each.is_novel):
                return found
            novel.append(found)
        if novel:
            return max(
                novel, key=lambda each: (not each.region.obstacle, len(each.location.tokens))
            )
        raise errors[self._has_bulk, locations[-1]]

    def _split(
        self,
        found: FoundRegions,
        function: Declaration,
        span: range,
        depth: int,
        tried: bool = False,
    ) -> None:
        """Add the longest runs of statements that are regions, and that nest `depth` loops."""
        statements = self._statements(span)
        nests = [at for at, each in enumerate(statements) if self._depth(each) >= depth]
        nests = [at for at in nests if self.may_hold_gain(statements[at])]
        while nests:
            first = statements[nests.pop(0)]
            is_whole = tried and len(statements) == 1
            best = None if is_whole else self._part(found, function, first, depth)
            if best is None:
                for inner in self._blocks(first):
                    self._split(found, function, inner, depth)
                continue
            # It grows up to the next statement that it cannot hold.
            while nests and (
                longer := self._part(
                    None, function, range(first.start, statements[nests[0]].stop), depth
                )
            ):
                best = longer
                nests.pop(0)
            found.parts.append(best)

    def _part(
        self, found: FoundRegions | None, function: Declaration, span: range, depth: int
    ) -> Region | None:
        if not self.is_worth_reading(span):
            return None
        try:
            region = self._best(parts_at(self._unit, self._scanner, function, span)).region
            if region.obstacle and not self._is_asked:
                raise SourceError(region.obstacle, region.program.place)
        except SourceError as error:
            if found and all(each.place != error.place for each in found.left):
                found.left.append(error)
            return None
        return None if region.obstacle and (depth > 1 or not found) else region

    def _statements(self, span: range) -> list[range]:
        """Each with the pragmas before it. Labels and marks of regions are left out."""
        scanner, at, found = self._scanner, span.start, []
        while (first := scanner.past_pragmas(at)) < span.stop:
            at = max((n + 1 for n in range(at, first) if scanner.text(n) in _MARKS), default=at)
            end = scanner.statement_end(first)
            found += [range(at, end)] * (scanner.text(end - 1) != ":")
            at = end
        return found

    def _blocks(self, statement: range) -> Iterator[range]:
        """The rows of statements directly inside it, unless the user has shared it out."""
        scanner, tokens = self._scanner, self._unit.tokens
        at = scanner.past_pragmas(statement.start)
        pragmas = map(scanner.text, range(statement.start, at))
        if any(each.startswith(("#pragma omp", "#pragma acc")) for each in pragmas):
            return
        if (word := scanner.text(at)) == "{":
            yield range(at + 1, statement.stop - 1)
        elif word in ("for", "while", "do", "if", "switch"):
            start = at + 1 if word == "do" else after(tokens, at + 1)
            end = scanner.body_end(start)
            bodies = [range(start, end)]
            if word == "if" and end < statement.stop:
                bodies.append(range(scanner.past_pragmas(end) + 1, statement.stop))
            for body in bodies:
                yield from self._blocks(body) if scanner.text(body.start) == "{" else (body,)

    def _depth(self, span: range) -> int:
        """How many loops it nests, with those of the functions that it calls."""
        if span not in self._depths:
            scanner, ends, deepest = self._scanner, list[int](), 0
            self._depths[span] = 0
            for at in span:
                ends = [end for end in ends if end > at]
                if is_loop(scanner, at):
                    ends.append(scanner.statement_end(at))
                is_call = scanner.text(at + 1) == "("
                called = scanner.file_scope.find(scanner.text(at)) if is_call else None
                inner = self._depth(called.body) if called and called.body else 0
                deepest = max(deepest, len(ends) + inner)
            self._depths[span] = deepest
        return self._depths[span]
