"""Read user-defined rules and resolve them against data, which `load` reads as for learning."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

from ..model import RulemillError, RuleSet, Table
from ..model.audit import audit_rules
from ..model.core.errors import quote_text
from ..model.data.formulas.derived_columns import add_derived_columns
from ..model.data.target import find_affirmative_label
from ..model.evaluation.score_distribution import NOTE_KEY
from ..model.evaluation.unknown_labels import build_unknown_label_notices
from ..model.io.readers import ReaderOptions, log_notice
from ..model.io.readers.servers import DatabaseServer, Source
from ..model.metadata.notice import Notifier
from ..model.serialization.rule_loader import is_model_file, is_rule_text, load_parsed_rules
from ..model.syntax.parser.parsed_rules import ParsedRules
from ..model.syntax.parser.resolver import resolve_rules
from .runner import run


def resolve_against_table(parsed: ParsedRules, table: Table, notify: Notifier) -> RuleSet:
    """Resolve `parsed` against the columns and classes of `table`, without statistics."""
    classes, target = table.classes, table.target
    directive = parsed.prediction_directive
    if parsed.form and not (target.positive or (directive and directive.by_total)):
        target = target.replace(positive=find_affirmative_label(classes))
    template = RuleSet(
        (*table.columns, *table.carried), target, classes, (), transforms=table.transforms
    )
    rules = resolve_rules(parsed, template, note.left_out if (note := table.data_note) else ())
    for notice in build_unknown_label_notices(rules, locations=parsed.unknown_label_locations):
        notify(notice)
    inferred = {column.name: column.sentinel_codes for column in table.columns + table.carried}
    for column in rules.tested:
        if not set(inferred.get(column.name, ())) <= set(column.sentinel_codes):
            source_name = Path(parsed.source).name
            notify(f"{source_name} compares codes in {quote_text(column.name)} as numbers.")
    return rules


def resolve_for_counting(parsed: ParsedRules, table: Table, notify: Notifier) -> RuleSet:
    """Like `resolve_against_table`, but derived columns record their missing values in `table`."""
    rules = resolve_against_table(parsed, table, notify)
    derived = add_derived_columns(table, rules.transforms, rules.columns).carried[
        len(table.carried) :
    ]
    by_name = {column.name: column for column in derived}
    fields = {"has_missing", "missing_only_from_inputs"}
    columns = (
        column.replace(**by_name[column.name].model_dump(include=fields))
        if column.name in by_name
        else column
        for column in rules.columns
    )
    return replace(rules, columns=tuple(columns))


def parse_rule_set(
    text: str | PathLike[str],
    data: Any,
    target: str | None,
    like: RuleSet | None,
    options: Mapping[str, Any],
) -> RuleSet:
    """Implement `RuleSet.parse`."""
    source = text if isinstance(text, str) else Path(text)
    if isinstance(text, str) and not is_rule_text(text) and isfile(text):
        raise RulemillError(f"{quote_text(text)} is a file name, not rule text. Pass it as a Path.")
    if not isinstance(like, RuleSet | None):
        raise RulemillError("`like` takes a RuleSet: see RuleSet.load")
    if like is None:
        return _resolve_by_loading(source, data, target, options)
    if options.keys() - {"count", "weight"}:
        raise RulemillError(
            "`like` determines how the data is read, so give only `count` and `weight`"
        )
    return _resolve_like_model(load_parsed_rules(source), like, data, target, options).recount(
        data, **options
    )


def open_rules(
    path: Path,
    data: Source,
    target: str | None,
    like: RuleSet | None,
    reading: ReaderOptions,
    options: Mapping[str, Any],
    plugins: Iterable[Path],
) -> RuleSet:
    """Load a model file unchanged, or a file of rule text as a model without valid statistics."""
    if is_model_file(path):
        return RuleSet.load(path, plugins)
    if like is not None:
        roles = {role: options.get(role) for role in ("count", "weight")}
        return _resolve_like_model(
            load_parsed_rules(path), like, data, target, roles | {"reading": reading}
        )
    load_options = {**reading.model_dump(exclude_unset=True), **options}
    return replace(_resolve_by_loading(path, data, target, load_options), stale=str(path))


def _resolve_like_model(
    parsed: ParsedRules, like: RuleSet, data: Any, target: str | None, options: Mapping[str, Any]
) -> RuleSet:
    if target not in (None, like.target.name):
        raise RulemillError(
            f"the target of `like` is {quote_text(like.target.name)}, not {quote_text(target)}"
        )
    parsed.require_else()
    # A column that only a formula reads may be defined only in that formula's inputs.
    inputs = {
        column.name: column
        for fitted in like.transforms
        if fitted.formula
        for column in fitted.inputs
    }
    used_names = {column.name for column in like.tested}
    columns = {c.name: c if c.name in used_names else inputs.get(c.name, c) for c in like.columns}
    like = replace(like, columns=tuple((inputs | columns).values()))
    notes = {key: like.notes[key] for key in ("data", "recounted") if key in like.notes}
    rules = resolve_rules(parsed, replace(like, notes=notes))
    for notice in build_unknown_label_notices(rules, locations=parsed.unknown_label_locations):
        log_notice(notice)
    if parsed.lacks_answers and rules.outcomes:
        recounted = audit_rules(
            replace(rules, stale=None).apply_policy(None), data, **options
        ).recount_rules()
        return replace(recounted.apply_policy(rules.policy), stale=parsed.source)
    return rules


def _resolve_by_loading(
    text_or_path: str | Path, data: Any, target: str | None, options: Mapping[str, Any]
) -> RuleSet:
    parsed = load_parsed_rules(text_or_path)
    if target is None:
        raise RulemillError(
            f"{parsed.source}: rules as text do not name their target. Give it with --target "
            "(`target=`), or give a model with the same columns with --like (`like=`)."
        )
    is_file = isinstance(data, str | PathLike | DatabaseServer)
    load = {"stage": "load", "target": target, "positive": parsed.find_one_vs_rest_class()}
    load |= {key: value for key, value in options.items() if value is not None}
    # Read only the columns that the rules use, so that no other column can cause an error.
    columns = {target: parsed.target_kind} if parsed.target_kind else {}
    load["columns"] = {"*": "ignore", **columns, **(options.get("columns") or {})}
    source = (
        {"text": text_or_path} if isinstance(text_or_path, str) else {"path": str(text_or_path)}
    )
    steps = [load | ({"path": str(data)} if is_file else {}), {"stage": "read-rules", **source}]
    rules = run({"steps": steps}, data=None if is_file else data, keep=False)["read-rules"]
    note = rules.notes["data"]
    recount_note = {key: note[key] for key in note if key in _RECOUNT_NOTE_KEYS}
    scores = {key: note for key, note in rules.notes.items() if key == NOTE_KEY}
    return replace(rules, notes={"recounted": recount_note} | scores)


_RECOUNT_NOTE_KEYS = ("name", "rows", "count", "weight", "weight_effect", "group")


def align_class_labels(rules: RuleSet, path: Path, other: RuleSet) -> RuleSet:
    """If `rules` came from the text at `path`, resolve it again with the classes of `other`."""
    if not rules.from_text or rules.task != other.task or rules.classes == other.classes:
        return rules
    parsed = load_parsed_rules(path)
    if parsed.lacks_answers:
        return rules
    return resolve_rules(parsed, replace(rules, target=other.target, classes=other.classes))
