"""The `load` stage: missing values, column kinds, number formats, weights and notices."""

import logging
import shlex

import numpy as np
import pandas as pd
import pytest
from loading import get_cell_values

from rulemill.model import RulemillError
from rulemill.pipeline import run
from rulemill.stages.load import Load


@pytest.fixture
def load(tmp_path):
    def load_table(data, **options):
        step = {"stage": "load", "target": "y"} | options
        if not isinstance(data, str):
            return run({"steps": [step]}, data=pd.DataFrame(data))["load"]
        (tmp_path / "t.csv").write_text(data, encoding="utf-8")
        return run({"steps": [step | {"path": str(tmp_path / "t.csv")}]})["load"]

    return load_table


def format_csv(separator=",", **columns):
    """Return `columns` as CSV text, with an alternating target `y` unless one is provided."""
    row_count = len(next(iter(columns.values())))
    columns.setdefault("y", ["ab"[i % 2] for i in range(row_count)])
    return pd.DataFrame(columns).to_csv(index=False, sep=separator)


def find_column(table, name):
    return next(column for column in table.columns if column.name == name)


def test_missing_markers_depend_on_column_kind(load):
    table = load(
        format_csv(x=["1", "NA", "null", "?", "", "N/A"], c=["NA", "None", "?", "", "US", "US"])
    )
    assert get_cell_values(table, "x") == [1, None, None, None, None, None]
    assert find_column(table, "c").values == ("NA", "None", "US")
    assert table.notes["data"]["missing"] == {"x": 5, "c": 2}


def test_missing_option_adds_markers(load):
    assert get_cell_values(load(format_csv(x=["1", "-999", "-999.0"]), missing=[-999]), "x") == [
        1,
        None,
        None,
    ]
    assert get_cell_values(load({"x": [1, -999], "y": ["a", "b"]}, missing=-999), "x") == [1, None]


def test_rows_without_a_target_are_counted(load, caplog):
    table = load(format_csv(x=[5, 6, 7, 8], y=["1", "", "NA", "0"]))
    assert (table.classes, table.notes["data"]["unlabelled"]) == (("0", "1"), 2)
    assert table.gather_rows().origin.tolist() == [0, 3]
    assert "Left out 2 rows" in caplog.text


@pytest.mark.parametrize("pair", [("no", "yes"), ("N", "Y"), ("f", "t"), ("Nein", "Ja")])
@pytest.mark.parametrize("marker", ["NA", "N/A", "null"])
def test_missing_marker_in_boolean_target_is_missing(load, caplog, pair, marker):
    labels = [*pair, marker] * 4
    table = load(format_csv(x=labels, y=labels))
    assert (set(table.classes), table.notes["data"]["unlabelled"]) == (set(pair), 4)
    assert f'Read {marker} in "y" as missing' in caplog.text


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["EU", "APAC", "NA"], {}),
        (["yes", "no", "maybe", "NA"], {}),
        (["yes", "NA"], {}),
        (["yes", "no", "NA"], {"map": {"NA": "NA"}}),
    ],
)
def test_na_stays_a_class_beside_other_labels_or_when_declared(load, labels, options):
    table = load(format_csv(x=[7] * len(labels), y=labels), columns={"y": options})
    assert set(table.classes) == set(labels)


def test_text_in_numeric_column_is_rejected(load):
    text = format_csv(x=[*range(100, 130), "lost", 7])
    with pytest.raises(RulemillError, match=r'row 32, column "x": "lost" is not a number'):
        load(text)
    assert get_cell_values(load(text, missing=["lost"]), "x")[-2:] == [None, 7]


def test_text_among_few_numbers_gives_category_and_notice(load, caplog):
    assert find_column(load(format_csv(x=[2, 3, 4, "more"] * 3)), "x").kind == "category"
    assert 'row 5, column "x": "more" is not a number' in caplog.text


def test_units_row_error_suggests_skip_rows(load):
    text = format_csv(x=["kg", *range(100, 130)])
    with pytest.raises(RulemillError, match="skip_rows"):
        load(text)
    assert get_cell_values(load(text, skip_rows=1), "x")[0] == 100


def test_dataframe_dtypes_determine_column_kinds(load):
    table = load(
        {
            "flag": [True, False],
            "maybe": [True, None],
            "code": pd.Categorical([1, 2]),
            "band": pd.cut([1, np.nan], [0, 5, 9]),
            "whole": pd.array([1, None], "Int64"),
            "vector": [np.array([1, 2]), np.array([3])],
            "y": [0, 1],
        }
    )
    assert [c.name for c in table.columns if c.numeric] == ["whole"]
    assert get_cell_values(table, "band") == [{"(0, 5]": 1}, {"": 1}]
    assert find_column(table, "flag").values == ("false", "true")


def test_codes_keep_leading_zeros(load):
    assert find_column(load(format_csv(x=["007", "12"])), "x").values == ("007", "12")


@pytest.mark.parametrize(
    ("separator", "cells", "options", "numbers"),
    [
        (";", ["1,5", "1.234,5"], {}, [1.5, 1234.5]),
        (";", ["1 234,5", "2"], {}, [1234.5, 2]),
        (",", ["1,234.5", "2"], {}, [1234.5, 2]),
        (",", ["1,234", "2"], {}, [1234, 2]),
        (";", ["1,234", "2"], {"decimal": ","}, [1.234, 2]),
        (";", ["1.234", "2"], {"decimal": ","}, [1234, 2]),
        (",", ["$1,200.50", "-$3"], {}, [1200.5, -3]),
        (",", ["5%", "12.5%"], {}, [5, 12.5]),
        (",", ["5 kg", "7"], {"columns": {"x": {"unit": "kg"}}}, [5, 7]),
    ],
)
def test_number_formats_are_parsed(load, separator, cells, options, numbers):
    assert get_cell_values(load(format_csv(separator, x=cells), **options), "x") == numbers


def test_ambiguous_decimal_mark_is_resolved_by_other_columns_or_reported(load, caplog):
    assert get_cell_values(load(format_csv(";", x=["1.234", "2"], z=["0,5", "1"])), "x") == [
        1234,
        2,
    ]
    with pytest.raises(RulemillError, match=r'row 2, column "x".*"1,234".*`decimal`'):
        load(format_csv(";", x=["1,234", "2"]))
    assert get_cell_values(load(format_csv(";", x=["1.234", "2"])), "x") == [1.234, 2]
    assert '"1.234" in "x" as 1.234' in caplog.text


def test_unique_decimal_comma_numbers_are_not_identifiers(load):
    assert (
        get_cell_values(load(format_csv(";", x=[f"{i},5" for i in range(300)])), "x")[-1] == 299.5
    )


def test_spellings_normalize_to_most_frequent(load, caplog):
    text = format_csv(x=["yes ", "Yes", "Yes", "YES", "no"], y=["a", "A", "a", "b", "b"])
    table = load(text)
    assert find_column(table, "x").values == ("Yes", "no")
    assert find_column(table, "x").spellings == {"yes": "Yes", "YES": "Yes"}
    assert table.classes == ("a", "b")
    assert "keep_case" in caplog.text
    assert len(find_column(load(text, columns={"x": {"keep_case": True}}), "x").values) == 4
    assert load(text, keep_case=True).classes == ("A", "a", "b")


def test_map_replaces_values(load):
    columns = {"x": {"map": {"m": "male", "u": None}}, "n": {"map": {"none": 0, "99": None}}}
    table = load(format_csv(x=["m", "M", "male", "u"], n=["none", 2, 99, 4]), columns=columns)
    assert get_cell_values(table, "x") == [{"male": 1}] * 3 + [{"": 1}]
    assert get_cell_values(table, "n") == [0, 2, None, 4]


def test_ordinal_column_keeps_level_order_and_rejects_unknown_level(load):
    columns = {"x": {"levels": ["low", "mid", "high"]}}
    table = load(format_csv(x=["High", "low"]), columns=columns)
    assert find_column(table, "x").values == ("low", "mid", "high")
    assert get_cell_values(table, "x") == [{"high": 1}, {"low": 1}]
    with pytest.raises(RulemillError, match=r'row 3.*"hihg".*Did you mean "high"'):
        load(format_csv(x=["low", "hihg"]), columns=columns)


def test_multi_valued_text_is_parsed(load):
    text = format_csv(
        o=["[x, f]", "[x]"],
        w=["a:0.3|b:0.7", "{'a': 1, 'b': 3}"],
        t=["Tea, Milk, oat", "[]"],
        r=["[10, 20]", "3-4"],
    )
    tags = {"kind": "tags", "options": ["Milk, oat"]}
    table = load(text, columns={"o": "one-of", "w": "weighted", "t": tags, "r": "range"})
    assert get_cell_values(table, "o") == [{"x": 0.5, "f": 0.5}, {"x": 1}]
    assert get_cell_values(table, "w") == [{"a": 0.3, "b": 0.7}, {"a": 0.25, "b": 0.75}]
    assert get_cell_values(table, "t") == [{"Tea": 1, "Milk, oat": 1}, {}]
    assert get_cell_values(table, "r") == [15, 3.5]


def test_list_set_and_dict_cells_are_parsed(load):
    frame = {
        "o": [["a", "b"], None],
        "t": [{"p"}, set()],
        "w": [{"a": 1, "b": 3}, "a"],
        "y": [0, 1],
    }
    table = load(frame, columns={"o": "one-of", "t": "tags", "w": "weighted"})
    assert get_cell_values(table, "o") == [{"a": 0.5, "b": 0.5}, {"": 1}]
    assert get_cell_values(table, "t") == [{"p": 1}, {}]
    assert get_cell_values(table, "w") == [{"a": 0.25, "b": 0.75}, {"a": 1}]


def test_malformed_cell_error_names_row_and_column(load):
    with pytest.raises(RulemillError, match=r't.csv, row 5, column "w": cannot read "a:x"'):
        load("w,y\na:1,\n\na:1,p\na:x,q\n", columns={"w": "weighted"})


def test_column_groups_merge_into_tag_columns(load):
    text = "Q5_cough,Q5_fever,Q6_1,Q6_2,y\n1,1,Bus,,a\n0,0,Bus,Train,b\n,,,,a\n0,1,,train,b\n"
    columns = {"ills": {"kind": "tags", "from": "Q5_*"}, "ways": {"from": ["Q6_1", "Q6_2"]}}
    table = load(text, columns=columns)
    assert [column.name for column in table.columns] == ["ills", "ways"]
    assert get_cell_values(table, "ills") == [{"cough": 1, "fever": 1}, {}, {"": 1}, {"fever": 1}]
    assert get_cell_values(table, "ways") == [
        {"Bus": 1},
        {"Bus": 1, "Train": 1},
        {"": 1},
        {"Train": 1},
    ]
    with pytest.raises(RulemillError, match=r'no column .* matches "Q7_\*"'):
        load(text, columns={"q": {"from": "Q7_*"}})


def test_indicator_value_2_is_rejected_unless_mapped(load):
    text = "Q_a,y\n1,a\n2,b\n"
    with pytest.raises(RulemillError, match=r'row 3, column "Q_a".*`map`'):
        load(text, columns={"q": {"from": "Q_*"}})
    assert get_cell_values(load(text, columns={"q": {"from": "Q_*", "map": {2: 0}}}), "q") == [
        {"a": 1},
        {},
    ]


def test_weights_normalize_to_mean_one_including_repeats(load):
    table = load(format_csv(x=[7, 8, 9], w=[100, 500, 0], n=[3, 1, 1]), weight="w", count="n")
    assert (table.weighted, table.rows) == (True, 4)
    assert table.gather_rows().weight.tolist() == [0.5, 2.5]
    with pytest.raises(RulemillError, match=r'row 3, column "w".*a weight must be'):
        load(format_csv(w=[1, -2]), weight="w")


def test_identifier_text_and_date_columns_are_excluded_unless_declared(load):
    row_count = 60
    text = format_csv(
        counter=range(1, row_count + 1),
        customer_id=[7919 * i for i in range(row_count)],
        email=[f"p{i}@example.org" for i in range(row_count)],
        comment=[f"it was number {i % 40} for me" for i in range(row_count)],
        joined=[f"{i % 5 + 1}/3/2024" for i in range(row_count)],
        income=[31 * i + 1000 for i in range(row_count)],
        height=[i + 0.5 for i in range(row_count)],
    )
    assert load(text).notes["data"]["left_out"] == {
        "counter": "it numbers the rows",
        "customer_id": "it identifies rows",
        "email": "it identifies rows",
        "comment": "it is free text",
        "joined": "it holds dates",
    }
    table = load(text, columns={"joined": "category", "*": "category"})
    assert [column.name for column in table.columns] == ["joined", "income", "height"]


@pytest.mark.parametrize("size", [3, 20, 200])
@pytest.mark.parametrize("dtype", [float, int])
def test_array_columns_are_not_excluded_as_row_numbers(load, size, dtype):
    sequence = np.arange(size, dtype=dtype)
    assert len(load({"x0": sequence, "1": sequence + 1, "y": sequence % 2}).columns) == 2


def test_target_leak_emits_notice(load, caplog):
    y = ["a", "b"] * 20
    load(format_csv(refund=["no", "yes"] * 20, paid=[0, 9.5] * 20, noise=[1, 1, 2, 2] * 10, y=y))
    assert [line.split('"')[1] for line in caplog.messages] == ["refund", "paid"]


def test_class_absent_from_sample_causes_no_leak_notice(load, caplog):
    index = np.arange(400_000)
    load({"x": index % 5, "y": np.where((index > 15_000) & (index < 15_050), "fraud", "ok")})
    assert not caplog.messages


def test_multi_valued_notice_suggests_command_declaring_kinds(load, caplog):
    load(
        format_csv(
            shape=["[x, f]", "[x]", "[f]", "[f, b]"],
            ring=["[t]", "[f]", "[t]", "[t]"],
            size=["[1, 2]", "[3, 5]", "[4]", "[1, 9]"],
            ills=["a;b", "b;a", "a", "b"],
            vote=["a:1|b:2", "a:2|b:1", "a", "b"],
            town=["Paris, Texas", "Rome, Italy", "Pisa, Italy", "Oslo"],
            band=["10-19", "20-29", "30-39", "10-19"],
        ),
        missing=["n k"],
    )
    arguments = shlex.split(caplog.messages[-1])
    assert arguments[:2] + arguments[3:5] == ["rulemill", "learn", "--target", "y"]
    assert arguments[6::2] == [
        *("shape=one-of", "ring=one-of", "size=range", "ills=tags", "vote=weighted"),
        'load.missing=["n k"]',
    ]


def test_repeated_headings_are_numbered(load):
    text = "other,x,other,y\n1,2,3,a\n"
    assert [column.name for column in load(text).columns] == ["other", "x", "other (2)"]
    assert [column.name for column in load(text, columns={"other": "ignore"}).columns] == ["x"]


def test_summary_lists_kinds_missing_counts_and_values(load, caplog):
    caplog.set_level(logging.INFO, "rulemill")
    load(format_csv(x=["1.5", "", "4"], c=["p", "q", "p"]), summary=True)
    assert caplog.messages[-1].splitlines() == [
        "Read 3 rows and 3 columns:",
        '  number   1 missing  "x": 1.5 to 4',
        '  category 0 missing  "c": "p", "q"',
        '  target   0 missing  "y": "a", "b"',
    ]


def test_read_like_applies_training_schema_to_second_file(load, tmp_path):
    table = load(format_csv(x=[1.5, 2], c=["Yes", "No"], w=[1, 2]), weight="w")
    test_path = tmp_path / "test.csv"
    test_path.write_text("Y;C;X;w\nA;YES;2,5;10\nnew;no;1;30\n;No;1;1\n")
    block = Load(target="y", weight="w").read_like(test_path, table)
    assert block.target.count_values() == {"a": 1, "new": 1}
    assert block.cells["c"].count_values() == {"Yes": 1, "No": 1}
    assert (block.cells["x"].tolist(), block.weight.tolist()) == ([2.5, 1], [0.5, 1.5])


@pytest.mark.parametrize("labelled", [slice(None), slice(15_000, 15_500)])
def test_inference_samples_entire_large_sorted_table(labelled):
    index = np.arange(450_000)
    frame = pd.DataFrame(
        {
            "line": index,
            "day": index // 40,
            "closed": np.where((index > 400_000) | (index // 500 == 30), "2024-05-06", None),
            "y": pd.Series(np.where(index % 3, "p", "q"))[labelled].reindex(index),
        }
    )
    table = run({"steps": [{"stage": "load", "target": "y"}]}, data=frame)["load"]
    assert "closed" in table.notes["data"]["left_out"]
    assert [column.name for column in table.columns] == ["day"]


def test_inference_covers_sparse_columns_of_large_table():
    index = np.arange(400_000)
    is_filled = (index > 11_000) & (index < 19_000)
    frame = pd.DataFrame(
        {
            "closed": np.where(is_filled, "2024-05-06", None),
            "paid": pd.Series(index % 50).map("${}".format).where(is_filled),
            "empty": "",
            "y": np.where(index % 3, "p", "q"),
        }
    )
    table = run({"steps": [{"stage": "load", "target": "y"}]}, data=frame)["load"]
    assert [(column.name, column.unit) for column in table.columns] == [
        ("paid", "$"),
        ("empty", ""),
    ]
