"""The record of a notice, which keeps the data's values apart from its wording."""

from collections.abc import Callable, Collection, Iterable
from typing import Self

from ..core.errors import format_names
from .record import NoteRecord

REDACTED = "…"


class DataValue(NoteRecord):
    """A part of a notice that comes from the data's cells."""

    column: str | None
    """The column that it comes from, or None if there is no single one."""
    text: str | None = None
    """The formatted value, or None once it is redacted."""

    def __str__(self) -> str:
        return f'"{REDACTED}"' if self.text is None else self.text


class Notice(NoteRecord):
    """A notice that later code must inspect. Any other can be a plain string."""

    parts: list[str | DataValue]
    excluded_columns: list[str] = []
    """The columns whose exclusion from the predictors it reports."""

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    @classmethod
    def from_parts(cls, *parts: str | DataValue) -> Self:
        return cls(parts=list(parts))

    @classmethod
    def from_exclusion(cls, names: Iterable[str], reason: str, advice: str) -> Self:
        names = list(names)
        text = f"Left out, as {reason}: {format_names(names)}. {advice}"
        return cls(parts=[text], excluded_columns=names)

    def redact_values(self, public_columns: Collection[str]) -> Self:
        """Return the notice with only the values that come from `public_columns`."""
        parts = [
            part
            if isinstance(part, str) or part.column in public_columns
            else DataValue(column=part.column)
            for part in self.parts
        ]
        return self.replace(parts=parts)


Notifier = Callable[[Notice | str], None]
