"""Write predictions atomically as a directory with one file per partition."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ....model import RulemillError
from ....model.core.errors import quote_text
from ....model.io.atomic import AtomicOutputs, open_atomic
from ....model.io.readers.servers import Source

_PARTITION_FILE_PATTERN = re.compile(r"rows-\d{12}\.(csv|tsv|parquet)")
_OUTPUT_EXTENSIONS = {".tsv": ".tsv", ".parquet": ".parquet", ".pq": ".parquet"}


@contextmanager
def open_partition_directory(output: Path | None, inputs: list[Source]) -> Iterator[Path]:
    """Yield a staging directory that becomes `output` on success.

    `output` must not exist, or must be a directory that holds only earlier predictions.
    """
    if output is None or output.suffix.lower() == ".xlsx":
        raise RulemillError(
            "with the engine dask, the predictions are a directory of files: "
            "name it, as in -o predictions.parquet or -o predictions.csv"
        )
    if output.is_file():
        raise RulemillError(f"{output}: it is a file, and the engine dask writes a directory")
    with AtomicOutputs(inputs) as outputs:
        staging_directory = outputs.stage_directory(output)
        _check_replaceable(output, inputs)
        yield staging_directory
        _check_replaceable(output, inputs)
        for partial_file in staging_directory.glob(".*"):  # left by a worker that died
            partial_file.unlink()


def _check_replaceable(output: Path, inputs: list[Source]) -> None:
    for path in sorted(output.iterdir()) if output.exists() else ():
        if any(isinstance(s, Path) and s.exists() and path.samefile(s) for s in inputs):
            raise RulemillError(f"{path}: this is an input, so it will not be overwritten")
        if not (_PARTITION_FILE_PATTERN.fullmatch(path.name) and path.is_file()):
            raise RulemillError(
                f"{output}: it contains {quote_text(path.name)}, which is not an earlier "
                "prediction file, so it will not be replaced"
            )


@contextmanager
def open_partition_file(directory: Path, row_offset: int, extension: str) -> Iterator[BinaryIO]:
    """Open a partition's file, named by its first row number so that names sort in row order."""
    try:
        with open_atomic(
            directory / f"rows-{row_offset + 1:012}{_OUTPUT_EXTENSIONS.get(extension, '.csv')}"
        ) as file:
            yield file
    except OSError as error:
        reason = str(error.strerror or error)
        if isinstance(error, FileNotFoundError):
            reason += ". Every worker must see that directory."
        raise RulemillError(f"{directory.parent}: a worker cannot write there: {reason}") from None
