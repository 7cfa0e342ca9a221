"""Generated code on AArch64, under qemu."""

import pytest

from benchmarks import emulation
from benchmarks.kernels import CASES

pytestmark = pytest.mark.skipif(
    bool(emulation.missing_tools()), reason="no gcc or qemu for AArch64"
)


def faults(folder, *names):
    cases = [CASES[name] for name in names]
    return dict(emulation.verdicts(emulation.Emulator(folder), cases, "strict", ["small"]))


def test_results_agree_with_those_of_the_source(tmp_path):
    assert list(faults(tmp_path, "fir").values()) == [None] * 4


@pytest.mark.slow
def test_threads_in_other_modes_and_fused_products_are_noticed(tmp_path, monkeypatch):
    built = emulation.Emulator.built

    def careless(self, source, fp, *flags):
        # Only the caller's thread changes its modes.
        source = source.replace(
            "if (old != modes)", "int omp_in_parallel(); if (!omp_in_parallel())"
        )
        return built(self, source, "fma" if "omp parallel if" in source else fp, *flags)

    monkeypatch.setattr(emulation.Emulator, "built", careless)
    found = faults(tmp_path, "fir")
    assert found["arm_corners.c with all teams"].startswith("it prints 'upward")
    assert found["fir by to_c, small"].startswith("y[")
    assert found["fir by opt, small"].startswith("y[")
