"""The rules as CSV, for a spreadsheet."""

from typing import Any

from ....model import RuleSet
from ....model.core.errors import format_exact_number
from ....model.io.csv_writer import format_csv
from ....model.rules.expression import Clip, Lookup, RuleSum
from ....model.syntax.conditions import define_sentinels
from ....model.syntax.printer import create_rule_formatter
from ....pipeline import Format


class Csv(Format):
    """One row a rule: its conditions, prediction, probabilities and support."""

    name = "csv"
    allows_transforms = True

    def render(self, rules: RuleSet) -> str:
        records, expression = create_rule_formatter(rules).build_records(), rules.expression
        if total := expression.find_node(RuleSum):
            records += (
                _build_total_records(rules, total.terms[-1])
                if expression.find_node(Lookup)
                else [_build_base_record(rules)]
            )
        header = list(records[-1])
        if clip := expression.find_node(Clip):
            bounds = {"lower_bound": clip.lower, "upper_bound": clip.upper}
            records += ({"rule": name, "points": b} for name, b in bounds.items() if b is not None)
        records += ({"rule": "sentinels", "conditions": line} for line in define_sentinels(rules))
        cells = ([record.get(name, "") for name in header] for record in records)
        rows = [
            [format_exact_number(cell) if isinstance(cell, float) else cell for cell in row]
            for row in cells
        ]
        return format_csv([header, *rows])


def _build_base_record(rules: RuleSet) -> dict[str, Any]:
    """Return the record of the base value that points are added to, with overall statistics."""
    last = rules.default_rule
    summary = last.spread._asdict() if last.spread else {}
    statistics = summary | {"support": last.support, "rows": last.rows}
    return {"rule": "start", "conditions": "", "points": last.points} | statistics


def _build_total_records(rules: RuleSet, start: int) -> list[dict[str, Any]]:
    """Return the records that prediction needs besides the rules: the base score and each total."""
    records: list[dict[str, Any]] = [{"rule": "start", "points": start}] if start else []
    for level in rules.levels:
        probabilities = zip(rules.classes, level.probabilities, strict=True)
        records.append(
            {"rule": "total", "conditions": "", "points": level.key, "prediction": level.prediction}
            | {f"p_{label}": probability for label, probability in probabilities}
            | {"support": sum(level.counts), "rows": level.rows}
        )
    return records
