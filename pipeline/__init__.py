"""Recipes, the runner, and the interfaces of stages and export formats."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .context import Context
    from .estimators.estimators import RuleClassifier, RuleRegressor
    from .format import Format
    from .runner import run
    from .stage import Stage
    from .transform import Transform

__all__ = ["Context", "Format", "RuleClassifier", "RuleRegressor", "Stage", "Transform", "run"]

# Imported on first use, so that `rulemill --help` does not wait for numba or scikit-learn.
_MODULE_BY_NAME = {
    "Context": "context",
    "Format": "format",
    "RuleClassifier": "estimators.estimators",
    "RuleRegressor": "estimators.estimators",
    "Stage": "stage",
    "Transform": "transform",
    "run": "runner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)
