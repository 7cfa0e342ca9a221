import pytest

from tests.dropin.projects import FILES, write


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Works in a folder that holds `FILES`, and gives the log."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOPWRIGHT_LOG", str(log := tmp_path / "log"))
    log.touch()
    write(FILES)
    yield log
    assert "internal error" not in log.read_text()
