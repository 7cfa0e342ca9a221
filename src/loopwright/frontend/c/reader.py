"""One region, from its tokens to its program and all that the rewritten file needs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from loopwright.frontend.c.baked import baked
from loopwright.frontend.c.build import build
from loopwright.frontend.c.constructs import read_code
from loopwright.frontend.c.declarations import Scanner
from loopwright.frontend.c.excerpt import excerpt
from loopwright.frontend.c.footprint import Footprints, reachable
from loopwright.frontend.c.lifetime import Lifetimes
from loopwright.frontend.c.locate import Location
from loopwright.frontend.c.macros import marked_tokens, unmarked
from loopwright.frontend.c.openmp import why_confined
from loopwright.frontend.c.preprocess import TranslationUnit
from loopwright.frontend.c.races import DataRace, first_race, left_over, shared_work
from loopwright.frontend.c.reading import Surroundings
from loopwright.frontend.c.signature import with_parameters
from loopwright.frontend.c.survey import Obstacle
from loopwright.frontend.c.syntax import Parser
from loopwright.frontend.c.tokens import Token, names_in, spell, texts
from loopwright.frontend.c.types import ArrayOf, Number, PointerTo
from loopwright.frontend.c.variables import Storage
from loopwright.frontend.cases import within_budget
from loopwright.ir.affine import FALSE
from loopwright.ir.code import arrays_written
from loopwright.ir.errors import Blocker, SourceError, UnprovenSchedule
from loopwright.ir.program import Extent, Program
from loopwright.ir.region import Departure, Excerpt, Footprint, Operand, Presence, Region
from loopwright.normalise.predicate import predicated
from loopwright.poly.arithmetic import implies


class Candidate(NamedTuple):
    region: Region
    location: Location
    # Whether it needs what the first releases refused.
    is_novel: bool
    # Why the user's directives had better stay, with regions under them; and the first race.
    openmp: tuple[Blocker, ...] = ()
    race: DataRace | None = None
    # The storages that it writes, and that a team which runs it has in common.
    common: frozenset[str] = frozenset()


def read_region(
    unit: TranslationUnit, scanner: Scanner, location: Location, allows_bulk: bool
) -> Candidate:
    def read(assumes_present: bool) -> tuple[Candidate, bool]:
        reader = _RegionReader(unit, scanner, location, allows_bulk, assumes_present)
        return reader.candidate(), reader.tests_pointers

    try:
        first, tests_pointers = within_budget(partial(read, True))
        if tests_pointers and first.region.obstacle is None:
            with suppress(SourceError, UnprovenSchedule, RecursionError):
                both = within_budget(partial(read, False))[0].region
                if both.obstacle is None and (
                    first.is_novel or _takes_same_steps(both.program, first.region.program)
                ):
                    return first._replace(region=both)
        return first
    except UnprovenSchedule as error:
        raise SourceError(f"the region is too intricate: {error.message}", location.place) from None
    except RecursionError:
        message = "the region is nested too deeply, or an expression in it is too long"
        raise SourceError(message, location.place) from None


def _takes_same_steps(both: Program, present: Program) -> bool:
    """Whether the case of a missing array adds no statement, instance or dependence. Stored scripts
    were written for the program in which every optional array is there."""
    if [each.name for each in both.statements] != [each.name for each in present.statements]:
        return False
    for new, old in zip(both.statements, present.statements, strict=True):
        now, before = ({each.access for each in s.references} for s in (new, old))
        if (
            (new.iterators, new.target, new.guard) != (old.iterators, old.target, old.guard)
            or any(each.array in both.written for each in now - before)
            or any(not each.lookups for each in before - now)
            or not implies(new.domain, old.domain)
        ):
            return False
    return True


class _RegionReader:
    def __init__(
        self,
        unit: TranslationUnit,
        scanner: Scanner,
        location: Location,
        allows_bulk: bool,
        assumes_present: bool,
    ) -> None:
        self._unit, self._scanner, self._location = unit, scanner, location
        self._macros = unit.macros_at(location.tokens.start - 1)
        self._tokens, self._dropped = marked_tokens(unit, location, self._macros)
        reserved = {each.name for each in scanner.parameters(location.function)[0]}
        scope, parser = location.site.scope, Parser(unit)
        tree = parser.statements(self._tokens, range(len(self._tokens)), scope)
        self._lifetimes = Lifetimes(unit, scanner, location)
        surroundings = Surroundings(
            scanner,
            parser,
            self._macros,
            scope,
            self._lifetimes,
            reserved,
            allows_bulk,
            location.function,
            self._tokens,
            assumes_present,
        )
        self._code, self._work = read_code(surroundings, tree)
        self.tests_pointers = bool(self._code.present)
        self._storages = dict(self._code.storages.named)
        outermost = list(self._code.frame.blocks[0].values())
        self._exports = {v.name: v.ctype for v in outermost if self._lifetimes.is_read_later(v)}
        self._require_no_escape()
        self._model, self._pinned, self._is_novel = build(
            self._work.code, self._storages, self._code
        )

    def candidate(self) -> Candidate:
        region, work = self._region(), self._work
        race = first_race(region.program, self._model.code, work)
        blockers = [*work.obstacles, *left_over(region.program, work)]
        if reason := self._confinement(region.operands.values()):
            blockers.append(Blocker(self._location.place, reason))
        if race and race.lacks_private and not blockers:
            # Compilers keep such a variable in a register, so the program works as it was meant to.
            shared = tuple(shared_work(region.program, work))
            if all(each.is_proved for each in shared):
                region, race = replace(region, race=race.warning.reason), None
        if blockers := [race.blocker, *blockers] if race else blockers:
            place, reason = blockers[0].place, blockers[0].reason
            obstacle = reason if race or not place else f"{reason} (line {place.line})"
            region = replace(region, obstacle=obstacle)
        else:
            region = replace(region, shared=tuple(shared_work(region.program, work)))
            reason = "it cannot be proved parallel, so it keeps your threads"
            blockers = [Blocker(each.place, reason) for each in region.shared if not each.is_proved]
        written = (self._storages[name] for name in arrays_written(work.code))
        common = frozenset(each.name for each in written if self._lifetimes.is_surely_shared(each))
        return Candidate(region, self._location, self._is_novel, tuple(blockers), race, common)

    def _region(self) -> Region:
        location, model, unit, code = self._location, self._model, self._unit, self._code
        kept = baked(
            unit, location, self._macros, code, self._storages.values(), self._pinned, self._dropped
        )
        frame, signature = with_parameters(
            self._frame(), location.function, code, model, self._lifetimes.is_unchanged
        )
        program = predicated(frame, model.code)
        # What the code around the region can see of it.
        passed = {*program.parameters, *(final.variable for final in model.finals)}
        stored = {*model.virtual, *model.arrays}
        shared = [
            name
            for name, each in self._storages.items()
            if name in passed or (each.variable.declaration and name in stored)
        ]
        operands = {name: self._operand(self._storages[name]) for name in shared}
        for variable, place in code.present.items():
            if not any(self._storages[name].variable is variable for name in operands):
                message = (
                    f"testing the pointer `{variable.name}` is supported only if it is used too"
                )
                raise SourceError(message, place)
        footprints = Footprints(model, program, self._lifetimes)
        footprint, surveyed, obstacle = Footprint(), Footprint(), None
        try:
            if not self._work.obstacles:
                footprint, surveyed = footprints.footprints(shared, code.variables.values())
        except Obstacle as reason:
            obstacle = f"{reason}, so overlap cannot be tested; `restrict` would rule it out"
        for each in operands.values():
            if each.reachable == FALSE:
                obstacle = f"data decide whether it follows the pointer `{each.variable}`"
        return Region(
            program=program,
            text=unit.source.saved,
            start=location.start,
            stop=location.stop,
            original=self._original(),
            macros=frozenset(self._macros),
            names=frozenset(self._names()),
            visible=self._location.site.scope.variables(),
            reserved=unit.like_ours,
            operands=operands,
            defaults=self._defaults(),
            lengths=model.lengths,
            limits=tuple((extent, _extent_text(s, at)) for extent, s, at in model.limits),
            footprint=footprint,
            surveyed=surveyed,
            finals=tuple(model.finals),
            exports={n: t.spelling for n, t in self._exports.items() if isinstance(t, Number)},
            baked=replace(kept, restricted=tuple(footprints.restricted)),
            excerpt=self._excerpt(program),
            signature=signature,
            flags=unit.flags,
            command=unit.command,
            teams=tuple(code.teams),
            needs_openmp=bool(code.copies),
            results=self._results(),
            pointers=tuple(code.final_pointers),
            departures=tuple(self._departures()),
            distances=tuple(code.distances.values()),
            presences=tuple(Presence(given.array, v.name) for v, given in code.given.items()),
            obstacle=obstacle,
        )

    def _results(self) -> dict[str, str]:
        sizes = {each.size for each in self._code.distances.values()}
        sizes |= {each.array for each in self._code.given.values()}
        own = (each for each in self._storages.values() if each.variable.is_the_blocks)
        return {each.name: each.ctype.spelling for each in own if each.name not in sizes}

    def _departures(self) -> Iterator[Departure]:
        taken = self._code.taken
        for number, (span, copies) in enumerate(self._code.leavings, 1):
            assert taken is not None
            text = spell(unmarked(self._tokens[span.start : span.stop], self._macros))
            if "return" in copies:
                text = f"return {copies['return'].name};"
            elif copies:
                own = (f"{c.ctype.spelling} {name} = {c.name};" for name, c in copies.items())
                text = f"{{ {' '.join(own)} {text} }}"
            yield Departure(taken.array, number, text)

    def _staying(self) -> list[Token]:
        """The region's tokens, in which each departure only notes what the program does."""
        tokens, taken = list(self._tokens), self._code.taken
        if taken is None:
            return tokens

        def written(text: str) -> list[Token]:
            return [Token(word, "", 0) for word in text.split()]

        leavings = sorted(enumerate(self._code.leavings, 1), key=lambda e: -e[1].span.start)
        for number, (span, copies) in leavings:
            new = written("{")
            for name, copy in copies.items():
                value = (
                    tokens[span.start + 1 : span.stop - 1] if name == "return" else written(name)
                )
                new += [*written(f"{copy.name} = ("), *value, *written(") ;")]
            new += written(f"{taken.array} = {number} ; goto loopwright_left ; }}")
            tokens[span.start : span.stop] = new
        inside = tokens if self._exports else [*written("{"), *tokens, *written("}")]
        return [*written(f"{taken.array} = 0 ;"), *inside, *written("loopwright_left : ;")]

    def _original(self) -> str:
        """The region's code, without what an earlier run added inside it."""
        (start, stop), text, parts = self._location.code, self._unit.source.text, []
        for first, last in (span for block in self._unit.generated for span in block.additions):
            if start <= first < last <= stop:
                parts.append(text[start:first])
                start = last
        return "".join([*parts, text[start:stop]])

    def _confinement(self, operands: Iterable[Operand]) -> str | None:
        """Why the OpenMP around the region rules out new loops, if it does."""
        text, start = self._scanner.text, self._location.tokens.start
        unnamed = sorted({each.variable for each in operands} - set(texts(self._tokens)))
        unnamed = [name for name in unnamed if name not in self._macros]
        for at in self._location.site.constructs:
            loops = sum(text(each) == "for" for each in range(at, start))
            if reason := why_confined(text(at), loops, unnamed):
                return reason
        return None

    def _frame(self) -> Program:
        location, model = self._location, self._model
        name, arrays = location.function.name, tuple(model.arrays.values())
        frame = Program(name, "c", location.place, (), model.sizes, arrays, (), ())
        return replace(frame, precondition=model.precondition)

    def _excerpt(self, program: Program) -> Excerpt:
        variables = [s.variable for name, s in self._storages.items() if name in program.parameters]
        symbolic = [each.name for each in variables if each.constant and not each.is_object]
        pinned = (self._storages[name].variable for name in sorted(self._pinned))
        values = {v.name: int(v.constant.value) for v in pinned if v.constant and v.is_object}
        text, scope = list(unmarked(self._staying(), symbolic)), self._location.site.scope
        return excerpt(self._scanner, scope, text, symbolic, values, self._code.sizeofs)

    def _names(self) -> set[str]:
        """Every name that the region's text may use."""
        words = self._unit.source.words_between(*self._location.code)
        variables = (each.variable for each in self._storages.values())
        return {*names_in(word.text for word in words), *(v.name for v in variables)}

    def _require_no_escape(self) -> None:
        for name, ctype in self._exports.items():
            if not isinstance(ctype, Number):
                message = f"`{name}` is used after the region: declare it before the region"
                raise SourceError(message, self._location.place)
        for label in self._lifetimes.entered:
            raise SourceError(
                f"code outside the region jumps to its `{label}`", self._location.place
            )
        leavings = self._code.leavings
        if self._exports and any(self._tokens[each.span.start].text == "goto" for each in leavings):
            message = f"`{min(self._exports)}` is used after the region, which a `goto` leaves"
            raise SourceError(f"{message}: declare it before the region", self._location.place)

    def _operand(self, storage: Storage) -> Operand:
        variable, ctype, location = storage.variable, storage.ctype, self._location
        # The generated code names a helper's global variables where the region is.
        if (declaration := variable.declaration) is not None:
            is_hidden = location.site.scope.find(variable.name) is not declaration
            if (
                is_hidden
                or variable.name in self._exports
                or declaration.position > location.tokens.start
            ):
                message = f"this `{variable.name}` is not the one that is in scope at the region"
                raise SourceError(message, storage.place)
        return Operand(
            variable.name,
            storage.route,
            self._model.ranks[storage.name],
            ctype.dtype,
            ctype.spelling,
            reachable(storage, self._model),
            is_automatic=declaration is None or declaration.is_automatic,
            offset=self._model.offsets.get(storage.name),
        )

    def _defaults(self) -> dict[str, int]:
        given = {each.array for each in self._code.given.values()}
        found = {size.name: 1 for size in self._model.sizes if size.name in given}
        for size in self._model.sizes:
            if isinstance(size.value, Extent):
                storage = self._storages[size.value.array]
                ctype = storage.variable.ctype
                for _ in range(self._model.subscript_of(storage.name, size.value.dimension)):
                    ctype = ctype.target if isinstance(ctype, ArrayOf | PointerTo) else ctype
                if isinstance(ctype, ArrayOf) and ctype.extent is not None:
                    with suppress(SourceError):
                        if value := self._code.constant(ctype.extent, ctype.scope):
                            found[size.name] = int(value.value)
            elif size.value is None and (value := self._storages[size.name].variable.constant):
                found[size.name] = int(value.value)
        return found


def _extent_text(storage: Storage, dimension: int) -> str:
    row = storage.variable.name + "[0]" * dimension
    return f"sizeof {row} / sizeof {row}[0]"
