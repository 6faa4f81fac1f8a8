"""Converts a model file of an earlier format to one of the current format with equal meaning."""

from ..data.column import Column
from ..data.transforms import FittedTransform
from .schema import ModelFile


def migrate_file(file: ModelFile) -> ModelFile:
    """Return `file` with the semantics of the current format.

    Formats 1 and 2 converted every timestamp to UTC before extracting its calendar fields.
    """
    if file.format_version > 2:
        return file
    columns = tuple(map(_migrate_column, file.columns))
    transforms = tuple(map(_migrate_transform, file.transforms))
    return file.model_copy(update={"columns": columns, "transforms": transforms})


def _migrate_column(column: Column) -> Column:
    return column.replace(in_utc=True) if column.kind == "time" else column


def _migrate_transform(transform: FittedTransform) -> FittedTransform:
    options, inputs = transform.options, tuple(map(_migrate_column, transform.inputs))
    if formula := transform.formula:
        date_columns = [column.name for column in inputs if column.kind == "date"]
        options = options | {"formula": str(formula.mark_utc_columns(date_columns))}
    return transform.model_copy(update={"options": options, "inputs": inputs})
