"""Implement `rulemill audit`: evaluate a saved model or rule text on new data."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..model import RulemillError, RuleSet
from ..model.audit import Audit, audit_rules
from ..model.core.errors import format_names, quote_text
from ..model.io.atomic import AtomicOutputs
from ..model.io.readers import hash_file
from ..model.io.readers.servers import Source, parse_source
from ..model.serialization.rule_loader import is_model_file
from .arguments import FlagParser
from .commands.predict.command import parse_predict_options
from .registry import FORMATS, Registry
from .stage import log
from .user_rules import align_class_labels, open_rules


def audit_file(
    model: Path,
    source: str | Path,
    page: Path | None = None,
    recount: Path | None = None,
    count: str | None = None,
    weight: str | None = None,
    settings: Iterable[str] = (),
    plugins: Sequence[Path] = (),
    *,
    target: str | None = None,
    like: Path | None = None,
    against: Path | None = None,
    columns: Iterable[str] = (),
    positive: str | None = None,
) -> None:
    """Audit `model` on `source`, print the result, and write `page` and `recount` if provided.

    `model` and `against` are model files or rule text. `target`, `like`, `columns` and `positive`
    specify how to read the data for rule text.
    """
    data = parse_source(source)
    other_inputs = [path for path in (like, against) if path]
    if page:
        AtomicOutputs([model, data, *other_inputs]).check_destination(page)
    # A recount may replace a model file, as it preserves every edit, but never rule text.
    if recount:
        AtomicOutputs(
            [data, *other_inputs] if is_model_file(model) else [model, data]
        ).check_destination(recount)
    read_options = parse_predict_options(settings)
    load_options: dict[str, Any] = {"count": count, "weight": weight, "positive": positive}
    load_options["columns"] = FlagParser().parse_columns(columns)
    if (positive or load_options["columns"]) and (
        like or all(map(is_model_file, filter(None, (model, against))))
    ):
        raise RulemillError(
            "--positive and --column are for rules as text, and cannot be combined with --like"
        )
    template = RuleSet.load(like, plugins) if like else None
    if target is None and not like and against and is_model_file(against):
        target = RuleSet.load(against, plugins).target.name
    rules = open_rules(model, data, target, template, read_options, load_options, plugins)
    if target not in (None, rules.target.name):
        raise RulemillError(
            f"{model} predicts {quote_text(rules.target.name)}, not {quote_text(target)}"
        )
    baseline = None
    if against:
        load_options["positive"] = positive or (rules.positive if rules.target.rest else None)
        if rules.target.numeric:
            load_options["columns"] |= {
                rules.target.name: {"kind": "number", "cuts": rules.target.cuts}
            }
        baseline_rules = open_rules(
            against, data, rules.target.name, template, read_options, load_options, plugins
        )
        baseline = against.name, align_class_labels(baseline_rules, against, rules)
        for rule_set, path in ((rules, model), (baseline_rules, against)):
            _warn_if_training_data(rule_set, path, data)
    result = audit_rules(rules, data, count, weight, read_options, baseline)
    result.is_recounting = recount is not None
    if recount and recount.exists() and recount.samefile(model):
        _check_class_coverage(result, model, data)
    with AtomicOutputs() as outputs:
        if recount:
            outputs.write_content(recount, result.recount_rules().to_json())
        if page:
            outputs.write_content(page, audit_page(result))
    print(result)
    if outputs.written_paths:
        log.info("Wrote %s", ", ".join(map(str, outputs.written_paths)))


def _warn_if_training_data(rules: RuleSet, path: Path, data: Source) -> None:
    """Warn if `rules` were learned from `data`, which biases a comparison in their favour."""
    note = rules.typed_notes.data
    if note and note.sha256 and not rules.from_text and hash_file(data) == note.sha256:
        log.warning("%s was learned from this very file, so its figures are flattering.", path)


def _check_class_coverage(report: Audit, model: Path, data: Source) -> None:
    """Raise an error if `data` lacks at least half of the model's classes.

    Such data is probably the wrong file, or only a subset of it.
    """
    absent_classes = report.absent_classes
    if absent_classes and 2 * len(absent_classes) >= len(report.rules.classes):
        raise RulemillError(
            f"{data} has no row of {format_names(absent_classes)}, and the classes of {model} are "
            f"{format_names(report.rules.classes)}. A recount would overwrite the model's "
            "statistics. If this is the right data, give --recount another file to write."
        )


def audit_page(found: Audit) -> str:
    """Render an audit as one HTML page."""
    return Registry().find_plugin(FORMATS, "html")().render_audit(found)
