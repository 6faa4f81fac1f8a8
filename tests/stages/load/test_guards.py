"""Which columns are excluded, become the group, or are read as codes."""

import uuid

import numpy as np
import pandas as pd
import pytest

from rulemill.pipeline import run

GIVEN_NAMES = ["Ann", "Bob", "Cy", "Di", "Flo", "Priya", "José", "Zebulon"]
SURNAMES = ["Jones", "Khan", "Müller", "Ng", "Quill"]
NAMES_REASON = "it holds people's names"


def create_frame(name, values, rows_per_value=20):
    """Return a frame in which the column `name` determines `size` and shifts the rate of `y`."""
    rng = np.random.default_rng(0)
    index = rng.permutation(np.repeat(np.arange(len(values)), rows_per_value))
    is_positive = rng.random(len(index)) < np.where(index % 3, 0.1, 0.8)
    return pd.DataFrame(
        {
            name: np.array(values)[index],
            "size": index * 37 % 101 + 0.5,
            "x": rng.random(len(index)),
            "y": np.where(is_positive, "p", "q"),
        }
    )


def load_table(frame, *steps, **options):
    return run({"steps": [{"stage": "load", "target": "y"} | options, *steps]}, data=frame)["load"]


def get_kinds(table):
    return {column.name: column.kind for column in table.columns}


def generate_person_names(template):
    return [
        template.format(given_name, surname) for given_name in GIVEN_NAMES for surname in SURNAMES
    ]


@pytest.mark.parametrize("name", ["ManagerID", "shop_id", "agent_code", "id_branch"])
@pytest.mark.parametrize(("value_count", "rows_per_value"), [(23, 13), (120, 4)])
@pytest.mark.parametrize("format_id", [int, "S{}".format, lambda i: str(uuid.UUID(int=i))])
def test_manager_or_shop_id_is_a_category(name, value_count, rows_per_value, format_id):
    values = [format_id(1000 + index) for index in range(value_count)]
    table = load_table(create_frame(name, values, rows_per_value))
    assert (get_kinds(table)[name], table.grouped) == ("category", False)


@pytest.mark.parametrize(
    ("name", "template", "reason"),
    [
        ("ManagerName", "m{}", NAMES_REASON),
        ("surname", "m{}", NAMES_REASON),
        ("manager", "m{}@example.org", "it holds personal data"),
        ("shop_phone_number", "5550100{}", "it holds personal data"),
    ],
)
def test_personal_data_is_excluded_but_is_not_the_group(name, template, reason):
    table = load_table(create_frame(name, [template.format(index) for index in range(100, 123)]))
    assert (table.data_note.left_out, table.grouped) == ({name: reason}, False)


@pytest.mark.parametrize(
    "values",
    [
        *map(generate_person_names, ["{} {}", "{1}, {0}", "Dr. {} J. {}", "{0[0]}. {1}", "{}.{}"]),
        generate_person_names("{} {} (108)"),
        ["SMITH JOHN", "GARCIA MARIA", "ROSSI LUCA"],
        ["Alice", "Bob", "Carmen", "Xanthe"],
        ["王芳", "李娜", "张伟", "欧阳明"],
    ],
)
def test_person_names_are_excluded_under_any_heading(values):
    assert load_table(create_frame("k", values)).data_note.left_out == {"k": NAMES_REASON}


@pytest.mark.parametrize(
    "values",
    [
        ["San Jose", "San Diego", "Santa Clara", "San Francisco", "Los Angeles"],
        ["Charlotte", "Austin", "Madison", "Jackson", "Denver"],
        ["Jackson County", "Lee County", "Scott County", "Orange County"],
        [f"{a} {b}" for a in ("Sales", "Senior", "Data") for b in ("Manager", "Analyst")],
        ["Dark Brown", "Light Green", "Off White", "Rose"],
        ["Jan", "April", "May", "June", "August"],
        ["Mr", "Mrs", "Miss", "Dr"],
        ["周一", "周二", "高中", "黄色"],
        ["OK", "NG"],
        ["ED", "ICU", "PHIL 101", "LI-3", "HU", "LEE"],
    ],
)
def test_capitalized_labels_are_not_person_names(values):
    assert load_table(create_frame("k", values)).data_note.left_out == {}


def test_no_output_contains_a_person_name(cli, tmp_path):
    frame = create_frame("holder", generate_person_names("{} {}")).drop(columns="size")
    frame.to_csv(tmp_path / "t.csv", index=False)
    result = cli("learn", "t.csv", "--target", "y", "--form", "points")
    assert result.returncode == 0, result.stderr
    outputs = [path.read_text("utf-8") for path in (tmp_path / "out/t").iterdir()]
    assert len(outputs) >= 4
    text = "".join([result.stdout, result.stderr, *outputs])
    assert [surname for surname in ("Jones", "Khan", "Quill") if surname in text] == []


@pytest.mark.parametrize(
    "template", ["{}h {}m", "{} hr {} min", "PT{}H{}M", "202311{:02}T00{:02}00"]
)
@pytest.mark.parametrize("rows_per_value", [1, 3])
def test_durations_and_timestamps_are_not_identifiers(caplog, template, rows_per_value):
    values = [template.format(a, b) for a in range(1, 21) for b in range(0, 60, 5)]
    table = load_table(create_frame("k", values, rows_per_value))
    assert not table.grouped
    assert "identifies" not in caplog.text


@pytest.mark.parametrize("name", ["zip_code", "ZIP", "Postcode", "PLZ", "area_code", "county_fips"])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_postal_and_similar_codes_are_categories(caplog, name, dtype):
    frame = create_frame(name, range(10_000, 99_000, 3000)).astype({name: dtype})
    assert get_kinds(load_table(frame))[name] == "category"
    assert f'Read "{name}" as a category' in caplog.text
    assert get_kinds(load_table(frame, columns={name: "number"}))[name] == "number"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lines_of_code", range(30)),
        ("zip_population", range(30)),
        ("postal_charge", range(30)),
        ("price_per_sku", range(30)),
        ("distance_to_zip", range(30)),
        ("COD", range(30)),
        ("has_id", [0, 1]),
        ("store_id", [-1.5, 0.25, 0.75]),
    ],
)
def test_quantities_with_similar_headings_stay_numbers(name, values):
    assert get_kinds(load_table(create_frame(name, values)))[name] == "number"


def test_code_stays_a_number_for_a_direction_or_a_formula():
    frame = create_frame("grade_code", range(30))
    derive = {"stage": "derive", "columns": {"band": "grade_code / 10"}}
    assert get_kinds(load_table(frame, derive))["grade_code"] == "number"
    table = load_table(frame, columns={"grade_code": {"direction": "up"}})
    assert get_kinds(table)["grade_code"] == "number"
