"""The `condense` stage: search for a short first-match list that replaces many rules."""

from .stage import Condense

__all__ = ["Condense"]
