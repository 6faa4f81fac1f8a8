"""Test that `predict` writes regression predictions as numbers in every output format."""

import pandas as pd
import pyarrow.parquet as pq
import pytest
from rulesets import make_rule_set, to_regression_model
from workbooks import read_xlsx_rows

from rulemill.model import Column, Condition
from rulemill.pipeline.commands.predict.command import predict_file

RULES = make_rule_set(
    [Column(name="n", kind="number"), Column(name="c", kind="one-of", values=("u", "v"))],
    [[Condition("n", ">", 2.5)], [Condition("c", "in", None, ("u",))]],
)
MODELS = {
    "list": to_regression_model(RULES, "list", [20_000_000_000.25, -1200, 7]),
    "points": to_regression_model(RULES, "points", [0.1, -1200.3, 20_000_000_000]),
}
# Includes a missing cell, a repeated header and a probabilistic cell.
CSV_TEXT = 'n,c\n3,u\n,u\nn,c\n1,"u, v"\n'


@pytest.fixture
def predict(tmp_path):
    def run_predict(form, output_name, settings=(), rows=CSV_TEXT, **options):
        model, data = tmp_path / "model.json", tmp_path / "new.csv"
        MODELS[form].save(model)
        data.write_text(rows)
        predict_file(model, data, tmp_path / output_name, settings, **options)
        return tmp_path / output_name

    return run_predict


@pytest.mark.parametrize("batch_rows", [None, 1])
def test_csv_has_predictions_points_and_explanations(predict, batch_rows):
    assert predict("points", "o.csv", explained=True, batch_rows=batch_rows).read_text() == (
        "n,c,prediction,points,rules,explanation\n"
        '3,u,19999998799.8,-1200.2,1;2,"n > 2.5 (+0.1); c is ""u"" (-1,200.3)"\n'
        ',u,19999998799.7,-1200.3,2,"c is ""u"" (-1,200.3)"\n'
        "n,c,,,,\n"
        '1,"u, v",19999999399.85,-600.15,2,"c is ""u"" (-1,200.3, 50% likely)"\n'
    )


def test_semicolon_separator_implies_decimal_comma(predict):
    lines = predict("list", "o.csv", ["output_separator=;"]).read_text().splitlines()
    assert [line.split(";", 2)[2] for line in lines] == [
        "prediction;rule",
        "20000000000,25;1",
        "-1200;2",
        ";",
        "-596,5;2",
    ]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("list", [20_000_000_000.25, -1200, None, -596.5]),
        ("points", [19_999_998_799.8, 19_999_998_799.7, None, 19_999_999_399.85]),
    ],
)
def test_parquet_and_xlsx_predictions_are_numeric(predict, form, expected):
    table = pq.read_table(predict(form, "o.parquet"))
    assert (table["prediction"].type, table["prediction"].to_pylist()) == ("double", expected)
    header, *rows = read_xlsx_rows(predict(form, "o.xlsx"))
    assert header == table.column_names
    assert [row[2] for row in rows] == ["" if value is None else value for value in expected]


@pytest.mark.parametrize("form", MODELS)
def test_empty_input_writes_header(predict, form):
    assert predict(form, "o.csv", rows="n,c\n").read_text().startswith("n,c,prediction,")


@pytest.mark.parametrize("form", MODELS)
def test_distributed_output_matches_local_output(predict, address, form):
    expected = pd.read_csv(predict(form, "one.csv", explained=True), dtype=str)
    paths = sorted(predict(form, "many.csv", explained=True, scheduler=address).iterdir())
    actual = pd.concat([pd.read_csv(path, dtype=str) for path in paths], ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected)
