"""A local takes over the memory of one that is no longer needed, if the two have the same shape.

Array code makes a temporary for each step. With memory of its own for each, a long function would
need far more than under NumPy, and would find none of it in the cache.
"""

from dataclasses import replace

from loopwright.ir.code import Code, For, items, rewritten
from loopwright.ir.expr import Access, Expr
from loopwright.ir.program import Array
from loopwright.lower.bands import arrays_declared, arrays_used
from loopwright.lower.job import Lowering


def recycle_locals(code: Code, job: Lowering) -> Code:
    if not job.runs_for_python:
        return code
    # The first and the last of the outermost items that use each array.
    lives: dict[str, tuple[int, int]] = {}
    for number, item in enumerate(code):
        for name in sorted(arrays_used((item,))):
            lives[name] = lives.get(name, (number,))[0], number
    loops = (item for item in items(code) if isinstance(item, For))
    # The marks of loops know these by name.
    marked = arrays_declared(code) | {each.array for e in loops for each in e.marks.reductions}
    homes: dict[str, str] = {}
    # By type and shape, each memory's name and when it falls free.
    memories: dict[Array, dict[str, int]] = {}
    for name, (first, last) in lives.items():
        array = job.program.array.get(name)
        if array and array.role == "local" and array.shape and name not in marked:
            alike = memories.setdefault(replace(array, name=""), {})
            free = (each for each, end in alike.items() if end < first and not array.zeroed)
            homes[name] = max(free, key=alike.__getitem__, default=name)
            alike[homes[name]] = last

    def renamed(part: Expr) -> Expr:
        if isinstance(part, Access) and part.array in homes:
            return replace(part, array=homes[part.array])
        return part

    return rewritten(code, renamed, {}) if len(set(homes.values())) < len(homes) else code
