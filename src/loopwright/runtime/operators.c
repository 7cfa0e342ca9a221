/* Numba's operators on the commonest numbers, for the statements that CPython runs. Each has as
 * `self` a tuple that starts with the Python function which does all that it does, and more. */

enum { ADD, SUB, MUL, DIV, FLOORDIV, FLOORMOD, BITAND, BITOR, BITXOR };
enum { GENERAL, OPERATION, TYPES, DTYPES };
/* In the order of `TYPES`. The first three are in `DTYPES` too. */
enum { F64, I64, F32, I32, I16, I8, U32, U16, U8, OTHER };

typedef struct { int type, is_numpys; int64_t integer; double real; } Number;

static int is_float(const Number *number) { return number->type == F64 || number->type == F32; }

static Number unboxed(Object value, Object types) {
  const Object type = type_of(value);
  const void *const body = body_of(value);
  Number number = {F64, 0, 0, 0};
  int overflow = 0;
  if (type == PyFloat_Type) return number.real = *(double *)body, number;
  if (type == PyLong_Type) {
    number.integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    number.type = overflow ? OTHER : I64;
  } else {
    number.is_numpys = 1;
    while (number.type < OTHER && items(types)[number.type] != type) number.type++;
    switch (number.type) {
      case F64: return number.real = *(double *)body, number;
      case F32: return number.real = *(float *)body, number;
      case I64: number.integer = *(int64_t *)body; break;
      case I32: number.integer = *(int32_t *)body; break;
      case I16: number.integer = *(int16_t *)body; break;
      case I8: number.integer = *(int8_t *)body; break;
      case U32: number.integer = *(uint32_t *)body; break;
      case U16: number.integer = *(uint16_t *)body; break;
      case U8: number.integer = *(uint8_t *)body; break;
    }
  }
  return number.real = (double)number.integer, number;
}

/* Both say whether they have given the result. */
static int of_integers(long operation, int64_t x, int64_t y, int64_t *result) {
  switch (operation) {
    case ADD: return *result = (int64_t)((uint64_t)x + (uint64_t)y), 1;
    case SUB: return *result = (int64_t)((uint64_t)x - (uint64_t)y), 1;
    case MUL: return *result = (int64_t)((uint64_t)x * (uint64_t)y), 1;
    case FLOORDIV: return y > 0 && (*result = x / y - (x % y < 0), 1);
    case FLOORMOD: return y > 0 && (*result = x % y + (x % y < 0) * y, 1);
    case BITAND: return *result = x & y, 1;
    case BITOR: return *result = x | y, 1;
    case BITXOR: return *result = x ^ y, 1;
  }
  return 0;
}

static int of_floats(long operation, double x, double y, double *result) {
  switch (operation) {
    case ADD: return *result = x + y, 1;
    case SUB: return *result = x - y, 1;
    case MUL: return *result = x * y, 1;
    case DIV: return y != 0 && (*result = x / y, 1);
  }
  return 0;
}

static Object binary(Object self, const Object *args, ptrdiff_t count) {
  (void)count;
  const Object *const state = items(self), *const dtypes = items(state[DTYPES]);
  const long operation = *PyBytes_AsString(state[OPERATION]);
  const Number x = unboxed(args[0], state[TYPES]), y = unboxed(args[1], state[TYPES]);
  const int is_numpys = x.is_numpys || y.is_numpys;
  int64_t integer;
  double real;
  if (x.type == OTHER || y.type == OTHER) {
  } else if (x.type == F32 && y.type == F32) {
    /* A double has so many more bits that rounding twice does no harm. */
    if (of_floats(operation, x.real, y.real, &real))
      return PYTHON.scalar(&(float){(float)real}, dtypes[F32], 0);
  } else if (x.type == F64 || y.type == F64 || (operation == DIV && x.type <= I64 && y.type <= I64)) {
    if (of_floats(operation, x.real, y.real, &real))
      return is_numpys ? PYTHON.scalar(&real, dtypes[F64], 0) : PyFloat_FromDouble(real);
  } else if (!is_float(&x) && !is_float(&y) && (x.type < U32 || y.type < U32)) {
    if (of_integers(operation, x.integer, y.integer, &integer))
      return is_numpys ? PYTHON.scalar(&integer, dtypes[I64], 0) : PyLong_FromLongLong(integer);
  }
  return PyObject_CallFunctionObjArgs(state[GENERAL], args[0], args[1], (Object)0);
}

/* A function that gives back its argument, if that has one of the types which follow in `self`. */
static Object unless_plain(Object self, Object value) {
  for (ptrdiff_t n = 1; n < length(self); n++)
    if (type_of(value) == items(self)[n]) return owned(value);
  return PyObject_CallOneArg(items(self)[GENERAL], value);
}

/* `unless_plain` of each item, at any depth of tuples and lists. */
static Object itemwise(Object self, Object value) {
  const Object type = type_of(value);
  if (type != PyTuple_Type && type != PyList_Type) return unless_plain(self, value);
  if (Py_EnterRecursiveCall(" in a result")) return 0;
  const Object given = PySequence_Tuple(value);
  Object made = given ? PyTuple_New(length(given)) : 0;
  for (ptrdiff_t n = 0; made && n < length(given); n++)
    if (!(items(made)[n] = itemwise(self, items(given)[n]))) Py_DecRef(made), made = 0;
  Py_DecRef(given);
  Py_LeaveRecursiveCall();
  if (!made || type == PyTuple_Type) return made;
  const Object list = PySequence_List(made);
  return Py_DecRef(made), list;
}
