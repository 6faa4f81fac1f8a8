"""Test the readers of CSV, Excel, Parquet and ARFF files."""

import gzip
import re
import subprocess
import sys
from datetime import date

import pandas as pd
import pytest
import xlsxwriter
from loading import to_text_columns

from rulemill.model import RulemillError
from rulemill.model.io.readers import ReaderOptions, read_raw_table

CSV_TEXT = "town,size,class\nZürich,1,a\nSão Tomé,2,b\nOrléans,3,a\n"
EXPECTED_CELLS = {
    "town": ["Zürich", "São Tomé", "Orléans"],
    "size": ["1", "2", "3"],
    "class": list("aba"),
}


@pytest.fixture
def sheet(tmp_path):
    def write_and_read(content, name="t.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_raw_table(path, None, ReaderOptions(**options), expected_columns=["class"])

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        *(CSV_TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(CSV_TEXT.replace(",", separator) for separator in (";", "\t", "|", ", ", " , ")),
        *(CSV_TEXT.replace("\n", end) for end in ("\r\n", "\r", "\n\n", " \n", ",\n", "\n  \n")),
        CSV_TEXT.rstrip(),
        CSV_TEXT.replace("Zürich", "Zürich\0") + "\n" * 200,
        CSV_TEXT + "# the end\n",
        "Towns, 2024\n\n" + CSV_TEXT,
        "Towns,,\n,,\n" + CSV_TEXT,
        "Place,Figures,\n" + CSV_TEXT,
        "sep=;\n" + CSV_TEXT.replace(",", ";"),
        CSV_TEXT.replace("Zürich,1", '"Zürich", "1"'),
    ],
)
def test_csv_encodings_and_dialects_give_same_cells(sheet, content):
    assert to_text_columns(sheet(content)) == EXPECTED_CELLS


def test_gzipped_file_is_read(sheet):
    assert (
        to_text_columns(sheet(gzip.compress(CSV_TEXT.replace(",", "\t").encode()), "t.TSV.gz"))
        == EXPECTED_CELLS
    )


def test_detected_encoding_is_reported_and_can_be_overridden(sheet, caplog):
    text = "天气,class\n晴天,出门\n下雨,在家\n多云,出门\n大风,在家\n"
    assert to_text_columns(sheet(text.encode("gbk")))["天气"] == ["晴天", "下雨", "多云", "大风"]
    assert "`encoding`" in caplog.text
    assert to_text_columns(sheet("a,class\nλ,1\n".encode("cp1253"), encoding="cp1253"))["a"] == [
        "λ"
    ]


def test_late_non_ascii_character_is_decoded(sheet):
    assert sheet("a,class\n" + "plain,1\n" * 40_000 + "é,2\n")["a"].get_cell(40_000) == "é"


def test_invalid_byte_after_detection_sample_is_rejected(sheet):
    text = "a,class\n" + "plain,1\n" * 300_000 + "é,2\n"
    assert sheet(text)["a"].get_cell(300_000) == "é"
    with pytest.raises(RulemillError, match="line 300002: byte 0xE9 is not valid utf-8"):
        sheet(text.encode("cp1252"), "u.csv")


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_invalid_byte_error_gives_line_and_working_advice(cli, tmp_path, line_end):
    names = ["Tom’s “Shop”", "Café – Bar", "Crème brûlée"]
    rows = [f"{names[n % 3]},{n % 7},{'ab'[n % 7 > 3]}".encode("cp1252") for n in range(2000)]
    # No detectable encoding can decode both of these rows.
    rows[1500], rows[1600] = b"Shop\x90\xac,1,a", b"Shop\x98\x8d\x81\x9d,1,a"
    (tmp_path / "t.csv").write_bytes(line_end.join([b"name,size,class", *rows]))
    result = cli("learn", "t.csv", "--target", "class")
    assert result.returncode == 2
    assert "t.csv, line 1502: byte 0x90 is not valid" in result.stderr
    advice = re.search(r"\((--set) (\S+)\)", result.stderr).groups()
    assert cli("learn", "t.csv", "--target", "class", *advice).returncode == 0
    assert cli("predict", "out/t/model.json", "t.csv", "-o", "p.csv", *advice).returncode == 0
    assert cli("audit", "out/t/model.json", "t.csv", *advice).returncode == 0


def test_header_row_and_skip_rows_are_applied(sheet):
    text = "class,of,2024\n" + CSV_TEXT.replace("class\n", "class\nWhere?,How big?,Which?\n")
    raw_table = sheet(text, header_row=2, skip_rows=1)
    assert to_text_columns(raw_table) == EXPECTED_CELLS
    assert "row 4," in raw_table.format_location(0, "size")


def test_row_numbers_match_spreadsheet_rows(sheet):
    raw_table = sheet('Title\n\nx,class\n"two\nlines",a\n\n3,b\n')
    assert to_text_columns(raw_table)["x"] == ["two\nlines", "3"]
    assert "row 6," in raw_table.format_location(1, "x")


def test_all_missing_row_is_kept(sheet):
    assert to_text_columns(sheet("x,class\n1,a\n,\n2,b\n"))["x"] == ["1", "", "2"]
    assert to_text_columns(sheet("class\na\n\nb\n"))["class"] == ["a", "", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y,class\n1,2,a\n\n1,2,3,b\n", "row 4: it has 4 cells, but the header has 3"),
        ("x,y,class\n1,2,a\n1,b\n", "row 3: it has 2 cells.*pad_rows"),
        ('x,class\n1,a\n2,"b\n3,a\n', "row 3: a quote is opened and never closed"),
        ('x,class\n1,a\n2,"b\n3,"a"\n4,b\n', "row 3: a quote is opened and never closed"),
        ("", "it is empty"),
        (bytes(range(32)) * 9, "this is not text"),
    ],
)
def test_malformed_csv_gives_specific_error(sheet, content, message):
    with pytest.raises(RulemillError, match=message):
        sheet(content)


def test_pad_rows_fills_short_rows(sheet):
    assert to_text_columns(sheet("class,x,y\na,1,2\nb,1\n", pad_rows=True))["y"] == ["2", ""]


def test_duplicate_column_name_is_numbered(sheet, caplog):
    assert to_text_columns(sheet("x,x ,class\n1,2,a\n")) == {
        "x": ["1"],
        "x (2)": ["2"],
        "class": ["a"],
    }
    assert 'called "x (2)"' in caplog.text


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.arff", "t.csv.gz"])
def test_corrupt_file_is_rejected(sheet, name):
    with pytest.raises(RulemillError, match=f"{name}: cannot"):
        sheet("not what it says", name)


def test_workbook_sheet_is_selected_and_typed_cells_are_read(sheet, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Read me", "first"])
        worksheet = book.add_worksheet("Data")
        worksheet.write(0, 1, "A title")
        worksheet.write_row(2, 1, ["code", "size", "ok", "day", "class"])
        worksheet.write_row(3, 1, ["007", 1, True, None, "a"])
        worksheet.write_row(5, 1, [12, 2.5, False, None, "b"])
        worksheet.write_datetime(3, 4, date(2024, 2, 1), book.add_format({"num_format": "d/m/yy"}))
        worksheet.write_formula(5, 4, "=1/0", None, "#DIV/0!")
    raw_table = sheet(None, "t.xlsx")
    assert to_text_columns(raw_table) == {
        "code": ["007", "", "12"],
        "size": ["1", "", "2.5"],
        "ok": ["true", "", "false"],
        "day": ["2024-02-01", "", ""],
        "class": ["a", "", "b"],
    }
    assert 'sheet "Data", row 6,' in raw_table.format_location(2, "size")
    assert list(sheet(None, "t.xlsx", sheet=1).columns) == ["Read me", "first"]
    with pytest.raises(RulemillError, match='Did you mean "Data"'):
        sheet(None, "t.xlsx", sheet="Dta")


def test_merged_cell_fills_its_rows(sheet, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        worksheet = book.add_worksheet()
        worksheet.write_row(0, 0, ["site", "class"])
        worksheet.merge_range(1, 0, 2, 0, "north")
        worksheet.write_column(1, 1, ["a", "b", "c"])
    assert to_text_columns(sheet(None, "t.xlsx"))["site"] == ["north", "north", ""]


def test_directory_read_skips_partial_downloads(tmp_path):
    for name in ("0.part", "a.csv", "b.csv.part"):
        (tmp_path / name).write_text(CSV_TEXT, "utf-8")
    assert read_raw_table(tmp_path).row_count == 6


def test_parquet_file_and_directory_give_same_cells(sheet, tmp_path):
    frame = pd.DataFrame(EXPECTED_CELLS)
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "parts").mkdir()
    frame[:2].to_parquet(tmp_path / "parts/0.parquet", index=False)
    frame[2:].to_parquet(tmp_path / "parts/1.parquet", index=False)
    assert (
        to_text_columns(sheet(None, "t.parquet"))
        == to_text_columns(sheet(None, "parts"))
        == EXPECTED_CELLS
    )


@pytest.mark.parametrize("odd", ["0", "2"])
@pytest.mark.parametrize(
    ("columns", "added"),
    [
        ({"town": pd.Categorical(["Bern"]), "size": [4], "class": ["b"]}, [["Bern", "4", "b"]]),
        (
            {"town": [float("nan")], "size": pd.array([None], "string"), "class": ["b"]},
            [["", "", "b"]],
        ),
        ({"town": [], "size": [], "class": []}, []),
        (
            pd.DataFrame([["Bern", 4, "b"]] * 3, [0, 1, 5], list(EXPECTED_CELLS)),
            [["Bern", "4", "b"]] * 3,
        ),
    ],
)
def test_parquet_files_with_compatible_schemas_are_concatenated(
    sheet, tmp_path, odd, columns, added
):
    """One file has a categorical, all-missing columns of other types, no rows, or an index."""
    (tmp_path / "parts").mkdir()
    pd.DataFrame(EXPECTED_CELLS).astype({"size": int}).to_parquet(tmp_path / "parts/1.parquet")
    pd.DataFrame(columns).to_parquet(tmp_path / f"parts/{odd}.parquet")
    rows = zip(*to_text_columns(sheet(None, "parts")).values(), strict=True)
    assert sorted(rows) == sorted([*zip(*EXPECTED_CELLS.values(), strict=True), *map(tuple, added)])


def test_parquet_files_with_conflicting_types_are_rejected(sheet, tmp_path):
    (tmp_path / "parts").mkdir()
    for name, size in enumerate([1, "large"]):
        pd.DataFrame({"size": [size]}).to_parquet(tmp_path / f"parts/{name}.parquet")
    with pytest.raises(RulemillError, match=r'1.parquet: its column "size" is of type .*int64'):
        sheet(None, "parts")


def test_arff_cells_and_declared_kind_are_read(sheet):
    text = (
        "% note\n@relation r\n@attribute 'a b' integer\n@attribute day date \"yyyy-MM-dd\"\n"
        "@attribute class{1,晴}\n@data\n1.5,2024-01-02,1\n?,?,晴\n"
    )
    raw_table = sheet(text, "t.arff")
    assert to_text_columns(raw_table) == {
        "a b": ["1.5", ""],
        "day": ["2024-01-02", ""],
        "class": ["1", "晴"],
    }
    assert raw_table["class"].declared_kind == "category"


def test_arff_date_keeps_a_12_hour_time(sheet):
    text = '@relation r\n@attribute at date "yyyy-MM-dd hh:mm a"\n@data\n"2024-01-02 05:30 PM"\n'
    assert to_text_columns(sheet(text, "t.arff")) == {"at": ["2024-01-02 17:30:00"]}


def test_loading_csv_does_not_import_pandas(recipes):
    load_step = {"stage": "load", "path": str(recipes / "data/penguins.csv"), "target": "class"}
    code = (
        f"import sys; from rulemill.pipeline import run; run({ {'steps': [load_step]} });"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
