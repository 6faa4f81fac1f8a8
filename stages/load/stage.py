"""The `load` stage: the sequence of its inference steps."""

from bisect import insort
from dataclasses import replace
from operator import attrgetter, call
from pathlib import Path

from ...model import Block, Column, RulemillError, Table
from ...model.core import limits
from ...model.core.errors import format_count, quote_text
from ...model.core.partitions import LocalPartitions, Partitions, get_partition
from ...model.core.threads import map_parallel
from ...model.data.column import ColumnOptions
from ...model.data.non_data_rows import build_first_row_notice, drop_non_data_rows
from ...model.data.raw_table import RawTable
from ...model.data.standard_errors import compute_weight_effect
from ...model.data.target import (
    drop_unlabelled_rows,
    resolve_positive_class,
    sort_classes,
)
from ...model.io.new_data import adapt_columns, read_labelled_table
from ...model.io.readers import hash_file, is_database, log_notice, read_raw_table
from ...model.io.readers.servers import Source, parse_server
from ...model.metadata.notice import Notice, Notifier
from ...pipeline import Context
from ...pipeline.stage import log
from .blocks import ColumnRoles, parse_block, parse_blocks
from .count_target import TargetType, infer_target_type
from .date_formats import infer_date_format
from .dates import detect_utc_offsets, infer_date_kind, infer_time_notation
from .excerpts import assign_excerpts, take_excerpt
from .extremes import infer_clip_bounds
from .grouping.choosing import (
    build_group_note,
    finalize_groups,
    format_group_notice,
    infer_groups,
)
from .guards.leaks import find_leaking_columns
from .guards.weights import find_weight_exclusion
from .kinds import infer_code_category, infer_parsing_options
from .needs import (
    IGNORED_REASON,
    are_classes_required,
    find_excluded_columns,
    find_required_columns,
)
from .notations import infer_notation
from .options import LoadOptions
from .screening import find_identifiers, screen_attributes
from .sentinels import check_target_sentinels, infer_sentinels
from .summary import format_summary
from .target import add_target_quantiles, infer_positive_class, infer_target_column

_GROUP_REASON = "it is the group"
_get_size = attrgetter("row_count")


class Load(LoadOptions):
    """Read a file or a DataFrame, and settle what each column is."""

    name = "load"
    takes = None
    gives = Table
    non_path_options = ("target", "count", "weight", "group", "table")

    def reads(self) -> list[str]:
        return [self.path] if self.path and not parse_server(self.path) else []

    def get_declared_columns(self) -> dict[str, ColumnOptions]:
        return self.columns

    def get_declared_target(self) -> ColumnOptions | None:
        return self.columns.get(self.target)

    def get_source_section(self) -> str | None:
        return self.sheet

    def run(self, _: None, context: Context) -> Table:
        path: Source | None = None
        if context.run.data is None and self.path:
            path = parse_server(self.path) or context.input(self.path)
        if path is None and context.run.data is None:
            raise context.error("`path` is required, unless a DataFrame is given to run()")
        notify = context.notice
        jobs = [lambda: self._open_source(path, context, notify), lambda: hash_file(path)]
        (raw_partitions, outline), sha256 = map_parallel(call, jobs, None if path else 1)
        if outline.count_column and outline.count_column not in self.collect_named_columns():
            if self.count:
                raise context.error(
                    f"{outline.name} has its own counts; give {quote_text(outline.count_column)} "
                    "the kind `ignore`, or name it as the `weight`",
                    "count",
                )
            notify(
                f"Took the rows' weights, {quote_text(outline.count_column)}, as how "
                "many times each occurs."
            )
            self = self.model_copy(update={"count": outline.count_column})
        raw_partitions = drop_non_data_rows(raw_partitions, self.target, notify)
        row_count = sum(raw_partitions.map(_get_size))

        target, is_ambiguous = self._infer_target(outline, raw_partitions, context, notify)
        raw_partitions = raw_partitions.map_partitions(drop_unlabelled_rows, target)
        unlabelled_count = row_count - sum(raw_partitions.map(_get_size))
        if unlabelled_count == row_count:
            raise RulemillError(f"{outline.name}: no row has a value for {quote_text(self.target)}")
        if unlabelled_count:
            notify(
                f"Left out {format_count(unlabelled_count, 'row')} with no "
                f"{quote_text(self.target)}."
            )

        if self.positive is not None:
            # With quantiles, the error for a numeric target can suggest thresholds.
            target = add_target_quantiles(raw_partitions, ColumnRoles(target)).target
            try:
                target = resolve_positive_class(raw_partitions, target, self.positive)
            except ValueError as error:
                raise context.error(str(error), "positive") from None

        attributes = self.create_attributes(outline, raw_partitions, context)
        excluded = {column.name: IGNORED_REASON for column in attributes if column.kind == "ignore"}
        ignored = [c for c in attributes if c.name in excluded]
        candidates = [*attributes, *([self.create_weight_column()] if self.weight else [])]
        required = find_required_columns(candidates, self.columns, context)
        for name, reason in find_excluded_columns(context).items():
            if name not in excluded and any(column.name == name for column in candidates):
                excluded[name] = reason
                notify(Notice.from_exclusion([name], reason, "A derived column may still read it."))
        attributes = [
            required.get(c.name, c)
            for c in attributes
            if c.name in required or c.name not in excluded
        ]
        limits.COLUMNS.check_size(len(attributes), outline.name)
        raw_excerpt = take_excerpt(raw_partitions, outline.row_count, len(outline.columns))
        inferred: dict[str, Column] = {}
        for raw_table, subset in assign_excerpts(
            raw_partitions, raw_excerpt, outline.row_count, attributes
        ):
            subset = [infer_time_notation(raw_table, column, notify) for column in subset]
            subset = [infer_notation(raw_table, column, notify) for column in subset]
            included = [column for column in subset if column.name not in excluded]
            excluded |= screen_attributes(
                self,
                raw_table,
                included,
                len(attributes) == 1,
                raw_partitions,
                target,
                required,
                path,
                notify,
            )
            subset = [
                c
                if c.name in required or c.name in excluded
                else infer_code_category(raw_table, c, notify)
                for c in subset
            ]
            inferred |= {
                c.name: infer_date_kind(raw_table, c, c.name in self.columns)
                if c.name in required or c.name in self.columns
                else c
                for c in subset
            }
        attributes = [
            inferred[c.name] for c in attributes if c.name in required or c.name not in excluded
        ]

        attributes = [
            infer_date_format(raw_partitions, c, c.name not in excluded, notify) for c in attributes
        ]
        attributes = [
            detect_utc_offsets(raw_partitions, c) if c.name in required else c for c in attributes
        ]
        columns = infer_parsing_options(
            outline.name,
            raw_partitions,
            attributes + self.create_factor_columns(outline),
            [target],
            notify,
        )
        columns_by_name = {column.name: column for column in columns}
        for column in columns_by_name.values():
            if column.direction and "direction" not in column.kind_handler.options:
                raise context.error(
                    f"{quote_text(column.name)} is a category, and `direction` is for numbers and "
                    "ordinals. Give it `levels`, lowest first",
                    "columns",
                    column.name,
                )
        check_target_sentinels(raw_partitions, target, outline.name)
        roles = add_target_quantiles(raw_partitions, self._extract_roles(target, columns_by_name))
        if notice := build_first_row_notice(raw_excerpt, target, list(columns_by_name.values())):
            notify(notice)
        columns = [
            c.replace(
                source_type=raw_excerpt[c.name].source_type, time_zone=raw_excerpt[c.name].time_zone
            )
            if c.numeric
            else c
            for c in columns_by_name.values()
        ]
        if (weight := roles.weight) and weight.name not in excluded:
            reason = find_weight_exclusion(raw_excerpt, columns, roles, self.columns, notify)
            excluded |= {weight.name: reason} if reason else {}
        if weight and (weight.name in required or weight.name not in excluded):
            column_indices = {name: index for index, name in enumerate(outline.columns)}
            insort(columns, weight, key=lambda column: column_indices[column.sources[0]])
        if self.group:
            roles = replace(roles, group=self.create_column(self.group))
        table, code_limits = _build_table(outline.name, raw_partitions, columns, roles, notify)
        if self.cap_extremes and target.task.cost_family == "squared-error":
            table = infer_clip_bounds(table, notify)

        if (roles.count or roles.weight) and (
            zero_count := row_count - unlabelled_count - table.stored_row_count
        ):
            names = " or ".join(quote_text(c.name) for c in (roles.count, roles.weight) if c)
            notify(f"Left out {format_count(zero_count, 'row')} whose {names} is 0.")

        block = (
            parse_block(raw_excerpt, list(table.columns), roles)
            if raw_partitions.is_remote
            else table.gather_rows()
        )
        predictors = [column.name for column in table.columns if column.name not in excluded]
        for name in find_leaking_columns(block.select_columns(predictors), table.strata):
            notify(
                f"{quote_text(name)} alone gives away {quote_text(self.target)}. If it is not "
                "known at the time of predicting, give it the kind `ignore`."
            )
        group_info = None
        if self.group:
            table = finalize_groups(table)
            group_info, excluded[self.group] = build_group_note(table, self.group), _GROUP_REASON
            if group_info["groups"] < 2:
                message = f"{quote_text(self.group)} has one value, so every row is in one group"
                raise context.error(message, "group")
        elif self.group is None:
            identifiers = find_identifiers(
                self, raw_excerpt, ignored, excluded, raw_partitions, target
            )
            table, group_info = infer_groups(table, raw_partitions, roles, identifiers)
            if group_info:
                notify(format_group_notice(group_info, table.rows))
        table = replace(
            table,
            columns=tuple(column for column in table.columns if column.name not in excluded),
            carried=tuple(column for column in table.columns if column.name in excluded),
            ambiguous_target=is_ambiguous,
        )
        table = infer_positive_class(table, context)
        if self.summary and not context.refitting:
            log.info("%s", format_summary(table))
        note = {
            "name": path.name if path else None,
            "sha256": sha256,
            "rows": table.rows,
            "unlabelled": unlabelled_count,
            "classes": dict(
                zip(table.strata, table.compute_stratum_weights().tolist(), strict=True)
            ),
            "missing": {name: count for name, count in table.missing.items() if count},
            "left_out": excluded,
            "code_limits": code_limits,
        }
        note |= {"weight_effect": compute_weight_effect(table)} if table.weighted else {}
        note |= self.model_dump(include={"count", "weight"}, exclude_none=True)
        context.note("data", note | ({"group": group_info} if group_info else {}))
        return table

    def read_like(self, path: Path, table: Table) -> Block:
        """Read the labelled file `path` with the columns of `table`; it may have other classes."""
        columns = [*table.columns, *table.carried]
        source_names = [name for column in columns for name in column.sources]
        required_names = source_names + self.task_column_names
        optional_names = [name for name in (self.count, self.weight) if name]
        group_info = note.group if (note := table.data_note) else None
        group_names = [group_info.column] if group_info and group_info.column else []
        if not is_database(path):
            self = self.model_copy(update={"table": None, "query": None})
        raw_table = read_labelled_table(
            path, self, table.target.name, required_names, optional_names + group_names
        )
        raw_table.require_columns(self.task_column_names)
        if (
            raw_table.count_column
            and not self.count
            and raw_table.count_column not in self.collect_named_columns()
        ):
            self = self.model_copy(update={"count": raw_table.count_column})
        factor_columns = [
            column
            for column in self.create_factor_columns(raw_table)
            if column.name not in source_names
        ]
        target, *conformed = adapt_columns(
            LocalPartitions(raw_table), [table.target, *columns, *factor_columns]
        )
        roles = self._extract_roles(target, {column.name: column for column in conformed})
        labelled = drop_unlabelled_rows(raw_table, target)
        if labelled.row_count < raw_table.row_count:
            count_text = format_count(raw_table.row_count - labelled.row_count, "row")
            log_notice(f"Left out {count_text} of {path.name} with no {quote_text(target.name)}.")
        for name in group_names:
            if name in raw_table.columns:
                roles = replace(roles, group=self.create_column(name))
            else:
                log_notice(
                    f"{path.name} has no {quote_text(name)}, so each of its rows stands alone."
                )
        blocks = parse_blocks(LocalPartitions(labelled), conformed[: len(columns)], roles)
        block = blocks.map_first(get_partition)
        if group_info and not group_names:  # the training rows were grouped as duplicates
            return replace(block, group=block.row_hashes)
        if roles.group and len(block):  # rows without a group get singleton groups
            strata = table.strata if target.bands else tuple(block.target.count_values())
            return finalize_groups(
                replace(table, strata=strata, blocks=LocalPartitions(block))
            ).gather_rows()
        return block

    def _open_source(
        self, path: Source | None, context: Context, notify: Notifier
    ) -> tuple[Partitions[RawTable], RawTable]:
        """Return the source's partitions, and an outline with their headings and total size."""
        named_columns, source = self.collect_named_columns(), path or context.run.data
        if read_on_cluster := context.run.read_on_cluster:
            raw_partitions = read_on_cluster(source, self, named_columns, notify)
        else:
            raw_partitions = LocalPartitions(
                read_raw_table(source, None, self, expected_columns=named_columns, notify=notify)
            )
        raw_partitions = raw_partitions.map_partitions(RawTable.rename_to_match, named_columns)
        outline = raw_partitions.map_reduce(_merge_outlines, RawTable.drop_cells)
        for name, option in named_columns.items():
            if name not in outline.columns:
                raise context.error(
                    f"{outline.name} has no column {quote_text(name)}. "
                    f"{outline.format_column_hint(name)}",
                    *option,
                )
        if not outline.row_count:
            raise RulemillError(f"{outline.name}: it has no rows of data")
        return raw_partitions, outline

    def _extract_roles(self, target: Column, columns: dict[str, Column]) -> ColumnRoles:
        """Remove the count, weight and task columns from `columns`. Return them with `target`."""
        count, weight = (
            columns.pop(name, None) if name else None for name in (self.count, self.weight)
        )
        task_columns = tuple(map(columns.pop, self.task_column_names))
        return ColumnRoles(target, count, weight, task_columns=task_columns)

    def _infer_target(
        self,
        outline: RawTable,
        raw_partitions: Partitions[RawTable],
        context: Context,
        notify: Notifier,
    ) -> tuple[Column, bool]:
        """Return the target column, and whether it is read as classes but may be a count."""

        def infer_type(target: Column) -> TargetType:
            if self.positive is not None or are_classes_required(context):
                return "classes"
            return infer_target_type(raw_partitions, target, self.count, self.weight)

        other_columns = [
            self.create_column(name) for name in outline.columns if name != self.target
        ]
        target = self.create_column(self.target)
        if self.task and not (target.kind or target.cuts):
            target = target.replace(kind=self.task.target_kind)
        target, is_ambiguous = infer_target_column(
            outline, raw_partitions, target, other_columns, infer_type, notify
        )
        try:
            return target.declare_task(self.task) if self.task else target, is_ambiguous
        except RulemillError as error:
            raise context.error(str(error), "task") from None


def _build_table(
    source_name: str,
    raw_partitions: Partitions[RawTable],
    columns: list[Column],
    roles: ColumnRoles,
    notify: Notifier,
) -> tuple[Table, dict[str, list[float]]]:
    """Return the table, and the limits of unseen sentinel codes by column."""
    blocks = parse_blocks(raw_partitions, columns, roles)
    blocks, columns, code_limits = infer_sentinels(blocks, columns, source_name, notify)
    labels = {
        label
        for counts in blocks.map(lambda block: block.target.count_values())
        for label in counts
    }
    if not labels:
        raise RulemillError(f"{source_name}: every row has a count or a weight of 0")
    target = roles.target
    strata = sort_classes(source_name, target, labels)
    target = target.replace(values=target.task.get_classes(strata))
    table = Table(tuple(columns), target, strata, blocks, weighted=roles.weight is not None)
    return table.replace_blocks(blocks), code_limits


def _merge_outlines(outlines: list[RawTable]) -> RawTable:
    return replace(outlines[0], row_count=sum(outline.row_count for outline in outlines))
