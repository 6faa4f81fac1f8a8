"""Time each feature through the command line, `run()` and the estimator, at each table size.

The table is `synthetic.generate_customers`, on which nothing was tuned. A dash marks an interface
that does not offer the feature. `run()` and the estimator receive a DataFrame, except in the file
format benchmarks.
"""

import argparse
import json
import logging
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

import arff
import pandas as pd
import synthetic
from timing import COMMAND, measure_seconds, run_process

from rulemill.pipeline import RuleClassifier, RuleRegressor, run
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.recipe.default import build_learning_steps

Workload = Callable[[], object] | None
BenchmarkCase = tuple[str, Workload, Workload, Workload]

MAX_WORKBOOK_ROWS = 50_000
REQUIRED_OPTIONS = {"fair-gain": {"by": "plan"}}  # criterion options that have no default
TREE_STEPS = [{"stage": "split-criterion"}, {"stage": "leaf-probability"}]


class FeatureBenchmark:
    """Generate the benchmark cases. `main` looks up the methods that `--only` names."""

    def __init__(self, row_count: int, directory: Path) -> None:
        self.directory, self.frame = directory, synthetic.generate_customers(row_count)
        self.base_frame = self.frame.drop(columns=["tags", "either"])

    def write_csv(self, frame: pd.DataFrame, name: str) -> Path:
        frame.to_csv(self.directory / name, index=False)
        return self.directory / name

    def build_workloads(
        self, steps: list[dict], path: Path, frame: pd.DataFrame | None
    ) -> list[Workload]:
        steps = [steps[0] | {"path": str(path), "target": "class"}, *steps[1:]]
        recipe, out = self.directory / "recipe.yaml", self.directory / "out"
        recipe.write_text(json.dumps({"steps": steps}))
        run_command = partial(run_process, COMMAND, "run", recipe, "--out", out)
        return [run_command, partial(run, recipe, data=frame, out=out)]

    def build_learning_case(
        self, name: str, frame: pd.DataFrame, estimator: type = RuleClassifier, **options: object
    ) -> BenchmarkCase:
        load, grow = {"columns": options.get("columns")}, {"criterion": options.get("criterion")}
        start = {"path": str(options["start_from"])} if "start_from" in options else None
        steps = build_learning_steps(
            load, grow, {}, options.get("costs"), options.get("form"), None, start
        )
        fit = partial(estimator(**options).fit, frame.drop(columns="class"), frame["class"])
        return name, *self.build_workloads(steps, self.write_csv(frame, "learn.csv"), frame), fit

    def formats(self) -> Iterator[BenchmarkCase]:
        frame, truncated = self.base_frame, self.base_frame[:MAX_WORKBOOK_ROWS]
        categories = {
            name: list(cells.dropna().unique())
            for name, cells in truncated.select_dtypes(exclude="number").items()
        }
        arff_document = {
            "relation": "untidy",
            "attributes": [(name, categories.get(name, "REAL")) for name in truncated],
            "data": truncated.astype(object).where(truncated.notna(), None).to_numpy().tolist(),
        }
        writers = {
            "csv": partial(frame.to_csv, index=False),
            "csv.gz": partial(frame.to_csv, index=False),
            "tsv": partial(frame.to_csv, index=False, sep="\t", decimal=","),
            "parquet": frame.to_parquet,
            "xlsx": partial(truncated.to_excel, index=False),
            "arff": lambda path: path.write_text(arff.dumps(arff_document)),
        }
        for extension, write in writers.items():
            write(path := self.directory / f"table.{extension}")
            limit_text = f", at most {MAX_WORKBOOK_ROWS:,} rows" * (extension in ("xlsx", "arff"))
            yield (
                f"Load {extension}{limit_text}",
                *self.build_workloads([{"stage": "load"}], path, None),
                None,
            )

    def fits(self) -> Iterator[BenchmarkCase]:
        for name in sorted(entry_points(group="rulemill.criteria").names):
            criterion = {"name": name} | REQUIRED_OPTIONS.get(name, {})
            yield self.build_learning_case(f"Learn by {name}", self.base_frame, criterion=criterion)
        is_rare = (self.base_frame["class"] == "high") & (self.base_frame.index % 3 == 0)
        rare_frame = self.base_frame.assign(
            **{"class": is_rare.map({True: "high", False: "other"})}
        )
        yield self.build_learning_case("Learn a rare class", rare_frame)
        yield self.build_learning_case(
            "Learn with costs", self.base_frame, costs={"high": {"low": 5}}
        )
        for column, kind in {"tags": "tags", "either": "one-of"}.items():
            frame = self.base_frame.assign(**{column: self.frame[column]})
            yield self.build_learning_case(f"Learn with {kind}", frame, columns={column: kind})

    def forms(self) -> Iterator[BenchmarkCase]:
        binary = self.base_frame.assign(
            **{"class": self.base_frame["class"].replace("middle", "low")}
        )
        regression = self.base_frame.drop(columns="class").rename(columns={"spend_0": "class"})
        regression = regression.dropna(subset="class")
        for form in ("points", "best"):
            yield self.build_learning_case(f"Learn the form {form}", binary, form=form)
        for form in ("points", "list"):
            yield self.build_learning_case(
                f"Learn an amount, as {form}", regression, RuleRegressor, form=form
            )
        (policy := self.directory / "policy.txt").write_text("IF age > 80 THEN low\nELSE high\n")
        yield self.build_learning_case("Learn after written rules", binary, start_from=policy)
        days = pd.Timestamp("2024-01-01") + pd.to_timedelta(binary.index % 700, "D")
        dated = binary.assign(opened=days.strftime("%d/%m/%Y"))
        load, *later_steps = build_learning_steps({}, {}, {})
        columns = {"day": "weekday(opened)", "each": "income / visits"}
        steps = [load, {"stage": "derive", "columns": columns}, *later_steps]
        steps.append({"stage": "evaluate", "by_time": "opened", "against": str(policy)})
        workloads = self.build_workloads(steps, self.write_csv(dated, "learn.csv"), dated)
        yield "Derive, learn, and test out of time against a policy", *workloads, None
        with closing(sqlite3.connect(path := self.directory / "table.sqlite")) as database:
            binary.to_sql("customers", database, index=False)
        yield "Load sqlite", *self.build_workloads([{"stage": "load"}], path, None), None

    def stages(self) -> Iterator[BenchmarkCase]:
        path, (grow, leaves) = self.write_csv(self.base_frame, "plain.csv"), TREE_STEPS
        default_steps = build_learning_steps({}, {}, {})[1:]
        step_lists = {
            "Whole tree": TREE_STEPS,
            "Multiway tree": [grow | {"branching": "multiway"}, leaves],
            "Substituted tree": [{"stage": "consistency-substitute"}, *TREE_STEPS],
            "Tree, prune-by-error": [grow, {"stage": "prune-by-error"}, leaves],
            "Tree, prune-by-confidence": [grow, {"stage": "prune-by-confidence"}, leaves],
            "Learn and evaluate": [*default_steps, {"stage": "evaluate"}],
        }
        for name, steps in step_lists.items():
            yield (
                name,
                *self.build_workloads([{"stage": "load"}, *steps], path, self.base_frame),
                None,
            )

    def uses(self) -> Iterator[BenchmarkCase]:
        model, out = self.directory / "model.json", self.directory / "predicted.csv"
        rows = self.base_frame.assign(either=self.frame["either"]).drop(columns="class")
        estimator = RuleClassifier(columns={"either": "one-of"}).fit(rows, self.frame["class"])
        rules = estimator.rules_
        assert "either" in {column.name for column in rules.tested}
        rules.save(model)
        single_valued = rows.assign(either=rows["either"].str.partition(",")[0])
        for name, frame in {
            "one row": single_valued[:1],
            "crisp rows": single_valued,
            "uncertain rows": rows,
        }.items():
            command = partial(
                run_process, COMMAND, "predict", model, self.write_csv(frame, "new.csv"), "-o", out
            )
            calls = partial(rules.predict, frame), partial(estimator.predict, frame)
            yield f"Predict {name}", command, *calls
        labelled = rows.assign(**{"class": self.frame["class"]})
        command = partial(run_process, COMMAND, "audit", model, self.write_csv(labelled, "new.csv"))
        yield "Audit", command, partial(rules.audit, labelled), None
        RuleClassifier().fit(rows.drop(columns="either"), self.frame["class"]).rules_.save(model)
        for name in sorted(entry_points(group="rulemill.formats").names - {"template", "tree"}):
            command = partial(run_process, COMMAND, "export", model, "--format", name, "-o", out)
            yield (
                f"Export {name}",
                command,
                partial(export_file, model, {"format": name}, (), out),
                None,
            )


def main() -> None:
    groups = ["formats", "fits", "forms", "stages", "uses"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 300_000])
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    options = parser.parse_args()
    logging.getLogger("rulemill").setLevel(logging.ERROR)
    table: dict[str, list[str]] = {}
    for row_count in options.rows:
        with tempfile.TemporaryDirectory() as directory:
            benchmark = FeatureBenchmark(row_count, Path(directory))
            for group in options.only:
                for name, command, *api_calls in getattr(benchmark, group)():
                    # Time the command last, after the API calls have compiled the kernels that it
                    # needs.
                    times = [
                        f"{measure_seconds(work, 0.5, warm_up=True):.3f}" if work else "-"
                        for work in api_calls
                    ]
                    table.setdefault(name, []).extend(
                        [f"{measure_seconds(command, 0.5):.2f}", *times]
                    )
    headers = [
        f"{interface}, {n:,}"
        for n in options.rows
        for interface in ("Command", "`run()`", "Estimator")
    ]
    for cells in [["Seconds", *headers], ["---", *["---:"] * len(headers)]]:
        print("|", " | ".join(cells), "|")
    for name, cells in table.items():
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
