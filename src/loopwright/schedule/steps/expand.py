"""Steps that trade a local's size against the freedom of its loops."""

from dataclasses import replace

from loopwright.ir.affine import affine
from loopwright.ir.errors import NotApplicable
from loopwright.ir.tree import node_at
from loopwright.poly.live_ranges import live_moduli
from loopwright.schedule.draft import Draft, replaced
from loopwright.schedule.expansion import expanded
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.storage import relaid, users_at


@step
def expand(draft: Draft, array: str, loop: str) -> Proposal:
    """Give a local one copy for each iteration of a loop.

    If it is used outside the loop too, the copies get a new name.

    for i in range(n):          for i in range(n):
        t = a[i] + 1      ->        t[i] = a[i] + 1
        b[i] = t * t                b[i] = t[i] * t[i]
    """
    if draft.array(array).shape:
        draft.local(array)
    program, name = draft.program, None
    for site in reversed(draft.counted(loop)):
        if users_at(program, array, site.address):
            program, name, after = expanded(draft, program, array, site.address, [site.depth])
            nest = node_at(program.body, site.address)
            program = replaced(program, [(site.address, (nest, *after))])
    if name is None:
        raise NotApplicable(f'"{loop}" does not touch {array}')
    return Proposal(program, name)


@step
def contract(draft: Draft, array: str) -> Proposal:
    """Shrink a local to the cells that are live at once. It keeps its number of dimensions.

    for i in range(1, n):                   for i in range(1, n):
        t[i] = a[i]                   ->        t[i % 2] = a[i]
        b[i] = t[i] - t[i - 1]                  b[i] = t[i % 2] - t[(i - 1) % 2]
    """
    local = draft.local(array)
    moduli = [
        None if modulus is None or (extent.is_constant and extent.constant <= modulus) else modulus
        for extent, modulus in zip(local.extents, live_moduli(draft.program, array), strict=True)
    ]
    shape = tuple(e if m is None else affine(m) for e, m in zip(local.shape, moduli, strict=True))
    return Proposal(
        relaid(
            draft.program,
            replace(local, shape=shape),
            lambda at: (i if m is None else i % m for i, m in zip(at, moduli, strict=True)),
        )
    )
