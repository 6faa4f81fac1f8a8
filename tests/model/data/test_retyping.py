"""Test the recovery of labels that an import converted to booleans or numbers."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from rulemill.model import Column, RulemillError
from rulemill.model.data.parsing.label_variants import build_retyped_labels, retyped_label
from rulemill.pipeline import RuleClassifier


@pytest.mark.parametrize(
    ("values", "cell", "label"),
    [
        (("no", "yes"), True, "yes"),
        (("FALSE", "TRUE"), np.False_, "FALSE"),
        (("N", "Y"), 1, "Y"),
        (("0", "1"), True, "1"),
        (("Y", "yes"), True, None),
        (("E", "N"), 0, None),
        (("no", "yes"), float("nan"), None),
        (("no", "yes"), None, None),
        (("01", "02"), 1, "01"),
        (("01", "02"), 2.0, "02"),
        (("01", "02"), "1", None),
        (("01", "001"), 1, None),
        (("1.50", "2.25"), 1.5, "1.50"),
        (("0.1", "2.25"), Decimal("0.10"), "0.1"),
        (("09007199254740993", "7"), 2**53 + 1, "09007199254740993"),
        (("9007199254740993", "7"), float(2**53), "9007199254740993"),
    ],
)
def test_typed_cell_maps_to_unique_matching_label(values, cell, label):
    column = Column(name="x", kind="category", values=values)
    assert retyped_label(cell, *build_retyped_labels(column)) == label


def test_typed_cell_lookup_applies_map_and_spellings():
    column = Column(
        name="x", values=("north", "Yes"), map={"01": "north"}, spellings={"yes": "Yes"}
    )
    assert build_retyped_labels(column) == ({True: "Yes"}, {1: "north"})


def test_number_matching_two_labels_is_rejected():
    frame = pd.DataFrame({"v": ["1.1", "1.10", "1.2", "1.20"] * 30, "y": list("abab") * 30})
    rules = RuleClassifier(columns={"v": "category"}).fit(frame[["v"]], frame.y).rules_
    assert rules.predict(frame).tolist() == frame.y.tolist()
    with pytest.raises(RulemillError, match=r'row 1, column "v".* any of "1.1", "1.10"'):
        rules.predict(frame.astype({"v": float}))
