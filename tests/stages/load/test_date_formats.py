"""Compact and serial dates, ambiguous years, swapped dates, durations and mixed units."""

import datetime as dt
import logging
import re
import shlex
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from loading import learn_rules, load_column

from rulemill.model import Column, RulemillError, RuleSet
from rulemill.model.data.parsing.date_columns import read_dates
from rulemill.model.data.parsing.dates import to_seconds
from rulemill.model.data.parsing.scalars import to_duration
from rulemill.model.data.raw_column import RawColumn
from rulemill.pipeline import run

DAYS = pd.Series(pd.date_range("2024-01-02", periods=180, freq="2D"))
LABELS = np.where(DAYS >= "2024-07-01", "late", "early")
UNIX_SECONDS = (DAYS - pd.Timestamp("1970-01-01")) // pd.Timedelta(seconds=1)
EXCEL_SERIALS = (DAYS - pd.Timestamp("1899-12-30")).dt.days
BIRTH_DATES = pd.Series(pd.date_range("1945-01-20", periods=180, freq="100D"))


def get_values(cells, **options):
    return list(load_column(cells, **options).to_frame()["x"])


def find_arguments(message):
    """Return the values of the `--column` arguments that `message` recommends."""
    matches = re.findall(r"--column ('[^']*'|[\w=]+)", message)
    return [shlex.split(argument)[0] for argument in matches]


def write_source(directory, name, cells):
    frame, path = pd.DataFrame({"sold on": cells, "y": LABELS}), directory / name
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as connection:
            frame.to_sql("orders", connection, index=False)
    else:
        (frame.to_excel if path.suffix == ".xlsx" else frame.to_csv)(path, index=False)
    return path


def load_from_recipe(path, argument):
    name, _, options = argument.partition("=")
    recipe = path.with_name("recipe.yaml")
    recipe.write_text(
        f"steps:\n- stage: load\n  path: {path.name}\n  target: y\n"
        f"  columns:\n    {name}: {options}\n"
    )
    return run(recipe)["load"]


@pytest.mark.parametrize(
    "cells",
    [
        DAYS.dt.strftime("%Y%m%d"),
        DAYS.dt.strftime("%Y%m%d").astype(int),
        DAYS.dt.strftime("%Y%m%d").astype(float),
        DAYS.dt.strftime("%Y%m%d%H%M%S").astype(int),
        DAYS.dt.strftime("%Y%m%dT%H%M%S"),
        DAYS.dt.strftime("%Y%m%dT%H%MZ"),
        DAYS.dt.strftime("%Y%m%d_%H%M%S"),
        DAYS.dt.strftime("%Y%m%d-%H%M"),
        DAYS.dt.strftime("%Y%m%dT020000+0200"),
    ],
    ids=lambda cells: repr(cells.tolist()[0]),
)
def test_compact_dates_are_detected_and_parsed(cells):
    table = load_column(pd.concat([cells, cells]))
    assert table.data_note.left_out == {"x": "it holds dates"}
    assert get_values(cells, kind="date") == get_values(cells, direction="up") == list(DAYS)


@pytest.mark.parametrize(
    "cells",
    [np.arange(90) * 1009 + 20_000_000, [20240101, 20240102] * 45, np.arange(90) % 12 + 202401],
    ids=["amounts", "two values", "months"],
)
def test_other_numerals_stay_numbers(cells):
    assert load_column(cells).columns[0].kind == "number"


def test_user_rules_determine_whether_column_is_number_or_date():
    frame = pd.DataFrame({"sold": DAYS.dt.strftime("%Y%m%d").astype(int), "y": LABELS})
    for condition in ("sold > 20240700", "sold is 2024-07-01 or later"):
        rules = RuleSet.parse(f"IF {condition} THEN late ELSE early", frame, "y")
        assert list(rules.predict(frame)) == list(LABELS)


def test_adjacent_fields_need_their_full_width():
    with pytest.raises(ValueError, match="not a date"):
        to_seconds("2024111", "%Y%m%d")
    assert get_values([202411, 202412] * 5, kind="date")[0] == pd.Timestamp("2024-11-01")


@pytest.mark.parametrize(
    ("name", "cells", "cause", "expected"),
    [
        ("t.xlsx", EXCEL_SERIALS, "`format: excel`", DAYS),
        (
            "t.xlsx",
            EXCEL_SERIALS.astype(object).where(EXCEL_SERIALS % 3 > 0, DAYS),
            "`format: excel`",
            DAYS,
        ),
        ("t.sqlite", UNIX_SECONDS, "`format: unix`", DAYS),
        ("t.csv", UNIX_SECONDS * 1000 + 999, "`format: unix_ms`", DAYS),
        ("t.csv", DAYS.dt.strftime("%b-%d"), "a day or a year", DAYS),
        ("t.csv", BIRTH_DATES.dt.strftime("%d/%m/%y"), "century", BIRTH_DATES),
        ("t.csv", ["01/02/65", "03/04/66"] * 90, "either way round, and the century", None),
    ],
    ids=["excel", "excel and typed", "unix", "unix_ms", "month-day", "century", "two questions"],
)
def test_ambiguous_dates_raise_with_valid_suggested_options(
    cli, tmp_path, name, cells, cause, expected
):
    path = write_source(tmp_path, name, cells)
    with pytest.raises(RulemillError, match=cause) as error:
        load_from_recipe(path, "sold on={kind: date, missing: [never]}")
    assert name in str(error.value)
    arguments = find_arguments(str(error.value))
    tables = [load_from_recipe(path, argument) for argument in arguments]
    assert all(table.columns[0].missing == ("never",) for table in tables)
    if expected is not None:
        assert list(tables[0].to_frame()["sold on"]) == list(expected)
        assert cli("learn", name, "--target", "y", "--column", arguments[0]).returncode == 0
        assert list(RuleSet.load(tmp_path / "out/t/model.json").predict(path)) == list(LABELS)


def test_century_advice_keeps_a_formula_input_out_of_the_rules(cli, tmp_path):
    frame = pd.DataFrame({"born": BIRTH_DATES.dt.strftime("%d/%m/%y"), "applied": "2024-05-20"})
    frame.assign(y=LABELS).to_csv(tmp_path / "t.csv", index=False)
    command = ["learn", "t.csv", "--target", "y", "--derive", "age=days(born, applied)/365.25"]
    result = cli(*command)
    assert result.returncode == 2
    assert cli(*command, "--column", find_arguments(result.stderr)[0]).returncode == 0
    rules = RuleSet.load(tmp_path / "out/t/model.json")
    assert [column.name for column in rules.columns] == ["age"]
    assert list(rules.predict(frame)) == list(LABELS)


def test_century_is_asked_if_most_dates_would_be_in_the_future():
    start = dt.date(dt.date.today().year - 99, 1, 20)
    births = pd.Series(pd.date_range(start, periods=180, freq="15D"))
    cells = births.dt.strftime("%d/%m/%y")
    with pytest.raises(RulemillError, match=f"century.*first_year: {start.year}"):
        load_column(cells, kind="date")
    assert get_values(cells, first_year=start.year) == list(births)


def test_a_few_dates_in_the_near_future_keep_the_default_century():
    days = pd.Series(
        pd.date_range(end=f"{dt.date.today().year + 2}-06-20", periods=180, freq="20D")
    )
    assert get_values(days.dt.strftime("%d/%m/%y"), kind="date") == list(days)


def test_explicit_format_does_not_resolve_century():
    with pytest.raises(RulemillError, match="may be 1968 or 2068"):
        load_column(BIRTH_DATES.dt.strftime("%d/%m/%y"), format="%d/%m/%y")


@pytest.mark.parametrize("cells", [BIRTH_DATES.dt.strftime("%d/%m/%y"), DAYS.dt.strftime("%b-%d")])
def test_ambiguous_date_notice_suggests_valid_command(cli, tmp_path, cells):
    pd.DataFrame({"x": cells, "n": [1, 2, 4] * 60, "y": LABELS}).to_csv(
        tmp_path / "t.csv", index=False
    )
    lines = cli("learn", "t.csv", "--target", "y").stderr.splitlines()
    [command] = [line for line in lines if line.startswith("  rulemill learn")]
    assert cli(*shlex.split(command, comments=True)[1:]).returncode == 0


def test_consecutive_months_are_not_parsed_as_days():
    months = pd.date_range("2007-06-01", "2018-12-01", freq="MS")
    assert get_values(months.strftime("%b-%y"), kind="date") == list(months)
    with pytest.raises(RulemillError, match="a day or a year"):
        load_column([f"Jul-{day:02}" for day in range(1, 15)], kind="date")


def test_weekday_needs_a_year():
    load = {"stage": "load", "target": "y", "columns": {"x": {"format": "%b-%d"}}}
    steps = [load, {"stage": "derive", "columns": {"day": "weekday(x)"}}]
    with pytest.raises(RulemillError, match="needs a year"):
        run({"steps": steps}, data=pd.DataFrame({"x": ["Jul-30", "Aug-01"], "y": [0, 1]}))


@pytest.mark.parametrize(
    ("format", "first_year", "cells"),
    [
        ("excel", None, [45000.0, 45000.7291666, 45000.9999999, 60.0, 3e6, np.inf, -9.0, np.nan]),
        ("excel", None, ["45000", " 45000.5", "2024-03-01", "4.5e4", "45,000", "0", "-9", "NA"]),
        ("unix", None, [1_700_000_000, -1, 0, 1_700_000_000_000, -9]),
        ("unix_ms", None, [1_700_000_000_999, -1, 10**17, -9]),
        ("%d/%m/%y", 1900, ["29/02/00", "28/02/00", "31/12/68", "1/1/69", "1/1/45 10:00"]),
        ("%d/%m/%y", 1930, ["29/02/00", "31/12/29", "01/01/30", "2050-01-01", "soon"]),
        ("%b-%d", 2024, ["Feb-29", "Jul-30", "Feb-30"]),
        ("%b-%d", None, ["Feb-29", "Jul-30"]),
    ],
)
def test_parsing_a_column_equals_parsing_each_cell(format, first_year, cells):
    column = Column(name="x", kind="date", format=format, first_year=first_year, missing=("-9",))
    dates = read_dates(RawColumn(pa.chunked_array([cells])), column)
    assert dates.invalid_rows.any()
    for cell, value, is_invalid in zip(cells, dates.values, dates.invalid_rows, strict=True):
        try:
            expected = (
                None if cell in (-9, "-9") else column.numeric_handler.parse_number(cell, column)
            )
        except ValueError:
            assert is_invalid, cell
        else:
            assert not is_invalid and (None if np.isnan(value) else value) == expected, cell


def test_serial_numbers_have_their_documented_values():
    assert to_seconds(45352.7291666, "excel") == to_seconds("2024-03-01 17:30")
    assert to_seconds(61, "excel") == to_seconds("1900-03-01")
    assert to_seconds("-0.5", "unix") == to_seconds(-1, "unix_ms") == -1


@pytest.mark.parametrize("format", ["%d/%m/%Y", "%m/%d/%Y"])
def test_half_swapped_dates_raise_in_training_and_prediction(tmp_path, format):
    cells = [
        dt.datetime(day.year, day.day, day.month) if day.day <= 12 else day.strftime(format)
        for day in DAYS
    ]
    path, columns = write_source(tmp_path, "t.xlsx", cells), {"sold on": "date"}
    cause = r't.xlsx.*row \d+, column "sold on": the day and month .* swapped'
    with pytest.raises(RulemillError, match=cause):
        learn_rules(path, columns=columns)
    rules = learn_rules(write_source(tmp_path, "t.csv", DAYS.dt.strftime(format)), columns=columns)
    with pytest.raises(RulemillError, match=cause):
        rules.predict(path)


def test_iso_dates_among_formatted_dates_are_parsed():
    cells = DAYS.dt.strftime("%d/%m/%Y").where(DAYS.index % 2 == 0, DAYS.dt.strftime("%F"))
    assert get_values(cells, kind="date") == list(DAYS)


@pytest.mark.parametrize("layout", ["{}h {}m", "{}h{:02}m", "{} hours, {} mins", "PT{}H{}M"])
def test_durations_with_units_are_numbers(layout):
    minutes = np.arange(150) * 7 + 5
    cells = [layout.format(*divmod(count, 60)) for count in minutes]
    table = load_column(["19h", "5m", *cells])
    assert table.columns[0].unit == "hours"
    assert list(table.to_frame()["x"]) == pytest.approx([19, 5 / 60, *minutes / 60])


@pytest.mark.parametrize("long_cell", ["79:53:00", "179:53:00"])
@pytest.mark.parametrize("row_count", [100, 1000])
def test_one_cell_over_24_hours_makes_clock_notation_a_duration(long_cell, row_count):
    cells = [f"{minutes // 60}:{minutes % 60:02}:00" for minutes in range(200, 200 + row_count)]
    assert load_column(cells).columns[0].kind == "time"
    cells[1] = long_cell
    table = load_column(cells)
    assert table.columns[0].unit == "hours"
    assert list(table.to_frame()["x"][:2]) == pytest.approx(
        [200 / 60, int(long_cell[:-6]) + 53 / 60]
    )


@pytest.mark.parametrize("text", ["", "PT", "P1M", "5 ms", "50m 2h", "1h30", "2 months"])
def test_to_duration_returns_none_for_other_text(text):
    assert to_duration(text) is None


def test_single_letter_suffix_is_unit_not_duration():
    assert load_column([f"{length}m" for length in range(40)] * 2).columns[0].unit == "m"


def test_two_units_raise_with_counts_and_valid_suggested_options(cli, tmp_path):
    cells = [f"{10 + k / 10} kmpl" for k in range(174)] + ["14.0 km/kg", "20.5 km/kg"] * 3
    path = write_source(tmp_path, "t.csv", cells)
    result = cli("learn", "t.csv", "--target", "y")
    assert 't.csv, row 176, column "sold on": "14.0 km/kg"' in result.stderr
    assert '174 cells in "kmpl" and 6 cells in "km/kg"' in result.stderr
    as_missing, ignored = find_arguments(result.stderr)
    assert load_from_recipe(path, as_missing).missing == {"sold on": 6}
    assert not load_from_recipe(path, ignored).columns
    assert cli("learn", "t.csv", "--target", "y", "--column", as_missing).returncode == 0


def test_target_in_two_units_raises_with_counts():
    cells = [f"{size} kg" for size in range(60)] + ["3 lb"]
    with pytest.raises(RulemillError, match='60 cells in "kg" and 1 cell in "lb"') as error:
        learn_rules(pd.DataFrame({"x": [1, 2] * 30 + [1], "y": cells}))
    assert "ignore" not in str(error.value)


def test_two_common_units_are_named_in_a_notice(caplog):
    cells = [f"{size} {unit}" for size in range(1, 21) for unit in ("kg", "lb")] * 5
    with caplog.at_level(logging.WARNING):
        assert load_column(cells).columns[0].kind == "category"
    assert '100 cells in "kg" and 100 cells in "lb"' in caplog.text
