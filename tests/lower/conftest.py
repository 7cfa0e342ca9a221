from tests.compilers import each_compiler  # noqa: F401
