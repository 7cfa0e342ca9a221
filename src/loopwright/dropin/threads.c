/* What `loopwright cc` puts before a file to which it has given threads. It can include no header,
   and declares the C library under names of its own. */

#if LOOPWRIGHT_WEAK
/* The number of the runtime's functions that this file calls, and then their addresses. */
extern void *const loopwright_runtime[] __attribute__((__visibility__("hidden")));
static int loopwright_linked;

/* Calls of the runtime's queries come here, since a compiler may move one before the test of
   `loopwright_linked`. They go on by Fortran's names: a program that was written to build without
   OpenMP may have stubs under C's. */
#define LOOPWRIGHT_QUERY(type, name, alone) \
  extern type name##_(void); \
  __attribute__((__used__)) static type loopwright_##name(void) { \
    return loopwright_linked ? name##_() : alone; \
  }
LOOPWRIGHT_QUERY(int, omp_get_thread_num, 0)
LOOPWRIGHT_QUERY(int, omp_get_num_threads, 1)
LOOPWRIGHT_QUERY(int, omp_get_max_threads, 1)
LOOPWRIGHT_QUERY(int, omp_in_parallel, 0)
LOOPWRIGHT_QUERY(double, omp_get_wtime, 0)
#ifdef __clang__
extern int loopwright_number(void *) __asm__("loopwright_real___kmpc_global_thread_num");
__attribute__((__used__)) static int loopwright___kmpc_global_thread_num(void *place) {
  return loopwright_linked ? loopwright_number(place) : 0;
}
#endif
#else
enum { loopwright_linked = 1 };
#endif

static inline int loopwright_is_linked(void) { return loopwright_linked; }

/* Whether the calling thread has a pool of workers. */
static __thread int loopwright_has_pool;

#ifndef __clang__
extern int loopwright_pause(int) __asm__("omp_pause_resource_all");
/* glibc's. It keeps the library at its last argument loaded until the calling thread ends. */
static int loopwright_at_thread_exit(void (*)(void *), void *, int (*)(int))
    __attribute__((__weakref__("__cxa_thread_atexit_impl")));
extern void loopwright_free(void *) __asm__("free");
#endif

/* Workers inherit their maker's mask. They must not take a signal that the program has blocked in
   its only thread, so they are made with all blocked but SIGILL, TRAP, BUS, FPE, SEGV and PROF. */
__attribute__((__noinline__, __cold__)) static void loopwright_make_pool(void) {
  extern int loopwright_mask(int, const void *, void *) __asm__("sigprocmask");
  const unsigned long blocked[16] = {~0x40004D8ul};
  unsigned long usual[16];
  loopwright_mask(0 /* SIG_BLOCK */, blocked, usual);
#pragma omp parallel
  __asm__ __volatile__("");
  loopwright_mask(2 /* SIG_SETMASK */, usual, 0);
  loopwright_has_pool = 1;
#ifndef __clang__
  /* Or `dlclose` of the user's library would take libgomp's code from under its idle workers. */
  static __thread int is_kept;
  if (loopwright_at_thread_exit && !is_kept)
    is_kept = !loopwright_at_thread_exit(loopwright_free, 0, loopwright_pause);
#endif
}

/* It stands round the test of each of our teams. */
static inline int loopwright_starts(int has_threads) {
  if (has_threads && !loopwright_has_pool) loopwright_make_pool();
  return has_threads;
}

/* libgomp would wait for ever, in a forked child, on workers that only the parent has. Each side
   makes new ones when it needs them. libomp sees to that itself. */
static void loopwright_dismiss_pool(void) {
#ifndef __clang__
  if (loopwright_has_pool) loopwright_pause(1 /* omp_pause_soft */);
#endif
  loopwright_has_pool = 0;
}

__attribute__((__constructor__)) static void loopwright_load(void) {
  extern int loopwright_at_fork(void (*)(void), void (*)(void), void (*)(void))
      __asm__("pthread_atfork");
#if LOOPWRIGHT_WEAK
  for (unsigned long each = (unsigned long)loopwright_runtime[0]; each; each--)
    if (!loopwright_runtime[each]) return;
  loopwright_linked = 1;
#endif
  loopwright_at_fork(loopwright_dismiss_pool, 0, 0);
}
