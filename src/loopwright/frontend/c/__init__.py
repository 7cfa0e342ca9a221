"""C regions to the IR.

preprocess, locate, declarations  the tokens of each region, and what is in scope there
c23, generated                    newer spellings and our own blocks, seen as plain older C
parts                             which text is a region, where calls or OpenMP cut it
shares, callers                   one thread's part of an `omp for`; which code a team runs
reading → typeof → pointers → expressions → objects → control → departures → statements → constructs
                                  one reader in layers, which gives C's meaning as structured code
                                  in which nothing is affine yet; the last layer is for OpenMP
teamwork, races                   whether the team makes a difference to that code, and its races
build                             `normalise.propagation`, and then the next two rows
analysis, headers, indices        iterators, sizes and subscripts, and what that assumes
model                             arrays, with their shapes and roles
footprint, survey, intervals      the memory that the rewritten file must find apart
baked, excerpt                    what else it must check, and the original alone
"""
