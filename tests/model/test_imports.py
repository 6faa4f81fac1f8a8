"""Test that opening a model imports no library that only reading rows needs."""

import subprocess
import sys

import pandas as pd

from rulemill.model import RuleSet

RULES = "Let ratio = debt / income\nIF ratio > 0.5 THEN bad\nELSE good"


def test_loading_and_printing_a_model_imports_neither_pyarrow_nor_pandas(tmp_path):
    rows = {"debt": [1, 8, 2, 9], "income": [10, 11, 12, 13], "risk": ["good", "bad"] * 2}
    RuleSet.parse(RULES, pd.DataFrame(rows), "risk").save(tmp_path / "model.json")
    code = (
        "import sys; from rulemill.model import RuleSet; print(RuleSet.load(sys.argv[1]));"
        "print(sorted({'pyarrow', 'pandas'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", code, tmp_path / "model.json"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "ratio > 0.5" in output
    assert output.splitlines()[-1] == "[]"


def test_predict_command_does_not_import_the_recipe_graph():
    code = (
        "import sys, rulemill.pipeline.commands.predict.command; print('networkx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
