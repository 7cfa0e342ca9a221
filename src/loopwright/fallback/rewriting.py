"""A function's body, with each nest offered to machine code before CPython runs it.

    for i in range(n):                  if n >= site.floor: out = site.cross(n, a, s)
        s += a[i]               ->      if out is None:
    print(s)                                for i in range(n): s += a[i]
                                        else: s = out[0]
                                        print(s)

The loops inside are treated alike, so a nest that is declined offers its parts.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy
from itertools import groupby
from textwrap import indent
from types import FunctionType

import numpy as np

from loopwright.fallback import worth
from loopwright.fallback.crossing import Crossing, FormulaCrossing
from loopwright.fallback.helpers import HelperCalls
from loopwright.fallback.liveness import Liveness, Names, captured_names, read_names, stored_names
from loopwright.fallback.outlining import EXIT, Outlined, outlined, placed
from loopwright.frontend.python import library
from loopwright.frontend.python.finders import MISSING
from loopwright.frontend.python.library.registry import FUNCTIONS, METHODS
from loopwright.frontend.python.obstacles import (
    CONTAINER_METHODS,
    body_of,
    is_foreign,
    obstacles,
    resolved,
)
from loopwright.frontend.python.source import Source
from loopwright.frontend.python.syntax import own_nodes
from loopwright.frontend.python.values import UNBOUND
from loopwright.specialisations import Specialisations

# The names that differ for each function with this code: its globals, what its own name stands for
# when it calls itself, and the rewritten function that it then calls.
GLOBALS, ITSELF, DRIVER = "_lw_globals", "_lw_itself", "_lw_driver"
_UNKNOWN_SIZE = 2**40
# The user may have other things under Python's names.
_TOOLS: dict[str, object] = {
    "_lw_next": next,
    "_lw_len": len,
    "_lw_rounds": range(2**62),
    "_lw_unbound": UNBOUND,
    "_lw_NameError": NameError,
    "_lw_Exception": Exception,
}
_ITERATORS = enumerate, zip, reversed, np.ndindex, np.ndenumerate
_UNTOUCHED = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda


class DriverWriter:
    def __init__(
        self,
        source: Source,
        new_specialisations: Callable[[], Specialisations],
        new_calls: Callable[[], HelperCalls],
    ) -> None:
        self._source, self._function = source, source.function
        self._new_specialisations, self._new_calls = new_specialisations, new_calls
        # What the new body needs under names of its own.
        self.names = dict(_TOOLS)
        self.crossings: list[Crossing] = []
        self.has_changed = False
        body, code = body_of(source.tree), source.function.__code__
        self._declarations = [*_declarations(body)]
        declared = frozenset(name for each in self._declarations for name in each.names)
        # Other functions may read these while a fragment runs.
        self._shared = declared | captured_names(body) | frozenset(code.co_freevars)
        own = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        self._variables = frozenset((*own, *declared, *stored_names(*body)))
        self._liveness = Liveness(body, self._shared)
        self._done: dict[ast.stmt, list[ast.stmt]] = {}
        self.body: list[ast.stmt] = [*self._declarations, *self._block(body)]

    def _named(self, stem: str, value: object) -> str:
        self.names[name := f"_lw_{stem}{len(self.names)}"] = value
        self.has_changed = True
        return name

    def _block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        made: list[ast.stmt] = []
        for is_formula, group in groupby(body, self._is_formula):
            for run in [[*group]] if is_formula else ([each] for each in group):
                # What follows an exit is there twice.
                if run[0] not in self._done:
                    self._done[run[0]] = (
                        self._formulas(run) if is_formula else self._statement(*run)
                    )
                made += self._done[run[0]]
        return made

    def _is_formula(self, statement: ast.stmt) -> bool:
        is_blocked = any(obstacles(self._source, statement))
        return worth.is_formula(statement, self._function) and not is_blocked

    def _statement(self, statement: ast.stmt) -> list[ast.stmt]:
        if isinstance(statement, ast.Global | ast.Nonlocal):
            return [placed(ast.Pass(), statement)]
        if isinstance(statement, ast.With) and _traps_floats(statement):
            return [_WithoutDeclarations().visit(deepcopy(statement))]
        if isinstance(statement, ast.For) and (made := self._for(statement)):
            return made
        if isinstance(statement, ast.While) and (made := self._while(statement)):
            return made
        return [statement if isinstance(statement, _UNTOUCHED) else self._within(statement)]

    def _within(self, node: ast.AST) -> ast.stmt:
        """A statement or a part of one, with its blocks and its calls rewritten."""
        made = copy(node)
        for field, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                setattr(made, field, self._block(value))
            elif field in ("handlers", "cases"):
                setattr(made, field, [self._within(each) for each in value])
            elif field in ("value", "test", "iter") and isinstance(value, ast.expr):
                setattr(made, field, self._with_helpers(value))
        return made  # type: ignore[return-value]

    # Fragments

    def _fragment(self, original: Sequence[ast.stmt], body: Sequence[ast.stmt]) -> Outlined | None:
        temporaries = frozenset(name for name in read_names(*body) if name.startswith("_lw_"))
        live, variables = self._liveness.after[original[-1]], self._variables | temporaries
        fragment = outlined(self._source, body, live, self._liveness, variables)
        cut = body_of(fragment.source.tree)
        if any(any(obstacles(self._source, each, surely=True)) for each in cut):
            return None
        return None if self._hides(stored_names(*cut) & self._shared, cut) else fragment

    def _hides(self, shared: Names, body: list[ast.stmt]) -> bool:
        """Whether the fragment may see one of these in another way, and miss its own stores."""
        return bool(shared) and any(
            (isinstance(node, ast.Call) and not worth.is_library_call(node, self._function))
            or (isinstance(node, ast.Attribute) and node.attr in shared)
            for node in own_nodes(*body)
        )

    def _site(self, crossing: Crossing) -> "_CrossingText":
        self.crossings.append(crossing)
        rests = [self._block(each) for each in crossing.fragment.continuations]
        return _CrossingText(self._named("site", crossing), crossing.fragment, rests)

    def _formulas(self, run: list[ast.stmt]) -> list[ast.stmt]:
        fragment = self._fragment(run, run) if worth.arithmetic(run) > 1 else None
        if fragment is None:
            return run
        whole = worth.whole_operands(run)
        site = self._site(FormulaCrossing(fragment, self._new_specialisations, whole))
        text = (
            f"if {site.name}.is_on and ({site.name}.floor <= 1 or _lw_next({site.name}.ticks)):\n"
            f"{indent(site.attempt('1') + site.outcome('OWN'), ' ')}"
            "else: OWN"
        )
        return site.parsed(text, run[0], OWN=run)

    def _for(self, loop: ast.For) -> list[ast.stmt]:
        floor = max(worth.fewest_iterations(loop, self._function), 1)
        if worth.constant_iterations(loop) < floor:
            return []
        cut, hoisted = copy(loop), list[ast.stmt]()
        cut.iter = self._hoisted(loop.iter, hoisted)
        if (fragment := self._fragment([loop], [cut])) is None:
            return []
        site = self._site(Crossing(fragment, self._new_specialisations, floor))
        items, size = f"{site.name}_items", f"{site.name}_size"
        measured = ast.Name(items, ast.Load()) if self._is_range(cut.iter) else _sized(cut.iter)
        # If the data may end it, its length is no guide.
        may_end = any(isinstance(each, ast.Break | ast.Return) for each in own_nodes(*loop.body))
        is_opaque = may_end or measured is None
        own = copy(loop)
        own.iter = placed(ast.Name(items, ast.Load()), loop.iter)
        spent = [] if self._is_range(cut.iter) else [items, *sorted(stored_names(*hoisted))]
        test = f"{size} >= {site.name}.floor" + f" or _lw_next({site.name}.ticks)" * is_opaque
        attempt, outcome = site.attempt(size), site.outcome("OWN", may_jump=_jumps_out(loop))
        # The quickest way past needs a second copy, which would double at each level of a nest.
        if _is_innermost(loop):
            choice = f"if {test}:\n{indent(attempt + outcome, ' ')}else: OWN\n"
        else:
            choice = f"if {test}:\n{indent(attempt, ' ')}else: {site.out} = None\n{outcome}"
        length = _UNKNOWN_SIZE if measured is None else f"_lw_len({ast.unparse(measured)})"
        text = (
            f"{items} = {ast.unparse(cut.iter)}\n"
            f"try: {size} = {length}\n"
            f"except _lw_Exception: {size} = {_UNKNOWN_SIZE}\n"
            f"{choice}{''.join(f'{name} = None; ' for name in spent)}"
        )
        return [*hoisted, *site.parsed(text, loop, OWN=[self._within(own)])]

    def _is_range(self, items: ast.expr) -> bool:
        callee = resolved(self._function, items.func) if isinstance(items, ast.Call) else None
        is_numbas = getattr(callee, "__name__", "") == "prange" and isinstance(callee, type)
        return is_numbas or FUNCTIONS.get(id(callee)) is FUNCTIONS[id(range)]

    def _hoisted(self, items: ast.expr, made: list[ast.stmt]) -> ast.expr:
        """What a loop runs over, of parts that CPython has `made` and that can be used again."""
        match items:
            case ast.Name() | ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return items
            case ast.Tuple(parts) | ast.List(parts) if not _has_star(parts):
                return placed(
                    type(items)([self._hoisted(p, made) for p in parts], ast.Load()), items
                )
            case ast.Call(callee, args, named) if not _has_star([*args, *named]) and (
                self._is_range(items)
                or any(resolved(self._function, callee) is each for each in _ITERATORS)
            ):
                args = [self._hoisted(each, made) for each in args]
                named = [ast.keyword(each.arg, self._hoisted(each.value, made)) for each in named]
                return placed(ast.Call(callee, args, named), items)
        name = f"_lw_over_{items.lineno}_{items.col_offset}"
        assignment = ast.Assign([ast.Name(name, ast.Store())], self._with_helpers(items))
        made.append(placed(assignment, items))
        return placed(ast.Name(name, ast.Load()), items)

    def _while(self, loop: ast.While) -> list[ast.stmt]:
        """Its variables hold all its state, so it may cross as any iteration begins."""
        if loop.orelse or (fragment := self._fragment([loop], [loop])) is None:
            return []
        floor = worth.fewest_iterations(loop, self._function)
        site = self._site(Crossing(fragment, self._new_specialisations, floor))
        count = f"{site.name}_count"
        rounds = (
            f"for {count} in _lw_rounds:\n"
            f" if {count} >= {site.name}.floor:\n"
            f"{indent(site.attempt(count), '  ')}"
            f"  if {site.out} is not None: break\n"
            " TEST\n"
            " OWN\n"
        )
        text = (
            f"{site.out} = None\n"
            f"{site.timed(rounds, may_jump=True)}"
            f"if {site.out} is not None:\n{indent(site.unpacking(), ' ')}"
        )
        if _is_innermost(loop):
            text = f"if _lw_next({site.name}.ticks):\n{indent(text, ' ')}else: PLAIN\n"
        leave = ast.If(self._with_helpers(loop.test), [ast.Pass()], [ast.Break()])
        test, plain = [placed(leave, loop)], [self._within(loop)]
        return site.parsed(text, loop, TEST=test, OWN=self._block(loop.body), PLAIN=plain)

    # Calls

    def _with_helpers(self, value: ast.expr) -> ast.expr:
        calls = [node for node in own_nodes(value) if isinstance(node, ast.Call)]
        if any(self._is_recursive(each.func) for each in calls):
            self.has_changed = True
            value = _Callees(self._is_recursive, f"{DRIVER} if _ is {ITSELF} else _").on(value)
        if not any(self._may_be_helper(each.func) for each in calls):
            return value
        name = self._named("calls", self._new_calls())
        test = _expression(f"{name}.is_on and _lw_next({name}.ticks)", value)
        swapping = _Callees(self._may_be_helper, f"{name}.swap(_)").on(value)
        return placed(ast.IfExp(test, swapping, value), value)

    @property
    def keeps_its_name(self) -> bool:
        """Whether nothing that it does is likely to rebind its own name."""
        name, tree = self._function.__code__.co_name, self._source.tree
        callees = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
        return (
            name not in stored_names(*body_of(tree)) | {*self._function.__code__.co_varnames}
            and read_names(tree).isdisjoint(("globals", "setattr"))
            and not any(map(self._may_be_helper, callees))
        )

    def _is_recursive(self, callee: ast.expr) -> bool:
        name = self._function.__code__.co_name
        return isinstance(callee, ast.Name) and callee.id == name

    def _may_be_helper(self, callee: ast.expr) -> bool:
        found = resolved(self._function, callee)
        if self._is_recursive(callee) or isinstance(callee, ast.IfExp) or library.has(found):
            return False
        if found is not MISSING:
            return isinstance(found, FunctionType) and not is_foreign(
                found, self._function.__module__
            )
        return getattr(callee, "attr", "") not in (*CONTAINER_METHODS, *METHODS)


class _CrossingText:
    """The text by which a function uses a `Crossing`, which it knows by `name`."""

    def __init__(self, name: str, fragment: Outlined, rests: list[list[ast.stmt]]) -> None:
        self.name, self.out, self._fragment, self._rests = name, f"{name}_out", fragment, rests

    def attempt(self, size: str) -> str:
        out = self.out
        inputs = "".join(
            f"try: {out}.append({name})\nexcept _lw_NameError: {out}.append(_lw_unbound)\n"
            for name in self._fragment.inputs
        )
        return f"{out} = []\n{inputs}{out} = {self.name}.cross({GLOBALS}, {size}, {out})\n"

    def timed(self, text: str, *, may_jump: bool) -> str:
        stop = f"if {self.name}.is_timed: {self.name}.stop()\n"
        return f"try:\n{indent(text, ' ')}finally:\n {stop}" if may_jump else text + stop

    def outcome(self, own: str, *, may_jump: bool = False) -> str:
        in_cpython = self.timed(f"{own}\n", may_jump=may_jump)
        arms = indent(in_cpython, " "), indent(self.unpacking(), " ")
        return f"if {self.out} is None:\n{arms[0]}else:\n{arms[1]}"

    def unpacking(self) -> str:
        out, outputs = self.out, self._fragment.outputs
        lines = [
            f"if {out}[{k}] is not _lw_unbound: {name} = {out}[{k}]"
            for k, name in enumerate(outputs)
            if name != EXIT
        ]
        lines.append(f"{out} = {f'{out}[-1]' if EXIT in outputs else 0}")
        lines += [f"if {out} == {k}: REST{k}" for k, rest in enumerate(self._rests) if rest]
        return "".join(f"{line}\n" for line in lines)

    def parsed(self, text: str, original: ast.stmt, **blocks: Sequence[ast.stmt]) -> list[ast.stmt]:
        """A name that stands alone as a statement gives way to one of the `blocks`."""
        tree = _relocated(ast.parse(text), original)
        rests = {f"REST{k}": rest for k, rest in enumerate(self._rests)}
        return _Splicer({**blocks, **rests}).visit(tree).body  # type: ignore[no-any-return]


class _Splicer(ast.NodeTransformer):
    def __init__(self, blocks: dict[str, Sequence[ast.stmt]]) -> None:
        self._blocks = blocks

    def visit_Expr(self, node: ast.Expr) -> ast.stmt | list[ast.stmt]:
        return [*self._blocks[node.value.id]] if isinstance(node.value, ast.Name) else node


class _Callees(ast.NodeTransformer):
    """Puts the `chosen` callees in the place of `_` in a template."""

    def __init__(self, chosen: Callable[[ast.expr], bool], template: str) -> None:
        self._chosen, self._template = chosen, template

    def on(self, value: ast.expr) -> ast.expr:
        return self.visit(deepcopy(value))  # type: ignore[no-any-return]

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        is_chosen = self._chosen(node.func)
        self.generic_visit(node)
        if is_chosen:
            node.func = _Blanks(node.func).visit(_expression(self._template, node.func))
        return node


def without_tests_of_itself(body: list[ast.stmt]) -> list[ast.stmt]:
    """For the deeper calls of a recursion, once the first has seen what its name stands for."""

    class Untested(ast.NodeTransformer):
        def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
            is_test = isinstance(node.body, ast.Name) and node.body.id == DRIVER
            return node.body if is_test else self.generic_visit(node)

    return [Untested().visit(each) for each in deepcopy(body)]


class _Blanks(ast.NodeTransformer):
    def __init__(self, value: ast.expr) -> None:
        self._value = value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._value if node.id == "_" else node


class _WithoutDeclarations(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.stmt:
        if isinstance(node, ast.Global | ast.Nonlocal):
            return placed(ast.Pass(), node)
        return node if isinstance(node, _UNTOUCHED) else self.generic_visit(node)  # type: ignore[return-value]


def _expression(text: str, original: ast.AST) -> ast.expr:
    return _relocated(ast.parse(text, mode="eval"), original).body  # type: ignore[attr-defined,no-any-return]


def _relocated(tree: ast.AST, original: ast.AST) -> ast.AST:
    """Errors in it are shown at what a loop runs over."""
    for node in ast.walk(tree):
        ast.copy_location(node, getattr(original, "iter", original))
    return tree


def _declarations(body: Sequence[ast.AST]) -> Iterator[ast.Global | ast.Nonlocal]:
    """They go first, since the test before a loop may mention their names."""
    for node in body:
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield node
        elif not isinstance(node, _UNTOUCHED | ast.expr):
            yield from _declarations([*ast.iter_child_nodes(node)])


def _has_star(parts: Sequence[ast.expr | ast.keyword]) -> bool:
    return any(isinstance(each, ast.Starred) or getattr(each, "arg", "") is None for each in parts)


def _sized(items: ast.expr) -> ast.expr | None:
    """What has as many items, or more."""
    if not isinstance(items, ast.Call):
        return items
    return _sized(items.args[0]) if items.args and ast.unparse(items.func) in _BY_NAME else None


_BY_NAME = "enumerate", "zip", "reversed"


def _is_innermost(loop: ast.For | ast.While) -> bool:
    return not any(isinstance(n, ast.For | ast.While) for n in own_nodes(*loop.body, *loop.orelse))


def _jumps_out(loop: ast.For) -> bool:
    return any(isinstance(each, ast.Return) for each in own_nodes(loop)) or bool(loop.orelse)


def _traps_floats(statement: ast.With) -> bool:
    """Machine code would not raise under `np.errstate(divide="raise")`."""
    calls = (each.context_expr for each in statement.items)
    return any(
        isinstance(each, ast.Call)
        and ast.unparse(each.func).endswith("errstate")
        and any(getattr(named.value, "value", None) != "ignore" for named in each.keywords)
        for each in calls
    )
