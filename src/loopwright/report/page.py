"""Stories as HTML. All that came from the user is escaped, by Jinja or by Pygments."""

import difflib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jinja2
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from loopwright.ir.errors import IllegalSchedule, UnprovenSchedule
from loopwright.ir.program import Program
from loopwright.report.plot import RAMP
from loopwright.report.slices import drawable
from loopwright.report.story import Stage, Story
from loopwright.report.views import (
    PlaneView,
    deepest,
    lead_after,
    looks,
    order_of,
    views,
    witness_view,
)

# Plots take time and room. Once this many steps have them, only refusals and the last step do.
MOST_PLOTTED_STEPS = 60


@dataclass(frozen=True)
class _Scene:
    """A stage as it is shown. `changed` numbers the lines of the listing that the step wrote.

    Many steps leave the plots as they are. Those have no `views`, and borrow from a `lender`.
    """

    stage: Stage
    changed: set[int]
    order: str | None
    views: list[PlaneView]
    lender: int | None

    @property
    def verdict(self) -> str:
        match self.stage.refusal:
            case None:
                return "accepted"
            case IllegalSchedule():
                return "illegal"
            case UnprovenSchedule():
                return "unproven"
        return "not applicable"


def page(stories: Sequence[Story]) -> str:
    """A whole document, which loads nothing from elsewhere."""
    told = [(story, list(_scenes(story.stages))) for story in stories]
    return templates().get_template("page.html").render(stories=told)


def card(source: Program, stage: Stage) -> str:
    """A nest and its plot, with no script, to stand in a notebook."""
    lead = lead_after(source, source, stage.program) or deepest(drawable(source))
    plots = views(source, stage.program, lead)[:1] if lead else []
    return templates().get_template("card.html").render(stage=stage, views=plots)


def _scenes(stages: Sequence[Stage]) -> Iterator[_Scene]:
    source = stages[0].program
    lead = deepest(drawable(source))
    plotted: dict[object, int] = {}
    for number, (before, stage) in enumerate(zip([stages[0], *stages], stages, strict=False)):
        lead = lead_after(source, before.program, stage.program) or lead
        witness = stage.refusal and stage.refusal.witness
        order, shown, lender = None, [], None
        if witness and (view := witness_view(source, stage.proposal or stage.program, witness)):
            shown = [view]
        elif lead is not None:
            order, key = order_of(stage.program, lead), looks(source, stage.program, lead)
            lender = plotted.get(key)
            if lender is None and (len(plotted) < MOST_PLOTTED_STEPS or stage is stages[-1]):
                shown, plotted[key] = views(source, stage.program, lead), number
        yield _Scene(stage, _changed_lines(before.listing, stage.listing), order, shown, lender)


def _changed_lines(before: str, after: str) -> set[int]:
    old, new = ([line.strip() for line in text.split("\n")] for text in (before, after))
    kept = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    return set(range(len(new))).difference(*(range(b.b, b.b + b.size) for b in kept))


def _highlighted(text: str, language: str) -> list[tuple[int, Markup]]:
    """The indent and the HTML of each line."""
    lexer = get_lexer_by_name(language, stripnl=False, tabsize=4)
    lines = highlight(text, lexer, HtmlFormatter(nowrap=True)).removesuffix("\n").split("\n")
    plain = (re.sub("<[^>]*>", "", line) for line in lines)
    indents = (len(line) - len(line.lstrip()) for line in plain)
    return list(zip(indents, map(Markup, lines), strict=True))


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("loopwright.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["highlighted"] = _highlighted
    environment.globals["ramp"] = RAMP
    return environment
