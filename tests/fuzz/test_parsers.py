"""Any text gives a result or a LoopwrightError."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loopwright as lw
from loopwright.schedule.registry import STEPS

seeded = settings(derandomize=True, deadline=None, database=None)

NOISE = [*"()[]{},=#\"'\\\n\r\t\0\x0c:;.@*é\ud800\u2028", "-1", "0", "2", "1e9", "9" * 30, "None"]


@lw.kernel
def grid(a: lw.f64[:, :], n: int):
    t = 0.0
    for i in range(n):
        for j in range(i):
            t = a[j, i]
            a[i, j] = t


def soup(words):
    """Text that is near enough to the language to get past the first checks."""
    pieces = st.sampled_from([*words, *words, *NOISE, " "])
    return st.lists(pieces, max_size=12).map("".join) | st.text(max_size=20)


def damaged(text, words):
    edits = st.tuples(
        st.integers(0, len(text)), st.integers(0, 6), soup(words).map(lambda s: s[:20])
    )

    def apply(chosen):
        result = text
        for at, length, inserted in chosen:
            result = result[:at] + inserted + result[at + length :]
        return result

    return st.lists(edits, min_size=1, max_size=3).map(apply)


def refuses_cleanly(step):
    schedule = lw.Schedule(grid)
    try:
        step(schedule)
    except lw.LoopwrightError as error:
        assert error.message
        assert not len(schedule.log)
    else:
        replayed = lw.Schedule(grid)
        replayed.apply(str(schedule.log))
        assert replayed.log == schedule.log


NAMES = ['"i"', '"j"', '"S0"', '"S1"', '"a"', '"t"', '"i@0"', '"i@"', '"j#1"', '""', "x"]
VALUES = st.sampled_from([*NAMES, "0", "1", "2", "-1", "2147483647", "None", "True", "1.5"])
ARGUMENTS = VALUES | st.lists(VALUES, max_size=3).map(lambda items: f"[{', '.join(items)}]")


@seeded
@given(soup([*STEPS, *NAMES]) | damaged('x, y = split("i", 2)\nreorder(x, "j", y)', NAMES))
def test_scripts(text):
    refuses_cleanly(lambda schedule: schedule.apply(text))


@pytest.mark.parametrize("step", sorted(STEPS))
@settings(seeded, max_examples=25)
@given(data=st.data())
def test_arguments_of_every_step(step, data):
    count = len(STEPS[step].signature.parameters)
    args = data.draw(st.lists(ARGUMENTS, min_size=max(count - 1, 0), max_size=count))
    refuses_cleanly(lambda schedule: schedule.apply(f"{step}({', '.join(args)})"))


FORMULA_WORDS = ["i", "j", "n", "+", "-", "//", "%", "**", "min(", "lambda ", "len(a)", " if "]
FORMULAS = soup(FORMULA_WORDS) | st.recursive(
    st.sampled_from(["i", "j", "n", "0", "2", "-3", "a.shape[1]", "2147483647"]),
    lambda parts: st.builds(
        str.format,
        st.sampled_from(["({} + {})", "({} * {})", "({} // {})", "({} % {})", "min({}, {})"]),
        parts,
        parts,
    ),
    max_leaves=4,
)


@seeded
@given(FORMULAS, FORMULAS)
def test_permute_expressions(first, second):
    refuses_cleanly(lambda schedule: schedule.permute(["i", "j"], f"{first}, {second}"))


@seeded
@given(FORMULAS)
def test_cut_expressions(text):
    refuses_cleanly(lambda schedule: schedule.cut("j", text))


@seeded
@given(damaged("[n] -> { S0[] -> [0,0,0,0]; S1[i,j] -> [1,j,i,0]; S2[i,j] -> [1,j,i,1] }", "ijnS"))
def test_isl_maps(text):
    refuses_cleanly(lambda schedule: schedule.reschedule(text))


REGION = """\
#define N 4
void f(int n, double a[][N]) { /* #pragma scop */
#pragma scop
  for (int i = 0; i < n; i++) a[i][0] = a[i][1] + 1;
#pragma endscop
}
"""
C_WORDS = ["\n#pragma scop\n", "\n#pragma endscop\n", "\n#if 0\n", "\n#endif\n", "\n#line 9\n"]
C_WORDS += ["/*", "*/", "//", "\\\n", "for", "int ", "if (n)", "else ", "goto x;", "x:", "N"]


@settings(seeded, max_examples=80)
@given(damaged(REGION, C_WORDS))
def test_finding_regions(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "damaged.c"
    path.write_bytes(text.encode(errors="surrogatepass"))
    with suppress(lw.LoopwrightError):
        assert "def " in str(lw.Schedule(lw.from_c(path)))
