"""Choose where a run's rows are stored: in this process, or on a Dask cluster."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

from ..model import RulemillError
from ..model.core.errors import format_choices_hint, quote_text
from ..model.core.partitions import Partitions

ENGINES = ("local", "dask")

ClusterReader = Callable[..., Partitions[Any]]
"""Like `readers.read`, but the workers read the partitions. See `cluster/sources.py`."""


def open_engine(
    engine: str | None, scheduler: str | None, *frames: Any
) -> AbstractContextManager[ClusterReader | None]:
    """Return a context manager that yields a cluster reader, or None for the local engine."""
    if engine not in (None, *ENGINES):
        raise RulemillError(
            f"unknown engine {quote_text(engine)}. {format_choices_hint(str(engine), ENGINES)}"
        )
    is_dask = any(map(_is_dask_frame, frames))
    dask_reason = "a scheduler" if scheduler else "a Dask DataFrame" if is_dask else None
    if engine == "local" and dask_reason:
        raise RulemillError(f"{dask_reason} needs the engine dask, not local")
    if engine != "dask" and not dask_reason:
        return nullcontext()
    if not find_spec("distributed") or not find_spec("cryptography"):
        raise RulemillError('the engine dask is not installed: pip install "rulemill[dask]"')
    from .cluster.connection import connect_cluster

    return connect_cluster(scheduler)


def _is_dask_frame(data: Any) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)
