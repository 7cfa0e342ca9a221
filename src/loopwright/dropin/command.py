"""A command line of gcc or clang, and what each of its arguments is for."""

import os
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple


class Role(Enum):
    INPUT = auto()
    OUTPUT = auto()
    # `-c`, `-S` and `-x`.
    MODE = auto()
    PREPROCESSOR = auto()
    # It asks for diagnostics, dependencies or some other report, and changes no code.
    REPORT = auto()
    LINKER = auto()
    # It may change the code that is made.
    CODE = auto()
    # The command makes no object, or we cannot tell what it does.
    OTHER = auto()


class Argument(NamedTuple):
    role: Role
    words: tuple[str, ...]
    # For an input, the `-x` that is in force.
    language: str = "none"

    @property
    def is_c(self) -> bool:
        is_named_so = self.language == "none" and self.words[0].endswith(".c")
        return self.role is Role.INPUT and (self.language == "c" or is_named_so)


_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
_MOST_RESPONSE_FILES = 2000
_RESPONSE_WORD = r"""(?s)(?:[^\s\\'"]|\\.|'(?:[^\\']|\\.)*'|"(?:[^\\"]|\\.)*")+"""
# The options whose value may be the next word.
_VALUED = {
    Role.OUTPUT: "-o",
    Role.MODE: "-x",
    Role.PREPROCESSOR: "-I -D -U -A -include -imacros -isystem -iquote -idirafter -iprefix "
    "-iwithprefix -iwithprefixbefore -isysroot -imultilib -imultiarch -ivfsoverlay -include-pch",
    Role.REPORT: "-MF -MT -MQ -MJ -aux-info -dumpbase -dumpbase-ext -dumpdir "
    "--serialize-diagnostics",
    Role.LINKER: "-l -L -T -u -z -e -Xlinker -rpath",
    Role.CODE: "-B -G --param --sysroot -specs -target -mllvm -Xassembler -resource-dir",
    Role.OTHER: "-Xpreprocessor -Xclang -wrapper -arch",
}
_ROLE_OF_VALUED = {name: role for role, names in _VALUED.items() for name in names.split()}
# The first that matches counts.
_PATTERNS = (
    (Role.OTHER, r"-(E|MM?|###|fsyntax-only|(print|dump|emit|save-temps).*)"),
    (Role.MODE, r"-(c|S|x.+)"),
    (Role.OUTPUT, r"-o.+"),
    (Role.PREPROCESSOR, r"-([IDU].+|i.+|nostdinc|undef|trigraphs|finput-charset=.*)"),
    (Role.LINKER, r"-([lLT].+|Wl,.*|r|nostdlib|nodefaultlibs)|--?(shared|static.*)"),
    (Role.REPORT, r"-(Wa,(.*,)?(-a|--MD).*|[HPv]|CC?|d[A-Za-z]|M.+|R.+)|--?pedantic.*"),
    (Role.REPORT, r"-f(diagnostics|dump|opt-info|time-|save-optim|analyzer|callgraph-info).*"),
    (Role.CODE, r"-(Wa,|Wno-).*|--(param|sysroot|target|specs|gcc-toolchain|rtlib|ld-path)=.*"),
    (Role.REPORT, r"-W.*"),
    (Role.OTHER, r"--.*"),
    (Role.CODE, r"-.+"),
)


class Command(NamedTuple):
    """`compiler` may be several words, as in `ccache gcc`."""

    compiler: tuple[str, ...]
    arguments: tuple[Argument, ...]

    @staticmethod
    def of(words: Sequence[str], folder: str = "") -> "Command":
        """Response files are looked for in `folder`."""
        length = 1 + (os.path.basename(words[0]) in _LAUNCHERS)
        return Command(tuple(words[:length]), tuple(_arguments(_expanded(words[length:], folder))))

    def words(self, *roles: Role) -> list[str]:
        return [word for each in self.arguments if each.role in roles for word in each.words]

    @property
    def sources(self) -> list[Argument]:
        return [each for each in self.arguments if each.is_c]

    @property
    def stops_at(self) -> str | None:
        """`-S` or `-c`, or None if it links."""
        return next((each for each in ("-S", "-c") if each in self.words(Role.MODE)), None)

    @property
    def makes_whole_program(self) -> bool:
        """Whether it links a program of one file."""
        is_library = not {"-shared", "-r"}.isdisjoint(self.words(Role.LINKER))
        return not (self.stops_at or is_library) and len(self.words(Role.INPUT)) == 1

    @property
    def has_openmp(self) -> bool:
        return self.last(r"-f(no-)?openmp(=.*)?").startswith("-fopenmp")

    def output(self, source: Argument) -> str:
        """Where a command that does not link puts what it makes of a source."""
        for each in reversed(self.arguments):
            if each.role is Role.OUTPUT:
                return "".join(each.words)[2:]
        stem = os.path.splitext(os.path.basename(source.words[0]))[0]
        return stem + (".s" if self.stops_at == "-S" else ".o")

    def alone(self, source: str) -> list[str]:
        """The words that read one source as this command does, but report nothing."""
        # With no `-x`, g++ takes a `.c` file for C++, as it may in the command.
        named = [source] if source.endswith(".c") else ["-x", "c", source]
        return [*self.compiler, *self.words(Role.CODE, Role.PREPROCESSOR), "-w", *named]

    def last(self, pattern: str) -> str:
        """The last of its flags for the code that matches, or nothing."""
        return next((w for w in reversed(self.words(Role.CODE)) if re.fullmatch(pattern, w)), "")


def _expanded(words: Sequence[str], folder: str) -> list[str]:
    """With the words of each response file in its place. One that cannot be read stays."""
    found, pending, opened = [], list(reversed(words)), 0
    while pending:
        path = os.path.join(folder, (word := pending.pop())[1:])
        if word.startswith("@") and os.path.isfile(path) and opened < _MOST_RESPONSE_FILES:
            opened += 1
            with open(path, "rb") as file:
                quoted = re.findall(_RESPONSE_WORD, os.fsdecode(file.read()))
            pending += map(_unquoted, reversed(quoted))
        else:
            found.append(word)
    return found


def _unquoted(word: str) -> str:
    """Unlike in a shell, a backslash escapes inside either kind of quotes."""

    def plain(found: re.Match[str]) -> str:
        return found[1] or re.sub(r"(?s)\\(.)", r"\1", found[3])

    return re.sub(r"""(?s)\\(.)|(['"])((?:\\.|(?!\2)[^\\])*)\2""", plain, word)


def _arguments(words: list[str]) -> Iterator[Argument]:
    language, rest = "none", iter(words)
    for word in rest:
        if word.startswith("-Wp,"):
            yield from _for_preprocessor(word.split(",")[1:])
            continue
        given, role = (word,), _ROLE_OF_VALUED.get(word)
        if role is None:
            role = next((r for r, each in _PATTERNS if re.fullmatch(each, word, re.S)), Role.INPUT)
            yield Argument(role, given, language)
        elif (value := next(rest, "")) in ("-include-pch", "-include") and word == "-Xclang":
            # How CMake gives clang a precompiled header: the first is dropped for the second.
            header = next(rest, ""), next(rest, "")
            role = Role.REPORT if value == "-include-pch" else Role.PREPROCESSOR
            yield Argument(role, (word, value, *header))
        else:
            yield Argument(role, (word, value))
        if role is Role.MODE and word.startswith("-x"):
            language = word[2:] or value


def _for_preprocessor(words: list[str]) -> Iterator[Argument]:
    """There, `-MD` and `-MMD` name their file."""
    for each in _arguments([re.sub(r"^-MM?D$", "-MF", word) for word in words]):
        role = each.role if each.role in (Role.PREPROCESSOR, Role.REPORT) else Role.OTHER
        yield Argument(role, (",".join(["-Wp", *each.words]),))
