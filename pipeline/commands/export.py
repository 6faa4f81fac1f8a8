"""`rulemill export`: the `export` stage, applied to a saved model."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...model import RulemillError, RuleSet
from ...model.core.options import validate_options
from ...model.evaluation.unknown_labels import warn_of_unknown_labels
from ...model.io.atomic import write_file
from ..binding import create_registry
from ..recipe.document import parse_settings
from ..registry import STAGES


def export_file(
    model: Path,
    options: dict[str, Any],
    settings: Iterable[str],
    output: Path | None,
    plugins: Sequence[Path] = (),
) -> None:
    registry = create_registry(plugins)
    options = options | {key: value for key, value, _ in parse_settings(settings)}
    if "to" in options:
        raise RulemillError("`to` is for recipes; name the file with -o")
    options["to"] = str(output) if output else None  # its extension may name the format
    stage = validate_options(registry.find_plugin(STAGES, "export"), options, registry)
    rules = RuleSet.load(model, plugins)
    warn_of_unknown_labels(rules)
    text = stage.render(rules, Path())
    if output is None:
        sys.stdout.write(text)
    else:
        write_file(output, text, [model, *plugins, *stage.reads()])
