"""Array expressions: broadcasting, and the loops that compute one into a local array."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.code_builder import OptionalStore
from loopwright.frontend.python.packing import selected
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    compact,
    convert,
    either,
    select,
    wrapped,
)
from loopwright.frontend.python.sizes import is_unwieldy, names_in
from loopwright.frontend.python.values import (
    NONE,
    Either,
    Function,
    Masked,
    Maybe,
    Number,
    Scalar,
    Shape,
    Slice,
    Tensor,
    Value,
    arms,
    arrays_in,
    as_number,
    axes,
    axis,
    describe,
    expressions,
    joined_kind,
    leaves,
)
from loopwright.ir.affine import FALSE, TRUE, Affine, Condition, affine, any_of, choose
from loopwright.ir.code import Item, arrays_written
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Holds,
    Select,
    cast,
    logical_and,
    logical_not,
    rewrite,
    walk,
)
from loopwright.ir.types import DType, bool_, i64

ONE = affine(1)
_MISMATCH = "the shapes in {} do not match"
_LARGEST_MIXED = 100
_MOST_REPEATED_ARMS = 6
_CHEAP = frozenset(
    ("add", "sub", "mul", "neg", "square", "complex.real", "complex.imag", "complex.conj")
)


def equate(
    b: Builder, first: Affine, second: Affine, error: type[Exception] = ValueError
) -> Affine:
    """The one length that two dimensions must both have."""
    if not b.assume(first.equals(second)):
        b.require(_same(first, second), error, _MISMATCH)
    return second if second.is_linear and not first.is_linear else first


def _met(b: Builder, first: Affine, second: Affine) -> Affine:
    """The length of two dimensions that are broadcast, neither of which is known to be 1."""
    if not (b.is_dynamic(first) or b.is_dynamic(second)) or b.assume(first.equals(second)):
        return equate(b, first, second)
    ones = [FALSE if b.assume(~n.equals(1)) else n.equals(1) for n in (first, second)]
    b.require(_same(first, second) | any_of(ones), ValueError, _MISMATCH)
    return second if ones[1] == FALSE else choose(ones[0], second, first)


def _same(first: Affine, second: Affine) -> Condition:
    return first.equals(second) | ((first <= 0) & (second <= 0))


def _is_undecided(b: Builder, own: Affine, length: Affine) -> bool:
    """Whether only the data can tell if a dimension is broadcast to `length`."""
    dynamic = b.is_dynamic(own) or b.is_dynamic(length)
    return dynamic and not b.assume(own.equals(length)) and not b.assume(~own.equals(1))


def _stretches(b: Builder, length: Affine, other: Affine) -> bool:
    """Whether a dimension of `length` is broadcast to meet `other`."""
    if b.holds(length.equals(other)):
        return False
    if b.holds(length.equals(1)):
        return True
    if b.assumptions.foresee(length.equals(other), b.scope) is False:
        return b.assume(length.equals(1))
    if b.assumptions.example is None and not length.is_linear and b.holds(length <= 1):
        # A slice such as `0:1` has one element, unless it is clamped.
        b.require(length.equals(1) | (other <= 0), ValueError, _MISMATCH)
        return True
    return False


def broadcast(b: Builder, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`tensors`, all with one shape."""
    rank = max(tensor.ndim for tensor in tensors)
    shape: list[Affine] = []
    stretched: list[set[int]] = [set(range(rank - tensor.ndim)) for tensor in tensors]
    for dimension in range(rank):
        length: Affine | None = None
        earlier: list[set[int]] = []
        for tensor, marks in zip(tensors, stretched, strict=True):
            if dimension in marks:
                continue
            own = tensor.shape[dimension - rank]
            if length is not None and _stretches(b, own, length):
                marks.add(dimension)
            elif length is None or _stretches(b, length, own):
                for other in earlier:
                    other.add(dimension)
                length, earlier = own, [marks]
            else:
                length = _met(b, length, own)
                earlier.append(marks)
        assert length is not None
        shape.append(length)
    pairs = zip(tensors, stretched, strict=True)
    return [_stretched(b, tensor, tuple(shape), marks) for tensor, marks in pairs]


def broadcast_to(b: Builder, tensor: Tensor, shape: Shape) -> Tensor:
    while tensor.ndim > len(shape):
        equate(b, tensor.shape[0], ONE)
        tensor = tensor.mapped(tensor.shape[1:], (affine(0), *axes(tensor.ndim - 1)))
    marks = set(range(len(shape) - tensor.ndim))
    for dimension, own in enumerate(tensor.shape, len(marks)):
        if _stretches(b, own, shape[dimension]):
            marks.add(dimension)
        elif _is_undecided(b, own, shape[dimension]):
            b.require(_same(own, shape[dimension]) | own.equals(1), ValueError, _MISMATCH)
        else:
            equate(b, shape[dimension], own)
    return _stretched(b, tensor, shape, marks)


def _stretched(b: Builder, tensor: Tensor, shape: Shape, marks: set[int]) -> Tensor:
    if any(b.assumptions.normal(shape[mark]) != ONE for mark in marks):
        tensor = for_many_uses(b, tensor)

    def index(k: int, own: Affine) -> Affine:
        once = TRUE if k in marks else own.equals(1) if _is_undecided(b, own, shape[k]) else FALSE
        return choose(once, affine(0), axis(k))

    lengths = enumerate(tensor.shape, len(shape) - tensor.ndim)
    stretched = tensor.mapped(shape, [index(*each) for each in lengths])
    return Tensor(shape, stretched.element, layout=stretched.layout)


def for_many_uses(b: Builder, tensor: Tensor) -> Tensor:
    return materialise(b, tensor) if _is_costly(tensor) else tensor


def _is_costly(tensor: Tensor) -> bool:
    """Whether it is better to store `tensor` than to compute an element at each of many uses."""
    calls = [part for part in walk(tensor.element) if isinstance(part, Call)]
    if not tensor.ndim:
        return any(part.op not in (*_CHEAP, "div") for part in calls)
    varying = [part for part in calls if axes_in(part)]
    return len(varying) > 1 or any(part.op not in _CHEAP for part in varying)


def axes_in(expr: Expr) -> list[int]:
    """The dimensions along which an element varies."""
    names = {name for part in walk(expr) for name in names_in(part)}
    return sorted(int(name[1:]) for name in names if name.startswith("@"))


def elementwise(b: Builder, function: Callable[..., Number], *operands: Value) -> Value:
    """`function` of numbers, applied to numbers and to the elements of arrays."""
    values = [as_tensor(b, each) if isinstance(each, tuple) else each for each in operands]
    if masks := [value.mask for value in values if isinstance(value, Masked)]:
        if any(isinstance(value, Tensor) for value in values) or not same_mask(*masks):
            arrays = (selected(b, each) if isinstance(each, Masked) else each for each in values)
            return elementwise(b, function, *arrays)
        plain = (value.values if isinstance(value, Masked) else value for value in values)
        return Masked(as_tensor(b, elementwise(b, function, *plain)), masks[0])
    tensors = [value for value in values if isinstance(value, Tensor)]
    if not tensors:
        return manageable(b, function(*map(as_number, values)))
    tensors = broadcast(b, tensors)
    elements = iter(tensors)
    numbers = [
        Scalar(next(elements).element, boxed=True)
        if isinstance(value, Tensor)
        else _hoisted(b, value)
        for value in values
    ]
    return Tensor(tensors[0].shape, one_type(b, function(*numbers))).like(*tensors)


def arithmetic(b: Builder, function: Callable[..., Number], *operands: Value) -> Value:
    """`elementwise` for an operator or a ufunc, which gives Python's integers its own type."""
    result = elementwise(b, function, *operands)
    if (dtype := type_of(result)) is not None:
        for operand in operands:
            b.require_fit(operand, dtype)
    return result


def type_of(value: Value) -> DType | None:
    """The type of a number or of an array's elements, if it has just one."""
    value = value.values if isinstance(value, Masked) else value
    return value.dtype if isinstance(value, Scalar | Tensor) else None


def manageable(b: Builder, number: Number) -> Number:
    """`number`, computed now if it is large and each of several types would repeat it."""
    parts = (part for expr in expressions(number) for part in walk(expr))
    large = isinstance(number, Either) and any(islice(parts, _LARGEST_MIXED, None))
    return settle_number(b, compact(number)) if large else number


def bounded(b: Builder, value: Value) -> Value:
    """`value`, computed now if it is large.

    A function may use its operand several times, as `np.diff` does, so an expression that was
    never stored would grow exponentially with the number of calls.
    """
    match value:
        case Tensor(view=False, origin=None) if is_unwieldy(value.element):
            return materialise(b, value)
        case Scalar() | Masked() if any(map(is_unwieldy, expressions(value))):
            return settle(b, value)
        case tuple():
            return type(value)(bounded(b, part) for part in value)
    return value


def same_mask(first: Tensor, *others: Tensor) -> bool:
    return all((other.ndim, other.element) == (first.ndim, first.element) for other in others)


def _hoisted(b: Builder, value: Value) -> Number:
    number = as_number(value)
    costly = isinstance(number, Scalar) and _is_costly(Tensor((), number.expr))
    return settle_number(b, number) if costly else number


def one_type(b: Builder, number: Number) -> Expr:
    """`number` as the element of an array, whose type cannot depend on the data."""
    while isinstance(number, Either):
        if len(dtypes := {case.dtype for case in leaves(number)}) == 1:
            return convert(number, *dtypes)
        test = number.test
        if isinstance(test, Holds) and b.assume(test.condition):
            number = number.then
        elif isinstance(test, Holds) and b.assume(~test.condition):
            number = number.otherwise
        else:
            listed = " or ".join(sorted(map(str, dtypes)))
            raise SourceError(
                f"the element type of {b.subject} may be {listed}, because the type of a variable "
                "changes as the kernel runs; give the variable one type, as in `x = lw.f64(0)`"
            )
    return convert(number, number.dtype)


def as_tensor(b: Builder, value: Value, dtype: DType | None = None) -> Tensor:
    """What `np.asarray` gives. A number has no dimensions."""
    match value:
        case Tensor() if dtype in (None, value.dtype):
            return value
        case Tensor(shape, element) if dtype:
            return Tensor(shape, wrapped(Scalar(element), dtype)).like(value)
        case Scalar() | Either():
            element = convert(value, dtype) if dtype else one_type(b, value)
            b.require_fit(value, element.dtype)
            return Tensor((), element)
        case Masked():
            return as_tensor(b, selected(b, value), dtype)
        case (_, *_):
            return stacked(b, [as_tensor(b, part, dtype) for part in value], 0)
    raise SourceError(f"an array is needed here, not {describe(value)}")


def as_value(tensor: Tensor) -> Value:
    return tensor if tensor.ndim else Scalar(tensor.element)


def stacked(b: Builder, parts: Sequence[Tensor], along: int) -> Tensor:
    """`parts` along a new dimension."""
    shape = common_shape(b, parts)
    dtype = common_type([Scalar(part.element) for part in parts])
    whole = b.allocate("stack", dtype, (*shape[:along], affine(len(parts)), *shape[along:]))
    inner = axes(len(shape))
    for number, part in enumerate(parts):
        layer = whole.mapped(shape, (*inner[:along], affine(number), *inner[along:]))
        fill(b, layer, as_tensor(b, part, dtype))
    return whole


def common_shape(b: Builder, tensors: Sequence[Tensor]) -> Shape:
    shape = tensors[0].shape
    for tensor in tensors[1:]:
        if tensor.ndim != len(shape):
            raise SourceError(f"the arrays in {b.subject} differ in their number of dimensions")
        shape = tuple(equate(b, *pair) for pair in zip(shape, tensor.shape, strict=True))
    return shape


def fill(b: Builder, target: Tensor, value: Tensor, *, numbered: bool = False) -> None:
    """Loops that copy `value` to `target`, in row-major order."""
    with b.nest(target.shape, next(arms(target.element)).array) as at:
        b.assign(target.at(at), value.at(at), numbered=numbered)


def materialise(
    b: Builder, tensor: Tensor, suggestion: str = "temporary", *, numbered: bool = False
) -> Tensor:
    """A new local array with the elements that `tensor` has now."""
    if not tensor.ndim:
        return Tensor((), b.remember(tensor.element))
    copy = b.allocate(suggestion, tensor.dtype, tensor.shape)
    fill(b, copy, tensor, numbered=numbered)
    return replace(copy, layout=tensor.layout)


def in_memory(b: Builder, tensor: Tensor) -> Tensor:
    """`tensor` as a view, which later stores through its name must reach."""
    if tensor.origin is not None:
        # The next pass stores it where it is named, and the code of this one is dropped.
        b.findings.note("stored", tensor.origin)
        return b.allocate("temporary", tensor.dtype, tensor.shape)
    return tensor if tensor.view else materialise(b, tensor)


def settle(b: Builder, value: Value) -> Value:
    """`value`, computed now, so that later stores affect it only as they would in Python."""
    match value:
        case Scalar() | Either():
            return settle_number(b, value)
        case Tensor():
            return in_memory(b, value)
        case Masked(values, mask):
            return Masked(materialise(b, values), materialise(b, mask))
        case Slice(start, stop, step):
            return Slice(settle(b, start), settle(b, stop), settle(b, step))
        case Function(call, receiver):
            return Function(call, tuple(settle(b, part) for part in receiver))
        case tuple():
            return type(value)(settle(b, part) for part in value)
    return value


def settle_number(b: Builder, number: Number) -> Number:
    if isinstance(number, Scalar):
        copies = tuple(map(b.remember, number.copies))
        return replace(number, expr=b.remember(number.expr), copies=copies)
    test = b.remember(number.test)
    cases = []
    for outcome, case in ((True, number.then), (False, number.otherwise)):
        with b.collect(b.under(test, outcome)) as code:
            cases.append((settle_number(b, case), code))
    b.branch(test, cases[0][1], cases[1][1])
    return Either(test, cases[0][0], cases[1][0])


def set_on_every_path(b: Builder, value: Value, arm: list[Item]) -> Value:
    """The value of the `arm` of a branch to come, in cells that are cleared before the branch.

    Dataflow cannot tell that it is only read where the arm ran. So it would seem to come from an
    earlier iteration, and no loop round it could have threads.
    """
    # Scripts for an `lw.kernel` rely on its statements.
    if b.assumptions.example is None or not isinstance(value, Scalar | Either):
        return value
    written = arrays_written(arm)

    def held(expr: Expr, path: Expr) -> Expr:
        if all(b.arrays[name].shape for name in written & arrays_in(expr)):
            return expr
        cell, zero = b.cell("arm", expr.dtype), Const(0, expr.dtype)
        with b.aside():
            b.emit(OptionalStore(cell, zero, b.place, numbered=False))
            with b.collect() as store:
                b.emit(OptionalStore(cell, select(path, expr, zero), b.place, numbered=False))
        arm.extend(store)
        return replace(cell, known=b.sizes.known(expr))

    def cases(number: Number, path: Expr) -> Number:
        if isinstance(number, Either):
            then = cases(number.then, logical_and(path, number.test))
            otherwise = cases(number.otherwise, logical_and(path, logical_not(number.test)))
            return Either(held(number.test, path), then, otherwise)
        copies = tuple(held(each, path) for each in number.copies)
        return replace(number, expr=held(number.expr, path), copies=copies)

    return cases(value, Const(True, bool_))


def pick(b: Builder, test: Expr, then: Value, otherwise: Value) -> Value:
    """`then if test else otherwise`. If the two are views, `test` must keep its value."""
    if NONE in (then, otherwise) or isinstance(then, Maybe) != isinstance(otherwise, Maybe):
        given = (each[1] if isinstance(each, Maybe) else each for each in (then, otherwise))
        if number := next((each for each in given if isinstance(each, Scalar | Either)), None):
            then, otherwise = (Maybe.of(each, next(leaves(number))) for each in (then, otherwise))
    match then, otherwise:
        case tuple(), tuple() if len(then) == len(otherwise) and (
            isinstance(then, Maybe) == isinstance(otherwise, Maybe)
        ):
            kind = joined_kind(type(then), type(otherwise))
            return kind(map(partial(pick, b, test), then, otherwise))
        case _ if then == otherwise:
            return then
        case Scalar() | Either(), Scalar() | Either():
            return either(test, as_number(then), as_number(otherwise))
        case Tensor(), Tensor() if (then.dtype, then.ndim) == (otherwise.dtype, otherwise.ndim):
            return _picked_array(b, test, then, otherwise)
    raise SourceError(f"it is {describe(then)} on one path and {describe(otherwise)} on another")


def _picked_array(b: Builder, test: Expr, then: Tensor, otherwise: Tensor) -> Tensor:
    shape, elements = list[Affine](), (then.element, otherwise.element)
    for pair in zip(then.shape, otherwise.shape, strict=True):
        if (length := _common_length(b, test, *pair)) is None:
            test = Holds(path := _as_condition(b, test))
            length = b.sizes.shortened(choose(path, *pair))
            if b.sizes.is_data(path):
                elements = _checked(b, then.element), _checked(b, otherwise.element)
        shape.append(length)
    element, view = select(test, *elements), then.view and otherwise.view
    element = each_arm_once(b, element) if view else element
    return Tensor(tuple(shape), element, view, None, then.layout)


def each_arm_once(b: Builder, view: Expr) -> Expr:
    """Arrays that are exchanged again and again double the arms each time; a number tells which."""
    distinct = [*dict.fromkeys(every := _choices(view))]
    if len(every) <= len(distinct) + _MOST_REPEATED_ARMS:
        return view

    def numbered(part: Expr) -> Expr:
        if isinstance(part, Select):
            return Select(part.condition, numbered(part.then), numbered(part.otherwise))
        return Const(distinct.index(part), i64)

    which = b.cell("which", i64)
    b.assign(which, numbered(view))
    chosen: Expr = distinct[-1]
    for number, arm in reversed([*enumerate(distinct[:-1])]):
        chosen = Select(call("eq", which, Const(number, i64)), arm, chosen)
    return chosen


def _choices(view: Expr) -> list[Expr]:
    return _choices(view.then) + _choices(view.otherwise) if isinstance(view, Select) else [view]


def _common_length(b: Builder, test: Expr, then: Affine, otherwise: Affine) -> Affine | None:
    # One from data has its value only on its own path.
    steady = [length for length in (then, otherwise) if not b.sizes.is_data(length)]
    if then == otherwise or (steady and b.assume(then.equals(otherwise))):
        return (*steady, then)[0]
    if isinstance(test, Holds) or b.assumptions.example is not None or len(steady) < 2:
        return None
    return equate(b, then, otherwise)


def _as_condition(b: Builder, test: Expr) -> Condition:
    """One that lengths can mention."""
    if isinstance(test, Holds):
        return test.condition
    return b.let("taken", cast(test, i64), affine(0), affine(1)) >= 1


def _checked(b: Builder, element: Expr) -> Expr:
    """A subscript with no check must be in bounds whatever the data, and so on the other path."""
    return rewrite(element, lambda e: within_bounds(b, e) if isinstance(e, Access) else e)


def within_bounds(b: Builder, cell: Access) -> Access:
    """With a check that it lies in its array."""
    if not cell.indices:
        return cell
    return replace(cell, check=cell.check & b.arrays[cell.array].contains(cell.indices))
