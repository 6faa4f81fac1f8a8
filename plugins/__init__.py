"""The interfaces of criteria, tasks and metrics. The subpackages have the built-in plugins."""

from .checking import check_criterion
from .criterion import Criterion
from .metric import Metric
from .splits import Splits, entropy, shares
from .task import Task

__all__ = ["Criterion", "Metric", "Splits", "Task", "check_criterion", "entropy", "shares"]
