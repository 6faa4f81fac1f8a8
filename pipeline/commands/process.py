"""Set up the command-line process: streams, signals and error reporting."""

import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable


def run_command(command: Callable[[], object]) -> None:
    # Imports and rules create many objects that live until exit, so frequent GC is wasted.
    gc.set_threshold(200_000)
    _prepare_streams()
    _prepare_signals()
    try:
        try:
            command()
        finally:
            gc.freeze()
            sys.stdout.flush()
    except BrokenPipeError:
        _discard_stdout()
        sys.exit(1)
    except (ValueError, OSError) as error:
        from ...model import RulemillError

        if not isinstance(error, RulemillError | OSError):
            raise
        _discard_stdout()
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def _prepare_streams() -> None:
    if sys.stdout is None:  # closed by the shell
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    elif isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Under PYTHONUNBUFFERED, a partial write to a nearly full disk silently loses data.
        sys.stdout = open(sys.stdout.fileno(), "w", buffering=1, closefd=False)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    log = logging.getLogger("rulemill")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)


def _discard_stdout() -> None:
    """Redirect stdout to the null device, or Python would retry the flush at exit and report it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _prepare_signals() -> None:
    """Exit by an exception on SIGTERM and SIGHUP, so that incomplete files are removed."""
    sys.unraisablehook = _exit_on_unraisable_interrupt
    for name in ("SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal_number, lambda number, _: sys.exit(128 + number))


def _exit_on_unraisable_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Exit on an interrupt in a finaliser, which Python ignores. numba's compiler runs many."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt | SystemExit):
        code = getattr(unraisable.exc_value, "code", None)
        os._exit(code if isinstance(code, int) else 130)
    sys.__unraisablehook__(unraisable)
