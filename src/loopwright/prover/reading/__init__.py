"""What a function means, as a `Routine`. All that is not known here leaves a pair unproven.

The optimiser's front end reads a region as one thread would run it, and tidies it. A proof must
see what that drops: a shared counter, a read whose value is unused, a counter that wraps. So C is
read again here, by running its text on symbols.

source, trees, pragmas                          the tokens and trees of a file
state → memory → declaring → arithmetic →       one reader in layers
    expressions → library → progressions →
    loops → control → directives
interface                                       parameters, and the whole of a function
python                                          the same from a Python kernel's program
"""
