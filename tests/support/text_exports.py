"""Render template exports and parse CSV exports."""

import csv
import io

from rulesets import make_rule_set

from rulemill.model import Column, Condition
from rulemill.stages.export.formats.csv import Csv
from rulemill.stages.export.formats.template import Template

LIST_MODEL = make_rule_set(
    [Column(name="n", kind="number"), Column(name="c", kind="one-of", values=("u", "v"))],
    [[Condition("n", ">", 2.5)], [Condition("c", "in", None, ("u",))]],
)


def render_template(tmp_path, source, rules):
    (tmp_path / "my.j2").write_text(source, encoding="utf-8")
    return Template(template=str(tmp_path / "my.j2")).render(rules)


def parse_csv_export(rules):
    return list(csv.reader(io.StringIO(Csv().render(rules).removeprefix("\ufeff"), newline="")))
