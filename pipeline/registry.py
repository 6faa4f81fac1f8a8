"""Find stages, criteria and formats by name, and import them on demand."""

import copyreg
import hashlib
import inspect
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from ..model import RulemillError, RuleSet, Table, Tree
from ..model.core.entry_points import PluginFamily
from ..model.core.errors import (
    PLUGIN_MODULE_PREFIX,
    describe_exception,
    format_choices_hint,
    locate_definition,
    quote_text,
)
from ..model.core.options import make_option_error
from ..model.data.task import TASKS, BaseTask
from ..model.metadata.metric import METRICS, BaseMetric
from ..plugins import Criterion
from .format import Format
from .stage import Stage

STAGES = PluginFamily("stage", "rulemill.stages", Stage)
CRITERIA = PluginFamily("criterion", "rulemill.criteria", Criterion)
FORMATS = PluginFamily("format", "rulemill.formats", Format)
FAMILIES = (STAGES, CRITERIA, TASKS, METRICS, FORMATS)


@dataclass
class Registry:
    """The installed plugins, and those from one recipe's `plugins` files."""

    local: dict[tuple[PluginFamily, str], type] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    """The paths of the plugin files, as they appear in tracebacks."""

    def list_names(self, family: PluginFamily) -> list[str]:
        installed = set(family.list_installed_names())
        return sorted(
            installed | {name for plugin_family, name in self.local if plugin_family == family}
        )

    def find_plugin(self, family: PluginFamily, name: str) -> Any:
        if (family, name) in self.local:
            return self.local[family, name]
        if not (plugin := family.load_installed_plugin(name)):
            hint = format_choices_hint(name, self.list_names(family))
            raise RulemillError(f"unknown {family.noun} {quote_text(name)}. {hint}")
        _check_contract(family, plugin)
        return plugin

    def add_file(self, path: Path) -> None:
        """Run a Python file, and register each named plugin class that it defines."""
        module = _run_file(path)
        self.files.append(str(module.__file__))
        for member in list(vars(module).values()):
            if inspect.isclass(member) and member.__module__ == module.__name__:
                for family in FAMILIES:
                    if issubclass(member, family.base) and "name" in vars(member):
                        self.add_plugin(family, member)
                        copyreg.pickle(member, partial(_reduce_plugin, path.resolve()))

    def add_plugin(self, family: PluginFamily, plugin: Any) -> None:
        _check_contract(family, plugin)
        name = plugin.name
        if name in self.list_names(family) and self.find_plugin(family, name) is not plugin:
            other = self.local.get((family, name))
            owner = f"the class at {locate_definition(other)}" if other else "an installed one"
            raise RulemillError(
                f"{locate_definition(plugin)}: the {family.noun} name {quote_text(name)} "
                f"is taken by {owner}"
            )
        self.local[family, name] = plugin


def _check_contract(family: PluginFamily, plugin: Any) -> None:
    required = ["name", *{STAGES: ["takes", "gives"], METRICS: ["tasks"]}.get(family, [])]
    missing = [
        *(n for n in required if not hasattr(plugin, n)),
        *sorted(plugin.__abstractmethods__),
    ]
    if missing:
        missing_text = " and ".join(f"`{name}`" for name in missing)
        raise RulemillError(
            f"{locate_definition(plugin)}: the {family.noun} {plugin.__name__} needs {missing_text}"
        )
    if family is STAGES:
        for value_type in [plugin.gives] if plugin.takes is None else [plugin.takes, plugin.gives]:
            if not (inspect.isclass(value_type) and issubclass(value_type, Table | Tree | RuleSet)):
                raise RulemillError(
                    f"{locate_definition(plugin)}: the stage {plugin.__name__} must take and give "
                    f"the class Table, Tree or RuleSet, not {value_type!r}"
                )


def _run_file(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise RulemillError(f"cannot read {path}: {error.strerror}") from None
    # The name is unique to the path and content, so it shadows no module and is never stale.
    name = PLUGIN_MODULE_PREFIX + hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:12]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, str(path), "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            location, summary = describe_exception(error, str(path))
            raise RulemillError(f"{location or path}: cannot import it: {summary}") from error
    return sys.modules[name]


def _reduce_plugin(path: Path, plugin: Any) -> tuple[Any, ...]:
    """Pickle `plugin` by its file's `path`, since another process cannot import its module."""
    return _create_empty_plugin, (path, type(plugin).__name__), plugin.__getstate__()


def _create_empty_plugin(path: Path, name: str) -> Any:
    Registry().add_file(path)
    plugin_class: Any = getattr(_run_file(path), name)
    return plugin_class.__new__(plugin_class)


def _parse_plugin(family: PluginFamily, value: Any, info: ValidationInfo) -> Any:
    """Return the plugin of `family` for a name, a class, or a mapping with `name` and options."""
    if inspect.isclass(value) and issubclass(value, family.base):
        _check_contract(family, value)
        value = value()
    if isinstance(value, family.base):
        return value
    options = dict(value) if isinstance(value, dict) else {"name": value}
    name = options.pop("name", None)
    if not isinstance(name, str):
        raise make_option_error(
            f"give the {family.noun}'s name, or a mapping with `name` and options"
        )
    try:
        plugin = (info.context or Registry()).find_plugin(family, name)
    except RulemillError as error:
        path = ["name"] if isinstance(value, dict) else []
        raise make_option_error(str(error), *path, standalone=True) from None
    return plugin.model_validate(options, context=info.context)


CriterionOption = Annotated[
    SerializeAsAny[Criterion], BeforeValidator(partial(_parse_plugin, CRITERIA))
]
"""The type of a stage's field that takes a criterion."""


TaskOption = Annotated[SerializeAsAny[BaseTask], BeforeValidator(partial(_parse_plugin, TASKS))]
MetricOption = Annotated[
    SerializeAsAny[BaseMetric], BeforeValidator(partial(_parse_plugin, METRICS))
]
