"""Random kernels, as the Python or C source that a user might write."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

from loopwright.fuzz.dialects import DIALECTS, Dialect, DrawnVariable, Language, Lines
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.phrases import Counter, Enclosure, LoopHead, Phrases, plus
from loopwright.fuzz.specimen import Specimen
from loopwright.ir.types import DType, FpMode

_NAME = "f"


def random_kernel(
    dice: Dice,
    language: Language | None = None,
    affine: bool | None = None,
    fp: FpMode = "strict",
    dialect: Dialect | None = None,
) -> Specimen:
    """An `affine` kernel has no guard or subscript that depends on data.

    A mode other than "strict" matters only to reals, so it gets kernels that compute with them.
    """
    language = language or ("c" if dice.chance(30) else "python")
    affine = not dice.chance(30) if affine is None else affine
    phrases = Phrases(dice, dialect or DIALECTS[language], affine, real=fp != "strict")
    return KernelWriter(phrases).specimen(fp)


def _stack_of(matrix: DrawnVariable) -> DrawnVariable:
    """Another part of a program may use the matrix itself."""
    return replace(matrix, name=matrix.name * 2, rank=3)


class KernelWriter:
    def __init__(self, phrases: Phrases) -> None:
        self.say, self.dice, self.dialect = phrases, phrases.dice, phrases.dialect
        self._numbers = count()

    def specimen(self, fp: FpMode) -> Specimen:
        body = self.dice.weighted(self.idioms(fp))()
        lines = self.dialect.function(_NAME, list(self.say.used), body)
        return Specimen(self.dialect.language, "\n".join(lines) + "\n", _NAME)

    def idioms(self, fp: FpMode) -> dict[Callable[[], Lines], int]:
        # Free-form code seldom has the shapes that storage steps look for, so those have idioms.
        return {
            self.free: 9,
            self.scalar: 3 if self.say.affine else 9,
            self.row: 1,
            self.pipeline: 4,
            self.reductions: 2,
            self.stencil: 2,
            self.elimination: 1,
            self.gathering: 1,
            self.window: 1,
            self.columns: 1,
            self.array_product: 1,
            self.product: 6 if fp == "fast" else 2,
        }

    def free(self) -> Lines:
        """Imperfect nests of arbitrary statements."""
        scope, head, tail = Enclosure(), [], []
        if self.dice.chance(20):
            total = self._local("s", 0)
            head += self.dialect.scalar(total, str(self.dice.between(0, 1)))
            scope = scope.declaring(total)
            if self.dice.chance(60):
                tail = self._returned(total)
        if self.dice.chance(20):
            table = self._local("t", self.dice.between(1, 2))
            head += self.dialect.array(table, [self.say.LOCAL_EXTENT] * table.rank, zeroed=True)
            scope = scope.declaring(table)
        nests = self.dice.weighted({1: 5, 2: 4, 3: 1})
        body = [line for _ in range(nests) for line in self._loop(scope, 4 - nests)]
        return [*head, *body, *tail]

    def scalar(self) -> Lines:
        """A scalar that each iteration sets and then uses. It may outlive the iteration."""
        dice, outer = self.dice, self._ranges(Enclosure(), self.dice.between(1, 2))
        scope, scalar = Enclosure().inside(*outer), self._local("s", 0)
        head, tail, value = [], [], self.say.value(scope)
        body = self.dialect.scalar(scalar, value)
        if dice.chance(55):
            head, body = (
                self.dialect.scalar(scalar, "1"),
                self._store(scalar.name, scalar.dtype, "", value),
            )
            tail = (
                self._returned(scalar)
                if dice.chance(30)
                else self._consumer(Enclosure(), scalar.name)
            )
            if dice.chance(20 if self.say.affine else 70):
                body = self.dialect.branch(self.say.condition(scope), body, [])
        if dice.chance(30):
            inner = self.say.range(scope)
            term = self.say.value(scope.inside(inner))
            body += self._nest([inner], self._store(scalar.name, scalar.dtype, "+", term))
        if dice.chance(50):
            # Nothing but the scalar ties the iterations together.
            own = self.say.argument("own" if len(outer) == 1 else "OWN")
            cell = self.say.use(own, *map(self.say.near, scope.counters))
            body += self._store(cell, own.dtype, "", scalar.name)
        else:
            body += self._consumer(scope, scalar.name)
        if dice.chance(25):
            # Code that only one iteration runs tempts isl to move it out of the loop.
            edge = (
                f"{outer[0].counter.name} == {dice.pick((plus(outer[0].high, -1), outer[0].low))}"
            )
            kept = self.say.argument("edge")
            body += self.dialect.branch(
                edge, self._store(self.say.use(kept, "0"), kept.dtype, "", scalar.name), []
            )
        body += self._block(scope.declaring(scalar), dice.chance(25))
        return [*head, *self._nest(outer, body), *tail]

    def row(self) -> Lines:
        """A row that each iteration fills and then uses. It may be an argument."""
        dice, outer = self.dice, self._ranges(Enclosure(), self.dice.between(1, 2))
        scope = Enclosure().inside(*outer)
        length = dice.pick(("m", "3"))
        row = LoopHead(Counter("l", 0, length), "0", length)
        work = self._local("t", 1)
        is_local = dice.chance(70)
        work = work if is_local else replace(work, name="work")
        head = self.dialect.array(work, [plus(length, 1)], zeroed=False) if is_local else []
        spell = self.dialect.cell if is_local else lambda _, at: self.say.use(work, *at)
        cell, other = spell(work.name, ["l"]), spell(work.name, [f"{length} - 1 - l"])
        scope = scope.inside(row)
        body = self._nest([row], self._store(cell, work.dtype, "", self.say.value(scope)))
        body += self._nest([row], self._consumer(scope, dice.pick((cell, other))))
        if dice.chance(50):
            return self._nest(outer, head + body)
        return head + self._nest(outer, body)

    def pipeline(self) -> Lines:
        """Stages that each fill a local array from a neighbourhood of the one before."""
        dice = self.dice
        sizes = dice.pick((["n"], ["n", "m"], ["n", "2"], ["1", "m"]))
        names = "ij"[: len(sizes)]
        lines: Lines = []
        source, margin = None, dice.between(0, 2)
        for last in [False] * dice.weighted({1: 3, 2: 1}) + [True]:
            slack = dice.between(0, margin) if source else 0
            margin -= slack
            shape = [plus(sizes[0], margin), *sizes[1:]]
            ranges = [LoopHead(Counter(n, 0, e), "0", e) for n, e in zip(names, shape, strict=True)]
            scope = Enclosure().inside(*ranges)
            if source is None:
                value = self.say.value(scope)
            else:
                taps = [[plus("i", offset), *names[1:]] for offset in dict.fromkeys((0, slack))]
                value = " + ".join(self.dialect.cell(source.name, tap) for tap in taps)
            if last:
                return lines + self._nest(ranges, self._consumer(scope, f"({value})"))
            source = self._local("t", len(sizes))
            lines += self.dialect.array(source, shape, zeroed=dice.chance(10))
            cell = self.dialect.cell(source.name, names)
            lines += self._nest(ranges, self._store(cell, source.dtype, "", value))
        return lines

    def reductions(self) -> Lines:
        """Updates of one cell, by one operator or several, and perhaps a look at it in between."""
        dice, ranges = self.dice, self._ranges(Enclosure(), self.dice.between(1, 2))
        scope = Enclosure().inside(*ranges)
        total = self.say.argument("total")
        cell = self.say.use(
            total, self.say.subscript(scope, dice.pick((None, scope.counters[0])), False)
        )
        body: Lines = []
        for _ in range(dice.between(1, 2)):
            update = self._store(cell, total.dtype, self._operator(), self.say.value(scope, 1))
            guarded = (
                self.dialect.branch(self.say.condition(scope), update, [])
                if dice.chance(25)
                else None
            )
            body += guarded or update
        return self._nest(ranges, body + (self._consumer(scope, cell) if dice.chance(20) else []))

    def stencil(self) -> Lines:
        """Sweeps over a grid, in place or between two arrays."""
        dice, rank = self.dice, self.dice.between(1, 2)
        names = "jk"[:rank]
        grids = [self.say.argument(name if rank == 1 else name.upper()) for name in "ab"]
        ranges = [LoopHead(Counter(name, 1, "n"), "1", "n") for name in names]
        sweeps: Lines = []
        for target, source in dice.pick(([grids[:1] * 2], [grids, grids[::-1]])):
            taps = [
                self.say.use(source, *(plus(name, dice.between(-1, 1)) for name in names))
                for _ in range(dice.between(2, 3))
            ]
            if target == source and dice.chance(50):
                # A recurrence along every axis.
                taps[:rank] = [
                    self.say.use(source, *(plus(name, -(name == axis)) for name in names))
                    for axis in names
                ]
            value = " + ".join(taps)
            if target == source and target.dtype.is_float:
                # The division makes the recurrence slow enough to be worth interleaving.
                value = f"({value}) / 2"
            store = self._store(self.say.use(target, *names), target.dtype, "", value)
            if target == source and rank == 2 and dice.chance(30):
                # Array code first brings in the row above, in a loop of its own.
                above = self.say.use(source, "j - 1", "k")
                first = self._store(self.say.use(target, *names), target.dtype, "+", above)
                row = [*self._nest(ranges[1:], first), *self._nest(ranges[1:], store)]
                sweeps += self._nest(ranges[:1], row)
            else:
                sweeps += self._nest(ranges, store)
        return self.dialect.loop("i", "0", "m", 1, sweeps) if dice.chance(65) else sweeps

    def product(self) -> Lines:
        """A matrix product, a batch of them, or something that nearly is one."""
        dice = self.dice
        left, right, result = (self.say.argument(name) for name in "ABC")
        if dice.chance(12):
            left, result = _stack_of(left), _stack_of(result)
            term = f"{self.say.use(left, *'lik')} * {self.say.use(right, *'kj')}"
            body = self._store(self.say.use(result, *"lij"), result.dtype, "+", term)
            axes = zip("lijk", "mnmn", strict=True)
            return self._nest(
                [LoopHead(Counter(name, 0, end), "0", end) for name, end in axes], body
            )
        limits = {"i": "n", "j": dice.pick("nm"), "k": dice.pick("nm3")}
        ranges = [LoopHead(Counter(n, 0, limits[n]), "0", limits[n]) for n in dice.shuffled("ijk")]
        if dice.chance(15):
            ranges[2] = LoopHead(ranges[2].counter, "0", ranges[0].counter.name)
        factors = [
            self.say.use(result if dice.chance(8) else left, *dice.pick(("ik", "ik", "ki"))),
            self.say.use(right, *dice.pick(("kj", "kj", "jk", ("k + 1", "j")))),
        ]
        value = " * ".join(["2"] * dice.chance(20) + factors)
        cell, op = self.say.use(result, *"ij"), dice.pick("+++-")
        if ranges[2].counter.name != "k" or not dice.chance(50):
            return self._nest(ranges, self._store(cell, result.dtype, op, value))
        total = self._local("s", 0)
        body = self.dialect.scalar(total, "0")
        body += self._nest(ranges[2:], self._store(total.name, total.dtype, op, value))
        return self._nest(ranges[:2], body + self._store(cell, result.dtype, "", total.name))

    def array_product(self) -> Lines:
        """A product as array code has it: over slices, or into a temporary for each pixel."""
        left, right, result = (self.say.argument(name) for name in "ABC")

        def heads(names: str, *ends: str) -> list[LoopHead]:
            return [LoopHead(Counter(n, 0, e), "0", e) for n, e in zip(names, ends, strict=True)]

        if self.dice.chance(50):
            at = plus("k + i", self.dice.between(0, 1))
            term = f"{self.say.use(left, at, 'i')} * {self.say.use(right, at, 'j')}"
            body = self._store(self.say.use(result, *"ij"), result.dtype, "+", term)
            return self._nest(heads("ijk", "n", "m", "n - i"), body)
        sums, result = self._local("t", 2), _stack_of(result)
        cell, tile = self.dialect.cell(sums.name, ["r", "l"]), heads("rl", "n", "m")
        term = f"{self.say.use(left, 'r', 'i + k')} * {self.say.use(right, *'kl')}"
        body = self.dialect.array(sums, ["n + 1", "m + 1"], zeroed=False)
        body += self._nest(tile, self._store(cell, sums.dtype, "", "0"))
        body += self._nest(tile + heads("k", "m"), self._store(cell, sums.dtype, "+", term))
        body += self._nest(tile, self._store(self.say.use(result, *"ijr"), result.dtype, "+", cell))
        return self._nest(heads("ij", "2", "2"), body)

    def elimination(self) -> Lines:
        """A substitution, a factorisation, or a closure through pivots."""
        matrix, vector = self.say.argument("A"), self.say.argument("b")
        whole = [LoopHead(Counter(name, 0, "n"), "0", "n") for name in "ijk"]

        def update(cells: str, op: str) -> Lines:
            operands = [(matrix if len(at) == 2 else vector, at) for at in cells.split()]
            target, left, right = (self.say.use(variable, *at) for variable, at in operands)
            term = f"({left} {'+' if op == 'min' else '*'} {right})"
            return self._store(target, matrix.dtype, op, term)

        match self.dice.between(0, 2):
            case 0:
                earlier = self._nest([replace(whole[1], high="i")], update("i ij j", "-"))
                return self._nest(whole[:1], earlier + update("i ii i", ""))
            case 1:
                rest = [replace(each, low="i + 1") for each in whole[1:]]
                row = update("ji ji ii", "") + self._nest(rest[1:], update("jk ji ik", "-"))
                return self._nest([whole[0], rest[0]], row)
        return self._nest(whole, update("jk ji ik", "min"))

    def gathering(self) -> Lines:
        """Cells that each gather from many others: by intervals, by columns, or over all pairs."""
        matrix, other = self.say.argument("A"), self.say.argument("B")
        outer, middle, inner = (LoopHead(Counter(name, 0, "n"), "0", "n") for name in "ijk")

        def update(target: str, op: str, *cells: str, source: DrawnVariable = matrix) -> Lines:
            term = " + ".join(self.say.use(source, *cell.split(",")) for cell in cells)
            return self._store(self.say.use(matrix, *target.split(",")), matrix.dtype, op, term)

        match self.dice.between(0, 2):
            case 0:
                ranges = [replace(middle, high="n - i"), replace(inner, low="j", high="j + i")]
                body = update("j,j + i", self.dice.pick(("min", "+")), "j,k", "k + 1,j + i")
                return self._nest([replace(outer, low="1"), *ranges], body)
            case 1:
                total, column = self._local("s", 0), self.say.use(matrix, "k", "i")
                body = self.dialect.scalar(total, "0")
                term = f"{column} + {self.say.use(matrix, 'k', 'j')}"
                body += self._nest([inner], self._store(total.name, total.dtype, "+", term))
                body += self._nest([inner], self._store(column, matrix.dtype, "-", total.name))
                earlier = self._nest([replace(middle, high="i")], body)
                return self._nest([outer], earlier + self._nest([inner], update("k,i", "+", "k,i")))
        body = update("i,0", "+", "j,0", "i,1", source=other)
        return self._nest([outer, middle], self.dialect.branch("i != j", body, []))

    def window(self) -> Lines:
        """A sum over neighbours, which at the ends are clamped, wrapped around or left out. Or a
        row that is repeated."""
        dice, dialect = self.dice, self.dialect
        target, source = (self.say.argument(name) for name in "ab")
        if dice.chance(30):
            cell = self.say.use(source, f"i % {dice.between(2, 3)}")
            body = self._store(self.say.use(target, "i"), target.dtype, "+", cell)
            return self._nest([LoopHead(Counter("i", 0, "n"), "0", "n")], body)
        at, reach = "i + j - 1", dice.pick(("3", "3", "m"))
        clamped = dialect.extremum("min", dialect.extremum("max", at, "0"), "n - 1")
        index = dice.pick((at, clamped, f"({at} + n) % n" if reach == "3" else clamped))
        body = self._store(
            self.say.use(target, "i"), target.dtype, "+", self.say.use(source, index)
        )
        if index == at:
            body = dialect.branch(f"i + j >= 1 {dialect.both} {at} < n", body, [])
        ends = {"i": "n", "j": reach}
        return self._nest([LoopHead(Counter(c, 0, end), "0", end) for c, end in ends.items()], body)

    def columns(self) -> Lines:
        """A local that is swept by columns, into a matrix whose formula changes at the diagonal."""
        source, result, work = self.say.argument("A"), self.say.argument("B"), self._local("t", 2)
        heads = [LoopHead(Counter(name, 0, "n"), "0", "n") for name in "ij"]
        cell, mirrored = (self.dialect.cell(work.name, ["j", at]) for at in ("i", "n - 1 - i"))
        body = self.dialect.array(work, ["n + 1", "n + 1"], zeroed=False)
        body += self._nest(heads, self._store(cell, work.dtype, "", self.say.use(source, *"ij")))
        test = f"i {self.dice.pick(('<', '>=', '<='))} j"
        value = self.dialect.select(test, cell, f"{mirrored} + {cell}")
        stored = self._store(self.say.use(result, *"ij"), result.dtype, "+", value)
        return body + self._nest(heads, stored)

    def _local(self, stem: str, rank: int) -> DrawnVariable:
        return DrawnVariable(f"{stem}{next(self._numbers)}", self.say.element(), rank)

    def _ranges(self, scope: Enclosure, depth: int) -> list[LoopHead]:
        ranges: list[LoopHead] = []
        for _ in range(depth):
            ranges.append(self.say.range(scope.inside(*ranges)))
        return ranges

    def _nest(self, ranges: list[LoopHead], body: Lines) -> Lines:
        for each in reversed(ranges):
            header = each.counter.name, each.low, each.high
            if isinstance(each.step, str):
                body = self.dialect.stride(*header, each.step, body)
            else:
                body = self.dialect.loop(*header, each.step, body)
        return body

    def _loop(self, scope: Enclosure, most: int) -> Lines:
        span = self.say.range(scope)
        return self._nest([span], self._block(scope.inside(span), self.dice.between(1, most)))

    def _block(self, scope: Enclosure, most: int) -> Lines:
        """At most `most` statements, under any loops and guards."""
        dice, depth = self.dice, len(scope.counters)
        if most > 1 and dice.chance(60):
            first = dice.between(1, most - 1)
            return self._block(scope, first) + self._block(scope, most - first)
        if not most:
            return []
        if dice.chance({1: 60, 2: 15}.get(depth, 0)):
            return self._loop(scope, most)
        if dice.chance(14 if self.say.affine else 30):
            test, split = self.say.condition(scope), most > 1 and dice.chance(50)
            then = self._block(scope, most - split)
            return self.dialect.branch(test, then, self._block(scope, split))
        return self._statement(scope, self.say.value(scope))

    def _operator(self) -> str:
        bitwise = dict.fromkeys("^|&", int(not self.say.dtype.is_float))
        return self.dice.weighted({"+": 5, "-": 1, "*": 1, "max": 2, "min": 1} | bitwise)

    def _statement(self, scope: Enclosure, value: str) -> Lines:
        op = self._operator() if self.dice.chance(50) else ""
        # An update whose cell ignores a loop is a reduction over that loop.
        if op and scope.counters and self.dice.chance(50):
            scope = Enclosure(tuple(self.dice.shuffled(scope.counters)[1:]), scope.locals)
        return self._store(*self.say.cell(scope), op, value)

    def _store(self, target: str, dtype: DType, op: str, value: str) -> Lines:
        if op in ("max", "min"):
            op, value = "", self.dialect.extremum(op, target, value)
        # Python's scalars take the type of what is assigned, and NumPy refuses some narrowing.
        if self.say.mixed and self.dialect.language == "python" and "[" not in target:
            value = self.dialect.cast(value, dtype)
        return self.dialect.assign(target, op, value)

    def _consumer(self, scope: Enclosure, value: str) -> Lines:
        if self.dice.chance(50):
            value = f"{value} + {self.say.value(scope, 1)}"
        return self._statement(scope, value)

    def _returned(self, scalar: DrawnVariable) -> Lines:
        if self.dialect.language == "python":
            return [f"return {scalar.name}"]
        return self.dialect.assign(self.say.use(self.say.argument("out"), "0"), "", scalar.name)
