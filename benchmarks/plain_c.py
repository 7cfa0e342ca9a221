"""A kernel's loops as the C that compilers and polyhedral tools like best.

It has PolyBench's form: `restrict` arrays of constant shape, `int` iterators and sizes, no bounds
checks, and the loops between `#pragma scop` and `#pragma endscop`. Loopwright itself has less to go
on, since it learns the shapes at run time.
"""

import ctypes
from dataclasses import replace

import numpy as np

from loopwright.emit.context import Context
from loopwright.emit.dialect import Dialect, EmbeddedDialect
from loopwright.emit.expressions import Expressions
from loopwright.emit.names import Names, prefixes
from loopwright.emit.text import braced, branches, function_head
from loopwright.ir.affine import TRUE
from loopwright.ir.code import For, If, items
from loopwright.ir.expr import Access, Holds, Select
from loopwright.lower.job import Destination, Lowering
from loopwright.poly.loopgen import generate
from loopwright.testing.interpreter import Machine


class _Plain(Dialect):
    """Pluto's parser knows no typedef names, and Polly may run before functions are inlined."""

    type = EmbeddedDialect.type

    def _define(self, name, form, operands, result):
        if form.setup:
            return super()._define(name, form, operands, result)
        parameters = dict(zip(form.operands, operands, strict=False))
        typed = {each: f"(({self.type(dtype)})({each}))" for each, dtype in parameters.items()}
        (value,) = self._filled(form, operands, typed)
        return [f"#define {name}({', '.join(parameters)}) (({self.type(result)})({value}))"]


class PlainC:
    """The C for arguments of the same shapes as `arguments`, and how to call it.

    With `vla`, the shapes are spelled as variables instead.
    """

    def __init__(self, program, arguments, vla=False):
        self._program, self._vla = program, vla
        self._sizes = Machine(program, arguments).sizes
        self._passed = [array for array in program.arrays if array.role != "local"]
        self._block = generate(program)
        users = Lowering(program, self._block, Destination(), "strict").names
        self._names = Names(users)
        self._dialect = _Plain(next(prefixes(users)), may_fuse=True)
        self._context = Context(program, self._names, self._dialect)
        for array in program.arrays:
            self._context.spellings[array.name] = self._context.nested(array.name)

    def source(self):
        name = self._names.of
        variables = {name(item.iterator) for item in items(self._block) if isinstance(item, For)}
        lines = [f"int {', '.join(sorted(variables))};"]
        after = []
        for array in self._program.arrays:
            own, c_type = name(array.name), self._dialect.type(array.dtype)
            if array.role != "argument" and not array.shape:
                lines.append(f"{c_type} {own} = 0;")
                after += [f"*{own}_out = {own};"] * (array.role == "result")
            elif array.role == "local":
                whole, rows = self._brackets(array), self._brackets(array, first=1)
                lines.append(f"{c_type} (*restrict {own}){rows} = malloc(sizeof({c_type}{whole}));")
                after.append(f"free({own});")
        lines += ["#pragma scop", *self._loops(self._block), "#pragma endscop", *after]
        parameters = [f"int {name(size)}" for size in self._sizes]
        parameters += map(self._parameter, self._passed)
        function = braced(function_head("void kernel", parameters), lines)
        includes = [f"#include <{header}.h>" for header in ("math", "stdint", "stdlib")]
        return "\n".join([*includes, *self._dialect.definitions(), *function, ""])

    def load(self, library):
        """A function like the kernel, from a build of the source."""
        program, kernel = self._program, ctypes.CDLL(library).kernel

        def call(*arguments):
            values = dict(zip(program.parameters, arguments, strict=True))
            for array in self._passed:
                if array.role == "result":
                    values[array.name] = np.empty(self._shape(array), array.dtype.numpy)
            kernel(*self._sizes.values(), *(_by_c(a, values[a.name]) for a in self._passed))
            return program.returns and values[program.returns]

        return call

    def _shape(self, array):
        return [extent.evaluate(self._sizes) for extent in array.extents]

    def _brackets(self, array, first=0):
        spell = self._context.indices.affine
        shape = list(map(spell, array.extents)) if self._vla else self._shape(array)
        return "".join(f"[{extent}]" for extent in shape[first:])

    def _parameter(self, array):
        own, c_type = self._names.of(array.name), self._dialect.type(array.dtype)
        if array.shape:
            return f"{c_type} {own}{self._brackets(array).replace('[', '[restrict ', 1)}"
        return f"{c_type} *{own}_out" if array.role == "result" else f"{c_type} {own}"

    def _loops(self, block):
        indices, lines = self._context.indices, []
        for item in block:
            match item:
                case For(iterator=variable, start=first, last=last, step=step, body=body):
                    i = self._names.of(variable)
                    test = (
                        f"< {indices.affine(last + 1)}"
                        if step > 0
                        else f">= {indices.affine(last)}"
                    )
                    advance = {1: "++", -1: "--"}.get(step, f" += {step}")
                    head = f"for ({i} = {indices.affine(first)}; {i} {test}; {i}{advance})"
                    lines += braced(head, self._loops(body))
                case If(Holds(condition), then, otherwise):
                    arms = self._loops(then), self._loops(otherwise)
                    lines += branches(indices.condition(condition), *arms)
                case _:
                    lines.append(self._assignment(item.rewritten(_unchecked)))
        return lines

    def _assignment(self, statement):
        spell = Expressions(self._context, wraps=False).value
        value = statement.value
        # Pluto takes no `if` that depends on data.
        if statement.guard is not None:
            value = Select(statement.guard, value, statement.target)
        return f"{spell(statement.target)} = {spell(value)};"


def _unchecked(expr):
    return replace(expr, check=TRUE) if isinstance(expr, Access) else expr


def _by_c(array, value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return np.ctypeslib.as_ctypes_type(array.dtype.numpy)(value)
