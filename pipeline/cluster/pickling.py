"""Pickle objects for workers. Code from plugin files, which they cannot import, goes by value."""

import io
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from ...model.core.errors import PLUGIN_MODULE_PREFIX


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj).__module__.startswith(PLUGIN_MODULE_PREFIX):
            # bypass the registry's reducer, which pickles the file's path
            return obj.__reduce_ex__(5)
        name = getattr(obj, "__module__", None) if callable(obj) else None
        if isinstance(name, str) and name.startswith(PLUGIN_MODULE_PREFIX) and name in sys.modules:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        return super().reducer_override(obj)


def pickle_value(value: Any, buffer_callback: Callable[[Any], bool] | None = None) -> bytes:
    """Pickle `value`. `buffer_callback` returns False to take an array out of band."""
    file = io.BytesIO()
    _Pickler(file, 5, buffer_callback).dump(value)
    return file.getvalue()
