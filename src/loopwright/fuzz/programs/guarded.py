"""Stores that only some data bring about, which it is tempting to make unconditional."""

from loopwright.fuzz.dialects import Lines
from loopwright.fuzz.programs.writer import Writer


def guarded_stores(say: Writer) -> Lines:
    """On quiet data, which lie from 0 to 1, most of the tests never hold."""
    dice, lines = say.dice, []
    for _ in range(dice.between(1, 2)):
        if say.dialect.language == "python" and dice.chance(25):
            lines.append(_masked(say))
            continue
        names = dice.pick(("i", "ij", "ij"))
        body = [line for _ in range(dice.between(1, 2)) for line in _store(say, names)]
        lines += say.nest(names, body)
    # `opt` leaves a region alone if only the data decide whether it follows a pointer.
    looks = [say.dialect.assign(say.cell("seen", "0"), "+", each)[0] for each in say.scalars]
    return looks + lines


def _store(say: Writer, names: str) -> Lines:
    dice, dialect = say.dice, say.dialect
    own, other = (say.cell(name, *names) for name in dice.shuffled(("ab", "AB")[len(names) - 1]))

    def total() -> str:
        if dialect.language == "c" and dice.chance(50):
            return say.scalar(dice.pick(("bad", "top")))
        return say.cell(dice.pick(("flag", "total")), dice.pick(("0", "0", *names)))

    def when(test: str, target: str, op: str, value: str) -> Lines:
        return dialect.branch(test, dialect.assign(target, op, value), [])

    match dice.weighted({"clamp": 3, "flag": 3, "record": 2, "count": 3, "copy": 1, "plain": 1}):
        case "clamp":
            test, bound = dice.pick(((">", "1"), ("<", "0"), (">", other), ("<", other)))
            return when(f"{own} {test} {bound}", own, "", bound)
        case "flag":
            return when(f"{own} < 0", total(), "", "1")
        case "record":
            best = total()
            return when(dice.pick((f"{own} > {best}", f"{best} > {own}")), best, "", own)
        case "count":
            test = dice.pick((f"{own} > 1", f"{own} > 1", f"{names[-1]} > 2 * {names[0]}"))
            return when(test, total(), "+", dice.pick(("1", other)))
        case "copy":
            return when(f"{other} > 1", own, "", other)
    return dialect.assign(own, "+", other)


def _masked(say: Writer) -> str:
    own, other = map(say.array, say.dice.shuffled(say.dice.pick(("ab", "AB"))))
    return say.dice.pick(
        (
            f"{own}[{own} > 1] = 1",
            f"{own}[{other} < 0] += 2",
            f"{own}[{other} > 1] = {other}[{other} > 1]",
            f"{own}[n : n + m] += 1",
            f"{own}[1::2] = {other}[1::2] * 2",
        )
    )
