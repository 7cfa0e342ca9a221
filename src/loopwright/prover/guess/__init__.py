"""Which part of the rewrite does which part of the original's work. None of this is trusted."""
