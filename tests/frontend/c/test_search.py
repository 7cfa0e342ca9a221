"""Regions that nobody has marked."""

from loopwright.frontend.c.kernel import find_kernels, region_of
from loopwright.ir.compiler import compiler_command
from tests.frontend.c.programs import write


def found(folder, text, *flags):
    """For each function, the first lines of its regions and the lines of what was left."""
    functions = find_kernels(write(folder, text), [*compiler_command(), *flags])
    return {
        name: (
            [region_of(each).program.place.line for each in kernels],
            [each.place.line for each in left],
        )
        for name, (kernels, left) in functions.items()
    }


def test_any_blocker_cuts_a_function_into_parts(tmp_path):
    text = """int none(int x) { return x; }
void f(int n, double *a, volatile int *v) {
  for (int t = 0; t < n; t++) {
    for (int i = 0; i < n; i++) a[i] += 1;
    *v = t;
    for (int i = 0; i < n; i++) a[i] *= 2;
  }
}
void g(char *to, const char *from) { while (*from) *to++ = *from++; }"""
    parts = found(tmp_path, text)
    assert list(parts) == ["f", "g"]
    assert parts["f"] == ([4, 6], [5])
    assert parts["g"] == ([], [9])


def test_directives_count_only_if_the_flags_wake_them(tmp_path):
    (tmp_path / "forced.h").write_text("extern double a[99];\n#define N 99\n")
    text = """void f(void) {
#pragma omp parallel for num_threads(2)
  for (int i = 0; i < N; i++) a[i] = 1;
}"""
    command = [*compiler_command(), "-include", str(tmp_path / "forced.h")]
    for flags, teams in ([], 0), (["-fopenmp"], 1), (["-fopenmp", "-fno-openmp"], 0):
        (kernel,) = find_kernels(write(tmp_path, text), [*command, *flags])["f"].kernels
        assert len(region_of(kernel).teams) == teams
