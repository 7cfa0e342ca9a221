"""For each step, arguments that fit the shape of a program. Many of them are illegal."""

from collections.abc import Callable

from loopwright.fuzz.stage import Draw, NoFit, Picker, first, given
from loopwright.ir.affine import Mod
from loopwright.ir.expr import Access, walk
from loopwright.ir.printer import format_expr
from loopwright.ir.statement import Series
from loopwright.ir.tree import Address, Loop, loops, loops_along, nodes, placed_leaves


def _split(stage: Picker) -> Draw:
    if stage.dice.chance(25):
        return given(stage.loop(), nparts=stage.factor())
    return given(stage.loop(), stage.factor())


def _version(stage: Picker) -> Draw:
    sizes = [size.name for size in stage.program.sizes]
    factors = " * ".join(stage.pick(sizes) for _ in range(stage.dice.between(1, 2)))
    return given(f"{factors} {stage.pick(['<', '>='])} {stage.dice.between(2, 12)}")


def _reorder(stage: Picker) -> Draw:
    nest = stage.nest(2, 3)
    order = stage.dice.shuffled(nest)
    return given(*(nest[::-1] if order == nest else order))


def _fission(stage: Picker) -> Draw:
    address, parent = stage.pick([(at, loop) for at, loop in stage.loops if len(loop.body) > 1])
    outer = stage.pick(loops_along(stage.program.body, address))
    loop, after = stage.names(outer, stage.pick(parent.body[:-1]))
    return given(loop, after=after)


def _swap(stage: Picker) -> Draw:
    body = stage.pick([body for body in stage.families() if len(body) > 1])
    start = stage.dice.between(0, len(body) - 2)
    return given(*stage.names(*body[start : start + stage.dice.between(2, 3)][::-1]))


def _focus(stage: Picker) -> Draw:
    body = stage.pick([body for body in stage.families() if body])
    start = stage.dice.between(0, len(body) - 1)
    return given(*stage.names(body[start], stage.pick(body[start:])))


def _unfocus(stage: Picker) -> Draw:
    return first("focus", *_focus(stage).args) if stage.dice.chance(30) else given()


def _cache(stage: Picker) -> Draw:
    # A copy of what a concurrent loop writes is the one that can go wrong.
    inside = [node for _, loop in stage.loops if loop.concurrent for node in loop.body]
    if not inside and stage.dice.chance(40):
        return first("parallelize", stage.loop())
    if inside and stage.dice.chance(80):
        leaf = stage.pick((node := stage.pick(inside)).leaves)
        return given(stage.name(node), stage.program.statement[leaf.statement].target.array)
    return given(stage.name(node := stage.node()), stage.pick(stage.touched(node)))


def _cache_reduction(stage: Picker) -> Draw:
    updates = [
        (node, statement.target.array)
        for _, node in nodes(stage.program.body)
        for leaf in node.leaves
        if (statement := stage.program.statement[leaf.statement]).update
    ]
    node, array = stage.pick(updates)
    return given(stage.name(node), array)


def _dimension(stage: Picker, least_rank: int, beyond: int) -> tuple[str, int]:
    array = stage.local(lambda array: len(array.shape) >= least_rank)
    return array.name, stage.dice.between(0, len(array.shape) - 1 + beyond)


def _var_reorder(stage: Picker) -> Draw:
    array = stage.local(lambda array: len(array.shape) > 1)
    return given(array.name, stage.dice.shuffled(range(len(array.shape))))


def _var_skew(stage: Picker) -> Draw:
    array = stage.local(lambda array: len(array.shape) > 1)
    dim, by, *_ = stage.dice.shuffled(range(len(array.shape)))
    return given(array.name, dim, by, stage.dice.pick((1, 2, -1, -3)))


def _var_squeeze(stage: Picker) -> Draw:
    arrays = (array for array in stage.program.arrays if array.role == "local")
    fixed = [(a.name, d) for a in arrays for d, e in enumerate(a.extents) if e.is_constant]
    if not fixed:
        return first("var_unsqueeze", *_dimension(stage, 0, 1))
    return given(*stage.pick(fixed))


def _parallelize(stage: Picker) -> Draw:
    kind = stage.dice.pick((None, None, None, "static", "dynamic", "guided"))
    chunk = stage.factor() if kind and stage.dice.chance(50) else None
    loop = stage.loop(lambda loop: not loop.concurrent)
    least = stage.factor() if stage.dice.chance(15) else None
    return given(loop, schedule=kind, chunk=chunk, min_work=least)


def _parallelize_as(stage: Picker) -> Draw:
    tops = [node for node in stage.program.body if isinstance(node, Loop)]
    threaded = [top for top in tops if any(loop.threads for _, loop in loops((top,)))]
    if not threaded and len(tops) > 1:
        return first("parallelize", stage.name(stage.pick(tops)))
    reference = stage.pick(threaded)
    nest = stage.pick([top for top in tops if top not in threaded])
    shared = [name for name in stage.touched(nest) if name in stage.touched(reference)]
    return given(*stage.names(nest, reference), stage.pick(shared))


def _unroll(stage: Picker) -> Draw:
    return (
        given(stage.short_loop()) if stage.dice.chance(40) else given(stage.loop(), stage.factor())
    )


def _separate_tail(stage: Picker) -> Draw:
    def is_tile(loop: Loop) -> bool:
        return not all(at.is_linear for leaf in loop.leaves for at in leaf.positions)

    loop = stage.loop(is_tile)
    return given(loop) if stage.dice.chance(50) else given()


def _isolate(stage: Picker) -> Draw:
    address, loop = stage.pick([(at, loop) for at, loop in stage.loops if stage.is_short(at, loop)])
    node = stage.pick(loops_along(stage.program.body, address))
    return given(stage.name(node), [loop.name])


def _as_matmul(stage: Picker) -> Draw:
    def is_product(loop: Loop) -> bool:
        statement = stage.program.statement[loop.leaves[-1].statement]
        fits = statement.update is not None and len(statement.target.indices) > 1
        return fits and len(statement.iterators) >= 3 and len(loops((loop,))) >= 3

    if stage.fp != "fast":
        raise NoFit

    return given(stage.loop(is_product))


def _permute(stage: Picker) -> Draw:
    nest = stage.nest(1, 3)
    names = "xyz"[: len(nest)]
    return given(nest, f"lambda {', '.join(names)}: [{', '.join(stage.mapping(names))}]")


def _tile(stage: Picker) -> Draw:
    nest = stage.nest(1 + stage.dice.chance(85), 3)
    return given(nest, [stage.factor() for _ in nest])


def _skew(stage: Picker) -> Draw:
    outer, *_, inner = stage.nest(2, 3)
    return given(inner, outer, stage.dice.pick((1, -1, 2)))


def _cut(stage: Picker) -> Draw:
    address, loop = stage.pick(stage.loops)
    return given(stage.name(loop), _threshold(stage, address))


def _threshold(stage: Picker, address: Address) -> str:
    """An affine function of the sizes, and of the loops around a node."""
    known = [outer.variable for outer in loops_along(stage.program.body, address[:-1])]
    known += [size.name for size in stage.program.sizes if size.value is None]
    base = stage.pick(["2", *known, *(f"{name} // 2" for name in known[-1:])])
    return base + stage.dice.pick(("", "", " + 1", " - 1"))


def _specialize(stage: Picker) -> Draw:
    address, node = stage.pick([each for each in nodes(stage.program.body) if each[0][1:]])
    *_, outer = loops_along(stage.program.body, address[:-1])
    test = f"{outer.variable} {stage.pick(('==', '<', '>='))} {_threshold(stage, address[:-1])}"
    return given(stage.name(node), test)


def _labels(stage: Picker, loop: Loop) -> list[str]:
    return list({stage.program.statement[leaf.statement].label: None for leaf in loop.leaves})


def _distribute(stage: Picker) -> Draw:
    loop = stage.pick([loop for _, loop in stage.loops if len(_labels(stage, loop)) > 1])
    labels = _labels(stage, loop)
    labels = stage.dice.shuffled(labels) if stage.dice.chance(40) else labels
    middle = stage.dice.between(1, len(labels) - 1)
    return given(stage.name(loop), [labels[:middle], labels[middle:]])


def _wrap(stage: Picker) -> Draw:
    _, loop = stage.pick(stage.loops)
    level, size = stage.dice.between(0, 2), stage.factor()
    positions = {}
    for leaf in loop.leaves:
        statement = stage.program.statement[leaf.statement]
        names = statement.iterators or ("0",)
        positions[statement.label] = f"{names[min(level, len(names) - 1)]} // {size}"
    return given(stage.name(loop), list(positions.items()))


def _pack(stage: Picker) -> Draw:
    address, leaf = stage.pick([each for each in placed_leaves(stage.program.body) if each[0][1:]])
    parts = walk(stage.program.statement[leaf.statement].value)
    operand = stage.pick([p for p in parts if any(isinstance(a, Access) for a in walk(p))])
    around = loops_along(stage.program.body, address)
    inside = around[stage.dice.between(0, len(around) - 1) :]
    kept = stage.dice.shuffled(inside)[stage.dice.chance(25) :]
    return given(stage.name(inside[0]), format_expr(operand), [loop.name for loop in kept])


def _pad(stage: Picker) -> Draw:
    """Padding wants a tile that works on local copies."""
    program, tiles = stage.program, []
    for address, leaf in placed_leaves(program.body):
        is_tiled = address[3:] and any(isinstance(a, Mod) for a, _ in leaf.positions[-1].terms)
        if is_tiled and len((around := loops_along(program.body, address))[-2].leaves) == 1:
            tiles.append((program.statement[leaf.statement], around[-2], around[-1]))
    sources = [tile for tile in tiles if tile[0].series is Series.USER]
    if not sources:
        nest = stage.nest(2, 2)
        if len(stage.program.statements) > 1 or len(stage.loops) > 3:
            raise NoFit
        return first("tile", nest, [stage.dice.between(2, 3) for _ in nest])
    statement, outer, inner = stage.pick(sources)
    shared = sorted(name for name in statement.arrays if program.array[name].role != "local")
    if shared and stage.dice.chance(95):
        return first("cache", outer.name, shared[0])
    return given(outer.name, [inner.name])


def _expand(stage: Picker) -> Draw:
    array = stage.local()
    return given(array.name, stage.user_of(array))


def _compute_at(stage: Picker) -> Draw:
    def only_reads(loop: Loop) -> bool:
        targets = (stage.program.statement[leaf.statement].target.array for leaf in loop.leaves)
        return array.name in stage.touched(loop) and array.name not in targets

    array = stage.local(lambda array: bool(array.shape))
    return given(array.name, stage.loop(only_reads))


def _reschedule(stage: Picker) -> Draw:
    dice, statements = stage.dice, stage.program.statements
    if not statements:
        raise NoFit
    depth, fused = max(len(each.iterators) for each in statements) + 1, dice.chance(50)
    pieces = []
    for number, statement in enumerate(statements):
        rows = stage.mapping(statement.iterators) if dice.chance(50) else [*statement.iterators]
        rows += ["0"] * (depth - len(rows))
        rows = [*rows, str(number)] if fused else [str(number), *rows]
        pieces.append(f"{statement.name}[{', '.join(statement.iterators)}] -> [{', '.join(rows)}]")
    return given(f"{{ {'; '.join(pieces)} }}")


def _auto_inline(stage: Picker) -> Draw:
    stage.local()
    return given(stage.pick(("elementwise", "broadcast", "injective")))


# Each step's share of the draws, and its arguments. Steps that seldom fit have a larger share.
DRAWS: dict[str, tuple[int, Callable[[Picker], Draw]]] = {
    "split": (3, _split),
    "version": (1, _version),
    "focus": (2, _focus),
    "unfocus": (2, _unfocus),
    "reorder": (5, _reorder),
    "merge": (2, lambda stage: given(*stage.nest(2, 2))),
    "fission": (6, _fission),
    "fuse": (6, lambda stage: given(*stage.neighbours())),
    "swap": (5, _swap),
    "blend": (5, lambda stage: given(stage.short_loop())),
    "cache": (4, _cache),
    "cache_reduction": (3, _cache_reduction),
    "set_mem_type": (3, lambda stage: given(stage.local().name, stage.pick(("stack", "heap")))),
    "var_split": (3, lambda stage: given(*_dimension(stage, 1, 0), stage.factor())),
    "var_merge": (7, lambda stage: given(*_dimension(stage, 2, -1))),
    "var_reorder": (6, _var_reorder),
    "var_skew": (6, _var_skew),
    "var_unsqueeze": (2, lambda stage: given(*_dimension(stage, 0, 1))),
    "var_squeeze": (3, _var_squeeze),
    "inline": (4, lambda stage: given(stage.local().name)),
    "parallelize": (3, _parallelize),
    "parallelize_as": (13, _parallelize_as),
    "unroll": (2, _unroll),
    "vectorize": (2, lambda stage: given(stage.loop(lambda loop: not loop.concurrent))),
    "separate_tail": (7, _separate_tail),
    "isolate": (2, _isolate),
    "as_matmul": (60, _as_matmul),
    "permute": (3, _permute),
    "pluto_fuse": (3, lambda stage: given(*stage.neighbours())),
    "pluto_permute": (1, lambda stage: given(stage.loop())),
    "tile": (3, _tile),
    "skew": (2, _skew),
    "shift": (1, lambda stage: given(stage.loop(), stage.dice.pick((1, -1, 2, -3)))),
    "reverse": (2, lambda stage: given(stage.loop())),
    "cut": (2, _cut),
    "specialize": (2, _specialize),
    "distribute": (6, _distribute),
    "wrap": (2, _wrap),
    "pack": (2, _pack),
    "pad": (13, _pad),
    "expand": (3, _expand),
    "contract": (3, lambda stage: given(stage.local().name)),
    "prune": (2, lambda stage: given(stage.name(stage.node()))),
    "compute_at": (8, _compute_at),
    "reschedule": (2, _reschedule),
    "auto_inline": (2, _auto_inline),
}
