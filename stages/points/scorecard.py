"""Convert a fitted model to a scorecard: integer points, and conditions in reading order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...model.core.arrays import Ints
from ...model.data.condition import merge_conditions
from ..shared.list_thresholds import Conditions
from ..shared.search.codes import Codebook
from ..shared.search.significance import BinCondition
from .linear_model import CoefficientFit
from .loss import Loss
from .pruning import PrunedModel

MAX_POINTS = 10
# The candidate points of the rule with the largest coefficient.
_SCALES = np.arange(1, MAX_POINTS + 0.5, 0.25)
_PENALTY_PER_POINT = 0.05  # Nats per point of that rule, so that small integers are preferred.
# The log-likelihood that the rules gain by selection bias is about this multiple of their
# description length; measured by the calibration slope on held-out rows.
_SELECTION_BIAS_PER_NAT = 0.45
_MIN_SHRINKAGE_FACTOR = 0.3


class WeightedRule(NamedTuple):
    """A scorecard rule: its conditions and its coefficient."""

    conditions: Conditions
    coefficient: float
    effect_size: float
    """The absolute fitted weight, in standard deviations of the noise."""


class _BinnedRule(NamedTuple):
    conditions: dict[str, list[BinCondition]]
    """By column name."""
    coefficient: float
    effect_size: float


def build_weighted_rules(model: PrunedModel, coefficients: Sequence[float]) -> list[WeightedRule]:
    """Return the rules of `model` in reading order, each with its entry of `coefficients`."""
    codebook, rules = model.search.inputs.codebook, []
    effect_sizes = np.abs(model.fit.weights[1:]) / model.search.loss.compute_noise_scale(
        model.fit.scores
    )
    for conditions, coefficient, effect_size in zip(
        model.rules, coefficients, effect_sizes, strict=True
    ):
        by_column: dict[str, list[BinCondition]] = {}
        for condition in conditions:
            name = codebook.sample.features.items[condition.feature].column.name
            by_column.setdefault(name, []).append(condition)
        rules.append(_BinnedRule(by_column, coefficient, effect_size))
    ordered = _sort_for_reading(rules)
    return [
        WeightedRule(_decode_conditions(by_column, codebook), rule.coefficient, rule.effect_size)
        for by_column, rule in ordered
    ]


def round_to_integer_points(fit: CoefficientFit) -> Ints:
    """Return the non-zero integers of which a multiple best approximates the weights of `fit`."""
    weights = fit.weights[1:]
    precision = np.linalg.inv(fit.covariance[1:, 1:])
    magnitudes = np.round(_SCALES[:, None] * np.abs(weights) / np.abs(weights).max())
    points = np.where(weights < 0, -1, 1) * np.maximum(magnitudes, 1)
    weighted_points = points @ precision
    log_likelihood = (weighted_points @ weights) ** 2 / (weighted_points * points).sum(axis=1) / 2
    return points[np.argmax(log_likelihood - _PENALTY_PER_POINT * _SCALES)].astype(np.int64)


def compute_shrinkage(model: PrunedModel, base_loss: Loss) -> float:
    """Return the factor that corrects the training slope for new rows.

    `base_loss` is the search's loss without any fixed rules, whose gain has no selection bias.
    """
    empty_fit = model.search.empty_model.fit
    gain = max(base_loss.compute_value(empty_fit.scores), empty_fit.objective) - model.fit.objective
    return max(_MIN_SHRINKAGE_FACTOR, 1 - _SELECTION_BIAS_PER_NAT * model.description_length / gain)


def _sort_for_reading(rules: list[_BinnedRule]) -> Iterator[tuple[list[BinCondition], _BinnedRule]]:
    """Yield (conditions, rule) by column, most important first, with that column's conditions
    first.

    A rule on two columns comes last among the rules of one, and those of the other follow if
    possible.
    """
    importance: dict[str, float] = {}
    for rule in rules:
        for name in rule.conditions:
            importance[name] = importance.get(name, 0) + abs(rule.coefficient)

    def count_links(name: str) -> Counter[str]:
        """Count the other rules of each column that shares a rule with column `name`."""
        partners = {other for rule in rules if name in rule.conditions for other in rule.conditions}
        others = (
            other for rule in rules if name not in rule.conditions for other in rule.conditions
        )
        return Counter(other for other in others if other in partners)

    next_column = None
    while rules:
        columns = sorted({name for rule in rules for name in rule.conditions})
        # A column linked to two others belongs between them, so it does not start a chain.
        name = next_column or min(
            columns, key=lambda name: (len(count_links(name)) > 1, -importance[name])
        )
        link_counts, entries = count_links(name), []
        for rule in rules:
            if name in rule.conditions:
                partner = min(set(rule.conditions) - {name}, default="")
                conditions = rule.conditions[name] + rule.conditions.get(partner, []) * (
                    partner != name
                )
                key = (
                    link_counts[partner],
                    len(rule.conditions),
                    partner,
                    list(map(_get_sort_key, conditions)),
                )
                entries.append((key, conditions, rule))
        entries.sort(key=lambda entry: entry[0])
        yield from ((conditions, rule) for _, conditions, rule in entries)
        link_count, _, partner, _ = entries[-1][0]
        next_column = partner if link_count else None
        rules = [rule for rule in rules if name not in rule.conditions]


def _get_sort_key(condition: BinCondition) -> tuple[int, int, int]:
    """Return a key that sorts lower values first and missing values last."""
    feature, passing = condition
    return feature, int(passing.argmax()), int(passing.sum())


def _decode_conditions(rule: list[BinCondition], codebook: Codebook) -> Conditions:
    all_samples = np.ones(len(codebook.sample), bool)
    return merge_conditions(
        chain(*(codebook.decode_bins(*condition, all_samples) for condition in rule))
    )
