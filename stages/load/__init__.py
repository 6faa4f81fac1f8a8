"""The `load` stage: reads a table and infers the kind of each column."""

from .stage import Load

__all__ = ["Load"]
