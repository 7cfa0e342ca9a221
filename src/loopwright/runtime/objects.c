/* Python's and NumPy's objects, by their ABIs, so that their headers are not needed. */

#include <stddef.h>
#include <stdint.h>

extern void Py_IncRef(Object), PyErr_Clear(void), PyMem_Free(void *);
extern void *PyLong_AsVoidPtr(Object), *PyMem_Malloc(size_t);
extern Object PyErr_NoMemory(void), PyLong_FromLong(long), PyTuple_New(ptrdiff_t);
extern Object PyList_GetItem(Object, ptrdiff_t), PyCell_Get(Object), PyModule_GetDict(Object);
extern Object PyCFunction_NewEx(void *, Object, Object), PyObject_CallFunction(Object, char *, ...);
extern int PyObject_IsTrue(Object), PyContextVar_Get(Object, Object, Object *);
extern int PyErr_ExceptionMatches(Object), PyObject_RichCompareBool(Object, Object, int);
extern ptrdiff_t PyBytes_Size(Object), PyDict_Size(Object), PyObject_Size(Object);
extern char *PyBytes_AsString(Object);
extern long long PyLong_AsLongLong(Object), PyLong_AsLongLongAndOverflow(Object, int *);
extern unsigned long long PyLong_AsUnsignedLongLongMask(Object);
extern double PyFloat_AsDouble(Object);
extern Object PyFloat_FromDouble(double), PyComplex_FromDoubles(double, double);
extern Object PyBool_FromLong(long), PyLong_FromUnsignedLong(unsigned long);
extern Object PyFunction_GetDefaults(Object), PyFunction_GetKwDefaults(Object);
extern Object PyFunction_GetCode(Object), PyFunction_GetGlobals(Object);
extern Object PyFunction_GetClosure(Object), PyObject_Call(Object, Object, Object);
extern Object PyDict_GetItemWithError(Object, Object), PyObject_GetAttr(Object, Object);
extern Object PyObject_GetItem(Object, Object), PyExc_Exception, PyExc_AttributeError;
extern Object PyExc_KeyError, PyLong_FromLongLong(long long);
extern int PyType_IsSubtype(Object, Object), PyUnicode_CompareWithASCIIString(Object, const char *);
extern Object PySequence_Tuple(Object), PySequence_List(Object);
extern void Py_LeaveRecursiveCall(void);
extern int Py_EnterRecursiveCall(const char *), PyDict_Next(Object, ptrdiff_t *, Object *, Object *);
extern char PyDict_Type[], PyModule_Type[], PyFunction_Type[], PyLong_Type[], PyFloat_Type[];
extern char PyBool_Type[], PyUnicode_Type[], PyTuple_Type[], PyList_Type[];
enum { METH_VARARGS = 1, METH_KEYWORDS = 2, METH_O = 8, METH_FASTCALL = 0x80, Py_EQ = 2 };

typedef struct { const char *name; void (*function)(void); int flags; const char *doc; } Method;
#define METHOD(function, flags) {#function, (void (*)(void))function, flags, 0}

/* What follows the head of an ndarray, and of a dtype. */
typedef struct {
  char *data;
  int rank;
  intptr_t *shape, *strides;
  Object base, dtype;
  int flags;
} Fields;
typedef struct { Object scalar_type; char kind, letter, byte_order; } DtypeFields;

/* bridge.py fills this, and has the structures of the other files too. */
static struct Python {
  /* Where the fields of an object begin, and the items of a tuple. */
  ptrdiff_t head, tuple_head;
  Object none, declined, threads, builtins, ndarray, integer, unfit;
  Object (*empty)(int, const intptr_t *, Object, int);
  Object (*scalar)(void *, Object, Object);
} PYTHON;

VISIBLE void loopwright_python(const struct Python *python) { PYTHON = *python; }

static void *body_of(Object value) { return (char *)value + PYTHON.head; }
static const Fields *fields(Object array) { return body_of(array); }
static Object type_of(Object value) { return ((Object *)body_of(value))[-1]; }
static Object owned(Object value) { Py_IncRef(value); return value; }
static Object *items(Object tuple) { return (Object *)((char *)tuple + PYTHON.tuple_head); }
static Object first_of_list(Object list) { return *((Object **)body_of(list))[1]; }
static ptrdiff_t length(Object tuple) { return *(ptrdiff_t *)body_of(tuple); }

/* Whether a dtype is native, and has this class. One from a pickle is an object of its own. */
static int is_native(Object dtype, Object class) {
  const char swapped = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<';
  return type_of(dtype) == class && ((DtypeFields *)body_of(dtype))->byte_order != swapped;
}
