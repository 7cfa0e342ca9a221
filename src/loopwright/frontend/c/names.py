"""What the names in a region stand for, and the storage that they lead to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from loopwright.frontend.c.declarations import Declaration, Scope
from loopwright.frontend.c.types import CType, Number, Opaque, number
from loopwright.frontend.c.variables import Storage, Variable
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Expr
from loopwright.ir.names import variants
from loopwright.ir.region import Route, Subscript
from loopwright.ir.types import DType


@dataclass(frozen=True)
class ObjectPath:
    """An object: a variable, a route from it, and the value of each subscript on that route."""

    variable: Variable
    ctype: CType
    route: Route = ()
    subscripts: tuple[Expr, ...] = ()

    def step(self, step: Subscript | str, ctype: CType, *subscript: Expr) -> ObjectPath:
        return ObjectPath(self.variable, ctype, (*self.route, step), (*self.subscripts, *subscript))

    def moved(self, subscript: Expr) -> ObjectPath:
        return replace(self, subscripts=(*self.subscripts[:-1], subscript))


@dataclass(frozen=True)
class Pointer:
    """The address of an object. Pointers exist only while a region is read."""

    target: ObjectPath


@dataclass(frozen=True)
class StructValue:
    """The value of a struct, which is copied member by member."""

    path: ObjectPath


@dataclass
class Activation:
    """The region, or one call of a helper function."""

    scope: Scope
    function: Declaration | None = None
    result: ObjectPath | None = None
    # The helpers that are being inlined.
    callers: tuple[Declaration, ...] = ()
    blocks: list[dict[str, Variable]] = field(default_factory=lambda: [{}])
    # How many loops are open, counting each `do { } while (0)`.
    loops: int = 0
    # The label to which `break`, `continue`, `return` and each `goto` leads from here.
    targets: dict[str, str] = field(default_factory=dict)

    def find(self, name: str) -> Variable | None:
        return next((block[name] for block in reversed(self.blocks) if name in block), None)


class Storages:
    """Gives each route from each variable one name in the program."""

    def __init__(self, reserved: set[str]) -> None:
        self.named: dict[str, Storage] = {}
        self._by_route: dict[tuple[Variable, Route], Storage] = {}
        self._variants: dict[str, Iterator[str]] = {}
        # The names of the function's parameters, which nothing else may take.
        self._reserved = reserved
        # The names that private copies leave to their originals.
        self.originals: set[str] = set()

    def access(self, path: ObjectPath, place: Place) -> Access:
        if not isinstance(path.ctype, Number):
            name = ".".join([path.variable.name, *(s for s in path.route if isinstance(s, str))])
            if isinstance(path.ctype, Opaque):
                raise SourceError(
                    f"`{name}` involves {path.ctype.what}, which is not supported", place
                )
            raise SourceError(f"`{name}` is not a number, and cannot be copied in a region", place)
        key = path.variable, path.route
        if key not in self._by_route:
            storage = Storage(self._name(path), *key, path.ctype, place)
            self._by_route[key] = self.named[storage.name] = storage
        return Access(self._by_route[key].name, path.ctype.dtype, lookups=path.subscripts)

    def temporary(self, name: str, dtype: DType, place: Place) -> Access:
        return self.access(ObjectPath(Variable(name, number(dtype)), number(dtype)), place)

    def _name(self, path: ObjectPath) -> str:
        members = [step for step in path.route if isinstance(step, str)]
        declaration = path.variable.declaration
        is_parameter = declaration is not None and declaration.kind == "parameter" and not members
        reserved = set() if is_parameter else self._reserved
        kept = self.originals if path.variable.original else set()
        wanted = "_".join([path.variable.name, *members]).replace("$", "_")
        wanted = f"*{wanted}" if path.variable.is_proxy else wanted
        # Going on from the last number saves trying them all again.
        for name in chain((wanted,), self._variants.setdefault(wanted, variants(wanted))):
            if name not in self.named and name not in reserved and name not in kept:
                break
        return name
