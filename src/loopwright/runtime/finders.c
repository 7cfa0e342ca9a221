/* A finder takes its steps in turn, but skips the steady ones while what they read is unchanged. */

/* The version of a dict, or the code of a function: the item of the list `code`. */
typedef struct { Object owner, code; uint64_t version; } Witness;

/* What a steady step has read, which the other steps or the kernel need. */
typedef struct { int64_t variable; Object value; } Kept;

/* The steady steps come first. Nothing that it remembers has a reference: each object lives while
 * the witnesses before it hold, starting from the `globals` of the function that is called. */
typedef struct {
  int64_t arity, step_count, steady_count, variable_count, steady_end, wanted_count, kept_count;
  Step *steps;
  const Operand *wanted;
  Kept *kept;
  Witness *witnesses;
  int64_t witness_count, misses;
  Object globals;
} Finder;

/* Python 3.11 has a version in each dict (PEP 509). Later ones report changes to a watcher. */
extern int PyDict_AddWatcher(int (*)(int, Object, Object, Object)) __attribute__((weak));
extern int PyDict_Watch(int, Object) __attribute__((weak));
static uint64_t changes;

static int count_change(int event, Object dict, Object key, Object value) {
  return (void)event, (void)dict, (void)key, (void)value, changes++, 0;
}

static uint64_t version(Object dict) {
  return PyDict_Watch ? changes : ((uint64_t *)body_of(dict))[1];
}

static int watch(Finder *finder, Object dict) {
  static int watcher = -1;
  for (int n = 0; n < finder->witness_count; n++)
    if (finder->witnesses[n].owner == dict) return 1;
  if (PyDict_Watch && watcher < 0) watcher = PyDict_AddWatcher(count_change);
  if (PyDict_Watch && (watcher < 0 || PyDict_Watch(watcher, dict))) return PyErr_Clear(), 0;
  finder->witnesses[finder->witness_count++] = (Witness){dict, 0, version(dict)};
  return 1;
}

/* The steps may have run Python, and so other threads. This runs none, and reads all again. */
static void remember(Finder *finder, const Variables *variables) {
  const Object globals = PyFunction_GetGlobals(variables->all[0]), *read = variables->owned;
  finder->globals = 0, finder->witness_count = 0;
  if (!watch(finder, PYTHON.builtins)) return;
  for (Step *step = finder->steps; step < finder->steps + finder->steady_count; step++) {
    const Object owner = operand(&step->first, variables), key = operand(&step->second, variables);
    const Object value =
        step->expected ? first_of_list(step->expected) : step->is_test ? 0 : *read++;
    const Object dict = step->shortcut == GLOBAL ? PyFunction_GetGlobals(owner)
        : step->shortcut == ATTRIBUTE && type_of(owner) == PyModule_Type ? PyModule_GetDict(owner)
        : 0;
    if (dict && (peek(step, owner, key) != value || !watch(finder, dict))) return;
    if (step->shortcut == CODE)
      finder->witnesses[finder->witness_count++] = (Witness){owner, step->expected, 0};
  }
  for (int n = 0; n < finder->kept_count; n++)
    finder->kept[n].value = variables->all[finder->kept[n].variable];
  finder->globals = globals;
}

static int is_unchanged(const Finder *finder, Object function) {
  if (!finder->globals || PyFunction_GetGlobals(function) != finder->globals) return 0;
  for (int n = 0; n < finder->witness_count; n++) {
    const Witness *const each = &finder->witnesses[n];
    if (each->code ? PyFunction_GetCode(each->owner) != first_of_list(each->code)
                   : version(each->owner) != each->version)
      return 0;
  }
  return 1;
}

static int take_steady_steps(Finder *finder, Variables *variables) {
  if (is_unchanged(finder, variables->all[0])) {
    while (variables->end < variables->all + finder->steady_end) *variables->end++ = 0;
    for (int n = 0; n < finder->kept_count; n++)
      variables->all[finder->kept[n].variable] = owned(finder->kept[n].value);
    return 1;
  }
  finder->globals = 0;
  for (int n = 0; n < finder->steady_count; n++)
    if (!take_step(&finder->steps[n], variables)) return 0;
  /* A loop at the top of a script changes its globals between any two calls. */
  if (finder->misses++ % 16 == 0) remember(finder, variables);
  return 1;
}

/* Whether all its tests hold. If not, an exception may be set. Either way, `release` follows. */
static int find(Finder *finder, Object function, const Object *args, Variables *variables) {
  const size_t bytes = finder->variable_count * sizeof(Object);
  Object *const all = bytes > sizeof variables->few ? PyMem_Malloc(bytes) : variables->few;
  variables->all = variables->owned = variables->end = all;
  if (!all) return PyErr_NoMemory(), 0;
  all[0] = function;
  for (int n = 0; n < finder->arity; n++) all[n + 1] = args[n];
  variables->owned = variables->end = all + finder->arity + 1;
  if (finder->steady_count && !take_steady_steps(finder, variables)) return 0;
  for (int n = finder->steady_count; n < finder->step_count; n++)
    if (!take_step(&finder->steps[n], variables)) return 0;
  return 1;
}

static void release(Variables *variables) {
  while (variables->end > variables->owned)
    if (*--variables->end) Py_DecRef(*variables->end);
  if (variables->all != variables->few) PyMem_Free(variables->all);
}
