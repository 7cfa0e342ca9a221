"""Each case in found.toml once broke a promise, and `verdict` is that on its last step."""

import tomllib
from pathlib import Path

import pytest

from loopwright.fuzz import session
from loopwright.fuzz.dialects import BANNER
from loopwright.fuzz.isolation import Cabin
from loopwright.fuzz.specimen import Case, Specimen, Toolchain
from loopwright.schedule import repair

CASES = tomllib.loads(Path(__file__).with_name("found.toml").read_text())["case"]


class InProcess(Cabin):
    def __init__(self, folder):
        self.folder = folder

    def begin(self, case, statements=None):
        """No timers, which would end the test run."""


@pytest.mark.parametrize("found", CASES, ids=[each["name"] for each in CASES])
def test_it_stays_mended(found, tmp_path, monkeypatch):
    # A campaign's small budget is there to save time, and no verdict is promised under it.
    monkeypatch.setattr(session, "_OPERATIONS", 1_000_000)
    if not found.get("repairable", True):
        monkeypatch.setattr(repair, "_MOST_ATTEMPTS", 0)
    source = found["source"]
    if is_python := "@lw.kernel" in source:
        source = f"# {BANNER}\nimport numpy as np\nimport loopwright as lw\n{source}"
    specimen = Specimen("python" if is_python else "c", source)
    for seed in found.get("seeds", [0]):
        case = Case(specimen, found.get("fp", "strict"), tuple(found["steps"]), seed)
        findings = session.replay(case, Toolchain("cc"), InProcess(tmp_path))
        assert [failure.message for failure in findings.failures] == []
        last = found["steps"][-1].partition("(")[0] if found["steps"] else None
        assert last is None or findings.tally.verdicts[last, found["verdict"]]
