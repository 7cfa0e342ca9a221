"""Loops that the data end, jumps, and pointers that move."""

import pytest

from loopwright.frontend.c.kernel import read_kernels, region_of
from tests.frontend.c.programs import same_results, write

HELPERS = """
static inline int find(const unsigned *v, int n, unsigned key) {
  for (int q = 0; q < n; q++) if (v[q] % 5 == key) return q;
  return -1;
}
unsigned gcd(x, y) unsigned x, y;
{ while (y) { unsigned t = x % y; x = y; y = t; } return x; }
static inline void add(unsigned *to, const unsigned *from, int n)
{ while (n-- > 0) *to++ += *from++; }
"""
# Each is a counted loop, however it is written.
COUNTED = """
i = 0; while (i < n) { a[i] += i; i++; }
i = 0; while (i < n) a[i++] += 2;
i = n; while (i-- > 0) a[i] += a[i + 1];
i = 0; k = 3; while (i < n) { i += 2; a[k] += i; k++; }
i = 0; do { a[i] *= 3; } while (++i < n);
for (i = 0;; i++) { if (i >= n) break; a[i] += 5; }
for (i = 0; i < n; i++) { a[i] += 1; i++; }
for (i = 0; i < n; i++) switch (i % 4) { case 0: a[i]++; case 1: a[i] *= 2; break; default: a[i] = 0; }
for (i = 0; i < n; i++) { if (a[i] & 1) goto odd; a[i] /= 2; goto next; odd: a[i] *= 3; next:; }
for (i = 0; i < n; i++) do { if (a[i] & 1) break; if (a[i] & 2) continue; a[i] += 7; } while (0);
for (unsigned *p = a; p < a + n; p++) *p += p - a;
unsigned *p = a, *q = b + 40; for (i = 0; i < n; i++) { *p++ += *q; q -= 2; }
unsigned *p = a; for (i = 0; i < n && i < 4; i++) for (j = 0; j < m; j++) *p++ += i * j;
unsigned *p = a, *e = a + n; while (p < e) { *p = *p * 3 + 1; p += 2; } k = p - a;
add(a + 2, b, n);
unsigned *p = a, *q = b; for (j = 0; j < m; j++) { for (i = 1; i < n; i++) q[i] = p[i - 1] + p[i + 1]; unsigned *t = p; p = q; q = t; } k = p[2];
for (j = 0; j < m; j++) { unsigned *p = j % 2 ? a : b; for (i = 0; i < n; i++) p[i] += a[i + 1]; }
"""  # noqa: E501
FROM_DATA = """
for (i = 0; i < n; i++) { if (a[i] % 7 == 0) break; a[i]++; }
for (i = 0; i < n && a[i] % 7; i++) b[i] += a[i];
i = 0; while (a[i] % 7) i++;
for (i = 0; i < n; i++) { j = 0; while (a[i] > 1) { a[i] = a[i] & 1 ? 3 * a[i] + 1 : a[i] / 2; j++; } b[i] = j; }
j = 0; do { a[j] += 3; j += a[j] & 3; k++; } while (j < n && k < 30);
for (i = 0; i < n; i++) for (j = 0; j < m; j++) { if (a[i] + j == 9) goto out; b[j]++; } k = 0; out:;
for (i = 0; i < n; i++) { for (j = 0; j < m; j++) if ((a[j] + i) % 6 == 0) goto next; b[i] = 0; next:; }
for (i = 0; i < n; i++) switch (a[i] % 5) { default: b[i]++; case 3: if (b[i] & 1) break; b[i] *= 2; case 0: case 1: continue; case 4: while (1) if (++b[i] % 4 == 0) break; }
for (i = 0; i < n; i++) for (j = ends[i]; j < ends[i + 1]; j++) b[i] += a[j];
for (i = 0; i < n; i++) for (j = ends[i + 1]; j >= ends[i] && j > 2; j -= 3) a[j] += i;
for (i = 0; i < n; i++) for (size_t p = ends[i]; p < (size_t)ends[i + 1]; p++) b[i] += a[p];
for (i = 0; i < n; i++) for (size_t p = ends[i] - 1; p < (size_t)m; p++) b[i] += p;
for (i = 0; i < n; i++) for (j = 0; j < a[i]; j++) a[i] -= 2 * (a[i] > 2);
for (i = 1; i < n; i *= 2) a[i] += i;
for (i = 0; i * i < n; i++) a[i] += i;
for (i = 1; i < n; i++) for (j = i; j < n; j += i) a[j]++;
for (i = n; i >= 0; i -= m * m + 1) { a[i] += k; k++; }
for (i = 0; i < n; i += m) { if (i < 0 || ++k > 12) break; a[i]++; }
for (i = 0; i < n; i += m * m + 1) for (j = i; j < i + m && j < n; j++) a[j] += i;
for (i = 1; i < n; i++) { unsigned t = a[i]; for (j = i - 1; j >= 0 && a[j] > t; j--) a[j + 1] = a[j]; a[j + 1] = t; }
for (i = 0; i < n; i++) b[i] = find(a + i, m, 2) + gcd(a[i], 12);
for (unsigned char c = 250; c != 4 && a[c % 8]; c++) a[c % 8] += c;
unsigned *p = a, *q = b; while ((*q++ = *p++) % 7); k = q - b;
unsigned *p = a; for (i = 0; i < n; i++) if (b[i] & 1) *p++ = i; k = p - a;
unsigned *p = a, *q = b, *t; for (j = 0; j < m; j++) { for (i = 0; i < n; i++) q[i] = p[i] + j; t = p; p = q; q = t; if (p[1] % 4 == 0) break; } p[0] = 99;
for (i = 0; i < n; i++) { if (a[i] % 7 == 0) return i + 100; b[i]++; }
for (int r = 0; r < n; r++) if (a[r] % 7 == 0) { printf("at %d ", r); return -r; }
"""  # noqa: E501
CALLS = [(11, 8), (4, 3), (1, 1), (0, 5), (6, 0), (-2, -1)]


def program(loops):
    functions, runs = [], []
    for number, loop in enumerate(loops):
        functions.append(f"""
int f{number}(int n, int m) {{
  int i = 3, j = 5, k = 7;
  [[
  {loop}
  ]]
  return printf("%d %d %d ", i, j, k);
}}""")
        show = "SHOW(a); SHOW(b);"
        runs += [
            f'FILL(a); FILL(b); printf("{number}: %d ", f{number}{call}); {show}' for call in CALLS
        ]
    data = "unsigned a[60], b[60]; int ends[] = {0, 3, 3, 9, 7, 12, 20, 21, 30, 30, 41, 50};"
    return f"{data} {HELPERS} {''.join(functions)} int main(void) {{ {' '.join(runs)} }}"


def kernels(folder, loops):
    return read_kernels(write(folder, f"#include <stdio.h>\n#define FILL(a)\n{program(loops)}"))


def test_counted_loops_are_affine_however_they_are_written(tmp_path):
    loops = COUNTED.strip().splitlines()
    for loop, kernel in zip(loops, kernels(tmp_path, loops), strict=True):
        statements = region_of(kernel).program.statements
        assert not region_of(kernel).program.has_controls, loop
        assert not any(each.access.lookups for s in statements for each in s.references), loop


@pytest.mark.parametrize("loops", [COUNTED, FROM_DATA], ids=["counted", "from data"])
def test_the_new_loops_do_what_the_old_ones_do(tmp_path, loops):
    paths = same_results(tmp_path, program(loops.strip().splitlines())).split()
    assert set(paths[:: len(CALLS)]) == {"new"}
