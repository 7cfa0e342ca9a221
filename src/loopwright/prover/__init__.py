"""Two whole functions are proved equal for all sizes, or shown to differ.

reading/  what each function means, as a `Routine`          trusted
check/    whether two routines are equal, given advice      trusted
guess/    that advice: a wrong guess costs only a proof
output/   the same for the text that `opt` writes            trusted
refute/   runs both, to show a difference or a race
"""
