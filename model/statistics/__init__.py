"""Statistical estimates: effective sample sizes, confidence intervals, tests and probabilities."""
