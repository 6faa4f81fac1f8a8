"""Reads and validates a model file, which a user may have edited. Errors give their location."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from ..core import limits
from ..core.errors import RulemillError, format_choices_hint, quote_text
from ..core.names import SET_NAME
from ..core.options import describe_option_error, describe_validation_error
from ..data.column import Column, prepare_used_column
from ..data.condition import Condition, collect_named_labels
from ..data.parsing.scalars import to_text
from ..data.task import TASKS, BaseTask
from ..data.transforms import find_dependencies
from ..rules.base_rule_set import R, Rule
from ..rules.form import FORM_PLUGINS, Form
from ..tree import Tree
from .migration import migrate_file
from .schema import ConditionEntry, ModelFile, RuleEntry
from .values import is_number
from .writer import FORMAT_VERSION, compute_fingerprint, encode_json

_ITEM_NOUNS = {
    "rules": "rule",
    "conditions": "condition",
    "columns": "column",
    "classes": "class",
    "values": "value",
    "answers": "answer",
    "totals": "total",
    "tree": "node",
    "nodes": "node",
    "steps": "step",
    "transforms": "transform",
}


TaskFinder = Callable[[str], type[BaseTask] | None]


def load_model(
    path: str | PathLike[str], model_class: type[R], find_task: TaskFinder = lambda name: None
) -> R:
    """Read a model file. `find_task` looks up a task that is not installed."""
    try:
        limits.MODEL_BYTES.check_size(Path(path).stat().st_size, str(path))
        document = json.loads(Path(path).read_bytes(), object_pairs_hook=_reject_duplicate_keys)
    except OSError as error:
        raise RulemillError(f"{path}: cannot read it: {error.strerror}") from None
    except json.JSONDecodeError as error:
        reason = (
            f"this model file is truncated or is not valid JSON: {error.msg} at character "
            f"{error.colno}"
        )
        if re.search(r"(?im)^[\s\d.]*(if|else)\s", error.doc[:5000]):
            reason = (
                "these are rules as text. To make a model of them: "
                f"rulemill audit {shlex.quote(str(path))} DATA --target COLUMN --recount model.json"
            )
        raise RulemillError(f"{path}:{error.lineno}: {reason}") from None
    except RulemillError:
        raise
    except (ValueError, RecursionError) as error:
        raise RulemillError(f"{path}: this is not a model file: {error}") from None
    try:
        return _read_model(document, str(path), model_class, find_task)
    except RulemillError as error:
        raise RulemillError(f"{path}: {error}") from None


def _read_model(document: Any, file_name: str, model_class: type[R], find_task: TaskFinder) -> R:
    """Validate the parsed JSON `document`, and build a `model_class` from it.

    If the fingerprint does not match, the model is marked stale and loses its tree and evaluation.
    """
    if not isinstance(document, dict) or "format_version" not in document:
        raise RulemillError("this is not a model file: it has no format_version")
    if type(document["format_version"]) is not int:
        raise RulemillError("its format_version must be an integer")
    if not 1 <= document["format_version"] <= FORMAT_VERSION:
        raise RulemillError(
            f"its format_version is {document['format_version']}, and this rulemill reads "
            f"1 to {FORMAT_VERSION}. A newer model file needs a newer rulemill."
        )
    # notes may hold a non-Unicode file name
    for key in sorted(document.keys() - {"notes"}):
        if surrogate := re.search("[\ud800-\udfff]", encode_json(document[key])):
            raise RulemillError(
                f"{key}: {quote_text(surrogate[0])} is an unpaired Unicode surrogate"
            )
    try:
        stored_file = ModelFile.model_validate(document)
    except ValidationError as error:
        path, message = describe_validation_error(error)
        raise RulemillError(f"{_format_location(path)}: {message}" if path else message) from None
    file = migrate_file(stored_file)
    columns = {column.name: column for column in file.columns}
    if len(set(file.classes)) < len(file.classes) or len(columns) < len(file.columns):
        raise RulemillError("a class or a column is listed twice")
    for number, column in enumerate(file.columns, 1):
        if column.numeric and column.spellings:
            raise RulemillError(
                f"column {number}, spellings: a numeric column cannot have spellings; use `map`"
            )
    if not (form_class := FORM_PLUGINS.load_installed_plugin(file.form)):
        hint = format_choices_hint(file.form, FORM_PLUGINS.list_installed_names())
        raise RulemillError(f"form: {quote_text(file.form)} is not a choice here. {hint}")
    target = _read_target(file, find_task)
    target.task.check_model_file(file, form_class)
    if len(set(file.outcomes)) < len(file.outcomes):
        raise RulemillError("decision, defer_as: it is the name of a class")
    form, rules = form_class.read_file(file, target), []
    for number, rule in enumerate(file.rules, 1):
        try:
            rules.append(_read_rule(rule, file, form, target.task, columns))
        except RulemillError as error:
            raise RulemillError(f"rule {number}: {error}") from None
    if rules[-1].conditions:
        raise RulemillError(
            "the last rule must have no conditions, so that every row matches a rule"
        )
    labels_by_column = collect_named_labels(
        condition for rule in rules for condition in rule.conditions
    )
    model_columns = tuple(
        prepare_used_column(column, labels_by_column[column.name])
        if column.name in labels_by_column
        else column
        for column in file.columns
    )
    for index in find_dependencies(
        file.transforms, (column for column in model_columns if column.name in labels_by_column)
    )[0]:
        for column in file.transforms[index].inputs:
            prepare_used_column(column, set())
    model = model_class(
        model_columns, target, file.classes, tuple(rules), file.smoothing, file.weighted,
        _read_tree(file, target), document.get("notes") or {}, file.decision,
        transforms=file.transforms, falling=form_class.is_falling,
        form=form, set_names=_read_set_names(file),
    )  # fmt: skip
    model.form.check_size(model, "rules")
    if file.fingerprint == compute_fingerprint(replace(model, transforms=stored_file.transforms)):
        return model
    notes = {key: note for key, note in model.notes.items() if key != "evaluation"}
    return replace(model, tree=None, notes=notes, stale=file_name)


def _read_set_names(file: ModelFile) -> dict[frozenset[str], str]:
    names = {}
    for number, rule in enumerate(file.rules, 1):
        for condition in rule.conditions:
            if condition.set_name is None:
                continue
            if not (condition.values and re.fullmatch(SET_NAME, condition.set_name, re.IGNORECASE)):
                raise RulemillError(f"rule {number}: `set` must be a one-word name for `values`")
            names[frozenset(condition.values)] = condition.set_name
    return names


def _format_location(path: tuple[Any, ...]) -> str:
    """Format a validation error's `path` as in `rule 2, condition 1, op`. Numbers are 1-based."""
    segments: list[str] = []
    for key in path:
        if isinstance(key, int) and segments:
            segments[-1] = f"{_ITEM_NOUNS.get(segments[-1], segments[-1])} {key + 1}"
        elif key != "int":  # pydantic's tag for a member of a union
            segments.append(str(key))
    return ", ".join(segments)


def _read_target(file: ModelFile, find_task: TaskFinder) -> Column:
    """Return the target column with the file's task."""
    target = file.target_column.replace(name=file.target)
    if file.task is None or file.task.name == target.task.name:
        return target
    name = file.task.name
    if not (task_class := TASKS.load_installed_plugin(name) or find_task(name)):
        raise RulemillError(
            f"its rules need the task {quote_text(name)}, and a model file holds no code. Install "
            "the plugin, or name its file: --plugin FILE, or RuleSet.load(path, plugins=[FILE])."
        )
    try:
        return target.declare_task(task_class.model_validate(file.task.model_extra))
    except ValidationError as error:
        raise RulemillError(f"task: {describe_option_error(error)[1]}") from None


def _read_rule(
    entry: RuleEntry, file: ModelFile, form: Form, task: BaseTask, columns: dict[str, Column]
) -> Rule:
    [forbidden_field] = {"prediction", "points"} - {form.result_field}
    if getattr(entry, form.result_field) is None or getattr(entry, forbidden_field) is not None:
        raise RulemillError(
            f"in the form {file.form}, a rule has `{form.result_field}` and no `{forbidden_field}`"
        )
    return Rule(
        tuple(_read_condition(condition, columns) for condition in entry.conditions),
        **form.read_result(entry, task, file.outcomes),
        **task.read_rule_statistics(entry, file.classes),
        rows=entry.support if entry.rows is None else entry.rows,
        is_user_defined=entry.written,
    )


def _read_condition(entry: ConditionEntry, columns: dict[str, Column]) -> Condition:
    name, op, value = entry.column, entry.op, entry.value
    if name not in columns:
        raise RulemillError(
            f"there is no column {quote_text(name)}. {format_choices_hint(name, columns)}"
        )
    column = columns[name]
    ops = column.kind_handler.ops
    description = f"{quote_text(op)} on {quote_text(name)}"
    if op in ("missing", "present"):
        if value is not None or entry.values or entry.or_missing:
            raise RulemillError(f"{description} takes no `value`, `values` or `or_missing`")
        return Condition(name, op)
    if op not in ops:
        raise RulemillError(
            f"{description} is invalid: the column's kind is {column.kind}, so use "
            f"{' or '.join(ops)}"
        )
    if op in ("in", "not in"):
        is_valid, expected = entry.values and value is None, "`values`, a list of labels"
    elif op in ("has", "lacks"):
        is_valid, expected = isinstance(value, str) and not entry.values, "a tag as its `value`"
    else:
        is_valid = is_number(value) and not entry.values
        expected = "a finite number as its `value`"
    if not is_valid:
        raise RulemillError(f"{description} takes only {expected}")
    for label in entry.values or ([value] if isinstance(value, str) else []):
        if not label or label != to_text(label):
            raise RulemillError(
                f"{description} names {quote_text(label)}, which is empty or not a normalized label"
            )
    value = float(entry.value) if column.numeric else value
    return Condition(name, op, value, entry.values, entry.or_missing).mark_sentinel(
        column.sentinel_codes
    )


def _read_tree(file: ModelFile, target: Column) -> Tree | None:
    """Return the stored tree, or None if it is absent or malformed.

    The caller keeps it only if the fingerprint matches.
    """
    statistics = [getattr(node, target.task.statistics_key) for node in file.tree or ()]
    lengths = set(map(len, statistics))
    if not file.tree or lengths != {target.task.count_statistics(file.classes) or max(lengths)}:
        return None
    entries = [node.condition for node in file.tree[1:]]
    sentinel_codes = {column.name: column.sentinel_codes for column in file.columns}
    conditions = [
        Condition(**dict(entry)).mark_sentinel(sentinel_codes.get(entry.column, ()))
        for entry in entries
        if entry is not None
    ]
    if len(conditions) < len(entries):
        return None
    return Tree(
        file.columns, target, file.classes,
        parent=np.array([node.parent for node in file.tree]),
        statistics=np.array(statistics),
        rows=np.array([node.rows for node in file.tree]),
        branch_ids=np.arange(len(file.tree)) - 1,
        decode_branch=conditions.__getitem__,
        weighted=file.weighted,
    )  # fmt: skip


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"duplicate key {quote_text(max(keys, key=keys.count))} in a JSON object")
    return mapping
