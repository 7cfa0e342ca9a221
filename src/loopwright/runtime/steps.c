/* One step of a finder: see frontend/python/finders.py. */

enum { NONE, GLOBAL, CODE, ATTRIBUTE, ITEM, ENTRY, CELL, IS, TYPE, EQUAL, ALIKE, LENGTH, ARRAY };

/* A constant, or else a variable. */
typedef struct { Object constant; int64_t variable; } Operand;

/* `number` is the integer in its second operand, if there is one, or one past the place of that
 * key in its dict. */
typedef struct {
  int64_t shortcut, is_test, number;
  Object evaluate, expected;
  Operand first, second;
} Step;

/* The variables of one run. It has a reference to each from `owned` up to `end`. */
typedef struct { Object *all, *owned, *end, few[96]; } Variables;

static Object operand(const Operand *which, const Variables *variables) {
  return which->constant ? which->constant : variables->all[which->variable];
}

/* No reference comes with it. A name is where it was the last time, unless the dict has changed. */
static Object in_dict(Step *step, Object dict, Object key) {
  Object there, value;
  ptrdiff_t at = step->number;
  if (type_of(dict) != PyDict_Type) return 0;
  if (at > 0 && (at--, PyDict_Next(dict, &at, &there, &value)) && there == key) return value;
  if (!step->number) {
    step->number = -1;
    for (at = 0; PyDict_Next(dict, &at, &there, 0);)
      if (there == key) step->number = at;
  }
  return PyDict_GetItemWithError(dict, key);
}

/* The reads that run no code, and give no reference. */
static Object peek(Step *step, Object first, Object second) {
  if (step->shortcut == ATTRIBUTE && type_of(first) == PyModule_Type)
    return in_dict(step, PyModule_GetDict(first), second);
  if (step->shortcut == ENTRY) return in_dict(step, first, second);
  if (type_of(first) != PyFunction_Type) return 0;
  if (step->shortcut == CODE) return PyFunction_GetCode(first);
  if (step->shortcut != GLOBAL) return 0;
  const Object globals = PyFunction_GetGlobals(first), found = in_dict(step, globals, second);
  if (found || type_of(globals) != PyDict_Type) return found;
  return PyDict_GetItemWithError(PYTHON.builtins, second);
}

/* NULL leaves the read to Python. */
static Object quick_read(const Step *step, Object first, Object second) {
  if (step->shortcut == ITEM) return PyObject_GetItem(first, second);
  if (step->shortcut == ATTRIBUTE) return PyObject_GetAttr(first, second);
  if (step->shortcut != CELL || type_of(first) != PyFunction_Type) return 0;
  const Object cells = PyFunction_GetClosure(first);
  return cells && step->number < length(cells) ? PyCell_Get(items(cells)[step->number]) : 0;
}

/* A negative number leaves the test to Python. */
static int quick_test(const Step *step, Object first, Object second) {
  switch (step->shortcut) {
    case IS: return first == second;
    case TYPE: return type_of(first) == second;
    case ALIKE: return first == first_of_list(second) ? 1 : -1;
    case LENGTH: return PyObject_Size(first) == step->number ? 1 : -1;
    case EQUAL:
      if (first == second) return 1;
      return type_of(first) == type_of(second) ? PyObject_RichCompareBool(first, second, Py_EQ) : 0;
    case ARRAY:
      if (fields(first)->rank != step->number) return 0;
      return PyObject_RichCompareBool(fields(first)->dtype, items(second)[0], Py_EQ);
  }
  return -1;
}

static Object evaluated(const Step *step, Object first, Object second) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return 0;
  PyErr_Clear();
  const Object value =
      PyObject_CallFunctionObjArgs(step->evaluate, first, second, step->expected, (Object)0);
  if (!value && (PyErr_ExceptionMatches(PyExc_AttributeError)
                 || PyErr_ExceptionMatches(PyExc_KeyError)))
    PyErr_Clear();
  return value;
}

static int take_step(Step *step, Variables *variables) {
  const Object first = operand(&step->first, variables), second = operand(&step->second, variables);
  Object value;
  int holds = -1;
  if (!step->is_test) {
    if ((value = peek(step, first, second))) Py_IncRef(value);
    else if (!(value = quick_read(step, first, second))) value = evaluated(step, first, second);
    if (value) *variables->end++ = value;
    return value != 0;
  }
  if (!step->expected) holds = quick_test(step, first, second);
  else if (peek(step, first, second) == first_of_list(step->expected)) return 1;
  else if ((value = quick_read(step, first, second))) {
    if (value == first_of_list(step->expected)) holds = 1;
    Py_DecRef(value);
  }
  if (holds < 0 && (value = evaluated(step, first, second))) {
    holds = PyObject_IsTrue(value);
    Py_DecRef(value);
  }
  return holds > 0;
}
