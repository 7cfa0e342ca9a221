from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from random import Random

import pytest

import loopwright as lw
from loopwright.auto.rules import BUILTIN_RULES
from loopwright.fuzz.campaign import run_campaign
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.irregular import random_irregular_kernel
from loopwright.fuzz.isolation import available_toolchains
from loopwright.fuzz.judge import IRREGULAR_STEPS
from loopwright.fuzz.kernels import KernelWriter, random_kernel
from loopwright.fuzz.optimizer import optimize_for_tiny_machine
from loopwright.fuzz.specimen import Toolchain
from loopwright.fuzz.steps import random_steps
from loopwright.schedule.registry import STEPS

TOOLCHAINS = available_toolchains()


@pytest.mark.slow
def test_every_step_is_drawn_with_arguments_that_get_it_accepted(tmp_path):
    waiting = set(STEPS)
    for seed in range(600):
        dice = Dice(Random(seed))
        schedule = lw.Schedule(random_kernel(dice, "python", fp="fast").load(tmp_path), fp="fast")
        for line, is_enabler in islice(random_steps(dice, schedule), 30):
            if (name := line.partition("(")[0]) in waiting or (
                is_enabler and len(schedule.log) < 6
            ):
                with suppress(lw.ScheduleError):
                    schedule.apply(line)
                    waiting.discard(name)
            if not waiting:
                return
    pytest.fail(f"fuzz/draws.py needs a draw that fits {waiting}")


@pytest.mark.parametrize(
    "toolchain",
    [pytest.param(each, marks=[pytest.mark.slow] * (not each.sanitized)) for each in TOOLCHAINS],
    ids=str,
)
def test_a_seeded_campaign_finds_nothing(toolchain):
    kernels = 4 if toolchain.sanitized else 6
    seed = TOOLCHAINS.index(toolchain)
    campaign = run_campaign(
        seconds=600, seed=seed, kernels=kernels, only="kernels", toolchains=[toolchain]
    )
    assert [(each.message, each.case) for each, _ in campaign.failures] == []
    assert campaign.tally.count("accepted") > 4 * kernels
    assert campaign.tally.events["witnesses replayed"]
    assert campaign.tally.events["programs compiled and run"] >= kernels


def test_any_executor_will_do():
    with ThreadPoolExecutor(1) as threads:
        campaign = run_campaign(seconds=600, kernels=1, executor=threads)
    assert campaign.tally.checked and not campaign.failures


def test_a_toolchain_that_cannot_start_is_an_error_and_not_a_finding():
    with pytest.raises(lw.CompileError):
        run_campaign(seconds=600, kernels=1, toolchains=[Toolchain("no-such-compiler")])


@pytest.mark.parametrize("language", ["python", "c"])
def test_kernels_cover_the_constructs(language):
    text = "".join(random_kernel(Dice(Random(seed)), language).source for seed in range(300))
    wanted = {
        "python": ["range(i)", ", -2):", "range(0):", "else:", " // ", " % ", "np.empty", "return"],
        "c": ["< i;", "-= 2)", "< 0;", "else {", " / 2", " % ", "unsigned char", "float"],
    }
    assert [each for each in (*wanted[language], "[index[", "+=") if each not in text] == []


@pytest.mark.slow
def test_kernels_reach_every_rule_of_the_optimiser(tmp_path, monkeypatch):
    idioms = KernelWriter.idioms
    # In equal shares, the rare ones come up sooner.
    monkeypatch.setattr(KernelWriter, "idioms", lambda *args: dict.fromkeys(idioms(*args), 1))
    # No kernel has a register tile of its own, and calls are moved only in C.
    waiting = {type(rule).__name__ for rule in BUILTIN_RULES} - {"HandTiled", "Invariants"}
    for seed in range(400):
        fp = "strict" if seed % 4 else "fast"
        drawn = [random_kernel(Dice(Random(seed)), "python", affine=True, fp=fp)]
        if "Irregular" in waiting:
            drawn.append(random_irregular_kernel(Dice(Random(seed)), "python", fp=fp))
        for specimen in drawn:
            waiting -= optimize_for_tiny_machine(specimen.load(tmp_path), fp)[1].keys()
        if not waiting:
            return
    pytest.fail(f"no kernel of fuzz/kernels.py suits {waiting}")


@pytest.mark.slow
def test_a_seeded_campaign_on_exits_finds_nothing_and_counts_its_steps():
    campaign = run_campaign(seconds=600, kernels=3, only="irregular", toolchains=TOOLCHAINS[:1])
    assert [(each.message, each.case) for each, _ in campaign.failures] == []
    assert campaign.tally.events[IRREGULAR_STEPS] > campaign.tally.checked / 3
