"""Formulas of derived columns: their grammar, and their evaluation by any backend."""
