"""`loopwright cc` builds what the compiler builds, and says what the compiler says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from loopwright.dropin import shortcut
from loopwright.runtime import lookup
from tests.dropin.projects import (
    CC,
    CLANG,
    DRIVER,
    FILES,
    KERNEL,
    PRINTED,
    WORK,
    needs_clang,
    run,
    succeed,
    threads_of,
    write,
)

pytestmark = pytest.mark.usefixtures("project")
COMPILERS = ["gcc", pytest.param(CLANG, marks=needs_clang, id="clang")]


def kernel_object(compiler="gcc"):
    succeed(*CC, compiler, "-O2", "-fPIC", "-c", WORK)
    return "work.o"


@pytest.mark.parametrize("compiler", COMPILERS)
def test_an_object_has_threads_if_we_link_it_and_one_if_we_do_not(compiler):
    inputs = kernel_object(compiler), DRIVER
    succeed(*CC, compiler, *inputs, "-o", "ours")
    succeed(compiler, *inputs, "-Wl,-z,now", "-o", "theirs")
    assert (threads_of("./ours"), threads_of("./theirs")) == (3, 1)


@pytest.mark.parametrize(
    "inputs",
    [
        "work.o -Wl,--as-needed,--gc-sections",
        "work.o -no-pie",
        "work.o -Wl,--as-needed -fopenmp",
        "work.o -static",
        "-L . -lwork",
        "-Wl,--whole-archive,libwork.a,--no-whole-archive",
        "thin.a",
        "@inputs",
    ],
)
def test_the_runtime_is_linked_however_the_object_is_named(inputs):
    succeed("ar", "rc", "libwork.a", kernel_object())
    succeed("ar", "rcT", "thin.a", "work.o")
    succeed("gcc", "-c", DRIVER)
    write({"inputs": "'work.o'"})
    assert succeed(*CC, "gcc", "main.o", *inputs.split(), "-o", "ours").stderr == ""
    succeed("gcc", "main.o", *inputs.split(), "-o", "theirs")
    assert threads_of("./ours") == 3
    assert threads_of("./theirs") == 1 or "-fopenmp" in inputs


def test_a_library_brings_its_runtime_and_may_be_unloaded():
    succeed(*CC, "gcc", "-shared", "-Wl,--no-undefined", kernel_object(), "-o", "libwork.so")
    succeed("gcc", DRIVER, "./libwork.so", "-o", "app")
    assert threads_of("./app") == 3
    host = """#include <dlfcn.h>
    #include <unistd.h>
    int main(void) {
        void *library = dlopen("./libwork.so", RTLD_NOW);
        alarm(20);
        ((void (*)(void))dlsym(library, "work"))();
        dlclose(library);
        return usleep(50000);
    }"""
    write({"host.c": host})
    succeed("gcc", "host.c", "-ldl", "-o", "host")
    assert run("./host", env={"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "active"}).returncode == 0


def test_a_program_without_our_code_gets_no_runtime():
    write({"plain.c": "int main(void) { return 0; }"})
    succeed("gcc", "-O2", "plain.c", "-o", "theirs")
    succeed(*CC, "gcc", "-O2", "plain.c", "-o", "ours")
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()


@pytest.mark.parametrize("compiler", COMPILERS)
def test_forks_and_blocked_signals_are_as_with_one_thread(compiler):
    server = """#include <signal.h>
    #include <sys/wait.h>
    #include <unistd.h>
    void work(void);
    int main(void) {
        sigset_t set;
        int status, got;
        alarm(60);
        work();
        sigemptyset(&set), sigaddset(&set, SIGUSR1), sigprocmask(SIG_BLOCK, &set, 0);
        kill(getpid(), SIGUSR1), usleep(20000), sigwait(&set, &got);
        if (!fork()) return alarm(60), work(), 7;
        work();
        wait(&status);
        return WEXITSTATUS(status);
    }"""
    write({"server.c": server})
    succeed(*CC, compiler, "server.c", kernel_object(compiler), "-o", "server")
    assert run("./server", env={**os.environ, "OMP_NUM_THREADS": "3"}).returncode == 7


def test_stubs_of_openmp_in_another_file_do_not_reach_our_loops():
    names = "omp_get_thread_num", "omp_get_num_threads", "omp_get_max_threads"
    write({"stubs.c": "".join(f"int {e}(void) {{ return {e != names[0]:d}; }}" for e in names)})
    succeed(*CC, "gcc", DRIVER, "stubs.c", kernel_object(), "-o", "app")
    assert threads_of("./app") == 3


@pytest.mark.parametrize("compiler", COMPILERS)
def test_diagnostics_and_dependencies_are_the_compilers_with_strict_old_flags(compiler):
    write({"flags": f"-O2 -g -std=c89 -pedantic-errors -Wall -MD -MP -c '{WORK}' -o 'my src/w.o'"})
    said = []
    for wrapper in [], CC:
        # With no locale, Python would choose one.
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("LC_", "LANG"))}
        done = run(*wrapper, compiler, "@flags", env=kept)
        said.append((done.returncode, done.stderr, Path("my src/w.d").read_text()))
    assert said[0] == said[1] and "unused" in said[0][1]
    succeed(*CC, compiler, DRIVER, "my src/w.o", "-o", "app")
    assert threads_of("./app") == 3
    lines = succeed("readelf", "--debug-dump=decodedline", "my src/w.o").stdout
    numbers = {int(each) for each in re.findall(r"work\.c +(\d+) ", lines)}
    assert {6, 8, 10, 11} <= numbers <= set(range(12))
    assert b"loopwright-" not in Path("my src/w.o").read_bytes()


def test_a_failing_command_fails_alike():
    for words in ["-O2", "-Wall", "-Werror", "-c", WORK], ["-O2", WORK], ["missing.c"], []:
        ours, theirs = run(*CC, "gcc", *words), run("gcc", *words)
        said = (re.sub(r"/\S*/cc\w+\.o", "", each.stderr) for each in (ours, theirs))
        assert ours.returncode == theirs.returncode == 1 and len(set(said)) == 1
    assert not Path("work.o").exists()
    assert run(*CC, "no-such-cc", "-c", WORK).returncode == 127


@pytest.mark.parametrize("flags", ["-E", "-M", "-MM -MG", "-S -o -", "-fsyntax-only", "--version"])
def test_what_makes_no_object_is_passed_on(flags):
    words = "gcc", "-O2", *flags.split(), WORK
    assert succeed(*CC, *words).stdout == succeed(*words).stdout


def test_a_source_on_standard_input_is_passed_on():
    assert run(*CC, "gcc", "-O2", "-Imy src", "-xc", "-c", "-", input=KERNEL).returncode == 0
    assert b"work" in Path("-.o").read_bytes()


def test_sources_of_any_name_are_compiled_and_linked_in_one_command():
    sleeping = """
    #ifdef _OPENMP
    #error awake
    #endif
    #define SHARE _Pragma("omp parallel num_threads(5)")
    int count;
    __attribute__((constructor)) static void once(void) { SHARE count++; }
    """
    write({"forced.h": sleeping.replace("int count", "static int count")})
    shutil.move(DRIVER, "my src/main.txt")
    flags = ["-O2", "-flto", "-include", "forced.h", "-o", "app"]
    assert succeed(*CC, "gcc", *flags, WORK, "-x", "c", "my src/main.txt").stderr == ""
    assert threads_of("./app") == 3


def test_assembly_has_the_new_loops():
    succeed(*CC, "gcc", "-S", WORK)
    succeed(*CC, "gcc", "-c", "work.s")
    succeed(*CC, "gcc", DRIVER, "work.o", "-o", "app")
    assert threads_of("./app") == 3


def test_the_users_own_openmp_stays_awake():
    own = "int team(void) { int n = 0;\n#pragma omp parallel reduction(+: n)\nn++; return n; }"
    main = "void work(void); int team(void); int main(void) { work(); return team(); }"
    write({WORK: KERNEL + own, DRIVER: main})
    succeed(*CC, "gcc", "-O2", "-fopenmp", WORK, DRIVER, "-o", "app")
    assert b"loopwright" in Path("app").read_bytes()
    assert run("./app", env={"OMP_NUM_THREADS": "4"}).returncode == 4


def test_the_cache_follows_headers_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_CACHE_DIR", str(tmp_path / "cache"))

    def built():
        """A new entry is a new file."""
        content = Path(kernel_object()).read_bytes()
        return content, [each.stat().st_ino for each in tmp_path.glob("cache/*")]

    first, entries = built()
    assert built() == (first, entries) and b"GOMP_" in first
    for entry in tmp_path.glob("cache/*"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert built()[0] == first and built()[1] != entries
    write({"my src/side.h": "#define SIDE 3\n"})
    assert b"GOMP_" not in built()[0]


COUNTING = '#!/bin/sh\ncase "$*" in *-MD*) echo >> runs;; esac\nexec gcc "$@"\n'


@pytest.mark.parametrize("side", [3, 900])
def test_a_command_is_not_run_again_until_its_text_changes(side, project):
    source = KERNEL + "".join(f"int variable_{n};" for n in range(300))
    write({WORK: source, "counting": COUNTING, "my src/side.h": f"#define SIDE {side}\n"})
    Path("counting").chmod(0o755)

    def built(*flags):
        said = succeed(*CC, "./counting", "-O2", "-MD", "-Ifirst", "-I.", *flags, "-c", WORK).stderr
        made = [Path(each).read_bytes() for each in ("work.o", "work.d")]
        for each in "work.o", "work.d":
            Path(each).unlink()
        return made, said, len(Path("runs").read_text())

    made, _, _ = first = built()
    notes = project.read_text()
    assert built() == first == (made, "", 1) and project.read_text() == 2 * notes
    warned = built("-Wall")
    assert built("-Wall") == warned and "unused" in warned[1] and warned[2] == 2
    write({WORK: "/* A comment may change a warning. */" + source})
    assert built()[2] == 3
    Path("my src/side.h").rename("side.h")
    assert b" side.h" in built()[0][1]
    write({"first/side.h": "#define SIDE 4\n"})
    assert b"first/side.h" in built()[0][1]


def test_diagnostics_on_a_terminal_have_their_colours():
    said = []
    for wrapper in [], CC, CC:
        ours, theirs = os.openpty()
        words, environment = [*wrapper, "gcc", "-O2", "-Wall", "-c", WORK], {"TERM": "xterm"}
        subprocess.run(words, stderr=theirs, env={**os.environ, **environment}, check=True)
        said.append(os.read(ours, 2**16))
    assert len(set(said)) == 1 and b"\x1b[" in said[0]


def test_the_compilers_object_stays_if_ours_cannot_be_made(project):
    write({"picky": '#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec gcc "$@"\n'})
    Path("picky").chmod(0o755)
    assert succeed(*CC, "./picky", "-O2", WORK, DRIVER, "-o", "app").stderr == ""
    assert threads_of("./app") == 1 and "untouched: the compiler could not" in project.read_text()


def test_a_link_that_has_no_runtime_still_succeeds():
    write({"bare": '#!/bin/sh\ncase "$*" in *gomp*) rm -f app; exit 1;; esac\nexec gcc "$@"\n'})
    Path("bare").chmod(0o755)
    assert succeed(*CC, "./bare", DRIVER, kernel_object(), "-o", "app").stderr == ""
    assert threads_of("./app") == 1


def test_neither_a_file_without_loops_nor_a_cached_one_imports_the_optimiser():
    kernel_object()
    for source in DRIVER, WORK:
        words = "-X", "importtime", *CC[1:], "gcc", "-O2", "-fPIC", "-c", source
        imported = set(re.findall(r"\| +([\w.]+)", succeed(sys.executable, *words).stderr))
        assert "loopwright.dropin.wrapper" in imported
        assert not imported & {"numpy", "islpy", "typer", "dataclasses", "loopwright.ir"}


def test_a_command_that_gained_nothing_is_passed_on_until_a_header_changes(project):
    def built():
        words = "-X", "importtime", *CC[1:], "gcc", "-O2", "-Wall", "-c", WORK
        told = succeed(sys.executable, *words).stderr
        assert "unused" in told
        return "dropin.wrapper" in told, b"GOMP_" in Path("work.o").read_bytes()

    write({"my src/side.h": "#define SIDE 3\n"})
    assert [built(), built()] == [(True, False), (False, False)]
    assert project.read_text().count("untouched: no loop can gain") == 2
    write({"my src/side.h": FILES["my src/side.h"]})
    assert [built(), built()] == [(True, True)] * 2


@pytest.mark.parametrize("setting", ["", "XDG_CACHE_HOME", "LOOPWRIGHT_CACHE_DIR"])
def test_such_commands_are_kept_with_the_rest_of_the_cache(setting, monkeypatch, tmp_path):
    for each in "XDG_CACHE_HOME", "LOOPWRIGHT_CACHE_DIR":
        monkeypatch.setenv(each, str(tmp_path) if each == setting else "")
    assert Path(shortcut.folder()) == lookup.directory()


def test_the_log_has_a_race_though_nothing_gains(project):
    loop = "#pragma omp parallel for\nfor (int i = 1; i < n; i++) a[i] = a[i - 1] * 2;"
    write({"x.c": f"void f(int n, float *a) {{\n{loop}\n}}\n"})
    succeed(*CC, "gcc", "-O2", "-fopenmp", "-c", "x.c")
    assert "x.c:3: warning: its threads race with n = 3" in project.read_text()


@pytest.mark.skipif(not shutil.which("cmake"), reason="no CMake")
def test_cmake_takes_it_as_a_launcher():
    rules = f"""cmake_minimum_required(VERSION 3.21)
    project(app C)
    add_library(work STATIC "{WORK}")
    add_executable(app "{DRIVER}")
    target_link_libraries(app work)"""
    write({"CMakeLists.txt": rules})
    launchers = (f"-DCMAKE_C_{each}_LAUNCHER={';'.join(CC)}" for each in ("COMPILER", "LINKER"))
    succeed("cmake", "-B", "my build", "-DCMAKE_BUILD_TYPE=Release", *launchers)
    succeed("cmake", "--build", "my build", "-j", "2")
    done = run("my build/app", env={"OMP_NUM_THREADS": "3"})
    assert (done.returncode, done.stdout.split()[:2]) == (3, PRINTED.split()[:2])


@pytest.mark.parametrize("variable", ["DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"])
def test_dependencies_that_a_variable_asks_for_are_written_once_each_time(variable, monkeypatch):
    monkeypatch.setenv(variable, "needs")
    written = []
    for wrapper in [], CC, CC:
        succeed(*wrapper, "gcc", "-O2", "-c", WORK)
        written.append(Path("needs").read_text())
        Path("needs").unlink()
    assert len(set(written)) == 1
