"""The text that `opt` has written is read back, and proved equal to what it was made from.

Nothing that the emitter knew is used. The text is read like anyone's C, but for the helpers of
emit/helpers.c, whose meaning is built in once their text has been compared.

text        finds the helpers, and sees that a file has changed only in its blocks
sources     a block, or the original in it, as a function of the variables that it names
paths       each way through the tests of a block, in a reading of its own
buffers → loops → guards → twins → blocks, function   one reader in layers, above `reading/`
mirrors     variables that only repeat what a cell holds
equality    each version is the original
overlap     the arrays that may overlap have been tested
proof       puts these together
"""
