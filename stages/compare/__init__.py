"""The `compare` stage: score several learning methods on the same folds."""

from .stage import Compare

__all__ = ["Compare"]
