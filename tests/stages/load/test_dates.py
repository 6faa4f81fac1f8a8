"""Loading dates, times of day and durations from every source type."""

import datetime as dt
import logging
import shlex
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from loading import learn_rules, load_column

from rulemill.model import Column, RulemillError, RuleSet
from rulemill.model.data.column_types import KINDS
from rulemill.model.data.parsing.date_columns import read_dates
from rulemill.model.data.parsing.date_inference import FORMATS
from rulemill.model.data.parsing.dates import to_seconds
from rulemill.model.data.raw_column import RawColumn
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.commands.predict.command import predict_file

DAYS = pd.Series(pd.date_range("2024-01-02", periods=60, freq="2D"))
LABELS = np.where(DAYS >= "2024-03-01", "late", "early")


def get_first_condition(rules):
    return rules.to_frame()["conditions"][0]


MARCH_CONDITIONS = ("opened is before 2024-03-01", "opened is 2024-03-01 or later")


@pytest.mark.parametrize(
    "format",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%Y%m%d"],
)
def test_text_date_format_is_inferred(tmp_path, format):
    pd.DataFrame({"opened": DAYS.dt.strftime(format), "y": LABELS}).to_csv(
        tmp_path / "t.csv", index=False
    )
    rules = learn_rules(tmp_path / "t.csv", columns={"opened": "date"})
    assert get_first_condition(rules) in MARCH_CONDITIONS
    assert (rules.predict(tmp_path / "t.csv") == LABELS).all()
    assert (rules.predict(pd.DataFrame({"opened": DAYS})) == LABELS).all()


def test_typed_dates_load_from_every_source(tmp_path):
    frame = pd.DataFrame({"opened": DAYS, "y": LABELS})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    rows = "".join(f"'{day:%d|%m|%Y}',{y}\n" for day, y in zip(DAYS, LABELS, strict=True))
    header = "@relation r\n@attribute opened date 'dd|MM|yyyy'\n@attribute y {early,late}\n@data\n"
    (tmp_path / "t.arff").write_text(header + rows)
    zoned = DAYS.dt.tz_localize("UTC").dt.tz_convert("America/Lima")
    sources = [frame, *(frame.assign(opened=dates) for dates in (DAYS.dt.date, zoned))]
    for source in (*sources, *tmp_path.iterdir()):
        assert (
            get_first_condition(learn_rules(source, columns={"opened": "date"})) in MARCH_CONDITIONS
        )


@pytest.mark.parametrize(
    "cells",
    [
        DAYS.dt.strftime("%d/%m/%Y"),
        DAYS.dt.strftime("%b-%y"),
        DAYS.dt.strftime("%Y-%m"),
        ["01/02/2024", "03/04/2024"] * 30,
    ],
    ids=["days", "months", "numbered months", "ambiguous"],
)
def test_dates_are_excluded_and_notice_suggests_valid_command(cli, tmp_path, cells):
    pd.DataFrame({"opened": cells, "n": [1, 2, 4] * 20, "y": LABELS}).to_csv(
        tmp_path / "t.csv", index=False
    )
    stderr = cli("learn", "t.csv", "--target", "y").stderr
    assert 'Left out, as it holds dates: "opened"' in stderr
    [command] = [line for line in stderr.splitlines() if line.startswith("  rulemill learn")]
    assert cli(*shlex.split(command, comments=True)[1:]).returncode == 0
    assert RuleSet.load(tmp_path / "out/t/model.json").columns[0].kind == "date"


def test_year_ranges_are_categories():
    assert load_column(["2009-10", "2010-11", "2011-12"] * 10).columns[0].kind == "category"


def test_ambiguous_day_month_order_raises():
    cells = ["01/02/2024", "03/04/2024"] * 300
    with pytest.raises(RulemillError, match="either way round"):
        load_column(cells, kind="date")
    assert load_column(cells, format="%m/%d/%Y").to_frame()["x"][0] == pd.Timestamp("2024-01-02")
    assert load_column([*cells[1:], "13/04/2024"], kind="date").columns[0].format == "%d/%m/%Y"


@pytest.mark.parametrize("stray", ["30/02/2024", "02/13/2024", "soon"])
def test_invalid_date_error_names_row_and_cell(stray):
    cells = list(DAYS.dt.strftime("%d/%m/%Y"))
    with pytest.raises(RulemillError, match=f'row 61, column "x": cannot read "{stray}"'):
        load_column([*cells, stray], kind="date")


@pytest.mark.parametrize("format", ["", *FORMATS[::4]])
def test_vectorized_parsing_equals_per_cell_parsing(format):
    rng, texts = Random(format), ["", "NA", "?"]
    for _ in range(300):
        timestamp = dt.datetime(2020, 1, 28) + dt.timedelta(
            rng.randint(0, 1500), rng.randrange(86400)
        )
        text = timestamp.strftime(
            (format or "%Y-%m-%d") + rng.choice(["", "", " %H:%M", " %I:%M:%S %p"])
        )
        index = rng.randrange(len(text))
        texts.append(
            text if rng.random() < 0.5 else text[:index] + rng.choice("0369 ") + text[index + 1 :]
        )
    texts += [
        dt.date(2024, 2, 28).strftime(format or "%F").replace("28", day) for day in ("30", "31")
    ]
    dates = read_dates(RawColumn(pa.array(texts)), Column(name="x", kind="date", format=format))
    for text, value, is_invalid in zip(texts, dates.values, dates.invalid_rows, strict=True):
        try:
            expected = to_seconds(text, format)
        except ValueError:
            assert is_invalid, text
        else:
            assert not is_invalid and (
                value == expected or (expected is None and np.isnan(value))
            ), text


@pytest.mark.parametrize("format", ["%H:%M", "%I:%M:%S %p", None])
def test_clock_times_are_inferred(format, caplog):
    timestamps = pd.Series(pd.date_range("2024-01-01", periods=200, freq="7min"))
    cells = timestamps.dt.strftime(format) if format else timestamps.dt.time
    y = np.where(timestamps.dt.time >= dt.time(17, 30), "missed", "taken")
    with caplog.at_level(logging.WARNING):
        rules = learn_rules(pd.DataFrame({"called_at": cells, "y": y}))
    assert get_first_condition(rules) == "called_at is 17:30 or later"
    assert "as clock times" in caplog.text


def test_minutes_and_seconds_are_not_clock_times():
    assert load_column(["3:45", "45:10", "12:00"] * 10).columns[0].kind == "category"


def test_duration_loads_as_number_with_unit(tmp_path):
    waits = pd.Series(pd.to_timedelta(np.arange(60) * 30, "min"))
    frame = pd.DataFrame({"wait": waits, "y": np.where(waits > "20h", "left", "stayed")})
    rules = RuleClassifier().fit(frame[["wait"]], frame["y"]).rules_
    assert get_first_condition(rules) in ("wait > 20 hours", "wait <= 20 hours")
    assert rules.predict([{"wait": dt.timedelta(1)}, {"wait": 3}]).tolist() == ["left", "stayed"]
    assert (RuleSet.parse(str(rules), frame, "y").predict(frame) == frame["y"]).all()
    assert load_column(waits, unit="minutes").to_frame()["x"][1] == 30


@pytest.mark.parametrize(
    ("below", "above", "roundest"),
    [
        ("2023-10-05", "2024-02-10", "2024-01-01"),
        ("2024-02-05", "2024-03-01", "2024-03-01"),
        ("2024-03-01", "2024-03-02", "2024-03-02"),
        ("2024-03-01 17:05", "2024-03-01 17:44", "2024-03-01 17:30"),
        ("2024-03-01 17:05:01", "2024-03-01 17:05:02", "2024-03-01 17:05:02"),
        ("9999-12-30", "9999-12-31", "9999-12-31"),
    ],
)
def test_threshold_is_roundest_date_between_values(below, above, roundest):
    threshold = KINDS["date"].choose_threshold(to_seconds(below), to_seconds(above), True)
    assert threshold < to_seconds(roundest) <= threshold + 0.001


@pytest.mark.parametrize(
    ("typed", "passes"),
    [
        ("is before 2024-03-01", [1, 0, 0, 0]),
        ("is 2024-03-01 or later", [0, 1, 1, 1]),
        ("is after 2024-03-01", [0, 0, 0, 1]),
        ("<= 2024-03-01", [1, 1, 1, 0]),
        ("is 2024-03-01", [0, 1, 1, 0]),
        ("is after 2024-03-01 00:00", [0, 0, 1, 1]),
        ("between 2024-02-29 and 2024-03-01", [1, 1, 1, 0]),
    ],
)
def test_date_in_user_rule_covers_entire_day(typed, passes):
    timestamps = ["2024-02-29 23:59", "2024-03-01 00:00", "2024-03-01 10:00", "2024-03-02 00:00"]
    frame = pd.DataFrame({"opened": timestamps, "y": [0, 1, 0, 1]})
    rules = RuleSet.parse(f"IF opened {typed} THEN 1 ELSE 0", frame, "y")
    assert rules.predict(frame, dtype=int).tolist() == passes
    assert RuleSet.parse(str(rules), frame, "y").rules == rules.rules


def test_date_target_is_rejected():
    with pytest.raises(RulemillError, match="cannot be of kind date"):
        learn_rules(pd.DataFrame({"x": LABELS, "y": DAYS}), columns={"y": "date"})


def test_ambiguous_year_position_raises():
    cells = DAYS.dt.strftime("%y/%m/%d")
    with pytest.raises(RulemillError, match="%y/%m/%d"):
        load_column(cells, kind="date")
    assert (load_column(cells, format="%y/%m/%d").to_frame()["x"] == DAYS).all()


@pytest.mark.parametrize(
    "format",
    ["%Y-%m-%d %H:%M:%S UTC", "%d.%m.%Y, %H:%M", "%d/%m/%Y %H:%M:%S.123", "%d/%m/%Y %H:%M +00:00"],
)
def test_uncommon_time_formats_are_parsed(format):
    timestamps = DAYS + pd.Timedelta(minutes=449)
    assert (
        load_column(timestamps.dt.strftime(format), kind="date").to_frame()["x"] == timestamps
    ).all()


def test_periods_in_parquet_are_dates(cli, tmp_path):
    pd.DataFrame({"opened": DAYS.dt.to_period("M"), "y": LABELS}).to_parquet(tmp_path / "t.parquet")
    assert (
        get_first_condition(learn_rules(tmp_path / "t.parquet", columns={"opened": "date"}))
        in MARCH_CONDITIONS
    )
    # Unless pandas is imported, Arrow does not recognize the period extension type.
    result = cli("learn", "t.parquet", "--target", "y", "--column", "opened=date")
    assert "2024-03-01" in result.stdout


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_durations_round_trip_through_output_files(tmp_path, ending):
    waits = pd.to_timedelta(np.arange(-3, 57) * 5, unit="h")
    frame = pd.DataFrame({"wait": waits, "y": np.where(waits > "4 days", "late", "early")})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    rules = learn_rules(tmp_path / "pandas.csv")
    assert rules.columns[0].unit == "days"
    rules.save(tmp_path / "model.json")
    predict_file(tmp_path / "model.json", tmp_path / "t.parquet", tmp_path / f"out.{ending}")
    assert (rules.predict(tmp_path / f"out.{ending}") == frame["y"]).all()


def test_adding_durations_in_different_units_raises():
    durations = pd.to_timedelta(np.arange(60), unit="m")
    frame = pd.DataFrame({"short": durations, "long": durations * 1000, "y": LABELS})
    steps = [{"stage": "load", "target": "y"}, {"stage": "derive", "columns": {"s": "short+long"}}]
    with pytest.raises(RulemillError, match="mixes days with minutes"):
        run({"steps": steps}, data=frame)
