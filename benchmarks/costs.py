"""Print credit_g's cross-validated cost per row for five fold seeds, as in docs/costs.md."""

import contextlib
import io
import tempfile
from importlib.resources import files
from pathlib import Path
from statistics import mean

from rulemill.pipeline import run
from rulemill.pipeline.learning import learn

RECIPES = Path(str(files("rulemill.recipes")))


def measure_costs(interface: str) -> list[float]:
    row_costs = []
    for seed in range(5):
        settings = [f"evaluate.seed={seed}"]
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
            if interface == "recipe":
                results = run(RECIPES / "credit_costs.yaml", out=out, set=settings)
            else:
                data_path = RECIPES / "data/credit_g.csv"
                results = learn(
                    data_path, "class", Path(out), settings=settings, costs=["bad:good=5"]
                )
        row_costs.append(results["evaluate"].notes["evaluation"]["cost"]["per_row"])
    return row_costs


if __name__ == "__main__":
    for way in ("recipe", "learn"):
        row_costs = measure_costs(way)
        print(f"{way:<7} {mean(row_costs):.3f}  ({', '.join(f'{cost:.3f}' for cost in row_costs)})")
