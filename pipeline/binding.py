"""Find a loaded model's task and transforms among the installed or provided plugins."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..model import RulemillError, RuleSet
from ..model.core.errors import quote_text
from ..model.core.options import validate_options
from ..model.data.task import TASKS, BaseTask
from ..model.data.transforms import FittedTransform
from .registry import STAGES, Registry
from .transform import Transform


def bind_plugins(rules: RuleSet, model_path: str, plugins: Iterable[Any]) -> RuleSet:
    """Return `rules` with their transforms bound. `plugins` are files or `Transform` classes."""
    registry = create_registry(plugins)
    stage_names = registry.list_names(STAGES)

    def bind_transform(fitted: FittedTransform) -> FittedTransform:
        prefix = f"{model_path}: its rules need the transform {quote_text(fitted.name)}"
        if fitted.name not in stage_names:
            raise RulemillError(
                f"{prefix}, and a model file holds no code. Install the plugin, or name its file: "
                "--plugin FILE, or RuleSet.load(path, plugins=[FILE])."
            )
        plugin_class = registry.find_plugin(STAGES, fitted.name)
        if not issubclass(plugin_class, Transform):
            raise RulemillError(f"{prefix}, but the stage of that name is not a Transform")
        prefix += ", whose options are invalid for the plugin: "
        plugin = validate_options(plugin_class, fitted.options, registry, prefix)
        return fitted.model_copy(update={"plugin": plugin})

    needed = rules.needed_plugins
    transforms = tuple(
        bind_transform(fitted) if fitted in needed else fitted for fitted in rules.transforms
    )
    tree = None if rules.tree is None else replace(rules.tree, transforms=transforms)
    return replace(rules, transforms=transforms, tree=tree)


def find_task(name: str, plugins: Iterable[Any]) -> type[BaseTask] | None:
    """Return the task `name` from `plugins`, which are files or classes."""
    return create_registry(plugins).local.get((TASKS, name))


def create_registry(plugins: Iterable[Any]) -> Registry:
    """Return a registry that also has `plugins`, which are files or classes."""
    registry = Registry()
    for plugin in plugins:
        if isinstance(plugin, type):
            family = TASKS if issubclass(plugin, BaseTask) else STAGES
            registry.local[family, getattr(plugin, "name", "")] = plugin
        else:
            registry.add_file(Path(plugin))
    return registry
