"""C's statements, as plain code. Helper functions are inlined."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pycparser import c_ast

from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.expressions import Surroundings, Value
from loopwright.frontend.c.names import Frame, Path, Pointer
from loopwright.frontend.c.objects import Objects
from loopwright.frontend.c.operators import binary, call, convert, elements, extremum
from loopwright.frontend.c.plain import (
    AGES,
    CountedLoop,
    Exit,
    If,
    Item,
    Plain,
    Variable,
    as_values,
    items,
    read,
    with_values,
    without_exits,
    written,
)
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.types import VOID, ArrayOf, CType, Number, PointerTo, Struct
from loopwright.ir.code import Assign
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import Access, Call, Cast, Const, Expr
from loopwright.ir.region import Subscript
from loopwright.ir.types import bool_, i64

MOST_STATEMENTS = 10_000

_REFUSED = {
    "Break": "`break`",
    "Goto": "`goto`",
    "Label": "a label",
    "While": "a `while` loop",
    "DoWhile": "a `do` loop",
    "Switch": "`switch`",
    "Case": "`case`",
    "Default": "`default`",
    "Typedef": "a `typedef`",
    "Return": "`return`",
    "Continue": "`continue` out of the region",
}
_HINT = re.compile(
    r"(GCC (ivdep|unroll|novector|diagnostic)|clang (loop|diagnostic)|ivdep|vector|unroll|nounroll"
    r"|simd)\b(?!.*\b(firstprivate|linear)\b).*"
)


class Statements(Objects):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        # The functions that were inlined, with their bodies.
        self.helpers: dict[Declaration, Node] = {}
        # The pointer variables that are assigned.
        self.pointed: dict[Variable, Place] = {}
        self._bulk_names = ("memset", "memcpy") if surroundings.allows_bulk else ()
        self._count = 0

    def region(self, tree: Node) -> Plain:
        self.sequence(tree.block_items or ())
        for variable, place in self.inherited.items():
            if variable in self.pointed or variable.declaration is None:
                message = f"where `{variable.name}` points depends on the path taken to here"
                raise SourceError(f"{message}: assign it outside the region", place)
        return tuple(self.code)

    @abstractmethod
    def directed(self, pragma: Node, rest: Iterable[Node]) -> None:
        """An OpenMP directive, which takes the statement that it applies to from `rest`."""

    def sequence(self, nodes: Iterable[Node]) -> None:
        rest = iter(nodes)
        for node in rest:
            if isinstance(node, c_ast.Pragma) and str(node.string).startswith("omp "):
                self.directed(node, rest)
            else:
                self.statement(node)

    def statement(self, node: Node | None) -> None:
        if node is None:
            return
        self._count += 1
        if self._count > MOST_STATEMENTS:
            message = f"the region is over the limit of {MOST_STATEMENTS} statements"
            raise SourceError(message, node.coord)
        match node:
            case c_ast.EmptyStatement():
                pass
            case c_ast.Pragma():
                if not _HINT.fullmatch(str(node.string)):
                    message = f"`#pragma {node.string}` is not supported in a region"
                    raise SourceError(message, node.coord)
            case c_ast.Compound():
                with self.block():
                    self.sequence(node.block_items or ())
            case c_ast.DeclList():
                for each in node.decls:
                    self.declare(each)
            case c_ast.Decl():
                self.declare(node)
            case c_ast.If():
                self._if(node)
            case c_ast.For():
                with self.block():
                    self._for(node)
            case c_ast.DoWhile(cond=c_ast.Constant(value="0")):
                self.code += self._iteration(node.stmt)
            case c_ast.Continue() if self.frame.loops:
                self.code.append(Exit(node.coord))
            case c_ast.Return() if self.frame.function and not self.frame.loops:
                self._return(node)
            case c_ast.FuncCall(name=c_ast.ID(name=name), args=c_ast.ExprList(exprs=[_, _, _])) if (
                name.removeprefix("__builtin_") in self._bulk_names and self.is_library(name)
            ):
                self._bulk(name.removeprefix("__builtin_"), node)
            case _ if what := _REFUSED.get(type(node).__name__):
                raise SourceError(f"{what} is not supported in a region", node.coord)
            case _:
                self.effect(node)

    def point(self, variable: Variable, value: Value, place: Place) -> None:
        pointer = self.converted(value, variable.ctype, place)
        assert isinstance(pointer, Pointer)
        if variable in self.pointers:
            message = f"pointing `{variable.name}` elsewhere is not supported: use a subscript"
            raise SourceError(message, place)
        self.pointers[variable] = Pointer(self.fixed(pointer.target, place))
        self.pointed[variable] = place
        self.claim_rows(pointer, variable.ctype, place)

    def inline(self, function: Declaration, node: Node) -> Value:
        place, name = node.coord, function.name
        if function in self.frame.callers:
            raise SourceError(f"`{name}` is recursive, which is not supported", place)
        parameters, scope = self.scanner.parameters(function)
        arguments = self.operands(node.args.exprs if node.args else [])
        if len(arguments) != len(parameters) or function.old_style:
            raise SourceError(f"this call does not match a prototype of `{name}`", place)
        if function not in self.helpers:
            assert function.body is not None
            self.helpers[function] = self.parser.statements(
                self.scanner.tokens, function.body, scope
            )
        frame, born = Frame(function.scope, function), next(AGES)
        if isinstance(returned := self.types.of(function), Number | Struct):
            frame.result = Path(Variable(name, returned), returned)
        elif returned != VOID:
            raise SourceError(f"`{name}` returns something other than a number or a struct", place)
        frame.callers = (*self.frame.callers, function)
        with self.nested() as code, self.within(frame):
            for parameter, argument in zip(parameters, arguments, strict=True):
                variable = Variable(parameter.name, _in_region(self.types.of(parameter)))
                frame.blocks[0][parameter.name] = variable
                self.initialise(Path(variable, variable.ctype), argument, place, numbered=False)
            self.statement(self.helpers[function])
        value = self.load(frame.result, place) if frame.result else None
        return self._folded_in(self._structured(code, place), value, born)

    def block_value(self, node: Node) -> Value:
        born = next(AGES)
        *statements, last = node.block_items or [c_ast.EmptyStatement(node.coord)]
        with self.nested() as code, self.block():
            self.sequence(statements)
            value = self.number(last)
        if exits := [item for item in items(tuple(code)) if isinstance(item, Exit)]:
            raise SourceError("a jump out of an expression is not supported", exits[0].place)
        return self._folded_in(tuple(code), value, born)

    def _folded_in(self, code: Plain, value: Value, born: int) -> Value:
        """`value` after `code`: one expression where the code only sets its own new scalars."""
        variables = {name: self.storages.named[name].variable for name in written(code)}
        own = {name for name, v in variables.items() if v.declaration is None and v.age > born}
        if isinstance(value, Expr) and (values := as_values(code, own, {})) is not None:
            return with_values(value, values)
        self.code += code
        return value

    @contextmanager
    def block(self) -> Iterator[None]:
        self.frame.blocks.append({})
        try:
            yield
        finally:
            self.frame.blocks.pop()

    def _structured(self, code: list[Item], place: Place) -> Plain:
        flags = iter(lambda: self.storages.temporary("going", bool_, place), None)
        return without_exits(tuple(code), flags)

    def _iteration(self, body: Node) -> Plain:
        self.frame.loops += 1
        try:
            with self.nested() as code:
                self.statement(body)
        finally:
            self.frame.loops -= 1
        return self._structured(code, body.coord)

    def _return(self, node: Node) -> None:
        if (result := self.frame.result) is not None and node.expr is not None:
            self.initialise(result, self.value(node.expr), node.coord, numbered=False)
        elif node.expr is not None:
            self.effect(node.expr)
        self.code.append(Exit(node.coord))

    def _if(self, node: Node) -> None:
        test = self.test(node.cond)
        if isinstance(test, Const):
            self.statement(node.iftrue if test.value else node.iffalse)
            return
        try:
            with self.nested() as then:
                self.statement(node.iftrue)
            with self.nested() as otherwise:
                self.statement(node.iffalse)
        except SourceError:
            # `if (VERBOSE) printf(...)` does no harm as long as the macro stays zero.
            if (usual := self.usual(test)) is None:
                raise
            self.pin(test)
            self.statement(node.iftrue if usual.value else node.iffalse)
            return
        match then, otherwise:
            case [Assign(target, value) as only], [] if kept := extremum(test, value, target):
                is_shared = self.lifetimes.is_shared(self.storages.named[target.array])
                self.code.append(replace(only, value=kept, if_changed=is_shared))
            case _:
                self.code.append(If(test, tuple(then), tuple(otherwise), node.coord))

    def _for(self, node: Node) -> None:
        place = node.coord
        if node.cond is None:
            raise SourceError("a loop with no condition is not supported", place)
        with self.nested() as start:
            self.statement(node.init)
            pointers = self.pointers
        self.pointers = pointers
        with self.nested() as testing:
            test = self.test(node.cond)
        with self.nested() as stepping:
            self.statement(node.next)
        overshoots = bool(testing)
        if overshoots:
            test, stepping = self._counting_down(test, testing, stepping, place), testing[-1:]
        counters = [each for each in stepping if step_of(each) and written((each,)) <= read(test)]
        if not counters:
            message = "a loop must add a constant to an integer that its condition tests"
            raise SourceError(message, place)
        counter = counters[0]
        assert isinstance(counter, Assign)
        iterator, step = counter.target, step_of(counter)
        assert step is not None
        for each in start:
            if isinstance(each, Assign) and each.target == iterator:
                each = replace(each, numbered=False)
            self.code.append(each)
        if overshoots:
            self.code.append(replace(counter, numbered=False))
        # What the third clause does after the step sees the iterator's next value.
        number, following = stepping.index(counter), {iterator.array: counter.value}
        others = stepping[:number] + [_seeing(each, following) for each in stepping[number + 1 :]]
        body = (*self._iteration(node.stmt), *others)
        if iterator.array in written(body):
            name = self.storages.named[iterator.array].variable.name
            raise SourceError(f"the loop's body changes its iterator `{name}`", place)
        self.code.append(CountedLoop(iterator, test, step, body, place))

    def _counting_down(
        self, test: Expr, testing: list[Item], stepping: list[Item], place: Place
    ) -> Expr:
        """The test of `for (i = n; i-- > 0;)`, in terms of the value that the body sees."""
        match testing:
            case [Assign(old, iterator, numbered=False), Assign() as counter] if (
                counter.target == iterator
            ):
                if not stepping and (step := step_of(counter)) and read(test) >= {old.array}:
                    before = binary("-", iterator, convert(step, iterator.dtype), place)
                    return with_values(test, {old.array: convert(before, iterator.dtype)})
            case [Assign() as counter] if not stepping:
                return test
        raise SourceError("a side effect in a loop's condition is not supported", place)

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

        def cell(start: Path) -> Access:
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
        test = call("lt", at, self.remember(f"{name}_size", count, place))
        self.code.append(Assign(at, Const(0, i64), place, numbered=False))
        self.code.append(
            CountedLoop(at, test, Const(1, i64), (Assign(cell(first), value, place),), place)
        )

    def _first_number(self, name: str, pointer: Value, place: Place) -> Path:
        match pointer:
            case Pointer(Path(ctype=Number(), route=[*_, Subscript()]) as path):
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


def step_of(item: Item) -> Expr | None:
    """What the item adds to an integer variable, as an i64."""
    if not isinstance(item, Assign) or item.target.lookups or not item.target.dtype.is_integer:
        return None
    value = _uncast(item.value)
    if not isinstance(value, Call) or value.op not in ("add", "sub"):
        return None
    if value.dtype.is_float or value.dtype.bits < item.target.dtype.bits:
        return None
    for own, other in (value.args, value.args[::-1])[: 1 + (value.op == "add")]:
        if _uncast(own) == item.target and item.target.array not in read(other):
            step = convert(other, i64)
            return step if value.op == "add" else call("neg", step)
    return None


def _uncast(value: Expr) -> Expr:
    """Without the one conversion that C itself adds around `i + 1`."""
    return value.value if isinstance(value, Cast) else value


def _seeing(item: Item, values: dict[str, Expr]) -> Item:
    if not isinstance(item, Assign):
        raise SourceError("this step of a loop is not supported", item.place)
    target = with_values(item.target, values)
    assert isinstance(target, Access)
    return replace(item, target=target, value=with_values(item.value, values))
