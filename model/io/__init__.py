"""Table readers and writers, and atomic output."""
