"""Settings that every test shares."""

import gc
import os
import signal

import pytest

# Tests run more threads than there are cores, where spinning would starve the others.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"

# The memos of thousands of tests make each collection long.
gc.set_threshold(200_000, 20, 20)

# Tests are small, and would otherwise reach only the source's loops.
os.environ["LOOPWRIGHT_VERSIONS"] = "off"
# What runs must not depend on whether an earlier test has imported Numba.
os.environ["LOOPWRIGHT_NUMBA"] = "off"

# A shell starts a background job with SIGINT ignored. Python then installs no handler, and neither
# would any process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})


@pytest.fixture(autouse=True, scope="session")
def scratch_cache(tmp_path_factory):
    """Keep the tests' binaries out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOPWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
