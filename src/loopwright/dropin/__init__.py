"""`loopwright cc` and `loopwright scan`: the loops of a project that was not written for us.

command, database   a compiler's command line, and those of `compile_commands.json`
listing, settings   what the preprocessor made of a source, and what its flags allow
survey, local_fp    its functions as the front end sees them, and those that allow less
sketch, planning    which loops may gain, from their tokens; and their schedules, within a budget
building, threads   the new object, whose calls of OpenMP need not be linked
objects, parallel   the cache, and the processes that do the work
wrapper, linking    `cc` itself
compiler, replay    the user's own command, and what it wrote the last time
shortcut, process   the commands that are known to gain nothing; the log and the environment
scan                the same plans, in words

`cc` runs once for each file of a build. So `wrapper` imports the optimiser only when a source has
loops and is not in the cache, and the modules that it always needs keep to light imports.
"""
