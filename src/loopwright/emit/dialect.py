"""The two ways to spell types, libm and helpers: for a file of our own, and for the user's."""

import re
from collections.abc import Mapping, Sequence
from string import Template

from loopwright.emit.helpers import paragraphs, prefixed
from loopwright.emit.names import IDENTIFIER, legal, without_keywords
from loopwright.emit.text import LINE_LENGTH, Text, braced, called, function_head, spaced
from loopwright.ir.intrinsics import (
    INTRINSIC_CALL,
    INTRINSICS,
    LIBM_CALL,
    OWN,
    Formula,
    Library,
    for_c_name,
)
from loopwright.ir.intrinsics.registry import HAS_LIBMVEC
from loopwright.ir.names import fresh
from loopwright.ir.types import DType, bool_, f32, u8, u64, unsigned

_ROUNDED = re.compile(r"\$rounded\((.*?)\)")
_FLOATS = {8: "unsigned char", 16: "_Float16", 32: "float", 64: "double"}
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_SIMD_IS_A_PERMISSION = [
    "#ifdef __clang__ /* `omp simd` permits vectors, but does not demand them. */",
    '#pragma clang diagnostic ignored "-Wpass-failed"',
    "#endif",
]


class Dialect:
    """C for a file of our own, with standard headers and static functions.

    It remembers which helpers the body asked for, and `definitions` holds only those.
    """

    # The file is all ours.
    is_standalone = True

    def __init__(
        self,
        prefix: str,
        *,
        opaque_libm: bool = False,
        may_fuse: bool = False,
        hosted: bool = False,
    ) -> None:
        self.prefix, self._hosted = prefix, hosted
        # Whether functions that libm may round differently from a compiler must be real calls.
        self._opaque_libm = opaque_libm
        self._may_fuse = may_fuse
        self.opaque: set[str] = set()
        self.uses_blas = False
        # A label is the whole function's, with its other regions.
        self.labels: set[str] = set()
        self._definitions: dict[str, list[str]] = {}

    def paragraphs(self) -> list[list[str]]:
        """The definitions: those of helpers.c in its order, and then those made for this code."""
        order = {name: number for number, name in enumerate(paragraphs())}
        names = sorted(self._definitions, key=lambda name: order.get(name, len(order)))
        return [self._definitions[name] for name in names]

    def definitions(self) -> list[str]:
        return spaced(self.paragraphs())

    def use(self, name: str) -> str:
        """What helpers.c defines under this name, after its prefix."""
        paragraph = paragraphs()[name]
        for each in paragraph.needs:
            self.use(each)
        first = next(each for each, other in paragraphs().items() if other is paragraph)
        self._definitions[first] = paragraph.rows(self.prefix)
        return prefixed(self.prefix, name)

    def label(self, wanted: str) -> str:
        self.labels.add(name := fresh(self.prefix + legal(wanted), self.labels))
        return name

    def permit_simd(self) -> None:
        self._definitions["simd"] = _SIMD_IS_A_PERMISSION

    def macro(self, title: str, rows: Sequence[str]) -> str:
        """The name of the macro that `rows` define. In them, `$` is the prefix."""
        name = self.prefix + title
        self._definitions[name] = [row.replace("$", self.prefix) for row in rows]
        return name

    def rounded(self, product: Text) -> Text:
        """`product`, which no compiler fuses with an addition unless `fp` lets it."""
        return product if self._may_fuse else called(self.use("ROUNDED"), product)

    def vector(self, dtype: DType) -> tuple[str, str]:
        """The macro for the machine's vector that starts at a cell, and its number of lanes."""
        at = self.use("FLOATS" if dtype == f32 else "DOUBLES")
        return at, f"{self.use('VECTOR_BYTES')} / {dtype.bytes}"

    def type(self, dtype: DType) -> str:
        if dtype.is_inexact:
            return _FLOATS[dtype.real.bits] + " _Complex" * dtype.is_complex
        return f"{dtype.kind}{dtype.bits}_t" if dtype.is_integer else "bool"

    def stored_type(self, dtype: DType) -> str:
        """That of a variable. gcc vectorises no loop that tests a `bool` in memory, so they are
        bytes wherever no caller in C sees them. Every Boolean expression is 0 or 1."""
        return self.type(u8 if dtype == bool_ and self._hosted else dtype)

    def standard(self, function: str) -> str:
        """The name by which to call a function of the C library."""
        return function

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
                    HAS_LIBMVEC.format(form.vectors_since),
                    f'{declared} __attribute__((simd("notinbranch")));',
                    "#endif",
                ]
        elif dtype.is_complex:
            # <complex.h> would take the names `I` and `complex` from the kernel.
            return f"__builtin_{name}"
        elif form.vectors_since is not None:
            return self._in_vectors(name, form.vectors_since, [self.type(dtype)] * arity)
        elif form.name == "sqrt" and not self.is_standalone:
            return self.use(name)
        return self.standard(name)

    def _in_vectors(self, name: str, since: int, operands: list[str]) -> str:
        """A second name for a function of libm, so that the user's own calls stay as they are."""
        own, scalar = f"{self.prefix}vector_{name}", f"__builtin_{name}"
        rows = [
            f"#if {self.use('HAS_LIBMVEC')}",
            f'extern {operands[0]} {own}({", ".join(operands)}) __asm__("{name}")',
            '  __attribute__((const, nothrow, simd("notinbranch")));',
            f"#define ${name}(...) \\",
            f"  (__GLIBC_MINOR__ >= {since} ? {own}(__VA_ARGS__) : {scalar}(__VA_ARGS__))",
            "#else",
            f"#define ${name} {scalar}",
            "#endif",
        ]
        return self.macro(name, rows)

    def intrinsic(self, op: str, form: Formula, dtype: DType) -> str:
        """The name of the helper for a built-in intrinsic on operands of `dtype`."""
        entry, title = INTRINSICS[op], f"{op.removeprefix(OWN).replace('.', '_')}_{dtype}"
        return self.helper(title, form, entry.operand_types(dtype), entry.result_type(dtype))

    def declare_blas(self, name: str, declaration: str) -> None:
        self.uses_blas = True
        self._definitions[name] = [declaration]

    def helper(self, title: str, form: Formula, operands: Sequence[DType], result: DType) -> str:
        """The name of a helper that computes `form`."""
        name = self.prefix + title
        if name not in self._definitions:
            self._definitions[name] = self._define(name, form, operands, result)
        return name

    def outlined(
        self, title: str, variables: Mapping[str, str], lines: list[str], *, is_nest: bool
    ) -> list[str]:
        """`lines` as a call of a function, whose parameters are declared by `variables`."""
        kind, inline, reason = (
            ("nest", "__attribute__((noinline))", "so that it has all the registers")
            if is_nest
            else ("each", "inline", "since OpenMP makes compilers forget `restrict`")
        )
        name = fresh(f"{self.prefix}{kind}_{title}", self._definitions)
        head = function_head(f"static {inline} void {name}", list(variables.values()))
        note = f"/* A function of its own, {reason}. */"
        self._definitions[name] = [note, *braced(head, lines)]
        return [f"{called(name, *variables)};"]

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
    """C for the user's file, with no headers."""

    is_standalone = False

    def type(self, dtype: DType) -> str:
        if not dtype.is_integer:
            return Dialect.type(self, dtype) if dtype.is_inexact else "_Bool"
        sign = "unsigned " if dtype.kind == "uint" else "signed " * (dtype.bits == 8)
        return sign + _INTEGERS[dtype.bits]

    def standard(self, function: str) -> str:
        return f"__builtin_{function}"
