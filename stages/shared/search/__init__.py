"""Code shared by the `condense` and `points` searches: the sample, condition codes and limits."""
