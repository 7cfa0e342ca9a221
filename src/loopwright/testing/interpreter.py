"""The reference interpreter: what a program means, one instance at a time.

It shares no code with loop generation or the C printer, so that it can find their faults.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Holds, Index, Select, lookup_name
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.program import Array, Extent, Program
from loopwright.ir.returned import Packing
from loopwright.ir.statement import Statement
from loopwright.runtime.views import returning
from loopwright.testing.exits import executions_while
from loopwright.testing.order import Execution, executions

Values = Mapping[str, int]
Watch = Callable[[Execution], None]


class StrayAccess(Exception):
    """An access that nothing guards left its array. Compiled code would corrupt memory here."""


def interpret(
    program: Program, *args: Any, limit: float = math.inf, watch: Watch | None = None
) -> Any:
    """Run `program` as its original function would run, scheduled or not.

    A scalar argument that the program writes is passed as an array with no dimensions. The options
    are as in `Machine.run`.
    """
    machine = Machine(program, args)
    for requirement in program.requirements:
        if not requirement.condition.evaluate(machine.sizes):
            raise requirement.error(f"{requirement.place}: {requirement.message}")
    machine.require_precondition()
    machine.run(limit, watch)
    return machine.returned()


class Machine:
    """The sizes and the memory of one call. Arguments are shared with the caller, not copied."""

    def __init__(self, program: Program, args: Sequence[Any]) -> None:
        given = dict(zip(program.parameters, args, strict=True))
        self.program = program
        self.memory: dict[str, NDArray[Any]] = {
            array.name: _as_storage(given[array.name], array)
            for array in program.arrays
            if array.role == "argument"
        }
        self.sizes: dict[str, int] = {}
        for size in program.sizes:
            match size.value:
                case None:
                    self.sizes[size.name] = int(given[size.name])
                case Extent(array, dimension):
                    self.sizes[size.name] = self.memory[array].shape[dimension]
                case value:
                    with np.errstate(all="ignore"):
                        self.sizes[size.name] = int(self.evaluate(value, self.sizes))

    def require_precondition(self) -> None:
        program = self.program
        if not program.precondition.evaluate(self.sizes):
            raise IndexError(f"{program.name} would index out of bounds with sizes {self.sizes}")

    def run(self, limit: float = math.inf, watch: Watch | None = None) -> None:
        """If the data end its loops, it raises `Endless` after about `limit` instances.

        `watch` is told of each instance that stores.
        """
        self.allocate()
        with np.errstate(all="ignore"):
            for execution in self.executions(limit):
                if self.execute(execution.statement, execution.values) and watch:
                    watch(execution)

    def executions(self, limit: float) -> Iterable[Execution]:
        if not self.program.has_controls:
            return executions(self.program, self.sizes)
        return executions_while(self.program, self.sizes, lambda e: self.evaluate(e, {}), limit)

    def allocate(self) -> None:
        for array in self.program.arrays:
            if array.role != "argument":
                shape = [max(0, extent.evaluate(self.sizes)) for extent in array.extents]
                self.memory[array.name] = np.zeros(shape, array.dtype.numpy)

    def returned(self) -> Any:
        names, returned = self.program.returns, self.program.returned
        if returned.integers:
            # The results are as long as they can ever be.
            (inputs, finish), sizes = returning(self.program, Packing()), self.sizes
            assert finish is not None
            return finish([sizes[n] if n in sizes else self._result(n) for n in inputs])
        values = [
            self._result(name) for name in ((names,) if isinstance(names, str) else names or ())
        ]
        return tuple(values) if isinstance(names, tuple) else values[0] if names else None

    def _result(self, name: str) -> Any:
        storage = self.memory[name]
        return storage if storage.ndim else storage[()]

    def execute(self, statement: Statement, values: Values) -> bool:
        """Whether it stores."""
        if statement.stores_when is not None and not self.evaluate(statement.stores_when, values):
            return False
        value = self.evaluate(statement.value, values)
        self.memory[statement.target.array][self.cell(statement.target, values)] = value
        return True

    def evaluate(self, expr: Expr, values: Values) -> Any:
        """The value of `expr` as a NumPy scalar."""
        match expr:
            case Access(array):
                return self.memory[array][self.cell(expr, values)]
            case Call(op, args):
                return INTRINSICS[op].reference(*[self.evaluate(arg, values) for arg in args])
            case Const(value, dtype):
                return dtype.numpy.type(value)
            case Index(function):
                return np.int64((function.evaluate(values) + 2**63) % 2**64 - 2**63)
            case Holds(condition):
                return np.bool_(condition.evaluate(values))
            case Cast(operand, dtype):
                return dtype(self.evaluate(operand, values))
            case Select(test, then, otherwise):
                return self.evaluate(then if self.evaluate(test, values) else otherwise, values)

    def cell(self, access: Access, values: Values) -> tuple[int, ...]:
        if access.lookups:
            looked_up = [int(self.evaluate(lookup, values)) for lookup in access.lookups]
            values = {**values, **{lookup_name(k): at for k, at in enumerate(looked_up)}}
        cell = tuple([index.evaluate(values) for index in access.indices])
        if not access.check.evaluate(values):
            if raises := self.program.array[access.array].raises:
                raise raises.error(raises.message)
            raise IndexError(f"index {list(cell)} is out of bounds for {access.array}")
        if (array := self.program.array[access.array]).length is not None:
            flat = cell[0]
            for at, width in zip(cell[1:], filter(None, array.shape), strict=True):
                flat = flat * width.evaluate(self.sizes) + at
            cell = (flat,)
        shape = self.memory[access.array].shape
        if not all(0 <= at < extent for at, extent in zip(cell, shape, strict=True)):
            raise StrayAccess(f"{access.array}{list(cell)} is outside the shape {shape}")
        return cell


def _as_storage(argument: Any, array: Array) -> NDArray[Any]:
    return argument if isinstance(argument, np.ndarray) else np.array(argument, array.dtype.numpy)
