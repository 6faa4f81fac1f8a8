"""Apply rules to rows, and measure the result: prediction, recounting and audit."""
