"""Detection and parsing of a regression target, and the leak and group checks on it."""

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError
from rulemill.pipeline import run

PRICES = [1000 + 37 * i for i in range(120)]


@pytest.fixture
def load(tmp_path):
    def load_table(frame, separator=None, **options):
        frame, step = pd.DataFrame(frame), {"stage": "load", "target": "y"} | options
        if not separator:
            return run({"steps": [step]}, data=frame)["load"]
        frame.to_csv(tmp_path / "t.csv", index=False, sep=separator)
        return run({"steps": [step | {"path": str(tmp_path / "t.csv")}]})["load"]

    return load_table


def make_columns(target_values, **columns):
    return {"x": [i % 3 for i in range(len(target_values))], **columns, "y": target_values}


def join_notices(table):
    return " ".join(table.notes.get("notices", ()))


@pytest.mark.parametrize(
    ("write", "separator"),
    [
        ("{}".format, ","),
        ("${:,}".format, ","),
        ("${:,.2f}".format, "\t"),
        (" {} kg".format, ","),
        ("{},00".format, ";"),
        (lambda n: f"{n:,}".replace(",", ".") + ",00 €", ";"),
    ],
)
def test_formatted_target_values_are_parsed(load, write, separator):
    table = load(make_columns([*map(write, PRICES), "", "N/A"]), separator)
    assert table.gather_rows().amount.tolist() == PRICES
    assert 'Left out 2 rows with no "y"' in join_notices(table)


def test_target_decimal_mark_is_inferred_from_other_columns(load):
    cells = [f"{n:,}".replace(",", ".") for n in PRICES]
    table = load(make_columns(cells, rooms=["2,5", "3"] * 60), ";")
    assert table.gather_rows().amount.tolist() == PRICES


def test_column_decimal_mark_is_inferred_from_target(load):
    table = load(make_columns([f"{n},5" for n in PRICES], area=["1.200", "900"] * 60), ";")
    assert set(table.gather_rows().cells["area"]) == {1200, 900}


@pytest.mark.parametrize(("cell", "cause"), [("ask", "is not a number"), ("-inf", "finite")])
def test_invalid_target_value_error_names_row(load, cell, cause):
    with pytest.raises(RulemillError, match=rf'row 122, column "y".*{cause}'):
        load(make_columns([*map(str, PRICES), cell]), ",")


def test_dash_is_missing_unless_mapped_to_zero(load):
    frame = make_columns([*(f"${n}" for n in PRICES), "-"])
    assert 'declare the column as `{map: {"-": 0}, unit: "$"}`' in join_notices(load(frame, ","))
    table = load(frame, ",", columns={"y": {"map": {"-": 0}, "unit": "$"}})
    assert table.gather_rows().amount.tolist() == [*PRICES, 0]


def test_more_than_20_distinct_numbers_imply_regression(load):
    at_limit, over_limit = (load(make_columns(list(range(size)) * 2)) for size in (20, 21))
    assert len(at_limit.classes) == 20 and "give it the kind `number`" in join_notices(at_limit)
    assert over_limit.target.is_amount and "give it the kind `category`" in join_notices(over_limit)
    assert not join_notices(load(make_columns(PRICES))) + join_notices(
        load(make_columns([0, 1, 2, 3] * 2))
    )


def test_declared_kind_overrides_target_inference(load):
    frame = make_columns(list(range(30)))
    assert load(frame, columns={"y": {"cuts": [9]}}).classes == ("up to 9", "over 9")
    assert len(load(frame, columns={"y": "category"}).classes) == 30
    assert load(make_columns([1, 2] * 5), columns={"y": "number"}).target.is_amount


@pytest.mark.parametrize(
    "labels",
    [["$5", "$10"], [*map(str, range(15)), "other"], [f"{n:03}" for n in range(30)]],
    ids=["few prices", "few numbers and a word", "codes"],
)
def test_numeric_looking_labels_keep_original_text(load, labels):
    assert load(make_columns(labels * 2), ",").classes == tuple(sorted(labels))


def test_count_column_gives_same_quantile_bins_as_repeated_rows(load):
    frame = pd.DataFrame(make_columns(PRICES, n=[0] * 20 + [1] * 80 + [9] * 20))
    repeated = frame.loc[frame.index.repeat(frame.n)].drop(columns="n")
    assert load(frame, count="n").target == load(repeated, group=False).target


def test_suggested_cuts_are_row_quantiles(load):
    frame = make_columns([*range(1, 31), *range(1, 31), *range(1000, 31000, 1000)])
    with pytest.raises(RulemillError, match="needs classes") as error:
        load(frame, positive="1")
    assert "cuts: [15, 30]" in str(error.value)


def test_columns_that_nearly_determine_target_are_reported_as_leaks(load):
    rng = np.random.default_rng(0)
    y = rng.lognormal(5, 1, 3000)
    frame = {
        "with_tax": y * 1.2 + rng.normal(0, 2, 3000),
        "left": -y,
        "rounded": y.round(-1),
        "bracket": [f"b{n}" for n in pd.qcut(y, 25, labels=False)],
        "good_guess": y * rng.lognormal(0, 0.25, 3000),
        "half": np.where(y > np.median(y), "high", "low"),
        "noise": rng.normal(size=3000),
    }
    notice_text = join_notices(load(frame | {"y": y}))
    leaks = [name for name in frame if f'"{name}" alone gives away' in notice_text]
    assert leaks == ["with_tax", "left", "rounded", "bracket"]


def test_zero_indicator_and_sorted_file_are_not_leaks(load):
    y = np.concatenate([np.zeros(950), np.arange(1, 51) * 10.5])
    assert "gives away" not in join_notices(load({"claimed": (y > 0) * 1, "one": 1, "y": y}))


@pytest.mark.parametrize("alike", [0.0, 0.5, 0.9])
def test_design_effect_reflects_within_group_correlation(load, alike):
    rng = np.random.default_rng(0)
    customer = np.repeat(np.arange(600), 5)
    y = alike**0.5 * rng.normal(size=600)[customer]
    y += (1 - alike) ** 0.5 * rng.normal(size=3000)
    table = load(make_columns(y, customer_id=customer))
    assert table.data_note.group.column == "customer_id"
    assert table.design_effect == pytest.approx(1 + 4 * alike, abs=0.2)


def test_equal_rows_are_duplicates_only_if_targets_are_equal(load):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((100, 4))).add_prefix("c").assign(y=lambda f: f.sum(axis=1))
    copies = pd.concat([frame] * 3)
    assert load(copies).design_effect == pytest.approx(3)
    assert not load(copies.assign(y=copies.y + rng.normal(0, 0.01, 300))).grouped
