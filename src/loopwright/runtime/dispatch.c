/* The whole of a call of a jitted function. It goes to an entry, or on a detour to CPython's or
 * Numba's code for it, or else to the Python that compiles. See dispatch.py. */

typedef struct {
  Object entries, function, code, otherwise;
  /* Each parameter's keyword, or None if it takes none. NULL with `*args` or `**kwargs`. */
  Object names;
  int64_t positional;
  /* The detour lasts `period` ticks from its first call. */
  Object driver;
  int64_t period, until;
  /* If given, a call whose arguments are no larger than these runs the function as it is. */
  int64_t *largest;
} Dispatcher;

/* Whether it has a reference to a value for each parameter. If not, Python says what is wrong. */
static int bind(const Dispatcher *self, Object args, Object named, Object *values) {
  const ptrdiff_t given = length(args), count = length(self->names);
  const Object defaults = PyFunction_GetDefaults(self->function);
  const Object by_name = PyFunction_GetKwDefaults(self->function);
  const ptrdiff_t required = self->positional - (defaults ? length(defaults) : 0);
  ptrdiff_t unused = named ? PyDict_Size(named) : 0;
  for (ptrdiff_t n = 0; n < count; n++) {
    const Object name = items(self->names)[n];
    Object value;
    if (n < given) value = items(args)[n];
    else if (unused && (value = PyDict_GetItemWithError(named, name))) unused--;
    else if (n >= self->positional) value = by_name ? PyDict_GetItemWithError(by_name, name) : 0;
    else value = n >= required ? items(defaults)[n - required] : 0;
    if (!(values[n] = value)) return 0;
  }
  for (ptrdiff_t n = 0; !unused && n < count; n++) Py_IncRef(values[n]);
  return !unused;
}

/* What is likely to decide how long a call takes. Negative if the object may hide that. */
static int64_t magnitude(Object value) {
  const Object type = type_of(value);
  int64_t size = 1;
  if (type == PYTHON.ndarray)
    for (int k = 0; k < fields(value)->rank; k++) size *= fields(value)->shape[k];
  else if (type == PyLong_Type || type == PyBool_Type || PyType_IsSubtype(type, PYTHON.integer)) {
    if ((size = PyLong_AsLongLong(value)) == -1 && PyErr_Occurred()) return PyErr_Clear(), -1;
  } else if (PyType_IsSubtype(type, PyFloat_Type)) {
    const double real = __builtin_fabs(PyFloat_AsDouble(value));
    size = real < 0x1p61 ? (int64_t)real : INT64_MAX;
  } else if (type == PyUnicode_Type) size = PyObject_Size(value);
  else if (value != PYTHON.none) return -1;
  const int64_t most = INT64_MAX / 2;
  return size > most || size < -most ? most : size < 0 ? -size : size;
}

/* What takes a call that no entry does. `values` is NULL if they are not bound. */
static Object callee(Dispatcher *self, const Object *values) {
  const Object function = self->function, driver = self->driver;
  if (!self->period) return self->otherwise;
  const long now = tick();
  if (!self->until) self->until = now + self->period;
  if (now >= self->until) return self->otherwise;
  if (driver == function || type_of(driver) != PyFunction_Type) return driver;
  if (PyFunction_GetDefaults(driver) != PyFunction_GetDefaults(function)
      || PyFunction_GetKwDefaults(driver) != PyFunction_GetKwDefaults(function))
    return self->otherwise;
  if (!self->largest || !values) return driver;
  Object chosen = function;
  for (ptrdiff_t n = 0; n < length(self->names); n++) {
    const int64_t size = magnitude(values[n]);
    if (size < 0) return driver;
    if (size > self->largest[n]) self->largest[n] = 2 * size, chosen = self->otherwise;
  }
  return chosen;
}

/* Inlined, it slows even the calls that do not come here by a quarter. */
static __attribute__((noinline)) Object hand_over(Dispatcher *self, Object next, Object args,
                                                  Object named) {
  const int is_numbas = next == self->driver && type_of(next) != PyFunction_Type;
  const Object result = PyObject_Call(next, args, named);
  /* Numba has refused these types, and has run nothing. */
  if (result || !is_numbas || !PyErr_ExceptionMatches(PYTHON.unfit)) return result;
  PyErr_Clear(), self->period = 0;
  return PyObject_Call(self->otherwise, args, named);
}

/* `state` is a tuple that starts with the dispatcher's address. */
static Object dispatch(Object state, Object args, Object named) {
  Dispatcher *const self = PyLong_AsVoidPtr(items(state)[0]);
  if (PyFunction_GetCode(self->function) != self->code)
    return PyObject_Call(self->otherwise, args, named);
  const ptrdiff_t count = self->names ? length(self->names) : 0;
  Object bound[count + 1], *values = 0, result = PYTHON.declined;
  if (self->names && length(args) <= self->positional) {
    if (length(args) == count && !named) values = items(args);
    else if (bind(self, args, named, bound)) values = bound;
  }
  if (values && length(self->entries))
    result = try_entries(self->entries, self->function, values, count);
  /* The data have shown that machine code cannot finish this call. */
  if (!result && PyErr_ExceptionMatches(PYTHON.unfit))
    PyErr_Clear(), result = PYTHON.declined, self->period = 0;
  const Object next = result == PYTHON.declined ? callee(self, values) : 0;
  for (ptrdiff_t n = 0; values == bound && n < count; n++) Py_DecRef(bound[n]);
  return next ? hand_over(self, next, args, named) : result;
}

VISIBLE Object loopwright_builtin(Object name, Object self) {
  static Method methods[] = {
      METHOD(run, METH_FASTCALL),
      METHOD(enter, METH_FASTCALL),
      METHOD(dispatch, METH_VARARGS | METH_KEYWORDS),
      METHOD(binary, METH_FASTCALL),
      METHOD(unless_plain, METH_O),
      METHOD(itemwise, METH_O),
  };
  Method *method = methods;
  while (PyUnicode_CompareWithASCIIString(name, method->name)) method++;
  return PyCFunction_NewEx(method, self, 0);
}
