"""Types, variables and their first values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import count

from pycparser import c_ast

from loopwright.frontend.c.declarations import ARITHMETIC, Declaration
from loopwright.frontend.c.operators import limits
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.tokens import pieces, texts
from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.expr import Access, Const, Expr, Holds, Select
from loopwright.ir.program import Array
from loopwright.ir.types import DType, bool_, f32, f64, i32, i64
from loopwright.prover.reading.arithmetic import ArithmeticReader, whole
from loopwright.prover.reading.integers import ONE, Strided, number
from loopwright.prover.reading.source import Annotations, CSource
from loopwright.prover.reading.state import UNSET, Alias, Lessons
from loopwright.prover.reading.values import (
    LANE,
    Buffer,
    Cursor,
    Fork,
    Fresh,
    Holder,
    PointerType,
    Pointing,
    RowType,
    Type,
    Value,
    Vector,
    VectorType,
    Whole,
    each_cursor,
    element_of,
    target_of,
)
from loopwright.prover.routine import GLOBAL

_NO_ANNOTATIONS = Annotations()


class DeclarationReader(ArithmeticReader):
    """A variable at file scope outlives the call if it `is_shared`; any other is scratch space."""

    def __init__(
        self, source: CSource, lessons: Lessons, headroom: int, is_shared: Callable[[str], bool]
    ) -> None:
        super().__init__(source, lessons, headroom)
        self._is_shared = is_shared
        self._statics: dict[object, Holder | Alias | Whole] = {}
        # The value of each variable at file scope that is a size or a constant.
        self.fixed: dict[Holder, Value] = {}
        self.is_original = False

    def lookup(self, name: str) -> Holder | Alias | Whole:
        if name in self.names:
            return self.names[name]
        if (found := self.source.find(name)) is None or found.kind == "function":
            raise self.refusal(f"`{name}` is no variable")
        if found not in self._statics:
            with self.at_entry():
                self._statics[found] = self._at_file_scope(found)
        return self._statics[found]

    def _at_file_scope(self, found: Declaration) -> Holder | Alias | Whole:
        if found.kind == "enumerator":
            return self._enumerator(found)
        node, notes = self.source.tree(found), self.source.annotations(found.position)
        if found.kind == "typedef":
            return Alias(self._annotated(self.type_of(node.type), notes))
        if self.source.scanner.is_thread_local(found):
            raise self.refusal(f"`{found.name}` is thread-local")
        kind = self.type_of(node.type)
        if isinstance(element_of(kind), PointerType):
            raise self.refusal(f"`{found.name}` is a pointer at file scope")
        if self._is_constant(node) and node.init is not None:
            holder = self.declared(node, notes)
            if holder.home is None:
                self.fixed[holder] = self.recalled(holder)
            return holder
        if not self._is_shared(found.name):
            return self._scratch(node, notes)
        holder, name = Holder(found.name, kind, node, 0, 0), GLOBAL + found.name
        if isinstance(kind, DType) and kind.is_integer and holder.key not in self.lessons.in_memory:
            self.fixed[holder] = self.new_size(name, kind)
        else:
            holder.home = self.allocated(holder.name, kind, None, self._alignment(notes), name)
        return holder

    def _scratch(self, node: Node, notes: Annotations) -> Holder:
        """It has whatever the last call left in it."""
        kind = self.type_of(node.type)
        holder = Holder(node.name, kind, node, 0, 0)
        holder.home = self.allocated(node.name, kind, node, self._alignment(notes))
        return holder

    def _enumerator(self, found: Declaration) -> Whole:
        assert found.body is not None
        value = -1
        for part in pieces(self.source.tokens, found.body.start, found.body.stop, ","):
            name, *rest = texts(self.source.span(part))
            value = (
                self.constant(self.source.expression(rest[1:], self.place)) if rest else value + 1
            )
            if name == found.name:
                break
        return self._enumerated(value)

    def _enumerated(self, value: int) -> Whole:
        if abs(value) > limits(i32)[1]:
            raise self.refusal("an enumerator that is no `int`")
        return whole(value)

    def new_size(self, name: str, dtype: DType) -> Whole:
        high = limits(dtype)[1]
        is_bounded = dtype.bits >= 32 and name not in self.lessons.unbounded
        self.magnitudes[name] = high // self.headroom if is_bounded else high + 1
        self.routine.sizes[name] = dtype
        if dtype.kind != "int":
            self.routine.facts &= var(name) >= 0
        return Whole(Strided(var(name)), dtype)

    def constant(self, node: Node) -> int:
        found = self.affine_value(self.value(node))
        if found is None or not found.is_constant:
            raise self.refusal("this is not a constant")
        return found.constant

    def length(self, node: Node) -> Strided:
        integer = self.as_whole(self.value(node))
        if integer is None or (found := self.exact(integer)) is None:
            raise self.refusal("a length that depends on data")
        self.measures |= found.names
        return found

    def type_of(self, node: Node) -> Type:
        if {"volatile", "_Atomic"} & set(getattr(node, "quals", None) or ()):
            raise self.refusal("a `volatile` or `_Atomic` type")
        match node:
            case c_ast.Typename() | c_ast.TypeDecl():
                return self.type_of(node.type)
            case c_ast.PtrDecl():
                return PointerType(self.type_of(node.type), "restrict" in (node.quals or ()))
            case c_ast.ArrayDecl():
                return RowType(self.type_of(node.type), node.dim and self.length(node.dim))
            case c_ast.IdentifierType(names=words):
                return self._named(words)
        raise self.refusal(
            f"a type that is a {type(node).__name__.lower().replace('funcdecl', 'function')}"
        )

    def _named(self, words: list[str]) -> Type:
        if (operand := self.source.parser.typeofs.get(words[0])) is not None:
            return self.type_of_operand(operand)
        if not ARITHMETIC.issuperset(words) and (
            words[0] in self.names or self.source.find(words[0])
        ):
            found = self.lookup(words[0])
            if isinstance(found, Alias):
                return found.type
        if (
            not ARITHMETIC.issuperset(words)
            or "_Complex" in words
            or {"long", "double"} <= {*words}
        ):
            raise self.refusal(f"the type `{' '.join(words)}`")
        for word, dtype in (("void", None), ("float", f32), ("double", f64), ("_Bool", bool_)):
            if word in words:
                return dtype
        size = " ".join(word for word in words if word in ("char", "short", "long")) or "int"
        return self.integer_type(size, None if words == ["char"] else "unsigned" in words)

    def type_of_operand(self, node: Node) -> Type:
        raise NotImplementedError

    def _is_constant(self, node: Node) -> bool:
        kind = node.type
        while isinstance(kind, c_ast.ArrayDecl):
            kind = kind.type
        return isinstance(kind, c_ast.TypeDecl) and "const" in (*kind.quals, *node.quals)

    def _argument(self, span: range | None) -> int:
        words = texts(self.source.span(span)) if span else []
        return self.constant(self.source.expression(words, self.place)) if words else 0

    def _alignment(self, notes: Annotations) -> int:
        return self._argument(notes.aligned)

    def _annotated(self, kind: Type, notes: Annotations) -> Type:
        if notes.vector_size is not None:
            size = self._argument(notes.vector_size)
            if not isinstance(kind, DType) or kind.bits < 32:
                raise self.refusal("a vector of narrow integers")
            kind = VectorType(kind, size // kind.bytes, size)
        if isinstance(kind, VectorType) and notes.aligned is not None:
            return replace(kind, alignment=self._alignment(notes) or 64)
        return kind

    def declare(self, node: Node) -> None:
        """One in a block."""
        if isinstance(node.type, c_ast.Enum):
            value = -1
            for each in node.type.values.enumerators:
                value = self.constant(each.value) if each.value else value + 1
                self.names[each.name] = self._enumerated(value)
            return
        if isinstance(node.type, c_ast.FuncDecl):
            return
        if node.name is None or {"extern", "_Thread_local"} & set(node.storage):
            raise self.refusal("this kind of declaration")
        notes = self.source.annotations(self.source.parser.position(node))
        if isinstance(node, c_ast.Typedef):
            self.names[node.name] = Alias(self._annotated(self.type_of(node.type), notes))
        elif "static" in node.storage and not self._is_constant(node):
            if self.is_original:
                raise self.refusal(f"`{node.name}` keeps its value from call to call")
            if node not in self._statics:
                names = self.names
                with self.at_entry():
                    self.names = names
                    self._statics[node] = self._scratch(node, notes)
            self.names[node.name] = self._statics[node]
        else:
            self.declared(node, notes)

    def declared(self, node: Node, notes: Annotations) -> Holder:
        kind = self.type_of(node.type)
        if (
            isinstance(kind, RowType)
            and kind.length is None
            and isinstance(node.init, c_ast.InitList)
        ):
            kind = RowType(kind.target, number(len(node.init.exprs)))
        holder = self.variable(node.name, kind, node, self._alignment(notes))
        self.names[node.name] = holder
        if isinstance(node.init, c_ast.InitList) and isinstance(kind, RowType):
            assert holder.home is not None
            self.fill_with_zeros(holder.home.buffer)
            self._initialise(holder.home, node.init)
        elif node.init is not None:
            self.assign(holder, self.initial(node.init, kind))
        return holder

    def variable(self, name: str, kind: Type, key: object, alignment: int = 0) -> Holder:
        holder = Holder(name, kind, (key, self.calls), self.concurrent_level, len(self.levels))
        is_whole = isinstance(kind, DType) and not kind.is_inexact
        if isinstance(kind, PointerType) or (is_whole and holder.key not in self.lessons.in_memory):
            self.known[holder] = UNSET
        else:
            holder.home = self.allocated(name, kind, holder.key, alignment)
        return holder

    def initial(self, node: Node, kind: Type) -> Value:
        if not isinstance(node, c_ast.InitList):
            return self.value(node)
        mark = self.mark()
        values = [self.value(each) for each in node.exprs]
        if self.mark()[0] != mark[0] and len(values) > 1:
            raise self.refusal("a side effect in a list of values")
        if not isinstance(kind, VectorType):
            return values[0] if values else whole(0)
        lanes = [self.data(self.to_number(each, kind.dtype)) for each in values]
        return gathered(lanes + [Const(0, kind.dtype)] * (kind.lanes - len(lanes)))

    def _initialise(self, array: Cursor, node: Node) -> None:
        assert isinstance(array.target, RowType)
        inner = array.target.target
        for at, each in enumerate(node.exprs):
            place = self.moved(replace(array, target=inner), number(at), is_subscript=True)
            assert isinstance(place, Cursor)
            if isinstance(inner, DType) or isinstance(each, c_ast.InitList):
                if isinstance(inner, RowType):
                    self._initialise(place, each)
                else:
                    self.put(place, self.initial(each, inner))
            elif (value := self.value(each)) in (whole(0), Const(0, f64), Const(0, f32)):
                continue
            elif isinstance(value, Vector) and isinstance(inner, VectorType):
                self.put(place, value)
            else:
                raise self.refusal("a list of values without its inner braces")

    def fill_with_zeros(self, buffer: Buffer, at: tuple[Affine, ...] = ()) -> None:
        shape = self.routine.arrays[buffer.name].shape[len(buffer.prefix) :]
        if len(at) == len(shape):
            cell = Access(buffer.name, buffer.dtype, (*map(var, buffer.prefix), *at))
            return self.emit(cell, Const(0, buffer.dtype))
        length = shape[len(at)]
        assert length is not None
        with self.loop_over(length) as index:
            return self.fill_with_zeros(buffer, (*at, index))

    def allocated(
        self, name: str, kind: Type, key: object, alignment: int = 0, argument: str | None = None
    ) -> Cursor:
        """A new object, and its address. With the name of an `argument`, it outlives the call."""
        lengths, inner = [], kind
        while isinstance(inner, RowType):
            lengths.append(inner.length)
            inner = inner.target
        if isinstance(inner, VectorType):
            lengths.append(number(inner.lanes))
            alignment, inner = max(alignment, inner.alignment), inner.dtype
        if not isinstance(inner, DType):
            raise self.refusal(f"`{name}` is an array of pointers")
        is_flat = len(lengths) == 1
        rows = self.lessons.rows.get(key, ()) if is_flat else ()
        for row in reversed(rows):
            lengths[:1] = [lengths[0] and self._rows_in(lengths[0], row), Strided(row)]
        shape = [self.as_affine(each) for each in lengths]
        if None in shape[0 if argument is None else 1 :]:
            raise self.refusal(f"the shape of `{name}` is not affine")
        if argument is None:
            array, prefix = self.new_array(name, inner, shape), self.iterators
        else:
            array, prefix = argument, ()
            self.routine.arrays[array] = Array(array, inner, tuple(shape), "argument")
        rows = tuple(filter(None, shape[1:]))
        buffer = Buffer(array, inner, key, len(shape), rows, prefix, is_flat, alignment)
        return self.start_of(buffer, kind)

    def _rows_in(self, length: Strided, row: Affine) -> Strided | None:
        """How many whole rows there are in so many cells, at least."""
        rows, rest = length.divided(row)
        for more in (*range(1, 9), 0):
            left = rest - self.product(number(more), Strided(row))
            if left.constant is not None and left.constant >= 0:
                return rows + number(more)
        if not self.is_natural(rest.linear) or len(rest.products) > 1:
            return None
        for factors, by in rest.products:
            # Room for longer rows is room for as many of these.
            longer = [at for at, each in enumerate(factors) if self.is_natural(each - row)]
            if rows != number(0) or not (
                longer and len(factors) == 2 and by.is_constant and by.constant > 0
            ):
                return None
            rows = Strided(factors[1 - longer[0]])
        return rows

    def converted(self, value: Value, kind: Type) -> Value:
        match kind, value:
            case DType(), _:
                return self.to_number(value, kind)
            case VectorType(dtype, lanes), Vector() if (value.value.dtype, value.lanes) == (
                dtype,
                lanes,
            ):
                return value
            case PointerType(target), Cursor() | Fork():
                return value if target == target_of(value) else self.retyped(value, target)
            case PointerType(target), Fresh():
                return value if target is None else self._on_heap(value, target)
            case PointerType(), _ if value in (None, whole(0)):
                return None
        raise self.refusal("this conversion")

    def _on_heap(self, memory: Fresh, target: Type) -> Cursor:
        if memory.mark != self.mark()[0] or memory in self._statics:
            raise self.refusal("memory that gets its type later than it is allocated")
        self._statics[memory] = whole(0)
        rows: Strided | None = memory.size
        inner = target
        while isinstance(inner, RowType) and rows is not None:
            row = self.as_affine(inner.length)
            if row is not None and row.is_constant:
                rows = _over(rows, row.constant)
            else:
                rows = self._rows_in(rows, row) if row else None
            inner = inner.target
        unit = self.size_of(inner).constant if rows else None
        rows = _over(rows, unit) if rows and unit else None
        if rows is None:
            raise self.refusal("an allocation that is not plainly a number of elements")
        whole_array = self.allocated("heap", RowType(target, rows), memory.key, memory.alignment)
        buffer = whole_array.buffer
        buffer.held = Holder("held", i64, None, self.concurrent_level, len(self.levels))
        self.known[buffer.held] = Whole(ONE, i64)
        self.routine.allocates = True
        if memory.is_zeroed:
            self.fill_with_zeros(buffer)
        return replace(whole_array, target=target)

    def put(self, place: Pointing, value: Value, node: Node | None = None) -> None:
        value = self.converted(value, target_of(place))
        self.store(place, value if isinstance(value, Vector) else self.data(value), node)

    def assign(self, holder: Holder, value: Value, node: Node | None = None) -> None:
        if holder.home is not None:
            return self.put(holder.home, value, node)
        value = self.converted(value, holder.type)
        value = self.as_whole(value) or value
        if holder in self.fixed or isinstance(value, Expr):
            raise self.untracked(holder)
        if isinstance(value, Fresh):
            raise self.refusal("memory that gets its type later than it is allocated")
        if (
            isinstance(holder.type, PointerType)
            and holder.type.is_restricted
            and not self.is_original
            and isinstance(value, Cursor | Fork)
        ):
            self.restricted.setdefault(holder, len(self.visits))
            value = each_cursor(value, lambda each: replace(each, bases=each.bases | {holder}))
        if holder.level < self.concurrent_level:
            self.note_shared_store(holder, node)
        if isinstance(value, Cursor | Fork):
            is_rows = isinstance(target_of(value), RowType)
            value = self.settled(value if is_rows else self.retyped(value, target_of(value)))
        self.known[holder] = value
        return None

    def note_shared_store(self, holder: Holder, node: Node | None) -> None:
        """Threads share a variable that is not in memory here."""
        if holder.ghost is None:
            name = next(
                n for k in count() if (n := f"{holder.name}#g{k}") not in self.routine.arrays
            )
            self.routine.arrays[name] = Array(name, i64, (None,) * holder.depth, "local")
            self.routine.ghosts.add(name)
            holder.ghost = Buffer(name, i64, None, 0, prefix=self.iterators[: holder.depth])
        self.store(self.start_of(holder.ghost, i64), Const(0, i64), node)


def _over(value: Strided, unit: int) -> Strided | None:
    """Rounded down, if it is a multiple of `unit` but for its linear part."""
    if unit < 1 or any((by // unit) * unit != by for _, by in value.products):
        return None
    return Strided(value.linear // unit, tuple((f, by // unit) for f, by in value.products))


def gathered(lanes: list[Expr]) -> Vector:
    value = lanes[-1]
    for at in reversed(range(len(lanes) - 1)):
        if lanes[at] != value:
            value = Select(Holds(var(LANE) <= affine(at)), lanes[at], value)
    return Vector(value, len(lanes))
