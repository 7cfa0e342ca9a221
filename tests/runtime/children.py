"""For tests that change their process, or would hang or crash it if they failed."""

import multiprocessing
import warnings


def in_a_child(function):
    """Run it in a forked child, which must end well."""
    child = multiprocessing.get_context("fork").Process(target=function)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status == 0, "it hung" if status is None else f"it ended with status {status}"
