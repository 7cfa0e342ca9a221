/* The ways from Python into a kernel, as built-in functions. signals.c stands before this.
 *
 * `run` takes arguments that Python has checked. `enter` checks them itself, against the entries
 * that earlier calls have left, and declines what is not plainly like one of those. `dispatch` is
 * `enter` as the whole of a call of a jitted function, and gives Python what it declines. */

#include <stddef.h>
#include <stdint.h>

/* From Python's ABI, so that its headers are not needed. */
extern void Py_IncRef(Object), Py_DecRef(Object), PyErr_Clear(void), PyEval_RestoreThread(void *);
extern void *PyEval_SaveThread(void), *PyLong_AsVoidPtr(Object);
extern Object PyErr_Occurred(void), PyLong_FromLong(long), PyTuple_New(ptrdiff_t);
extern Object PyTuple_GetItem(Object, ptrdiff_t), PyList_GetItem(Object, ptrdiff_t);
extern Object PyCFunction_NewEx(void *, Object, Object), PyObject_CallFunction(Object, char *, ...);
extern int PyTuple_SetItem(Object, ptrdiff_t, Object), PyObject_IsTrue(Object);
extern int PyContextVar_Get(Object, Object, Object *);
extern ptrdiff_t PyTuple_Size(Object), PyBytes_Size(Object);
extern char *PyBytes_AsString(Object);
extern long long PyLong_AsLongLong(Object);
extern unsigned long long PyLong_AsUnsignedLongLongMask(Object);
extern double PyFloat_AsDouble(Object);
extern Object PyFloat_FromDouble(double), PyComplex_FromDoubles(double, double);
extern Object PyBool_FromLong(long), PyLong_FromUnsignedLong(unsigned long);
extern Object PyFunction_GetDefaults(Object), PyObject_Call(Object, Object, Object);
extern Object PyFunction_GetKwDefaults(Object), PyFunction_GetCode(Object);
extern Object PyDict_GetItem(Object, Object);
extern int PyObject_RichCompareBool(Object, Object, int);
extern ptrdiff_t PyDict_Size(Object);
enum { METH_VARARGS = 1, METH_KEYWORDS = 2, METH_FASTCALL = 0x80, Py_EQ = 2 };

/* What follows the head of an ndarray: `PyArrayObject_fields`, which is part of NumPy's ABI. */
typedef struct {
  char *data;
  int rank;
  intptr_t *shape, *strides;
  Object base, dtype;
  int flags;
} Fields;

/* bridge.py has the same structures. */
typedef union { int64_t integer; double real; void *address; } Slot;

typedef struct {
  int (*call)(const Slot *);
  /* 0 if the sizes do not suit it, 1 if its work is brief, else 2. It gives all sizes, and then
   * the results' extents. */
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
  Object type, dtype;
  int64_t form, slot, least, most, rank, flags, width, written;
  const Axis *axes;
} Argument;

/* A number with a `form` is returned as one of Python's own. */
typedef struct { Object dtype; int64_t slot, rank, form; } Result;

typedef struct {
  const Kernel *kernel;
  Object find, fail, finish;
  int64_t slot_count, argument_count, result_count, size_count, extent_count;
  int64_t return_count, returns_tuple;
  const Slot *slots;
  const Argument *arguments;
  const Result *results;
  /* Places among the arguments, the results and the sizes, in that order. */
  const int64_t *returns;
} Entry;

VISIBLE struct {
  ptrdiff_t head;
  Object none, declined, threads;
  Object (*empty)(int, const intptr_t *, Object, int);
  Object (*scalar)(void *, Object, Object);
} loopwright_python;
#define PYTHON loopwright_python

static const Fields *fields(Object array) { return (Fields *)((char *)array + PYTHON.head); }
static Object type_of(Object value) { return ((Object *)((char *)value + PYTHON.head))[-1]; }
static Object owned(Object value) { Py_IncRef(value); return value; }

/* Whether it ran to its end. If not, an exception is set. */
static int launch(const Kernel *kernel, const Slot *slots, int is_brief, int *status) {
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
  const int listens = kernel->polls && !is_brief && start_listening();
  void *const thread = PyEval_SaveThread();
  *status = kernel->call(slots);
  PyEval_RestoreThread(thread);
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
  if (PyErr_Occurred() || !launch(PyLong_AsVoidPtr(args[0]), slots, 0, &status)) return 0;
  return PyLong_FromLong(status);
}

/* The bytes that an array lies in. */
typedef struct { const char *first, *end; } Span;

static int takes_array(const Argument *wanted, const Fields *array, Slot *slots, Span *span) {
  if (array->rank != wanted->rank) return 0;
  /* An array from a pickle has a dtype object of its own. */
  if (PyObject_RichCompareBool(array->dtype, wanted->dtype, Py_EQ) != 1) return PyErr_Clear(), 0;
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

static int takes_all(const Entry *entry, Object values, Slot *slots) {
  if (PyTuple_Size(values) != entry->argument_count) return 0;
  const Argument *const wanted = entry->arguments;
  Span spans[entry->argument_count + 1];
  for (int n = 0; n < entry->slot_count; n++) slots[n] = entry->slots[n];
  for (int n = 0; n < entry->argument_count; n++) {
    if (!takes(&wanted[n], PyTuple_GetItem(values, n), slots, &spans[n])) return 0;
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
typedef struct { Object values, *made; Cell *cells; const intptr_t *sizes; } Outputs;

static Object output(const Entry *entry, int64_t at, const Outputs *all) {
  if (at < entry->argument_count) return owned(PyTuple_GetItem(all->values, at));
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
    PyTuple_SetItem(all, n, part);
  }
  if (!all || !entry->finish) return all;
  const Object finished = PyObject_CallFunctionObjArgs(entry->finish, all, (Object)0);
  return Py_DecRef(all), finished;
}

/* What the call returns, or NULL if it raises. `declined` comes without a reference. */
static Object attempt(const Entry *entry, Object values) {
  Slot slots[entry->slot_count + 1];
  intptr_t sizes[entry->size_count + entry->extent_count + 1], *shape = sizes + entry->size_count;
  const int work = takes_all(entry, values, slots) ? entry->kernel->admit(slots, sizes) : 0;
  if (!work) return PYTHON.declined;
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
  else if (!launch(entry->kernel, slots, work == 1, &status)) result = 0;
  else if (status) result = PyObject_CallFunction(entry->fail, "i", status);
  else result = returned(entry, &(Outputs){values, made, cells, sizes});
  while (count--) Py_DecRef(made[count]);
  return result;
}

/* enter(entries, function, args). Each of the entries is a tuple that starts with its address. */
static Object enter(Object self, const Object *args, ptrdiff_t count) {
  (void)self, (void)count;
  Object find = 0, values = owned(args[2]), result = PYTHON.declined;
  for (ptrdiff_t n = 0; result == PYTHON.declined && n < PyTuple_Size(args[0]); n++) {
    const Entry *const entry = PyLong_AsVoidPtr(PyTuple_GetItem(PyTuple_GetItem(args[0], n), 0));
    if (entry->find != find) {
      Py_DecRef(values);
      find = entry->find;
      if (!(values = PyObject_CallFunctionObjArgs(find, args[1], args[2], (Object)0))) return 0;
    }
    if (values != PYTHON.none) result = attempt(entry, values);
  }
  Py_DecRef(values);
  return result == PYTHON.declined ? owned(result) : result;
}

/* What `dispatch` has as `self`. `NAMES` has each parameter's keyword, or None if it takes none. */
enum { ENTRIES, FUNCTION, CODE, NAMES, POSITIONAL, OTHERWISE };

/* A value for each parameter. NULL if Python is to bind them, or to say why it cannot. */
static Object bound(Object self, Object args, Object named) {
  const Object function = PyTuple_GetItem(self, FUNCTION), names = PyTuple_GetItem(self, NAMES);
  const ptrdiff_t given = PyTuple_Size(args), count = PyTuple_Size(names);
  const ptrdiff_t positional = PyLong_AsLongLong(PyTuple_GetItem(self, POSITIONAL));
  ptrdiff_t unused = named ? PyDict_Size(named) : 0;
  if (given > positional || PyFunction_GetCode(function) != PyTuple_GetItem(self, CODE)) return 0;
  if (given == count) return unused ? 0 : owned(args);
  const Object defaults = PyFunction_GetDefaults(function);
  const Object by_name = PyFunction_GetKwDefaults(function), all = PyTuple_New(count);
  const ptrdiff_t required = positional - (defaults ? PyTuple_Size(defaults) : 0);
  for (ptrdiff_t n = 0; all && n < count; n++) {
    const Object name = PyTuple_GetItem(names, n);
    Object value;
    if (n < given) value = PyTuple_GetItem(args, n);
    else if (unused && name != PYTHON.none && (value = PyDict_GetItem(named, name))) unused--;
    else if (n >= positional) value = by_name ? PyDict_GetItem(by_name, name) : 0;
    else value = n >= required ? PyTuple_GetItem(defaults, n - required) : 0;
    if (!value) return Py_DecRef(all), (Object)0;
    PyTuple_SetItem(all, n, owned(value));
  }
  return unused ? (Py_DecRef(all), (Object)0) : all;
}

static Object dispatch(Object self, Object args, Object named) {
  const Object all = bound(self, args, named);
  if (all) {
    const Object call[] = {PyTuple_GetItem(self, ENTRIES), PyTuple_GetItem(self, FUNCTION), all};
    const Object result = enter(0, call, 3);
    Py_DecRef(all);
    if (result != PYTHON.declined) return result;
    Py_DecRef(result);
  }
  return PyErr_Occurred() ? 0 : PyObject_Call(PyTuple_GetItem(self, OTHERWISE), args, named);
}

VISIBLE Object loopwright_dispatcher(Object self) {
  static struct {
    const char *name;
    Object (*function)(Object, Object, Object);
    int flags;
    const char *doc;
  } method = {"dispatch", dispatch, METH_VARARGS | METH_KEYWORDS, 0};
  return PyCFunction_NewEx(&method, self, 0);
}

VISIBLE Object loopwright_builtin(int which) {
  static struct {
    const char *name;
    Object (*function)(Object, const Object *, ptrdiff_t);
    int flags;
    const char *doc;
  } methods[] = {{"run", run, METH_FASTCALL, 0}, {"enter", enter, METH_FASTCALL, 0}};
  return PyCFunction_NewEx(&methods[which], 0, 0);
}
