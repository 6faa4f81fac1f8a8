"""Test the parsing of cell text: signs, units, codes, spellings and declared values."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulemill.model import Column, RulemillError
from rulemill.model.core.arrow import match_regex
from rulemill.model.data.parsing.numbers import read_numbers
from rulemill.model.data.parsing.scalars import fold, number_grammar, to_number
from rulemill.model.data.raw_column import RawColumn
from rulemill.pipeline import RuleClassifier, run


@pytest.fixture
def load(tmp_path):
    def load_table(x, y=None, saved=True, **options):
        frame = pd.DataFrame({"x": x, "y": y or ["pq"[i % 2] for i in range(len(x))]})
        step = {"stage": "load", "target": "y", "group": False} | options
        if not saved:
            return run({"steps": [step]}, data=frame)["load"]
        frame.to_csv(tmp_path / "t.csv", index=False)
        return run({"steps": [step | {"path": str(tmp_path / "t.csv")}]})["load"]

    return load_table


def get_x_values(table):
    return table.gather_rows().cells["x"].tolist()


@pytest.mark.parametrize(
    ("text", "unit", "number"),
    [
        *((text, "", -950) for text in ("(950)", "950-", "\u2212950", "－９５０", "(950.00)")),
        *((text, "$", -1200.5) for text in ("($1,200.50)", "$(1,200.50)", "$ (1,200.50)")),
        *((text, "$", -5) for text in ("-$5", "$-5", "-$ 5", "$5-", "5$-", "5- $")),
        *((text, "%", -5) for text in ("(5%)", "(5)%", "-5 %")),
        ("12 m2", "m2", 12),
        ("1e3e", "e", 1000),
    ],
)
def test_to_number_parses_signs_and_units(text, unit, number):
    assert to_number(text, ".", unit) == number


@pytest.mark.parametrize("text", ["1h30", "h", "(-5)", "-5-", "(5", "5)", "950.-", "5hh", "()"])
def test_to_number_rejects_misplaced_signs_and_units(text):
    with pytest.raises(ValueError, match="not a number"):
        to_number(text, ".", "h")


@given(st.lists(st.text("015.,-+()$ e", max_size=8), min_size=1), st.sampled_from(".,"))
def test_column_and_scalar_parsers_accept_same_grammar(cells, mark):
    padded = pa.array(cells + list(map(str, range(150))))
    parsed = read_numbers(
        RawColumn(padded), Column(name="x", kind="number", decimal=mark, unit="$")
    )
    for cell, value in zip(cells, parsed.values, strict=False):
        try:
            number = to_number(cell, mark, "$")
        except ValueError:
            number = None
        assert np.isnan(value) if number is None else value == number
    pattern = number_grammar(mark)[1]
    assert list(match_regex(pa.array(cells), pattern)) == [
        bool(re.match(pattern, c)) for c in cells
    ]


@pytest.mark.parametrize("form", ["({:,})", "{:,}-", "(${:,}.00)", "-${:,}"])
def test_accounting_format_negatives_are_parsed(load, form):
    values = list(range(-3000, 3000, 50))
    positive_format = "${:,}" if "$" in form else "{:,}"
    assert (
        get_x_values(load([(form if n < 0 else positive_format).format(abs(n)) for n in values]))
        == values
    )


@pytest.mark.parametrize("row", [0, 7, 299])
def test_unit_between_digits_is_rejected(load, row):
    cells = [f"{i % 20 + 1}h" for i in range(300)]
    cells[row] = "1h30"
    with pytest.raises(RulemillError, match=f'row {row + 2}, column "x": "1h30" is not a number'):
        load(cells)


def test_fractions_in_percentage_column_are_reported(caplog):
    def fit_classifier(cells):
        frame = pd.DataFrame({"x": cells * 3, "y": (["low"] * 20 + ["high"] * 20) * 3})
        return RuleClassifier().fit(frame[["x"]], frame["y"])

    model = fit_classifier([f"{2 * i}%" for i in range(40)])
    for cells in (["0.5%", "70%"], [0.5, 70]):
        assert list(model.predict(pd.DataFrame({"x": cells}))) == ["low", "high"]
    with pytest.raises(RulemillError, match="Multiply fractions by 100"):
        model.predict(pd.DataFrame({"x": [0.1, 0.2, 0.45, 0.6, 0.7]}))
    model.predict(pd.DataFrame({"x": [0.7]}))
    assert "Multiply fractions by 100" in caplog.text
    small_range_model = fit_classifier([f"{i / 50}%" for i in range(40)])
    assert (
        list(small_range_model.predict(pd.DataFrame({"x": [0.1, 0.7] * 5}))) == ["low", "high"] * 5
    )


def test_unit_with_decimal_comma_is_parsed(load):
    assert get_x_values(load([f"{i},5 kg" for i in range(20)])) == [i + 0.5 for i in range(20)]


@pytest.mark.parametrize(
    "values",
    [
        ("1.1", "1.10", "1.2", "1.20"),
        ("2.0", "3.1", "3.10", "3.11", "3.9"),
        ("9007199254740992", "9007199254740993"),
        ("AA", "Aa", "aa"),
        ("AABB", "AaBb", "aabb"),
        ("MW", "mW"),
    ],
)
def test_similar_codes_remain_distinct_categories(load, caplog, values):
    [column] = load(list(values) * 30).columns
    assert (column.kind, column.values) == ("category", values)
    assert '"x"' in caplog.text


def test_integers_beyond_float_precision_remain_distinct(load):
    assert len(load([2**53, 2**53 + 1] * 30, saved=False).columns[0].values) == 2


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "1.50", "2.25"] * 30,
        ["1.1", "1.10", "1.5", "1.50"] * 30,
        ["1.1", "1.10", "2.05"] * 30,
        ["1.1", "2.3"] * 30 + ["1.10"],
    ],
)
def test_prices_with_trailing_zeros_remain_numeric(load, cells):
    assert get_x_values(load(cells)) == list(map(float, cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["Yes", "Yes", "yes", "No", "No", "no"] * 30, ("No", "Yes")),
        (["Male", "Male", "MALE", "male"] * 30, ("Male",)),
        (["M", "F"] * 60 + ["m", "m", "f"], ("F", "M")),
        (["AA", "Aa"] * 60 + ["aa", "AA."], ("AA", "Aa", "aa")),
        (["<=50K", "<=50K", "<=50K."] * 30, ("<=50K",)),
    ],
)
def test_spelling_variants_are_merged(load, cells, values):
    assert load(cells).columns[0].values == values


def test_folding_keeps_trailing_period_of_short_labels():
    assert [fold(label) for label in ("A.", "U.S.", "12.")] == ["a.", "u.s.", "12."]


def test_declared_values_are_not_case_folded(load):
    cells = ["Red"] * 30 + ["red"]
    assert load(pd.Categorical(cells), saved=False).columns[0].values == ("Red", "red")
    with pytest.raises(RulemillError, match="not one of the `levels`"):
        load([*cells, "RED"], columns={"x": {"levels": ["red", "Red"]}})


def test_ordered_categorical_is_loaded_as_ordinal(load):
    levels = ("low", "mid", "high")
    cells = pd.Categorical(["high", "low", "n/k", "mid"] * 5, [*levels, "n/k"], ordered=True)
    [column] = load(cells, saved=False, missing=["n/k"]).columns
    assert (column.kind, column.levels) == ("ordinal", levels)
    step = {"stage": "load", "target": "y", "missing": ["n/k"]}
    frame = pd.DataFrame({"x": [1.5, 2.5] * 10, "y": cells})
    assert run({"steps": [step]}, data=frame)["load"].classes == levels


def test_na_label_is_missing_only_in_boolean_column(load, caplog):
    table = load(["NA", "DE", "FR"] * 10, ["TRUE", "FALSE", "TRUE", "FALSE", "NA"] * 6)
    assert (table.classes, table.rows) == (("FALSE", "TRUE"), 24)
    assert table.columns[0].values == ("DE", "FR", "NA")
    assert 'Kept NA as a value in "x"' in caplog.text
    assert load(["TRUE", "NA", "FALSE"] * 10).columns[0].values == ("FALSE", "TRUE")


@pytest.mark.parametrize("cells", [["a, b", "b, a", "a", "b"], ["['a', 'b']", "['b']", "[]"]])
def test_list_cells_trigger_tags_suggestion(load, caplog, cells):
    load(cells * 5)
    assert "x=tags" in caplog.text


@pytest.mark.parametrize("role", ["weight", "count"])
def test_dropped_zero_weight_rows_are_reported(caplog, role):
    frame = pd.DataFrame({"x": list("abab"), "w": [0, 2, 0, 1], "y": list("pqqp")})
    run({"steps": [{"stage": "load", "target": "y", role: "w"}]}, data=frame)
    assert 'Left out 2 rows whose "w" is 0.' in caplog.messages
