"""Variables that a region declares: their initial values, and copies of whole objects."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import repeat, takewhile

from pycparser import c_ast

from loopwright.frontend.c.expressions import ExpressionReader, is_null
from loopwright.frontend.c.names import ObjectPath, StructValue
from loopwright.frontend.c.operators import call, convert
from loopwright.frontend.c.reading import Value
from loopwright.frontend.c.syntax import AUTO_TYPE, Node
from loopwright.frontend.c.types import ArrayOf, CType, Number, Opaque, PointerTo, Struct
from loopwright.frontend.c.variables import Variable
from loopwright.ir.code import Assign, Item, While
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr
from loopwright.ir.region import Subscript
from loopwright.ir.types import i32, i64


class ObjectReader(ExpressionReader):
    def declare(self, node: Node) -> None:
        place = node.coord
        is_table = "static" in node.storage and "const" in node.quals
        if node.name is None or (set(node.storage) - {"auto", "register"} and not is_table):
            what = f"`{node.storage[0]}` variable" if node.storage else "type"
            if node.name is not None:
                # So that its uses are no further blockers.
                ctype = self.types.read(node.type, self.frame.scope)
                self.frame.blocks[-1][node.name] = Variable(node.name, ctype)
            raise SourceError(f"declaring a {what} is not supported in a region", place)
        ctype = self.types.read(node.type, self.frame.scope)
        if ctype == Opaque(f"`{AUTO_TYPE}`"):
            ctype = self.type_of_value(node.init)
        if isinstance(ctype, ArrayOf) and ctype.extent is None and node.init is not None:
            given, count = deque(getattr(node.init, "exprs", ())), 0
            while given:
                self._next_initial(ctype.target, given)
                count += 1
            length = c_ast.Constant("int", str(count), place)
            ctype = replace(ctype, extent=length)
        variable = self.frame.blocks[-1][node.name] = Variable(node.name, ctype)
        variable.is_outermost = len(self.frame.blocks) == 1 and not self.frame.function
        if isinstance(ctype, ArrayOf):
            self.note_extents(variable, ctype, place)
        if isinstance(ctype, PointerTo) and is_null(node.init):
            self.start_null(variable, place)
        elif node.init is not None:
            self._fill(ObjectPath(variable, ctype), node.init, place)

    def _fill(self, path: ObjectPath, initial: Node | None, place: Place) -> None:
        """Initialise an object; None stands for zeros."""
        is_braced = isinstance(initial, c_ast.InitList)
        given = deque(initial.exprs if initial and is_braced else ())
        if isinstance(path.ctype, Struct) and (is_braced or initial is None):
            members = self._members(path, place)
            is_named = any(isinstance(each, c_ast.NamedInitializer) for each in given)
            named = dict(map(_designated, given if is_named else ()))
            for name, member in members.items():
                if is_named:
                    given = deque([named[name]] if name in named else ())
                self._fill(member, self._next_initial(member.ctype, given), place)
            return
        if not isinstance(path.ctype, ArrayOf):
            if is_braced and isinstance(path.ctype, Number):
                initial = given[0] if given else None
            value = Const(0, i32) if initial is None else self.value(initial)
            self.initialise(path, value, place, numbered=not path.route)
            return
        element, extent = path.ctype.target, self.extents(path.ctype)[0]
        if extent is None or (initial is not None and not is_braced):
            raise SourceError("an array's initial values need braces", place)
        listed = []
        while given:
            listed.append(self._next_initial(element, given))
        for at, each in enumerate(listed):
            self._fill(path.step(Subscript.ARRAY, element, Const(at, i64)), each, place)
        if extent == Const(len(listed), i64):
            return
        rest = self.storages.temporary(f"{path.variable.name}_at", i64, place)
        with self.nested() as body:
            self._fill(path.step(Subscript.ARRAY, element, rest), None, place)
        self.repeat(rest, len(listed), extent, body, place)

    def repeat(
        self, at: Access, start: int, stop: Expr, body: Iterable[Item], place: Place
    ) -> None:
        """A loop that the user did not write."""
        step = Assign(at, call("add", at, Const(1, i64)), place, numbered=False)
        label = self.label("for")
        self.code.append(Assign(at, Const(start, i64), place, numbered=False))
        self.code.append(While("for", label, label, call("lt", at, stop), (*body, step), place))

    def _next_initial(self, ctype: CType, given: deque[Node]) -> Node | None:
        """Take one object's values from a list, and put in the braces that C lets it leave out."""
        if not given or given[0] is None:
            given.clear()
            return None
        if not isinstance(ctype, ArrayOf | Struct) or isinstance(given[0], c_ast.InitList):
            return given.popleft()
        place = given[0].coord
        if len(given) == 1 and _is_zero(given[0]):
            given.clear()
            return None
        parts: Iterator[CType]
        if isinstance(ctype, Struct):
            if self.type_of_value(given[0]) == ctype:
                return given.popleft()
            parts = map(self.types.of, self.scanner.members(ctype.tag).values())
        elif (length := self.length(ctype)) and (
            ctype.scope is None or length == 1 or all(map(_is_zero, given))
        ):
            parts = repeat(ctype.target, length)
        else:
            # Other flags could change a length from outside, and so the place of each value.
            raise SourceError("these initial values need braces for each row", place)
        taken = [self._next_initial(each, given) for each in takewhile(lambda _: given, parts)]
        if not taken:
            raise SourceError("an empty struct takes no initial value", place)
        return c_ast.InitList(taken, place)

    def initialise(self, path: ObjectPath, value: Value, place: Place, numbered: bool) -> None:
        if isinstance(path.ctype, PointerTo) and not path.route:
            self.point(path.variable, value, place)
            return
        if isinstance(value, StructValue) and value.path.ctype == path.ctype:
            self.copy(self.fixed(path, place), self.fixed(value.path, place), place)
            return
        target = self.storages.access(path, place)
        value = convert(self.as_number(value, place), target.dtype)
        self.code.append(Assign(target, value, place, numbered))

    def _members(self, path: ObjectPath, place: Place) -> dict[str, ObjectPath]:
        assert isinstance(path.ctype, Struct)
        tag, text = path.ctype.tag, self.scanner.text
        if any(text(at) in ("{", "union") for at in tag.body or ()):
            message = "a whole struct is not supported if it defines others inside it"
            raise SourceError(message, place)
        members = self.scanner.members(tag)
        return {name: path.step(name, self.types.of(each)) for name, each in members.items()}

    def copy(self, target: ObjectPath, source: ObjectPath, place: Place) -> None:
        """A struct of numbers, or of such structs. A private copy may have arrays too."""
        match target.ctype:
            case ArrayOf(element) as rows if target.variable.original and (
                length := self.length(rows)
            ):
                at = self.storages.temporary(f"{target.variable.name}_at", i64, place)
                with self.nested() as body:
                    own, other = (p.step(Subscript.ARRAY, element, at) for p in (target, source))
                    self.copy(own, other, place)
                self.repeat(at, 0, Const(length, i64), body, place)
            case Struct():
                members = (self._members(each, place).values() for each in (target, source))
                for own, other in zip(*members, strict=True):
                    self.copy(own, other, place)
            case _:
                cells = (self.storages.access(each, place) for each in (target, source))
                self.code.append(Assign(next(cells), next(cells), place, numbered=False))


def _is_zero(node: Node) -> bool:
    return isinstance(node, c_ast.Constant) and node.value == "0"


def _designated(node: Node) -> tuple[str, Node]:
    if not isinstance(node, c_ast.NamedInitializer) or len(node.name) != 1:
        raise SourceError("name either all of a struct's initial values or none", node.coord)
    return node.name[0].name, node.expr
