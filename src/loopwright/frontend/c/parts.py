"""Which text becomes a region: all that the user marked if it can, and else the nests in it.

A call with unknown effects, and the control above it, stay as the user wrote them. Each run of
loops between such calls is a region of its own, with its own tests at run time. So too for
OpenMP whose meaning depends on the team: the directives stay, and the loops under them are regions.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import product, takewhile

from loopwright.frontend.c.callers import Callers
from loopwright.frontend.c.declarations import Declaration, Scanner
from loopwright.frontend.c.expressions import StaysInPlace
from loopwright.frontend.c.locate import Location, is_loop, locate, parts_at
from loopwright.frontend.c.openmp import confines, is_standalone, takes_any_statement
from loopwright.frontend.c.preprocess import TranslationUnit
from loopwright.frontend.c.races import may_race
from loopwright.frontend.c.reader import Candidate, read_region
from loopwright.frontend.c.shares import Shares
from loopwright.frontend.c.tokens import OPENMP, after
from loopwright.ir.errors import Blocker, Place, SourceError
from loopwright.ir.expr import Access, Expr, arrays_read, names_in, walk
from loopwright.ir.frozen import cached_property
from loopwright.ir.region import Region
from loopwright.poly.budget import OutOfBudget, allowance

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

    def leave(self, blockers: Iterable[Blocker]) -> None:
        for each in blockers:
            if all(other.place != each.place for other in self.left):
                self.left.append(SourceError(each.reason, each.place))


def read_selections(
    unit: TranslationUnit, function: str | None, *, splits: bool, kept: Collection[Place] = ()
) -> list[FoundRegions]:
    """Unless it `splits`, the only part is the whole. No part holds one of the `kept` loops."""
    scanner = Scanner(unit.tokens)
    finder = _Avoider(unit, scanner, kept) if kept else Finder(unit, scanner)
    found, errors = [], []
    for each in locate(unit, scanner, function):
        try:
            found.append(finder.selection(each, splits))
        except SourceError as error:
            errors.append(error)
    if errors:
        raise errors[0].also(each for error in errors[1:] for each in error.blockers)
    return found


@dataclass(frozen=True)
class _Search:
    """It takes statements that nest `depth` loops."""

    found: FoundRegions
    function: Declaration
    depth: int = 1


class Finder:
    """If the user `is_asked` for a region, one with an obstacle is a part too. Code whose reading
    takes over `most_work` is too intricate."""

    def __init__(
        self,
        unit: TranslationUnit,
        scanner: Scanner,
        is_asked: bool = True,
        most_work: int | None = None,
    ) -> None:
        self._unit, self._scanner, self._is_asked = unit, scanner, is_asked
        self._most_work = most_work
        # Those in all that has been read.
        self.races: list[Blocker] = []
        self._depths: dict[range, int] = {}
        self._has_bulk = any(token.text.endswith(("memset", "memcpy")) for token in unit.tokens)
        self._callers = Callers(scanner)
        # The shared loops whose own iterations race. Nothing in those is changed.
        self._racing: set[Place] = set()

    def selection(self, locations: list[Location], splits: bool) -> FoundRegions:
        all_of_it, found = locations[0], FoundRegions()
        search = _Search(found, all_of_it.function)
        try:
            region, location, is_novel, openmp, *_ = self._read(locations)
        except StaysInPlace as error:
            found.refusal = error
            if splits:
                self._split(search, all_of_it.tokens, tried=True)
            found.leave(() if found.left else error.blockers)
            return found
        if splits and openmp:
            self._split(search, location.tokens, tried=True)
            found.leave(openmp[:1])
        elif splits and region.obstacle and is_novel:
            # Inside a loop that the data end, a nest may be tested each time that it starts.
            self._split(replace(search, depth=2), location.tokens, tried=True)
            found.left = [SourceError(region.obstacle, location.place)]
        if not found.parts:
            found.parts, found.left = [region], []
        if splits and location is not all_of_it:
            self._split(search, range(all_of_it.tokens.start, location.tokens.start))
            self._split(search, range(location.tokens.stop, all_of_it.tokens.stop))
        found.parts.sort(key=lambda each: each.start)
        return found

    def search(self, function: Declaration) -> FoundRegions:
        """Whatever is marked."""
        assert function.body is not None
        self._split(_Search(found := FoundRegions(), function), function.body)
        return found

    def may_hold_gain(self, statement: range) -> bool:
        """A subclass may spare itself a statement and all that is in it."""
        return True

    def is_worth_reading(self, span: range) -> bool:
        """Or only the attempt to make one region of some statements."""
        return True

    def _read(self, locations: list[Location]) -> Candidate:
        try:
            with allowance(self._most_work) if self._most_work else nullcontext():
                best = self._best(locations)
        except OutOfBudget:
            raise SourceError("it would take too long to read", locations[0].place) from None
        region, location = best.region, best.location
        if best.race:
            self.races.append(best.race.warning)
        elif region.race:
            self.races.append(Blocker(region.program.place, region.race))
        if best.race and best.race.share:
            self._racing.add(best.race.share.place)
        is_in_team = self._callers.is_in_team(location.function, location.tokens.start)
        return best._replace(region=replace(region, is_in_team=is_in_team and not region.teams))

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

    def _split(self, search: _Search, span: range, tried: bool = False) -> None:
        """Add the longest runs of statements that are regions."""
        statements = self._statements(span)
        nests = [at for at, each in enumerate(statements) if self._depth(each) >= search.depth]
        nests = [at for at in nests if self.may_hold_gain(statements[at])]
        while nests:
            first = statements[at := nests.pop(0)]
            share, is_safe = self._share(search.function, first)
            is_settled = is_safe or (tried and len(statements) == 1)
            if (best := None if is_settled else self._part(search, first)) is None:
                self._enter(search, first, share)
                continue
            wider = range(self._start_of_sizes(statements[: at + 1], best), first.stop)
            longer = self._longer(search, wider) if wider != first else None
            if longer and len(_products(longer)) < len(_products(best)):
                best, first = longer, wider
            # It grows up to the next statement that it cannot hold.
            while nests and (
                longer := self._longer(search, range(first.start, statements[nests[0]].stop))
            ):
                best = longer
                nests.pop(0)
            search.found.parts.append(best)

    def _longer(self, search: _Search, span: range) -> Region | None:
        found = self._part(replace(search, found=FoundRegions()), span)
        return None if found is None or found.obstacle else found

    def _start_of_sizes(self, statements: list[range], region: Region) -> int:
        """Where the statements just before the last start to set what its subscripts multiply.
        With `int width = 3 * n` among its own, a region may find the axes of a flat array."""
        (*before, nest), text = statements, self._scanner.text
        names = {name for e in _products(region) for name in (*names_in(e), *arrays_read(e))}
        plain = takewhile(lambda each: not self._depth(each), reversed(before))
        setting = (e for e in plain if any(text(at) in names and text(at + 1) == "=" for at in e))
        return min((each.start for each in setting), default=nest.start)

    def _part(self, search: _Search, span: range) -> Region | None:
        # It can be no region then. A shared loop alone is still read, for its races.
        is_hopeless = self._callers.needs_team(span) and not self._is_shared_loop(span)
        if is_hopeless or not self.is_worth_reading(span):
            return None
        try:
            read = self._read(parts_at(self._unit, self._scanner, search.function, span))
        except SourceError as error:
            search.found.leave(error.blockers)
            return None
        if read.openmp:
            search.found.leave(read.openmp[:1])
        elif not (obstacle := read.region.obstacle) or (self._is_asked and search.depth == 1):
            return read.region
        elif not self._is_asked:
            search.found.leave([Blocker(read.location.place, obstacle)])
        return None

    def _enter(self, search: _Search, statement: range, share: Region | None) -> None:
        """Look for regions inside a statement that is none."""
        scanner, start = self._scanner, self._scanner.past_pragmas(statement.start)
        pragmas = range(statement.start, start)
        if any(confines(scanner.text(at)) for at in pragmas):
            return
        if directives := [at for at in pragmas if scanner.text(at).startswith(OPENMP)]:
            at, place = directives[0], self._unit.place(self._unit.tokens, directives[0])
            if place in self._racing:
                return
            if takes_any_statement(scanner.text(at)):
                self._split(search, range(at + 1, statement.stop))
                return
            if share is not None:
                search.found.parts.append(share)
                search.found.left = [each for each in search.found.left if each.place != place]
                return
        for inner in self._blocks(range(start, statement.stop)):
            self._split(search, inner)

    def _is_shared_loop(self, statement: range) -> bool:
        return self._scanner.text(statement.start).startswith(f"{OPENMP}for")

    def _share(self, function: Declaration, statement: range) -> tuple[Region | None, bool]:
        """The iterations that one thread gets of a shared nest, and whether they cannot race."""
        is_shared = self._is_shared_loop(statement)
        if not (is_shared and self._depth(statement) > 1 and self.is_worth_reading(statement)):
            return None, False
        shares, finder = self._shares
        same = next(each for each in shares.scanner.functions if each.name == function.name)
        with suppress(SourceError):
            if span := shares.loop(statement.start):
                read = finder._read(parts_at(shares.unit, shares.scanner, same, span))
                if not read.region.obstacle and (
                    own := shares.placed(statement.start, read.region)
                ):
                    return own, not may_race(own.program, read.common)
        return None, False

    @cached_property
    def _shares(self) -> "tuple[Shares, Finder]":
        shares = Shares(self._unit, self._scanner)
        return shares, Finder(shares.unit, shares.scanner, False, self._most_work)

    def _statements(self, span: range) -> list[range]:
        """Each with the pragmas that apply to it. Labels are left out."""
        scanner, at, found = self._scanner, span.start, []
        while (first := scanner.past_pragmas(at)) < span.stop:
            pragmas = ((n, scanner.text(n)) for n in range(at, first))
            at = max((n + 1 for n, e in pragmas if e in _MARKS or is_standalone(e)), default=at)
            end = scanner.statement_end(first)
            found += [range(at, end)] * (scanner.text(end - 1) != ":")
            at = end
        return found

    def _blocks(self, statement: range) -> Iterator[range]:
        """The rows of statements directly inside it."""
        scanner, tokens, at = self._scanner, self._unit.tokens, statement.start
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


def _products(region: Region) -> list[Expr]:
    """The subscripts that are not affine, though no cell's value is in them."""
    accesses = (e.access for statement in region.program.statements for e in statement.references)
    return [
        lookup
        for access in accesses
        for lookup in access.lookups
        if not any(isinstance(part, Access) and part.indices for part in walk(lookup))
    ]


class _Avoider(Finder):
    def __init__(self, unit: TranslationUnit, scanner: Scanner, kept: Collection[Place]) -> None:
        super().__init__(unit, scanner)
        loops = (at for at in range(len(unit.tokens)) if is_loop(scanner, at))
        self._kept = [at for at in loops if unit.place(unit.tokens, at) in kept]

    def selection(self, locations: list[Location], splits: bool) -> FoundRegions:
        all_of_it = locations[0]
        if self.is_worth_reading(all_of_it.tokens):
            return super().selection(locations, splits)
        self._split(_Search(found := FoundRegions(), all_of_it.function), all_of_it.tokens)
        return found

    def may_hold_gain(self, statement: range) -> bool:
        return self._scanner.past_pragmas(statement.start) not in self._kept

    def is_worth_reading(self, span: range) -> bool:
        return not any(at in span for at in self._kept)
