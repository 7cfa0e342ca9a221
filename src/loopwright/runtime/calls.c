/* The ways from Python into a kernel, as built-in functions.
 *
 * `run` takes arguments that Python has checked. `enter` checks them itself, against the entries
 * that earlier calls have left, and declines what is not plainly like one of those. */

typedef union { int64_t integer; double real; void *address; } Slot;

/* How long a call is at most. One that is `INSTANT` would not make another thread wait for long,
 * and a `BRIEF` one need not hear Ctrl-C. An `OPEN` one is nearly instant, and a `DORMANT` one
 * brief, unless a loop that the data end goes on to poll. */
enum { UNSUITED, INSTANT, BRIEF, OPEN, DORMANT, LONG };

typedef struct {
  int (*call)(const Slot *);
  /* It tells which of those the sizes make it, and gives all sizes and the results' extents. */
  int (*admit)(const Slot *, intptr_t *);
  int (*get_threads)(void);
  void (*set_threads)(int);
  /* Where OpenMP would start `offered` threads, it is to start `right` ones. */
  int offered, right, polls;
} Kernel;

/* An extent or a stride must be as given, unless the extent is negative. */
typedef struct { int64_t slot, extent, stride; } Axis;

/* `least` bounds a number, or each extent of an array. */
typedef struct {
  Object type, dtype_class;
  int64_t form, slot, least, most, rank, flags, width, written;
  const Axis *axes;
} Argument;

/* A number with a `form` is returned as one of Python's own. */
typedef struct { Object dtype; int64_t slot, rank, form; } Result;

typedef struct {
  const Kernel *kernel;
  Finder *finder;
  Object fail, finish;
  int64_t slot_count, argument_count, result_count, size_count, extent_count;
  int64_t return_count, returns_tuple;
  const Slot *slots;
  const Argument *arguments;
  const Result *results;
  /* Places among the arguments, the results and the sizes, in that order. */
  const int64_t *returns;
} Entry;

/* Whether it ran to its end. If not, an exception is set. */
static int launch(const Kernel *kernel, const Slot *slots, int work, int *status) {
  int usual = 0, count = 0;
  if (kernel->set_threads) {
    Object chosen;
    if (PyContextVar_Get(PYTHON.threads, 0, &chosen)) return 0;
    count = (int)PyLong_AsLongLong(chosen);
    Py_DecRef(chosen);
    if (count || kernel->right) usual = kernel->get_threads();
    if (!count && usual == kernel->offered) count = kernel->right;
    if (count) kernel->set_threads(count);
  }
  const int first = work == LONG ? UNHOOKED : work == OPEN && !kernel->set_threads ? DEFERRED : ASLEEP;
  const int listens = kernel->polls && work > BRIEF && start_listening(first);
  void *const thread = listens || work == INSTANT ? 0 : PyEval_SaveThread();
  *status = kernel->call(slots);
  if (thread) PyEval_RestoreThread(thread);
  if (count) kernel->set_threads(usual);
  return !(listens && finish_listening());
}

/* run(kernel's address, forms, values) gives the status. */
static Object run(Object self, const Object *args, ptrdiff_t count) {
  (void)self, (void)count;
  const char *const forms = PyBytes_AsString(args[1]);
  Slot slots[PyBytes_Size(args[1]) + 1];
  for (int n = 0; forms[n]; n++) {
    const Object value = PyList_GetItem(args[2], n);
    if (forms[n] == 'a') slots[n].address = fields(value)->data;
    else if (forms[n] == 'f') slots[n].real = PyFloat_AsDouble(value);
    else slots[n].integer = (int64_t)PyLong_AsUnsignedLongLongMask(value);
  }
  int status;
  if (PyErr_Occurred() || !launch(PyLong_AsVoidPtr(args[0]), slots, LONG, &status)) return 0;
  return PyLong_FromLong(status);
}

/* The bytes that an array lies in. */
typedef struct { const char *first, *end; } Span;

static int takes_array(const Argument *wanted, const Fields *array, Slot *slots, Span *span) {
  if (array->rank != wanted->rank || !is_native(array->dtype, wanted->dtype_class)) return 0;
  if ((array->flags & wanted->flags) != wanted->flags) return 0;
  intptr_t below = 0, above = wanted->width, is_empty = 0;
  for (int k = 0; k < array->rank; k++) {
    const Axis *const axis = &wanted->axes[k];
    const intptr_t extent = array->shape[k], stride = array->strides[k];
    if (axis->extent >= 0 && (extent != axis->extent || stride != axis->stride)) return 0;
    if (extent < wanted->least) return 0;
    if (axis->slot >= 0) slots[axis->slot].integer = extent;
    if (extent) *(stride < 0 ? &below : &above) += (extent - 1) * stride;
    else is_empty = 1;
  }
  slots[wanted->slot].address = array->data;
  if (!is_empty) *span = (Span){array->data + below, array->data + above};
  return 1;
}

static int takes(const Argument *wanted, Object value, Slot *slots, Span *span) {
  *span = (Span){0, 0};
  if (type_of(value) != wanted->type) return 0;
  if (wanted->form == 'a') return takes_array(wanted, fields(value), slots, span);
  Slot *const slot = &slots[wanted->slot];
  if (wanted->form == 'f') return slot->real = PyFloat_AsDouble(value), 1;
  slot->integer = wanted->form == 'b' ? PyObject_IsTrue(value) : PyLong_AsLongLong(value);
  if (slot->integer == -1 && PyErr_Occurred()) return PyErr_Clear(), 0;
  return wanted->least <= slot->integer && slot->integer <= wanted->most;
}

static int takes_all(const Entry *entry, const Object *values, Slot *slots) {
  const Argument *const wanted = entry->arguments;
  Span spans[entry->argument_count + 1];
  for (int n = 0; n < entry->slot_count; n++) slots[n] = entry->slots[n];
  for (int n = 0; n < entry->argument_count; n++) {
    if (!takes(&wanted[n], values[n], slots, &spans[n])) return 0;
    for (int other = 0; other < n; other++)
      if ((wanted[n].written || wanted[other].written) && spans[n].first < spans[other].end
          && spans[other].first < spans[n].end)
        return 0;
  }
  return 1;
}

/* Room for a scalar of any type. */
typedef union { _Alignas(16) char bytes[16]; long integer; double parts[2]; } Cell;

static Object number(const Result *result, Cell *cell) {
  switch (result->form) {
    case 'b': return PyBool_FromLong(cell->bytes[0]);
    case 'i': return PyLong_FromLong(cell->integer);
    case 'u': return PyLong_FromUnsignedLong((unsigned long)cell->integer);
    case 'f': return PyFloat_FromDouble(cell->parts[0]);
    case 'c': return PyComplex_FromDoubles(cell->parts[0], cell->parts[1]);
  }
  return PYTHON.scalar(cell, result->dtype, 0);
}

/* A call's arguments, its results that are arrays, those that are numbers, and its sizes. */
typedef struct { const Object *values, *made; Cell *cells; const intptr_t *sizes; } Outputs;

static Object output(const Entry *entry, int64_t at, const Outputs *all) {
  if (at < entry->argument_count) return owned(all->values[at]);
  at -= entry->argument_count;
  if (at >= entry->result_count) return PyLong_FromLong(all->sizes[at - entry->result_count]);
  return all->made[at] ? owned(all->made[at]) : number(&entry->results[at], &all->cells[at]);
}

static Object returned(const Entry *entry, const Outputs *outputs) {
  if (!entry->returns_tuple)
    return entry->return_count ? output(entry, *entry->returns, outputs) : owned(PYTHON.none);
  const Object all = PyTuple_New(entry->return_count);
  for (int n = 0; all && n < entry->return_count; n++) {
    const Object part = output(entry, entry->returns[n], outputs);
    if (!part) return Py_DecRef(all), (Object)0;
    items(all)[n] = part;
  }
  if (!all || !entry->finish) return all;
  const Object finished = PyObject_CallFunctionObjArgs(entry->finish, all, (Object)0);
  return Py_DecRef(all), finished;
}

/* What the call returns, or NULL if it raises. `declined` comes without a reference. */
static Object attempt(const Entry *entry, const Object *values) {
  Slot slots[entry->slot_count + 1];
  intptr_t sizes[entry->size_count + entry->extent_count + 1], *shape = sizes + entry->size_count;
  const int work = takes_all(entry, values, slots) ? entry->kernel->admit(slots, sizes) : 0;
  if (work == UNSUITED) return PYTHON.declined;
  Object made[entry->result_count + 1], result = PYTHON.declined;
  Cell cells[entry->result_count + 1];
  int count = 0, status;
  for (; count < entry->result_count; count++) {
    const Result *const each = &entry->results[count];
    cells[count] = (Cell){{0}};
    made[count] = each->rank ? PYTHON.empty((int)each->rank, shape, owned(each->dtype), 0) : 0;
    if (each->rank && !made[count]) break;
    slots[each->slot].address = each->rank ? fields(made[count])->data : cells[count].bytes;
    shape += each->rank;
  }
  if (count < entry->result_count) PyErr_Clear();
  else if (!launch(entry->kernel, slots, work, &status)) result = 0;
  else if (status) result = PyObject_CallFunction(entry->fail, "i", status);
  else result = returned(entry, &(Outputs){values, made, cells, sizes});
  while (count--)
    if (made[count]) Py_DecRef(made[count]);
  return result;
}

/* As `attempt`, with the first that suits. Each is a tuple that starts with its address. */
static Object try_entries(Object entries, Object function, const Object *args, ptrdiff_t count) {
  Object result = PYTHON.declined;
  Variables variables;
  Finder *finder = 0;
  int is_found = 0;
  for (ptrdiff_t n = 0; result == PYTHON.declined && n < length(entries); n++) {
    const Entry *const entry = PyLong_AsVoidPtr(items(items(entries)[n])[0]);
    if (count != (entry->finder ? entry->finder->arity : entry->argument_count)) continue;
    if (!entry->finder) {
      result = attempt(entry, args);
      continue;
    }
    if (entry->finder != finder) {
      if (finder) release(&variables);
      is_found = find(finder = entry->finder, function, args, &variables);
      if (!is_found && PyErr_Occurred()) result = 0;
    }
    if (is_found && finder->wanted_count == entry->argument_count) {
      Object values[finder->wanted_count + 1];
      for (int k = 0; k < finder->wanted_count; k++)
        values[k] = operand(&finder->wanted[k], &variables);
      result = attempt(entry, values);
    }
  }
  if (finder) release(&variables);
  return result;
}

/* enter(entries, function, args) */
static Object enter(Object self, const Object *args, ptrdiff_t count) {
  (void)self, (void)count;
  const Object result = try_entries(args[0], args[1], items(args[2]), length(args[2]));
  return result == PYTHON.declined ? owned(result) : result;
}
