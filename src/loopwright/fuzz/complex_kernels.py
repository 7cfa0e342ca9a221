"""Random kernels and programs on complex numbers, in the same idioms as those on reals."""

from loopwright.fuzz.dialects import DIALECTS, Dialect, DrawnVariable, Language, Lines
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.kernels import KernelWriter
from loopwright.fuzz.phrases import Enclosure, Phrases
from loopwright.fuzz.specimen import Specimen
from loopwright.ir.types import DType, FpMode, c64, c128, f64

# What each language makes of one complex number, or two. The last ones round in ways that "fma"
# and "fast" may change even on short numbers.
_VALUES = {
    "python": (
        ("({} * {})", "({} - {})", "{}.conjugate()", "-{}", "({} * 0.5j)", "({} + 1)", "{} ** 2"),
        ("({} / {})", "np.sqrt({})", "np.multiply({}, {})", "{} ** -3", "({} + abs({}))"),
    ),
    "c": (
        ("({} * {})", "({} - {})", "(~{})", "(-{})", "({} * 0.5if)", "(1 - {})", "({} * 3)"),
        ("({} / {})", "__builtin_csqrt({})", "(2 / {})", "({} + __builtin_cabs({}))"),
    ),
}
# Statements on whole arrays, in which NumPy runs its own loops.
_ARRAY_STATEMENTS = (
    "{0}[:] = {1} * {0} + 1j",
    "{0}[1:] = {1}[:-1] / {1}[1:] - {0}[:-1].conj()",
    "{0}.real = {1}.imag",
    "{0}.imag[::2] += {1}.real[::2]",
    "{0}[{1}.real > 1] = {0}[{1}.real > 1] ** 2",
    "{0}[:] = np.where({1}.imag < 0, np.sqrt({1}), {0} ** 3)",
    "{0}[::-1] -= {1}.astype(np.complex64)",
)


def random_complex_kernel(
    dice: Dice,
    language: Language | None = None,
    fp: FpMode = "strict",
    dialect: Dialect | None = None,
) -> Specimen:
    dialect = dialect or DIALECTS[language or ("c" if dice.chance(40) else "python")]
    return _ComplexWriter(_ComplexPhrases(dice, dialect, exact=fp != "strict")).specimen(fp)


def random_complex_program(dice: Dice, dialect: Dialect) -> Specimen:
    if dialect.language == "c" or dice.chance(40):
        return random_complex_kernel(dice, dialect=dialect)
    names, dtype = dice.pick(("ab", "AB")), dice.pick((c128, c128, c64))
    count = dice.between(1, 2)
    body = [dice.pick(_ARRAY_STATEMENTS).format(*dice.shuffled(names)) for _ in range(count)]
    result = dice.pick(("{}.real", "{}[::-1].T.imag", "{}.conj()", "{} * 2j", "None"))
    arguments = [DrawnVariable(name, dtype, 1 + name.isupper()) for name in names]
    lines = dialect.function("f", arguments, [*body, f"return {result.format(names[0])}"])
    return Specimen("python", "\n".join(lines) + "\n", "f")


class _ComplexPhrases(Phrases):
    def __init__(self, dice: Dice, dialect: Dialect, *, exact: bool) -> None:
        self._own = c64 if dice.chance(25) else c128
        plain, rounding = _VALUES[dialect.language]
        self._forms = plain if exact else plain + rounding
        super().__init__(dice, dialect, affine=not dice.chance(40), real=True)
        self.dtype = self._own

    def element(self) -> DType:
        return self.dice.pick((c128, c64)) if self.mixed else self._own

    def part(self, number: str) -> str:
        which = self.dice.pick(("real", "imag"))
        return f"{number}.{which}" if self.dialect.language == "python" else f"__{which}__ {number}"

    def ordered(self, scope: Enclosure) -> str:
        return self.part(self.cell(scope)[0])

    def value(self, scope: Enclosure, depth: int = 2) -> str:
        dice = self.dice
        if not depth or not dice.chance(35 * depth):
            return self.cell(scope)[0]
        left, right = f"({self.value(scope, depth - 1)})", self.cell(scope)[0]
        match dice.weighted({"form": 12, "real": 3, "weight": 2, "select": 1}):
            case "form":
                return dice.pick(self._forms).format(left, right)
            case "real":
                return f"({left} {dice.pick('+-*')} {self.part(right)})"
            case "weight" if self._own == c128 and not self.mixed:
                return f"({self.use(DrawnVariable('weights', f64, 1), '0')} * {left})"
        return self.dialect.select(self.condition(scope), left, right)


class _ComplexWriter(KernelWriter):
    say: _ComplexPhrases

    def _operator(self) -> str:
        return self.dice.weighted({"+": 5, "-": 2, "*": 2})

    def _store(self, target: str, dtype: DType, op: str, value: str) -> Lines:
        op = "+" if op in ("min", "max") else op
        # The first store to a local has to set both parts.
        is_set = bool(op) or target.partition("[")[0] in (each.name for each in self.say.used)
        if self.dialect.language == "c" and self.dice.chance(10) and is_set:
            return self.dialect.assign(self.say.part(target), op, self.say.part(f"({value})"))
        return super()._store(target, dtype, op, value)
