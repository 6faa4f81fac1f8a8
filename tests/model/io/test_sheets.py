"""Test that a raw table keeps every row of its source, and the metadata that it declares."""

from pathlib import Path
from uuid import UUID
from zipfile import ZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from loading import to_text_columns

from rulemill.model import RulemillError
from rulemill.model.data.raw_table import RawTable
from rulemill.model.io.readers import ReaderOptions, read_batches, read_raw_table
from rulemill.pipeline import run
from rulemill.stages.load import Load


@pytest.fixture
def saved(tmp_path):
    def write_text_file(text, name="t.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write_text_file


@pytest.mark.parametrize("rows", [None, 1, 2])
@pytest.mark.parametrize(
    ("foot", "more", "footer"),
    [
        ("\n\n", [], {}),
        (",,\n\n", [""], {}),
        ("\n,,\nd,4,4\n", ["", "d"], {}),
        ("Total,6,6\n,,\n", ["Total", ""], {3: ("a summary", "Total")}),
        ("Total,1,1\nd,4,4\nTotal,6,6\n", ["Total", "d", "Total"], {}),
        ("Sum,6,6\nBy us\n", ["Sum", "By us"], {3: ("a summary", "Sum"), 4: ("a note", "By us")}),
    ],
)
def test_every_row_is_kept_and_the_footer_is_marked(saved, rows, foot, more, footer):
    path = saved("name,x,y\na,1,1\nb,2,2\nc,3,3\n" + foot)
    raw_table = RawTable.concatenate_tables(
        list(read_batches(path, ReaderOptions(), batch_size=rows))
    )
    assert to_text_columns(raw_table)["name"] == ["a", "b", "c", *more]
    assert raw_table.footer_rows == footer


def test_footer_is_detected_per_file_in_directory(saved, tmp_path):
    for name in ("1.csv", "2.csv"):
        saved("name,x\na,1\nb,2\nTotal,3\n", name)
    assert read_raw_table(tmp_path).footer_mask.tolist() == [False, False, True] * 2


def test_empty_line_in_single_column_file_is_a_row(saved):
    assert to_text_columns(read_raw_table(saved("x\n1\n\n2\n\n")))["x"] == ["1", "", "2", ""]


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    "values", [["low", "mid", "high"], [3, 2, 1], [2.5, 1.5, 0.5], [1, "a", 2]]
)
def test_categorical_keeps_declared_values_and_order(tmp_path, values, ordered):
    frame = pd.DataFrame({"x": pd.Categorical([values[2], None, values[0]], values, ordered)})
    sources = [frame]
    if values[0] == "low":
        frame.to_parquet(tmp_path / "t.parquet")
        sources.append(tmp_path / "t.parquet")
    for raw_table in map(read_raw_table, sources):
        assert to_text_columns(raw_table)["x"] == [str(values[2]), "", str(values[0])]
        for column in (raw_table["x"], raw_table.slice_rows(0, 1)["x"]):
            assert (column.declared_values, column.is_ordered) == (tuple(map(str, values)), ordered)


def write_workbook(path, sheets):
    """Write `sheets` (rows by title) to `path`.

    A cell may be a pair: `(value, number format)` or `(formula, "#DIV/0!")`.
    """
    with xlsxwriter.Workbook(path) as book:
        for title, rows in sheets.items():
            worksheet = book.add_worksheet(title)
            for i, row in enumerate(rows):
                for j, cell in enumerate(row):
                    value, style = cell if isinstance(cell, tuple) else (cell, None)
                    if style and str(style).startswith("#DIV"):
                        worksheet.write_formula(i, j, value, None, style)
                    else:
                        worksheet.write(
                            i, j, value, style and book.add_format({"num_format": style})
                        )
    return path


def test_percent_formatted_cell_is_read_as_unrounded_percentage(tmp_path):
    input_cells = [
        (0.07, 9),
        (0.12345, "0.0%"),
        (-1.1, "0%;[Red]-0%"),
        (5, '0"%"'),
        (6, r"0\%"),
        0.5,
    ]
    rows = [["x", "y"], *([cell, 1] for cell in input_cells), [(None, 9), 1]]
    columns = to_text_columns(read_raw_table(write_workbook(tmp_path / "t.xlsx", {"t": rows})))
    assert columns["x"] == ["7%", "12.345%", "-110%", "5", "6", "0.5", ""]


def test_error_cells_are_missing_and_reported(tmp_path, caplog):
    rows = [["x", "y"], [1.5, "a"], *[[("=1/0", "#DIV/0!"), "b"]] * 2]
    raw_table = read_raw_table(write_workbook(tmp_path / "t.xlsx", {"t": rows}))
    assert to_text_columns(raw_table)["x"] == ["1.5", "", ""]
    assert "Read 2 error cells as missing; the first is #DIV/0!, in row 3" in caplog.text


@pytest.mark.parametrize(("kind", "value"), [("", "<v />"), ("", ""), (' t="str"', "<v></v>")])
def test_formula_without_cached_value_is_rejected(tmp_path, kind, value):
    original = write_workbook(tmp_path / "whole.xlsx", {"t": [["x", "y"], [1, "=A2"]]})
    with ZipFile(original) as source, ZipFile(path := tmp_path / "t.xlsx", "w") as copy:
        for name in source.namelist():
            text = source.read(name).decode()
            copy.writestr(name, text.replace("><f>A2</f><v>0</v>", f"{kind}><f>A2</f>{value}"))
    if kind:  # the cached value is an empty string
        assert to_text_columns(read_raw_table(path))["y"] == [""]
    else:
        with pytest.raises(RulemillError, match='row 2, column "y": the formula was saved without'):
            read_raw_table(path)


def test_default_sheet_is_first_data_table_with_target(tmp_path):
    table = [["age", "team", "renews"], *[[30, "red", "yes"]] * 40]
    sheets = {"About": [["renews", "Whether they did"], ["age", "Years"]], "Data": table}
    path = write_workbook(tmp_path / "t.xlsx", sheets | {"More": table + table[1:]})
    assert read_raw_table(path, expected_columns=["renews"]).name.endswith('"Data"')


CSV_BODY = "".join(
    f"{20 + i},{['red', 'blue'][i % 3 > 0]},{['no', 'yes'][i % 2]}\n" for i in range(9)
)


@pytest.mark.parametrize(
    ("head", "target", "advice", "options", "names"),
    [
        ("", "no", "header=false", {"header": False}, ["column 1", "column 2", "column 3"]),
        ("", "yes", "header=false", {"header": False}, ["column 1", "column 2", "column 3"]),
        ("You,,y\nage,team,Reply\n", "y", "header=2", {"header": 2}, ["You age", "You team", "y"]),
        ("a,b,y\nc,d,d\n,,class\n", "y", "skip_rows=2", {"skip_rows": 2}, ["a", "b", "y"]),
    ],
)
def test_ambiguous_header_error_suggests_working_option(
    saved, head, target, advice, options, names
):
    path = saved(head + CSV_BODY)
    with pytest.raises(RulemillError, match=f"--set load.{advice}"):
        read_raw_table(path, expected_columns=[target])
    batches = list(read_batches(path, ReaderOptions(**options), batch_size=4))
    for raw_table in (
        read_raw_table(path, None, ReaderOptions(**options), expected_columns=names[-1:]),
        RawTable.concatenate_tables(batches),
    ):
        assert (list(raw_table.columns), raw_table.row_count) == (names, 9)
        assert [column[0] for column in to_text_columns(raw_table).values()] == ["20", "red", "no"]


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("0,1,2\n" + "1,0,2\n2,1,0\n" * 5, "2"),
        ("2019,2020,y\n" + CSV_BODY, "y"),
        (",team,y\n" + CSV_BODY, "y"),
        ("age,,y\n" + CSV_BODY, "y"),
        ("Bike,Car\n" + "Bike,\n,Car\n" * 5, "Car"),
    ],
)
def test_unusual_header_is_accepted(saved, text, target):
    assert read_raw_table(saved(text), expected_columns=[target]).row_count == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "expected", "first"),
    [
        ("x;y\n1,5;2,5\n3,5;4,5\n", [], ["1,5", "2,5"]),
        ("x,y\na;b;c,1\nd;e;f,2\n", [], ["a;b;c", "1"]),
        ("x\ty\na, b\t1\nc, d\t2\n", [], ["a, b", "1"]),
        ("x\na;b\nc;d\n", ["x"], ["a;b"]),
        ("x   y\n1   a\n22  b\n", ["y"], ["1", "a"]),
        ("home town\nNew York\nSan Jose\n", ["home town"], ["New York"]),
    ],
)
def test_separator_is_detected(saved, text, expected, first):
    assert [
        column[0]
        for column in to_text_columns(
            read_raw_table(saved(text), expected_columns=expected)
        ).values()
    ] == first


ARFF_HEADER = (
    "@relation\tr\n@attribute 'it\\'s \\%' real [0,9] % cm\n@attribute c {x,'y z',Y}\n@data\n"
)


@pytest.mark.parametrize(
    "rows",
    [
        "1,'y z'\n0,x\n?,?\n",
        '1 "y z" % a note\n\n0\tx%b\n?, ?,\n',
        "{0 1, 1 'y z'}\n{}\n{0 ?,1 ?}",
        "1,'y z',{1}\r0,x\r<null>,<null>\r",
    ],
)
def test_arff_accepts_weka_row_syntax(saved, rows):
    raw_table = read_raw_table(saved(ARFF_HEADER + rows, "t.arff"))
    assert to_text_columns(raw_table) == {"it's %": ["1", "0", ""], "c": ["y z", "x", ""]}
    assert (raw_table["c"].declared_values, raw_table.count_column) == (("x", "y z", "Y"), None)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,w", 'row 5, column "c": "w" is not among'),
        ("one,x", '"one" is not a number'),
        ("1", "row 5: it has 1 value for 2 attributes"),
        ("{2 1}", "row 5: expected {index value"),
        ("1,'x", "row 5: a quote is opened"),
    ],
)
def test_malformed_arff_row_gives_specific_error(saved, row, message):
    with pytest.raises(RulemillError, match=message):
        read_raw_table(saved(ARFF_HEADER + row, "t.arff"))


def test_arff_instance_weights_become_count_column(saved):
    raw_table = read_raw_table(saved(ARFF_HEADER + "1,x,{5}\n{0 2}, {0.5}\n3,Y\n", "t.arff"))
    assert to_text_columns(raw_table)[raw_table.count_column] == ["5", "0.5", "1"]


def test_keel_file_is_read_only_with_arff_extension(saved):
    text = "@relation r\n@attribute a real[0.0,9.0]\n@attribute c{x, y}\n@inputs a\n@outputs c\n"
    text += "@data\n1.5, y\n"
    with pytest.raises(RulemillError, match="ARFF or KEEL"):
        read_raw_table(saved(text, "t.dat"))
    assert to_text_columns(read_raw_table(saved(text, "t.arff"))) == {"a": ["1.5"], "c": ["y"]}


def test_hive_partition_keys_are_read_as_text(tmp_path):
    table = pa.table({"x": [1, 2, 3], "zip": ["007", "a/b", None], "year": [2013] * 3})
    pyarrow.parquet.write_to_dataset(table, tmp_path, ["zip", "year"])
    for raw_table in (
        read_raw_table(tmp_path),
        RawTable.concatenate_tables(list(read_batches(tmp_path, ReaderOptions()))),
    ):
        rows = sorted(zip(*to_text_columns(raw_table).values(), strict=True))
        assert rows == [("1", "007", "2013"), ("2", "a/b", "2013"), ("3", "", "2013")]
        assert not raw_table["year"].declared_kind


def test_parquet_bytes_and_extension_types_are_text(tmp_path):
    key = UUID(int=7)
    columns = {
        "bytes": pa.array([b"007", None]),
        "uuid": pa.array([key.bytes, None], pa.uuid()),
        "json": pa.array(["{}", None], pa.json_()),
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    raw_table = read_raw_table(tmp_path / "t.parquet")
    assert to_text_columns(raw_table) == {
        "bytes": ["007", ""],
        "uuid": [str(key), ""],
        "json": ["{}", ""],
    }
    load_step = {"stage": "load", "path": str(tmp_path / "t.parquet"), "target": "json"}
    assert run({"steps": [load_step]})["load"].columns[0].kind == "category"


def test_arrow_stream_is_read_only_if_tabular():
    assert to_text_columns(read_raw_table(pa.table({"x": [1, 2]}).to_reader())) == {"x": ["1", "2"]}
    with pytest.raises(RulemillError, match="cannot read it as a table"):
        read_raw_table(pa.chunked_array([[1, 2]]))


def test_arrow_stream_is_available_to_every_step():
    stream = pa.table({"x": [1, 2] * 10, "y": ["a", "b"] * 10}).to_reader()
    stages = ("split-criterion", "leaf-probability", "evaluate")
    steps = [{"stage": "load", "target": "y"}, *({"stage": stage} for stage in stages)]
    assert list(run({"steps": steps}, data=stream)["evaluate"].predict([{"x": 2}])) == ["b"]


def test_arff_weights_apply_to_training_and_test_data(saved):
    path = str(saved(ARFF_HEADER + "1,x,{50}\n2,Y,{20}\n1,Y\n", "t.arff"))
    steps = [{"stage": "load", "path": path, "target": "c"}]
    table = run({"steps": steps})["load"]
    assert (table.rows, [column.name for column in table.columns]) == (71, ["it's %"])
    assert Load(target="c").read_like(Path(path), table).count.tolist() == [50, 20, 1]


def test_duplicate_column_name_takes_separate_options(saved):
    path, columns = str(saved("x,x,y\n1,2,a\n3,4,b\n")), {"x (2)": "category"}
    results = run({"steps": [{"stage": "load", "path": path, "target": "y", "columns": columns}]})
    assert [column.kind for column in results["load"].columns] == ["number", "category"]


def test_first_column_of_headerless_file_is_not_dropped_as_index(saved):
    text = "".join(f"{18 + i * 37 % 61},red,{'ab'[i % 2]}\n" for i in range(60))
    load_step = {"stage": "load", "path": str(saved(text)), "target": "column 3", "header": False}
    assert run({"steps": [load_step]})["load"].columns[0].name == "column 1"
