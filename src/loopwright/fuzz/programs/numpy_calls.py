"""Python whose meaning is easily lost: views, subscripts from data, casting rules and long sums."""

from loopwright.fuzz.dialects import Lines
from loopwright.fuzz.programs.idioms import SPECIAL
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.types import bool_, f16, f32, f64, i8, i32, i64, u8

# The argument that is long enough for a running total to go wrong.
SAMPLES = "samples"

_REALS, _INTEGERS = (f64, f32, f16), (i64, i32, i8, u8)


def numpy_calls(say: Writer) -> Lines:
    kinds = {
        _returned_view: 3,
        _new_array: 2,
        _lookup: 3,
        _gathered: 2,
        _typed_call: 5,
        _long_sum: 1,
        _booleans: 3,
        _shrinking: 2,
    }
    return say.dice.weighted(kinds)(say)


def _returned_view(say: Writer) -> Lines:
    dice = say.dice
    view = matrix = say.array("A")
    for _ in range(dice.between(1, 2)):
        forms = ("{}.T", "{}[1:3]", "{}[::-1]", "{}[:, ::2]", "{}[n:, :m]", "np.flip({}, 1)")
        view = dice.pick(forms).format(view)
    view += dice.pick(("", "", "[0]", "[:, -1]", "[None]"))
    also = dice.pick(("", "", f", {matrix}", f", {view} * 2"))
    return [f"{matrix}[1:] -= 1"] * dice.chance(60) + [f"return {view}{also}"]


def _shrinking(say: Writer) -> Lines:
    """Vectors that a loop makes shorter, together or apart, and that may have other names."""
    dice, given = say.dice, say.array("a", i64)
    lines = [f"{name} = {dice.pick((given, f'{given} + 1', f'{given} * 2'))}" for name in "uv"]
    lines += ["total = 0", "for k in range(3):"]
    for _ in range(dice.between(1, 3)):
        one, other = dice.shuffled("uv")
        mask = dice.pick((f"{one} % 3 != k", f"{one}[::-1] > k"))
        forms = (
            [f"keep = {mask}", f"{one}, {other} = {one}[keep], {other}[keep]"],
            [f"keep = {mask}", f"{one}, {other} = {other}[keep], {one}[keep] + 1"],
            [f"old = {one}", f"{one} = {one}[{mask}]", "total += old[::2].sum()"],
            [f"{one} = {one}[1:] - {one}[:-1]"],
            [f"{one} += {other}"],
            [f"if len({one}) < 3:", "    break"],
        )
        lines += (f"    {line}" for line in dice.pick(forms))
    return [*lines, "return total, u + 0, v + 0"]


def _new_array(say: Writer) -> Lines:
    """Its layout follows that of its operands."""
    forms = ["{}.T * 2", "{} + B", "{}.T + B.T", "{}.copy()", "np.zeros_like({}.T)", "-{}[::-1]"]
    forms += ["{}.astype(np.float32)", "np.where({} > 1, B, 0)"]
    say.array("B")
    return ["return " + say.dice.pick(forms).format(say.array("A"))]


def _lookup(say: Writer) -> Lines:
    """The subscripts in `index` may be negative, and sometimes one is out of bounds."""
    index, table = say.array("index", say.dice.pick((i64, i32))), say.array(say.dice.pick("aaA"))
    each = f"for i in range(len({index})):"
    return say.dice.pick(
        (
            [f"return {table}[{index}]"],
            [f"return {table}[{index}[::m]] + {table}[-n]"],
            [f"{table}[{index}] = 3"],
            [each, f"    {table}[{index}[i]] += i"],
            [each, f"    {table}[i] = {table}[{index}[i] - 1] * 2"],
        )
    )


def _gathered(say: Writer) -> Lines:
    """A temporary, of which the end is never used. A bad subscript there still raises."""
    target, source, index = say.array("b"), say.array("a"), say.array("index", i64)
    taps = say.dice.pick(("t0[j] + t0[j + 1]", "t0[j] * 2", "t0[j + 1] - t0[j]"))
    return [
        f"t0 = np.empty(len({index}), {source}.dtype)",
        f"for i in range(len({index})):",
        f"    t0[i] = {source}[{index}[i]]",
        f"for j in range(len({index}) - {say.dice.between(2, 3)}):",
        f"    {target}[j] = {taps}",
    ]


def _typed_call(say: Writer) -> Lines:
    """One call on types of every kind. NumPy refuses some, and then the kernel must."""
    dice = say.dice
    number = dice.pick((3, 100, 300, -1, -200))
    kinds, line = dice.pick(
        (
            (_REALS, "return np.nextafter(a, b)"),
            ((f16,), "return np.nextafter(a, b)"),
            (_REALS, "return sum((float(a[0]), 1e16, float(b[1]), -1e16))"),
            ((f64, f32, i64, i32), "np.copyto(a, b)"),
            ((f64, i64), "np.copyto(a, b)"),
            ((f64, f32, i64), f"return a.clip({dice.pick(('min', 'max'))}=1)"),
            ((f64, f32, i64), f"return np.clip(a, {dice.pick(('min', 'max'))}=b)"),
            ((i64, i32), "np.dot(A, B, out=C)"),
            ((i64, i32), "np.dot(A.T, B, out=C)"),
            (_INTEGERS, f"return a {dice.pick('+-*&')} {number}"),
            ((u8, i8), f"a {dice.pick('+-*')}= {number}"),
            (_INTEGERS, f"return (a < {number}) & (b != {number})"),
        )
    )
    for name in "ABC" if "A" in line else "ab":
        say.array(name, dice.pick(kinds))
    return [line]


def _booleans(say: Writer) -> Lines:
    """Masks that are passed, computed, combined, counted and stored under."""
    dice = say.dice
    x, given = say.array(SPECIAL, dice.pick(_REALS[:2])), say.array("mask", bool_)
    tests = f"np.signbit({x})", f"np.isinf({x})", f"({x} > 1)", f"{x}.astype(bool)", f"~{given}"
    lines = [f"x0 = {dice.pick(tests)} {dice.pick('&|^+*>')} {dice.pick((given, *tests))}"]
    return lines + dice.pick(
        (
            ["return x0, x0.sum(), x0.any(), x0 * 3"],
            [f"{given} {dice.pick('&|^+')}= x0", f"return np.cumsum({given}), x0.argmax()"],
            [f"return np.where(x0, {x} % 0.3, {x} // -0.7)"],
            [f"x1 = {x}.astype(complex)", "x1[x0] = x1[x0] + 2j", "return x1"],
            [f"for i in range(n): {given}[i] = {dice.pick(('i % 3', f'{x}[i]', 'x0[i] or m'))}"],
        )
    )


def _long_sum(say: Writer) -> Lines:
    samples = say.array(SAMPLES, f32)
    forms = ("{0}.sum()", "{0}.mean()", "np.mean({0} * {0})", "{0}.var()", "np.std({0})")
    return ["return " + say.dice.pick(forms).format(samples)]
