"""Whether this host can judge a benchmark. Whatever is wrong comes with its remedy."""
