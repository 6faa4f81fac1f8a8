"""Parse raw cells into numbers, dates, labels and lists."""
