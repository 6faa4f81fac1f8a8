"""Non-data rows (repeated headers, totals, footnotes) and columns whose kind is easy to misread."""

import pytest

from rulemill.model import RulemillError
from rulemill.model.io.readers import ReaderOptions, read_batches
from rulemill.pipeline import run

CATEGORY_CSV = "sky,wind,y\n" + "sun,low,a\nrain,low,b\nsun,high,b\nrain,high,a\n" * 2
NUMERIC_CSV = "y,x,z\na,1,5\nb,2,5\na,2,6\nb,1,6\n"


@pytest.fixture
def load(tmp_path):
    def load_table(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        step = {"stage": "load", "target": "y", "path": str(tmp_path / "t.csv")}
        return run({"steps": [step]})["load"]

    return load_table


def format_csv(name, cells):
    return f"{name},z,y\n" + "".join(f"{c},{i % 3},{'ab'[i % 2]}\n" for i, c in enumerate(cells))


def get_kinds(table):
    return {column.name: column.kind for column in table.columns}


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_repeated_header_is_excluded(load, caplog, mark):
    assert load(CATEGORY_CSV + mark + CATEGORY_CSV).classes == ("a", "b")
    assert "1 row with the column names again, first in row 10" in caplog.text


def test_class_label_may_equal_target_name(load):
    assert load("x,y\nx,y\nz,y\nx,n\nz,n\n").gather_rows().origin.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("foot", ["Total,6,22\nMean,1.5,5.5\n", "平均,1.5,5.5\nTotal,6,22\n"])
def test_summary_rows_are_excluded(load, caplog, foot):
    assert load(NUMERIC_CSV + foot).classes == ("a", "b")
    assert "row 6" in caplog.text
    assert "row 7" in caplog.text


def test_prediction_reader_keeps_header_and_summary_rows(tmp_path):
    (tmp_path / "t.csv").write_text(NUMERIC_CSV + "y,x,z\naverage,1,5\n")
    assert (
        sum(raw_table.row_count for raw_table in read_batches(tmp_path / "t.csv", ReaderOptions()))
        == 6
    )


def test_question_text_row_suggests_skip_rows(load, caplog):
    load(CATEGORY_CSV)
    assert "skip_rows" not in caplog.text
    load(CATEGORY_CSV.replace("y\n", "y\nWhich sky?,How windy?,Did you play?\n", 1))
    assert "skip_rows" in caplog.text


def test_unitless_zero_among_percentages_stays_numeric(load):
    assert (
        get_kinds(load(format_csv("x", ["0", *(f"{5 * i}%" for i in range(1, 20))])))["x"]
        == "number"
    )


def test_unitless_number_among_k_suffixes_gives_category(load):
    cells = ["900", *(f"{i}k" for i in range(1, 20))] * 2
    assert get_kinds(load(format_csv("x", cells)))["x"] == "category"


def test_few_values_with_unit_give_category_and_notice(load, caplog):
    assert (
        get_kinds(load(format_csv("x", [f"{5 * i} kg" for i in range(8)] * 3)))["x"] == "category"
    )
    assert '`unit` "kg"' in caplog.text


@pytest.mark.parametrize("foot", ["Source: ONS\n", "\nSource: ONS, 2020\n"])
def test_footnotes_are_excluded(load, caplog, foot):
    assert len(load(CATEGORY_CSV + foot).gather_rows().origin) == 8
    assert '"Source: ONS' in caplog.text
    with pytest.raises(RulemillError, match="but the header has 3"):
        load(CATEGORY_CSV + foot + "sun,low,a\n")


@pytest.mark.parametrize(("name", "form"), [("acct", "05"), ("userid", ""), ("Order No.", "")])
def test_identifiers_are_excluded(load, name, form):
    assert name not in get_kinds(load(format_csv(name, [format(i, form) for i in range(100, 300)])))


def test_r_row_names_are_dropped(load, caplog):
    body = "".join(f'"{i + 1}",{i % 3},"{"ab"[i % 2]}"\n' for i in range(12))
    table = load('"x","y"\n' + body)
    assert (get_kinds(table), table.classes) == ({"x": "number"}, ("a", "b"))
    assert "row names" in caplog.text
