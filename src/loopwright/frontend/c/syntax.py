"""Tokens to pycparser's trees, whose nodes each know their place."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from pycparser import c_ast, c_lexer, c_parser

from loopwright.frontend.c.declarations import (
    ANNOTATIONS,
    PART_OPERATORS,
    STORAGE,
    SYNONYMS,
    TAGS,
    TYPEOF,
    Scope,
    tag_at,
)
from loopwright.frontend.c.preprocess import TranslationUnit
from loopwright.frontend.c.tokens import CHANGING, Token, after, is_name
from loopwright.ir.errors import Place, SourceError

Node: TypeAlias = Any

AUTO_TYPE = "__auto_type"
# A statement of inline assembly is parsed as this name.
ASSEMBLY = "$asm"
# Before C23 these need a header. Where it is missing, they can mean nothing else.
_BOOLEAN = {"bool": "_Bool", "true": "1", "false": "0"}
_IMAGINARY = re.compile(r"(\.?\d.*?)(?:[ij]([fl]?)|([fl])[ij])", re.IGNORECASE)
_MOST_NESTING = 200


class _Lexer(c_lexer.CLexer):  # type: ignore[misc]
    """It remembers how far it has come, since some of pycparser's errors do not say."""

    line = 0

    def token(self) -> Any:
        token = super().token()
        self.line = token.lineno if token else self.line
        return token


class Parser:
    def __init__(self, unit: TranslationUnit) -> None:
        self._unit = unit
        # Each `typeof` is parsed as a type of its own name. This has its operand.
        self.typeofs: dict[str, Node] = {}
        # By the id of a node, which is kept so that its id stays its own.
        self._positions: dict[int, tuple[Node, int]] = {}

    def position(self, node: Node) -> int:
        """Where a block, a jump or a call starts among the tokens that it was parsed from."""
        return self._positions[id(node)][1]

    def statements(self, tokens: Sequence[Token], span: range, scope: Scope) -> Node:
        return self._parse(tokens, list(self._standard(tokens, span, scope)), scope)

    def expression(self, tokens: Sequence[Token], span: range, scope: Scope) -> Node:
        words = [("(", span.start), *self._standard(tokens, span, scope)]
        return self._one(tokens, [*words, (");", span[-1])], scope)

    def declaration(self, specifiers: range, declarator: range, name: str, scope: Scope) -> Node:
        """The type of a scanned declaration, without bodies, parameters or storage classes."""
        tokens = self._unit.tokens
        words = list(self._standard(tokens, specifiers, scope, bodies=False))
        words = [each for each in words if each[0] not in ("typedef", "_Thread_local")]
        if all(word in (*STORAGE, "const", "volatile", "inline") for word, _ in words):
            words.append(("int", declarator.start))
        rest = list(self._standard(tokens, declarator, scope))
        position = next(number for number, (word, _) in enumerate(rest) if word == name)
        rest[position] = ("$declared", rest[position][1])
        resume = depth = 0
        for number, (word, at) in enumerate(rest):
            if word == ":" and not depth:
                raise SourceError(f"`{name}` is a bit-field", self._unit.place(tokens, at))
            if at >= resume:
                words.append((word, at))
                depth += (word == "[") - (word == "]")
                if word == "(" and number > position and not depth:
                    resume = after(tokens, at) - 1
        return self._one(tokens, [("auto", declarator.start), *words, (";", declarator[-1])], scope)

    def _one(self, tokens: Sequence[Token], words: list[tuple[str, int]], scope: Scope) -> Node:
        return self._parse(tokens, words, scope).block_items[0]

    def _standard(
        self, tokens: Sequence[Token], span: range, scope: Scope, bodies: bool = True
    ) -> Iterator[tuple[str, int]]:
        """Standard C for the tokens, each word with the position that it came from."""
        at = span.start
        while at < span.stop:
            word, end = SYNONYMS.get(tokens[at].text, tokens[at].text), at + 1
            if word in ANNOTATIONS and "asm" in word and _starts_statement(tokens, at, span):
                end = next((n for n in range(end, span.stop) if tokens[n].text == "("), end)
                end = after(tokens, end)
                yield ASSEMBLY, at
            elif word in ANNOTATIONS:
                end = after(tokens, end)
                self._refuse_changing(tokens, range(at, end), span)
            elif word == "_Static_assert":
                # The original text stays in the file, so the compiler still checks it.
                end = after(tokens, end)
            elif word == "_BitInt":
                raise SourceError("`_BitInt` is not supported", self._unit.place(tokens, at))
            elif word in TYPEOF:
                end, name = after(tokens, end), f"$typeof{len(self.typeofs)}"
                self.typeofs[name] = None
                words = [("sizeof", at), *self._standard(tokens, range(at + 1, end), scope)]
                self.typeofs[name] = self._one(tokens, [*words, (";", at)], scope).expr
                yield name, at
            elif word in TAGS and not bodies:
                name, opening = tag_at(tokens, at)
                end = at + 2 if opening is None else after(tokens, opening)
                yield name, at
            elif word in PART_OPERATORS:
                # This parses as a unary operator does, and `_annotate` makes it one.
                yield from ((each, at) for each in ("*", "(", f"${PART_OPERATORS[word]}", ")"))
            elif found := _IMAGINARY.fullmatch(word):
                suffix = found[2] or found[3] or ""
                if re.fullmatch(r"\d+[ul]*|0x[^p]*", found[1], re.IGNORECASE):
                    message = f"{word} is a complex integer, which is not supported"
                    raise SourceError(message, self._unit.place(tokens, at))
                call = ["__builtin_complex", "(", f"0.0{suffix}", ",", found[1] + suffix, ")"]
                yield from ((each, at) for each in call)
            elif word in _BOOLEAN and scope.find(word) is None:
                yield _BOOLEAN[word], at
            elif word not in ("__extension__", "_Noreturn"):
                yield word, at
            at = end

    def _refuse_changing(self, tokens: Sequence[Token], annotation: range, span: range) -> None:
        place = self._unit.place(tokens, annotation.start)
        is_statement = tokens[span.stop - 1].text in (";", "}")
        if "asm" in tokens[annotation.start].text and is_statement:
            raise SourceError("inline assembly is not supported in a region", place)
        for at in annotation:
            if found := CHANGING.fullmatch(tokens[at].text):
                raise SourceError(f"the attribute `{found[1]}` is not supported", place)

    def _parse(self, tokens: Sequence[Token], words: list[tuple[str, int]], scope: Scope) -> Node:
        def position(line: int) -> int:
            return words[max(0, min(line - 2, len(words) - 1))][1]

        def place(line: int) -> Place:
            return self._unit.place(tokens, position(line))

        depth = 0
        for number, (word, _) in enumerate(words):
            depth += (word in ("(", "[", "{")) - (word in (")", "]", "}"))
            if depth > _MOST_NESTING:
                message = f"brackets are nested over the limit of {_MOST_NESTING} deep"
                raise SourceError(message, place(number + 2))
        types = {w for w, _ in words if is_name(w) and (scope.is_type(w) or _is_built_in(w))}
        head = "".join(f"typedef int {_ascii(name)};" for name in types)
        # One word a line, so that a node's line tells its token.
        text = "\n".join([head + "void $region(void) {", *(_ascii(w) for w, _ in words), "}"])
        parser = c_parser.CParser(lexer=_Lexer)
        try:
            tree = parser.parse(text).ext[-1].body
        except c_parser.ParseError as error:
            found = re.match(r":(\d+)", str(error))
            line = int(found[1]) if found else parser.clex.line
            where = f"at `{words[line - 2][0]}`" if 2 <= line < len(words) + 2 else "at the end"
            raise SourceError(f"syntax error {where}", place(line)) from None
        if words:
            lines = _annotate(tree, functools.cache(place))
            self._positions |= {id(node): (node, position(line)) for node, line in lines}
        return tree


def _starts_statement(tokens: Sequence[Token], at: int, span: range) -> bool:
    return tokens[span.stop - 1].text in (";", "}") and (
        at == span.start or tokens[at - 1].text in (";", "{", "}", ")", ":", "else", "do")
    )


def _is_built_in(word: str) -> bool:
    compilers = rf"_(Float|Decimal)\d+x?|__float\d+|__fp16|__bf16|__u?int128_t|{AUTO_TYPE}"
    return re.fullmatch(rf"{compilers}|\$(typeof\d+|real|imag)", word) is not None


def _ascii(word: str) -> str:
    """pycparser reads no other letters in a name."""
    return re.sub(r"[^\0-\x7f]", lambda found: f"$u{ord(found[0]):06x}", word)


def _annotate(tree: Node, place: Callable[[int], Place]) -> list[tuple[Node, int]]:
    """Replace each node's coordinates by its `Place`, and restore names. It gives their lines."""
    pending, lines = [(tree, place(0))], []
    while pending:
        node, inherited = pending.pop()
        if not isinstance(node.coord, Place):
            lines += [(node, node.coord.line)] if node.coord else []
            node.coord = place(node.coord.line) if node.coord else inherited
        if isinstance(name := getattr(node, "name", None), str):
            node.name = _original(name)
        if hasattr(node, "names"):
            node.names = [_original(each) for each in node.names]
        match node:
            case c_ast.UnaryOp(op="*", expr=c_ast.Cast(to_type=c_ast.Typename(type=cast))):
                names = getattr(getattr(cast, "type", None), "names", None)
                if names in (["$real"], ["$imag"]):
                    node.op, node.expr = f"__{names[0][1:]}__", node.expr.expr
        pending += [(child, node.coord) for child in node]
    return lines


def _original(name: str) -> str:
    return re.sub(r"\$u([0-9a-f]{6})", lambda found: chr(int(found[1], 16)), name)
