"""The `csv` format, user templates, and the options of `rulemill export`."""

import json
import re
from pathlib import Path
from random import Random

import pytest
from reference import generate_dataset
from rulesets import EDGE_CASE_STRINGS, generate_rule_set, make_rule_set
from text_exports import parse_csv_export

from rulemill.model import Column, Condition, RulemillError
from rulemill.model.io.csv_writer import format_csv
from rulemill.pipeline import run
from rulemill.pipeline.commands.export import export_file
from rulemill.stages.export.formats.csv import Csv
from rulemill.stages.export.formats.plain import Rules
from rulemill.stages.export.formats.template import Template, build_template_context

SMALL_MODEL = make_rule_set(
    [Column(name="色泽", kind="category"), Column(name="n", kind="number")],
    [[Condition("色泽", "in", None, ("青绿", "<b>{{ 1 }}")), Condition("n", ">", 2.5, (), True)]],
)


@pytest.fixture
def fill(tmp_path):
    def render_source(source, rules=SMALL_MODEL, name="my.j2"):
        (tmp_path / name).write_text(source, encoding="utf-8")
        return Template(template=str(tmp_path / name)).render(rules)

    return render_source


@pytest.mark.parametrize("seed", range(9))
def test_csv_has_one_row_per_rule_and_no_spreadsheet_formulas(seed):
    rules = generate_rule_set(seed)
    header, *rows = parse_csv_export(rules)
    probability_columns = [f"p_{label}" for label in rules.classes]
    assert header == ["rule", "conditions", "prediction", *probability_columns, "support", "rows"]
    for number, (row, rule) in enumerate(zip(rows, rules.rules, strict=True), 1):
        assert row[0] == str(number)
        assert row[2] == "'" * (rule.prediction[0] in "=+-@") + rule.prediction
        assert tuple(map(float, row[3:-2])) == rule.probabilities
        assert not any(cell.startswith(tuple("=+-@")) for cell in row)


def test_csv_has_byte_order_mark_only_for_non_ascii_text():
    assert Csv().render(SMALL_MODEL).startswith("\ufeffrule,")
    assert Csv().render(make_rule_set([], [])).startswith("rule,")


def test_template_can_format_and_align_outcomes_like_rules_format(fill):
    source = (
        '{% set cells = rules | map(attribute="prediction") | map("outcome") | map("width") '
        "| max %}"
        "{% for rule in rules %}{{ rule.prediction | outcome | padded(cells) }}  "
        "{{ rule.chance.rjust(4) }}  ({{ rule.evidence }})\n{% endfor %}"
    )
    tree = generate_dataset(Random(1), size=80).learn(criterion="gini")
    for rules in [tree, make_rule_set([], []), *(generate_rule_set(seed, 12) for seed in range(9))]:
        outcomes = re.findall(r"^ *(?:THEN|\d+\. ELSE) (.*\n)", Rules().render(rules), re.M)
        assert len(outcomes) == len(rules)
        assert fill(source, rules) == "".join(outcomes)


@pytest.mark.parametrize("space", ["", " ", "\v", "\u00a0", "\u3000"])
def test_spreadsheet_formula_is_escaped_after_any_whitespace(space):
    text = format_csv([[f"{space}=1", f"{space}-1.5", -2, None]])
    assert text.removeprefix("\ufeff") == f"'{space}=1,{space}-1.5,-2,\r\n"


def test_template_context_is_json_serializable_and_documented():
    context = build_template_context(SMALL_MODEL)
    assert json.loads(json.dumps(context)) == context
    page = (Path(__file__).parents[3] / "docs/templates.md").read_text("utf-8")
    rule = context["rules"][0]
    keys = {*context, *context["columns"][0], *rule, *rule["conditions"][0]}
    assert keys <= set(re.findall(r"`(\w+)`", page))


def test_user_text_is_never_evaluated_and_is_escaped_in_html(fill):
    source = "{{ rules[0].conditions[0].values[1] }}"
    assert fill(source) == "<b>{{ 1 }}"
    assert fill(source, name="my.html.j2") == "&lt;b&gt;{{ 1 }}"
    assert (
        json.loads(fill("{{ classes | tojson }}", make_rule_set([], [], EDGE_CASE_STRINGS)))
        == EDGE_CASE_STRINGS
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n{{ rulez }}", "my.j2:2: 'rulez' is undefined"),
        ("\n\n{% if %}", "my.j2:3: Expected an expression"),
        ("{{ 1 | nope }}", "my.j2:1: No filter named 'nope'"),
        ("{{ 1 / 0 }}", "my.j2:1: ZeroDivisionError"),
        ("{{ target.__class__ }}", "unsafe"),
        ("{{ rules.clear() }}", "unsafe"),
        ("{% include 'my.j2' %}", "cannot include"),
        ("{{ 'a' * 10 ** 12 }}", "too large"),
        ("{{ 10 ** (10 ** 12) }}", "too large"),
    ],
)
def test_invalid_template_raises_rulemill_error(fill, source, message):
    with pytest.raises(RulemillError, match=re.escape(message)):
        fill(source)


def test_bundled_chinese_template_renders_rules(recipes):
    example = Template(template=str(recipes / "rules_zh.txt.j2"))
    text = example.render(SMALL_MODEL)
    assert '  如果 色泽 是 "青绿"、"<b>{{ 1 }}" 中的任何一个\n  并且 n > 2.5，或者缺失\n' in text
    assert all(example.render(generate_rule_set(seed)).count("\n规则 ") == 9 for seed in range(9))


def test_template_path_is_relative_to_recipe(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n" + "a,p\nb,q\n" * 5)
    (tmp_path / "my.j2").write_text("{{ target }}: {{ classes | join }}")
    (tmp_path / "recipe.yaml").write_text(
        "steps:\n- {stage: load, path: data.csv, target: y}\n- {stage: split-criterion}\n"
        "- {stage: leaf-probability}\n- {stage: export, template: my.j2, to: mine.txt}\n"
    )
    run(tmp_path / "recipe.yaml", out=tmp_path / "out")
    assert (tmp_path / "out/mine.txt").read_text() == "y: pq"


def test_export_command_accepts_template_and_sql_options(cli, tmp_path):
    SMALL_MODEL.save(tmp_path / "model.json")
    (tmp_path / "my.j2").write_text("{{ rules | length }}")
    assert cli("export", "model.json", "--template", "my.j2").stdout == "2"
    result = cli("export", "model.json", "--format", "sql", "--dialect", "mysql", "--table", "a.b")
    assert "FROM `a`.`b` AS src" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "my.j2"}, "is an input"),
        ({"template": "none.j2"}, "none.j2: cannot read it"),
        ({"template": "my.j2", "format": "sql"}, "not both"),
        ({"format": "sql", "dialect": "duckbd"}, 'Did you mean "duckdb"'),
        ({"format": "sql", "table": "a..b"}, "schema.name"),
        ({"format": "csv", "dialect": "mysql"}, 'unknown option "dialect"'),
    ],
)
def test_invalid_export_options_are_rejected(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    SMALL_MODEL.save("model.json")
    Path("my.j2").write_text("text")
    with pytest.raises(RulemillError, match=message):
        export_file(Path("model.json"), options, (), Path("my.j2"))


def test_html_escaping_ignores_extension_case(tmp_path):
    (tmp_path / "t.HTML.j2").write_text('{{ "<b>" }}')
    rules = generate_dataset(Random(1), size=80).learn(criterion="gini")
    assert Template(template=str(tmp_path / "t.HTML.j2")).render(rules) == "&lt;b&gt;"
