"""C that has OpenMP of its own. It has no race, so any number of threads gives one result."""

from loopwright.fuzz.dialects import C_TYPES, Lines
from loopwright.fuzz.programs.dialects import PlainC
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.types import f64

_DIRECTIVES = {"parallel for": 6, "parallel for simd": 1, "simd": 2}
_HINTS = ("schedule(static)", "schedule(dynamic, 2)", "num_threads(2)", "default(shared)")
# Clauses that `omp for` cannot have.
_OF_THE_TEAM = ("num_threads", "default", "if")


def openmp_loops(say: Writer) -> Lines:
    """Loops whose clauses name variables from outside them, and looks at those variables."""
    dice, dialect = say.dice, say.dialect
    assert isinstance(dialect, PlainC)
    element = C_TYPES[say.dtype]
    dialect.before = [f"{element} t = 100, u0[2] = {{50, 60}}; unsigned s = 9; int i = 3, j = 5;"]
    seen = say.array("seen", f64)

    def looks(first: int, percent: int) -> Lines:
        values = enumerate(("t", "u0[1]", "s", "i", "j"), first)
        return [f"{say.cell(seen, str(at))} += {v};" for at, v in values if dice.chance(percent)]

    dialect.after = looks(0, 60)
    return [line for _ in range(dice.between(1, 2)) for line in (*_loop(say), *looks(1, 30))]


def _loop(say: Writer) -> Lines:
    dice = say.dice
    directive, names = dice.weighted(_DIRECTIVES), dice.pick(("i", "ij"))
    source, target = (say.cell(name, *names) for name in ("ab", "AB")[len(names) - 1])
    clauses, statement = _sharing(say, directive, source, target)
    if len(names) == 1 and dice.chance(15):
        # A variable that moves with the loop, in place of the body above.
        clauses, statement = ["linear(s: 2)"], f"{target} = {source} + s; s += 2;"
    if len(names) == 2:
        clauses.append(dice.pick(("collapse(2)", "private(j)", "lastprivate(j)")))
    if directive == "parallel for" and dice.chance(15):
        clauses.append("lastprivate(i)")
    if directive != "simd" and dice.chance(30):
        clauses.append(dice.pick((*_HINTS, "if(n > 2)")))
    # The iterator is often the outer variable of that name, which the directive makes private.
    loops = say.nest(names, [statement])
    if dice.chance(75) or any("private(i)" in each or "private(j)" in each for each in clauses):
        loops = [line.replace("for (int ", "for (") for line in loops]
    pragma = " ".join(("#pragma omp", directive, *dice.shuffled(clauses)))
    is_plain = not any(each.startswith(_OF_THE_TEAM) for each in clauses)
    if directive == "parallel for" and is_plain and dice.chance(10):
        return ["#pragma omp parallel", pragma.replace(" parallel", ""), *loops]
    return [pragma, *loops]


def _sharing(say: Writer, directive: str, source: str, target: str) -> tuple[list[str], str]:
    """Clauses, and a body that needs them. It is one line, so that shrinking keeps it defined."""
    through = f"t = {source}; {target} = t * t;"
    options = [
        ([], f"{target} += {source};"),
        (["private(t)"], through),
        (["private(t)"], through),
        (["lastprivate(t)"], through),
        (["private(u0)"], f"u0[0] = {source}; u0[1] = 2; {target} = u0[0] * u0[1];"),
        (["reduction(+: s)"], f"s += {source} > 1;"),
        (["reduction(max: t)"], f"if (200 * {source} > t) t = 200 * {source};"),
        (["private(t)", "reduction(^: s)"], f"t = {source}; s ^= t > 1;"),
    ]
    if directive != "simd":
        options += [
            (["firstprivate(t)"], through),
            (["firstprivate(t)"], f"{target} = {source} + t;"),
            (["firstprivate(u0)"], f"u0[1] = {source}; {target} = u0[0] + u0[1];"),
        ]
    if directive == "parallel for":
        alone = say.dice.pick(("atomic", "critical"))
        options.append(([], f'_Pragma("omp {alone}") s += {source} > 1;'))
    return say.dice.pick(options)
