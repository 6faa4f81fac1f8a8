"""Detects columns that would make misleading predictors, such as identifiers and leaks."""
