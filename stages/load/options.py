"""The options of `load`, and the columns that they declare."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from ...model import Column
from ...model.core.errors import format_names, quote_text
from ...model.core.options import make_option_error
from ...model.core.partitions import Partitions
from ...model.data.column import ColumnOptions
from ...model.data.raw_table import RawTable
from ...model.data.target import (
    find_target_option_error,
)
from ...model.io.readers import ReaderOptions
from ...pipeline import Context, Stage
from ...pipeline.registry import TaskOption
from .listings import find_group_members, infer_group_indicators

_DEFAULT_COLUMN = Column.model_construct(name="")


class _LoadOptions(Stage):
    """The options that come first in help and in schemas."""

    path: str | None = Field(
        None, description="A file, relative to the recipe, or a PostgreSQL URL."
    )
    target: str = Field(description="The column to predict.")
    task: TaskOption | None = Field(
        None,
        description="A task's name, or a mapping with `name` and its options. By default "
        "`classification` or `regression`, as the target's kind implies.",
    )
    positive: str | None = Field(
        None,
        description="The class to look for; of many, it is set against the rest. "
        "Default: the rarer of two, if it has under 20% of the weight; else, where one is needed, "
        "the label 1, yes or true, or the rarer.",
    )
    columns: dict[str, ColumnOptions] = Field(
        {}, description='Kinds and options by column; "*" covers the attributes not named.'
    )
    count: str | None = Field(None, description="A column of how many times each row occurs.")
    weight: str | None = Field(
        None,
        description="A column of sampling weights. One that is a quantity, such as a price, is "
        "also a predictor; the kinds `ignore` and `number` override that.",
    )
    group: str | Literal[False] | None = Field(
        None,
        description="A column, such as a customer's id, whose rows stay in one fold and are not "
        "separate evidence. Default: an identifier that repeats, or a row's copies; false is none.",
    )
    keep_case: bool = Field(False, description="Keep labels apart that differ only in case.")
    cap_extremes: bool = Field(
        True, description="Keep a few extreme values of a numeric target from taking over."
    )
    summary: bool = Field(False, description="Show each column's kind, values and missing count.")


class LoadOptions(ReaderOptions, _LoadOptions):
    """All the options of `load`."""

    @field_validator("group", mode="before")
    @classmethod
    def _parse_false(cls, value: object) -> object:
        """Recipes and `--set` pass every scalar as text, which the union would take as a name."""
        return False if value in ("false", "False", "FALSE") else value

    @model_validator(mode="after")
    def _validate_roles(self) -> Self:
        for option in ("count", "weight", "group"):
            if getattr(self, option) == self.target:
                raise make_option_error("it names the target", option)
        if self.weight is not None and self.weight == self.count:
            raise make_option_error("it names the same column as `count`", "weight")
        if self.group and self.group in (self.count, self.weight):
            raise make_option_error("it names the same column as `count` or `weight`", "group")
        if self.target in self.task_column_names:
            raise make_option_error("one of its role columns is the target", "task")
        if "*" in self.columns and self.columns["*"].group:
            raise make_option_error("a group of columns needs a name", "columns", "*")
        weight = self.columns.get(self.weight) if self.weight else None
        if weight and weight.kind not in (None, "number", "ignore"):
            reason = "the `weight` column takes the kind `number` or `ignore`"
            raise make_option_error(reason, "columns", self.weight or "")
        target = self.columns.get(self.target)
        if target and (reason := find_target_option_error(target)):
            raise make_option_error(reason, "columns", self.target)
        return self

    @property
    def task_column_names(self) -> list[str]:
        return list(self.task.get_role_columns().values()) if self.task else []

    def collect_named_columns(self) -> dict[str, tuple[str, ...]]:
        """Map each source column that the recipe names to the path of the option that names it."""
        option_paths: dict[str, tuple[str, ...]] = dict.fromkeys(self.task_column_names, ("task",))
        for option in ("target", "count", "weight", "group"):
            if name := getattr(self, option):
                option_paths[name] = (option,)
        for name, column in self.columns.items():
            if name != "*" and not isinstance(column.group, str):
                for source in column.group or [name]:
                    option_paths.setdefault(source, ("columns", name))
        return option_paths

    def create_column(self, name: str, heading: str | None = None) -> Column:
        default = None if name == self.target else self.columns.get("*")
        options = self.columns.get(name) or self.columns.get(heading or name) or default
        fields = dict(options or ())
        fields["missing"] = self.missing + fields.get("missing", ())
        return _DEFAULT_COLUMN.replace(
            name=name, **fields | ({"keep_case": True} if self.keep_case else {})
        )

    def create_factor_columns(self, raw_table: RawTable) -> list[Column]:
        """Return the count, weight and task columns, if `raw_table` has them."""
        columns = [
            _DEFAULT_COLUMN.replace(name=self.count, kind="number"),
            self.create_weight_column(),
            *(self.create_column(name).replace(kind="number") for name in self.task_column_names),
        ]
        return [column for column in columns if column.name in raw_table.columns]

    def create_weight_column(self) -> Column:
        """Return the weight column, with its options from `columns`, such as a unit."""
        options = dict(self.columns.get(self.weight or "") or ())
        return _DEFAULT_COLUMN.replace(**options | {"name": self.weight, "kind": "number"})

    def create_attributes(
        self, outline: RawTable, raw_partitions: Partitions[RawTable], context: Context
    ) -> list[Column]:
        """Return the attributes in source order; a column group is at its first member's index."""
        role_names = (self.target, self.count, self.weight, self.group, *self.task_column_names)
        names = [name for name in outline.columns if name not in role_names]
        columns = {
            name: self.create_column(name, outline.duplicate_headings.get(name)) for name in names
        }
        grouped_names: set[str] = set()
        for name, options in self.columns.items():
            if not options.group:
                continue
            declared_names = {n for n in names if n in self.columns and not self.columns[n].group}
            sources = find_group_members(
                options.group, [n for n in names if n not in declared_names]
            )
            reason = None
            if not sources:
                reason = f"no column of {outline.name} matches {quote_text(options.group)}"
            elif conflicts := [
                n for n in sources if n in grouped_names | declared_names or n not in names
            ]:
                reason = f"{format_names(conflicts)} already has another use"
            elif name in outline.columns and name not in sources:
                reason = (
                    f"{outline.name} already has a column {quote_text(name)}; "
                    "give the group another name"
                )
            if reason:
                raise context.error(reason, "columns", name, "from")
            columns[sources[0]] = infer_group_indicators(
                raw_partitions, self.create_column(name), sources
            )
            for source in sources[1:]:
                del columns[source]
            grouped_names.update(sources)
        return list(columns.values())
