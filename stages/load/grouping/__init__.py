"""Finds the rows that are not independent."""
