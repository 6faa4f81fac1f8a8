"""Runnable recipes and their data."""
