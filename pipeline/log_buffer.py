"""Buffer log messages, so that a run's output is printed before its results and warnings."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .stage import log

RESULT_LOG_EXTRA = {"is_result": True}
"""The logging `extra` of a message that reports a result rather than progress."""


@contextmanager
def buffer_log_messages() -> Iterator[Callable[[str], None]]:
    """Yield a function that prints text. Results and warnings are buffered until it is called."""
    buffered: list[logging.LogRecord] = []

    def filter_record(record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING and not hasattr(record, "is_result"):
            return True
        buffered.append(record)
        return False

    def flush_buffer() -> None:
        log.removeFilter(filter_record)
        for record in sorted(buffered, key=lambda record: record.levelno):
            log.handle(record)
        buffered.clear()

    def print_output(text: str) -> None:
        sys.stdout.write(text)
        sys.stdout.flush()
        log.info("")
        flush_buffer()

    log.addFilter(filter_record)
    try:
        yield print_output
    finally:
        flush_buffer()
