/* What differs on AArch64. `python -m benchmarks arm` compares what this prints before and after
   `opt`. No sum feeds on a product, so the values are the same whatever `fp` allows. */
#include <fenv.h>
#include <math.h>
#include <stdio.h>

enum { N = 700001 };
static float x[N], y[N];
static char text[N];
static signed char small[N];
static int codes[N];

/* Plain char is unsigned. */
static void widen(int n, int *out, char *plain, const signed char *with_sign) {
#pragma scop
  for (int i = 0; i < n; i++) {
    plain[i] += 100;
    out[i] = plain[i] / 3 + (plain[i] > 'z') + with_sign[i] / 3 + '\xe9';
  }
#pragma endscop
}

static void roots(int n, float *out, const float *in) {
#pragma scop
  for (int i = 0; i < n; i++) out[i] = in[i] > 0.5f ? sqrtf(in[i]) : in[i] * in[i];
#pragma endscop
}

static void show(const char *title, const void *cells, unsigned long bytes) {
  unsigned long hash = 0;
  for (unsigned long k = 0; k < bytes; k++) hash = hash * 1000003 + ((const char *)cells)[k];
  printf("%s: %lx\n", title, hash);
}

/* The threads exist already, so each must take on the caller's modes, and then give them up. */
static void in_mode(const char *title, int rounding, unsigned flushing) {
  fesetround(rounding);
  __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | flushing);
  roots(N, y, x);
  show(title, y, sizeof y);
  printf("the caller's modes: %x\n", __builtin_aarch64_get_fpcr());
  fesetenv(FE_DFL_ENV);
  unsigned left = 0;
#pragma omp parallel reduction(| : left)
  left |= __builtin_aarch64_get_fpcr();
  printf("the threads' modes: %x\n", left);
}

int main(void) {
  for (int i = 0; i < N; i++) {
    x[i] = i % 3 ? i % 1009 / 1009.0f : 1e-20f; /* The square of this is subnormal. */
    text[i] = small[i] = (signed char)(i * 7);
  }
  widen(N, codes, text, small);
  show("characters", codes, sizeof codes);
  in_mode("to nearest", FE_TONEAREST, 0);
  in_mode("upward", FE_UPWARD, 0);
  in_mode("downward", FE_DOWNWARD, 0);
  in_mode("toward zero", FE_TOWARDZERO, 0);
  in_mode("flushing to zero", FE_TONEAREST, 1 << 24);
}
