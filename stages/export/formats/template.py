"""The format that renders a user's Jinja2 template, and the context that the template gets."""

import json
import math
import traceback
from pathlib import Path
from typing import Any, Self

from jinja2 import StrictUndefined
from jinja2.exceptions import TemplateError, TemplateSyntaxError
from pydantic import Field

from ....model import Condition, RulemillError, RuleSet
from ....model.evaluation.importance import compute_importance
from ....model.rules.expression import (
    Clip,
    Expression,
    IntervalLookup,
    Logistic,
    Lookup,
    RuleNumber,
    RuleSum,
)
from ....model.rules.rule import PredictionEntry, Rule
from ....model.rules.tree_arrays import TreeArrays
from ....model.syntax.conditions import format_rule_clauses, format_rule_lines
from ....model.syntax.printer import create_rule_formatter
from ....model.syntax.tree import format_branch_conditions, number_leaves, register_model_sets
from ....model.syntax.value_sets import SetRegistry, register_rule_sets
from ....pipeline import Format
from ..sandbox import compile_sandboxed_template

_MARKUP_SUFFIXES = {".html", ".htm", ".svg", ".xml"}
_NOT_A_LIST_MESSAGE = (
    "this is a points model, but `rules` is defined only for first-match rule lists. Use "
    "`scorecard.rules` and the rest of `scorecard`, or learn with --form list"
)


class Template(Format):
    """Your own Jinja2 template, run in a sandbox."""

    name = "template"

    template: str = Field(min_length=1, description="A Jinja2 file, relative to the recipe.")

    def reads(self) -> list[str]:
        return [self.template]

    def resolve_paths(self, directory: Path) -> Self:
        return self.model_copy(update={"template": str(directory / self.template)})

    def render(self, rules: RuleSet) -> str:
        path = Path(self.template)
        try:
            source = path.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise RulemillError(f"{path}: cannot read it: {error.strerror}") from None
        except UnicodeDecodeError:
            raise RulemillError(f"{path}: a template must be UTF-8 text") from None
        context = {"rules": StrictUndefined(_NOT_A_LIST_MESSAGE)} | build_template_context(rules)
        is_markup = not _MARKUP_SUFFIXES.isdisjoint(map(str.lower, path.suffixes))
        try:
            text = compile_sandboxed_template(source, is_markup).render(context)
            text.encode()
        except TemplateSyntaxError as error:
            raise RulemillError(f"{path}:{error.lineno}: {error.message}") from None
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == "<template>"]
            has_clear_message = isinstance(error, TemplateError | RulemillError)
            prefix = "" if has_clear_message else f"{type(error).__name__}: "
            raise RulemillError(f"{path}{''.join(lines[-1:])}: {prefix}{error}") from None
        return text


class _Record(dict[str, Any]):
    """A dict whose `.values` is the item of that name, as a template's author expects."""

    @property
    def values(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self["values"]


def _build_condition_record(condition: Condition, sets: SetRegistry) -> _Record:
    named_set = sets.name_condition(condition)
    return _Record(
        condition._asdict(), values=list(condition.values), set=named_set and named_set.name
    )


def _build_node_records(rules: RuleSet, sets: SetRegistry) -> list[dict[str, Any]]:
    """Return the tree's nodes in preorder. The list is flat, since nesting fails on a deep tree."""
    tree = rules.tree
    if tree is None:
        return []
    position = {node: i for i, node in enumerate(tree.walk())}
    texts = format_branch_conditions(tree)
    short_texts = format_branch_conditions(tree, sets)
    numbers = number_leaves(tree)
    return [
        {
            "parent": position.get(int(tree.parent[node])),
            "children": [position[child] for child in tree.children(node)],
            "depth": int(tree.depth[node]),
            "condition": _build_condition_record(tree.condition(node), sets) if node else None,
            "text": texts[node],
            "short_text": short_texts[node],
            **_get_node_statistics(tree, node),
            "rows": float(tree.rows[node]),
            "rule": numbers.get(node),
        }
        for node in position
    ]


def _get_node_statistics(tree: TreeArrays, node: int) -> dict[str, Any]:
    if not tree.classes:
        return {"mean": float(tree.means[node]), "deviation": math.sqrt(tree.variances[node])}
    return {"counts": dict(zip(tree.classes, tree.counts[node].tolist(), strict=True))}


def _get_training_statistics(rules: RuleSet, entry: Rule | PredictionEntry) -> dict[str, Any]:
    """Return the statistics of the training rows of `entry`, a rule or a total."""
    sizes = {"support": sum(entry.counts), "rows": entry.rows}
    if isinstance(entry, Rule) and entry.spread:
        return entry.spread._asdict() | sizes
    return {
        "probabilities": dict(zip(rules.classes, entry.probabilities, strict=True)),
        "counts": dict(zip(rules.classes, entry.counts, strict=True)),
    } | sizes


def _build_rule_records(rules: RuleSet, expression: Expression) -> list[dict[str, Any]]:
    """Return the context fields that all forms share, for each displayed rule."""
    sets = register_rule_sets(rules)
    texts = {
        "clauses": format_rule_clauses(rules, inline=True),
        "text": format_rule_lines(rules, inline=True),
        "short_clauses": format_rule_clauses(rules),
        "short_text": format_rule_lines(rules),
        "evidence": expression.evidence,
    }
    return [
        {
            "number": index + 1,
            "conditions": [_build_condition_record(c, sets) for c in rule.conditions],
            **{key: texts[key][index] for key in texts},
            **_get_training_statistics(rules, rule),
        }
        for index, rule in enumerate(create_rule_formatter(rules).visible_rules)
    ]


def _build_list_context(rules: RuleSet, expression: Expression) -> dict[str, Any]:
    records, formatter = _build_rule_records(rules, expression), create_rule_formatter(rules)
    for rule, record in zip(rules.rules, records, strict=True):
        record["prediction"] = expression.prediction.value_type(rule.prediction)
        if rules.classes:
            max_probability = max(rule.probabilities)
            record["probability"] = record["probabilities"].get(rule.prediction, max_probability)
            record["chance"] = formatter.evidence_formatter.format_outcome_probability(rule)
    return {"rules": records, "scorecard": None}


def _build_scorecard_context(
    rules: RuleSet, expression: Expression, total: RuleSum
) -> dict[str, Any]:
    """Return the context without `rules`, so that a list's template fails instead of misleading."""
    records = zip(_build_rule_records(rules, expression), total.points, strict=False)
    clip = expression.find_node(Clip)
    scorecard = {
        "start": total.points[-1],
        "rules": [record | {"points": points} for record, points in records],
        "decimals": total.decimal_places,
        "lower_bound": clip and clip.lower,
        "upper_bound": clip and clip.upper,
    }
    if expression.find_node(Lookup):
        scorecard["totals"] = [
            {"points": entry.key, "prediction": entry.prediction}
            | _get_training_statistics(rules, entry)
            for entry in rules.levels
        ]
    if answers := expression.find_node(IntervalLookup):
        scorecard["answers"] = [
            {"from": start, "prediction": label} for start, label in answers.intervals
        ]
    if curve := expression.find_node(Logistic):
        scorecard |= {
            "positive": curve.positive,
            "intercept": curve.intercept,
            "slope": curve.slope,
        }
    return {"scorecard": scorecard}


def build_template_context(rules: RuleSet) -> dict[str, Any]:
    """Return the strings, numbers, lists and mappings that docs/templates.md documents."""
    expression, sets = rules.expression, register_model_sets(rules)
    key = expression.key
    return {
        "target": rules.target.name,
        "classes": list(rules.classes),
        "numeric": expression.prediction.value_type is float,
        "columns": [
            _Record(
                name=column.name,
                kind=column.kind,
                values=list(column.values),
                has_missing=column.has_missing,
                renames=column.renames,
                sentinels=list(column.sentinel_codes),
                sources=list(column.sources),
                ticks=dict(column.ticks),
                unit=column.unit,
                separator=column.effective_separator if column.is_multivalued else None,
            )
            for column in rules.tested
        ],
        "form": expression.form_name,
        **(
            _build_scorecard_context(rules, expression, key)
            if isinstance(key, RuleSum)
            else _build_list_context(rules, expression)
        ),
        "tree": _build_node_records(rules, sets),
        "sets": [
            _Record(
                name=named_set.name, values=list(named_set.values), lines=named_set.wrap_values()
            )
            for named_set in sets.get_sets()
        ],
        "importance": compute_importance(rules),
        "exclusive": isinstance(key, RuleNumber) and key.is_exclusive,
        "weighted": rules.weighted,
        "remark": "\n".join(create_rule_formatter(rules).format_remarks()),
        "notes": json.loads(json.dumps(dict(rules.notes), default=str)),
    }
