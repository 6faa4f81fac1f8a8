"""A random table gives equal rules from each file format, and equal predictions in each export."""

import csv
import io
from random import Random

import engines
import pandas as pd
import pytest
from python_exports import import_python_export
from xlsxwriter import Workbook

from rulemill.model import RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.stages.export.sql.query import Sql

FORMATS = ("csv", "xlsx", "parquet", "arff")
ROW_COUNT = 160
DECLARED_KINDS = {"grade": "category"}  # labels that importers parse as decimals


def generate_value_pools(rng):
    """Return, per column, a mapping from cell text to the value that a typed format would store."""

    def map_texts(*cells):
        return {cell: cell for cell in cells}

    booleans = rng.choice([("True", "False"), ("TRUE", "FALSE"), ("yes", "no"), ("Y", "N")])
    unit = rng.choice(["{} kg", "${}", "{}cm"])
    return {
        "amount": {str(n): n for n in (rng.randrange(-999, 999) / 8 + 0.01 for _ in range(6))},
        "visits": {str(n): n for n in rng.sample(range(50), 5)},
        "town": map_texts(*rng.sample(["Köln", "New York", "東京", "a, b", "O'Neil", "Oslo"], 4)),
        "member": map_texts(*booleans),
        "active": {"true": True, "false": False},
        "zip": map_texts(*(f"{n:04}" for n in rng.sample(range(999), 4))),
        "size": map_texts(*(unit.format(n) for n in rng.sample(range(1, 99), 40))),
        "grade": map_texts("1.50", "2.25", "3.00", "04.10"),
    }


def write_tables(seed, directory):
    """Write the table in each format and return its labels, a function of the other columns."""
    rng = Random(seed)
    columns = generate_value_pools(rng)
    missing = {name: [""] * (rng.random() < 0.5) for name in columns}
    rows = [{n: rng.choice([*columns[n], *missing[n]]) for n in columns} for _ in range(ROW_COUNT)]
    classes = rng.choice([("bad", "good"), ("0", "1"), ("nein", "ja", "vielleicht")])
    for row in rows:
        row["y"] = Random(f"{seed}{row}").choice(classes)
    columns["y"] = {label: int(label) if label.isdigit() else label for label in classes}
    typed_rows = [[columns[name].get(text) for name, text in row.items()] for row in rows]

    pd.DataFrame(rows).to_csv(directory / "t.csv", index=False)
    pd.DataFrame(typed_rows, columns=list(columns), dtype=object).to_parquet(
        directory / "t.parquet"
    )
    with Workbook(directory / "t.xlsx", {"strings_to_formulas": False}) as workbook:
        worksheet = workbook.add_worksheet()
        for number, cells in enumerate([list(columns), *typed_rows]):
            worksheet.write_row(number, 0, cells)
    kinds = dict.fromkeys(columns, "string") | {"amount": "numeric", "visits": "integer"}
    lines = ["@relation t", *(f"@attribute {name} {kind}" for name, kind in kinds.items()), "@data"]
    for row in rows:
        cells = (f'"{text}"' if kinds[n] == "string" and text else text for n, text in row.items())
        lines.append(",".join(cell or "?" for cell in cells))
    (directory / "t.arff").write_text("\n".join(lines), encoding="utf-8")
    return [row["y"] for row in rows]


def learn_full_tree(path, **kinds):
    """Learn a full tree, so that every column is used and a misread cell changes a prediction."""
    steps = [
        {"stage": "load", "path": str(path), "target": "y", "columns": DECLARED_KINDS | kinds},
        {"stage": "lcm-expand"},
        {"stage": "split-criterion", "min_leaf": 0},
        {"stage": "leaf-probability", "smoothing": 0},
    ]
    return run({"steps": steps})["leaf-probability"]


class TrainedModel:
    def __init__(self, seed, directory):
        self.directory, classes = directory, write_tables(seed, directory)
        learn_full_tree(directory / "t.csv").save(directory / "model.json")
        self.rules = RuleSet.load(directory / "model.json")
        self.predictions = self.run_predict("csv")
        self.labels = [label for label, _ in self.predictions]
        self.accuracy = sum(map(str.__eq__, self.labels, classes)) / ROW_COUNT

    def run_predict(self, extension):
        """Return each row's prediction and rule number from the `predict` command."""
        predict_file(
            self.directory / "model.json",
            self.directory / f"t.{extension}",
            self.directory / "o.csv",
        )
        text = (self.directory / "o.csv").read_text(encoding="utf-8-sig")
        return [(row["prediction"], int(row["rule"])) for row in csv.DictReader(io.StringIO(text))]

    @property
    def frame(self):
        return pd.read_csv(self.directory / "t.csv")

    def run_query(self, database):
        cursor = database.execute(Sql(dialect=database.dialect).render(self.rules))
        names = [column[0] for column in cursor.description]
        return [(row[names.index("prediction")], row[-1]) for row in cursor.fetchall()]


@pytest.fixture(scope="module", params=range(3))
def case(request, tmp_path_factory):
    return TrainedModel(request.param, tmp_path_factory.mktemp("routes"))


def test_rules_use_every_column_and_fit_training_rows(case):
    assert len(case.rules.tested) == len(generate_value_pools(Random()))
    assert case.accuracy > 0.95  # growth stops where no single split has positive gain


@pytest.mark.parametrize("ending", FORMATS)
def test_file_formats_give_same_rules_and_predictions(case, ending):
    path = case.directory / f"t.{ending}"
    [size] = (column for column in case.rules.columns if column.name == "size")
    # ARFF can store a number with a unit only as a string, which declares it a category.
    kinds = {"size": {"unit": size.unit}} if ending == "arff" else {}
    assert size.unit
    assert str(learn_full_tree(path, **kinds)) == str(case.rules)
    assert case.run_predict(ending) == case.predictions
    assert case.rules.predict(path).tolist() == case.labels
    assert case.rules.audit(path).results["accuracy"] == pytest.approx(case.accuracy)


def test_dataframe_predictions_match_command(case):
    frame = case.frame
    assert (case.rules.predict(frame, dtype=frame["y"].dtype) == frame["y"]).mean() == case.accuracy
    assert case.rules.predict(frame, dtype=str).tolist() == case.labels
    assert case.rules.audit(frame).results["accuracy"] == pytest.approx(case.accuracy)


def test_python_export_matches_command(case):
    module = import_python_export(case.rules)
    with (case.directory / "t.csv").open(encoding="utf-8", newline="") as file:
        for rows in (csv.DictReader(file), case.frame.to_dict("records")):
            actual = [(module.predict(row), module.rule_number(row)) for row in rows]
            assert actual == case.predictions


def test_duckdb_matches_command_with_inferred_types(case):
    with engines.duck() as database:
        database.execute("CREATE TABLE data AS FROM read_csv(?)", [str(case.directory / "t.csv")])
        assert case.run_query(database) == case.predictions
        frame = database.execute("FROM data").df()
    assert case.rules.predict(frame).tolist() == case.labels


def test_sqlite_matches_command_with_text_and_pandas_types(case):
    # SQLite's `.import` makes every column TEXT, and an empty cell an empty string.
    texts = pd.read_csv(case.directory / "t.csv", dtype=str, keep_default_na=False)
    for frame in (texts, case.frame):
        with engines.sqlite() as database:
            frame.to_sql("data", database.connection, index=False)
            assert case.run_query(database) == case.predictions


def test_dmn_matches_command(case):
    frame = case.frame.head(20)
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    results = engines.predict_with_feelin(case.rules, rows)
    assert [result and (result[0], result[-1]) for result in results] == case.predictions[:20]
