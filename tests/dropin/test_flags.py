"""What a command line means, and what its flags allow."""

import shlex

import pytest

from loopwright.dropin.command import Command, Role
from loopwright.dropin.listing import Listing
from loopwright.dropin.settings import Settings
from loopwright.dropin.tools import Untouched
from tests.dropin.projects import CLANG, needs_clang, write

pytestmark = pytest.mark.usefixtures("project")


def command(line):
    return Command.of(shlex.split(line))


def settings(flags, text="int x;", compiler="gcc"):
    write({"x.c": text})
    given = command(f"{compiler} -O2 {flags} -c x.c")
    return Settings.of(given, Listing.of(given, "x.c"))


def test_a_value_is_no_source():
    given = command(
        "ccache gcc -include a.c -MF b.c -o c.c -D d.c e.c -xc f -x none g -Wp,-MD,h.c,-DI"
    )
    assert given.compiler == ("ccache", "gcc")
    assert [each.words[0] for each in given.sources] == ["e.c", "f"]
    assert given.words(Role.PREPROCESSOR) == ["-include", "a.c", "-D", "d.c", "-Wp,-DI"]
    assert not given.words(Role.CODE, Role.OTHER)


@pytest.mark.parametrize(
    ("line", "output"),
    [("-c a/x.y.c", "x.y.o"), ("-c -S x.c", "x.s"), ("-c x.c -oa -o 'b c'", "b c")],
)
def test_the_output_is_where_the_compiler_puts_it(line, output):
    given = command(f"gcc {line}")
    assert given.output(given.sources[0]) == output


def test_response_files_are_read_as_gcc_reads_them():
    write({"outer": """-DA="b c"\n@inner  'it\\'s.c' x\\ y.c""", "inner": '-DS=\\"s\\" "-I"d'})
    given = command("gcc @outer @missing")
    assert given.words(*Role) == ["-DA=b c", '-DS="s"', "-Id", "it's.c", "x y.c", "@missing"]
    write({"self": "@self"})
    assert command("gcc @self").words(*Role) == ["@self"]


@pytest.mark.parametrize(
    ("flags", "fp"),
    [
        ("-march=x86-64", "strict"),
        ("-mfma", "fma"),
        ("-mfma -std=c11", "strict"),
        ("-mfma -ffp-contract=off", "strict"),
        ("-Ofast", "fast"),
        ("-Ofast -O2 -march=x86-64", "strict"),
        ("-ffast-math -fno-finite-math-only", "fast"),
        ("-Ofast -fno-finite-math-only", "fast"),
        ("-ffast-math -fno-associative-math -march=x86-64", "strict"),
        ("-ffast-math -fno-fast-math -march=x86-64", "strict"),
    ],
)
@pytest.mark.skipif("__import__('platform').machine() != 'x86_64'")
def test_fp_follows_the_flags(flags, fp):
    assert settings(flags).fp == fp


@pytest.mark.skipif("__import__('platform').machine() != 'x86_64'")
def test_the_vectors_are_those_of_the_flags():
    found = [settings(f"-march={each}").vectors for each in ("x86-64", "haswell", "skylake-avx512")]
    assert found == [(128, 16), (256, 16), (512, 32)]


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        *((each, "") for each in ("-O0", "-Os", "-fwrapv", "-fsanitize=address", "--coverage")),
        *((each, "") for each in ("-frounding-math", "-ffreestanding", "-D_OPENMP", "-save-temps")),
        ("", "int f(void) { return fetestexcept(1); }"),
        ("", 'asm(".incbin \\"data\\"");'),
        ("", 'const char *s = R"(\n)";'),
    ],
)
def test_some_builds_are_left_alone(flags, text):
    with pytest.raises(Untouched):
        settings(flags, text)


@needs_clang
def test_a_pragma_that_still_needs_a_macro_leaves_the_file_alone():
    with pytest.raises(Untouched, match="`BYTES`"):
        settings("", "#define BYTES 1\n#pragma pack(push, BYTES)\n", CLANG)


def test_a_flag_may_be_taken_back():
    assert not settings("-fwrapv -fno-wrapv -fopenmp -fno-openmp").has_openmp


def test_a_file_with_stubs_of_openmp_gets_no_threads():
    assert not settings("", "static int omp_get_thread_num(void) { return 0; }").may_add_threads
    assert settings("", "#include <omp.h>\n#define omp_get_thread_num() 0").may_add_threads


def test_only_the_users_own_loops_count():
    def has_loops(text):
        write({"x.c": f"#include <stdlib.h>\n{text}"})
        return Listing.of(command("gcc -O2"), "x.c").has_loops()

    assert not has_loops('#define L for (;;)\nvoid f(void) { do "for (;;)"; while (0); }')
    assert has_loops("#define L for (;;)\nvoid f(void) { L; }")
