"""`run --explain`: where a file first departs from the reference.

`runs` traces both. `reading` parses the traces, `placing` finds the tokens that each call was
given, and `differences` measures them against the `baseline`. `comparison` tells which of those
rounding can't account for, `departure` finds the first, and `explanation` puts it in the verdict.
"""
