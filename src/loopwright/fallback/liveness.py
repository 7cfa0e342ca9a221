"""Which variables a statement may read, which it is sure to assign, and which are read after it."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from loopwright.frontend.python.syntax import own_nodes

Names: TypeAlias = frozenset[str]

_NOTHING: Names = frozenset()
_EAGER = ast.ListComp | ast.SetComp | ast.DictComp
_DEFERRED = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef | ast.GeneratorExp


def read_names(*roots: ast.AST | None) -> Names:
    """Those that are read or deleted anywhere under `roots`, in nested scopes too."""
    found: set[str] = set()
    waiting = [*filter(None, roots)]
    while waiting:
        match node := waiting.pop():
            case ast.Name(name, ast.Load() | ast.Del()):
                found.add(name)
            case ast.AugAssign(ast.Name(name), _, value):
                found.add(name)
                waiting.append(value)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = stored_names(*(each.target for each in node.generators))
                found |= read_names(*ast.iter_child_nodes(node)) - own
                waiting.append(node.generators[0].iter)
            case ast.Lambda(given, body):
                own = frozenset(each.arg for each in ast.walk(given) if isinstance(each, ast.arg))
                found |= read_names(body) - own
                waiting.append(given)
            case _:
                waiting += ast.iter_child_nodes(node)
    return frozenset(found)


def stored_names(*roots: ast.AST) -> Names:
    """Those that statements which can be compiled may assign, in their own scope."""
    found: set[str] = set()
    waiting = [*roots]
    while waiting:
        match node := waiting.pop():
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name):
                found.add(name)
            case ast.AnnAssign(value=None):
                pass
            case _ if not isinstance(node, _EAGER | _DEFERRED):
                waiting += ast.iter_child_nodes(node)
    return frozenset(found)


def captured_names(body: Sequence[ast.stmt]) -> Names:
    """Those that a closure may read or assign at any later time."""
    scopes = [n for each in body for n in ast.walk(each) if isinstance(n, _DEFERRED)]
    declared = (n for each in scopes for n in ast.walk(each) if isinstance(n, ast.Nonlocal))
    return read_names(*scopes).union(*(each.names for each in declared))


def blocks_of(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    if not isinstance(statement, _DEFERRED):
        for field in ("body", "orelse", "finalbody"):
            yield getattr(statement, field, [])
        for part in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            yield part.body


class NameUse(NamedTuple):
    # Those that may be read before they are assigned.
    exposed: Names
    # Those that have been assigned, if it runs to its end.
    assigned: Names


def effect_of(body: Sequence[ast.stmt]) -> NameUse:
    exposed = assigned = _NOTHING
    for statement in body:
        own = _effect(statement)
        exposed |= own.exposed - assigned
        assigned |= own.assigned
    return NameUse(exposed, assigned)


def _effect(statement: ast.stmt) -> NameUse:
    match statement:
        case ast.If(test, then, otherwise):
            first, second = effect_of(then), effect_of(otherwise)
            exposed = read_names(test) | first.exposed | second.exposed
            return NameUse(exposed, first.assigned & second.assigned)
        case ast.For(target, items, body, otherwise):
            inside = effect_of(body).exposed - stored_names(target)
            exposed = read_names(items, target) | inside | effect_of(otherwise).exposed
            return NameUse(exposed, _NOTHING)
        case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.FunctionDef():
            return NameUse(read_names(statement), stored_names(statement))
    if not (blocks := [*filter(None, blocks_of(statement))]):
        return NameUse(read_names(statement), _NOTHING)
    exposed = read_names(*_heads(statement)).union(*(effect_of(each).exposed for each in blocks))
    return NameUse(exposed, _NOTHING)


def _heads(statement: ast.AST) -> Iterator[ast.AST]:
    """The parts of a compound statement that are not in its blocks."""
    for part in ast.iter_child_nodes(statement):
        if isinstance(part, ast.ExceptHandler | ast.match_case):
            yield from _heads(part)
        elif not isinstance(part, ast.stmt):
            yield part


class Liveness:
    """It may take a variable for live that is not. Those that are `shared` always are."""

    def __init__(self, body: Sequence[ast.stmt], shared: Names) -> None:
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self._block(body, _NOTHING, shared, {})

    def _block(
        self, body: Sequence[ast.stmt], live: Names, always: Names, jumps: dict[type, Names]
    ) -> None:
        """`always` has what is live where an exception may lead, and `jumps` where those do."""
        for statement in reversed(body):
            self.after[statement] = live = live | always
            effect, made = _effect(statement), {type(node) for node in own_nodes(statement)}
            elsewhere = always.union(*(jumps[kind] for kind in made & jumps.keys()))
            self._inside(statement, live, effect.exposed | elsewhere, always, jumps)
            self.before[statement] = live = effect.exposed | (live - effect.assigned) | elsewhere

    def _inside(
        self, statement: ast.stmt, live: Names, used: Names, always: Names, jumps: dict[type, Names]
    ) -> None:
        if isinstance(statement, ast.For | ast.While):
            again = live | used
            exits: dict[type, Names] = {ast.Break: live, ast.Continue: again}
            self._block(statement.body, again, always, exits)
            self._block(statement.orelse, live, always, jumps)
            return
        # Any statement of a `try` may be the last before any of its other blocks, or what follows.
        always = always if isinstance(statement, ast.If) else always | live | used
        for block in blocks_of(statement):
            self._block(block, live, always, jumps)
