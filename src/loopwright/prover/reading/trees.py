"""What a syntax tree of C tells without being run."""

from __future__ import annotations

from collections.abc import Iterator

from pycparser import c_ast

from loopwright.frontend.c.syntax import Node

STEPS = {"++": "+", "p++": "+", "--": "-", "p--": "-"}
_OPAQUE = c_ast.Break, c_ast.Continue, c_ast.Goto, c_ast.Label, c_ast.Return, c_ast.Pragma


def parts_of(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (part := waiting.pop())
        waiting += part


def calls_in(node: Node) -> Iterator[Node]:
    return (part for part in parts_of(node) if isinstance(part, c_ast.FuncCall))


def changed_names(node: Node) -> Iterator[str]:
    """The variables that it may assign by name."""
    for part in parts_of(node):
        match part:
            case c_ast.Assignment(lvalue=c_ast.ID(name=name)):
                yield name
            case c_ast.UnaryOp(op="++" | "--" | "p++" | "p--" | "&", expr=c_ast.ID(name=name)):
                yield name


class ChangedNames(dict[Node, frozenset[str]]):
    """`changed_names`, remembered. The keys are nodes, since a freed one's `id` is used again."""

    def __missing__(self, node: Node) -> frozenset[str]:
        is_nest = isinstance(node, c_ast.Compound | c_ast.For | c_ast.If | c_ast.While)
        parts = [self[part] for part in node] if is_nest else [frozenset(changed_names(node))]
        return self.setdefault(node, frozenset().union(*parts))


def stands_in(nodes: list[Node]) -> bool:
    """Whether they are `T t = s; ...; s = t;`, and the rest neither names `s` nor jumps."""
    match nodes:
        case [
            c_ast.Decl(name=copy, init=c_ast.ID(name=source), storage=[], quals=[]),
            *between,
            c_ast.Assignment(op="=", lvalue=c_ast.ID(name=target), rvalue=c_ast.ID(name=stored)),
        ] if (target, stored) == (source, copy):
            parts = (part for each in between for part in parts_of(each))
            return not any(
                isinstance(e, _OPAQUE) or getattr(e, "name", "") == source for e in parts
            )
    return False


def is_same_and_pure(one: Node, other: Node) -> bool:
    if type(one) is not type(other):
        return False
    match one:
        case c_ast.ID():
            return bool(one.name == other.name)
        case c_ast.Constant():
            return bool(one.value == other.value)
        case c_ast.BinaryOp() | c_ast.UnaryOp() | c_ast.TernaryOp():
            op = getattr(one, "op", None)
            is_plain = op == getattr(other, "op", None) and op not in STEPS
            return is_plain and all(map(is_same_and_pure, one, other))
    return False
