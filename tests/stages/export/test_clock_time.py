"""Calendar functions use a timestamp's own clock time, in `predict` and in the exports."""

import datetime as dt
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import engines
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from engine_assertions import assert_dmn_matches, assert_sql_matches
from formula_models import compute_formula_values
from python_exports import assert_python_matches

from rulemill.model import Column, RulemillError, RuleSet
from rulemill.model.data.parsing.date_columns import read_dates
from rulemill.model.data.raw_column import RawColumn
from rulemill.model.io.readers import read_raw_table
from rulemill.pipeline import run

SAVED_MODEL_PATH = Path(__file__).parents[2] / "format_2/utc_calendar"
"""A format 2 model that uses every calendar field (.json), and its predictions (.csv)."""

LOCAL_TIMES = pd.Series(pd.date_range("2024-03-11", periods=400, freq="307min"))
DAY_LABELS = np.where(LOCAL_TIMES.dt.day_of_week > 4, "weekend", "workday")
ZONED_TIMES = LOCAL_TIMES.dt.tz_localize("America/Los_Angeles")
SOURCES = {
    "iso": ZONED_TIMES.map(pd.Timestamp.isoformat),
    "hours only": LOCAL_TIMES.dt.strftime("%F %T+11"),
    "some without offset": LOCAL_TIMES.dt.strftime("%F %T") + ["-0930", "", "Z", " +13:00"] * 100,
    "strptime": ZONED_TIMES.dt.strftime("%d/%m/%Y %H:%M %z"),
    "typed": ZONED_TIMES,
    "fixed offset": LOCAL_TIMES.dt.tz_localize(dt.timezone(dt.timedelta(hours=-9.5))),
    "objects": ZONED_TIMES.astype(object),
}


def load_saved():
    return RuleSet.load(SAVED_MODEL_PATH.with_suffix(".json")), pd.read_csv(
        SAVED_MODEL_PATH.with_suffix(".csv")
    )


def parse_with_clock_time():
    """Return the saved rules with `utc` removed, parsed on the same rows, and those rows."""
    saved, frame = load_saved()
    text = str(saved).replace("utc(at)", "at")
    frame = frame.rename(columns={"prediction": "y"})
    return RuleSet.parse(text, frame, "y", columns={"called": "time"}), frame


@pytest.mark.parametrize("source", SOURCES)
def test_weekday_uses_local_clock_time_in_training_and_prediction(source, tmp_path):
    frame = pd.DataFrame({"at": SOURCES[source], "y": DAY_LABELS})
    steps = [
        {"stage": "load", "target": "y"},
        {"stage": "derive", "columns": {"day": "weekday(at)", "hour": "hour(at)"}},
        {"stage": "split-criterion"},
        {"stage": "leaf-probability"},
    ]
    results = run({"steps": steps}, data=frame)
    assert list(results["derive"].to_frame()["hour"]) == list(LOCAL_TIMES.dt.hour)
    results["leaf-probability"].save(tmp_path / "model.json")
    rules = RuleSet.load(tmp_path / "model.json")
    frame.to_parquet(tmp_path / "new.parquet")
    for data in (frame, tmp_path / "new.parquet", frame.assign(at=LOCAL_TIMES)):
        assert list(rules.predict(data)) == list(DAY_LABELS)
    assert rules.recount(frame).rules[0].counts == rules.rules[0].counts
    assert_python_matches(rules, frame.to_dict("records"))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("weekday(e)", "Thursday"),
        ("month(e)", "February"),
        ("hour(e)", 18),
        ("hour(t)", 18),
        ("weekday(utc(e))", "Friday"),
        ("month(utc(e))", "March"),
        ("hour(utc(e)) - hour(e)", -16),
        ("days(d, e)", 0.5),
    ],
)
def test_calendar_fields_use_local_time_and_differences_use_instants(formula, expected):
    row = {"d": "2024-02-29T15:00+01:00", "e": "2024-02-29T18:00-08:00"}
    assert compute_formula_values(formula, [row | {"t": row["e"]}]) == [expected]


@pytest.mark.parametrize("formula", ["utc(e)", "hour(utc(t))", "hour(utc(a + 1))"])
def test_utc_requires_date_column_and_enclosing_function(formula):
    with pytest.raises(ValueError, match="date"):
        compute_formula_values(formula, [])


def test_typed_offsets_match_zoneinfo():
    zone = ZoneInfo("Europe/Berlin")
    timestamps = [dt.datetime(y, m, 1, tzinfo=zone) for y in (1880, 2024, 2050) for m in (1, 7)]
    raw_column = RawColumn(pa.chunked_array([[None, *timestamps]], pa.timestamp("us", zone.key)))
    offsets = read_dates(raw_column, Column(name="at", kind="date")).utc_offsets
    assert list(offsets) == [
        0,
        *(timestamp.utcoffset().total_seconds() for timestamp in timestamps),
    ]


def test_duckdb_timestamptz_is_read_in_utc_in_any_session_zone(tmp_path):
    path = tmp_path / "orders.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute("SET GLOBAL TimeZone = 'America/Los_Angeles'")
        connection.execute("CREATE TABLE orders AS SELECT TIMESTAMPTZ '2024-03-04 02:00Z' AS e")
        assert str(read_raw_table(path)["e"].get_cell(0)) == "2024-03-04 02:00:00+00:00"


def test_format_2_keeps_utc_when_loaded_saved_and_printed(tmp_path):
    rules, frame = load_saved()
    rules.save(tmp_path / "model.json")
    labelled = frame.rename(columns={"prediction": "y"})
    reparsed = RuleSet.parse(str(rules), labelled, like=rules)
    assert "weekday(utc(at))" in str(rules)
    for model in (rules, RuleSet.load(tmp_path / "model.json"), reparsed):
        assert not model.stale
        assert list(model.predict(frame)) == list(frame["prediction"])
    assert (parse_with_clock_time()[0].predict(frame) != frame["prediction"]).mean() > 0.5


def test_format_2_conflicts_with_a_local_formula_only_if_data_has_offsets():
    frame = load_saved()[1].rename(columns={"prediction": "y"})
    steps = [
        {"stage": "load", "target": "y", "columns": {"y": "number"}},
        {"stage": "derive", "columns": {"day": "weekday(at)"}},
        {"stage": "read-rules", "path": str(SAVED_MODEL_PATH.with_suffix(".json"))},
    ]
    with pytest.raises(RulemillError, match='there is a column "day" already'):
        run({"steps": steps}, data=frame)
    naive = frame.assign(at=frame["at"].str[:19], called=frame["called"].str[:19])
    rules = run({"steps": steps}, data=naive)["read-rules"]
    assert list(rules.predict(naive)) == list(load_saved()[0].predict(naive))


@pytest.fixture(params=[load_saved, parse_with_clock_time])
def case(request):
    rules, frame = request.param()
    rows = frame[["at", "called"]].to_dict("records")[:12]
    return rules, [*rows, {"at": None, "called": None}, {"at": "2024-03-02", "called": "18:00"}]


def test_python_matches_predict(case):
    assert_python_matches(*case)


def test_sql_matches_predict(database, case):
    assert_sql_matches(database, *case, {"at": "TEXT", "called": "TEXT"})


def test_drools_matches_predict(drools, case):
    assert_dmn_matches(drools, *case)


def test_feelin_matches_predict(case):
    assert_dmn_matches(engines.predict_with_feelin, *case)


def test_utc_timestamps_are_converted_to_the_time_zone_of_training():
    times = pd.Series(pd.date_range("2024-03-01", periods=96, freq="h", tz="America/Los_Angeles"))
    frame = pd.DataFrame({"at": times, "y": np.where(times.dt.hour < 12, "early", "late")})
    text = "Let h = hour(at)\nIF h < 12 THEN early\nELSE late\n"
    rules = RuleSet.parse(text, frame, target="y")
    in_utc = frame.assign(at=times.dt.tz_convert("UTC"))
    assert rules.predict(in_utc).tolist() == frame["y"].tolist()
