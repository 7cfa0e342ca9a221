"""Matrix products as calls of CBLAS."""

from loopwright.emit.context import Context
from loopwright.emit.expressions import Expressions
from loopwright.emit.text import Text, braced, branches, function_head, infix, prefix
from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.code import Gemm
from loopwright.ir.expr import Access, Const, substitute
from loopwright.ir.types import f32

_LARGEST_INT = 2**31 - 1
# The values of CBLAS's enumerations, which its standard fixes.
_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED = "101", "111", "112"


def emit_gemm(context: Context, gemm: Gemm, loops: list[str]) -> list[str]:
    """The call, with the lines of its defining `loops` for what BLAS cannot do.

    Its dimensions have 32 bits, and it does not multiply by an alpha of zero or term by term, which
    shows where NaN or infinity is involved.
    """
    row, term, column = gemm.axes
    dtype, alpha = gemm.target.dtype, gemm.alpha
    c_type, scale = context.dialect.type(dtype), Expressions(context, wraps=True).value(alpha)
    setup, tests = list[str](), list[str]()
    if not (isinstance(alpha, Const) and 0 < abs(alpha.value) < float("inf")):
        setup.append(f"const {c_type} {(named := context.names.fresh('scale'))} = {scale};")
        scale = Text(named)
        tests += [f"{scale} != 0", f"__builtin_isfinite({scale})"]
    extents = {each: context.indices.affine(each[1]) for each in gemm.axes}
    tests += [infix(each, "<=", Text(str(_LARGEST_INT))).code for each in extents.values()]
    layouts = (gemm.left, row, term), (gemm.right, term, column), (gemm.target, row, column)
    operands = []
    for (cell, *axes), transposed in zip(layouts, (*gemm.transposed, False), strict=True):
        matrix = _Matrix(context, cell, *(axes[::-1] if transposed else axes))
        setup += matrix.setup()
        tests += matrix.tests()
        operands.append(f"{matrix.address(affine(0), affine(0))}, {matrix.leap}")
    name = f"cblas_{'s' if dtype == f32 else 'd'}gemm"
    matrix_types = f"const {c_type} *, int"
    context.dialect.declare_blas(
        name,
        f"extern void {name}(unsigned, unsigned, unsigned, int, int, int, {c_type}, "
        f"{matrix_types}, {matrix_types}, {c_type}, {c_type} *, int);",
    )
    ways = [_TRANSPOSED if each else _AS_IT_IS for each in gemm.transposed]
    shape = [str(extents[each]) for each in (row, column, term)]
    arguments = [_ROW_MAJOR, *ways, *shape, str(scale), *operands[:2], "1", operands[2]]
    call = f"{function_head(name, arguments)};".splitlines()
    choice = branches("\n    && ".join(dict.fromkeys(tests)), call, loops)
    return braced("", [*setup, *(row for each in choice for row in each.splitlines())])


class _Matrix:
    """An operand as it is stored. `leap` is the variable that holds its leading dimension."""

    def __init__(self, context: Context, cell: Access, *axes: tuple[str, Affine]) -> None:
        self._context, self._cell = context, cell
        self._iterators = [iterator for iterator, _ in axes]
        self._height, self._width = (context.indices.affine(extent) for _, extent in axes)
        self.leap = context.names.fresh(f"{cell.array}_leap")

    def setup(self) -> list[str]:
        context, cell = self._context, self._cell
        gap, many = self._distance(affine(1), affine(0)), infix(self._height, ">", Text("1"))
        leap = f"{many} ? {gap} / {cell.dtype.bytes} : {self._width}"
        is_users = context.program.language == "c" and cell.array in context.program.array
        return [
            f"{context.index_type} {self.leap} = {leap};",
            *(self._verified() if is_users else ()),
        ]

    def address(self, row: Affine, column: Affine) -> Text:
        cell = substitute(self._cell, dict(zip(self._iterators, (row, column), strict=True)))
        return prefix("&", Expressions(self._context, wraps=True).value(cell))

    def tests(self) -> list[str]:
        return [infix(Text(self.leap), ">=", self._width).code, f"{self.leap} <= {_LARGEST_INT}"]

    def _distance(self, row: Affine, column: Affine) -> str:
        """In bytes, from the first cell."""
        here, first = self.address(row, column), self.address(affine(0), affine(0))
        integer = self._context.index_type
        return f"(({integer}){here} - ({integer}){first})"

    def _verified(self) -> list[str]:
        """C may keep a matrix behind a table of pointers, or in the members of structs."""
        context = self._context
        row, column = map(context.names.of, self._iterators)
        distance = self._distance(*map(var, self._iterators))
        even = f"({row} * {self.leap} + {column}) * {self._cell.dtype.bytes}"
        lines = [f"if ({distance} != {even}) {self.leap} = 0;"]
        for name, extent in ((column, self._width), (row, self._height)):
            test = infix(Text(name), "<", extent)
            lines = braced(f"for ({context.index_type} {name} = 0; {test}; {name}++)", lines)
        return lines
