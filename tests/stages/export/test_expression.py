"""The exports render a model's `Expression`, and do not depend on its form or task."""

from dataclasses import dataclass, replace

import engines
import pytest
from lxml import etree
from python_exports import import_python_export
from rulesets import to_points_model, to_regression_model
from text_exports import LIST_MODEL

from rulemill.model.rules.expression import Clip, Lookup, Node, Output
from rulemill.stages.export.formats import dmn, python
from rulemill.stages.export.sql import query

REGRESSION_LIST = to_regression_model(LIST_MODEL, "list", [5, 6, 7])
ROW_BY_RULE = [{"n": 3, "c": "v"}, {"n": 0, "c": "u"}, {"n": 0, "c": "v"}]


def add_output(monkeypatch, build_node):
    """Add the output `effect`, with the node `build_node(key)`, to every export."""
    expression = REGRESSION_LIST.expression
    output = Output("effect", build_node(expression.key), "the effect")
    extended = replace(expression, outputs=[*expression.outputs, output])
    monkeypatch.setattr(type(REGRESSION_LIST.form), "build_expression", lambda *_: extended)


@pytest.fixture
def clipped_effect(monkeypatch):
    add_output(monkeypatch, lambda key: Clip(Lookup(key, {1: 9.0, 2: 0.5, 3: -1.5}), upper=2.0))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (LIST_MODEL, {"prediction": str, "probabilities": tuple, "rule": int}),
        (REGRESSION_LIST, {"prediction": float, "rule": int}),
        (
            to_points_model(LIST_MODEL, [4, -2, 1]),
            {"prediction": str, "probabilities": tuple, "points": int, "rules": list},
        ),
        (
            to_regression_model(LIST_MODEL, "points", [0.1, 0.2, 3]),
            {"prediction": float, "points": float, "rules": list},
        ),
    ],
)
def test_outputs_have_expected_names_and_types(rules, expected):
    outputs = rules.expression.outputs
    assert [(name, node.value_type) for name, node, _ in outputs] == list(expected.items())


def test_python_renders_new_output(clipped_effect):
    module = import_python_export(REGRESSION_LIST)
    assert "effect" in module.__all__
    assert [module.effect(row) for row in ROW_BY_RULE] == [2, 0.5, -1.5]
    assert module.effect({"n": 0, "c": "u, v"}) == -0.5


@pytest.mark.parametrize("connect", [engines.sqlite, engines.duck])
def test_sql_renders_new_output(clipped_effect, connect):
    with connect() as database:
        types = {"n": "INTEGER", "c": "TEXT"}
        results = database.predict_rows(REGRESSION_LIST, types, ROW_BY_RULE, single_values=True)
    assert results == [(5, 1, 2), (6, 2, 0.5), (7, 3, -1.5)]


def test_dmn_renders_new_output(clipped_effect):
    document = etree.fromstring(dmn.Dmn(single_values=True).render(REGRESSION_LIST).encode())
    names = [output.get("name") for output in document.iter("{*}output")]
    entries = [entry.text for entry in document.iterfind(".//{*}outputEntry/{*}text")]
    assert names == ["prediction", "rule", "effect"]
    assert entries[:3] == ["5", "1", "(if 9 > 2 then 2 else 9)"]


@pytest.mark.parametrize(
    "format", [python.Python(), query.Sql(single_values=True), dmn.Dmn(single_values=True)]
)
def test_unsupported_node_raises(monkeypatch, format):
    @dataclass(frozen=True)
    class SquareRoot(Node):
        operand: Node

    add_output(monkeypatch, SquareRoot)
    with pytest.raises(NotImplementedError, match="no case for the node SquareRoot"):
        format.render(REGRESSION_LIST)
