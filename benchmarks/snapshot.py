"""Record every shipped recipe's outputs, every export and a fit of each data set, to diff commits.

Run it before and after a refactoring, then compare the two directories with `diff -r`.
"""

import argparse
import logging
import re
from importlib.resources import files
from pathlib import Path

import pandas as pd

from rulemill.model import RulemillError, RuleSet
from rulemill.pipeline import run
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.recipe.default import build_learning_steps

FORMS = ("list", "falling", "points", "tree", "best")
FORMATS = ("rules", "markdown", "html", "svg", "python", "dmn", "csv")
DIALECTS = ("sqlite", "postgresql", "duckdb", "mysql", "sqlserver", "bigquery", "snowflake")
DURATION_PATTERN = re.compile(r'("seconds": )(\[[^]]*\]|[0-9.e-]+)')


def record_exports(model: RuleSet, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    model.save(directory / "model.json")
    exports = {name: {"format": name} for name in FORMATS}
    exports |= {dialect: {"format": "sql", "dialect": dialect} for dialect in DIALECTS}
    for name, options in exports.items():
        path = directory / f"{name}.txt"
        try:
            export_file(directory / "model.json", options, [], path)
        except RulemillError as error:
            path.write_text(str(error), encoding="utf-8")


def record_recipes(output_directory: Path) -> None:
    for recipe in sorted(Path(str(files("rulemill.recipes"))).glob("*.yaml")):
        directory = output_directory / recipe.stem
        for step_id, result in run(recipe, out=directory).items():
            if isinstance(result, RuleSet):
                record_exports(result, directory / "exports" / step_id.replace("/", "_"))


def record_fits(path: Path, output_directory: Path) -> None:
    """Fit each form to four fifths of the rows, and audit it on the rest."""
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
    target = "class" if "class" in frame else frame.columns[-1]
    is_held_out = frame.index % 5 == 0
    is_multiclass = target == "class" and frame[target].nunique() > 2
    for form in FORMS:
        if is_multiclass and form in ("falling", "points"):
            continue
        steps = build_learning_steps({"target": target}, {}, {}, form=form)
        model = list(run({"steps": steps}, data=frame[~is_held_out]).values())[-1]
        directory = output_directory / path.parent.name / path.stem / form
        record_exports(model, directory)
        predictions = "\n".join(map(str, model.predict(frame[is_held_out])))
        (directory / "predictions.txt").write_text(predictions, encoding="utf-8")
        (directory / "audit.txt").write_text(str(model.audit(frame[is_held_out])), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("data_directories", type=Path, nargs="*", help="each with CSV files")
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    record_recipes(options.output_directory / "recipes")
    for directory in options.data_directories:
        for path in sorted(directory.glob("*.csv")):
            record_fits(path, options.output_directory)
    for path in options.output_directory.rglob("*.json"):
        path.write_text(
            DURATION_PATTERN.sub(r"\g<1>0", path.read_text(encoding="utf-8")), encoding="utf-8"
        )


if __name__ == "__main__":
    main()
