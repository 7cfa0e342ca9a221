"""Ranges of subscripts in closed form: never too narrow, and with no loop that they can spare."""

import pytest

from loopwright.frontend.c.kernel import from_c, region_of
from tests.frontend.c.programs import same_results, write

# A subscript, the test that it is under, the type of the iterators, and the survey's loops.
SUBSCRIPTS = [
    ("i * s + j * t", "1", "int", 0),
    ("(n - 1 - i) * -s + (j << 1) * t", "j <= i", "long", 0),
    ("i * s + j * t + 3", "1", "unsigned long", 0),
    ("i / s * t + (i + j) % s", "1", "unsigned", 0),
    ("(j - i) / s * t + (j - 4) % s", "1", "int", 0),
    ("(i * s >> 1) + (at[j] & 7) * t", "1", "int", 0),
    ("(i ? i - 1 : n - 1) * s + (j > 2 ? 2 : j) * t", "1", "int", 0),
    ("bytes[i + j] + i * s", "1", "int", 0),
    ("i * s - j * t", "!(i * s - j * t < 0 || i * s - j * t >= n)", "int", 0),
    ("i / s + j - t", "i / s + j - t >= 0 && n > i / s + j - t", "int", 0),
    ("i * s + at[j]", "1", "int", 1),
    ("at[i] * s + j * t", "j < i", "int", 1),
    ("i * n - i * (i - 1) / 2 + j * s", "1", "int", 1),
    ("at[i] + j", "j * s < t", "int", 2),
]


def function(number, subscript, test, kind):
    return f"""
void f{number}({kind} n, {kind} s, {kind} t, double *to, const double *from, const int *at) {{
  [[
  for ({kind} i = 0; i < n; i++)
    for ({kind} j = 0; j < n; j++) if ({test}) to[0] += from[{subscript}];
  ]]
}}"""


BYTES = "static const unsigned char bytes[16] = {3, 255, 0, 9, 200};"


@pytest.mark.parametrize(("subscript", "test", "kind", "loops"), SUBSCRIPTS)
def test_only_the_loops_that_read_subscripts_are_walked(tmp_path, subscript, test, kind, loops):
    kernel = from_c(write(tmp_path, BYTES + function(0, subscript, test, kind)))
    survey = region_of(kernel).surveyed.survey
    assert max(len(each.iterators) for each in survey.statements) == loops


def test_every_cell_that_is_read_is_in_the_range(tmp_path):
    """The sum is kept in a register, so each overlap that is missed changes it."""
    functions = "".join(function(n, *each[:3]) for n, each in enumerate(SUBSCRIPTS))
    calls = "".join(
        f'FILL(x); f{n}(5, s, t, x + to, x + 100, at); printf("%a\\n", x[to]);'
        for n in range(len(SUBSCRIPTS))
    )
    text = f"""{BYTES}{functions}
double x[400];
int main(void) {{
  int at[] = {{2, -3, 7, 0, 1}};
  for (int s = 1; s < 4; s += 2) for (int t = 2; t < 5; t += 2)
    for (int to = 0; to < 400; to += to < 60 ? 60 : to == 140 ? 215 : 1) {{ {calls} }}
}}"""
    paths = same_results(tmp_path, text).split()
    assert set(paths[: len(SUBSCRIPTS)]) == {"new"}
    assert all("old" in paths[n :: len(SUBSCRIPTS)] for n in range(len(SUBSCRIPTS)))


def test_a_test_at_a_border_keeps_the_range_within_it(tmp_path):
    text = f"""{function(0, *SUBSCRIPTS[8][:3])}
double x[20];
int main(void) {{
  FILL(x);
  for (int to = 4; to < 11; to++) f0(5, 2, 3, x + to, x + 5, NULL);
  f0(0, 0, 0, NULL, NULL, NULL);
  SHOW(x);
}}"""
    assert same_results(tmp_path, text) == "new old old old old old new new"


def test_a_product_that_overflows_where_it_is_not_used_hides_no_overlap(tmp_path):
    text = """
void f(long n, long s, long t, double *to, const double *from, const double *mask) {
  for (long i = 0; i < n; i++) if (mask[i] > 0) to[0] += from[i * s + (i & 1) * t];
}
double x[9], mask[5] = {1, 1};
int main(void) { FILL(x); f(5, 1L << 62, 3 - (1L << 62), x + 3, x, mask); SHOW(x); }"""
    assert same_results(tmp_path, text, function="f") == "old"
