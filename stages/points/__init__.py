"""The `points` stage: search for a few rules whose points sum to a risk score or a prediction."""

from .stage import PointsSearch

__all__ = ["PointsSearch"]
