"""The `prune-by-complexity` stage: CART's cost-complexity pruning."""

from typing import Literal

from pydantic import Field

from ..model import Tree
from ..model.data.column import ColumnOptions
from ..model.evaluation.importance import compute_weighted_gini
from ..pipeline import Context, Stage
from ..plugins import entropy
from .decide import CostsOption, normalize_costs, resolve_cost_policy


class PruneByComplexity(Stage):
    """Keep the smallest subtree that minimises its risk plus a price for each leaf."""

    name = "prune-by-complexity"
    takes = Tree
    gives = Tree
    steered_by = ("costs",)

    alpha: float = Field(
        0.01, ge=0, allow_inf_nan=False, description="The price of a leaf; higher prunes more."
    )
    risk: Literal["errors", "gini", "entropy", "variance"] = Field(
        "errors",
        description="The share of training rows that are wrong, as in CART, weighed by any "
        "`costs`, or of a numeric target's squared error that is left; or the leaves' mean "
        "impurity, as with scikit-learn's `ccp_alpha`.",
    )
    costs: CostsOption = None

    def check_target(self, target: ColumnOptions) -> str | None:
        if self.risk == "variance":
            return target.task.find_numbers_error("`risk: variance`")
        if self.risk in ("gini", "entropy"):
            return target.task.find_classes_error(f"`risk: {self.risk}`")
        return target.task.find_classes_error("`costs`") if self.costs else None

    def run(self, value: Tree, context: Context) -> Tree:
        # Use row units, not fractions, so that one row in a large table exceeds the tie tolerance.
        statistics, alpha = value.statistics * (value.rows[0] / value.weights[0]), self.alpha
        if self.risk == "gini":
            risk = compute_weighted_gini(statistics)
        elif self.risk == "entropy":
            risk = entropy(statistics) * statistics.sum(axis=1)
        elif policy := resolve_cost_policy(context):
            risk = (
                statistics @ normalize_costs(policy.compute_regrets(value.classes), value.counts[0])
            ).min(axis=1)
        else:
            unit = value.task.get_loss_unit(value)
            risk = value.task.compute_losses(statistics) / unit
            alpha = alpha / unit if self.risk == "variance" else alpha
        make_leaf, _ = value.cheapest_pruning(risk + alpha * value.rows[0])
        return value.pruned(make_leaf)
