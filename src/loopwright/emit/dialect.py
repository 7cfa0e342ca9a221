"""The two ways to spell types, libm and helpers: for a file of our own, and inside the user's."""

import re
from collections.abc import Mapping, Sequence
from string import Template

from loopwright.emit.fusing import ROUNDED
from loopwright.emit.names import IDENTIFIER, without_keywords
from loopwright.emit.text import LINE_LENGTH, Text, braced, called, function_head
from loopwright.ir.intrinsics import (
    INTRINSIC_CALL,
    INTRINSICS,
    LIBM_CALL,
    Formula,
    Library,
    for_c_name,
)
from loopwright.ir.names import fresh
from loopwright.ir.types import DType, f32, u64, unsigned

_ROUNDED = re.compile(r"\$rounded\((.*?)\)")
_FLOATS = {8: "unsigned char", 16: "_Float16", 32: "float", 64: "double"}
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_VECTOR_BYTES = [
    "#if defined(__AVX512F__)",
    "#define {} 64",
    "#elif defined(__AVX__)",
    "#define {} 32",
    "#else",
    "#define {} 16",
    "#endif",
]
_HAS_LIBMVEC = "#if defined(__x86_64__) && !defined(__clang__) && __GLIBC_MINOR__ + 0 >= {}"
# Advice 14 is MADV_HUGEPAGE, which the headers leave out under -std=c99.
_ALLOCATE = """/* Large blocks are fresh at each call, and huge pages take fewer faults. */
static inline void *$allocate(size_t bytes) {
  void *const block = malloc(bytes);
#ifdef __linux__
  extern int madvise(void *, size_t, int);
  if (block && bytes >= 1 << 22) madvise((void *)((uintptr_t)block & -(uintptr_t)4096), bytes, 14);
#endif
  return block;
}"""
_SIMD_IS_A_PERMISSION = [
    "#ifdef __clang__",
    "/* `omp simd` permits vectors, but does not demand them. */",
    '#pragma clang diagnostic ignored "-Wpass-failed"',
    "#endif",
]


class Dialect:
    """C for a file of our own, with standard headers and static functions.

    It remembers which helpers the body asked for, and `definitions` holds only those.
    """

    def __init__(self, prefix: str, *, opaque_libm: bool = False, may_fuse: bool = False) -> None:
        self.prefix = prefix
        # Whether functions that libm may round differently from a compiler must be real calls.
        self._opaque_libm = opaque_libm
        self._may_fuse = may_fuse
        self.opaque: set[str] = set()
        self._has_simd = False
        self.uses_blas = False
        self._definitions: dict[str, list[str]] = {}

    def definitions(self) -> list[str]:
        rows = [row for each in self._definitions.values() for row in each]
        return _SIMD_IS_A_PERMISSION * self._has_simd + rows

    def simd(self, directive: str, *, dispensable: bool) -> list[str]:
        """A SIMD directive. It is `dispensable` if it has no clauses and no threads around it."""
        self._has_simd = True
        return [directive]

    def macro(self, title: str, rows: Sequence[str]) -> str:
        """The name of the macro that `rows` define. In them, `$` is the prefix."""
        name = self.prefix + title
        self._definitions[name] = [row.replace("$", self.prefix) for row in rows]
        return name

    def rounded(self, product: Text) -> Text:
        """`product`, which no compiler fuses with an addition unless `fp` lets it."""
        return product if self._may_fuse else called(self.macro("rounded", ROUNDED), product)

    def vector(self, dtype: DType) -> tuple[str, str]:
        """Macros for the machine's vector that starts at a cell, and for its number of lanes."""
        size, element = f"{self.prefix}vector_bytes", self.type(dtype)
        self._definitions[size] = [row.format(size) for row in _VECTOR_BYTES]
        at, lanes = (f"{self.prefix}{word}_{dtype}" for word in ("vector", "lanes"))
        self._definitions[lanes] = [f"#define {lanes} ({size} / {dtype.bytes})"]
        shape = f"vector_size({size}), aligned({dtype.bytes})"
        self._definitions[at] = [
            f"typedef {element} {at}_t __attribute__(({shape}));",
            f"#define {at}(cell) (*({at}_t *)&(cell))",
        ]
        return at, lanes

    def type(self, dtype: DType) -> str:
        if dtype.is_inexact:
            return _FLOATS[dtype.real.bits] + " _Complex" * dtype.is_complex
        return f"{dtype.kind}{dtype.bits}_t" if dtype.is_integer else "bool"

    def standard(self, function: str) -> str:
        """The name by which to call a function of the C library."""
        return function

    def allocator(self) -> str:
        """The name of what works as `malloc` does."""
        return self.macro("allocate", _ALLOCATE.splitlines())

    def library(self, form: Library, dtype: DType, arguments: Sequence[Text]) -> Text:
        return called(self._libm(form, dtype, len(arguments)), *arguments)

    def _libm(self, form: Library, dtype: DType, arity: int) -> str:
        name = form.name + "f" * (dtype.real == f32)
        if self._opaque_libm and not form.exact:
            self.opaque.add(name)
            number = self.type(dtype)
            declared = f"{number} {name}({', '.join([number] * arity)})"
            self._definitions[name] = [f"{declared} __attribute__((const));"]
            if form.vectors_since is not None:
                self._definitions[f"{name} in vectors"] = [
                    _HAS_LIBMVEC.format(form.vectors_since),
                    f'{declared} __attribute__((simd("notinbranch")));',
                    "#endif",
                ]
        elif dtype.is_complex:
            # <complex.h> would take the names `I` and `complex` from the kernel.
            return f"__builtin_{name}"
        return self.standard(name)

    def intrinsic(self, op: str, form: Formula, dtype: DType) -> str:
        """The name of the helper for a built-in intrinsic on operands of `dtype`."""
        entry, title = INTRINSICS[op], f"{op.replace('.', '_')}_{dtype}"
        return self.helper(title, form, [dtype] * entry.arity, entry.result_type(dtype))

    def declare_blas(self, name: str, declaration: str) -> None:
        self.uses_blas = True
        self._definitions[name] = [declaration]

    def helper(self, title: str, form: Formula, operands: Sequence[DType], result: DType) -> str:
        """The name of a helper that computes `form`."""
        name = self.prefix + title
        if name not in self._definitions:
            self._definitions[name] = self._define(name, form, operands, result)
        return name

    def outlined(self, title: str, variables: Mapping[str, str], lines: list[str]) -> list[str]:
        """`lines` as a call of a function, whose parameters are declared by `variables`."""
        name = fresh(f"{self.prefix}each_{title}", self._definitions)
        head = function_head(f"static inline void {name}", list(variables.values()))
        note = "/* A function of its own, since OpenMP makes compilers forget `restrict`. */"
        self._definitions[name] = ["", note, *braced(head, lines)]
        return [f"{called(name, *variables)};"]

    def index_helper(self, title: str, value: str) -> str:
        """The name of a helper for loop bounds, where OpenMP wants plain expressions."""
        name = self.prefix + title
        head = f"static inline int64_t {name}(int64_t x, int64_t y)"
        self._definitions[name] = [f"{head} {{ return {value}; }}"]
        return name

    def openmp_query(self, title: str, function: str, serial: int) -> Text:
        """What a function of the OpenMP runtime says, or `serial` in a build without it."""
        name = self.prefix + title
        self._definitions[name] = [
            "#ifdef _OPENMP",
            f"extern int {function}(void);",
            f"#define {name} {function}()",
            "#else",
            f"#define {name} {serial}",
            "#endif",
        ]
        return Text(name)

    def _define(
        self, name: str, form: Formula, operands: Sequence[DType], result: DType
    ) -> list[str]:
        names = without_keywords(form)
        *setup, value = self._filled(form, operands, names)
        listed = ", ".join(
            f"{self.type(dtype)} {each}"
            for dtype, each in zip(operands, names.values(), strict=False)
        )
        inline = "inline __attribute__((always_inline))" if form.folds else "inline"
        head = f"static {inline} {self.type(result)} {name}({listed or 'void'})"
        if "//" in value:
            # A user's comment must not swallow the semicolon.
            value += "\n"
        rows = [*setup, f"return {value};"]
        one_line = f"{head} {{ {' '.join(rows)} }}"
        return braced(head, rows) if setup or len(one_line) > LINE_LENGTH else [one_line]

    def _filled(self, form: Formula, operands: Sequence[DType], names: dict[str, str]) -> list[str]:
        """The statements and the value of `form`, for these types and with these names."""
        dtype = operands[0] if operands else u64
        types = {"T": self.type(dtype), "U": self.type(unsigned(dtype)), "bits": dtype.bits}
        types["R"] = self.type(dtype.real)

        def libm(call: re.Match[str]) -> str:
            found = for_c_name(call[1] + "f" * (dtype.real == f32))
            if found is None:
                return call[0]  # in a comment of a user's formula
            entry, operand = found
            exact = not entry.calls_libm(operand)
            return self._libm(Library(call[1], exact), operand, entry.arity)

        def other(call: re.Match[str]) -> str:
            inner = INTRINSICS[call[1]].c[dtype.kind]
            assert isinstance(inner, Formula)
            return self.intrinsic(call[1], inner, dtype)

        def fill(text: str) -> str:
            text = IDENTIFIER.sub(lambda found: names.get(found[0], found[0]), text)
            text = INTRINSIC_CALL.sub(other, LIBM_CALL.sub(libm, text))
            text = _ROUNDED.sub(lambda found: self.rounded(Text(found[1])).code, text)
            return Template(text).safe_substitute(types)

        return [fill(text) for text in (*form.setup, form.value)]


class EmbeddedDialect(Dialect):
    """C for the middle of the user's function: no headers, and macros for helpers."""

    def undefinitions(self) -> list[str]:
        return [f"#undef {name}" for name in self._definitions]

    def simd(self, directive: str, *, dispensable: bool) -> list[str]:
        # Outside threads, clang reports a loop that it cannot vectorise at the head of the user's
        # function, where no pragma of ours can silence it. Its own vectoriser still gets the loop.
        if dispensable:
            return ["#ifndef __clang__", directive, "#endif"]
        return super().simd(directive, dispensable=False)

    def type(self, dtype: DType) -> str:
        if not dtype.is_integer:
            return Dialect.type(self, dtype) if dtype.is_inexact else "_Bool"
        sign = "unsigned " if dtype.kind == "uint" else "signed " * (dtype.bits == 8)
        return sign + _INTEGERS[dtype.bits]

    def standard(self, function: str) -> str:
        return f"__builtin_{function}"

    def allocator(self) -> str:
        return self.standard("malloc")

    def index_helper(self, title: str, value: str) -> str:
        name = self.prefix + title
        wrapped = re.sub(r"\b[xy]\b", r"(\g<0>)", value)
        self._definitions[name] = [f"#define {name}(x, y) ((long long)({wrapped}))"]
        return name

    def _define(
        self, name: str, form: Formula, operands: Sequence[DType], result: DType
    ) -> list[str]:
        # The user's macros reach into ours, so even their variables have our prefix.
        declared = re.findall(r"(\w+) = ", " ".join(form.setup))
        names = {each: self.prefix + each for each in (*form.operands, *declared)}
        parameters = form.operands[: len(operands)]
        copies = [
            f"{self.type(dtype)} {names[each]} = ({each});"
            for dtype, each in zip(operands, parameters, strict=True)
        ]
        *setup, value = self._filled(form, operands, names)
        return [
            f"#define {name}({', '.join(parameters)}) __extension__({{ \\",
            *(f"  {row} \\" for row in (" ".join(copies), *setup)),
            f"  ({self.type(result)})({value}); }})",
        ]
