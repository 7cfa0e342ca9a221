"""Python's vectors whose lengths depend on the path, and what loops then do with them."""

from loopwright.fuzz.dialects import Lines
from loopwright.fuzz.programs.idioms import SPECIAL
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.types import f64


def lengths_by_path(say: Writer) -> Lines:
    dice = say.dice
    a, b, special, out = (say.array(name, f64) for name in ("a", "b", SPECIAL, "out"))
    repeats = dice.chance(35)
    at = "r" if repeats else "0"

    def vector() -> str:
        name = dice.pick((a, b, special))
        views = name, f"{name}[:n]", f"{name}[{at} + 1 : m]", f"{name}[::-2]"
        return dice.pick(
            (*views, f"{name}[{name} > {dice.pick('13')}]", f"{name} * 2", "np.ones(0)")
        )

    def test() -> str:
        return dice.pick((f"{a}[{at}] > 1", f"{special}[{at}] < {b}[0]", "n > m", f"{at} % 2 == 0"))

    joins = (
        [f"z = {vector()} if {test()} else {vector()}"],
        [
            f"z = {vector()}",
            f"if {test()}:",
            f"    z = {dice.pick((vector(), 'z[z > 1]', 'z[1:]'))}",
        ],
        [
            f"if {test()}:",
            f"    z = {vector()}",
            f"elif {test()}:",
            f"    z = {vector()}",
            "else:",
            f"    z = {vector()}",
        ],
        [
            f"z = {vector()}",
            "for k in range(m):",
            f"    if {b}[k] > 2:",
            f"        z = {vector()}",
            "        break",
        ],
    )
    uses = (
        [f"{out}[{at}] = len(z) + z[{dice.pick(('0', '-1', 'n'))}]"],
        ["for v in z:", f"    {out}[{at}] = {out}[{at}] / 2 + v if v > 1 else {out}[{at}] - v"],
        [f"z {dice.pick('+*')}= 2"],
        [f"{out}[: len(z)] = z"],
        [
            "k0 = 0",
            "for j in range(1, len(z)):",
            "    if z[j] < z[k0]:",
            "        k0 = j",
            f"{out}[{at}] = k0",
        ],
        [
            "k0 = n - m",
            "for j in range(n - 3, m):",
            f"    if {special}[j] >= {special}[k0]:",
            "        k0 = j",
            f"{out}[{at}] = k0",
        ],
        [
            "t0 = False",
            "for j in range(len(z)):",
            f"    t0 |= {dice.pick(('z[j]', 'a[0]'))} > 2",
            "    z[j] += 1" if dice.chance(50) else f"    {out}[j] = z[j]",
            f"{out}[{at}] = t0",
        ],
    )
    lines = [*dice.pick(joins), *dice.pick(uses)]
    if repeats:
        lines = ["for r in range(n):", *(f"    {line}" for line in lines)]
    return lines + ["return z"] * dice.chance(40)
