"""Programs of many stages, on which the cost of analysis may grow faster than their length."""

from loopwright.fuzz.dialects import DrawnVariable, Lines
from loopwright.fuzz.phrases import plus
from loopwright.fuzz.programs.writer import Writer


def long_program(say: Writer) -> Lines:
    is_python = say.dialect.language == "python"
    kinds = {_coupled_fields: 2, _remainder_arms: 2, _blurs: 2, _deep_nest: 1}
    return say.dice.weighted(kinds | dict.fromkeys((_rolls, _temporaries), 2 * is_python))(say)


def _coupled_fields(say: Writer) -> Lines:
    """Time steps over fields that each feed the next, and whose edges are copied from inside."""
    dice, dialect = say.dice, say.dialect
    fields = "ABCD"[: dice.between(2, 4)]
    body: Lines = []
    for own, other in zip(fields, fields[1:] + fields[0], strict=True):
        taps = dice.shuffled(((1, 0), (-1, 0), (0, 1), (0, -1)))[: dice.pick((4, 4, 2))]
        if dialect.language == "python":
            spans = {-1: ":-2", 0: "1:-1", 1: "2:"}
            value = " - ".join(f"{say.array(other)}[{spans[i]}, {spans[j]}]" for i, j in taps)
            body.append(f"{say.array(own)}[1:-1, 1:-1] += {value}")
            edges = [[f"{own}[0, :] = {own}[1, :]"], [f"{own}[:, -1] = {own}[:, -2]"]]
        else:
            value = " - ".join(say.cell(other, plus("i", i), plus("j", j)) for i, j in taps)
            body += say.nest("ij", dialect.assign(say.cell(own, *"ij"), "+", value), low="1")
            edges = [
                say.nest("i", dialect.assign(say.cell(own, *edge), "", say.cell(own, *inside)))
                for edge, inside in (("0i", "1i"), ("im", ("i", "m - 1")))
            ]
        body += [line for edge in edges if dice.chance(85) for line in edge]
    return dialect.loop("t", "0", "m", 1, body)


def _remainder_arms(say: Writer) -> Lines:
    """A chain of tests of remainders, each in the `else` of the one before."""
    dice, dialect = say.dice, say.dialect
    dividend = dice.pick(("(i + j)", "(i + j)", "(i + 2 * j)", "j"))
    arms: Lines = []
    for divisor in reversed((2, 3, 5, 7, 11, 13)[: dice.between(2, 6)]):
        store = dialect.assign(say.cell("A", *"ij"), "+", str(divisor))
        arms = dialect.branch(f"{dividend} % {divisor} == {dice.pick((0, 0, 1))}", store, arms)
    return say.nest("ij", arms)


def _blurs(say: Writer) -> Lines:
    """Each stage sums neighbours in the one before, which at the ends are clamped or cut off."""
    dice, dialect = say.dice, say.dialect
    count, source = dice.between(2, 7), say.array("A")
    lines: Lines = []
    if dialect.language == "python" and dice.chance(60):
        for number in range(count):
            taps = ("1:-1, 1:-1", ":-2, 1:-1", "2:, 1:-1", "1:-1, :-2", "1:-1, 2:")
            lines.append(f"x{number} = " + " + ".join(f"{source}[{tap}]" for tap in taps))
            source = f"x{number}"
        return [*lines, f"return {source}"]
    for number in range(count):
        target = f"t{number}" if number < count - 1 else say.array("B")
        if target != "B":
            lines += dialect.array(DrawnVariable(target, say.dtype, 2), "nm", zeroed=False)
        at, end = dice.pick((("i", "n"), ("j", "m")))
        before = dialect.extremum("max", f"{at} - 1", "0")
        after = dialect.extremum("min", f"{at} + 1", f"{end} - 1")
        cells = ([tap if name == at else name for name in "ij"] for tap in (before, at, after))
        value = " + ".join(dialect.cell(source, cell) for cell in cells)
        lines += say.nest("ij", dialect.assign(dialect.cell(target, "ij"), "", value))
        source = target
    return lines


def _deep_nest(say: Writer) -> Lines:
    # CPython compiles no more than 20 nested blocks.
    most = 32 if say.dialect.language == "c" else 18
    names = [f"i{depth}" for depth in range(say.dice.between(5, most))]
    target, source = (say.cell(name, say.dice.pick(names)) for name in "ab")
    return say.nest(names, say.dialect.assign(target, "+", source))


def _rolls(say: Writer) -> Lines:
    """Periodic passes."""
    dice = say.dice
    name = say.array(dice.pick("aaA"))
    lines = [f"x = {name}"]
    for _ in range(dice.between(2, 14)):
        axis = f", axis={dice.between(0, 1)}" * name.isupper()
        lines.append(f"x = np.roll(x, 1{axis}) + np.roll(x, -1{axis}) - x")
    return [*lines, "return x"]


def _temporaries(say: Writer) -> Lines:
    """A chain of arrays, each made from those just before it."""
    dice = say.dice
    first, second = map(say.array, dice.pick(("ab", "AB")))
    names = [first, second]
    lines = []
    for number in range(dice.pick((10, 40, 140, 200))):
        lines.append(f"x{number} = {names[-1]} * {first} {dice.pick('-+')} {names[-2]}")
        names.append(f"x{number}")
    return [*lines, f"return {names[-1]}"]
