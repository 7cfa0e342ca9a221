"""The flags that give our objects their OpenMP runtime."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator

from loopwright.dropin.command import Command, Role

# An object defines this before the name of each function of the runtime that it would call. An
# archive's index has it too, even if the archive is thin.
NEEDS = "loopwright_needs_"


def runtime_flags(command: Command, objects: Iterable[str] = ()) -> list[str]:
    """For the command's inputs and these others; none if they need none."""
    if {"-r", "-nostdlib", "-nodefaultlibs"}.intersection(command.words(Role.LINKER)):
        return []
    names = {name for path in (*_inputs(command), *objects) for name in _needs(path)}
    if not names:
        return []
    # A weak reference neither takes a member from an archive nor keeps a shared library needed.
    flags = [",".join(["-Wl", *(f"-u,{name}" for name in sorted(names))])]
    if any(name.startswith("__kmpc") for name in names):
        from loopwright.dropin.tools import quietly

        found = quietly([*command.compiler, "-print-file-name=libomp.so"]).stdout.strip()
        library = os.fsdecode(found) if os.path.isabs(found) else "-lomp"
    elif command.has_openmp:
        # If that is clang's runtime, it has libgomp's functions too, and must be the only one.
        return [*flags, "-Wl,--no-as-needed"]
    else:
        library = "-lgomp"
    # Not `-fopenmp`, which would wake the pragmas of any source in the command.
    flags += [f"-Wl,--push-state,--no-as-needed,{library},--pop-state", "-pthread"]
    return flags + ["-ldl"] * ("-static" in command.words(Role.LINKER))


def _inputs(command: Command) -> Iterator[str]:
    """The objects and archives that it may name, in `-Wl` and by `-l` too."""
    yield from (e.words[0] for e in command.arguments if e.role is Role.INPUT and not e.is_c)
    given = (each.words for each in command.arguments if each.role is Role.LINKER)
    joined = [words[1] if words[0] == "-Xlinker" else "".join(words) for words in given]
    words = [w for each in joined for w in (each.split(",") if each[:4] == "-Wl," else [each])]
    folders = [each[2:] for each in words if each.startswith("-L")]
    folders += [*os.environ.get("LIBRARY_PATH", "").split(os.pathsep), "/usr/local/lib"]
    for word in words:
        if word.startswith("-l"):
            name = word[3:] if word.startswith("-l:") else f"lib{word[2:]}.a"
            yield from (os.path.join(folder, name) for folder in folders)
        elif not word.startswith("-"):
            yield word


def _needs(path: str) -> set[str]:
    """A shared library has been linked already."""
    if not os.path.isfile(path) or re.search(r"\.so(\.\d+)*$", path) or not os.path.getsize(path):
        return set()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return {each.decode() for each in re.findall(rb"%b(\w+)\0" % NEEDS.encode(), content)}
