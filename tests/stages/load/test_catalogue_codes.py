"""Product and store codes are predictors, not identifiers."""

import numpy as np
import pandas as pd
import pytest

from rulemill.pipeline import run


@pytest.mark.parametrize(
    ("name", "form", "values", "rows", "kept"),
    [
        ("product_code", "SKU-{}", 40, 50, True),
        ("store_id", "{}", 20, 75, True),
        ("StoreID", "S{}", 60, 20, True),
        ("product_id", "{}", 300, 3, True),
        ("store_customer_id", "{}", 40, 50, False),
    ],
)
def test_code_that_determines_another_column_is_predictor_unless_customer_id(
    name, form, values, rows, kept
):
    code_indices = np.repeat(np.arange(values), rows)
    frame = pd.DataFrame(
        {
            name: [form.format(1000 + i) for i in code_indices],
            "size": code_indices * 37 % 101 + 0.5,
            "x": np.random.default_rng(0).random(len(code_indices)),
            "y": np.where(code_indices % 3 == 0, "p", "q"),
        }
    )
    table = run({"steps": [{"stage": "load", "target": "y"}]}, data=frame)["load"]
    assert (name in [column.name for column in table.columns]) == kept
    assert table.grouped != kept
