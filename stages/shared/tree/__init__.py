"""Level-wise decision tree growth: bin the table, then count, score and partition each level."""

from ..list_thresholds import refine_thresholds
from .features import Features
from .fragments import FractionalRows
from .growth import GrowthResult, TreeGrower
from .significance import SplitTester
from .splitter import Splitter
from .strata import Strata
from .targets import ClassificationTreeTarget, RegressionTreeTarget, TreeTarget

__all__ = [
    "ClassificationTreeTarget",
    "Features",
    "FractionalRows",
    "GrowthResult",
    "RegressionTreeTarget",
    "SplitTester",
    "Splitter",
    "Strata",
    "TreeGrower",
    "TreeTarget",
    "refine_thresholds",
]
