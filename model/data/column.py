"""Column options from a recipe, and the column metadata that training adds to them."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, InstanceOf, model_validator

from ..core.errors import RulemillError, quote_text
from ..core.options import Options, TextList, make_option_error
from ..core.sentinels import can_tag
from .column_types import KINDS, Kind
from .column_types.datetimes import Date
from .column_types.lists import ListKind
from .column_types.numbers import Number
from .parsing.dates import SERIAL_RANGES
from .parsing.scalars import BLANKS, to_text
from .task import BaseTask, get_installed_task

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[*KINDS]

SourceType = Literal["text", "number", "date", "timestamp", "time"]


_IMPLIED_KINDS = {
    "levels": "ordinal",
    "cuts": "number",
    "unit": "number",
    "from": "tags",
    "format": "date",
    "first_year": "date",
}


class ColumnOptions(Options):
    """How to read a column. A bare kind is short for `{kind: ...}`."""

    kind: KindName | None = Field(
        default=None, description="Inferred as `category`, `number` or `time` if not given."
    )
    separator: str | None = Field(
        default=None, min_length=1, description="The delimiter between the values of a cell."
    )
    options: tuple[str, ...] = Field(
        default=(), description="Values to read whole even though they hold the separator."
    )
    levels: tuple[str, ...] = Field(default=(), description="An ordinal's values, lowest first.")
    cuts: tuple[float, ...] = Field(
        default=(), description="The only thresholds allowed; for a target, its classes' bounds."
    )
    unit: str = Field(
        default="", description="A prefix or suffix of each number, such as `kg` or `$`."
    )
    format: str = Field(
        default="",
        description="How a date is written, such as `%d/%m/%Y`; for a number, `excel`, `unix` or "
        "`unix_ms`. Inferred if not given, except for those three.",
    )
    first_year: int | None = Field(
        default=None,
        ge=1000,
        le=9900,
        description="The first of the 100 years that a two-digit year stands for (default 1969), "
        "or the year of dates that have none (default 1900).",
    )
    map: dict[str, str | None] = Field(
        default={}, description="Values to rename or merge. Map to null for missing."
    )
    missing: TextList = Field(default=(), description="Additional markers of a missing value.")
    sentinels: tuple[str, ...] | None = Field(
        default=None,
        description="Codes, such as -9, that count as missing but that a rule may test with `is`. "
        "Inferred if not given; `[]` is none.",
    )
    keep_case: bool = Field(
        default=False, description="Keep labels apart that differ only in case."
    )
    direction: Literal["up", "down"] | None = Field(
        default=None, description="A higher value never lowers (`up`) or raises (`down`) the risk."
    )
    group: str | tuple[str, ...] | None = Field(
        default=None,
        alias="from",
        description="A pattern or list of columns that hold one tag each.",
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"kind": data}
        if isinstance(data, dict) and data.get("kind") is None:
            kinds = (kind for option, kind in _IMPLIED_KINDS.items() if data.get(option))
            return data | {"kind": next(kinds, None)}
        return data

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        for name, field in ColumnOptions.model_fields.items():
            kinds = getattr(self, name) and [kind for kind in KINDS if name in KINDS[kind].options]
            # The kind of a column with one of these options may be left for `load` to infer.
            is_inferred = self.kind is None and name in ("direction", "sentinels")
            # A formula may read an ignored column as dates.
            is_inferred |= self.kind == "ignore" and name in ("format", "first_year")
            if kinds and self.kind not in kinds and not is_inferred:
                option = field.alias or name
                raise make_option_error(f"`{option}` is for the kind {' or '.join(kinds)}", option)
        if self.kind == "ordinal" and not 2 <= len(set(self.levels)) == len(self.levels):
            raise make_option_error(
                "an ordinal needs `levels`: two or more, each once, lowest first"
            )
        if any(low >= high for low, high in pairwise(self.cuts)):
            raise make_option_error("`cuts` must be strictly increasing", "cuts")
        if self.format in SERIAL_RANGES and self.kind == "time":
            raise make_option_error(f"`{self.format}` is for the kind date", "format")
        if self.format and self.format not in SERIAL_RANGES:
            _check_format(self.format)
        for text in self.sentinels or ():
            if not can_tag(_parse_sentinel(text)):
                reason = f"{text} has over three decimals or eleven digits; list it in `missing`"
                raise make_option_error(reason, "sentinels")
        return self

    @property
    def sentinel_codes(self) -> tuple[float, ...]:
        """The values of `sentinels`, ascending; a date's is in seconds."""
        return tuple(sorted(set(map(_parse_sentinel, self.sentinels)))) if self.sentinels else ()

    @property
    def is_temporal(self) -> bool:
        """Whether the column holds dates or times of day."""
        return isinstance(self.kind_handler, Date)

    @property
    def kind_handler(self) -> Kind:
        """The `Kind` that implements `kind`; that of `category` until `kind` is inferred."""
        return KINDS[self.kind or "category"]

    @property
    def numeric(self) -> bool:
        return isinstance(self.kind_handler, Number)

    @property
    def numeric_handler(self) -> Number:
        """`kind_handler`, for a column that is known to be numeric."""
        assert isinstance(self.kind_handler, Number)
        return self.kind_handler

    @property
    def is_amount(self) -> bool:
        """For a target: whether it is predicted as a number rather than as classes."""
        return self.numeric and not self.cuts

    @property
    def task(self) -> BaseTask:
        """For a target: the task that predicts it."""
        return get_installed_task("regression" if self.is_amount else "classification")

    @property
    def uncertain(self) -> bool:
        return self.kind_handler.uncertain

    @property
    def is_multivalued(self) -> bool:
        """Whether a cell may hold several values."""
        return isinstance(self.kind_handler, ListKind)


@lru_cache(maxsize=256)
def _parse_sentinel(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
    reason = f"{quote_text(text)} is neither a number such as -999 nor a date such as 9999-12-31"
    raise make_option_error(reason, "sentinels")


def _check_format(format: str) -> None:
    try:
        datetime.strptime(datetime(2024, 12, 31, tzinfo=UTC).strftime(format), format)
    except (ValueError, re.error):
        format = ""
    if "%" not in format:
        reason = "write it with the codes of strptime, as in `%d/%m/%Y`, or as one of "
        raise make_option_error(reason + ", ".join(SERIAL_RANGES), "format")
    if re.match("%Y[^%]+%d[^%]+%m", format):
        raise make_option_error("it is ambiguous with ISO 8601, which is always accepted", "format")


class Column(ColumnOptions):
    """A model's metadata for a column: all that is needed to parse it in any other table."""

    name: str
    values: tuple[str, ...] = ()
    """The values seen in training, in order."""
    has_missing: bool = False
    """Whether training had missing values other than sentinels."""
    sentinels_inferred: bool = False
    """Whether `sentinels` were inferred. User-defined rules then get them only by declaring them.
    """
    missing_only_from_inputs: bool = False
    """For a derived column: whether it had missing values, but rarely with complete inputs."""
    spellings: dict[str, str] = Field(default_factory=dict)
    """The value for each variant spelling seen in training."""
    lengths: tuple[int, ...] = ()
    """The numbers of values that the cells of a `one-of` column listed."""
    ticks: dict[str, str] = Field(default_factory=dict)
    """The tag that each 0/1 column of a group represents. The group's other columns hold tags."""
    source_type: SourceType = "text"
    """Of a number, date or time column: its type in the training data, which SQL expects too."""
    time_zone: str = ""
    """Of a typed timestamp column: its time zone in the training data, unless that was UTC."""
    decimal: Literal[".", ","] = "."
    large_percentages: bool = False
    """Whether most of training's percentages were above 1%, so that a bare 0.45 may mean 45%."""
    has_utc_offsets: bool = False
    """Of a date column: whether its UTC offsets are parsed too, under `get_offset_key(name)`.

    Training sets it if a later step reads the column and some offset is not 0. New data has its
    offsets parsed regardless.
    """
    in_utc: bool = False
    """Of a time column: whether a cell with a UTC offset is converted to UTC, as in format 2."""
    positive: str | None = None
    """For a target: the positive class."""
    rest: str | None = None
    """For a multiclass target: the label that replaces all classes other than `positive`."""
    centre: float = 0.0
    """For a numeric target: its median, subtracted before summation to preserve precision."""
    bands: tuple[float, ...] = ()
    """For a numeric target: the edges of quantile bins with about equal row counts."""
    caps: tuple[float, float] | None = None
    """For a numeric target with outliers: the bounds to which training clips it."""
    withheld_values: int = Field(default=0, ge=0)
    """The number of training values that were redacted from `values` for privacy."""
    unconfirmed: tuple[str, ...] = ()
    """The `values` that occur only in an edited rule. They may be among the redacted values."""
    withheld_options: tuple[Literal["map", "options"], ...] = ()
    """The options that were redacted for privacy, without which the cells cannot be parsed."""

    declared_task: InstanceOf[BaseTask] | None = Field(default=None, exclude=True)
    """For a target: the task that the recipe or the model file names."""

    @property
    def task(self) -> BaseTask:
        return self.declared_task or super().task

    @property
    def value_count(self) -> int:
        """The number of distinct values in training."""
        return len(self.values) - len(self.unconfirmed) + self.withheld_values

    @property
    def renames(self) -> dict[str, str]:
        """The replacement for each text, where "" means missing. Other texts are unchanged."""
        if not (self.missing or self.map or self.spellings):  # most columns, on every prediction
            return dict.fromkeys(BLANKS, "")
        codes = list(map(to_text, self.missing))
        # A column with missing values is often saved as floats, so -999 becomes -999.0.
        codes += [f"{code}.0" for code in codes if code.lstrip("-").isdecimal()]
        replacements = dict.fromkeys((*BLANKS, *codes), "")
        replacements |= {to_text(old): to_text(new) for old, new in self.map.items()}
        return self.spellings | {
            old: self.spellings.get(new, new) for old, new in replacements.items()
        }

    @property
    def effective_separator(self) -> str:
        return self.separator or self.kind_handler.separator

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the input columns that this column is read from."""
        return self.group if isinstance(self.group, tuple) else (self.name,)

    def declare_task(self, task: BaseTask) -> "Column":
        """Return the target with `task`, which must suit its kind."""
        check = task.find_numbers_error if self.is_amount else task.find_classes_error
        if check(task.name):
            raise RulemillError(
                f"the task {quote_text(task.name)} does not suit {quote_text(self.name)}, which "
                f"is read as {self.task.prediction_noun}"
            )
        return self.replace(declared_task=task)

    def replace(self, **changes: Any) -> "Column":
        return self.model_copy(update=changes)


def prepare_used_column(column: Column, labels: set[str]) -> Column:
    """Return `column` ready for conditions that name `labels`.

    If a user added the rule, the file may have withheld the column's values, which are then
    extended with `labels`, or its options, which is an error.
    """
    for option in column.withheld_options:
        if not getattr(column, option):
            raise RulemillError(
                f"a rule tests {quote_text(column.name)}, whose `{option}` "
                "was redacted from this file "
                "while no rule tested it. "
                f"Copy `{option}` from the recipe to its entry under `columns`."
            )
    if not column.withheld_values:
        return column
    # Other spellings of a label are recognised only if the label is in `values`.
    added_labels = sorted(labels - set(column.values))
    return column.replace(
        values=(*column.values, *added_labels), unconfirmed=(*column.unconfirmed, *added_labels)
    )
