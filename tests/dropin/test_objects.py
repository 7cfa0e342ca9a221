"""The optimiser's own process may be stopped at any point."""

import signal
import time

import pytest

from loopwright.dropin import objects
from loopwright.dropin.tools import Built, Untouched


@pytest.mark.parametrize("disguise", [ImportError, Untouched])
def test_work_that_is_stopped_is_no_error_and_is_not_remembered(disguise, tmp_path):
    started = tmp_path / "started"

    def make(_):
        try:
            started.touch()
            time.sleep(60)
        except BaseException:
            raise disguise("as NumPy's import does") from None

    with pytest.raises(Untouched, match=r"^the compiler failed$"):
        objects._cached(str(tmp_path), make, started.exists)
    assert objects._cached(str(tmp_path), lambda _: Built(b"new"), lambda: False).content == b"new"


def test_the_end_of_its_time_is_no_error(tmp_path):
    def make(_):
        try:
            signal.raise_signal(signal.SIGXCPU)
        except BaseException:
            raise ImportError from None

    with pytest.raises(Untouched, match=r"^it took over \d+ seconds$"):
        objects._cached(str(tmp_path), make, lambda: False)
