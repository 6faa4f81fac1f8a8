"""Test weighted quantiles by group."""

import numpy as np
import pytest

from rulemill.model.core.partitions import LocalPartitions
from rulemill.model.statistics.quantiles import GroupedValues, compute_quantiles

QUANTILE_LEVELS = [0.01, 0.25, 0.5, 0.51, 1.0]


@pytest.mark.parametrize("seed", range(6))
def test_weighted_quantiles_match_numpy_on_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    group, count = rng.choice([0, 1, 3], 3000), rng.integers(0, 4, 3000)
    value = rng.lognormal(0, 1 + 2 * seed, 3000).round(seed)
    value[group == 1] = 7
    actual = compute_quantiles(
        LocalPartitions(GroupedValues(group, value, count.astype(float))), 4, QUANTILE_LEVELS
    )
    assert np.isnan(actual[2]).all()
    for group_id in (0, 1, 3):
        values = value[group == group_id].repeat(count[group == group_id])
        assert (
            actual[group_id].tolist()
            == np.quantile(values, QUANTILE_LEVELS, method="inverted_cdf").tolist()
        )
