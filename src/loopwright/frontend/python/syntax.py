"""What can be told from a syntax tree alone, and its jumps rewritten as branches."""

import ast
from collections import Counter
from collections.abc import Iterator
from copy import copy
from functools import lru_cache

from loopwright.ir.errors import SourceError

RESULT = "$result"
_SKIPPED = "$skipped"
_LIST_CHANGES = frozenset(("append", "extend", "insert", "pop", "reverse", "clear"))
_HEAP_CHANGES = frozenset(("heappush", "heappop", "heapreplace", "heappushpop", "heapify"))

_CONSTRUCTS: dict[type[ast.AST], str] = {
    ast.Try: "`try`",
    ast.With: "`with`",
    ast.Match: "`match`",
    ast.Delete: "`del`",
    ast.Global: "`global`",
    ast.Nonlocal: "`nonlocal`",
    ast.Import: "`import` in a kernel",
    ast.ImportFrom: "`import` in a kernel",
    ast.ClassDef: "a class definition",
    ast.SetComp: "a set comprehension",
    ast.DictComp: "a dictionary comprehension",
    ast.GeneratorExp: "a generator expression",
    ast.Dict: "a dictionary",
    ast.Set: "a set",
    ast.NamedExpr: "an assignment expression (`:=`)",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield from`",
    ast.JoinedStr: "an f-string",
    ast.Starred: "unpacking with `*`",
}


def unsupported(node: ast.AST) -> SourceError:
    construct = _CONSTRUCTS.get(type(node)) or f"`{ast.unparse(node).splitlines()[0]}`"
    return SourceError(f"{construct} is not supported")


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """Everything under `roots`, apart from the insides of nested functions."""
    waiting = [*reversed(roots)]
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            waiting += reversed([*ast.iter_child_nodes(node)])


def parameter_names(tree: ast.FunctionDef | ast.Lambda) -> list[str]:
    given = tree.args
    listed = *given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs
    return [each.arg for each in listed if each is not None]


def assigned_names(*roots: ast.AST) -> Counter[str]:
    """How often each variable is assigned under `roots`."""
    found: Counter[str] = Counter()
    for node in own_nodes(*roots):
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name):
                found[name] += 1
    return found


def updated_names(root: ast.AST) -> Counter[str]:
    """How many of those assignments are like `x += y`, which leaves an array the same array."""
    targets = (node.target for node in own_nodes(root) if isinstance(node, ast.AugAssign))
    return Counter(target.id for target in targets if isinstance(target, ast.Name))


def changed_list(node: ast.AST) -> str | None:
    """The variable that `node` changes, if that is a list."""
    match node:
        case ast.Subscript(ast.Name(name), _, ast.Store()):
            return name
        case ast.Call(ast.Attribute(ast.Name(name), method)) if method in _LIST_CHANGES:
            return name
        case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [ast.Name(name), *_]):
            return name if called in _HEAP_CHANGES else None
    return None


def summed_names(loop: ast.For) -> set[str]:
    """The variables that `loop` only ever updates, as by `s += x` or `s = max(s, x)`."""
    updates = updated_names(loop)
    for node in own_nodes(loop):
        match node:
            case ast.Assign([ast.Name(name)], value) if name in _names(value):
                updates[name] += 1
    return set(updates) - set(assigned_names(loop) - updates)


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in own_nodes(node) if isinstance(part, ast.Name)}


def is_literal(node: ast.expr) -> bool:
    """Whether CPython's compiler computes it."""
    while isinstance(node, ast.BinOp | ast.UnaryOp):
        if isinstance(node, ast.BinOp) and not is_literal(node.right):
            return False
        node = node.left if isinstance(node, ast.BinOp) else node.operand
    return isinstance(node, ast.Constant)


def exchanges(loop: ast.For | ast.While) -> dict[str, list[str]]:
    """Variables that, if they are arrays, only trade values in `loop`, as in `a, b = b, a`.

    For each, the variables whose first value it has after 0, 1, ... iterations, until that repeats.
    """
    if any(isinstance(node, ast.Continue) for node in own_nodes(*loop.body)):
        return {}
    holds: dict[str, str] = {}
    sources: list[tuple[str, str]] = []
    for statement in loop.body:
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                pairs = [*zip(targets, values, strict=True)]
            case ast.Assign([target], value):
                pairs = [(target, value)]
            case _:
                continue
        copies = {
            t.id: v.id for t, v in pairs if isinstance(t, ast.Name) and isinstance(v, ast.Name)
        }
        holds |= {target: holds.get(value, value) for target, value in copies.items()}
        sources += copies.items()
    rebound = assigned_names(loop) - updated_names(loop) - Counter(name for name, _ in sources)
    cycles = {}
    for name in holds:
        cycle, involved = [name], {name}
        for _ in sources:
            involved |= {source for target, source in sources if target in involved}
        while cycle[-1] in holds and holds[cycle[-1]] not in cycle:
            cycle.append(holds[cycle[-1]])
        if holds.get(cycle[-1]) == name and rebound.keys().isdisjoint(involved):
            cycles[name] = cycle
    return cycles


def _contains(statement: ast.stmt, jump: type[ast.stmt]) -> bool:
    """Whether `statement` is such a jump, or a branch with one."""
    if isinstance(statement, ast.If):
        return any(_contains(inner, jump) for inner in statement.body + statement.orelse)
    return isinstance(statement, jump)


def _always_leaves(body: list[ast.stmt]) -> bool:
    return any(
        _always_leaves(each.body) and _always_leaves(each.orelse)
        if isinstance(each, ast.If)
        else isinstance(each, ast.Return | ast.Continue | ast.Raise)
        for each in body
    )


def _made(node: ast.stmt, original: ast.AST) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(node, original))


def _assignment(name: str, value: ast.expr, original: ast.AST) -> ast.stmt:
    return _made(ast.Assign([ast.Name(name, ast.Store())], value), original)


@lru_cache(256)
def function_body(function: ast.FunctionDef | ast.Lambda) -> tuple[list[ast.stmt], ast.expr]:
    """Statements with no `return` outside loops, and the expression that gives the result."""
    if isinstance(function, ast.Lambda):
        return [], function.body
    end = _made(ast.Return(ast.Constant(None)), function)
    body = _each_loop(_without(ast.Return, [*function.body, end]))
    exits = any(isinstance(node, ast.Return) for node in own_nodes(*body))
    if not exits and (result := _result_of(body[-1:])) is not None:
        return body[:-1], result
    last = function.body[-1]
    assigned = exits or RESULT in assigned_names(*body)
    return body, ast.copy_location(
        ast.Name(RESULT, ast.Load()) if assigned else ast.Constant(None), last
    )


def _result_of(body: list[ast.stmt]) -> ast.expr | None:
    """One expression for the result, if `body` does nothing but choose it."""
    match body:
        case [ast.Assign([ast.Name(name)], value)] if name == RESULT:
            return value
        case [ast.If(test, then, otherwise) as branch]:
            first, second = _result_of(then), _result_of(otherwise)
            if first and second:
                return ast.copy_location(ast.IfExp(test, first, second), branch)
    return None


def _each_loop(body: list[ast.stmt]) -> list[ast.stmt]:
    """`body` with no `continue` in its loops, unless it stands in the `else` of an inner one."""
    result = []
    for statement in body:
        match statement:
            case ast.For(body=inside, orelse=otherwise) | ast.While(body=inside, orelse=otherwise):
                statement = copy(statement)
                statement.body = _each_loop(_without(ast.Continue, inside))
                statement.orelse = _each_loop(otherwise)
            case ast.If(test, then, otherwise):
                statement = _made(ast.If(test, _each_loop(then), _each_loop(otherwise)), statement)
        result.append(statement)
    return result


def _without(
    jump: type[ast.Return | ast.Continue], body: list[ast.stmt], leave: tuple[ast.stmt, ...] = ()
) -> list[ast.stmt]:
    """`body` with `leave` for each `jump`, and its statements still in their order."""
    for number, statement in enumerate(body):
        before, rest = body[:number], body[number + 1 :]
        if isinstance(statement, ast.Raise):
            return [*before, statement]
        if not _contains(statement, jump):
            continue
        if isinstance(statement, ast.Return):
            before.append(_assignment(RESULT, statement.value or ast.Constant(None), statement))
        if not isinstance(statement, ast.If):
            return [*before, *leave]
        then, otherwise, inner = statement.body, statement.orelse, leave
        if _always_leaves(then):
            otherwise, rest = otherwise + rest, []
        elif len(otherwise) == 1 and isinstance(otherwise[0], jump):
            then, rest = then + rest, []
        else:
            # Both arms may go on, so a flag says whether the rest runs.
            flag = f"{_SKIPPED}_{statement.lineno}"
            before.append(_assignment(flag, ast.Constant(False), statement))
            inner = (*leave, _assignment(flag, ast.Constant(True), statement))
            later = ast.If(ast.Name(flag, ast.Load()), [], _without(jump, rest, leave))
            rest = [_made(later, statement)]
        arms = (_without(jump, arm, inner) for arm in (then, otherwise))
        return [*before, _made(ast.If(statement.test, *arms), statement), *rest]
    return body
