"""Random sequences of steps, as lines of a script. Every registered step takes part."""

from collections.abc import Collection, Iterator
from functools import partial

from loopwright.fuzz.dice import Dice
from loopwright.fuzz.draws import DRAWS
from loopwright.fuzz.stage import Draw, NoFit, Picker, given
from loopwright.schedule.registry import STEPS
from loopwright.schedule.schedule import Schedule

_MOST_MISFITS = 40


def random_steps(
    dice: Dice, schedule: Schedule, favoured: Collection[str] = ()
) -> Iterator[tuple[str, bool]]:
    """Steps for the schedule as it stands at each turn, and whether each only enables the next."""
    draws = {name: DRAWS.get(name, (3, partial(_by_signature, name))) for name in sorted(STEPS)}
    shares = {name: share * (20 if name in favoured else 1) for name, (share, _) in draws.items()}
    # A mark that comes first is one that all later steps have to respect.
    goal, misfits = dice.weighted({None: 8, "parallelize": 1, "vectorize": 1}), 0
    while misfits < _MOST_MISFITS:
        name, goal = goal or dice.weighted(shares), None
        try:
            draw = draws[name][1](Picker(dice, schedule._state.proven.program, schedule.fp))
        except NoFit:
            misfits += 1
            continue
        before, misfits = schedule.log, 0
        # Not spelt by the log's own code, which is under test.
        words = [*map(repr, draw.args), *(f"{k}={v!r}" for k, v in draw.keywords.items())]
        yield f"{draw.enabler or name}({', '.join(words)})".replace("'", '"'), bool(draw.enabler)
        if draw.enabler and schedule.log != before:
            goal = name


def _by_signature(step: str, stage: Picker) -> Draw:
    """Serves a new step until it has a draw of its own."""
    args: list[object] = []
    for name, parameter in STEPS[step].signature.parameters.items():
        if parameter.default is not parameter.empty:
            break
        if parameter.annotation is int:
            args.append(stage.factor())
        elif parameter.kind is parameter.VAR_POSITIONAL:
            args += stage.nest(1, 3)
        elif parameter.annotation is str:
            args.append(stage.pick(list(stage.program.array)) if name == "array" else stage.loop())
        else:
            args.append(stage.nest(1, 3) if parameter.annotation == tuple[str, ...] else [])
    return given(*args)
