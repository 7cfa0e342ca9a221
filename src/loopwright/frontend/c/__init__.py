"""C regions to the IR.

preprocess → locate → declarations: the tokens of each region, and what is in scope there
c23, generated:                     newer spellings and our own blocks, seen as plain older C
statements, expressions, objects:   C's meaning, as plain code in which nothing is affine yet
openmp, constructs, sharing:        the same for the user's OpenMP
analysis, indices, layout:          iterators, sizes and subscripts, and what that assumes
footprint, macros, excerpt:         what the rewritten file must check, and the original alone
"""
