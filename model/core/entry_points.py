"""Find and import the installed plugins."""

import traceback
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple

from .errors import RulemillError, describe_exception, quote_text


class PluginFamily(NamedTuple):
    noun: str
    group: str
    """The entry point group."""
    base: type

    def list_installed_names(self) -> list[str]:
        return sorted(_select_entry_points(self.group))

    def load_installed_plugin(self, name: str) -> Any:
        """Import the class that is registered as `name`. Return None if there is none."""
        candidates = _select_entry_points(self.group).get(name, {})
        if len(candidates) > 1:
            references = " and ".join(sorted(candidates))
            raise RulemillError(
                f"the {self.noun} {quote_text(name)} is installed twice: {references}"
            )
        return _load_entry_point(self, *candidates.values()) if candidates else None


_read_entry_points = cache(entry_points)  # One scan of the distributions serves every group.


@cache
def _select_entry_points(group: str) -> dict[str, dict[str, EntryPoint]]:
    """Return the entry points of `group`, keyed by name and then by object reference."""
    by_name: dict[str, dict[str, EntryPoint]] = {}
    for entry_point in _read_entry_points().select(group=group):
        by_name.setdefault(entry_point.name, {})[entry_point.value] = entry_point
    return by_name


@cache
def _load_entry_point(family: PluginFamily, entry_point: EntryPoint) -> type:
    plugin_name = f"the {family.noun} {quote_text(entry_point.name)} ({entry_point.value})"
    try:
        plugin = entry_point.load()
    except Exception as error:
        # The plugin's file is that of the outermost module-level frame.
        frames = traceback.extract_tb(error.__traceback__)
        file = next((frame.filename for frame in frames if frame.name == "<module>"), None)
        location, summary = describe_exception(error, file)
        raise RulemillError(
            f"{location + ': ' if location else ''}cannot import {plugin_name}: {summary}"
        ) from error
    if not isinstance(plugin, type) or not issubclass(plugin, family.base):
        raise RulemillError(f"{plugin_name} is not a subclass of {family.base.__name__}")
    return plugin
