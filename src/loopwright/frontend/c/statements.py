"""C's statements, as structured code. Helper functions are inlined."""

from __future__ import annotations

import re
from dataclasses import replace

from pycparser import c_ast

from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.departures import DepartureReader
from loopwright.frontend.c.expressions import UnknownCall
from loopwright.frontend.c.names import Activation, ObjectPath, Pointer
from loopwright.frontend.c.operators import binary, elements, extremum, select
from loopwright.frontend.c.reading import Surroundings, Value
from loopwright.frontend.c.syntax import ASSEMBLY, Node
from loopwright.frontend.c.types import VOID, ArrayOf, CType, Number, PointerTo, Struct
from loopwright.frontend.c.variables import AGES, Variable
from loopwright.ir.code import Assign, Code, If, Item, arrays_written, labels_left
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Const, Expr, Select
from loopwright.ir.region import Subscript
from loopwright.ir.types import i32, i64
from loopwright.normalise.parts import with_parts_joined
from loopwright.normalise.scalars import is_small, with_values

MOST_STATEMENTS = 10_000

_REFUSED = {
    "Case": "a `case` that is not directly inside a `switch` of the region",
    "Default": "a `default` that is not directly inside a `switch` of the region",
    "Typedef": "a `typedef`",
}
_HINT = re.compile(
    r"(GCC (ivdep|unroll|novector|diagnostic)|clang (loop|diagnostic)|ivdep|vector|unroll|nounroll"
    r"|simd)\b(?!.*\b(firstprivate|linear)\b).*"
)


class StatementReader(DepartureReader):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        # The functions that were inlined, with their bodies.
        self.helpers: dict[Declaration, Node] = {}
        self._bulk_names = ("memset", "memcpy") if surroundings.allows_bulk else ()
        self._count = 0
        # Where it passed the limit, which is one blocker however much follows.
        self._limit: Place | None = None

    def region(self, tree: Node) -> Code:
        self.sequence(tree.block_items or ())
        code = with_parts_joined(self.structured(self.end, self.code, tree.coord))
        if self.taken:
            code = (Assign(self.taken, Const(0, i32), tree.coord, numbered=False), *code)
        return self.with_pointers(code, may_leave=bool(self.taken))

    def statement(self, node: Node | None) -> None:
        if node is None:
            return
        self._count += 1
        if self._count > MOST_STATEMENTS:
            message = f"the region is over the limit of {MOST_STATEMENTS} statements"
            self._limit = self._limit or node.coord
            raise SourceError(message, self._limit)
        match node:
            case c_ast.EmptyStatement():
                pass
            case c_ast.Pragma():
                if not _HINT.fullmatch(str(node.string)):
                    message = f"`#pragma {node.string}` is not supported in a region"
                    raise SourceError(message, node.coord)
            case c_ast.ID(name=name) if name == ASSEMBLY:
                raise SourceError("inline assembly is not supported in a region", node.coord)
            case c_ast.Compound():
                self._compound(node)
            case _ if self.always_leaves(node):
                self.leave(node)
            case c_ast.DeclList():
                for each in node.decls:
                    self.declare(each)
            case c_ast.Decl():
                self.declare(node)
            case c_ast.If():
                self._if(node)
            case c_ast.For() | c_ast.While():
                with self.block():
                    self.loop(node)
            case c_ast.DoWhile():
                self.do_loop(node)
            case c_ast.Switch():
                self.switch(node)
            case c_ast.Label():
                self.sequence([node])
            case c_ast.Break() | c_ast.Continue() | c_ast.Goto() | c_ast.Return():
                self._jump(node)
            case c_ast.FuncCall(name=c_ast.ID(name=name), args=c_ast.ExprList(exprs=[_, _, _])) if (
                name.removeprefix("__builtin_") in self._bulk_names and self.is_library(name)
            ):
                self._bulk(name.removeprefix("__builtin_"), node)
            case _ if what := _REFUSED.get(type(node).__name__):
                raise SourceError(f"{what} is not supported in a region", node.coord)
            case _:
                self.effect(node)

    def _compound(self, node: Node) -> None:
        """One that leaves the region may hold any code, such as a message before `exit`."""
        start, leavings = len(self.code), len(self.leavings)
        try:
            with self.block():
                self.sequence(node.block_items or ())
        except SourceError:
            if not self.always_leaves(node):
                raise
            del self.code[start:], self.leavings[leavings:]
            self.leave(node)

    def _jump(self, node: Node) -> None:
        keyword = type(node).__name__.lower()
        if (label := self.frame.targets.get(getattr(node, "name", keyword))) is None:
            what = "a `goto` that leads backwards or into a block" if keyword == "goto" else keyword
            raise SourceError(f"{what} is not supported", node.coord)
        if keyword == "return" and node.expr is not None:
            if (result := self.frame.result) is not None:
                self.initialise(result, self.value(node.expr), node.coord, numbered=False)
            else:
                self.effect(node.expr)
        self.novelties += keyword in ("break", "goto") or (
            keyword == "return" and self.frame.loops > 0
        )
        self.jump(label, node.coord)

    def inline(self, function: Declaration, node: Node) -> Value:
        place, name = node.coord, function.name
        if function in self.frame.callers:
            raise UnknownCall(f"`{name}` is recursive, which is not supported", place)
        arguments = self.operands(node.args.exprs if node.args else [])
        try:
            return self._inlined(function, arguments, place)
        except SourceError as error:
            # A function that cannot be inlined is as good as one from another file.
            raise UnknownCall(error.message, error.place) from None

    def _inlined(self, function: Declaration, arguments: list[Value], place: Place) -> Value:
        name = function.name
        parameters, scope = self.scanner.parameters(function)
        self.novelties += bool(function.old_style)
        if len(arguments) != len(parameters):
            raise SourceError(f"this call does not match a prototype of `{name}`", place)
        if function not in self.helpers:
            assert function.body is not None
            self.helpers[function] = self.parser.statements(
                self.scanner.tokens, function.body, scope
            )
        frame, born = Activation(function.scope, function), next(AGES)
        if isinstance(returned := self.types.of(function), Number | Struct):
            frame.result = ObjectPath(Variable(name, returned), returned)
        elif returned != VOID:
            raise SourceError(f"`{name}` returns something other than a number or a struct", place)
        frame.callers = (*self.frame.callers, function)
        frame.targets["return"] = end = self.label(name)
        with self.nested() as code, self.within(frame):
            for parameter, argument in zip(parameters, arguments, strict=True):
                variable = Variable(parameter.name, _in_region(self.types.of(parameter)))
                frame.blocks[0][parameter.name] = variable
                self.initialise(
                    ObjectPath(variable, variable.ctype), argument, place, numbered=False
                )
            self.statement(self.helpers[function])
        value = self.load(frame.result, place) if frame.result else None
        return self._folded_in(self.structured(end, code, place), value, born)

    def block_value(self, node: Node) -> Value:
        born = next(AGES)
        *statements, last = node.block_items or [c_ast.EmptyStatement(node.coord)]
        with self.nested() as code, self.block():
            self.sequence(statements)
            value = self.number(last)
        if labels_left(tuple(code)):
            raise SourceError("a jump out of an expression is not supported", node.coord)
        return self._folded_in(tuple(code), value, born)

    def _folded_in(self, code: Code, value: Value, born: int) -> Value:
        """`value` after `code`: one expression where the code only sets its own new scalars."""
        variables = {name: self.storages.named[name].variable for name in arrays_written(code)}
        own = {name for name, v in variables.items() if v.is_own and v.age > born}
        if isinstance(value, Expr) and (values := _as_values(code, own, {})) is not None:
            return with_values(value, values)
        self.code += code
        return value

    def _if(self, node: Node) -> None:
        with self.failures() as failures:
            test = None
            with failures.noted():
                test = self.test(node.cond)
            if test is None:
                self._arms(node)
        assert test is not None
        if isinstance(test, Const):
            self.statement(node.iftrue if test.value else node.iffalse)
            return
        # `if (VERBOSE) printf(...)` does no harm as long as the macro stays zero.
        usual, before = self.usual(test), (self.novelties, len(self.leavings))
        try:
            then, otherwise = self._arms(node)
            is_plain = self.novelties == before[0]
        except SourceError:
            if usual is None:
                raise
            is_plain = False
        if usual is not None and not is_plain:
            self.novelties, self.leavings[before[1] :] = before[0], []
            self.pin(test)
            self.statement(node.iftrue if usual.value else node.iffalse)
            return
        match then, otherwise:
            case [Assign(target, value) as only], [] if kept := extremum(test, value, target):
                is_shared = self.lifetimes.is_shared(self.storages.named[target.array])
                self.code.append(replace(only, value=kept, if_changed=is_shared))
            case [Assign() as first], [Assign() as second] if (
                first.target == second.target and self.is_about_presence(test)
            ):
                # One statement, as it is where the array is taken to be there.
                self.code.append(replace(first, value=Select(test, first.value, second.value)))
            case _:
                self.code.append(If(test, tuple(then), tuple(otherwise), node.coord))

    def _arms(self, branch: Node) -> tuple[list[Item], list[Item]]:
        with self.failures() as failures:
            with self.nested() as then, failures.noted():
                self.statement(branch.iftrue)
            with self.nested() as otherwise:
                self.statement(branch.iffalse)
        return then, otherwise

    def _bulk(self, name: str, node: Node) -> None:
        """`memset` to zero, or `memcpy`, as a loop over whole numbers."""
        place = node.coord
        target, source, size = self.operands(node.args.exprs)
        first = self._first_number(name, target, place)
        dtype = self.storages.access(first, place).dtype
        if (count := elements(self.as_number(size, place), dtype.bytes)) is None:
            message = f"`{name}` is supported only with a size such as `n * sizeof *p`"
            raise SourceError(message, place)
        at = self.storages.temporary(f"{first.variable.name}_at", i64, place)

        def cell(start: ObjectPath) -> Access:
            return self.storages.access(
                start.moved(binary("+", start.subscripts[-1], at, place)), place
            )

        value: Expr
        if name == "memcpy":
            value = cell(self._first_number(name, source, place))
        elif isinstance(source, Const) and not source.value:
            value = Const(0, dtype)
        else:
            raise SourceError("`memset` is supported only with the value 0", place)
        if value.dtype != dtype:
            raise SourceError("`memcpy` between numbers of two types is not supported", place)
        count = self.remember(f"{name}_size", count, place)
        self.repeat(at, 0, count, [Assign(cell(first), value, place)], place)

    def _first_number(self, name: str, pointer: Value, place: Place) -> ObjectPath:
        match pointer:
            case Pointer(ObjectPath(ctype=Number(), route=[*_, Subscript()]) as path):
                path.variable.is_spanned = True
                return self.fixed(path, place)
        raise SourceError(f"`{name}` is supported only for one row of numbers", place)


def _in_region(ctype: CType) -> CType:
    """A helper's parameter type, with extents that are read where the helper is inlined."""
    match ctype:
        case ArrayOf(target, extent):
            return ArrayOf(_in_region(target), extent, None)
        case PointerTo(target):
            return PointerTo(_in_region(target))
    return ctype


def _as_values(code: Code, own: set[str], values: dict[str, Expr]) -> dict[str, Expr] | None:
    """What `code` leaves in the scalars `own`, as expressions, if that is all that it does."""
    values = dict(values)
    for item in code:
        match item:
            case Assign(target, value) if target.array in own and not target.lookups:
                values[target.array] = with_values(value, values)
            case If(test, then, otherwise):
                first, second = _as_values(then, own, values), _as_values(otherwise, own, values)
                if first is None or second is None:
                    return None
                test, values = with_values(test, values), first | second
                for name in first.keys() & second.keys():
                    if first[name] != second[name]:
                        values[name] = select(test, first[name], second[name])
            case _:
                return None
        if not all(map(is_small, values.values())):
            return None
    return values
