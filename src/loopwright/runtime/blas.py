"""Where to find BLAS."""

from loopwright.ir.errors import CompileError
from loopwright.ir.process import NO_FORK


def wheel_flags() -> tuple[str, ...]:
    """The compiler flags that bind the calls to the scipy-openblas32 wheel."""
    try:
        with NO_FORK:
            import scipy_openblas32 as wheel
    except ImportError:
        raise CompileError("as_matmul needs BLAS: install Loopwright's extra `blas`") from None
    folder = wheel.get_lib_dir()
    renamed = (f"-Dcblas_{kind}gemm=scipy_cblas_{kind}gemm" for kind in "sd")
    return *renamed, f"-L{folder}", f"-l{wheel.get_library()}", "-Xlinker", f"-rpath={folder}"
