"""The options and arguments that are passed to a table reader."""

import codecs
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from ...core.errors import quote_text
from ...core.options import Options, TextList, make_option_error


class ReaderOptions(Options):
    """Options for reading a source. Any that is not set is detected from the file."""

    sheet: str | None = Field(None, description="A workbook's sheet, by name or number from 1.")
    table: str | None = Field(
        None, description="A database's table or view, as `name` or `schema.name`."
    )
    query: str | None = Field(
        None, description="A SELECT to read from a database, in place of `table`."
    )
    encoding: str | None = Field(None, description="A text file's encoding, such as `gbk`.")
    separator: str | None = Field(None, description="The character between cells, or `tab`.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    header: bool | Annotated[int, Field(ge=0, le=10)] = Field(
        True, description="`false` if the columns have no names; 2 if the names take two rows."
    )
    header_row: int | None = Field(
        None, ge=1, le=1_000_000, description="The row of column names, from 1."
    )
    skip_rows: int = Field(
        0, ge=0, le=1_000_000, description="Extra header rows below the column names."
    )
    pad_rows: bool = Field(False, description="Take the cells that a short row lacks as empty.")
    missing: TextList = Field(
        (), description="More ways to write a missing value, beside an empty cell and `?`."
    )

    @model_validator(mode="after")
    def _check_table_or_query(self) -> Self:
        if self.table and self.query:
            raise make_option_error("give `table` or `query`, not both", "query")
        return self

    @field_validator("separator")
    @classmethod
    def _parse_separator(cls, separator: str | None) -> str | None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
            raise ValueError("it should be one ASCII character, or `tab`")
        return separator

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"{quote_text(encoding)} is not a known encoding; try utf-8, cp1252 or gbk"
            ) from None
        return encoding and codecs.lookup(encoding).name


@dataclass(frozen=True)
class ReadRequest:
    path: Path
    options: ReaderOptions
    expected_columns: Collection[str]
    """Names that the header should have. They locate it among title rows, and its worksheet."""
    notify: Callable[[str], None]
    encoding_advice: str = "if letters look wrong, set `encoding`"
    """What the user should do if the detected encoding is wrong."""
