"""C23's spellings, under a compiler that has them, and the same words as names where it has not."""

import shutil

import pytest

import loopwright as lw
from tests.frontend.c.programs import same_results, write

CLANG = shutil.which("clang-19")
MODERN = """
constexpr int LENGTH = 1'2;
enum step : unsigned { NONE, ONE };
static thread_local double scale = 3;
alignas(64) double x[LENGTH];
[[maybe_unused]] static bool odd[LENGTH];
static _BitInt(7) narrow;
[[nodiscard]] static bool above(double v) { return v > 1'0.0'1 ? true : false; }
void f(int n, const double *bias, enum step step) {
  alignas(double) bool any = false;
  auto half = n / 2;
  auto row = x;
#pragma scop
  static_assert(LENGTH > 0);
  for (auto i = 0; i < half; i++) {
    alignas(16) double pair[2] = {};
    constexpr float third = 0.25f;
    [[maybe_unused]] typeof_unqual(scale) t = row[i] * third + pair[1];
    auto on = true;
    on += 2;
    any |= odd[i] = above(t * 9);
    row[i] = t * scale + (bias != nullptr ? bias[i] : 0) + on + (NONE - step > t) + sizeof true;
  }
#pragma endscop
  SHOW(any);
}
int main() { FILL(x); f(24, (double[12]){1}, ONE); f(9, nullptr, ONE); SHOW(x); return narrow; }
"""


@pytest.mark.skipif(not CLANG, reason="no compiler for C23")
def test_a_region_and_its_surroundings_may_be_c23(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{CLANG} -std=c23")
    assert same_results(tmp_path, MODERN) == "new new"
    assert lw.Schedule(lw.from_c(tmp_path / "input.c")).difftest()


def test_before_c23_its_keywords_are_names(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc -std=c11")
    text = """
typedef short bool;
double alignas[9], constexpr = 2;
void f(int nullptr) {
  for (int thread_local = 0; thread_local < nullptr; thread_local++) {
    bool static_assert = thread_local;
    alignas[thread_local] = constexpr * static_assert;
  }
}
int main(void) { f(9); SHOW(alignas); }"""
    assert same_results(tmp_path, text, function="f") == "new"


def test_an_attribute_that_changes_the_meaning_is_refused(tmp_path):
    text = "void f(int *a) {\n[[gnu::vector_size(16)]] int v = {};\na[0] = sizeof v; }"
    with pytest.raises(lw.SourceError, match="`vector_size`") as caught:
        lw.from_c(write(tmp_path, text), function="f")
    assert caught.value.place.line == 2
