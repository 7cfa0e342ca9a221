"""The shapes of loop that a pass of `lower/` looks for, which random nests seldom have."""

from collections.abc import Callable

from loopwright.fuzz.dialects import DrawnVariable, Lines
from loopwright.fuzz.phrases import plus
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.types import DType, f32, f64, i32, u8

# The argument whose reals may be NaNs, infinities and zeros of either sign.
SPECIAL = "special"
# The one whose last bits may differ from the source's. Its program runs under "fast".
APPROXIMATE = "approximate"


def idioms(say: Writer) -> Lines:
    return say.dice.weighted(_KINDS)(say)


def _term(say: Writer, *atoms: str, depth: int = 2) -> str:
    """Arithmetic that is exact, or rounds alike everywhere."""
    dice, dialect = say.dice, say.dialect
    if not depth:
        return dice.pick(atoms)
    left, right = _term(say, *atoms, depth=dice.between(0, depth - 1)), dice.pick(atoms)
    match dice.weighted({"pair": 5, "half": 2, "extremum": 1, "select": 1}):
        case "pair":
            return f"({left} {dice.pick('+-*')} {right})"
        case "half":
            return f"({left} {'/' if say.dtype.is_float else dialect.quotient} 2)"
        case "extremum":
            return dialect.extremum(dice.pick(("min", "max")), left, right)
    return dialect.select(f"{right} > 1", left, dice.pick(atoms))


def _variable(say: Writer, name: str, value: str, dtype: DType | None = None) -> Lines:
    return say.dialect.scalar(DrawnVariable(name, dtype or say.dtype, 0), value)


def _store(say: Writer, cell: str, *atoms: str) -> Lines:
    return say.dialect.assign(cell, "", _term(say, *atoms))


def _escape(say: Writer) -> Lines:
    """For each `i`, a loop that the data end after a number of iterations of its own."""
    dice, dialect = say.dice, say.dialect
    count, leave = dialect.assign("c0", "+", "1"), dialect.jump("break")
    if dice.chance(35):
        first = f"{say.cell('a', 'i')} * {say.cell('a', 'i')} * 40"
        halved = dialect.assign("v0", "", f"v0 {'/' if say.dtype.is_float else dialect.quotient} 2")
        odd = dialect.branch("v0 > 9", dialect.assign("v0", "-", "3"), count) * dice.chance(50)
        loop = dialect.repeat("v0 > 1", [*halved, *odd, *count])
    else:
        first = say.cell(SPECIAL, "i")
        loads = say.cell("a", "i"), say.cell("a", "j"), say.cell("A", "j", "i")
        body = [
            [
                *_variable(say, "t0", _term(say, "v0", dice.pick(loads))),
                *_store(say, "v0", "t0", "v0"),
            ],
            dialect.branch(f"v0 > {dice.pick(('1', '9', loads[1]))}", leave, []),
            dialect.branch("v0 < 1", dice.pick((count, dialect.jump("continue"))), []),
            dialect.assign("c0", "+", dice.pick("1j")),
        ]
        lines = [line for part in dice.shuffled(body) for line in part]
        loop = dialect.loop("j", "0", "m", dice.pick((1, 1, 2, -1)), lines)
    after = dialect.assign(say.cell("b", "i"), "", "v0") * dice.chance(70)
    after += dialect.assign(say.cell(say.array("counts", i32), "i"), "", "c0")
    return say.nest("i", [*_variable(say, "v0", first), *dialect.counter("c0"), *loop, *after])


def _arms(say: Writer) -> Lines:
    """A recurrence whose tests have work in both arms, on cells that may be one."""
    dice, dialect = say.dice, say.dialect
    own, left, above = (say.cell("A", *at) for at in ("ij", ("i", "j - 1"), ("i - 1", "j")))
    given = say.cell(SPECIAL, "j"), say.cell("b", "i")
    atoms = "v0", "v1", left, above, *given

    def store(target: str) -> Lines:
        other = dice.pick((own, say.cell("A", "i", "1")) if dice.chance(10) else atoms)
        value = f"{dice.pick(atoms)} {dice.pick('+-*')} {other}"
        return dialect.assign(target, dice.pick(("", "", "+", "-")), value)

    def choice(always: str, depth: int) -> Lines:
        def arm() -> Lines:
            if depth and dice.chance(25):
                return choice(always, depth - 1)
            others = [dice.weighted({"v0": 4, "v1": 8, own: 1, left: 1})] * dice.chance(40)
            return [line for each in dice.shuffled([always, *others]) for line in store(each)]

        test = f"{dice.pick(atoms)} {dice.pick(('<', '>=', '==', '!='))} {dice.pick(given)}"
        return dialect.branch(test, arm(), arm())

    body = choice(dice.pick((own, "v0")), 1) + dialect.assign(say.cell("a", "j"), "", "v0 - v1")
    return _variable(say, "v0", "1") + _variable(say, "v1", "2") + say.nest("ij", body, "2")


def _switch(say: Writer) -> Lines:
    """A size chooses among several formulas."""
    atoms, cases = (say.cell(SPECIAL, "i"), say.cell("b", "i")), say.dice.between(3, 5)
    value = _term(say, *atoms)
    for case in range(cases):
        value = say.dialect.select(f"m % {cases + 1} == {case}", _term(say, *atoms), value)
    return say.nest("i", say.dialect.assign(atoms[1], "", value))


def _fixed_test(say: Writer) -> Lines:
    """A test or a division that the loop does not change, and that may guard what would trap."""
    dice, dialect = say.dice, say.dialect
    own, one, other = (say.cell(name, "i") for name in ("b", "a", SPECIAL))
    quotient = dialect.cast(f"(n + 3) {dialect.quotient} k0", say.dtype)
    body = dice.pick(
        (
            dialect.assign(own, "+", dialect.select("t0 > 1", one, other)),
            dialect.branch("t0 > 1", _store(say, own, one, own), _store(say, own, other, own)),
            dialect.branch("t0 > 1", [*_store(say, own, one), *_store(say, other, own)], []),
            dialect.branch(f"{one} > 0 {dialect.both} t0 > 1", _store(say, own, other, "t0"), []),
            dialect.branch(
                f"{one} > 1 {dialect.both} k0 > 0", dialect.assign(own, "+", quotient), []
            ),
        )
    )
    divisor = f"{say.cell(say.array('index', i32), 'r')} % 3"
    fixed = [*_variable(say, "t0", say.cell("a", "r")), *_variable(say, "k0", divisor, i32)]
    return dialect.loop("r", "0", "3", 1, [*fixed, *say.nest("i", body)])


def _recurrence(say: Writer) -> Lines:
    """A table in which each cell follows from those above and to its left."""
    dice, dialect = say.dice, say.dialect
    offsets = (0, -1), (-1, 0), *dice.shuffled(((-1, -1), (-1, 1), (0, 0)))[: dice.between(0, 2)]
    own, total = say.cell("A", *"ij"), say.cell("B", *"ij")
    for i, j in offsets:
        cell = say.cell("A", plus("i", i), plus("j", j))
        total = dice.pick((f"({total} - {cell})", dialect.extremum("min", total, cell)))
    store = dialect.assign(own, "", total)
    return say.nest(
        "ij", dialect.branch(f"{total} < {own}", store, []) if dice.chance(20) else store, "1"
    )


def _choice(say: Writer) -> Lines:
    """The data choose between two formulas, or the best of a row and its place."""
    dice, dialect = say.dice, say.dialect
    own, atoms = say.cell("b", "i"), (say.cell(SPECIAL, "i"), say.cell("a", "i"))
    test = f"{atoms[0]} {dice.pick(('>', '<=', '!='))} {dice.pick(('0', atoms[1]))}"
    match dice.weighted({"value": 1, "arms": 1, "variable": 1, "place": 2}):
        case "value":
            body = dialect.assign(
                own, "", dialect.select(test, *(_term(say, *atoms) for _ in "ab"))
            )
        case "arms":
            body = dialect.branch(test, _store(say, own, *atoms), _store(say, own, *atoms))
        case "variable":
            changed = dialect.branch(test, _store(say, "t0", "t0", *atoms), [])
            body = [*_variable(say, "t0", atoms[1]), *changed, *_store(say, own, "t0")]
        case _:
            new = say.cell(SPECIAL, "i + j")
            record = [*dialect.assign("t0", "", new), *dialect.assign("c0", "", "j")]
            search = dialect.branch(f"{new} {dice.pick(('>', '<', '>='))} t0", record, [])
            body = [
                *(*_variable(say, "t0", atoms[1]), *dialect.counter("c0")),
                *dialect.loop("j", "0", "m", 1, search),
                *dialect.assign(say.cell(say.array("counts", i32), "i"), "", "c0"),
            ]
    return say.nest("i", body)


def _filled(say: Writer) -> Lines:
    """A new array that is filled, and then changed in part."""
    dice, dialect = say.dice, say.dialect
    shape = dice.pick((("n", "m"), ("n", "m + 1"), ("n", "m", "3"), ("2", "n", "m")))
    at = [{"n": "i", "m": "j"}.get(extent[0], "1") for extent in shape]
    cell = dialect.cell("t0", at)
    some = dialect.branch(f"{say.cell('A', *'ij')} > 1", _store(say, cell, say.cell("a", "j")), [])
    lines = [
        *dialect.array(DrawnVariable("t0", say.dtype, len(shape)), shape, True),
        *say.nest("ij", some),
    ]
    if dialect.language == "python" and dice.chance(50):
        return [*lines, "return t0"]
    return [*lines, *say.nest("ij", dialect.assign(say.cell("B", *"ij"), "+", cell))]


def _bytes(say: Writer) -> Lines:
    """Sums and products of bytes, which may or may not fit their type."""
    dice, dialect = say.dice, say.dialect
    wide = dice.pick(dialect.integers[1:])
    taps = [dialect.cast(say.cell(say.array("a", u8), plus("i", k)), wide) for k in range(3)]
    lines = _variable(say, "t0", f"{taps[0]} {dice.pick('+-*')} {taps[1]}", wide)
    lines += _variable(
        say, "t1", f"t0 * {dice.pick(('3', 't0'))} {dice.pick('+-')} {taps[2]}", wide
    )
    value = dialect.cast(f"t1 {dialect.quotient} 4", u8)
    return say.nest("i", [*lines, *dialect.assign(say.cell(say.array("b", u8), "i"), "", value)])


def _tallies(say: Writer) -> Lines:
    """Wide totals of bytes, or the digits or bits of each."""
    dice, dialect = say.dice, say.dialect
    wide, byte = dialect.integers[0], say.cell(say.array("a", u8), "i")
    count = dialect.assign("t1", "+", dialect.cast("1", wide))
    widened = dialect.cast(byte, wide)
    steps = "t0 & (t0 - 1)", f"t0 {dialect.quotient} 3", "t0 >> 1"
    used_up = dice.shuffled((dialect.assign("t0", "", dice.pick(steps)), count))
    bodies = (
        dialect.assign("t1", "+", dice.pick(("t0", "t0 * t0", "t0 - 200", "t1 & t0"))),
        dialect.assign("t1", "", dialect.extremum(dice.pick(("min", "max")), "t1", widened)),
        dialect.branch("t0 > 1", count, []),
        dialect.repeat(f"t0 {dice.pick(('> 0', '!= 0', '> 2'))}", [*used_up[0], *used_up[1]]),
    )
    loop = say.nest("i", [*_variable(say, "t0", widened, wide), *dice.pick(bodies)])
    total = dialect.assign(say.cell(say.array("totals", wide), "0"), "", "t1")
    return [*_variable(say, "t1", "0", wide), *loop, *total]


def _exchanges(say: Writer) -> Lines:
    """Neighbouring cells, or variables, trade places where they are out of order."""
    dialect, cells = say.dialect, [say.cell(SPECIAL, plus("i", k)) for k in range(3)]

    def ordered(first: str, second: str, held: str) -> Lines:
        swap = [*dialect.assign(first, "", second), *dialect.assign(second, "", held)]
        return dialect.branch(f"{first} > {second}", [*_variable(say, held, first), *swap], [])

    if say.dice.chance(40):
        return say.nest("i", ordered(cells[0], cells[1], "t0"))
    lines = [line for k, cell in enumerate(cells) for line in _variable(say, f"v{k}", cell)]
    lines += [*ordered("v0", "v1", "t0"), *ordered("v1", "v2", "t1"), *ordered("v0", "v1", "t2")]
    return say.nest("i", [*lines, *dialect.assign(say.cell("b", "i"), "", "v1")])


def _running(say: Writer) -> Lines:
    """A sum or a maximum in a cell of an array, whose other cells the loop may read."""
    dice, dialect = say.dice, say.dialect
    own, other = say.cell("a", "i"), say.cell(dice.pick("aab"), "j")
    term = f"{say.cell('A', *dice.shuffled('ij'))} * {other}"
    updates = (
        dialect.assign(own, dice.pick("+-"), term),
        dialect.assign(own, "+", term) * 2,
        dialect.branch(f"{term} > {own}", dialect.assign(own, "", term), []),
    )
    return say.nest("i", dialect.loop("j", "0", dice.pick("im"), 1, dice.pick(updates)))


def _shifted(say: Writer) -> Lines:
    """A subscript from data that moves with the loop, or that its last operation bounds."""
    dice, dialect = say.dice, say.dialect
    shift, each = (say.cell(say.array("index", i32), name) for name in "ij")
    own, counted = say.cell("B", *"ij"), dialect.cast("j", i32)
    if dice.chance(40):
        taken = dialect.assign(own, "+", say.cell("A", "i", f"{counted} - {shift}"))
        return say.nest("ij", dialect.branch(f"{counted} >= {shift}", taken, []))
    clamped = dialect.extremum("min", dialect.extremum("max", each, "0"), "m")
    at = dice.pick((f"j + {shift} % 4", f"{each} % m", f"{each} & 3", clamped, each))
    update = (
        dialect.assign(own, "+", say.cell("a", at)),
        dialect.assign(say.cell("a", at), "+", own),
    )
    return say.nest("ij", dice.pick(update))


def _binned(say: Writer) -> Lines:
    """A subscript from a real, under a guard that may or may not keep it in range."""
    dice, dialect = say.dice, say.dialect
    wide = dialect.integers[0]
    real = say.cell(say.array("reals", f64), "i")
    low, high = dice.pick(("k0 >= 0", "0 < k0", "k0 > -2")), dice.pick(("k0 < m", "m >= k0"))
    count = dialect.assign(say.cell("b", "k0 + 1" if "-" in low else "k0"), "+", say.cell("a", "i"))
    place = _variable(say, "k0", dialect.cast(f"{real} * 2", wide), wide)
    return say.nest("i", [*place, *dialect.branch(f"{low} {dialect.both} {high}", count, [])])


def _smoothed(say: Writer) -> Lines:
    """A recurrence of two products, which are exact and so may be fused either way."""
    own, before = (say.cell(say.array("levels", f64), at) for at in ("i", "i - 1"))
    new = say.cell(say.array("reals", f64), "i")
    terms = say.dice.shuffled((f"{new} * 2", f"{before} * 0.5"))
    return say.nest(
        "i", say.dialect.assign(own, "", say.dice.pick((" + ", " - ")).join(terms)), "1"
    )


def _cheapest(say: Writer) -> Lines:
    """A table of integers, whose cells are extrema of their neighbours in any order."""
    dice, dialect, table = say.dice, say.dialect, say.array("COSTS", i32)
    places = ("i - 1", "j"), ("i", "j - 1"), ("i - 1", "j - 1"), ("i", "j")
    first, *others = (
        f"({say.cell(table, *at)} + {dice.between(0, 2)})" for at in dice.shuffled(places)
    )
    usual = dice.pick(("min", "max"))
    for each in others[: dice.between(2, 3)]:
        first = dialect.extremum(usual if dice.chance(85) else "min", first, each)
    return say.nest("ij", dialect.assign(say.cell(table, *"ij"), "", first), "1")


def _eliminated(say: Writer) -> Lines:
    """Each cell takes a share of an earlier one, which the inner loop leaves alone."""
    dialect, term = say.dialect, _term(say, say.cell("A", *"ij"), say.cell("a", "i"), depth=1)
    share = dialect.assign(
        say.cell("a", "j"), "", dialect.extremum("min", say.cell("a", "i"), term)
    )
    return say.nest("i", dialect.loop("j", say.dice.pick(("i + 1", "i")), "m", 1, share))


def _product(say: Writer) -> Lines:
    """It gets a register tile and packed panels."""
    left, right = say.cell("A", *say.dice.shuffled("ik")), say.cell("B", *say.dice.shuffled("kj"))
    return say.nest("ijk", say.dialect.assign(say.cell("C", *"ij"), "+", f"{left} * {right}"))


def _tests(say: Writer) -> str:
    """One test of the data, or two in a chain."""
    dice, dialect = say.dice, say.dialect
    own, other = say.cell(SPECIAL, "i"), say.cell("a", plus("i", dice.between(0, 1)))
    first = f"{own} {dice.pick(('>', '==', '<'))} {dice.pick(('3', '99', other))}"
    return dice.pick((first, f"{first} {dialect.both} {other} > {dice.pick('13')}"))


def _search(say: Writer) -> Lines:
    """A loop that does nothing until it ends."""
    dialect = say.dialect
    found = [*dialect.assign("c0", "", "i"), *dialect.jump("break")]
    loop = say.nest("i", dialect.branch(_tests(say), found, []))
    return [*dialect.counter("c0"), *loop, *dialect.assign(say.cell("b", "0"), "", "c0")]


def _counted(say: Writer) -> Lines:
    """Updates of an integer under tests, and conversions between reals and integers."""
    dice, dialect = say.dice, say.dialect
    wide, real = dialect.integers[0], say.cell(say.array("reals", f64), "i")
    # A negative real has no unsigned value in C.
    whole = dialect.cast(f"{real} * {real if wide.kind == 'uint' else 3}", wide)
    arms = (dialect.assign("t0", dice.pick("+-"), dice.pick(("1", whole))) for _ in "ab")
    body = dialect.branch(_tests(say), next(arms), dialect.branch(_tests(say), next(arms), []))
    body += dialect.assign(real, "+", dialect.cast(dice.pick((whole, "i")), f64))
    total = dialect.assign(say.cell(say.array("totals", wide), "0"), "", "t0")
    return [*_variable(say, "t0", "0", wide), *say.nest("i", body), *total]


_KINDS: dict[Callable[[Writer], Lines], int] = {
    _escape: 4,
    _arms: 4,
    _switch: 1,
    _fixed_test: 3,
    _recurrence: 2,
    _choice: 3,
    _filled: 1,
    _bytes: 1,
    _tallies: 2,
    _exchanges: 1,
    _running: 2,
    _shifted: 2,
    _binned: 1,
    _smoothed: 1,
    _cheapest: 1,
    _eliminated: 1,
    _product: 1,
    _search: 1,
    _counted: 2,
}

_FUNCTIONS = "exp", "log", "sin", "cos", "tanh", "cbrt", "log1p", "exp2"
_EXPONENTS = "3", "-2", "0.5", "-0.5", "2.5", "7"


def functions(say: Writer) -> Lines:
    """What "fast" computes in another way: functions that have vector versions, and powers."""
    dice, dtype = say.dice, say.dice.pick((f64, f32))
    x, y = (say.cell(say.array(name, dtype), "i") for name in (SPECIAL, "a"))
    name, operands = dice.pick(_FUNCTIONS), x
    if dice.chance(50):
        name, operands = "pow", f"{x}, {dice.pick((y, *_EXPONENTS))}"
    if say.dialect.language == "python":
        value = operands.replace(",", " **") if name == "pow" else f"np.{name}({operands})"
    else:
        value = f"__builtin_{name}{'f' * (dtype == f32)}({operands})"
    store = say.dialect.assign(say.cell(say.array(APPROXIMATE, dtype), "i"), "", value)
    return say.nest("i", say.dialect.branch(f"{y} > 0", store, []) if dice.chance(25) else store)
