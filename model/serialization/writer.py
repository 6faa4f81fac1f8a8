"""Writes the model file: JSON that contains no code and no training rows. See docs/exports.md."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.errors import RulemillError, format_exact_number
from ..data.column import Column
from ..data.condition import Condition
from ..data.transforms import FittedTransform
from ..rules.base_rule_set import BaseRuleSet
from ..rules.policy import Policy
from ..rules.tree_arrays import TreeArrays
from .redaction import redact_private_values
from .values import to_int_if_integral

FORMAT_VERSION = 3


def dump_model(rules: BaseRuleSet) -> str:
    """Return the model file's text, with one condition, column or node per line for easy diffs."""
    rules = redact_private_values(rules)

    sections = {
        "format_version": encode_json(FORMAT_VERSION),
        "task": encode_json({"name": rules.task.name} | rules.task.model_dump(mode="json")),
        "form": encode_json(rules.form_name),
        "target": encode_json(rules.target.name),
        "classes": encode_json(rules.classes),
        "rules": _format_json_lines(_dump_rule(rules, index) for index in range(len(rules))),
        **{
            key: _format_json_lines(map(encode_json, value))
            if isinstance(value, list)
            else encode_json(value)
            for key, value in rules.form.dump_fields(rules).items()
        },
        "smoothing": encode_json(to_int_if_integral(rules.smoothing)),
        "weighted": encode_json(rules.weighted),
        "target_column": encode_json(_dump_column(rules.target)),
        "columns": _format_json_lines(
            encode_json(_dump_column(column)) for column in rules.columns
        ),
        # An edited model gets no fingerprint, so that its statistics stay marked as stale.
        "fingerprint": encode_json(None if rules.stale else compute_fingerprint(rules)),
    }
    if rules.transforms:
        sections["transforms"] = _format_json_lines(
            encode_json(_dump_transform(transform)) for transform in rules.transforms
        )
    if rules.policy:
        sections["decision"] = encode_json(_dump_policy(rules.policy))
    if rules.tree is not None:
        sections["tree"] = _format_json_lines(map(encode_json, _dump_nodes(rules.tree)))
    notes = (f"{encode_json(key)}: {encode_json(note)}" for key, note in rules.notes.items())
    sections["notes"] = _format_json_lines(notes, "{}")
    return (
        _format_json_lines((f'"{key}": {text}' for key, text in sections.items()), "{}", "") + "\n"
    )


def compute_fingerprint(rules: BaseRuleSet) -> str:
    """Hash the learned content of `rules`, so that later edits can be detected."""
    content = [
        [
            list(map(_dump_condition, rule.conditions)),
            # Fingerprints in existing files were computed from numbers as text.
            format_exact_number(rule.prediction)
            if isinstance(rule.prediction, float)
            else rule.prediction,
            list(map(float, rule.probabilities)),
            list(map(float, rule.counts)),
            float(rule.rows),
            *(float(statistic) + 0.0 for statistic in rule.spread or ()),  # the file has 0 for -0.0
        ]
        for rule in rules.rules
    ]
    nodes = None if rules.tree is None else _dump_nodes(rules.tree)
    extras: list[Any] = [_dump_policy(rules.policy)] if rules.policy else []
    extras += (
        [transform.name, transform.options, transform.state] for transform in rules.transforms
    )
    extras += rules.form.dump_fields(rules).values()
    if rules.task != rules.target.replace(declared_task=None).task:
        extras.append([rules.task.name, rules.task.model_dump(mode="json")])
    content = [content, nodes, *(json.dumps(extra, sort_keys=True) for extra in extras)]
    return hashlib.sha256(encode_json(content).encode()).hexdigest()[:16]


def _dump_column(column: Column) -> dict[str, Any]:
    fields = column.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return {"name": column.name} | fields


def _dump_transform(transform: FittedTransform) -> dict[str, Any]:
    fields = {name: value for name, value in transform if name != "plugin"}
    return fields | {"inputs": list(map(_dump_column, transform.inputs))}


def _dump_policy(policy: Policy) -> dict[str, Any]:
    if policy.metric_target:
        return policy.model_dump(exclude_defaults=True)
    if policy.losses:
        return {
            "losses": {name: to_int_if_integral(loss) for name, loss in policy.losses},
            "defer_as": policy.defer_as,
        }
    rows = (policy.costs or {}).items()
    return {
        "costs": {
            actual: {label: to_int_if_integral(cost) for label, cost in row.items()}
            for actual, row in rows
        }
    }


def _dump_nodes(tree: TreeArrays) -> list[dict[str, Any]]:
    statistics, row_counts = tree.statistics.tolist(), tree.rows.tolist()
    return [
        {"parent": parent}
        | ({"condition": _dump_condition(tree.condition(node))} if node else {})
        | {
            tree.task.statistics_key: list(map(to_int_if_integral, statistics[node])),
            "rows": to_int_if_integral(row_counts[node]),
        }
        for node, parent in enumerate(tree.parent.tolist())
    ]


def _dump_rule(rules: BaseRuleSet, index: int) -> str:
    rule = rules.rules[index]
    statistics = rules.task.dump_rule_statistics(rule, rules.classes)
    if rule.is_user_defined:
        statistics = {"written": True} | statistics
    entries = (
        _dump_condition(condition) | _dump_set_name(rules, condition)
        for condition in rule.conditions
    )
    conditions = _format_json_lines(map(encode_json, entries), "[]", "   ")
    field = rules.form.result_field
    result = encode_json(to_int_if_integral(getattr(rule, field)))
    head = f'"id": {index + 1}, "{field}": {result}, "conditions": {conditions}'
    return "{" + head + ",\n   " + encode_json(statistics)[1:]


def _dump_set_name(rules: BaseRuleSet, condition: Condition) -> dict[str, str]:
    name = rules.set_names.get(frozenset(condition.values)) if rules.set_names else None
    return {"set": name} if name else {}


def _dump_condition(condition: Condition) -> dict[str, Any]:
    fields: dict[str, Any] = {"column": condition.column, "op": condition.op}
    if condition.op in ("in", "not in"):
        fields["values"] = condition.values
    elif condition.value is not None:
        fields["value"] = to_int_if_integral(condition.value)
    return fields | ({"or_missing": True} if condition.or_missing else {})


def _convert_numpy_value(value: Any) -> Any:
    """Convert a numpy scalar or array, common in plugins' notes, for the JSON encoder."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise RulemillError(f"a note holds a {type(value).__name__}, which cannot be written as JSON")


encode_json = json.JSONEncoder(ensure_ascii=False, default=_convert_numpy_value).encode


def _format_json_lines(items: Iterable[str], brackets: str = "[]", indent: str = " ") -> str:
    body = ",\n".join(f"{indent} {item}" for item in items)
    return f"{brackets[0]}\n{body}\n{indent}{brackets[1]}" if body else brackets
