"""Test that transforms apply to all new data, and that other stages cannot modify cells."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import RuleClassifier, run
from rulemill.pipeline.commands.cli import app

PLUGIN_SOURCE = """
from dataclasses import replace
import pandas as pd
from rulemill.model import Column, Table
from rulemill.pipeline import Stage, Transform

class Ratio(Transform):
    name = "ratio"
    def apply(self, frame, state):
        return (frame["debt"] / frame["income"]).rename("ratio")

class Risky(Transform):
    name = "risky"
    def apply(self, frame, state):
        return pd.DataFrame({"risky": frame["ratio"] > 0.5})

class Recall(Transform):
    name = "recall"
    def fit(self, frame):
        return frame.groupby(frame["debt"].astype(str))["class"].first()
    def apply(self, frame, state):
        return pd.DataFrame({"seen": frame["debt"].astype(str).map(state)})

class Same(Transform):
    name = "same"
    def apply(self, frame, state):
        return frame

class Leaky(Transform):
    name = "leaky"
    def apply(self, frame, state):
        return frame[["debt"]] - frame["debt"].mean()

class Change(Stage):
    name = "change"
    takes = gives = Table
    how: str
    def run(self, table, context):
        def change(block):
            if self.how == "filter":
                return block[block.cells["debt"] > 5]
            name = "debt" if self.how == "alter" else "extra"
            return replace(block, cells={**block.cells, name: block.cells["debt"] + 1})
        if self.how == "drop":
            return replace(table, columns=table.columns[:2])
        if self.how == "add":
            table = replace(table, columns=(*table.columns, Column(name="extra", kind="number")))
        return table.replace_blocks(table.blocks.map_partitions(change))
"""


def make_loans(seed=0, row_count=300):
    rng = np.random.default_rng(seed)
    debt, income = rng.uniform(0, 60, row_count).round(4), rng.uniform(20, 100, row_count).round(4)
    town = rng.choice(["Ayr", "Bude"], row_count)
    label = np.where(debt / income > 0.5, "bad", "good")
    return pd.DataFrame({"debt": debt, "income": income, "town": town, "class": label})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
    [example] = re.findall(r"```python\n(# centre.py.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLUGIN_SOURCE + example)
    make_loans().to_csv("loans.csv", index=False)
    make_loans(1).to_csv("new.csv", index=False)


def learn_rules(*stages, evaluate=None, export=None, load=None, **options):
    steps = [
        {"stage": "load", "path": "loans.csv", "target": "class"} | (load or {}),
        *({"stage": stage} if isinstance(stage, str) else stage for stage in stages),
        {"stage": "split-criterion", "criterion": "gini", "max_depth": 2},
        {"stage": "leaf-probability"},
        {"stage": "evaluate"} | (evaluate or {}),
        {"stage": "export", "format": "json", "to": "model.json"} | (export or {}),
    ]
    return run({"plugins": ["mine.py"], "steps": steps}, out=".", **options)["export"]


CENTRE_STEP = {"stage": "centre", "column": "debt"}


@pytest.mark.parametrize("evaluate", [{}, {"test": "new.csv"}])
def test_centring_does_not_change_predictions(evaluate):
    baseline, centred = learn_rules(evaluate=evaluate), learn_rules(CENTRE_STEP, evaluate=evaluate)
    assert centred.notes["evaluation"]["confusion"] == baseline.notes["evaluation"]["confusion"]
    loaded = RuleSet.load("model.json", plugins=["mine.py"])
    assert loaded.transforms[0].state == {"mean": pytest.approx(make_loans()["debt"].mean())}
    assert list(loaded.predict(make_loans())) == list(baseline.predict(make_loans()))
    assert loaded.audit(make_loans()).results == baseline.audit(make_loans()).results
    assert list(loaded.recount(make_loans()).predict(make_loans())) == list(
        baseline.predict(make_loans())
    )
    assert 'The transform "centre" makes "debt"' in str(loaded)


def test_chained_transforms_require_only_raw_input_columns():
    rules, new_data = learn_rules("ratio", "risky"), make_loans(1)
    assert [column.name for column in rules.inputs] == ["debt", "income"]
    assert (rules.predict(new_data[["debt", "income"]]) == new_data["class"]).mean() > 0.98
    assert len(rules.predict(new_data[:0])) == 0
    assert len(rules.predict([{"debt": 1, "income": 0}, {"debt": None, "income": 3}])) == 2
    with pytest.raises(RulemillError, match='no column "income"'):
        rules.predict(new_data[["debt"]])
    assert "Bude" not in Path("model.json").read_text()


def test_transform_is_not_fitted_on_held_out_rows():
    rules = learn_rules("recall")
    assert list(rules.predict(make_loans())) == list(make_loans()["class"])
    assert rules.notes["evaluation"]["accuracy"] < 0.7


def test_identity_transform_preserves_every_column_type():
    data = make_loans().assign(
        tags=lambda frame: np.where(frame["debt"] > 30, "a;b", "b"),
        votes=lambda frame: np.where(frame["income"] > 50, "x,y", "x"),
    )
    data.loc[:9, ["tags", "votes", "town", "debt"]] = None
    load_options = {
        "columns": {"tags": "tags", "votes": "one-of", "town": {"levels": ["Bude", "Ayr"]}}
    }
    baseline = learn_rules("lcm-expand", load=load_options, data=data)
    transformed = learn_rules("lcm-expand", "same", load=load_options, data=data)
    assert [column.values for column in transformed.columns] == [
        column.values for column in baseline.columns
    ]
    assert transformed.predict_proba(data) == pytest.approx(baseline.predict_proba(data))


@pytest.mark.parametrize(
    "command", ["predict model.json new.csv", "audit model.json new.csv", "export model.json"]
)
def test_commands_require_explicit_plugin_flag(command):
    learn_rules("ratio")
    result = CliRunner().invoke(app, command.split())
    assert "--plugin FILE" in str(result.exception)
    assert CliRunner().invoke(app, [*command.split(), "--plugin", "mine.py"]).exit_code == 0


def test_edited_transform_state_marks_model_stale():
    learn_rules(CENTRE_STEP)
    document = json.loads(Path("model.json").read_text())
    document["transforms"][0]["state"]["mean"] = 0
    Path("model.json").write_text(json.dumps(document))
    assert RuleSet.load("model.json", ["mine.py"]).stale


@pytest.mark.parametrize("format", ["sql", "python", "dmn"])
def test_executable_exports_reject_transforms(format):
    with pytest.raises(RulemillError, match=f'"{format}" cannot export the transform "ratio"'):
        learn_rules("ratio", export={"format": format})


@pytest.mark.parametrize("format", ["markdown", "rules", "tree"])
def test_text_exports_name_transform(format):
    learn_rules("ratio", export={"format": format, "to": "report.md"})
    assert 'The transform "ratio" makes "ratio"' in Path("report.md").read_text()


def test_apply_that_depends_on_other_rows_is_rejected():
    with pytest.raises(RulemillError, match="depends on several rows in `fit`"):
        learn_rules("leaky")


@pytest.mark.parametrize(("how", "column"), [("alter", "debt"), ("add", "extra")])
def test_non_transform_stage_cannot_modify_or_add_columns(how, column):
    with pytest.raises(RulemillError, match=f'"{column}".*Transform'):
        learn_rules({"stage": "change", "how": how})


@pytest.mark.parametrize("how", ["filter", "drop"])
def test_non_transform_stage_can_drop_rows_and_columns(how):
    assert (
        learn_rules({"stage": "change", "how": how}, "ratio").notes["evaluation"]["accuracy"] > 0.98
    )


def test_large_table_is_fitted_on_order_independent_sample(monkeypatch):
    monkeypatch.setattr("rulemill.pipeline.transform.MAX_FIT_ROWS", 100)
    forward, backward = (
        learn_rules(CENTRE_STEP, data=data).transforms[0]
        for data in (make_loans(), make_loans()[::-1])
    )
    assert forward.state == backward.state
    assert 0 < abs(forward.state["mean"] - make_loans()["debt"].mean()) < 5


def test_tree_routes_untransformed_rows():
    learn_rules("ratio")
    tree = RuleSet.load("model.json", ["mine.py"]).tree
    predicted = np.array(tree.classes)[tree.counts[tree.route(make_loans())].argmax(axis=1)]
    assert list(predicted) == list(make_loans()["class"])


def test_estimator_applies_recipe_transform():
    steps = [{"stage": stage} for stage in ("load", "ratio", "split-criterion", "leaf-probability")]
    model = RuleClassifier(recipe={"plugins": ["mine.py"], "steps": steps})
    model.fit(make_loans().drop(columns="class"), make_loans()["class"])
    assert [column.name for column in model.rules_.tested] == ["ratio"]
    assert model.score(make_loans(1).drop(columns="class"), make_loans(1)["class"]) > 0.98


def test_distributed_transform_matches_local_run(address):
    stages = {"stage": "change", "how": "filter"}, CENTRE_STEP, "ratio"
    local_model = learn_rules(*stages, evaluate={"holdout": 0.3})
    dask_model = learn_rules(*stages, evaluate={"holdout": 0.3}, scheduler=address)
    assert dask_model.to_json() == local_model.to_json()
    command = f"predict model.json new.csv --plugin mine.py --scheduler {address} -o parts"
    assert CliRunner().invoke(app, command.split()).exit_code == 0
    output = pd.concat(map(pd.read_csv, sorted(Path("parts").glob("*.csv"))))
    assert list(output["prediction"]) == list(local_model.predict("new.csv"))
