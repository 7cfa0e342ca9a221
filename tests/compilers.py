"""A fixture that runs a test under each compiler, with no warning allowed."""

import shutil

import pytest

# A trap needs no runtime library. It ends the test run at the first undefined operation.
_TRAPS = "-fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error"
_COMPILERS = {
    "gcc": (shutil.which("gcc"), ""),
    "clang": (shutil.which("clang") or shutil.which("clang-19"), ""),
    "ubsan": (shutil.which("gcc"), _TRAPS),
}


@pytest.fixture(params=_COMPILERS)
def each_compiler(request, monkeypatch):
    found, flags = _COMPILERS[request.param]
    if not found:
        pytest.skip(f"no compiler for {request.param}")
    monkeypatch.setenv("CC", f"{found} -Wall -Werror {flags}")
