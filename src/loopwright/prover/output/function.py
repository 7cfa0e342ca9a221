"""The C function that `to_c` gives for a Python kernel, read against the kernel's program."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pycparser import c_ast

from loopwright.emit.signature import FormalParameter, parameters
from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import TRUE, Affine, Condition
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.program import Program
from loopwright.ir.types import DType, i32
from loopwright.poly.arithmetic import exists, satisfiable
from loopwright.prover.output.twins import TwinReader
from loopwright.prover.reading.arithmetic import whole
from loopwright.prover.reading.integers import Strided
from loopwright.prover.reading.pragmas import OpenMpPragma, Reduced
from loopwright.prover.reading.python import PythonReading, read_python
from loopwright.prover.reading.values import Buffer, Holder, PointerType, Whole
from loopwright.prover.routine import Routine


def read_kernel(program: Program, limit: int) -> PythonReading:
    """At sizes up to `limit` that meet its precondition, and at which no check can fail."""
    results = [each for each in program.arrays if each.role == "result"]
    if len(results) > 1 or any(each.shape for each in results):
        # The caller of the C allocates them.
        arrays = (replace(e, role="argument") if e in results else e for e in program.arrays)
        names = (*program.parameters, *(each.name for each in results))
        program = replace(program, arrays=tuple(arrays), parameters=names)
    program = replace(
        program, returns=results[0].name if len(results) == 1 and not results[0].shape else None
    )
    found = read_python(program, None, is_original=True)
    if found.obstacle is not None:
        raise found.obstacle
    found.routine.facts &= (program.precondition & unchecked(program)).substitute(found.sizes)
    for each in (found.sizes[size.name] for size in program.sizes):
        found.routine.facts &= (each >= -limit) & (each <= limit)
    return found


def unchecked(program: Program) -> Condition:
    """The sizes at which every subscript that is checked as it runs is in bounds."""
    safe = TRUE
    for statement in program.statements:
        for each in statement.references:
            if each.access.check != TRUE:
                if each.access.lookups:
                    raise UnprovenSchedule("a subscript that depends on data", statement.place)
                safe &= ~exists(statement.iterators, statement.domain & ~each.access.check)
    return safe


class KernelReader(TwinReader):
    def read(self, program: Program, original: PythonReading, limit: int) -> int:
        """It gives the status that the function returns."""
        function = self.source.declaration
        self._inherit(original.routine)
        self.routine.parameters = list(original.routine.parameters)
        self.routine.result = original.routine.result
        for size in program.sizes:
            for name in original.sizes[size.name].names:
                self.magnitudes[name] = min(limit, self.magnitudes[name])
        nodes, expected = self.source.parameters(function), parameters(program)
        if len(nodes) != len(expected) or self.result_type(function) != i32:
            raise self.refusal("it has not the kernel's parameters")
        for node, each in zip(nodes, expected, strict=True):
            self._take(node, each, original.routine, original.sizes, original.arrays)
        self.source.require_plain_file()
        self.run_function(function, status := self.variable("$status", i32, function))
        found = self.affine_value(self.fetched(status))
        if found is None or not found.is_constant:
            raise self.refusal("what it returns may depend on the call")
        return found.constant

    def _take(
        self,
        node: Node,
        parameter: FormalParameter,
        original: Routine,
        sizes: Mapping[str, Affine],
        arrays: Mapping[str, str],
    ) -> None:
        self.place, dtype, kind = node.coord, parameter.dtype, self.parameter_type(node)
        if kind != (PointerType(dtype) if parameter.passed == "address" else dtype):
            raise self.refusal(f"`{node.name}` has another type than the kernel's")
        if parameter.name in sizes:
            self.names[node.name] = Whole(Strided(sizes[parameter.name]), dtype)
            return
        array = original.arrays[arrays[parameter.name]]
        self.routine.arrays[array.name] = array
        rows = tuple(filter(None, array.shape[1:]))
        start = self.start_of(Buffer(array.name, dtype, None, len(array.shape), rows), dtype)
        if isinstance(kind, DType):
            self.names[node.name] = Holder(node.name, kind, node, 0, 0, start)
        else:
            self.names[node.name] = holder = self.variable(node.name, kind, node)
            self.assign(holder, replace(start, is_direct=False))

    def _statement(self, node: Node) -> None:
        match node:
            case c_ast.If(
                iftrue=c_ast.Compound(block_items=[c_ast.Return(expr=c_ast.FuncCall())]),
                iffalse=None,
            ) if self.is_at_top:
                self.run_all([node.iftrue] * self.decided(node.cond))
            case c_ast.If(
                iftrue=c_ast.Compound(
                    block_items=[c_ast.Assignment(lvalue=c_ast.ID(name=name)), *_]
                ),
                iffalse=None,
            ) if _is_status(name) and self._never_holds(node.cond):
                self.test(self.value(node.cond))
            case c_ast.Decl(name=name, init=c_ast.Constant(value="0")) if (
                _is_status(name) and self.type_of(node.type) == i32
            ):
                # As a constant, so that a store to it which can be reached is refused.
                self.names[name] = whole(0)
            case _:
                super()._statement(node)

    def _never_holds(self, node: Node) -> bool:
        test = self._trial(node)
        return isinstance(test, Condition) and not satisfiable(
            self.routine.facts & self.where & test
        )

    def _listed_reductions(self, pragma: OpenMpPragma) -> Iterator[Reduced]:
        """A status is never stored to."""
        return (
            each
            for each in pragma.reductions
            if not (each.operator == "max" and isinstance(self.lookup(each.name), Whole))
        )


def _is_status(name: str) -> bool:
    """Only a guess, at the variable that tells of a failed check."""
    return name.startswith("status")
