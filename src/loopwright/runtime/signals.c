/* What lets Python handle a signal while its main thread is in a kernel.
 *
 * Python's own handler only makes a note for the interpreter. During a call ours stands in front
 * of it, and raises the flag that the loops poll. The main thread then runs the Python handlers,
 * and the kernel stops only if one of them raises.
 *
 * Putting it there costs more than a short call does. So the flag starts up, and one of the first
 * polls sees to that. In a call that is likely to be short the flag starts negative, which only
 * loops that the data end take for up. A very short one keeps even the GIL until they do. */

#include <pthread.h>
#include <signal.h>
#include <time.h>

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

#define VISIBLE __attribute__((visibility("default")))

/* From Python's ABI, so that its headers are not needed. */
typedef void *Object;
extern int PyGILState_Ensure(void), PyErr_CheckSignals(void), PyCallable_Check(Object);
extern void PyGILState_Release(int), PyErr_Fetch(Object *, Object *, Object *), Py_DecRef(Object);
extern void PyErr_Restore(Object, Object, Object), PyErr_SetNone(Object);
extern Object PyObject_CallFunctionObjArgs(Object, ...), PyErr_Occurred(void);
extern Object PyObject_CallOneArg(Object, Object);
extern void *PyEval_SaveThread(void), PyEval_RestoreThread(void *);
extern Object PyExc_KeyboardInterrupt;

enum { DEFERRED = -2, ASLEEP, QUIET, SIGNALLED, STOPPED, UNHOOKED };
enum { SIGNALS = 3, POLLS_UNHOOKED = 80 };

static const int signals[SIGNALS] = {SIGINT, SIGTERM, SIGALRM};
static struct sigaction displaced[SIGNALS];
static int is_hooked[SIGNALS];
static volatile int state, listening, in_python;
/* SIGINT is sure to raise. So the others may stop even if the main thread waits at a barrier. */
static volatile int interrupt_raises;
static Object raised[3];
static int to_hook, polls_left;
static long started;
/* The main thread's, while it has let go of the GIL. */
static void *released;

VISIBLE struct {
  unsigned long main_thread;
  Object getsignal, default_handler, numbers[SIGNALS];
} loopwright_signals;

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

static void after_fork(void) {
  unhook();
  loopwright_signals.main_thread = (unsigned long)pthread_self();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, after_fork); }

static int is_main(void) { return (unsigned long)pthread_self() == loopwright_signals.main_thread; }

static int is_listener(void) { return listening && is_main(); }

/* The flag for a call to poll. Those of other threads, and of handlers, are never stopped. */
VISIBLE const volatile int *loopwright_flag(void) {
  static const volatile int never = QUIET;
  return is_listener() ? &state : &never;
}

/* Its module keeps it alive. */
static Object handler_of(int n) {
  const Object getsignal = loopwright_signals.getsignal, number = loopwright_signals.numbers[n];
  const Object handler = PyObject_CallOneArg(getsignal, number);
  Py_DecRef(handler);
  return handler;
}

/* It changes every few milliseconds. */
static long tick(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Another thread of a team does not wait, since the main one may be at a barrier for good. */
static void hook_in_time(void) {
  const int is_late = tick() != started;
  if (!is_late && is_main() && polls_left--) return;
  if (!__sync_bool_compare_and_swap(&state, UNHOOKED, QUIET)) return;
  hook(to_hook);
  /* Python may have noted a signal meanwhile. */
  if (is_late) __sync_bool_compare_and_swap(&state, QUIET, SIGNALLED);
}

static void release_and_listen(int first) {
  state = first, polls_left = POLLS_UNHOOKED, started = tick();
  interrupt_raises = handler_of(0) == loopwright_signals.default_handler;
  to_hook = PyCallable_Check(handler_of(1)) || PyCallable_Check(handler_of(2)) ? SIGNALS : 1;
  released = PyEval_SaveThread();
}

/* Whether to stop, once the flag is up. */
VISIBLE int loopwright_attend(void) {
  if (state == DEFERRED) release_and_listen(UNHOOKED);
  if (state == ASLEEP) __sync_bool_compare_and_swap(&state, ASLEEP, UNHOOKED);
  if (state == UNHOOKED) hook_in_time();
  if (state == SIGNALLED && is_listener() && __sync_bool_compare_and_swap(&state, SIGNALLED, QUIET)) {
    const int gil = PyGILState_Ensure();
    /* A handler may install another. */
    unhook();
    in_python = 1;
    if (PyErr_CheckSignals()) {
      PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
      state = STOPPED;
    }
    in_python = 0;
    interrupt_raises = handler_of(0) == loopwright_signals.default_handler;
    hook(SIGNALS);
    PyGILState_Release(gil);
  }
  return state == STOPPED;
}

/* Whether this call is one that signals can stop. If so, it lets go of the GIL: now, or if its
 * `first` state is `DEFERRED`, at its first poll. Such a call must have no team. */
static int start_listening(int first) {
  if (in_python || !is_main()) return 0;
  state = DEFERRED, listening = 1;
  if (first != DEFERRED) release_and_listen(first);
  return 1;
}

/* Whether the kernel was stopped, and then an exception is set. */
static int finish_listening(void) {
  if (state != DEFERRED) PyEval_RestoreThread(released);
  unhook();
  if (state != STOPPED) return 0;
  if (raised[0]) PyErr_Restore(raised[0], raised[1], raised[2]);
  /* The work is not done, so the call must not return, whoever took the signal. */
  else if (!PyErr_CheckSignals()) PyErr_SetNone(PyExc_KeyboardInterrupt);
  raised[0] = 0;
  return 1;
}
