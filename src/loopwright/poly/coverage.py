"""A second look at isl's loops: do they run exactly the points that they were made from?

They may not. Given a stride inside two levels of tiles, isl can drop every instance at odd sizes.
"""

from collections.abc import Iterator, Mapping

import islpy as isl

from loopwright.ir.affine import TRUE, Condition, var
from loopwright.poly.ast_values import ast_condition, ast_value, kind
from loopwright.poly.convert import Names, to_map, to_set


def runs_exactly(ast: isl.AstNode, points: Mapping[str, isl.Set], given: Condition) -> bool:
    """Whether the AST calls each tuple once at each of its `points`. Inside a `query`."""
    sizes = to_set(given, ()).params()
    left = {name: wanted.intersect_params(sizes) for name, wanted in points.items()}
    for call, names, where in _calls(ast, (), TRUE):
        name = call.op_get_arg(0).get_id().get_name()
        args = tuple(ast_value(call.op_get_arg(k), {}) for k in range(1, call.op_get_n_arg()))
        called = to_map(args, names).intersect_domain(to_set(where, names)).intersect_params(sizes)
        # Nearly always, the arguments hold every iterator.
        once = set(map(var, names)) <= set(args) or called.is_injective()
        if not (once and (run := called.range()).is_subset(left[name])):
            return False
        left[name] = left[name].subtract(run)
    return all(rest.is_empty() for rest in left.values())


def _calls(
    node: isl.AstNode, names: Names, where: Condition
) -> Iterator[tuple[isl.AstExpr, Names, Condition]]:
    """Each call, with the iterators around it and the values of them at which it runs."""
    match kind(node.get_type()):
        case "block":
            children = node.block_get_children()
            for at in range(len(children)):
                yield from _calls(children.get_at(at), names, where)
        case "mark":
            yield from _calls(node.mark_get_node(), names, where)
        case "if":
            test = ast_condition(node.if_get_cond(), {})
            yield from _calls(node.if_get_then_node(), names, where & test)
            if node.if_has_else_node():
                yield from _calls(node.if_get_else_node(), names, where & ~test)
        case "for":
            name = node.for_get_iterator().get_id().get_name()
            travelled = var(name) - ast_value(node.for_get_init(), {})
            step = node.for_get_inc().get_val().to_python()
            where &= (travelled >= 0) & (travelled % step).equals(0)
            where &= ast_condition(node.for_get_cond(), {})
            yield from _calls(node.for_get_body(), (*names, name), where)
        case _:
            yield node.user_get_expr(), names, where
