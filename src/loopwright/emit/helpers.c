/* The helpers that generated code may use. A file gets those of the paragraphs below that it needs.
   They include no header, since they stand before the user's. A paragraph follows those it uses.
   The user's macros reach the code that calls them, so a member that it names has our prefix. */

#define LW_ASSERT(...) _Static_assert(__VA_ARGS__, "this has changed: run loopwright again")

#define LW_IS(x, type) _Generic((x), type: 1, default: 0)

#define LW_IS_POINTER(x) __builtin_types_compatible_p(__typeof__(x), __typeof__(&(x)[0]))

/* With `&x` in it, gcc would keep x in memory, and forget that it is `restrict`. */
#define LW_IS_RESTRICT(x) __builtin_types_compatible_p(__typeof__(x) *, __typeof__(x) __restrict *)

/* `-DN=10+5` does not mean in `2 * N` what the size 15 would. */
#define LW_IS_OPERAND(x) (~x == ~(x) && 2ull * x == 2ull * (x))

#define LW_TEXT(...) #__VA_ARGS__

#define LW_SAME(x, y) !__builtin_strcmp(LW_TEXT(x), LW_TEXT(y))

#define LW_LENGTH(array) (long long)(sizeof(array) / (sizeof(array)[0] + !sizeof(array)[0]))

#define LW_ADDRESS(pointer) (__UINTPTR_TYPE__)(pointer)

#define LW_CELLS_TO_LINE(cell) (long long)(-LW_ADDRESS(&(cell)) % 64 / sizeof(cell))

#define LW_SPAN(a, from, to) \
  (lw_span){LW_ADDRESS(a) + (from) * sizeof *(a), LW_ADDRESS(a) + (to) * sizeof *(a)}
typedef struct { __UINTPTR_TYPE__ begin, end; } lw_span;

static inline int lw_apart(lw_span a, lw_span b) {
  return a.begin <= a.end && b.begin <= b.end && (a.end <= b.begin || b.end <= a.begin);
}

/* The spans of rows, each of some kind. Two kinds may or may not conflict. */
typedef struct { lw_span span; int kind; } lw_row;
static inline int lw_rows_apart(lw_row *rows, long long count, int kinds, const char *conflict) {
  for (long long gap = count; gap > 1;) { /* Shell's sort, by address. */
    gap = gap < 5 ? 1 : gap * 5 / 11;
    for (long long k = gap, at; k < count; k++) {
      const lw_row next = rows[k];
      for (at = k; at >= gap && rows[at - gap].span.begin > next.span.begin; at -= gap)
        rows[at] = rows[at - gap];
      rows[at] = next;
    }
  }
  for (int kind = 0; kind < kinds; kind++) {
    __UINTPTR_TYPE__ own_end = 0, rival_end = 0;
    for (const lw_row *row = rows; row < rows + count; row++) {
      const int is_own = row->kind == kind, is_rival = conflict[kind * kinds + row->kind];
      if (row->span.begin > row->span.end) return 0;
      if ((is_rival && own_end > row->span.begin) || (is_own && rival_end > row->span.begin))
        return 0;
      if (is_own && row->span.end > own_end) own_end = row->span.end;
      if (is_rival && row->span.end > rival_end) rival_end = row->span.end;
    }
  }
  return 1;
}

static inline int lw_within(long long x, long long limit) { return x >= -limit && x <= limit; }

static inline long long lw_min(long long x, long long y) { return x < y ? x : y; }

static inline long long lw_max(long long x, long long y) { return x > y ? x : y; }

static inline long long lw_floordiv(long long x, long long y) { return x < 0 ? ~(~x / y) : x / y; }

static inline long long lw_floormod(long long x, long long y) { return x % y + (x % y < 0) * y; }

#if __GNUC__ == 12 && __GNUC_MINOR__ < 3 /* These ignore -ffp-contract=off in vectors. */
#define LW_ROUNDED(x) __builtin_assoc_barrier(x)
#else
#define LW_ROUNDED(x) (x)
#endif

/* Square roots that set no errno, and so have vector instructions. Your own calls still set it. */
#if __clang_major__ >= 18
#define lw_sqrt(x) __builtin_elementwise_sqrt((double)(x))
#define lw_sqrtf(x) __builtin_elementwise_sqrt((float)(x))
#elif __GNUC__ >= 8 && defined(__OPTIMIZE__) && (defined(__x86_64__) || defined(__aarch64__))
__extension__ extern _Float64 __builtin_sqrtf64(_Float64) __attribute__((const));
__extension__ extern _Float32 __builtin_sqrtf32(_Float32) __attribute__((const));
#define lw_sqrt(x) ((double)__builtin_sqrtf64(x))
#define lw_sqrtf(x) ((float)__builtin_sqrtf32(x))
#else
#define lw_sqrt __builtin_sqrt
#define lw_sqrtf __builtin_sqrtf
#endif

#if defined(__x86_64__) && defined(__linux__) && !defined(__clang__)
#define LW_HAS_LIBMVEC 1
#ifndef __GLIBC_MINOR__
enum { __GLIBC_MINOR__ }; /* Until a header of glibc defines it. */
#endif
#else
#define LW_HAS_LIBMVEC 0
#endif

#define LW_VECTOR_BYTES (__GNUC__ > 4 ? __BIGGEST_ALIGNMENT__ : 64) /* clang splits wide ones. */

typedef double lw_doubles __attribute__((vector_size(LW_VECTOR_BYTES), aligned(8)));
#define LW_DOUBLES(first) (*(lw_doubles *)&(first))

typedef float lw_floats __attribute__((vector_size(LW_VECTOR_BYTES), aligned(4)));
#define LW_FLOATS(first) (*(lw_floats *)&(first))

#ifdef _OPENMP
extern int omp_get_max_threads(void), omp_get_num_threads(void), omp_get_thread_num(void);
extern int omp_in_parallel(void);
#define LW_OPENMP(query, otherwise) query
#else
#define LW_OPENMP(query, otherwise) otherwise
#endif

#define LW_THREADS LW_OPENMP(omp_get_max_threads(), 1)

#define LW_TEAM_SIZE LW_OPENMP(omp_get_num_threads(), 1)

#define LW_THREAD LW_OPENMP(omp_get_thread_num(), 0)

/* Copies of an array, in whole cache lines. The last byte of each tells if it has been cleared. */
typedef struct { char *lw_block, *lw_cells; long long bytes; } lw_buffer;
static inline __attribute__((always_inline)) lw_buffer lw_allocate(double bytes, int copies) {
  const long long padded = bytes > 0 && bytes < 0x1p52 ? (long long)bytes / 64 * 64 + 64 : 64;
  const int gap = padded < 1 << 17 ? 0 : 2048; /* Or it shares sets with other large arrays. */
  char *const block = bytes * copies < 0x1p52 ? __builtin_malloc(gap + padded * copies + 64) : 0;
  char *const start = block ? block + gap + (-LW_ADDRESS(block) & 63) : 0;
  for (int copy = 1; start && copy <= copies; copy++) start[copy * padded - 1] = 0;
  return (lw_buffer){block, start, padded};
}

/* What such copies take of a block that holds several arrays. Large ones are staggered. */
static inline double lw_share(double bytes, int copies) {
  if (!(bytes * copies < 0x1p52)) return 0x1p52;
  return (bytes > 0 ? (long long)bytes / 64 * 64 + 64 : 64) * copies + 1088 * (bytes >= 1 << 14);
}

/* The compiler takes each part of the block for an allocation, and must be told where it ends. */
static __attribute__((noinline, malloc, unused)) char *lw_apart_from_others(char *start) {
  __asm__("" : "+r"(start));
  return start;
}
#define LW_GIVE_BACK(buffer) __asm__ __volatile__("" : : "r"((buffer).lw_cells) : "memory")
static inline __attribute__((always_inline)) lw_buffer lw_take(char **rest, double bytes, int n) {
  if (!*rest) return (lw_buffer){0, 0, 0};
  const long long padded = bytes > 0 ? (long long)bytes / 64 * 64 + 64 : 64;
  char *const start = lw_apart_from_others(*rest);
  for (int copy = 1; copy <= n; copy++) start[copy * padded - 1] = 0;
  *rest += (long long)lw_share(bytes, n);
  return (lw_buffer){0, start, padded};
}

/* An array that is small enough lies in `room`, which needs no `free`. */
#define LW_ALLOCATE_IN(room, bytes) \
  ((bytes) <= sizeof(room) ? (lw_buffer){0, (char *)(room), 0} : lw_allocate(bytes, 1))

/* Large blocks are fresh from the system each time, and huge pages take fewer faults. */
static inline void lw_advise(lw_buffer buffer, int copies) {
#ifdef __linux__
  extern int madvise(void *, __SIZE_TYPE__, int);
  void *const page = (void *)(LW_ADDRESS(buffer.lw_block) & ~4095UL);
  if (page && buffer.bytes * copies >= 1 << 22)
    madvise(page, buffer.bytes * copies, 14 /* MADV_HUGEPAGE */);
#endif
}

static inline void *lw_copy(lw_buffer buffer, int n) { return buffer.lw_cells + n * buffer.bytes; }

static inline void *lw_cleared_copy(lw_buffer buffer, int n) {
  char *const copy = buffer.lw_cells + n * buffer.bytes;
  if (!copy[buffer.bytes - 1]) __builtin_memset(copy, 0, buffer.bytes);
  copy[buffer.bytes - 1] = 1;
  return copy;
}

/* Sets this thread's rounding and flushing to zero, and returns them as they were. */
static inline unsigned lw_swap_modes(unsigned modes) {
#if defined(__x86_64__)
  unsigned sse, x87 = 0;
  __asm__ __volatile__("stmxcsr %0; fnstcw %1" : "=m"(sse), "+m"(x87));
  const unsigned old = (sse & 0xE040u) | (x87 & 0xC00u);
  sse ^= (old ^ modes) & 0xE040u;
  x87 ^= (old ^ modes) & 0xC00u;
  if (old != modes) __asm__ __volatile__("ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
#elif defined(__aarch64__)
  unsigned long fpcr;
  __asm__ __volatile__("mrs %0, fpcr" : "=r"(fpcr));
  const unsigned old = fpcr & 0x1C80000u;
  if (old != modes) __asm__ __volatile__("msr fpcr, %0" : : "r"(fpcr ^ old ^ modes) : "memory");
#else
  extern int fegetround(void), fesetround(int);
  const unsigned old = (unsigned)fegetround();
  fesetround((int)modes);
#endif
  return old;
}

/* Linux's clock 1 is the time that passes, and 3 the time that this thread has run. */
static inline double lw_seconds(int clock) {
#if defined(__linux__) && defined(__LP64__)
  extern int lw_clock(int, long *) __asm__("clock_gettime");
  long now[2];
  if (!lw_clock(clock, now)) return (double)now[0] + 1e-9 * (double)now[1];
#endif
  return 0 * clock;
}

/* A team works in its caller's modes, if its work is worth 1 or more. A thread that has lost its
   core keeps it waiting, so short teams that have lost time rest, for longer each time. */
typedef struct { int lw_threads, may_rest; unsigned modes; double start, busy; } lw_team;
/* The account opens in credit, since new threads are slow to start. */
static __thread double lw_saved = 0.015, lw_rest, lw_rest_end;
static inline lw_team lw_start(double worth, int may_rest) {
  if (worth < 1 || LW_OPENMP(omp_in_parallel(), 1)) return (lw_team){0, 0, 0, 0, 0};
  may_rest &= worth < 2500;
  const double now = may_rest ? lw_seconds(1) : lw_rest_end;
  const unsigned modes = lw_swap_modes(0); /* A new thread keeps its maker's. */
  if (modes && now >= lw_rest_end) { _Pragma("omp parallel") __asm__ __volatile__(""); }
  if (modes) lw_swap_modes(modes);
  return (lw_team){now >= lw_rest_end, may_rest && now >= lw_rest_end, modes, now, 0};
}
typedef struct { unsigned modes; double start; } lw_member;
static inline lw_member lw_join(const lw_team *team) {
  if (!team->lw_threads) return (lw_member){0, 0};
  return (lw_member){lw_swap_modes(team->modes), team->may_rest ? lw_seconds(3) : 0};
}
static inline void lw_leave(lw_team *team, lw_member member) {
  if (team->lw_threads) lw_swap_modes(member.modes);
  if (!team->may_rest) return;
  #pragma omp atomic
  team->busy += lw_seconds(3) - member.start;
}
static inline void lw_finish(const lw_team *team) {
  if (!team->may_rest) return;
  const double now = lw_seconds(1), saved = lw_saved + team->busy - (now - team->start);
  if (saved > 0.015) lw_rest = 0;
  if (saved < -0.002 && lw_rest < 1) lw_rest = 4 * lw_rest + 0.02;
  if (saved < -0.002) lw_rest_end = now + lw_rest;
  lw_saved = saved < -0.002 ? 0 : saved > 0.015 ? 0.015 : saved;
}
