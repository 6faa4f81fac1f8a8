"""Implement `rulemill predict`: write the input rows with prediction columns appended."""

import sys
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from ....model import RulemillError, RuleSet
from ....model.core.arrow import from_numpy
from ....model.core.errors import format_count, format_names
from ....model.core.options import validate_options
from ....model.core.partitions import Partitions
from ....model.data.raw_column import RawColumn
from ....model.data.raw_table import RawTable
from ....model.evaluation.prediction import (
    UnseenValueTracker,
    conform_input_columns,
    predict_partition,
)
from ....model.io.atomic import AtomicOutputs, is_stream
from ....model.io.readers import ReaderOptions, log_notice, read_batches
from ....model.io.readers.batches import BATCH_ROWS
from ....model.io.readers.servers import parse_source
from ....model.io.table_writer import (
    TextStyle,
    check_excel_size,
    format_raw_column,
    prepend_bom_unless_ascii,
    write_delimited,
    write_parquet,
    write_xlsx,
)
from ....model.reporting.explanation import create_explainer
from ....model.syntax.conditions import find_unused_suffix
from ...engines import open_engine
from ...recipe.document import parse_settings
from .directories import open_partition_directory, open_partition_file
from .number_columns import format_float_column, infer_decimal_marks, parse_number_column

_PARQUET_EXTENSIONS = (".parquet", ".pq")
_TYPED_EXTENSIONS = (".xlsx", *_PARQUET_EXTENSIONS)
_UNSUPPORTED_EXTENSIONS = (".xls", ".xlsm", ".xlsb", ".ods", ".arff", ".gz")


class PredictOptions(ReaderOptions):
    defuse: bool = Field(
        True, description="Put an apostrophe before cells that a spreadsheet would run."
    )
    output_separator: Literal[",", ";", "tab", "|"] | None = Field(
        None, description="Between the cells of CSV. Default: `;` if the input has it, else `,`."
    )
    output_decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark of CSV and TSV. Default: as suits the separator."
    )
    byte_order_mark: bool | None = Field(
        None, description="Tells Excel that it is UTF-8. Default: in a file that is not all ASCII."
    )


def predict_file(
    model: Path,
    source: str | Path,
    output: Path | None,
    settings: Iterable[str] = (),
    *,
    explained: bool = False,
    unfamiliar: bool = False,
    batch_rows: int | None = None,
    engine: str | None = None,
    scheduler: str | None = None,
    plugins: Iterable[Path] = (),
) -> None:
    """Write the rows of `source` with the predictions of `model` to `output` or standard output.

    `batch_rows` is the maximum number of rows in memory at a time, and does not affect the result.
    """
    options, data = parse_predict_options(settings), parse_source(source)
    if output and output.suffix.lower() in _UNSUPPORTED_EXTENSIONS:
        raise RulemillError(
            f"{output}: the output file's extension must be .csv, .tsv, .parquet or .xlsx"
        )
    rules = RuleSet.load(model, plugins)
    required_columns = [name for column in rules.inputs for name in column.sources]
    create_writer = partial(_PredictionWriter, rules, options, output, explained, unfamiliar)
    unseen_values, engine_context = UnseenValueTracker(), open_engine(engine, scheduler)
    if isinstance(engine_context, nullcontext):
        if output:
            AtomicOutputs([model, data]).check_destination(output)
        batches = read_batches(data, options, required_columns, batch_rows)
        writer = create_writer(batches)
        if output and writer.extension == ".xlsx":
            check_excel_size(
                output, sum(batch.row_count for batch in batches), len(writer.column_names)
            )
        with _open_output(output, [model, data]) as file:
            is_text = writer.extension not in _TYPED_EXTENSIONS
            if is_text and options.byte_order_mark:
                file.write(BOM_UTF8)
            escaped = writer.write(file, batches, unseen_values)
            # A program that reads a pipe does not expect a byte order mark.
            if is_text and options.byte_order_mark is None and output and not is_stream(output):
                prepend_bom_unless_ascii(file)
    else:
        with (
            open_partition_directory(output, [model, data]) as directory,
            engine_context as read_on_cluster,
        ):
            assert read_on_cluster is not None
            partitions, escaped = read_on_cluster(data, options, required_columns, log_notice), 0
            for count, partition_unseen_values in partitions.map(
                create_writer(partitions).write_partition, directory
            ):
                escaped += count
                unseen_values.merge_counts(partition_unseen_values)
    if escaped:
        log_notice(
            f"Put an apostrophe before {format_count(escaped, 'cell')} that "
            "a spreadsheet would run "
            "as a formula; --set defuse=false leaves such cells as they are."
        )
    unseen_values.emit_warnings(rules)


class _PredictionWriter:
    """Writes any rows with their predictions, in a format inferred once from the whole table."""

    def __init__(
        self,
        rules: RuleSet,
        options: PredictOptions,
        output: Path | None,
        add_explanation: bool,
        add_unfamiliar: bool,
        partitions: Partitions[RawTable],
    ) -> None:
        self.rules, self.output, self.add_unfamiliar = rules, output or Path(), add_unfamiliar
        self.extension = self.output.suffix.lower()
        outline = partitions.map_first(RawTable.drop_cells)
        self.columns = conform_input_columns(rules, partitions, options.missing)
        separator = _choose_separator(options, self.extension, outline)
        converts_numbers = (
            self.extension in _TYPED_EXTENSIONS
            or options.output_separator
            or options.output_decimal
        )
        marks = (
            infer_decimal_marks(partitions, self.columns)
            if converts_numbers or separator != ","
            else {}
        )
        decimal = _choose_decimal_mark(options, separator, outline, marks)
        self.style = TextStyle(separator, decimal, options.defuse)
        self.decimal_marks = marks if converts_numbers else {}
        added_names = _list_prediction_names(rules)
        added_names += ["unfamiliar"] if add_unfamiliar else []
        added_names += ["explanation"] if add_explanation else []
        # Parquet requires unique column names.
        repeated = {} if self.extension in _PARQUET_EXTENSIONS else outline.duplicate_headings
        self.column_names = [
            repeated.get(name, name) for name in outline.columns
        ] + _make_names_unique(added_names, outline)
        self.explainer, self.add_explanation = create_explainer(rules), add_explanation

    def write(
        self, file: BinaryIO, raw_tables: Iterable[RawTable], unseen_values: UnseenValueTracker
    ) -> int:
        """Write the rows with predictions, and return the count of formula-like cells escaped."""
        batches = (
            (raw_table.columns, self._compute_added_columns(raw_table, unseen_values))
            for raw_table in raw_tables
        )
        marks, decimal = self.decimal_marks, self.style.decimal
        if self.extension not in _TYPED_EXTENSIONS:
            text_batches = (
                [
                    format_raw_column(raw, decimal, marks.get(name, ""))
                    for name, raw in columns.items()
                ]
                + (
                    [format_float_column(column, decimal) for column in added]
                    if self.rules.task.has_unbounded_outputs
                    else added
                )
                for columns, added in batches
            )
            return write_delimited(file, self.column_names, text_batches, self.style)
        typed_batches = (
            [
                parse_number_column(raw, marks[name]) if name in marks else raw
                for name, raw in columns.items()
            ]
            + list(map(RawColumn, added))
            for columns, added in batches
        )
        if self.extension in _PARQUET_EXTENSIONS:
            write_parquet(file, self.column_names, typed_batches)
        else:
            write_xlsx(file, self.output, self.column_names, typed_batches)
        return 0

    def write_partition(
        self, raw_table: RawTable, directory: Path
    ) -> tuple[int, UnseenValueTracker]:
        unseen_values = UnseenValueTracker()
        with open_partition_file(directory, raw_table.row_offset, self.extension) as file:
            starts = range(0, max(raw_table.row_count, 1), BATCH_ROWS)
            batches = (raw_table.slice_rows(start, start + BATCH_ROWS) for start in starts)
            return self.write(file, batches, unseen_values), unseen_values

    def _compute_added_columns(
        self, raw_table: RawTable, unseen_values: UnseenValueTracker
    ) -> list[Any]:
        """Return the added columns, which are null in rows that are not data, such as totals."""
        prediction, is_unfamiliar = predict_partition(
            self.rules, raw_table, self.columns, unseen_values
        )
        added = self.rules.task.build_prediction_columns(
            self.rules, prediction.matches
        ) + self.explainer.build_columns(prediction.matches)
        if self.add_unfamiliar:
            added.append(from_numpy(is_unfamiliar.astype(np.int32)))
        if self.add_explanation:
            added.append(self.explainer.explain_rows(prediction.matches))
        is_data_row = prediction.is_data_row
        if is_data_row.all():
            return added
        indices = pa.array(np.cumsum(is_data_row) - 1, mask=~is_data_row)
        return [column.take(indices) for column in added]


def _choose_separator(options: PredictOptions, extension: str, source: RawTable) -> str:
    if options.output_separator:
        return options.output_separator.replace("tab", "\t")
    return "\t" if extension == ".tsv" else ";" if source.separator == ";" else ","


def _choose_decimal_mark(
    options: PredictOptions, separator: str, source: RawTable, marks: dict[str, str]
) -> str:
    """Return the decimal mark for text output.

    `output_decimal` takes precedence. Next is the input's mark, if it has exactly one and both use
    the same separator other than a comma. Otherwise it is a comma only with semicolons.
    """
    if options.output_decimal:
        return options.output_decimal
    input_marks = {source.decimal} if source.decimal else set(marks.values()) - {""}
    if separator == source.separator != "," and len(input_marks) == 1:
        return input_marks.pop()
    return "," if separator == ";" else "."


@contextmanager
def _open_output(output: Path | None, inputs: list[Any]) -> Iterator[BinaryIO]:
    if output is None:
        yield sys.stdout.buffer
    else:
        with AtomicOutputs(inputs) as outputs, outputs.open_file(output) as file:
            yield file


def parse_predict_options(settings: Iterable[str]) -> PredictOptions:
    """Parse `--set OPTION=VALUE` settings. `load.OPTION=VALUE` is also accepted, as in `learn`."""
    values = {key.removeprefix("load."): value for key, value, _ in parse_settings(settings)}
    return validate_options(PredictOptions, values)


def _list_prediction_names(rules: RuleSet) -> list[str]:
    if rules.stale and rules.classes:
        log_notice(f"The probabilities are left out: {rules.stale_message}")
    probability_names = [] if rules.stale else [f"p_{label}" for label in rules.classes]
    return ["prediction", *probability_names, *create_explainer(rules).column_names]


def _make_names_unique(added_names: Collection[str], raw_table: RawTable) -> list[str]:
    """Return `added_names`, all with the first suffix that avoids the columns of `raw_table`."""
    if suffix := find_unused_suffix(added_names, raw_table.columns):
        conflicts = format_names(name for name in added_names if name in raw_table.columns)
        log_notice(f"The data already has {conflicts}, so the new columns' names end in {suffix}.")
    return [name + suffix for name in added_names]
