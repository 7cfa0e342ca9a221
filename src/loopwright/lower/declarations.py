"""A scalar is declared where it first gets a value, as people write C."""

from dataclasses import replace

from loopwright.ir.code import Alloc, Assign, Code, Item, map_bodies
from loopwright.ir.expr import Call, Const, arrays_read, walk
from loopwright.lower.bands import arrays_used
from loopwright.lower.job import Lowering


def declare_at_first_use(code: Code, job: Lowering) -> Code:
    made: list[Item | None] = []
    # The scalars that nothing has used yet, each with the position of its declaration.
    unused: dict[str, int] = {}
    for item in code:
        match item:
            case Alloc(array, None | Const()) if not array.shape and array.role == "local":
                unused[array.name] = len(made)
            case Assign(target, value) if target.array in unused and _can_initialise(item):
                declaration = made[at := unused.pop(target.array)]
                assert isinstance(declaration, Alloc)
                made[at], item = None, replace(declaration, initial=value)
        for name in arrays_used((item,)) & unused.keys() if unused else ():
            del unused[name]
        made.append(map_bodies(item, lambda body: declare_at_first_use(body, job)))
    return tuple(item for item in made if item is not None)


def _can_initialise(store: Assign) -> bool:
    """A declaration cannot say whether its integers wrap."""
    has_sums = any(isinstance(e, Call) and e.dtype.is_integer for e in walk(store.value))
    is_marked = has_sums and (store.wraps or store.fitting)
    return not is_marked and store.target.array not in arrays_read(store.value)
