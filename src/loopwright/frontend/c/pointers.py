"""Pointers. One that is set once is a name for its target. One that *moves* is a few integers.

Those say which array it points into, in which row, and how far. Until all the region is read it is
not known which arrays there are to pick from, so its target is a proxy: see `proxies`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.names import Activation, ObjectPath, Pointer, StructValue
from loopwright.frontend.c.operators import (
    binary,
    convert,
)
from loopwright.frontend.c.proxies import MovingPointer, Proxies, spelled
from loopwright.frontend.c.reading import Reread, Surroundings, Value
from loopwright.frontend.c.typeof import TypeofReader
from loopwright.frontend.c.types import (
    ArrayOf,
    CType,
    PointerTo,
    Struct,
    number,
)
from loopwright.frontend.c.variables import MustBeZero, Variable
from loopwright.ir.code import (
    Assign,
    Code,
    If,
    Item,
)
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr
from loopwright.ir.region import Distance, FinalPointer, Subscript
from loopwright.ir.types import bool_, i64

_ZERO = Const(0, i64)
SAME_ARRAY = MustBeZero("comparing pointers that may lead to different arrays is not supported")


class PointerReader(TypeofReader):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        # The pointer variables that are assigned.
        self.pointed: dict[Variable, Place] = {}
        # Those that were read while they held their value from before the region.
        self.inherited: dict[Variable, Place] = {}
        self.proxies = Proxies(self.storages)
        self.distances: dict[Variable, Distance] = {}
        self.final_pointers: list[FinalPointer] = []
        self._moving: dict[Variable, MovingPointer] = {}
        # A member that moves is a variable of its own. This is where each really is.
        self._homes: dict[Variable, ObjectPath] = {}

    def load(self, path: ObjectPath, place: Place) -> Value:
        if isinstance(path.ctype, PointerTo) and _member_name(path) in self.surroundings.moving:
            path = ObjectPath(self.assigned_pointer(path, place), path.ctype)
        match path.ctype:
            case Struct():
                return StructValue(path)
            case ArrayOf(target):
                return Pointer(path.step(Subscript.ARRAY, target, _ZERO))
            case PointerTo() if path.variable in self.pointers and not path.route:
                return self.pointers[path.variable]
            case PointerTo(target):
                self.inherited.setdefault(path.variable, place)
                if path.route:
                    return Pointer(path.step(Subscript.POINTER, target, _ZERO))
                if path.variable.name in self.surroundings.moving:
                    return self._mover(path.variable, place).value
                return self._initial(path.variable, place)
        return self.storages.access(path, place)

    def assigned_pointer(self, path: ObjectPath, place: Place) -> Variable:
        """The variable that stands for a pointer which the region changes."""
        if not path.route:
            return path.variable
        name, owner = _member_name(path), path.variable
        if name is None or owner.is_proxy or any(at != _ZERO for at in path.subscripts):
            message = f"changing a pointer in the array `{owner.name}` is not supported"
            raise SourceError(f"{message}: copy it to a variable", place)
        if name not in self.surroundings.moving:
            self.surroundings.moving.add(name)
            raise Reread
        same = (
            v for v, at in self._homes.items() if (at.variable, at.route) == (owner, path.route)
        )
        variable = next(same, Variable(name, path.ctype))
        self._homes[variable] = path
        return variable

    def _home(self, variable: Variable) -> ObjectPath:
        return self._homes.get(variable) or ObjectPath(variable, variable.ctype)

    def start_null(self, variable: Variable, place: Place) -> None:
        """No test of it is read, so this is as if it had no value."""
        self.require_moving(variable)
        self._mover(variable, place).starts_null = True

    def _initial(self, variable: Variable, place: Place) -> Pointer:
        """Where a variable points as the region begins."""
        ctype, declaration = variable.ctype, variable.declaration
        assert isinstance(ctype, PointerTo | ArrayOf)
        if declaration is None or declaration not in self.surroundings.anchors:
            step = Subscript.POINTER if isinstance(ctype, PointerTo) else Subscript.ARRAY
            return Pointer(self._home(variable).step(step, ctype.target, _ZERO))
        with self.within(Activation(self.surroundings.scope)):
            anchor = self.variable(self.surroundings.anchors[declaration].name, place)
        if variable not in self.distances:
            size = self.block_variable(f"{variable.name}_distance", number(i64), place)
            self.distances[variable] = Distance(size.array, variable.name, anchor.name)
        self.novelties += 1
        distance = Access(self.distances[variable].size, i64)
        return self.moved("+", self._initial(anchor, place), distance, place)

    def _mover(self, variable: Variable, place: Place) -> MovingPointer:
        self.novelties += 1
        if variable not in self._moving:
            self._moving[variable] = self.proxies.add(
                variable, self._home(variable).variable, place
            )
        return self._moving[variable]

    def require_moving(self, variable: Variable) -> None:
        if variable.name not in self.surroundings.moving:
            self.surroundings.moving.add(variable.name)
            raise Reread

    def point(self, variable: Variable, value: Value, place: Place) -> None:
        """Assign to a pointer variable."""
        pointer = self.converted(value, variable.ctype, place)
        assert isinstance(pointer, Pointer)
        if variable in self.pointers:
            self.require_moving(variable)
        if variable.name in self.surroundings.moving:
            mover = self._mover(variable, place)
            self.code += self.proxies.assignments(mover, pointer.target, place)
            self.pointers[variable] = mover.value
        else:
            self.pointers[variable] = Pointer(self.fixed(pointer.target, place))
        self.pointed[variable] = place
        self.claim_rows(pointer, variable.ctype, place)

    def either(
        self, test: Expr, arms: Sequence[tuple[list[Item], Pointer]], place: Place
    ) -> Pointer:
        """`test ? p : q`, given the side effects of each."""
        self.novelties += 1
        ctype = PointerTo(arms[0][1].target.ctype)
        self.converted(arms[1][1], ctype, place)
        chosen = Variable("chosen", ctype)
        mover = self.proxies.add(chosen, chosen, place)
        then, otherwise = (
            (*code, *self.proxies.assignments(mover, pointer.target, place))
            for code, pointer in arms
        )
        self.code.append(If(test, then, otherwise, place))
        return mover.value

    def fixed(self, path: ObjectPath, place: Place) -> ObjectPath:
        """The object that the path leads to now, whatever is assigned later."""
        fixed = tuple(self.remember("offset", at, place) for at in path.subscripts)
        return replace(path, subscripts=fixed)

    def target(self, value: Value, place: Place) -> ObjectPath:
        if not isinstance(value, Pointer):
            raise SourceError("this is not a pointer or an array", place)
        return value.target

    def moved(self, symbol: str, pointer: Pointer, offset: Expr, place: Place) -> Pointer:
        path = pointer.target
        if not (offset.dtype.is_integer or offset.dtype == bool_):
            raise SourceError("a subscript must be an integer", place)
        offset = convert(offset, i64)
        if offset == _ZERO:
            return pointer
        if not path.route or isinstance(path.route[-1], str):
            raise SourceError(f"this steps outside the one object `{path.variable.name}`", place)
        if symbol == "-" or path.subscripts[-1] != _ZERO:
            offset = binary(symbol, path.subscripts[-1], offset, place)
        return Pointer(path.moved(offset))

    def compared(self, symbol: str, left: Pointer, right: Pointer, place: Place) -> Expr:
        """A comparison or the difference of two pointers into one array."""
        self.novelties += 1
        self.converted(right, PointerTo(left.target.ctype), place)
        paths = left.target, right.target
        if symbol not in ("==", "!=") or any(path.variable.is_proxy for path in paths):
            self._anchor(*(self._origin(path, place) for path in paths))
        (*first, low), (*second, high) = (self.proxies.coordinates(p, place) for p in paths)
        for own, other in zip(first, second, strict=True):
            if own != other:
                self.note(SAME_ARRAY, binary("-", own, other, place), place)
        return binary(symbol, low, high, place)

    def _origin(self, path: ObjectPath, place: Place) -> Declaration | None:
        """The variable from outside, if there is just one, from which a pointer was taken."""
        if not path.variable.is_proxy:
            found = {self.proxies.base(path, place)}
        else:
            found = self.proxies.bases(path.variable)
            for each in self.proxies.feeding(path.variable):
                if each.variable in self.inherited and self._is_outer(each.variable):
                    found.add(self.proxies.base(self._initial(each.variable, place).target, place))
        if len(found) != 1 or len((base := found.pop()).route) != 1:
            return None
        declaration = base.variable.declaration
        return declaration if declaration and self.is_in_sight(declaration) else None

    def _anchor(self, first: Declaration | None, second: Declaration | None) -> None:
        """C compares pointers only within an array, so one is the other plus a size."""
        if first is None or second is None or first is second:
            return
        for anchor, other in ((first, second), (second, first)):
            if isinstance(self.types.of(other), PointerTo):
                self.surroundings.anchors[other] = anchor
                raise Reread

    def claim_rows(self, pointer: Pointer, ctype: CType, place: Place) -> None:
        """A pointer's new type may stand only for rows of the length that they have."""
        target = pointer.target
        if isinstance(ctype, PointerTo) and not any(isinstance(step, str) for step in target.route):
            self.note_extents(target.variable, ctype.target, place, len(target.subscripts))

    def cast_rows(self, path: ObjectPath, rows: CType, place: Place) -> None:
        declaration = path.variable.declaration
        # The caller's rows may have any length, and `claim_rows` compares the new one with that.
        is_callers = declaration is not None and not any(isinstance(s, str) for s in path.route)
        if declaration is not None and declaration.is_automatic:
            is_callers &= Subscript.POINTER in path.route
        for old, new in zip(self.extents(path.ctype), self.extents(rows), strict=True):
            if old and new and old != new:
                change = binary("-", new, old, place)
                if not is_callers or self.usual(change) not in (None, _ZERO):
                    refusal = "a cast to rows of another length is not supported"
                    self.note(MustBeZero(refusal), change, place)

    def with_pointers(self, code: Code, *, may_leave: bool) -> Code:
        """The region's code without proxies. Unless it `may_leave` early, it runs to its end."""
        lasting = [each for each in self.pointed if self._is_outer(each) and self._lasts(each)]
        for variable in (*lasting, *self.inherited):
            if variable in self.pointed:
                self.require_moving(variable)
            elif not (variable.declaration or variable.is_proxy or variable in self._moving):
                message = f"where `{variable.name}` points is not known here"
                raise SourceError(message, self.inherited[variable])
        for variable, mover in self._moving.items():
            may_stay = variable in lasting and (may_leave or variable not in self.pointers)
            if self._is_outer(variable) and (variable in self.inherited or may_stay):
                start = self._initial(variable, mover.place).target
                code = (*self.proxies.assignments(mover, start, mover.place), *code)
        for variable in lasting:
            self._home(variable).variable.moved.add(self._home(variable).route)
            code += self._final(self._moving[variable])
        return self.proxies.resolved(code, self.notes)

    def _is_outer(self, variable: Variable) -> bool:
        return self._home(variable).variable.declaration is not None

    def _lasts(self, variable: Variable) -> bool:
        """Whether later code, or the region's own next run, may use the pointer."""
        is_reused = self.lifetimes.repeats and variable in self.inherited
        return is_reused or variable in self._homes or self.lifetimes.is_read_later(variable)

    def _final(self, mover: MovingPointer) -> Code:
        """What tells the block where to leave a pointer."""
        name, place, bases = mover.variable.name, mover.place, self.proxies.bases(mover.proxy)
        home = self._home(mover.variable)
        named = (home.variable.declaration, *(each.variable.declaration for each in bases))
        if (
            not all(each and self.is_in_sight(each) for each in named)
            or any(each.rows for each in bases)
            or any(
                e.starts_null and e.variable in self.inherited
                for e in self.proxies.feeding(mover.proxy)
            )
        ):
            message = f"the pointer `{name}` may be used later, and where it ends cannot be told"
            raise SourceError(message, self.pointed[mover.variable])
        for each in bases:
            self.lifetimes.note_later_use(each.variable.name)
        which, *_, at = mover.coordinates
        offset = self.block_variable(f"{name}_moved", number(i64), place)
        code: Code = (Assign(offset, at, place, numbered=False),)
        choice = None
        if len(bases) > 1:
            choice = self.block_variable(f"{name}_chosen", number(i64), place)
            code += (Assign(choice, which, place, numbered=False),)
        arrays = sorted((self.proxies.number(each), each.spelled) for each in bases)
        is_shared = (
            bool(home.route)
            or self.lifetimes.is_exposed(mover.variable)
            or self.lifetimes.is_the_teams(mover.variable)
        )
        chosen = choice.array if choice else None
        final = FinalPointer(
            spelled(home.variable, home.route), tuple(arrays), chosen, offset.array, is_shared
        )
        self.final_pointers.append(final)
        return code


def _member_name(path: ObjectPath) -> str | None:
    """As the program would name it, if it is a member."""
    members = [step for step in path.route if isinstance(step, str)]
    is_member = bool(path.route) and isinstance(path.route[-1], str)
    return "_".join([path.variable.name, *members]) if is_member else None
