"""The answer of `loopwright prove` as HTML, with both texts side by side."""

import linecache
from collections.abc import Sequence

from loopwright.ir.errors import Place
from loopwright.ir.types import FpMode
from loopwright.report.page import templates

_BADGES = {"equal": "accepted", "differs": "illegal", "unproven": "unproven"}


def pair_page(
    functions: tuple[Place, Place],
    verdict: str,
    fp: FpMode,
    message: str,
    assumptions: Sequence[str],
    marked: Sequence[Place | None],
    program: str | None,
) -> str:
    sides = []
    for title, place in zip(("Original", "Rewrite"), functions, strict=True):
        linecache.checkcache(place.file)
        lines = {each.line - 1 for each in marked if each and each.file == place.file}
        language = "python" if place.file.endswith(".py") else "c"
        sides.append((title, place, "".join(linecache.getlines(place.file)), language, lines))
    details = {"message": message, "assumptions": assumptions, "program": program, "fp": fp}
    template = templates().get_template("pair.html")
    return template.render(sides=sides, verdict=verdict, badge=_BADGES[verdict], **details)
