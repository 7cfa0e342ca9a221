/* What lets Python handle a signal while its main thread is in a kernel of this library.
 *
 * Python's own handler only makes a note for the interpreter. During a call ours stands in front
 * of it, and raises the flag that the loops poll. The main thread then runs the Python handlers,
 * and the kernel stops only if one of them raises. */

#include <pthread.h>
#include <signal.h>

/* None of this is hot, and optimising it would take as long as a small kernel does. */
#ifdef __clang__
#pragma clang optimize off
#else
#pragma GCC optimize("O0")
#endif

/* From Python's stable ABI, so that its headers are not needed. */
extern int PyGILState_Ensure(void), PyErr_CheckSignals(void);
extern void PyGILState_Release(int), PyErr_Fetch(void **, void **, void **);
extern void PyErr_Restore(void *, void *, void *);

enum { QUIET, SIGNALLED, STOPPED };
enum { SIGNALS = 3 };

static const int signals[SIGNALS] = {SIGINT, SIGTERM, SIGALRM};
static struct sigaction displaced[SIGNALS];
static int is_hooked[SIGNALS];
static volatile int state, listening, in_python;
/* SIGINT is sure to raise. So the others may stop even if the main thread waits at a barrier. */
static volatile int interrupt_raises;
static pthread_t listener;
static void *raised[3];

static void on_signal(int number, siginfo_t *info, void *context) {
  const struct sigaction *next = displaced;
  while (signals[next - displaced] != number) next++;
  if (next->sa_flags & SA_SIGINFO) next->sa_sigaction(number, info, context);
  else next->sa_handler(number);
  if (number == SIGINT && interrupt_raises) state = STOPPED;
  else __sync_bool_compare_and_swap(&state, QUIET, SIGNALLED);
}

static void hook(int count) {
  for (int n = 0; n < count; n++) {
    struct sigaction ours;
    sigaction(signals[n], 0, &ours);
    if (ours.sa_handler == SIG_DFL || ours.sa_handler == SIG_IGN) continue;
    if (ours.sa_sigaction != on_signal) displaced[n] = ours;
    ours.sa_sigaction = on_signal;
    ours.sa_flags |= SA_SIGINFO;
    is_hooked[n] = !sigaction(signals[n], &ours, 0);
  }
  listening = 1;
}

static void unhook(void) {
  listening = 0;
  for (int n = 0; n < SIGNALS; n++) {
    if (is_hooked[n]) sigaction(signals[n], &displaced[n], 0);
    is_hooked[n] = 0;
  }
}

__attribute__((constructor)) static void forget_in_children(void) { pthread_atfork(0, 0, unhook); }

static int is_listener(void) { return listening && pthread_equal(pthread_self(), listener); }

/* The flag for a call to poll. Those of other threads, and of handlers, are never stopped. */
static const volatile int *loopwright_flag(void) {
  static const volatile int never = QUIET;
  return is_listener() ? &state : &never;
}

/* Whether to stop, once the flag is up. */
static int loopwright_attend(void) {
  if (is_listener() && __sync_bool_compare_and_swap(&state, SIGNALLED, QUIET)) {
    const int gil = PyGILState_Ensure();
    /* A handler may install another. */
    unhook();
    interrupt_raises = 0;
    in_python = 1;
    if (PyErr_CheckSignals()) {
      PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
      state = STOPPED;
    }
    in_python = 0;
    hook(SIGNALS);
    PyGILState_Release(gil);
  }
  return state == STOPPED;
}

/* The main thread calls these two around a kernel, with the GIL. */
__attribute__((visibility("default"))) int loopwright_listen(int raises, int handles_others) {
  if (in_python) return 0;
  state = QUIET;
  interrupt_raises = raises;
  listener = pthread_self();
  hook(handles_others ? SIGNALS : 1);
  return 0;
}

/* Whether the kernel was stopped. It raises what a handler raised. */
__attribute__((visibility("default"))) int loopwright_finish(void) {
  if (in_python) return 0;
  unhook();
  const int stopped = state == STOPPED;
  if (raised[0]) PyErr_Restore(raised[0], raised[1], raised[2]);
  else if (stopped) PyErr_CheckSignals();
  raised[0] = 0;
  return stopped;
}
