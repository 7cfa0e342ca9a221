"""Python's vectors whose lengths depend on the path, and what loops then do with them."""

from loopwright.fuzz.dialects import Lines
from loopwright.fuzz.programs.idioms import SPECIAL
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.types import f64


def lengths_by_path(say: Writer) -> Lines:
    dice, dialect = say.dice, say.dialect
    repeats = dice.chance(35)
    at = "r" if repeats else "0"
    lines = [*_joined(say, at), *_used(say, at)]
    lines = dialect.loop("r", "0", "n", 1, lines) if repeats else lines
    return lines + ["return z"] * dice.chance(40)


def _joined(say: Writer, at: str) -> Lines:
    """They leave a vector in `z`."""
    dice, branch = say.dice, say.dialect.branch
    a, b, special = (say.array(name, f64) for name in ("a", "b", SPECIAL))

    def vector() -> str:
        name = dice.pick((a, b, special))
        views = name, f"{name}[:n]", f"{name}[{at} + 1 : m]", f"{name}[::-2]"
        new = f"{name}[{name} > {dice.pick('13')}]", f"{name} * 2", "np.ones(0)"
        return dice.pick((*views, *new))

    def test() -> str:
        return dice.pick((f"{a}[{at}] > 1", f"{special}[{at}] < {b}[0]", "n > m", f"{at} % 2 == 0"))

    def bound() -> Lines:
        return [f"z = {vector()}"]

    search = say.dialect.loop("k", "0", "m", 1, branch(f"{b}[k] > 2", [*bound(), "break"], []))
    joins = (
        [f"z = {vector()} if {test()} else {vector()}"],
        [*bound(), *branch(test(), dice.pick((bound(), ["z = z[z > 1]"], ["z = z[1:]"])), [])],
        branch(test(), bound(), branch(test(), bound(), bound())),
        [*search, "else:", f"    z = {vector()}"],
    )
    return dice.pick(joins[: 4 if at == "0" else 3])


def _used(say: Writer, at: str) -> Lines:
    dice, dialect, out = say.dice, say.dialect, say.array("out", f64)
    own, searched = f"{out}[{at}]", dice.pick(("z", say.array(SPECIAL, f64)))
    wins = f"{searched}[j] {dice.pick(('<', '>='))} {searched}[k0]"
    bounds = dice.pick((("1", f"len({searched})"), ("n - 3", "m")))
    search = dialect.loop("j", *bounds, 1, dialect.branch(wins, ["k0 = j"], []))
    flagged = [f"t0 |= {dice.pick(('z[j]', own))} > 2", dice.pick(("z[j] += 1", f"{out}[j] = 1"))]
    uses = (
        [f"{own} = len(z) + z[{dice.pick(('0', '-1', 'n'))}]"],
        ["for v in z:", f"    {own} = {own} / 2 + v if v > 1 else {own} - v"],
        [f"z {dice.pick('+*')}= 2"],
        [f"{out}[: len(z)] = z"],
        [f"k0 = {dice.pick(('0', 'n - m'))}", *search, f"{own} = k0"],
        ["t0 = False", *dialect.loop("j", "0", "len(z)", 1, flagged), f"{own} = t0"],
    )
    return dice.pick(uses)
