"""The default recipe and its options, which `rulemill learn` and the estimators share."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from ...model import RulemillError, RuleSet
from ...model.core.errors import format_choices_hint, quote_text
from ...model.core.options import Options
from ...model.rules.policy import TARGET_METRICS
from ...model.serialization.rule_loader import is_rule_text, load_parsed_rules
from ...model.syntax.parser.parsed_rules import ParsedRules

# The tree only initializes `condense`, which does not benefit from longer paths.
_MAX_DEPTH = 12
# `points` takes only pairs of conditions from the tree, and finds most pairs in its own search.
_POINTS_MAX_DEPTH = 3

_TREE_STEPS = {
    "lcm-expand": {},
    "split-criterion": {},
    "prune-by-error": {},
    "leaf-probability": {},
}
_SIGNIFICANCE_OPTIONS = {
    "split-criterion": {"test_splits": True},
    "prune-by-error": {"keep_significant": True},
}
_SEED_TREE_STEPS = _TREE_STEPS | {"split-criterion": {"max_depth": _MAX_DEPTH}}
_AUTO_FORM_STEPS = _SEED_TREE_STEPS | {"condense": {"falling": "auto"}}
# The tree is not a candidate: `condense` keeps its rules if no short list is nearly as good.
_CANDIDATE_STEPS = {
    "list": {"stage": "condense"},
    "falling": {"stage": "condense", "from": "leaf-probability", "falling": "needed"},
    "points": {"from": "leaf-probability"},
}
_COMPARE_OPTIONS = {
    "from": list(_CANDIDATE_STEPS),
    "choose": "shortest",
    # The forms share folds, so their difference has a smaller standard error than each score.
    "within": 0.25,
    # The Brier score rewards the finer probabilities of points, which change few predictions.
    "favour": "list",
    "skip_unsuited": True,
    "brief": True,
}
DEFAULT_REGRESSION_FORM = "points"
"""The default form for a numeric target."""
SEARCH_STAGES = ("condense", "points")
"""The stages that take the options for model size and search effort."""

FORMS: dict[str, dict[str, dict[str, Any]]] = {
    "list": _SEED_TREE_STEPS | {"condense": {}},
    "falling": _SEED_TREE_STEPS | {"condense": {"falling": True}},
    "points": _TREE_STEPS | {"split-criterion": {"max_depth": _POINTS_MAX_DEPTH}, "points": {}},
    "tree": _TREE_STEPS | _SIGNIFICANCE_OPTIONS,
    "best": _SEED_TREE_STEPS | _CANDIDATE_STEPS | {"compare": _COMPARE_OPTIONS},
}
"""For each form of rules, the steps that follow `load`, by id, with their options.

A step that names no stage has its stage's name as its id.
"""


LOAD_OPTIONS = (
    "path", "target", "count", "weight", "group", "positive", "table", "query", "columns",
)  # fmt: skip
SEARCH_OPTIONS = ("max_rules", "max_conditions", "min_support", "simplicity", "effort", "seed")
_EXPORT_STEPS = [
    {"stage": "export", "id": "model", "format": "json", "to": "model.json"},
    {"stage": "export", "id": "rules", "format": "rules", "to": "rules.txt"},
    {"stage": "export", "id": "report", "format": "html", "to": "report.html"},
    {"stage": "export", "id": "print", "format": "rules"},
]


class LearningOptions(Options):
    """The options of the default recipe, named like the flags and the estimators' parameters.

    None leaves a stage's default. A value typed `Any` is validated by the stage that receives it.
    """

    # For `load`
    path: Any = None
    target: Any
    count: Any = None
    weight: Any = None
    group: Any = None
    positive: Any = None
    table: Any = None
    query: Any = None
    columns: dict[Any, Any] | None = None
    # For the learning steps
    derive: dict[Any, Any] | None = None
    """The formula of each derived column, by name."""
    form: Any = None
    start_from: Any = None
    """Rules that stay first: a `RuleSet`, their text, or a path."""
    criterion: Any = None
    max_rules: Any = None
    max_conditions: Any = None
    min_support: Any = None
    simplicity: Any = None
    effort: Any = None
    seed: Any = None
    # For `decide`
    costs: dict[Any, Any] | None = None
    budget: Any = None
    recall: Any = None
    precision: Any = None
    # For `evaluate`
    against: Path | None = None
    by_time: Any = None

    @cached_property
    def initial_rules(self) -> ParsedRules | None:
        return None if self.start_from is None else load_parsed_rules(self._get_rules_source())

    def resolve_form(self) -> str | None:
        """Return `form` if it is set; otherwise "points" to continue additive rules, else None."""
        if self.initial_rules is None:
            return self.form
        return self.form or self.initial_rules.form

    def build_steps(self) -> list[dict[str, Any]]:
        """Build the steps from `load` to the final rules."""
        read_rules_options = None
        if self.start_from is not None:
            source = self._get_rules_source()
            read_rules_options = {"text" if isinstance(source, str) else "path": str(source)}
        load_step, *later_steps = build_learning_steps(
            self.select_options(*LOAD_OPTIONS),
            self.select_options("criterion"),
            self.select_options(*SEARCH_OPTIONS),
            self.costs,
            self.resolve_form(),
            self.select_options(*TARGET_METRICS),
            read_rules_options,
        )
        derive_steps = [{"stage": "derive", "columns": self.derive}] if self.derive else []
        return [load_step, *derive_steps, *later_steps]

    def build_reporting_steps(self) -> list[dict[str, Any]]:
        """Build the steps that evaluate and export the rules."""
        options = self.select_options("against", "by_time")
        evaluate_options = {name: str(value) for name, value in options.items() if value}
        return [{"stage": "evaluate"} | evaluate_options, *_EXPORT_STEPS]

    def select_options(self, *names: str) -> dict[str, Any]:
        """Return the options among `names` that are not None."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def _get_rules_source(self) -> str | Path:
        """Return `start_from` as rule text or as a `Path`."""
        if not isinstance(self.start_from, str | PathLike | RuleSet):
            raise RulemillError("`start_from` takes a RuleSet, the text of rules or a file's path")
        if isinstance(self.start_from, RuleSet) or is_rule_text(self.start_from):
            return f"{self.start_from}\n"
        return Path(self.start_from)


def build_learning_steps(
    load_options: dict[str, Any],
    tree_options: dict[str, Any],
    search_options: dict[str, Any],
    costs: Any = None,
    form: str | None = None,
    target: dict[str, Any] | None = None,
    read_rules_options: dict[str, str] | None = None,
) -> list[dict[str, Any]]:
    """Build the steps that learn rules of `form` from a table. An option of None is omitted.

    If `form` is None, the result is a list, which is falling if the table has a positive class.
    `search_options` sets model size and search effort, and `target` may hold a budget, a recall or
    a precision. `read_rules_options` names fixed rules to start from.
    """
    if form is not None and (not isinstance(form, str) or form not in FORMS):
        raise RulemillError(
            f"unknown form {quote_text(form)}. {format_choices_hint(str(form), FORMS)}"
        )
    steps = {"load": load_options} | (_AUTO_FORM_STEPS if form is None else FORMS[form])
    steps["split-criterion"] = steps["split-criterion"] | tree_options
    search_ids = [name for name, step in steps.items() if step.get("stage", name) in SEARCH_STAGES]
    steps |= {name: steps[name] | search_options for name in search_ids}
    if read_rules_options:
        steps = _replace_tree_with_rules(read_rules_options, steps, search_ids)
    unused = [key for key, value in search_options.items() if value is not None and key != "seed"]
    if unused and not search_ids:
        raise RulemillError(
            f"`{unused[0]}` is an option of the rule search, so the form {quote_text(form)} does "
            "not support it. For a smaller tree, set `max_depth` or `min_leaf` of split-criterion."
        )
    decide_options = {"costs": costs or None} | (target or {})
    if any(value is not None for value in decide_options.values()):
        steps["decide"] = decide_options
    return [
        {"id" if "stage" in step else "stage": name}
        | {key: value for key, value in step.items() if value is not None}
        for name, step in steps.items()
    ]


def _replace_tree_with_rules(
    read_rules_options: dict[str, str],
    original_steps: dict[str, dict[str, Any]],
    search_ids: list[str],
) -> dict[str, dict[str, Any]]:
    """Return `original_steps` with a `read-rules` step instead of the tree's steps."""
    if not search_ids:
        raise RulemillError(
            'a tree cannot start from existing rules. Choose a form other than "tree".'
        )
    warm_start_options = {
        "keep_rules": True,
        "criterion": original_steps["split-criterion"].get("criterion"),
    }
    steps = {"load": original_steps["load"], "read-rules": read_rules_options}
    for name, step in original_steps.items():
        if name in search_ids:
            steps[name] = (
                step | warm_start_options | ({"from": "read-rules"} if "from" in step else {})
            )
        elif name not in _TREE_STEPS:
            steps[name] = step
    return steps
