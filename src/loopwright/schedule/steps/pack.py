"""Steps that prepare a register tile: operands in the order of use, and loops of full length."""

from dataclasses import replace
from functools import partial

from loopwright.ir.affine import FALSE, TRUE, Condition, Constraint, affine, all_of, conjuncts, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.expr import (
    Access,
    Call,
    Expr,
    Select,
    names_in,
    operands,
    rewrite,
    substitute,
    walk,
    with_operands,
)
from loopwright.ir.printer import format_expr
from loopwright.ir.program import Array
from loopwright.ir.tree import Address, Leaf, loops_along, node_at, placed_leaves
from loopwright.ir.types import bool_
from loopwright.poly.arithmetic import (
    constant_bound,
    exists,
    implies,
    satisfiable,
    simplify,
)
from loopwright.poly.footprint import cell_names
from loopwright.poly.positions import by_position, iterators_at, occupied, position_names
from loopwright.poly.sharing import restricted
from loopwright.schedule.draft import Draft, replaced
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.storage import (
    added,
    bounding_box,
    declared,
    each_cell,
    outer_iterators,
    positions_of,
    sweep,
    with_leaves_changed,
    within,
)


@step
def pack(draft: Draft, node: str, operand: str, loops: tuple[str, ...]) -> Proposal:
    """Compute an operand before a node, into a local with one dimension for each of `loops`.

    The operand is any part of one statement, spelled as in the source; it may depend on no other
    loop inside the node. With no `loops` the local is a scalar, for the first statement with it.

    for i in range(n):                              for k, j in ...: B_pack[k, j] = 2 * B[j, k]
        for k in range(p):                    ->    for i, k, j in ...:
            for j in range(m):                          C[i, j] += A[i, k] * B_pack[k, j]
                C[i, j] += A[i, k] * (2 * B[j, k])
    """
    program = draft.program
    address, at, leaf, expr = _find(draft, node, operand, loops)
    statement, depth = program.statement[leaf.statement], len(address) - 1
    levels = _levels(draft, loops, at, depth)
    names, cells = position_names(len(leaf.positions)), cell_names(len(levels))
    as_cell = {names[level]: var(cell) for level, cell in zip(levels, cells, strict=True)}
    others = tuple(name for name in names[depth:] if name not in as_cell)
    value = by_position(replace(statement, value=expr), leaf).value
    if stray := names_in(value).intersection(others):
        name = loops_along(program.body, at)[names.index(min(stray))].name
        raise NotApplicable(f'{operand} varies with "{name}" too', statement.place)
    used = exists(others, occupied(program, [leaf], len(names))).substitute(as_cell)
    stem = next(
        (part.array for part in reversed(list(walk(expr))) if isinstance(part, Access)), "value"
    )
    local = Array(draft.fresh(f"{stem}_pack"), expr.dtype, (None,) * len(levels), "local")
    box = bounding_box(used, local, depth)
    local = replace(local, shape=tuple(side.extent for side in box))
    read = each_cell(
        local, within(box, positions_of(leaf))(tuple(leaf.positions[n] for n in levels))
    )
    changed = {at: replace(statement, value=_with_replaced(statement.value, expr, read))}
    result = declared(with_leaves_changed(program, changed), local)
    # The fill runs through the operand's memory in order, whatever the local's layout.
    order = sorted(
        range(len(levels)), key=lambda d: _distance(value, names[levels[d]]), reverse=True
    )
    shuffled = {cells[d]: var(cells[order.index(d)]) for d in range(len(levels))}
    fill = sweep(
        draft.fresh(f"{local.name}_in"),
        tuple(draft.fresh(f"{local.name}_in{d}") for d in order),
        outer_iterators(program, address),
        used.substitute(shuffled),
        each_cell(local, within(box, {})(tuple(shuffled[cell] for cell in cells))),
        substitute(substitute(value, as_cell), shuffled),
        statement.place,
        tuple(box[d].low for d in order),
    )
    nodes = fill.nest, node_at(result.body, address)
    return Proposal(replaced(added(result, [fill]), [(address, nodes)]), local.name)


def _find(
    draft: Draft, node: str, operand: str, loops: tuple[str, ...]
) -> tuple[Address, Address, Leaf, Expr]:
    """The node, and the one leaf in it and in `loops` with the operand, or else the first."""
    found = {
        (address, address + inside[1:], leaf, part): None
        for address, each in draft.nodes(node)
        for inside, leaf in placed_leaves((each,))
        if not draft.program.statement[leaf.statement].is_auxiliary
        for part in walk(draft.program.statement[leaf.statement].value)
        # The listing shows a subscript that may count from the end as just the subscript.
        if not (isinstance(part, Call) and part.op == "lw.from_end")
        if "".join(operand.split()) in _spellings(part)
    }
    if len(found) > 1 and loops:
        sites = [draft.counted(name) for name in loops]
        inside = (e for e in found if all(any(s.encloses(e[1]) for s in each) for each in sites))
        found = dict.fromkeys(inside) or found
    if len(found) != 1 and (loops or not found):
        raise NotApplicable(
            f'exactly one statement in "{node}" must read {operand}, not {len(found)}'
        )
    address, at, leaf, expr = next(iter(found))
    if any(isinstance(p, Access) and (p.lookups or p.check.names) for p in walk(expr)):
        raise NotApplicable(f"only the data can tell what {operand} reads")
    return address, at, leaf, expr


def _spellings(part: Expr) -> set[str]:
    """A minimum or a maximum may stand for the conditional that a script knows."""

    def conditional(expr: Expr, *, new_first: bool) -> Expr:
        if not (isinstance(expr, Call) and expr.op in ("min", "max")):
            return expr
        op = "lt" if (expr.op == "min") == new_first else "gt"
        return Select(Call(op, expr.args[:: -1 if new_first else 1], bool_), *expr.args[::-1])

    others = (rewrite(part, partial(conditional, new_first=first)) for first in (True, False))
    return {"".join(format_expr(each).split()) for each in (part, *others)}


def _levels(draft: Draft, loops: tuple[str, ...], leaf: Address, depth: int) -> list[int]:
    levels = [
        site.depth
        for name in loops
        for site in draft.counted(name)
        if site.encloses(leaf) and site.depth >= depth
    ]
    if len(set(levels)) != len(loops) or len(levels) != len(loops):
        raise NotApplicable("`loops` must be different loops inside the node, around the statement")
    return levels


def _with_replaced(expr: Expr, old: Expr, new: Expr) -> Expr:
    if expr == old:
        return new
    return with_operands(expr, tuple(_with_replaced(part, old, new) for part in operands(expr)))


def _distance(value: Expr, name: str) -> list[int]:
    """How far one step of `name` moves through the operand's largest array, for comparing."""
    accesses = [part for part in walk(value) if isinstance(part, Access)]
    indices = max((access.indices for access in accesses), key=len, default=())
    return [abs(index.coefficient(name)) for index in indices]


@step
def pad(draft: Draft, loop: str, loops: tuple[str, ...]) -> Proposal:
    """Let the short `loops` inside a loop run in full, so that partial tiles need no code of their
    own. The spare iterations must touch only locals, and write cells that nobody reads.

    Iterations of `loop` that cut the short loops off themselves, as beside a diagonal, are
    left as they are, in copies of it before and after.

    for k in range(p):                          for k in range(p):
        for j in range(min(8, m - j0)):    ->       for j in range(8):
            c[j] += a[k] * b[k, j]                      c[j] += a[k] * b[k, j]
    """
    program = draft.program
    site, *more = draft.counted(loop)
    if more or len(site.loop.leaves) != 1:
        raise NotApplicable(f'"{loop}" must have one copy and one statement', site.loop.place)
    ((at, leaf),) = placed_leaves(site.loop.body, site.address)
    names = position_names(len(leaf.positions))
    points = occupied(program, [leaf], len(names))
    levels = _levels(draft, loops, at, site.depth + 1)
    lanes = {names[level]: _range(names[level], points) for level in levels}
    head, even, tail = _by_evenness(points, names[site.depth :], lanes)
    whole = all_of((var(n) >= low) & (var(n) <= high) for n, (low, high) in lanes.items())
    spare = exists(tuple(lanes), points) & even & whole
    old = program.statement[leaf.statement]
    ragged = [where for where in (head, tail) if satisfiable(points & where)]
    before = restricted((site.loop,), head) if head in ragged else ()
    after = restricted((site.loop,), tail) if tail in ragged else ()
    program = replaced(
        program, [(site.address, (*before, *restricted((site.loop,), even), *after))]
    )
    main = (*at[: site.depth], at[site.depth] + len(before), *at[site.depth + 1 :])
    # An empty domain sets the padded part apart from the statement's other leaves.
    program = with_leaves_changed(program, {main: replace(old, domain=FALSE)})
    name = node_at(program.body, main).leaves[0].statement
    domain = simplify(spare).substitute(positions_of(leaf))
    if any(len(at.names.intersection(old.iterators)) > 1 for at in leaf.positions):
        # Where a position is a sum of iterators, only the old bounds may have told those apart.
        values = (each.substitute(positions_of(leaf)) for each in iterators_at(old, leaf))
        ties = (var(at).equals(value) for at, value in zip(old.iterators, values, strict=True))
        domain &= all_of(each for each in ties if not implies(domain, each))
    padded = replace(
        program.statement[name], domain=domain, needed=old.needed & old.domain & leaf.filter
    )
    program = replaced(program, [(main, (Leaf(name, leaf.positions),))])
    arrays = (
        replace(array, zeroed=True)
        if array.name in old.arrays and array.role == "local" and array.shape
        else array
        for array in program.arrays
    )
    statements = tuple((program.statement | {name: padded}).values())
    return Proposal(replace(program, arrays=tuple(arrays), statements=statements))


def _range(name: str, points: Condition) -> tuple[int, int]:
    high, low = constant_bound(var(name), points), constant_bound(-var(name), points)
    if high is None or low is None:
        raise NotApplicable("`loops` must have constant ranges; tile them first")
    return -low, high


def _by_evenness(
    points: Condition, inner: tuple[str, ...], lanes: dict[str, tuple[int, int]]
) -> tuple[Condition, Condition, Condition]:
    """The iterations of the loop at `inner[0]` before, among and after those that no bound
    on a lane reaches into."""
    name, started, unfinished = inner[0], TRUE, TRUE
    for part in conjuncts(points):
        if part.names.isdisjoint(lanes) or part.names.isdisjoint(set(inner) - lanes.keys()):
            continue
        plain = isinstance(part, Constraint) and part.op == ">=" and part.value.is_linear
        if not plain or not part.names.isdisjoint(set(inner[1:]) - lanes.keys()):
            raise NotApplicable("the short loops' bounds are too intricate to pad")
        assert isinstance(part, Constraint)
        worst = {n: affine(ends[part.value.coefficient(n) < 0]) for n, ends in lanes.items()}
        if part.value.coefficient(name) > 0:
            started &= part.substitute(worst)
        else:
            unfinished &= part.substitute(worst)
    return ~started, started & unfinished, started & ~unfinished
