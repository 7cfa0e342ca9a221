"""Lowered code as lines of C."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from loopwright.emit import heads
from loopwright.emit.blas import emit_gemm
from loopwright.emit.context import Context
from loopwright.emit.directives import CRITICAL, concurrently, in_a_team
from loopwright.emit.expressions import Expressions
from loopwright.emit.polls import Polls
from loopwright.emit.storage import Allocator
from loopwright.emit.text import PRODUCT, Text, braced, branches, choice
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
)
from loopwright.ir.expr import Const, Index, logical_not
from loopwright.ir.intrinsics import INTRINSICS, Operator
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_
from loopwright.lower.bands import arrays_needed
from loopwright.lower.job import CACHE_LINE
from loopwright.lower.passes import Lowered

_DIAGNOSTIC = "#pragma GCC diagnostic"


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
    in_team: bool = False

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
        for number, item in enumerate(code, 1):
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
                wraps = (spell.wraps or item.wraps) and not item.fits
                return [Expressions(context, wraps).assignment(target, value)]
            case Let(name, Index(value)):
                return [self._integer(name, context.indices.affine(value))]
            case Let(name, value):
                context.indices.data.add(name)
                return [self._integer(name, spell.value(value))]
            case Alloc():
                return self._alloc(item)
            case If(test, [Exit(label)], []):
                return [f"if ({spell.value(test)}) {self._jump(label, scope)}"]
            case If(test, then, otherwise):
                return branches(
                    spell.value(test), self._code(then, scope), self._code(otherwise, scope)
                )
            case For():
                return self._for(item, scope)
            case While():
                return self._labelled(item, scope)
            case Block():
                return self._labelled(item, scope)
            case Exit(label):
                return [self._jump(label, scope)]
            case Poll(label):
                return [f"if ({self._polls.must_stop()}) {self._jump(label, scope)}"]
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
                # Where an array is too small for a next tile, gcc sees the subscript but no guard.
                quiet = [f"{_DIAGNOSTIC} push", f'{_DIAGNOSTIC} ignored "-Warray-bounds"']
                return [*quiet, f"__builtin_prefetch(&{spell.value(cell)});", f"{_DIAGNOSTIC} pop"]
            case Alignment(name, cell, when):
                gap = f"(-(__UINTPTR_TYPE__)&{spell.value(cell)} % {CACHE_LINE})"
                cells = Text(f"({context.index_type}){gap} / {cell.dtype.bytes}", PRODUCT)
                return [
                    self._integer(name, choice(context.indices.condition(when), cells, Text("0")))
                ]
            case Remark(text, barrier):
                return ['__asm__(""); ' * barrier + f"/* {text} */"]
            case Statement():
                raise AssertionError("lowering leaves no statement")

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
        target.name = target.name or self._context.names.fresh(label)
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
        if not label.name:
            return lines
        self._context.labels.append(label.name)
        return [*lines, f"{label.name}:;"]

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
            left, right = (
                spell.lanewise(e, loop.iterator, macro) for e in (only.target, only.value)
            )
            pragma, head = heads.by_vectors(context, loop, lanes)
            return [pragma, *braced(head, [f"{left} = {right};"])]
        counter = context.names.fresh(f"{loop.iterator}_32") if marks.narrow else None
        *pragmas, head = heads.counting(context, loop, counter)
        lines = [self._integer(loop.iterator, Text(counter))] if counter else []
        lines += self._code(loop.body, self._counting(loop.iterator, scope.in_loop()))
        lines = pragmas + braced(head, lines)
        return (
            concurrently(context, loop, lines, in_team=scope.in_team) if marks.concurrent else lines
        )

    def _team(self, team: Parallel, scope: _Scope) -> list[str]:
        (shared,) = (item for item in team.body if isinstance(item, For) and item.marks.threads)
        worth = None if shared.marks.worth is None else self._spell.value(shared.marks.worth)
        lines = self._code(team.body, _Scope(scope.variables, in_team=True))
        return in_a_team(self._context, team, worth, lines)

    def _outlined(self, function: Outlined, scope: _Scope) -> list[str]:
        context = self._context
        with context.watching() as used:
            lines = self._code(function.body, _Scope(scope.variables, in_team=scope.in_team))
        known = {**context.as_parameter, **scope.variables}
        variables = {context.names.of(name): each for name, each in known.items() if name in used}
        return context.dialect.outlined(context.names.of(function.name), variables, lines)
