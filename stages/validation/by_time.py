"""Out-of-time validation: hold out the latest rows, and track each rule's results by period."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model import Block, Column, RuleSet, Table
from ...model.core.arrays import Floats
from ...model.data.parsing.dates import DAY
from ...model.evaluation.audit.drift import FAMILYWISE_ERROR_RATE, MeanSummary, run_t_test
from ...model.evaluation.scoring.scorer import Scorer
from ...model.metadata.evaluation import RuleTrend, TimeEvaluation
from ...model.statistics.quantiles import GroupedValues, compute_quantiles
from ...model.syntax.printer import create_rule_formatter
from .folds import FoldAssignment

_MAX_PERIODS = 12  # as many as fit across a page
_MIN_DAYS_TO_ALIGN = 50
_MAX_TRACKED_RULES = 100
_PERIOD_LENGTHS = (
    ("D", 1),
    ("D", 7),
    ("M", 1),
    ("M", 3),
    ("Y", 1),
    ("Y", 5),
    ("Y", 25),
    ("Y", 1000),
)


@dataclass(frozen=True, eq=False)
class TimeHoldout(FoldAssignment):
    """A single fold of the rows at or after `cutoff`. A row with no time is on neither side."""

    column: str
    cutoff: float

    @property
    def required_columns(self) -> tuple[str, ...]:
        return (self.column,)

    def count_held_out(self, block: Block, fold: int) -> Floats:
        return block.repeats * (np.asarray(block.cells[self.column]) >= self.cutoff)

    def select_rows(self, block: Block, fold: int, held_out: bool) -> Block:
        times = np.asarray(block.cells[self.column])
        return block[times >= self.cutoff if held_out else times < self.cutoff]


def create_time_holdout(table: Table, column: Column, fraction: float) -> TimeHoldout | None:
    """Hold out about the latest `fraction` of the rows, keeping equal times together.

    Return None unless `column` has two distinct times.
    """
    times = table.blocks.map_partitions(_collect_times, column.name)
    if np.isnan(quantile := compute_quantiles(times, 1, [1 - fraction]).item()):
        return None
    neighbours = np.array(table.blocks.map(_find_earliest_and_next, column.name, quantile))
    earliest, next_time = neighbours.min(axis=0)
    if np.isfinite(next_time):
        # If the data spans many days, start the holdout at midnight.
        align_to_day = column.is_temporal and next_time - earliest > _MIN_DAYS_TO_ALIGN * DAY
        return TimeHoldout(
            column.name, float(next_time // DAY * DAY if align_to_day else next_time)
        )
    return TimeHoldout(column.name, quantile) if earliest < quantile else None


def _collect_times(block: Block, name: str) -> GroupedValues:
    times = np.asarray(block.cells[name])
    known = np.isfinite(times)
    return GroupedValues(np.zeros(int(known.sum()), np.intp), times[known], block.repeats[known])


def _find_earliest_and_next(block: Block, name: str, time: float) -> tuple[float, float]:
    """Return the earliest time, and the first time after `time`."""
    times = _collect_times(block, name).value
    return times.min(initial=np.inf), times[times > time].min(initial=np.inf)


def compute_period_metrics(
    scorer: Scorer[Any], rules: RuleSet, table: Table, column: Column, holdout: TimeHoldout
) -> TimeEvaluation:
    """Return each final rule's results by period, and whether they changed."""
    period_starts, names = _choose_periods(table, column)
    formatter = create_rule_formatter(rules)
    tracked = formatter.visible_rules[:_MAX_TRACKED_RULES]
    by_period, by_side = (
        np.sum(
            table.blocks.map(_sum_by_rule_and_period, rules, column.name, bounds, len(tracked)),
            axis=0,
        )
        for bounds in (period_starts[1:], np.array([holdout.cutoff]))
    )
    design_effect, trends = table.design_effect, []
    weight_effect = note.weight_effect if (note := table.data_note) else 1
    for rule, periods, sides in zip(tracked, by_period, by_side, strict=True):
        label = scorer.choose_tracked_class(rules, rule, formatter.get_rated_outcome(rule))
        earlier, later, *means = (
            MeanSummary(
                *scorer.compute_target_moments(rules, statistics, label),
                statistics.item(-1) / design_effect / weight_effect,
            )
            if statistics[-1]
            else None
            for statistics in (*sides, *periods)
        )
        p_value = earlier and later and run_t_test(earlier, later, 0.0)
        trends.append(
            RuleTrend(
                rate_of=label,
                rows=periods[:, -1].tolist(),
                values=[mean and mean.mean for mean in means],
                earlier=earlier and earlier.mean,
                latest=later and later.mean,
                changed=p_value is not None and p_value * len(tracked) < FAMILYWISE_ERROR_RATE,
            )
        )
    first = column.numeric_handler.format_value(holdout.cutoff)
    return TimeEvaluation(column=column.name, first=first, periods=names, rules=trends)


def _choose_periods(table: Table, column: Column) -> tuple[Floats, list[str]]:
    """Return each period's start and name: calendar units for dates, else quantile bins."""
    times = table.blocks.map_partitions(_collect_times, column.name)
    edges = compute_quantiles(times, 1, np.linspace(0, 1, _MAX_PERIODS + 1).tolist())[0]
    if not column.is_temporal:
        starts = np.unique(edges[:-1] if len(np.unique(edges)) > _MAX_PERIODS else edges)
        return starts, [f"from {column.numeric_handler.format_value(start)}" for start in starts]
    # An outlying date, such as 9999-12-31, falls into the first or the last period.
    samples = compute_quantiles(times, 1, np.linspace(0.002, 0.998, 499).tolist())[0]
    lower, upper = np.quantile(samples, [0.1, 0.9])
    samples = samples[
        np.abs(samples - np.clip(samples, lower, upper)) <= 3 * (upper - lower) + 366 * DAY
    ]
    low, high = samples[[0, -1]].astype("datetime64[s]")
    for unit, step in _PERIOD_LENGTHS:
        first, last = (
            int(bound.astype(f"datetime64[{unit}]").astype(np.int64)) for bound in (low, high)
        )
        shift = 4 if step == 7 else 0  # weeks start on Monday; 1970-01-01 is a Thursday
        offsets = np.arange((first - shift) // step * step + shift, last + 1, step)
        if len(offsets) <= _MAX_PERIODS:
            break
    starts = offsets.astype(f"datetime64[{unit}]")  # pyright: ignore[reportPossiblyUnboundVariable]
    names = list(map(str, starts))
    if (unit, step) == ("M", 3):  # pyright: ignore[reportPossiblyUnboundVariable]
        names = [f"{name[:-3]} Q{int(name[-2:]) // 3 + 1}" for name in names]
    return starts.astype("datetime64[s]").astype(np.float64), names


def _sum_by_rule_and_period(
    block: Block, rules: RuleSet, name: str, bounds: Floats, rule_count: int
) -> Floats:
    """Return (rules, periods, statistics + 1). `bounds` are the period starts, except the first."""
    times = np.asarray(block.cells[name])
    row, rule, fraction = rules.matcher.match(block.cells, len(block)).list_entries()
    included = (rule < rule_count) & ~np.isnan(times[row])
    row, rule, period_count = row[included], rule[included], len(bounds) + 1
    cell_index = rule * period_count + bounds.searchsorted(times[row], "right")
    targets = block.to_target_batch(rules.target, rules.classes).select_rows(
        row, fraction[included]
    )
    return targets.sum_by_group(cell_index, rule_count * period_count).reshape(
        rule_count, period_count, -1
    )
