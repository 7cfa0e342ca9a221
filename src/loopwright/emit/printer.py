"""Lowered code as lines of C."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from loopwright.emit import heads
from loopwright.emit.blas import emit_gemm
from loopwright.emit.context import Context
from loopwright.emit.directives import CRITICAL, concurrently, in_a_team
from loopwright.emit.expressions import Expressions
from loopwright.emit.polls import Polls
from loopwright.emit.storage import Allocator
from loopwright.emit.text import Text, braced, branches, called, choice, headed
from loopwright.ir.affine import TRUE
from loopwright.ir.code import (
    Alignment,
    Alloc,
    Assign,
    Atomic,
    Block,
    Code,
    Critical,
    Exit,
    For,
    Gemm,
    If,
    Item,
    Let,
    Outlined,
    Parallel,
    Poll,
    Prefetch,
    Remark,
    While,
    arrays_written,
    items,
)
from loopwright.ir.expr import Const, Index, logical_not
from loopwright.ir.intrinsics import INTRINSICS, Operator
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_
from loopwright.lower.bands import arrays_needed
from loopwright.lower.passes import Lowered

# A longer arm of a branch has braces, though it is one statement.
_SHORT_ARM = 6


@dataclass
class _Label:
    """A C label, which has a name once something jumps to it."""

    name: str | None = None


@dataclass(frozen=True)
class _Scope:
    # How a function would take each variable that has been declared on the way here.
    variables: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, _Label] = field(default_factory=dict)
    # The labels that `break` or `continue` leads to.
    keywords: Mapping[str, str] = field(default_factory=dict)
    # The labels that stand right after this code, and whether the loop's next iteration does.
    following: tuple[str, ...] = ()
    ends_iteration: bool = False

    def declaring(self, name: str, declaration: str) -> _Scope:
        return replace(self, variables={**self.variables, name: declaration})

    def followed(self) -> _Scope:
        """For code that has more after it."""
        return replace(self, following=(), ends_iteration=False)

    def in_loop(self) -> _Scope:
        breaks = dict.fromkeys(self.following, "break")
        return replace(self, keywords=breaks, following=(), ends_iteration=True)


class Printer:
    def __init__(self, context: Context, storage: Allocator, lowered: Lowered) -> None:
        self._context, self._storage, self._whole = context, storage, lowered.code
        self._polls = Polls(context)
        self._spell = Expressions(context, wraps=context.program.language == "python")
        self._needed = {*arrays_needed(lowered.code), lowered.status}
        self._written = arrays_written(lowered.code)

    def lines(self) -> list[str]:
        lines = self._code(self._whole, _Scope())
        return self._polls.declarations() + lines

    def _code(self, code: Code, scope: _Scope) -> list[str]:
        lines: list[str] = []
        with ExitStack() as declared:
            for number, item in enumerate(code, 1):
                if isinstance(item, Let | Alignment):
                    declared.enter_context(self._context.names.scoped(item.name, _title(item)))
                lines += self._item(item, scope if number == len(code) else scope.followed())
                if isinstance(item, Alloc):
                    scope = scope.declaring(item.array.name, self._storage.as_parameter(item))
                elif isinstance(item, Let | Alignment):
                    scope = self._counting(item.name, scope)
        return lines

    def _counting(self, name: str, scope: _Scope) -> _Scope:
        return scope.declaring(name, f"{self._context.index_type} {self._context.names.of(name)}")

    def _item(self, item: Item, scope: _Scope) -> list[str]:
        context, spell = self._context, self._spell
        match item:
            case Assign(target, value):
                own = Expressions(context, spell.wraps or item.wraps, item.fitting)
                return [own.assignment(target, value)]
            case Let(name, Index(value)):
                return [self._integer(name, context.indices.affine(value))]
            case Let(name, value):
                context.indices.data.add(name)
                return [self._integer(name, spell.value(value))]
            case Alloc():
                return self._alloc(item)
            case If(test, [Exit(label)], []):
                return [f"if ({spell.value(test)}) {self._jump(label, scope)}"]
            case If():
                return self._if(item, scope)
            case For():
                with context.names.scoped(item.iterator, context.short_names.of(item.iterator)):
                    return self._for(item, scope)
            case While():
                return self._labelled(item, scope)
            case Block():
                return self._labelled(item, scope)
            case Exit(label):
                return [self._jump(label, scope)]
            case Poll(label):
                return [f"if ({self._polls.must_stop(item)}) {self._jump(label, scope)}"]
            case Parallel():
                return self._team(item, scope)
            case Critical(body):
                return [CRITICAL, *braced("", self._code(body, scope.followed()))]
            case Atomic(cell, op, term):
                form = INTRINSICS[op].c[cell.dtype.kind]
                assert isinstance(form, Operator)
                wrapping = Expressions(context, wraps=True)
                return [
                    "#pragma omp atomic",
                    f"{spell.value(cell)} {form.symbol}= {wrapping.value(term)};",
                ]
            case Outlined():
                return self._outlined(item, scope)
            case Gemm():
                return emit_gemm(context, item, self._code(item.body, scope.followed()))
            case Prefetch(cell):
                return [f"__builtin_prefetch(&{spell.value(cell)});"]
            case Alignment(name, cell, when):
                cells = called(context.dialect.use("CELLS_TO_LINE"), spell.value(cell))
                gap = choice(context.indices.condition(when), cells, Text("0"))
                return [self._integer(name, cells if when == TRUE else gap)]
            case Remark(text, barrier):
                return ['__asm__(""); ' * barrier + f"/* {text} */"]
            case Statement():
                raise AssertionError("lowering leaves no statement")

    def _if(self, branch: If, scope: _Scope) -> list[str]:
        test, arms = self._spell.value(branch.test), (branch.then, branch.otherwise)
        then, otherwise = (self._code(arm, scope) for arm in arms)
        is_plain = all(_is_statement(arm) and not _has_branch(arm) for arm in arms if arm)
        if not (then and is_plain) or max(len(then), len(otherwise)) > _SHORT_ARM:
            return branches(test, then, otherwise)
        rest = headed("else", otherwise, is_statement=True) if otherwise else []
        return headed(f"if ({test})", then, is_statement=True) + rest

    def _integer(self, name: str, value: Text) -> str:
        return f"const {self._context.index_type} {self._context.names.of(name)} = {value};"

    def _alloc(self, local: Alloc) -> list[str]:
        array, name = local.array, local.array.name
        initial = None if local.initial is None else self._spell.value(local.initial)
        constant = initial is not None and name not in self._written
        is_unread = name not in self._needed and array.role == "local"
        unread = [f"(void){self._context.names.of(name)};"] * is_unread
        return self._storage.declare(local, initial, constant=constant) + unread

    def _jump(self, label: str, scope: _Scope) -> str:
        if label in scope.keywords:
            return f"{scope.keywords[label]};"
        target = scope.labels[label]
        target.name = target.name or self._context.dialect.label(label)
        return f"goto {target.name};"

    def _labelled(self, item: Block | While, scope: _Scope) -> list[str]:
        label = _Label()
        inside = replace(
            scope,
            labels={**scope.labels, item.label: label},
            keywords={
                **scope.keywords,
                **({item.label: "continue"} if scope.ends_iteration else {}),
            },
            following=(*scope.following, item.label),
        )
        lines = (
            self._code(item.body, inside) if isinstance(item, Block) else self._while(item, inside)
        )
        return [*lines, f"{label.name}:;"] if label.name else lines

    def _while(self, loop: While, scope: _Scope) -> list[str]:
        test, body = loop.test, loop.body
        match body:
            case [If(ends, [Exit(label)], []), *rest] if (
                test == Const(True, bool_) and label in scope.following
            ):
                test, body = logical_not(ends), tuple(rest)
        with self._context.watching() as used:
            running = self._spell.value(test)
            lines = self._code(body, self._counting(loop.iterator, scope.in_loop()))
        if loop.iterator not in used:
            return braced(f"while ({running})", lines)
        name = self._context.names.of(loop.iterator)
        return braced(f"for ({self._context.index_type} {name} = 0; {running}; {name}++)", lines)

    def _for(self, loop: For, scope: _Scope) -> list[str]:
        context, marks = self._context, loop.marks
        if marks.whole_vectors:
            (only,) = loop.body
            assert isinstance(only, Assign)
            macro, lanes = context.dialect.vector(only.target.dtype)
            spell = Expressions(context, wraps=True)
            symbol, value = spell.compound(only.target, only.value)
            left, right = (spell.lanewise(e, loop.iterator, macro) for e in (only.target, value))
            pragma, head = heads.by_vectors(context, loop, lanes)
            return [pragma, *headed(head, [f"{left} {symbol}= {right};"], is_statement=True)]
        stem = context.names.of(loop.iterator).rstrip("_")
        counter = context.names.fresh(f"{stem}_32") if marks.narrow else None
        *pragmas, head = heads.counting(context, loop, counter)
        lines = [self._integer(loop.iterator, Text(counter))] if counter else []
        lines += self._code(loop.body, self._counting(loop.iterator, scope.in_loop()))
        lines = pragmas + headed(head, lines, is_statement=_is_statement(loop.body) and not counter)
        return concurrently(context, loop, lines) if marks.concurrent else lines

    def _team(self, team: Parallel, scope: _Scope) -> list[str]:
        (shared,) = (item for item in team.body if isinstance(item, For) and item.marks.threads)
        worth = None if shared.marks.worth is None else self._spell.value(shared.marks.worth)
        lines = self._code(team.body, _Scope(scope.variables))
        return in_a_team(self._context, team, worth, lines)

    def _outlined(self, function: Outlined, scope: _Scope) -> list[str]:
        context = self._context
        with context.watching() as used:
            lines = self._code(function.body, _Scope(scope.variables))
        known = {**context.as_parameter, **scope.variables}
        variables = {context.names.of(name): each for name, each in known.items() if name in used}
        title = context.names.of(function.name)
        return context.dialect.outlined(title, variables, lines, is_nest=function.is_nest)


def _title(item: Let | Alignment) -> str:
    return "peeled" if isinstance(item, Alignment) else item.name


def _is_statement(code: Code) -> bool:
    """Whether C has one statement for it, which declares nothing and has no `else`."""
    match code:
        case [Assign() | For() | Exit() | Poll() | Prefetch() | Outlined() | If(otherwise=[])]:
            return True
    return False


def _has_branch(code: Code) -> bool:
    """An `else` after it could be taken for its own."""
    return any(isinstance(item, If | Poll | Gemm) for item in items(code))
