"""A stored translation serves another process only where it still holds."""

import os
import subprocess
import sys

MAIN = """
import os, sys
import numpy as np
import loopwright as lw
from loopwright import specialisations
from helper import step

if "warm" in sys.argv:
    specialisations.tailored = None
COUNT = int(os.environ["COUNT"])

@lw.jit
def f(a):
    total = lw.f32(0)
    for _ in range(COUNT):
        total += step(a).sum()
    return total

print(f(np.ones(int(os.environ["LENGTH"]), np.float32)))
"""


def test_it_is_reused_unless_code_or_a_captured_value_has_changed(tmp_path):
    def run(*flags, factor=2, count=1, length=3):
        (tmp_path / "helper.py").write_text(f"def step(a):\n    return {factor} * a\n")
        settings = {"COUNT": count, "LENGTH": length, "LOOPWRIGHT_CACHE_DIR": tmp_path / "cache"}
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        command = [sys.executable, "-B", tmp_path / "main.py", *flags]
        return float(subprocess.check_output(command, env=environment))

    (tmp_path / "main.py").write_text(MAIN)
    assert run() == 6
    assert run("warm", length=5) == 10
    assert run(count=4) == 24
    assert run(factor=3) == 9
