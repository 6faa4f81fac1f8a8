"""Atomic output: a set of files is written completely and together, or not at all."""

import os
import re
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from itertools import count, filterfalse, takewhile
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Self

from ..core.errors import RulemillError, quote_text
from .database_files import is_database_path

_DESCRIPTOR_PATH = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")
_STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class AtomicOutputs:
    """Stages output files, and moves them all to their destinations on a clean exit.

    Until then no file has a name and no directory is created for one, so even SIGKILL leaves
    nothing behind.
    """

    def __init__(
        self,
        inputs: Iterable[object] = (),
        never_mixed: bool = False,
        allow_databases: bool = False,
    ) -> None:
        """No output may replace one of the `inputs`, or be inside one that is a directory.

        SIGKILL between two renames can leave old files beside new ones. With `never_mixed` it
        leaves some files missing instead: all old files except the first are removed before any
        rename.
        """
        self._allow_databases = allow_databases
        self._never_mixed = never_mixed
        self._inputs = list(
            dict.fromkeys(Path(source) for source in inputs if isinstance(source, str | PathLike))
        )
        self._staged: dict[Path, tuple[Path, bytes | BinaryIO | Path]] = {}
        """Maps a resolved path to the provided path and its bytes, temporary file or staging path.
        """
        self._cleanup = ExitStack()
        self.written_paths: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with _defer_stop_signals(), self._cleanup:
            if error_type is None:
                self._commit_outputs()

    def check_destination(self, path: Path) -> None:
        """Raise if `path` cannot be written, is a database, or would modify an input."""
        if "\0" in str(path):
            raise RulemillError(
                f"{quote_text(path)}: cannot write it: the path contains a NUL character"
            )
        with _wrap_write_errors(path):
            if is_stream(path):
                return
            destination = _resolve_path(path)
            ancestor = _find_existing_ancestor(destination)
            for source in self._inputs:
                _check_input_overlap(path, destination, source)
            if not self._allow_databases and is_database_path(path):
                raise RulemillError(
                    f"{path}: this is a database path, and rulemill never writes to a database. "
                    "Choose another output file."
                )
            problems = {
                "it is a directory": destination.is_dir(),
                "its links form a loop": destination.is_symlink(),
                f"{ancestor} is not a directory": not ancestor.is_dir(),
                f"the directory {ancestor} is read-only": not os.access(
                    ancestor, os.W_OK | os.X_OK
                ),
                "it is read-only": destination.exists() and not os.access(destination, os.W_OK),
            }
        if reason := next(filter(problems.get, problems), None):
            raise RulemillError(f"{path}: cannot write it: {reason}")

    @contextmanager
    def open_file(self, path: str | PathLike[str]) -> Iterator[BinaryIO]:
        """Yield a binary file for content too large to hold in memory.

        The file is also readable, unless `path` is a stream.
        """
        path = Path(path)
        self.check_destination(path)
        with _wrap_write_errors(path):
            if is_stream(path):
                with path.open("ab") as stream:
                    yield stream
                return
            # Not in the system's temporary directory, which may be small or in memory.
            file = tempfile.TemporaryFile(dir=_find_existing_ancestor(_resolve_path(path)))  # noqa: SIM115
            # On a full disk, closing fails too.
            self._cleanup.callback(_call_ignoring_os_error, file.close)
            self._stage_content(path, file)
            yield file

    def stage_directory(self, path: Path) -> Path:
        """Return a hidden directory for other processes to fill. It replaces `path` on commit."""
        self.check_destination(path / "file")
        with _wrap_write_errors(path):
            staging_path = self._allocate_staging_path(_resolve_path(path))
            staging_path.mkdir()
        self._stage_content(path, staging_path)
        return staging_path

    def write_content(self, path: str | PathLike[str], text: str | bytes) -> None:
        # A command-line argument that was not UTF-8 contains lone surrogates.
        content = text.encode(errors="backslashreplace") if isinstance(text, str) else text
        path = Path(path)
        self.check_destination(path)
        if is_stream(path):
            with self.open_file(path) as stream:
                stream.write(content)
        else:
            self._stage_content(path, content)

    def create_backup(self, path: Path) -> Path:
        """Copy the file at `path` to an unused `.bak` name, before any output is replaced."""
        names = (f"{path.name}.{number}.bak" for number in count(1))
        backup = next(filterfalse(os.path.lexists, map(path.with_name, names)))
        with _wrap_write_errors(backup):
            staging_path = self._allocate_staging_path(_resolve_path(backup))
            with _open_synced(staging_path, path) as file:
                file.write(path.read_bytes())
        self._stage_content(backup, staging_path)
        self._staged = {_resolve_path(backup): (backup, staging_path)} | self._staged
        return backup

    def lock_directory(self, directory: Path) -> None:
        """Block other callers until the files are committed, if the system can lock `directory`."""
        with suppress(ImportError, OSError):
            import fcntl

            self._create_directory(_resolve_path(directory))
            descriptor = os.open(directory, os.O_RDONLY)
            self._cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)

    def pop_contents(self) -> dict[Path, bytes]:
        """Unstage the bytes passed to `write_content` and return them by path, for the caller to
        write.
        """
        contents = {
            path: content for path, content in self._staged.values() if isinstance(content, bytes)
        }
        self._staged = {
            destination: entry
            for destination, entry in self._staged.items()
            if entry[0] not in contents
        }
        self.written_paths = [path for path in self.written_paths if path not in contents]
        return contents

    def _stage_content(self, path: Path, content: bytes | BinaryIO | Path) -> None:
        entry = path, content
        if self._staged.setdefault(_resolve_path(path), entry) is not entry:
            raise RulemillError(f"{path}: two outputs have this name")
        self.written_paths.append(path)

    def _allocate_staging_path(self, destination: Path) -> Path:
        """Return a hidden path beside `destination`, and create its parent directories.

        The path and those directories are removed on exit, unless the output is committed.
        """
        self._create_directory(destination.parent)
        staging_path = _make_hidden_sibling(destination)
        self._cleanup.callback(_call_ignoring_os_error, _remove_staging_path, staging_path)
        return staging_path

    def _create_directory(self, directory: Path) -> None:
        """Create `directory` and its parents. Those that are still empty on exit are removed."""
        missing = takewhile(lambda path: not path.exists(), [directory, *directory.parents])
        for path in reversed(list(missing)):
            self._cleanup.callback(_call_ignoring_os_error, path.rmdir)
            path.mkdir(exist_ok=True)

    def _commit_outputs(self) -> None:
        """Move the staged outputs to their destinations.

        Every step that needs disk space finishes before the first file is replaced.
        """
        staging_paths: dict[Path, Path] = {}
        for target, (path, content) in self._staged.items():
            with _wrap_write_errors(path):
                staging_paths[target] = (
                    content if isinstance(content, Path) else self._allocate_staging_path(target)
                )
        for target, (path, content) in self._staged.items():
            if not isinstance(content, Path):
                self.check_destination(path)  # another output's directory may now have this name
                with _wrap_write_errors(path), _open_synced(staging_paths[target], target) as file:
                    source = BytesIO(content) if isinstance(content, bytes) else content
                    source.seek(0)
                    shutil.copyfileobj(source, file)
        if self._never_mixed:
            for target, (path, _) in list(self._staged.items())[1:]:
                with _wrap_write_errors(path):
                    target.unlink(missing_ok=True)
        for target, (path, _) in self._staged.items():
            with _wrap_write_errors(path):
                # A non-empty directory cannot be replaced in one rename.
                displaced = (
                    target.rename(self._allocate_staging_path(target)) if target.is_dir() else None
                )
                try:
                    os.replace(staging_paths[target], target)
                except OSError:
                    if displaced:
                        displaced.rename(target)
                    raise


def write_file(
    path: str | PathLike[str], text: str, inputs: Iterable[str | PathLike[str]] = ()
) -> None:
    with AtomicOutputs(inputs) as outputs:
        outputs.write_content(path, text)


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that is renamed to `path` only once it is complete.

    Use it to fill a directory from `AtomicOutputs.stage_directory`.
    """
    staging_path = _make_hidden_sibling(path)
    with _open_synced(staging_path, path) as file:
        yield file
    os.replace(staging_path, path)


def _make_hidden_sibling(path: Path) -> Path:
    return path.parent / f".rulemill-{secrets.token_hex(6)}.part"


def _check_input_overlap(path: Path, target: Path, source: Path) -> None:
    if not os.path.exists(source):
        return
    if source.is_dir() and any(
        parent.exists() and parent.samefile(source) for parent in target.parents
    ):
        raise RulemillError(f"{path}: it would be inside the input {source}; write it elsewhere")
    if target.exists():
        files = source.rglob("*") if source.is_dir() else [source]
        if any(os.path.exists(file) and target.samefile(file) for file in files):
            raise RulemillError(f"{path}: this is an input, so it will not be overwritten")


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor: appendable, but not replaceable."""
    is_special = path.exists() and not path.is_file() and not path.is_dir()
    return is_special or bool(_DESCRIPTOR_PATH.fullmatch(str(path)))


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _find_existing_ancestor(path: Path) -> Path:
    return next(filter(os.path.lexists, path.parents), path)


@contextmanager
def _open_synced(staging_path: Path, destination: Path) -> Iterator[BinaryIO]:
    """Create `staging_path` with the mode of any existing `destination`, and fsync it on exit."""
    with staging_path.open("xb") as file:
        if destination.exists():
            shutil.copymode(destination, staging_path)
        yield file
        file.flush()
        os.fsync(file.fileno())


def _remove_staging_path(staging_path: Path) -> None:
    if staging_path.is_dir():
        # Rename it first, so that processes that are still writing cannot add files to it.
        shutil.rmtree(staging_path.rename(_make_hidden_sibling(staging_path)), ignore_errors=True)
    else:
        staging_path.unlink()


def _call_ignoring_os_error(action: Callable[..., object], *args: Path) -> None:
    with suppress(OSError):
        action(*args)


@contextmanager
def _defer_stop_signals() -> Iterator[None]:
    """Defer SIGINT, SIGTERM and SIGHUP until the block ends. Has effect only on the main thread."""
    pending: list[int] = []
    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for stop_signal in _STOP_SIGNALS:
                    if (previous_handler := signal.getsignal(stop_signal)) is not None:
                        handlers.callback(signal.signal, stop_signal, previous_handler)
                        signal.signal(
                            stop_signal,
                            lambda number, _: pending.append(number),
                        )
            yield
    finally:
        for number in pending:
            signal.raise_signal(number)


@contextmanager
def _wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RulemillError(f"{path}: cannot write it: {error.strerror or error}") from None
