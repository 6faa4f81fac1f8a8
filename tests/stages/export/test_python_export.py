"""The exported Python module matches `predict` and needs only the standard library."""

import ast
import math
import subprocess
import sys
from random import Random

import numpy as np
import pandas as pd
import pytest
from python_exports import (
    KINDS,
    assert_python_matches,
    assert_python_matches_on_probes,
    generate_boundary_rows,
    import_python_export,
)
from reference import generate_dataset, generate_rule_list, learn_unpruned_rules

from rulemill.stages.export.formats.python import Python

EDGE_CASE_NAMES = [
    'say "no"', "it's", "back\\slash", "two\nlines", '"""', "{{ x }}", "# hash", "好瓜", "🙂",
    "\U000e0001", "a\u2028b", "class", "__import__('os')", "007", "None", "x" * 300, "a\tb",
]  # fmt: skip


@pytest.mark.parametrize("branching", ["binary", "multiway"])
@pytest.mark.parametrize("seed", range(12))
def test_tree_export_matches_predict(seed, branching):
    rng = Random(seed)
    data = generate_dataset(rng)
    rules = data.learn(criterion="gini", branching=branching, min_leaf=1)
    assert_python_matches_on_probes(rules, rng, data)


@pytest.mark.parametrize("kinds", [KINDS, KINDS[2:]], ids=["uncertain", "certain"])
@pytest.mark.parametrize("size", [1, 2, 6, 15, 70])
def test_overlapping_list_export_matches_predict(size, kinds):
    rng = Random(size)
    data = generate_dataset(rng, kinds)
    assert_python_matches_on_probes(
        generate_rule_list(rng, data.learn(max_depth=0), size), rng, data
    )


@pytest.mark.parametrize("branching", ["binary", "multiway"])
def test_special_characters_in_names_and_labels_are_escaped(branching):
    frame = pd.DataFrame({name: ["other"] * 2 * len(EDGE_CASE_NAMES) for name in EDGE_CASE_NAMES})
    for i, name in enumerate(EDGE_CASE_NAMES):
        frame.loc[[i, i + len(EDGE_CASE_NAMES)], name] = name
    frame["y"] = EDGE_CASE_NAMES * 2
    rules = learn_unpruned_rules(
        frame, dict.fromkeys(EDGE_CASE_NAMES, "category"), branching=branching
    )
    rows = frame.to_dict("records")
    assert [import_python_export(rules).predict(row) for row in rows[:3]] == EDGE_CASE_NAMES[:3]
    assert_python_matches(rules, rows)


NUMBERS = [1, 2.0, " 3 ", "2,500", "1e3", "NA", "?", "", None, math.nan, math.inf, -math.inf, -0.0]


@pytest.mark.parametrize(
    ("column", "training", "new"),
    [
        ("number", [-1e300, 1e-300, 3e-300, 0.3, 0.1 + 0.2, 2, 1e22, 3e22, None], NUMBERS),
        ("number", [-math.inf, 0, 1, math.inf], NUMBERS),
        ({"kind": "number", "missing": ["-99"]}, [1, 2, -99, 4], [-99, "-99", -99.0, 3]),
        ({"cuts": [2, 4.5]}, [1, 3, 5], [2, 4.5, *NUMBERS]),
        ("category", ["1", "true", "007", "2.5"], [1, 1.0, True, "007", 7, 2.5, " 1 ", "?", None]),
        ("category", ["Red", "blue", "red", "Green"], ["red", "Red", "RED", "green", "BLUE"]),
        ({"kind": "category", "map": {"r": "red", "x": None}}, ["r", "b", "x"], ["red", "r", "x"]),
        ({"levels": ["low", "mid", "high"]}, ["low", "mid", "high"], ["mid", None]),
        ("tags", ["a;b", "a", "b;c", "c", None], ["c;a", "z", "", "[]", ["a", "c"], None]),
        ("range", ["[1, 3]", "4-8", "10 to 20"], ["[3, 5]", "4", 11, None]),
        ("weighted", ["a", "b", "c"], ["a:30%, b:70%", {"a": 1, "z": 3}, ["a", "c"], "a:1, ?:1"]),
    ],
)
def test_cell_formats_are_parsed_like_predict(column, training, new):
    frame = pd.DataFrame({"x": training, "y": list("pqrstuvwx")[: len(training)]})
    rules = learn_unpruned_rules(frame, {"x": column})
    assert rules.tested
    rows = [{"x": cell} for cell in training + new]
    assert_python_matches(rules, rows + generate_boundary_rows(rules, Random(0), rows))


def test_tree_of_depth_200_matches_predict():
    frame = pd.DataFrame(np.eye(201, 200), columns=[f"x{i}" for i in range(200)])
    frame["y"] = ["p"] * 200 + ["q"]
    rules = learn_unpruned_rules(frame)
    assert len(rules.tree.levels) == 201
    assert max(len(rule.conditions) for rule in rules.rules) == 200
    assert_python_matches(rules, frame.to_dict("records"))


@pytest.mark.parametrize("kinds", [KINDS, ["category"], ["number"]])
def test_export_imports_only_standard_library(kinds, tmp_path):
    data = generate_dataset(Random(3), kinds, 60)
    rules, row = data.learn(criterion="gini"), data.to_records()[0]
    source = Python().render(rules)
    modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module)
    assert {name.partition(".")[0] for name in modules} <= sys.stdlib_module_names
    (tmp_path / "exported.py").write_text(source, encoding="utf-8")
    command = [sys.executable, "-S", "-c", f"import exported; print(exported.predict({row!r}))"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.split() == rules.predict(row).tolist()


def test_invalid_cell_error_names_column():
    module = import_python_export(
        learn_unpruned_rules(pd.DataFrame({"age": [1, 2], "y": ["p", "q"]}))
    )
    with pytest.raises(ValueError, match="column 'age': cannot read 'old'"):
        module.predict({"age": "old"})
