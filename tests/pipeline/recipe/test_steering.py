"""Test that any stage's options can propagate to upstream steps, separately per matrix branch."""

from rulemill.pipeline import run

PLUGIN_SOURCE = """
from rulemill.model import Table
from rulemill.pipeline import Stage

class Above(Stage):
    name = "above"
    takes = gives = Table
    steered_by = ("level",)
    level: int | None = None

    def run(self, table, context):
        context.note("levels", [level for _, level in context.steering("level")])
        return table

class Below(Stage):
    name = "below"
    takes = gives = Table
    steers = ("level",)
    level: int = 0

    def run(self, table, context):
        return table
"""


def collect_propagated_levels(directory, **options):
    (directory / "mine.py").write_text(PLUGIN_SOURCE)
    steps = [{"stage": "load", "target": "y"}, {"stage": "above", **options}, {"stage": "below"}]
    recipe = {
        "plugins": str(directory / "mine.py"),
        "matrix": {"below.level": [1, 2]},
        "steps": steps,
    }
    results = run(recipe, data=[{"x": "a", "y": "p"}, {"x": "b", "y": "q"}] * 5)
    return [results[f"below[level={level}]"].notes["levels"] for level in (1, 2)]


def test_option_propagates_per_branch_unless_set_upstream(tmp_path):
    assert collect_propagated_levels(tmp_path) == [[1], [2]]
    assert collect_propagated_levels(tmp_path, level=7) == [[7], [7]]
