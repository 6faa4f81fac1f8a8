"""Test the files that `predict` writes, and that they do not depend on the batch size."""

import csv
import gzip
from datetime import date
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from workbooks import read_xlsx_rows

from rulemill.model import RulemillError, RuleSet
from rulemill.model.io import table_writer as predicting_writers
from rulemill.model.syntax.conditions import format_rule_lines
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    frame = {"sky": [*"aabbccdd"], "x": [1.0, 9.0] * 4, "y": [*"pqrrsstt"]}
    steps = [
        {"stage": "load", "target": "y", "columns": {"sky": "one-of"}},
        {"stage": "lcm-expand"},
        {"stage": "split-criterion", "min_leaf": 0},
        {"stage": "leaf-probability", "smoothing": 0},
    ]
    path = tmp_path_factory.mktemp("model") / "m.json"
    run({"steps": steps}, data=pd.DataFrame(frame))["leaf-probability"].save(path)
    return path


@pytest.fixture
def predict(model, tmp_path):
    def run_predict(data, to="out.csv", name="new.csv", settings=(), **options):
        if isinstance(data, pa.Table):
            pq.write_table(data, tmp_path / (name := "new.parquet"), row_group_size=3)
        elif data is not None:
            data = data.encode() if isinstance(data, str) else data
            (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        predict_file(model, tmp_path / name, tmp_path / to, settings, **options)
        return tmp_path / to

    return run_predict


def test_output_has_explanation_and_unfamiliar_columns(predict, model):
    text = 'sky,x\na,1\n"a,b,b,b",1\n"a,b,c,d",9\nz,1\na,\n'
    path = predict(text, explained=True, unfamiliar=True)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    lines = format_rule_lines(RuleSet.load(model))
    rule = [int(row["rule"]) for row in rows]
    assert list(rows[0])[-3:] == ["rule", "unfamiliar", "explanation"]
    assert [row["unfamiliar"] for row in rows] == [*"00011"]
    assert rows[0]["explanation"] == lines[rule[0] - 1]
    assert rows[1]["explanation"] == (
        f"rule {rule[1]} (75%): {lines[rule[1] - 1]}; rule {rule[0]} (25%): {lines[rule[0] - 1]}"
    )
    assert rows[2]["explanation"].startswith(f"rule {rule[2]} (25%)")
    assert rows[2]["explanation"].endswith("; 1 other rule (25%)")


VALID_FILES = {
    "newlines": 'n,sky,x\n"1\n2\r\n""3""",a,1\n=1,B,2\n 5",z,\n"\n",A,9\n6",y,1\n',
    "late comma": "sky;x\na;1.234\na;2\nb;3\na;1,5\n",
    "doubt": "sky;x\na;1\na;2\na;1,234\n",
    "late ragged": "sky,x,n\na,1, kept\nb,2,\n\n# note\n,,\nc,3,\n,,\n,,\n",
    "blank between": "sky,x\na, 1\n,\nb,2\n,\n,\n",
    "totals": "Title\n\nSky,x,,\na,1,,\nb,2,,\nc,3,late,\nTotal,6,,\n,,,\n",
    "not totals": "sky,x\nTotal,1\nb,2\nc,3\nTotal,6\n",
    "hint": "\ufeffsep=;\nsky;x\na\0;1\nb;2",
    "utf-16": "sky\tx\n天\t1\nb\t2\n".encode("utf-16"),
    "no rows": "sky,x\n",
    "novelties": "sky,x\na,\nz,1\ny,1\nw,1\nw,1\n",
}
INVALID_FILES = {
    "row 5, ": 'n,sky,x\n"\n",a,1\n,a,2\n,a,3\n,a,many\n',
    "row 2, ": "sky;x\na;1.5\na;2\na;3\na;1,5\na;2,5\n",
    "row 4: it has 3": "sky,x\na,many\nb,2\nc,3,4\n",
    "row 3: a quote": 'sky,x\na,1\n"b,2\nc,3\n',
    "it is empty": "\n",
}


@pytest.mark.parametrize("case", VALID_FILES)
@pytest.mark.parametrize("to", ["out.csv", "out.parquet"])
def test_output_is_independent_of_batch_size(predict, caplog, case, to):
    def capture_output(**options):
        caplog.clear()
        path = predict(VALID_FILES[case], to, explained=True, unfamiliar=True, **options)
        return path.read_bytes() if to == "out.csv" else pq.read_table(path), caplog.messages

    expected = capture_output()
    for batch_size in (1, 2, 3):
        assert capture_output(batch_rows=batch_size) == expected
    assert capture_output(name="new.csv.gz") == expected


@pytest.mark.parametrize("message", INVALID_FILES)
@pytest.mark.parametrize("rows", [None, 1, 3])
def test_error_row_is_independent_of_batch_size(predict, tmp_path, message, rows):
    with pytest.raises(RulemillError, match=message):
        predict(INVALID_FILES[message], batch_rows=rows)
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_quoted_newlines_may_span_parser_blocks(predict):
    text = "n,sky,x\n" + "".join(f'"{i}' + "\n,," * 200 + '",a,1\n' for i in range(4000))
    assert predict(text, batch_rows=700).read_bytes() == predict(text).read_bytes()


def test_parquet_column_types_are_preserved(predict, tmp_path):
    table = pa.table(
        {
            "sky": pa.array([*"abcda"]).dictionary_encode(),
            "x": [1, 9, None, 2, 9],
            "day": [date(2020, 1, 2)] * 5,
            "sum": [Decimal("12345678901234567.89")] * 5,
        }
    )
    output = pq.read_table(predict(table, "out.parquet", batch_rows=2))
    assert output.select(table.column_names).to_pylist() == table.to_pylist()
    assert output["prediction"][4].as_py() == "q"
    assert predict(table, batch_rows=2).read_bytes() == predict(table).read_bytes()
    assert read_xlsx_rows(predict(table, "o.xlsx"))[1][:4] == [
        "a",
        1,
        date(2020, 1, 2),
        "12345678901234567.89",
    ]
    assert len(pq.read_table(predict(table[:0], "out.parquet"))) == 0
    pq.write_to_dataset(table, tmp_path / "folder", ["sky"])
    directory_output = pq.read_table(predict(None, "out.parquet", "folder", batch_rows=1))
    assert directory_output["prediction"].to_pylist() == [*"pqrst"]
    with pytest.raises(RulemillError, match="row 5, "):
        predict(pa.table({"sky": [*"aaaaa"], "x": [*"1234z"]}), batch_rows=2)


def test_csv_numbers_are_numeric_in_xlsx_and_parquet(predict):
    text = "sky;x;id;n;doubt\na;1,5;007;3;1.234\nb;;8;4;2\n"
    assert read_xlsx_rows(predict(text, "out.xlsx"))[1][:7] == ["a", 1.5, "007", 3, "1.234", "p", 1]
    assert pq.read_table(predict(text, "out.parquet"))["x"].to_pylist() == [1.5, None]


def test_text_stays_text_in_xlsx(predict):
    texts = ["=1+1", "{=A1}", "http://a.b", "<r>&\x01_x0041_</r>", " 天😀\n'\"", "007", "@x"]
    table = pa.table({"=n": texts, "sky": ["a"] * 7, "x": [1] * 7})
    assert [row[0] for row in read_xlsx_rows(predict(table, "out.xlsx"))] == ["=n", *texts]


def test_output_exceeding_excel_limits_is_rejected(predict, tmp_path, monkeypatch):
    with pytest.raises(RulemillError, match=r'row 2, column "n".*32,767'):
        predict(pa.table({"n": ["😀" * 16_384], "sky": ["a"], "x": [1]}), "out.xlsx")
    monkeypatch.setattr(predicting_writers, "EXCEL_MAX_ROWS", 3)
    with pytest.raises(RulemillError, match="2 rows of data, not 3"):
        predict("sky,x\na,1\na,1\na,1\n", "out.xlsx")
    assert not (tmp_path / "out.xlsx").exists()
    assert len(read_xlsx_rows(predict("sky,x\na,1\na,1\n", "out.xlsx"))) == 3
