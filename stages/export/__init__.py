"""The `export` stage, which writes a rule set in a chosen format."""

from .stage import Export

__all__ = ["Export"]
