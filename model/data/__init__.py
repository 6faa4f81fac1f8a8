"""Columns, conditions and tables, and the parsing of raw cells into them."""
