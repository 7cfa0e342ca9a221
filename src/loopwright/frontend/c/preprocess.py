"""The compiler's own preprocessor, and the tokens and macros that it reports."""

import codecs
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from loopwright.frontend.c.c23 import has_keywords, in_older_c
from loopwright.frontend.c.generated import Generated, generated_blocks, helper_sections
from loopwright.frontend.c.tokens import NEWLINE, OPENMP, TOKEN, SourceFile, Token, Word, words_of
from loopwright.ir.compiler import compiler_command
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.frozen import cached_property
from loopwright.ir.process import run_command

_LINE_MARKER = re.compile(r'# (\d+) "((?:\\.|[^"\\])*)"(.*)')
_DEFINITION = re.compile(r"#define ([^\s(]+)(?:\(([^)]*)\))? ?(.*)")
_DIAGNOSTIC = re.compile(r"^(.+?):(\d+):(?:(\d+):)? (?:fatal )?error: (.*)", re.MULTILINE)
_UNIVERSAL_NAME = re.compile(r"\\u([0-9a-fA-F]{4})|\\U([0-9a-fA-F]{8})")
_STDIN = "<stdin>"
_OPENMP_FLAG = re.compile(r"-f(no-)?openmp(=.*)?")


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: tuple[str, ...] | None
    body: str
    file: str
    # It comes from the user's files or flags, not from the compiler or a system header.
    is_users: bool

    @property
    def words(self) -> list[str]:
        return TOKEN.findall(self.body)

    @property
    def directive(self) -> str:
        parameters = "" if self.parameters is None else f"({','.join(self.parameters)})"
        return f"#define {self.name}{parameters} {self.body}"


@dataclass
class TranslationUnit:
    """A translation unit."""

    source: SourceFile
    # The compiler with the flags that it was given, and then the -I and -D that were added.
    command: tuple[str, ...]
    flags: tuple[str, ...] = ()
    tokens: list[Token] = field(default_factory=list)
    # The user's own files, by name; each is read when it is first needed.
    files: dict[str, SourceFile | None] = field(default_factory=dict)
    # Each #define and #undef, with the number of tokens before it.
    history: list[tuple[int, str, Macro | None]] = field(default_factory=list)
    # The blocks that an earlier run wrote. Only their originals are read.
    generated: list[Generated] = field(default_factory=list)

    @cached_property
    def is_c23(self) -> bool:
        return has_keywords({name: each.body for name, each in self.macros_at(0).items()})

    @cached_property
    def has_openmp(self) -> bool:
        flags = [found for each in self.command if (found := _OPENMP_FLAG.fullmatch(each))]
        return bool(flags) and not flags[-1][1]

    def is_asleep(self, pragma: str) -> bool:
        """Whether it is an OpenMP directive that the compiler will ignore."""
        is_simd = "-fopenmp-simd" in self.command and "simd" in words_of(pragma)
        return pragma.startswith(OPENMP) and not (self.has_openmp or is_simd)

    def respell(self) -> None:
        """Put older C for C23, and keep each macro's place among the tokens."""
        cuts = sorted({0, len(self.tokens), *(at for at, _, _ in self.history)})
        tokens: list[Token] = []
        moved = {0: 0}
        for start, stop in pairwise(cuts):
            tokens += in_older_c(self.tokens[start:stop], self.is_c23)
            moved[stop] = len(tokens)
        self.tokens = tokens
        self.history = [(moved[at], name, macro) for at, name, macro in self.history]

    def macros_at(self, position: int) -> dict[str, Macro]:
        latest = {name: macro for at, name, macro in self.history if at <= position}
        return {name: macro for name, macro in latest.items() if macro is not None}

    def file(self, name: str) -> SourceFile | None:
        if name in self.files and self.files[name] is None and Path(name).is_file():
            self.files[name] = SourceFile(name)
        return self.files.get(name)

    @cached_property
    def sources(self) -> list[SourceFile]:
        return [source for name in list(self.files) if (source := self.file(name))]

    @cached_property
    def definitions(self) -> dict[str, set[str]]:
        """The words of each macro that the user's files define, whatever `#if` is around it."""
        bodies: dict[str, set[str]] = {}
        for source in self.sources:
            for each in source.directives:
                if each.name == "define" and len(each.words) > 1:
                    name, *rest = each.words[1:]
                    is_function = (
                        rest[:1] == ["("] and f"{name}(" in source.text[each.start : each.stop]
                    )
                    parameters = rest[: rest.index(")")] if is_function and ")" in rest else []
                    bodies.setdefault(name, set()).update(set(rest) - set(parameters))
        return bodies

    @cached_property
    def like_ours(self) -> frozenset[str]:
        """The names that begin as those of generated code do."""
        names = {*(token.text for token in self.tokens), *(name for _, name, _ in self.history)}
        return frozenset(name for name in names if name[:2] in ("lw", "LW"))

    def word(self, tokens: Sequence[Token], at: int) -> Word | None:
        """What the user typed for a token. One from a macro gets the first word of its line."""
        token, source = tokens[at], self.file(tokens[at].file)
        if source is None or not (line := source.lines.get(token.line)):
            return None
        if same := line.get(token.typed or token.text):
            return same[min(token.repeat, len(same) - 1)]
        return next(iter(line.values()))[0]

    def place(self, tokens: Sequence[Token], at: int) -> Place:
        word, source = self.word(tokens, at), self.file(tokens[at].file)
        if word is None or source is None:
            return Place(tokens[at].file, tokens[at].line, 1)
        return source.place(word.offset)

    def expand(self, start: int, stop: int, definitions: Sequence[str]) -> list[Token]:
        """A piece of the main file, preprocessed alone after `definitions`."""
        line = f"#line {self.source.line_of(start)}"
        text = "\n".join([*definitions, line, _without_line_directives(self.source, start, stop)])
        piece = TranslationUnit(self.source, self.command)
        _read(piece, _run(self.source, text, self.command))
        # The command may have an `-include`.
        own = [each for each in piece.tokens if each.file == self.source.name]
        return list(in_older_c(own, self.is_c23))

    def with_text(self, text: str) -> "TranslationUnit":
        """The unit that the file would be with this text."""
        return preprocessed(SourceFile(self.source.name, text), self.command, self.flags)


def preprocess(
    path: str,
    include: Sequence[str],
    define: Sequence[str],
    command: Sequence[str] | None = None,
    *,
    as_built: bool = False,
) -> TranslationUnit:
    """`command` is the compiler with its flags. It runs in the file's folder.

    Of a block that an earlier run wrote only the original is read, unless the file is `as_built`.
    """
    flags = (*(f"-I{Path(each).absolute()}" for each in include), *(f"-D{d}" for d in define))
    command = (*compiler_command(), "-fopenmp") if command is None else tuple(command)
    return preprocessed(SourceFile(path), command, flags, as_built)


def preprocessed(
    source: SourceFile, command: tuple[str, ...], flags: tuple[str, ...], as_built: bool = False
) -> TranslationUnit:
    generated = [] if as_built else list(generated_blocks(source))
    additions = (span for block in generated for span in block.additions)
    source.hide(() if as_built else (*helper_sections(source), *additions))
    text = _without_line_directives(source, 0, len(source.text))
    unit = TranslationUnit(source, command, flags, files={source.name: source}, generated=generated)
    _read(unit, _run(source, text, (*command, *flags, "-dD")))
    unit.respell()
    return unit


def _without_line_directives(source: SourceFile, start: int, stop: int) -> str:
    """So that the lines in the preprocessor's output are the file's real ones."""
    parts = []
    for each in source.directives_between(start, stop):
        if each.name == "line" or each.name.isdigit():
            breaks = NEWLINE.findall(source.text, each.start, each.stop)
            parts += [source.text[start : each.start], *breaks]
            start = each.stop
    return "".join([*parts, source.text[start:stop]]).removeprefix("\ufeff")


def _run(source: SourceFile, text: str, command: Sequence[str]) -> str:
    # Standard input looks for "headers" in the current folder first, as a file does in its own.
    done = run_command(
        [*command, "-E", "-w", "-x", "c", "-"],
        text.encode(errors="surrogateescape") + b"\n",
        cwd=Path(source.name).parent,
        env=os.environ | {"LC_ALL": "C"},
    )
    if not done.returncode:
        return done.stdout.decode(errors="surrogateescape")
    complaint = done.stderr.decode(errors="replace").strip()
    if not (found := _DIAGNOSTIC.search(complaint)):
        raise SourceError(f"the preprocessor failed: {complaint}", Place(source.name))
    file, line, column, message = found.groups()
    if "No such file" in message or "file not found" in message:
        message += "; name the header's folder with -I"
    raise SourceError(message, Place(_path(source, file), int(line), int(column or 0)))


def _path(source: SourceFile, reported: str) -> str:
    if reported == _STDIN:
        return source.name
    return reported if reported.startswith("<") else str(Path(source.name).parent / reported)


def _read(unit: TranslationUnit, output: str) -> TranslationUnit:
    file, line, is_users = "", 0, False
    path = cache(partial(_path, unit.source))
    # A system header's macro breaks the user's line into several.
    repeats: dict[tuple[str, int, str], int] = {}
    for text in output.split("\n"):
        text = text.strip()
        if not text.startswith("#"):
            if "\\" in text:
                text = _UNIVERSAL_NAME.sub(lambda found: chr(int(found[1] or found[2], 16)), text)
            for word in TOKEN.findall(text):
                repeat = repeats[file, line, word] = repeats.get((file, line, word), -1) + 1
                unit.tokens.append(Token(word, file, line, repeat))
        elif marker := _LINE_MARKER.match(text):
            name = os.fsdecode(codecs.escape_decode(os.fsencode(marker[2]))[0])
            file, line = path(name), int(marker[1]) - 1
            is_users = "3" not in marker[3] and name != "<built-in>"
            if is_users and not file.startswith("<"):
                unit.files.setdefault(file, None)
        elif found := _DEFINITION.match(text):
            parameters = None if found[2] is None else tuple(re.findall(r"[^\s,]+", found[2]))
            macro = Macro(found[1], parameters, found[3], file, is_users)
            unit.history.append((len(unit.tokens), macro.name, macro))
        elif text.startswith("#undef "):
            unit.history.append((len(unit.tokens), text.split()[1], None))
        elif not unit.is_asleep(pragma := " ".join(text.split())):
            unit.tokens.append(Token(pragma, file, line))
        line += 1
    return unit
