"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from loopwright.ir.types import FpMode

FILE_HELP = "x.c or x.py, optionally followed by :function, or for C by :LINE."

File = Annotated[str, Argument(metavar="FILE", help=FILE_HELP, show_default=False)]
Include = Annotated[list[str] | None, Option("-I", metavar="DIR", help="Search DIR for C headers.")]
Define = Annotated[list[str] | None, Option("-D", metavar="NAME[=VALUE]", help="Define a C macro.")]
Standard = Annotated[
    str | None, Option("-std", metavar="NAME", help="The C standard, as in -std=c99.")
]
Fp = Annotated[FpMode, Option(help="What may happen to floating-point rounding.")]
Script = Annotated[
    Path | None,
    Option("--schedule", metavar="SCRIPT", help="Apply these steps instead of optimising."),
]
Tune = Annotated[bool, Option("--tune", help="Time the optimiser's candidates, and take the best.")]
Seconds = Annotated[float, Option(min=0, help="How long --tune may take for each kernel.")]
Cores = Annotated[
    int | None, Option(min=1, metavar="N", help="Plan for this many cores, not for this machine's.")
]
Sizes = Annotated[
    list[str] | None,
    Option("--size", metavar="NAME=N", help="Run at this size. Others are chosen."),
]
Report = Annotated[
    Path | None, Option(metavar="OUT.html", help="Also write a page with a picture of each step.")
]
