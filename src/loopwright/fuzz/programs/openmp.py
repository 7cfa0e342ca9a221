"""C that has OpenMP of its own. It has no race, so any number of threads gives one result."""

from loopwright.fuzz.dialects import C_TYPES, Lines
from loopwright.fuzz.programs.dialects import PlainC
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.types import f64

_DIRECTIVES = {"parallel for": 6, "parallel for simd": 1, "simd": 2}
_SCHEDULES = ("schedule(static)", "schedule(dynamic, 2)")
_OF_THE_TEAM = ("num_threads(2)", "default(shared)", "if(n > 2)")
_SHARED = {"for": 6, "for simd": 1}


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
    if dice.chance(50):
        loops = (_loop(say, dice.weighted(_DIRECTIVES)) for _ in range(dice.between(1, 2)))
        return [line for loop in loops for line in (*loop, *looks(1, 30))]
    # `v` is the same in every thread, and `u1` is for scratch.
    dialect.before.append(f"{element} v = 2, u1[2];")
    opening = ["#pragma omp parallel firstprivate(v) private(u1)", "{"]
    team = dice.weighted({"inside": 6, "around": 2, "none": 1})
    body = [line for _ in range(dice.between(1, 3)) for line in _teamwork(say, team != "none")]
    match team:
        case "inside":
            return [*opening, *body, "}"]
        case "around":
            dialect.before, dialect.after = [*dialect.before, *opening], ["}", *dialect.after]
    return body


def _teamwork(say: Writer, has_team: bool) -> Lines:
    """Code for every thread of a team. It ends in a barrier if it touches what they share."""
    dice = say.dice

    def shared(clauses: str, statement: str) -> Lines:
        names = dice.pick(("i", "ij"))
        source, target = (say.cell(name, *names) for name in ("ab", "AB")[len(names) - 1])
        body = [statement.replace("SOURCE", source).replace("TARGET", target)]
        return [f"#pragma omp for {clauses}".strip(), *say.nest(names, body)]

    barrier, lock = "#pragma omp barrier", dice.pick(("atomic", "critical"))
    # Most clauses need a variable that is shared, which a function's own is only in its team.
    pieces = {"own": 3, "once": 3, "parts": 2, "repeat": 1} | ({"loop": 5} if has_team else {})
    match dice.weighted(pieces):
        case "loop":
            return _loop(say, dice.weighted(_SHARED))
        case "own":
            statement = dice.pick(("TARGET += v;", "u1[0] = SOURCE; TARGET = u1[0] * v;"))
            waits = dice.chance(60)
            loop = shared(dice.pick(("", "schedule(static) ")) + "nowait" * (not waits), statement)
            return ["v += 1;", *loop, *[barrier] * (not waits)]
        case "once":
            return dice.pick((
                ["#pragma omp single", "t += v;"],
                ["#pragma omp single copyprivate(v)", "v = t;"],
                ["#pragma omp master", "s += 3;", barrier],
                ["#pragma omp sections", '{ s ^= 5; _Pragma("omp section") t -= 1; }'],
            ))  # fmt: skip
        case "parts":
            loop = shared("nowait", "part += SOURCE > 1;")
            return ["{ unsigned part = 0;", *loop, f"#pragma omp {lock}", "s += part; }", barrier]
    return ["for (int r = 0; r < 2; r++) {", *shared("", "TARGET += SOURCE + r;"), "}"]


def _loop(say: Writer, directive: str) -> Lines:
    dice = say.dice
    names = dice.pick(("i", "ij"))
    source, target = (say.cell(name, *names) for name in ("ab", "AB")[len(names) - 1])
    clauses, statement = _sharing(say, directive, source, target)
    if len(names) == 1 and dice.chance(15):
        # A variable that moves with the loop, in place of the body above.
        clauses, statement = ["linear(s: 2)"], f"{target} = {source} + s; s += 2;"
    if len(names) == 2:
        clauses.append(dice.pick(("collapse(2)", "private(j)", "lastprivate(j)")))
    if directive.endswith("for") and dice.chance(15):
        clauses.append("lastprivate(i)")
    if directive != "simd" and dice.chance(30):
        clauses.append(dice.pick(_SCHEDULES + _OF_THE_TEAM * ("parallel" in directive)))
    if "simd" in directive or any(each.startswith(("lastprivate", "linear")) for each in clauses):
        # LLVM 19's runtime loses last values, such as `simd`'s iterators, if threads steal chunks.
        clauses = [each.replace("(dynamic", "(monotonic: dynamic") for each in clauses]
    # The iterator is often the outer variable of that name, which the directive makes private.
    loops = say.nest(names, [statement])
    if dice.chance(75) or any("private(i)" in each or "private(j)" in each for each in clauses):
        loops = [line.replace("for (int ", "for (") for line in loops]
    pragma = " ".join(("#pragma omp", directive, *dice.shuffled(clauses)))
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
            (["firstprivate(t)"], through),
            (["firstprivate(t)"], f"{target} = {source} + t;"),
            (["firstprivate(u0)"], f"u0[1] = {source}; {target} = u0[0] + u0[1];"),
        ]
    if directive.endswith("for"):
        alone = say.dice.pick(("atomic", "critical"))
        options.append(([], f'_Pragma("omp {alone}") s += {source} > 1;'))
    return say.dice.pick(options)
