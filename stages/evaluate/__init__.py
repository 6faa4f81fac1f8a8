"""The `evaluate` stage: measure the recipe's performance on held-out rows."""

from .stage import Evaluate

__all__ = ["Evaluate"]
