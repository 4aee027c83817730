"""Whether a result is the reference's: the sample, the limits and the checks."""
