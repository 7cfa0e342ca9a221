"""Random kernels with exits, bounds from data, and the other constructs that are not affine.

Each of their loops ends on any data. A variable that sees to that is named `turn` and a number.
"""

from collections.abc import Callable
from dataclasses import replace

from loopwright.fuzz.dialects import C_TYPES, DIALECTS, C, Dialect, DrawnVariable, Language, Lines
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.kernels import KernelWriter
from loopwright.fuzz.phrases import Counter, Enclosure, LoopHead, Phrases, plus
from loopwright.fuzz.specimen import Specimen
from loopwright.ir.types import FpMode, bool_, i32

# The array that holds bounds. Its values are meant to be at most `n` and `m`.
OFFSETS = "first"
# The array from which a best value is picked. It is worth making long, and full of ties.
SCORES = "scores"

_Body = Callable[[Enclosure], Lines]


def random_irregular_kernel(
    dice: Dice,
    language: Language | None = None,
    fp: FpMode = "strict",
    dialect: Dialect | None = None,
) -> Specimen:
    language = language or ("c" if dice.chance(40) else "python")
    dialect = dialect or (C(old_style=dice.chance(15)) if language == "c" else DIALECTS[language])
    say = _IrregularPhrases(dice, dialect, dice.chance(75), fp != "strict")
    return _IrregularWriter(say).specimen(fp)


class _IrregularPhrases(Phrases):
    # The chance in percent that a range comes from data, and that a block holds an exit.
    roughness = 0

    def range(self, scope: Enclosure) -> LoopHead:
        return self.data_range(scope) if self.dice.chance(self.roughness) else super().range(scope)

    def offset(self, scope: Enclosure, ahead: int = 0) -> str:
        row = (
            plus(scope.counters[-1].name, -min(scope.counters[-1].least, 0))
            if scope.counters
            else "0"
        )
        return self.use(DrawnVariable(OFFSETS, i32, 1), plus(row, ahead))

    def data_range(self, scope: Enclosure) -> LoopHead:
        dice, counter = self.dice, Counter("ijkl"[len(scope.counters)], 0, "n")
        own, following = self.offset(scope), self.offset(scope, 1)
        capped = self.dialect.extremum("min", following, "n")
        ends = {(own, following): 6, ("0", own): 2, (own, "n"): 1, (own, capped): 1}
        if dice.chance(80):
            return LoopHead(
                counter, *dice.weighted(ends), dice.weighted({1: 10, -1: 2, 2: 3, -2: 1})
            )
        steps = [own, "m", *(each.name for each in scope.counters if each.least >= 0)]
        return LoopHead(counter, dice.pick(("0", own)), "n", f"{dice.pick(steps)} + 1")

    def event(self, scope: Enclosure, value: str | None = None) -> str:
        """A test on which to leave a loop. On some families of data most are seldom true."""
        if value is None and self.dice.chance(15):
            return self.condition(scope)
        tests = ("== 0", "> 15", "< 1", "> 1", *["< 0"] * (self.dtype.kind != "uint"))
        return f"{value or self.cell(scope)[0]} {self.dice.pick(tests)}"


class _IrregularWriter(KernelWriter):
    say: _IrregularPhrases

    def idioms(self, fp: FpMode) -> dict[Callable[[], Lines], int]:
        self._ordinary = super().idioms(fp)
        idioms = {
            self.converging: 12,
            self.carrying: 4,
            self.per_element: 8,
            self.rough: 8,
            self.rows: 5,
            self.search: 3,
            self.exchanging: 2,
            self.selecting: 3,
        }
        if isinstance(self.dialect, C):
            return idioms | {self.walking: 2 * self.dialect.has_pointers, self.dispatch: 4}
        return idioms | {self.slices: 2}

    def converging(self) -> Lines:
        """Ordinary nests in a loop that the data end."""
        dice = self.dice

        def body(scope: Enclosure) -> Lines:
            nests = self._loop(scope, 2) if dice.chance(25) else dice.weighted(self._ordinary)()
            match dice.weighted({"plain": 6, "residual": 2, "between": 1, "before": 1, "call": 1}):
                case "residual":
                    return nests + self._residual()
                case "between":
                    return nests + self._exit(scope) + self._loop(Enclosure(), 1)
                case "before":
                    return self._loop(Enclosure(), 1) + self._exit(scope) + nests
                case "call":
                    return nests + self._effect() + self._loop(Enclosure(), 1)
            return nests

        after = self._loop(Enclosure(), 1) if dice.chance(20) else []
        loop = self._repeated(Enclosure(), body, name="r")
        if dice.chance(15):
            loop = self.dialect.branch(self.say.event(Enclosure()), loop, [])
        return loop + after

    def carrying(self) -> Lines:
        """A scalar that nests in a loop set, and that is read once an exit has been taken."""
        dice, state = self.dice, self._local("s", 0)

        def body(scope: Enclosure) -> Lines:
            ranges = self._ranges(Enclosure(), dice.between(0, 2))
            inside = Enclosure().inside(*ranges)
            store = self._store(state.name, state.dtype, "", self.say.value(inside, 1))
            parts = [self._nest(ranges, store + self._consumer(inside, state.name))]
            parts += [self._exit(scope), self._loop(Enclosure(), 1)][: dice.between(1, 2)]
            return [line for part in dice.shuffled(parts) for line in part]

        loop = self._repeated(Enclosure(), body, name="r")
        return self.dialect.scalar(state, "1") + loop + self._returned(state)

    def per_element(self) -> Lines:
        """An ordinary nest, in which the data decide how long each element takes."""
        dice, outer = self.dice, self._ranges(Enclosure(), self.dice.between(1, 2))
        scope, state = Enclosure().inside(*outer), self._local("s", 0)

        def body(inside: Enclosure) -> Lines:
            op, term = dice.pick(("+", "+", "-", "max")), self.say.value(inside, 1)
            update = self._store(state.name, state.dtype, op, term)
            update = self._exit(inside) * dice.chance(25) + update
            return update + self._block(inside.declaring(state), dice.chance(20))

        lines = self.dialect.scalar(state, self.say.value(scope, 1))
        if dice.chance(30):
            span = self.say.data_range(scope)
            lines += self._nest([span], body(scope.inside(span)))
        else:
            lines += self._repeated(scope, body, state.name if dice.chance(60) else None)
        own = self.say.argument("own" if len(outer) == 1 else "OWN")
        cell = self.say.use(own, *map(self.say.near, scope.counters))
        lines += self._store(cell, own.dtype, "", state.name)
        return self._nest(outer, lines + self._block(scope, dice.chance(30)))

    def rough(self) -> Lines:
        """The free forms, with exits and ranges from data anywhere."""
        self.say.roughness = 35
        return self.dice.weighted({self.free: 3, self.scalar: 1, self.reductions: 1})()

    def rows(self) -> Lines:
        """Rows of a sparse matrix, which may overlap."""
        outer = self.say.range(Enclosure())
        ranges = [outer, self.say.data_range(Enclosure().inside(outer))]
        if self.dice.chance(40):
            dense = LoopHead(Counter("k", 0, "m"), "0", "m")
            ranges.insert(self.dice.between(0, 2), dense)
        return self._nest(ranges, self._block(Enclosure().inside(*ranges), self.dice.between(1, 2)))

    def search(self) -> Lines:
        """A loop with a part that runs only if it was not left, and a result that says where."""
        dice, outer = self.dice, self._ranges(Enclosure(), self.dice.between(0, 1))
        scope = Enclosure().inside(*outer)
        span, place = self.say.range(scope), DrawnVariable(f"s{next(self._numbers)}", i32, 0)
        inside = scope.inside(span)
        found = self.dialect.assign(place.name, "", self.dialect.cast(span.counter.name, i32))
        leave, conclude = self.dialect.loop_else(f"done{next(self._numbers)}")
        test = self.dialect.branch(self.say.event(inside), found + leave, [])
        parts = dice.shuffled([test, self._block(inside, dice.between(0, 1))])
        lines = self.dialect.scalar(place, "-1") + self._nest([span], [*parts[0], *parts[1]])
        lines += conclude(self._block(scope, 1))
        cell = self.say.use(
            DrawnVariable("places", i32, 1), *[*map(self.say.near, scope.counters), "0"][:1]
        )
        return self._nest(outer, lines + self.dialect.assign(cell, "", place.name))

    def exchanging(self) -> Lines:
        """Sweeps between two arrays that change places."""
        dialect, rank = self.dialect, self.dice.between(1, 2)
        if isinstance(dialect, C) and not dialect.has_pointers:
            return self.converging()
        old, new = (DrawnVariable(name, self.say.dtype, rank) for name in ("uv", "UV")[rank - 1])
        names = "jk"[:rank]
        shifted = ([plus(name, self.dice.between(-1, 1)) for name in names] for _ in range(2))
        value = " + ".join(self.say.use(old, *at) for at in shifted)
        store = self._store(self.say.use(new, *names), new.dtype, "", value)
        sweep = self._nest([LoopHead(Counter(name, 1, "n"), "1", "n") for name in names], store)
        sweep += dialect.exchange(old, new)
        if self.dice.chance(50):
            return dialect.loop("r", "0", "m", 1, sweep)
        return self._repeated(Enclosure(), lambda _: sweep, self.say.use(old, *"1" * rank), "r")

    def selecting(self) -> Lines:
        """Reductions that are spelt with a test."""
        dice, dialect = self.dice, self.dialect
        ranges = self._ranges(Enclosure(), dice.between(1, 2))
        scope, best = (
            Enclosure().inside(*ranges),
            DrawnVariable(f"s{next(self._numbers)}", self.say.dtype, 0),
        )
        source = DrawnVariable(
            SCORES if len(ranges) == 1 else SCORES.upper(), best.dtype, len(ranges)
        )
        term = self.say.use(source, *map(self.say.near, scope.counters))
        head, tail = dialect.scalar(best, dice.pick(("1", "0", "0"))), self._returned(best)
        wins = f"{term} {dice.pick(('>', '>', '<', '>=', '<='))} {best.name}"
        body = dialect.branch(wins, dialect.assign(best.name, "", term), [])
        match dice.pick(("maximum", "position", "position", "records", "any", "sum")):
            case "position":
                place = DrawnVariable(f"s{next(self._numbers)}", i32, 0)
                at = dialect.cast(dice.pick(scope.counters).name, i32)
                parts = dice.shuffled([(best.name, term), (place.name, at)])
                then = [line for name, value in parts for line in dialect.assign(name, "", value)]
                head, body = head + dialect.scalar(place, "-1"), dialect.branch(wins, then, [])
                tail += dialect.assign(
                    self.say.use(DrawnVariable("places", i32, 1), "0"), "", place.name
                )
            case "records":
                outcomes = DrawnVariable(
                    ("records", "RECORDS")[len(ranges) - 1], bool_, len(ranges)
                )
                kept = self.say.use(outcomes, *map(self.say.near, scope.counters))
                body = dialect.assign(kept, "", wins)
                body += dialect.branch(kept, dialect.assign(best.name, "", term), [])
            case "any":
                joint, start = dice.pick(((dialect.either, False), (dialect.both, True)))
                head = dialect.truth(best.name, start)
                test = self.say.event(scope, term)
                body = dialect.assign(best.name, "", f"{best.name} {joint} {test}")
            case "sum":
                total = dialect.select(self.say.event(scope), f"{best.name} + {term}", best.name)
                body = dialect.assign(best.name, "", total)
        if dice.chance(40):
            return self._repeated(
                Enclosure(), lambda _: head + self._nest(ranges, body) + tail, name="r"
            )
        return head + self._nest(ranges, body) + tail

    def slices(self) -> Lines:
        """Parts of an array whose ends come from data."""
        row = LoopHead(Counter("i", 0, "n"), "0", "n")
        scope = Enclosure().inside(row)
        low, high = self.say.offset(scope), self.say.offset(scope, 1)
        span = self.dice.pick((f"{low}:{high}", f":{high}", f"{low}:", f"{low}:{high}:2"))
        part, other = (self.say.use(DrawnVariable(name, self.say.dtype, 1), span) for name in "xy")
        cell = self.say.use(DrawnVariable("own", self.say.dtype, 1), "i")
        forms = (f"{part} += {cell}", f"{part} = {cell}", f"{cell} = ({part} > 1).sum()")
        return self._nest([row], [self.dice.pick((*forms, f"{other} = {other} * 2 + {cell}"))])

    def dispatch(self) -> Lines:
        """A loop round a `switch`."""
        ranges = self._ranges(Enclosure(), self.dice.between(1, 2))
        return self._nest(ranges, self._switch(Enclosure().inside(*ranges)))

    def walking(self) -> Lines:
        """A pointer that moves through an array, perhaps only where the data say."""
        dice, dialect = self.dice, self.dialect
        target, name = DrawnVariable("x", self.say.dtype, 1), f"turn{next(self._numbers)}"
        start = f"&{self.say.use(target, '0')}"
        head = [f"{C_TYPES[target.dtype]} *{name} = {start};"]
        span = LoopHead(Counter("i", 0, "n"), "0", "n")
        if dice.chance(40):
            body = dialect.assign(f"*{name}", "+", self.say.value(Enclosure(), 1))
            body = self._exit(Enclosure(), f"*{name}") * dice.chance(50) + body
            loop = f"for (; {name} {dice.pick(('<', '!='))} {start} + n; {name}++) {{"
            return [*head, loop, *(f"    {line}" for line in body), "}"]
        scope = Enclosure().inside(span)
        body = dialect.assign(f"*{name}++", "", self.say.value(scope, 1))
        if dice.chance(50):
            body = dialect.branch(self.say.event(scope), body, [])
        return head + self._nest([span], body + self._exit(scope) * dice.chance(40))

    def _repeated(
        self, scope: Enclosure, body: _Body, watched: str | None = None, name: str | None = None
    ) -> Lines:
        """A loop that ends on a test of `watched` or of some cell, or else after a few turns.

        The body of one with a `name` has the usual iterators to itself.
        """
        dice, dialect, most = self.dice, self.dialect, self.dice.pick(("3", "m", "n", "5"))
        form = dice.weighted({"while": 4, "for": 4, "forever": 1, "do": 2 * isinstance(dialect, C)})
        if form == "for":
            counter = Counter(name or "ijkl"[len(scope.counters)], 0, most)
        else:
            counter = Counter(f"turn{next(self._numbers)}", 1, f"{most} + 1")
        inside = replace(scope, counters=(*scope.counters, counter))
        lines = body(inside)
        if form in ("for", "forever"):
            leave = self._exit(inside, watched, ends=True)
            lines = leave + lines if dice.chance(50) else lines + leave
        if form == "for":
            return dialect.loop(counter.name, "0", most, 1, lines)
        lines = dialect.assign(counter.name, "+", "1") + lines
        head, more = dialect.counter(counter.name), f"{counter.name} < {most}"
        if form == "forever":
            stop = dialect.branch(dialect.negated(more), dialect.jump("break"), [])
            return head + dialect.repeat(dialect.always, stop + lines)
        tests = dice.shuffled([more, dialect.negated(self.say.event(scope, watched))])
        repeat = dialect.repeat_after if isinstance(dialect, C) and form == "do" else dialect.repeat
        return head + repeat(f" {dialect.both} ".join(tests), lines)

    def _exit(self, scope: Enclosure, watched: str | None = None, ends: bool = False) -> Lines:
        """It `ends` the loop that it is in, or else may only skip the rest of an iteration."""
        word = self.dice.weighted({"break": 6, "return": 1, "continue": 0 if ends else 6})
        last = self._statement(scope, self.say.value(scope, 1)) if self.dice.chance(20) else []
        return self.dialect.branch(
            self.say.event(scope, watched), last + self.dialect.jump(word), []
        )

    def _switch(self, scope: Enclosure) -> Lines:
        dice, dialect = self.dice, self.dialect
        assert isinstance(dialect, C)
        block = super()._block
        choice = dice.pick((self.say.offset(scope), *(each.name for each in scope.counters)))
        # A case that does not end in a jump falls through.
        ends = [[], [], *map(dialect.jump, ("break", "break", "continue", "return"))]
        arms = [block(scope, 1) + dice.pick(ends) for _ in range(dice.between(2, 3))]
        labels = dice.shuffled(("case 0", "case 1", "case 2", "default"))
        return dialect.switch(choice, dict(zip(labels, arms, strict=False)))

    def _residual(self) -> Lines:
        span, worst = self.say.range(Enclosure()), self._local("s", 0)
        term = self.say.value(Enclosure().inside(span), 1)
        update = self._store(worst.name, worst.dtype, self.dice.pick(("max", "+")), term)
        lines = self.dialect.scalar(worst, "0") + self._nest([span], update)
        return lines + self._exit(Enclosure(), worst.name, ends=True)

    def _effect(self) -> Lines:
        """In C, a call that may do anything to what it is given."""
        if not isinstance(self.dialect, C):
            return []
        cell, dtype = self.say.cell(Enclosure())
        return self.dialect.effect(cell, dtype)

    def _block(self, scope: Enclosure, most: int) -> Lines:
        dice, dialect, block = self.dice, self.dialect, super()._block
        if not (most and dice.chance(self.say.roughness)):
            return block(scope, most)
        in_c, has_room = isinstance(dialect, C), len(scope.counters) < 3
        match dice.weighted({"exit": 5, "loop": 2 * has_room, "switch": 2 * in_c, "goto": in_c}):
            case "loop":
                return self._repeated(scope, lambda inside: block(inside, most))
            case "switch":
                return self._switch(scope)
            case "goto":
                label = f"past{next(self._numbers)}"
                skip = dialect.branch(self.say.event(scope), [f"goto {label};"], [])
                return [*skip, *block(scope, most), f"{label}:;"]
        before = dice.between(0, most - dice.chance(60))
        return block(scope, before) + self._exit(scope) + block(scope, most - before)

    def _returned(self, scalar: DrawnVariable) -> Lines:
        """Early returns give no value, so this one is stored."""
        out = DrawnVariable("out", scalar.dtype, 1)
        out = next((each for each in self.say.used if each.name == out.name), out)
        return self.dialect.assign(self.say.use(out, "0"), "", scalar.name)
