"""Whether two routines are equal. It raises facts, has no wording, and takes no advice on trust."""
