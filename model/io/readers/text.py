"""Decompresses a text file, detects its encoding, and decodes it."""

import codecs
import gzip
import mmap
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TypeAlias

from ...core import limits
from ...core.errors import RulemillError
from .batches import BATCH_BYTES
from .request import ReadRequest

ByteBuffer: TypeAlias = bytes | mmap.mmap

_SAMPLE_BYTES = 2_000_000  # used to detect the encoding; chardet takes 2 ms per megabyte
# The factor by which a file's compression ratio may exceed the estimate from its first block.
_COMPRESSION_MARGIN = 4
_UTF8_ENCODINGS = ("ascii", "utf-8", "utf-8-sig")
_UNICODE_ENCODINGS = (*_UTF8_ENCODINGS, "utf-16", "utf-16-le", "utf-16-be")
# If every encoding is allowed, chardet detects a rare one for a short table.
_LEGACY_ENCODINGS = ("cp1252", "cp1250", "cp1251", "gb18030", "big5", "cp932", "cp949")


def read_text(request: ReadRequest) -> str:
    check_decompressed_size(request)
    return "".join(decode_blocks(iterate_blocks(read_utf8(request)), request)).removeprefix(
        "\ufeff"
    )


def read_utf8(request: ReadRequest) -> ByteBuffer:
    """Return the text as UTF-8, without the NULs that pad fixed-width exports, in bounded memory.

    A large file is memory-mapped: directly and unvalidated if it seems to be UTF-8 without NULs,
    else through a temporary copy.
    """
    is_gzipped = _is_gzipped(request)
    with (
        (gzip.open if is_gzipped else open)(request.path, "rb") as file,
        _wrap_gzip_errors(request),
    ):
        head = file.read(_SAMPLE_BYTES + 4)
        encoding = request.options.encoding or _detect_encoding(head, request)
        blocks = chain([head], iter(lambda: file.read(BATCH_BYTES), b""))
        is_large = len(head) > _SAMPLE_BYTES
        if encoding.lower() not in _UTF8_ENCODINGS:
            blocks = (
                text.encode(errors="replace") for text in decode_blocks(blocks, request, encoding)
            )
        elif is_large and not is_gzipped and request.path.is_file():
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if not any(b"\0" in block for block in iterate_blocks(data)):
                return data
        blocks = (block.replace(b"\0", b"") for block in blocks)
        if not is_large:
            return b"".join(blocks)
        with tempfile.TemporaryFile() as copy:
            copy.writelines(blocks)
            copy.flush()
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""


def release_pages(data: ByteBuffer) -> None:
    """Release the resident pages of a memory-mapped file. They are reread on demand."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


def iterate_blocks(data: ByteBuffer, start: int = 0) -> Iterator[bytes]:
    for offset in range(start, len(data), BATCH_BYTES):
        yield data[offset : offset + BATCH_BYTES]
        release_pages(data)


def decode_blocks(
    blocks: Iterator[bytes], request: ReadRequest, encoding: str = "utf-8"
) -> Iterator[str]:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    for block in chain(blocks, [b""]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            data, start = getattr(error, "object", block), getattr(error, "start", 0)
            line += _count_line_ends(data[:start].decode(encoding, "ignore"))
            raise RulemillError(
                f"{request.path}, line {line}: byte 0x{data[start : start + 1].hex().upper()} is "
                f"not valid {encoding}. Correct it, or set `encoding` to the file's encoding. "
                "`encoding: latin-1` (--set load.encoding=latin-1) accepts every byte, but may "
                "give wrong non-ASCII characters."
            ) from None
        line += _count_line_ends(text)
        yield text


def _count_line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _is_gzipped(request: ReadRequest) -> bool:
    return request.path.suffix.lower() == ".gz"


@contextmanager
def _wrap_gzip_errors(request: ReadRequest) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise RulemillError(f"{request.path}: cannot decompress it: {error}") from None


def check_decompressed_size(request: ReadRequest) -> None:
    """Raise if a .gz file is too large to read into memory, without retaining any of its data."""
    if not _is_gzipped(request):
        return
    limit, path = limits.UNZIPPED_BYTES, request.path
    with path.open("rb") as file, gzip.open(file) as decompressed, _wrap_gzip_errors(request):
        compression_ratio = len(decompressed.read(BATCH_BYTES)) / max(1, file.tell())
        if compression_ratio * path.stat().st_size > limit.maximum / _COMPRESSION_MARGIN:
            limit.check_size(
                decompressed.seek(limit.maximum + 1), str(path), "Decompress it first."
            )


def _detect_encoding(data: ByteBuffer, request: ReadRequest) -> str:
    import chardet

    detection = chardet.detect(
        data[: _SAMPLE_BYTES + 4],
        max_bytes=_SAMPLE_BYTES,
        include_encodings=_UNICODE_ENCODINGS + _LEGACY_ENCODINGS,
    )
    encoding = detection["encoding"]
    if encoding is None:
        raise RulemillError(
            f"{request.path}: this is not text. Tables are read from CSV, TSV, xlsx, Parquet and "
            "ARFF files, by their extension; if it is text after all, set `encoding`."
        )
    if encoding.lower() not in _UNICODE_ENCODINGS:
        request.notify(f"Read {request.path.name} as {encoding}; {request.encoding_advice}.")
    return encoding
