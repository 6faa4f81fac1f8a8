"""Format a comparison of methods as text and tables. See docs/compare.md."""

from itertools import groupby

from ..core.errors import format_count, quote_text
from ..core.formatting import TextTable, build_numeric_table
from ..metadata.comparison import Comparison, MethodResult, get_statistic_field
from ..metadata.metric import MetricDefinition, get_metric
from .evaluation.regression import describe_baseline

SIGNIFICANCE_LEVEL = 0.05  # the conventional value
_DEFAULT_COLUMNS = ("cost", "accuracy", "r2", "mae", "rmse")  # shown whatever ranks the methods
_COLUMN_FORMATS = {
    "rank": ("Mean rank", ".2f"),
    "brier": ("Brier", ".3f"),
    "rules": ("Rules", ",.1f"),
    "conditions": ("Conditions", ",.1f"),
    "depth": ("Depth", ".1f"),
    "leaves": ("Leaves", ",.1f"),
    "nodes": ("Nodes", ",.1f"),
    "seconds": ("Seconds", ".3f"),
}
_FAVOURED_REASON = "since no other is much shorter, or has a clearly better"
_MIN_DATASETS = 6  # with five, the smallest two-sided p-value is 1/16


def _format_cell(metric: MetricDefinition, record: MethodResult) -> str:
    """Format the metric's mean in `record`, with ± its standard deviation if there is one."""
    mean, deviation = map(record.get_value, (metric.name, get_statistic_field(metric.name, "sd")))
    suffix = "" if deviation is None else f" ± {metric.format_deviation(deviation, mean)}"
    return metric.format_value(mean) + suffix


def format_verdict(note: Comparison) -> str:
    """Say which method's rules were passed on and why, and that their score is optimistic."""
    chosen = quote_text(note.chosen)
    if len(note.methods) == 1:
        return f"{chosen} was the only method."
    ranking_metric = note.ranking_metric
    is_accuracy = ranking_metric.name == "accuracy"
    if note.choose == "rank":
        first_dataset = quote_text(note.datasets[0])
        qualifier = "" if is_accuracy else f" by {ranking_metric.title}"
        reason = (
            f"{chosen} has the best mean rank{qualifier}, "
            f"and its rules for {first_dataset} were passed on."
        )
    elif note.choose == "favoured":
        reason = f"{chosen} was passed on, {_FAVOURED_REASON} {ranking_metric.title}."
    elif note.chosen == note.best:
        extreme = "highest" if ranking_metric.sign > 0 else "least"
        description = (
            "the most accurate" if is_accuracy else f"having the {extreme} {ranking_metric.title}"
        )
        reason = f"{chosen} was passed on as {description}."
    else:
        best = quote_text(note.best) + ("" if is_accuracy else f" in {ranking_metric.title}")
        reason = f"{chosen} was passed on as the shortest {_format_tolerance(note)} of {best}."
    if note.costs_differ:
        reason += f" The methods' costs differ, so they were compared by {ranking_metric.title}."
    return f"{reason} Its score is optimistic, since the same folds chose it."


def format_choice(note: Comparison) -> str:
    """For a single data set, say which method won and why, with each method's score and size."""
    ranking_metric = note.ranking_metric
    if note.choose == "favoured":
        reason = f"{_FAVOURED_REASON} {ranking_metric.title}"
    elif note.chosen != note.best:
        reason = (
            f"the shortest whose {ranking_metric.title} is {_format_tolerance(note)} of the best"
        )
    elif (
        sum(result.rank == min(other.rank for other in note.results) for result in note.results) > 1
    ):
        reason = f"the shortest of those with the best {ranking_metric.title}"
    else:
        reason = f"which has the best {ranking_metric.title}"
    summaries = (
        f"{result.method} {ranking_metric.format_value(result.get_value(ranking_metric.name))} "
        + "with "
        + format_count(round(result.conditions), "condition")
        for result in note.results
    )
    return f"Chose {quote_text(note.chosen)}, {reason} on unseen rows:\n  {'; '.join(summaries)}."


def _format_tolerance(note: Comparison) -> str:
    return "within " + (
        "one standard error" if note.within == 1 else f"{note.within:g} standard errors"
    )


def format_legend(note: Comparison) -> str:
    text = "Figures are means over the folds; ± is the standard deviation between them."
    if note.pooled:
        text += " Those over all held-out rows have 95% intervals in brackets."
    if note.tests and len(note.datasets) == 1:
        text += (
            " Wins, ties and losses count folds. p is from Nadeau and Bengio's corrected resampled "
            "t-test, two-sided, and Holm's p allows for testing every pair of methods."
        )
    elif note.tests:
        text += (
            " p is from a two-sided Wilcoxon signed-rank test over the data sets, "
            "and Holm's p allows for testing every pair of methods."
        )
        if len(note.datasets) < _MIN_DATASETS:
            text += f" With fewer than {_MIN_DATASETS} data sets, no p can be below 0.05."
    if test := note.friedman:
        text += (
            f" Friedman's test of the ranks gives χ² = {test.statistic:.2f} and p = {test.p:.3g}"
        )
        if test.p < SIGNIFICANCE_LEVEL:
            text += f"; mean ranks {test.critical_difference:.2f} apart differ by Nemenyi's test."
        else:
            text += ", so it does not tell the methods apart."
    return text


def build_tables(note: Comparison) -> dict[str, TextTable]:
    """Return the non-empty tables, keyed by title."""
    test_tables = {f"Against {note.best}": _build_tests_table(note)}
    if len(note.datasets) == 1:
        tables = {
            f"On {note.datasets[0]}": _build_results_table(note, note.results, ["method"]),
            **test_tables,
        }
    else:
        by_rank = sorted(note.methods, key=lambda method: method.rank)
        tables = {
            "Across data sets": _build_results_table(
                note, by_rank, ["method"], across_datasets=True
            ),
            f"{note.ranking_metric.heading} of each method": build_metric_table(note),
            **test_tables,
            "By data set": _build_results_table(note, note.results, ["dataset", "method"]),
        }
    tables["Over all held-out rows"] = _build_pooled_table(note)
    return {title: table for title, table in tables.items() if table.rows}


def group_results_by_dataset(note: Comparison) -> list[list[MethodResult]]:
    """Return, for each data set, the result of each method."""
    method_count = len(note.methods)
    return [
        note.results[start : start + method_count]
        for start in range(0, len(note.results), method_count)
    ]


def build_metric_table(note: Comparison) -> TextTable:
    """Tabulate the ranking metric, with a row per data set and a column per method."""
    rows = [
        [results[0].dataset, *(_format_cell(note.ranking_metric, result) for result in results)]
        for results in group_results_by_dataset(note)
    ]
    if len(rows) > 1:
        rows.append(["Mean rank", *(f"{method.rank:.2f}" for method in note.methods)])
    return build_numeric_table(["Data set", *(method.method for method in note.methods)], rows)


def _build_results_table(
    note: Comparison,
    records: list[MethodResult],
    label_fields: list[str],
    across_datasets: bool = False,
) -> TextTable:
    # A mean over data sets would mix the units of their targets.
    definitions = (
        get_metric(name).definition
        for name in _DEFAULT_COLUMNS
        if records[0].get_value(name) is not None
    )
    defaults = (
        metric for metric in definitions if not (across_datasets and metric.unit == "target")
    )
    metrics = {
        metric.name: metric
        for metric in (note.ranking_metric, *defaults)
        if all(record.get_value(metric.name) is not None for record in records)
    }
    other_columns = {
        name: layout
        for name, layout in _COLUMN_FORMATS.items()
        if name not in metrics
        and (across_datasets or name != "rank")
        and any(record.get_value(name) is not None for record in records)
    }
    header = [
        *({"dataset": "Data set", "method": "Method"}[name] for name in label_fields),
        *(metric.heading for metric in metrics.values()),
        *(heading for heading, _ in other_columns.values()),
    ]
    rows = [
        [
            *map(record.get_value, label_fields),
            *(_format_cell(metric, record) for metric in metrics.values()),
            *(
                "" if (value := record.get_value(name)) is None else format(value, spec)
                for name, (_, spec) in other_columns.items()
            ),
        ]
        for record in records
    ]
    return build_numeric_table(header, rows, len(label_fields))


def _build_pooled_table(note: Comparison) -> TextTable:
    """Tabulate the pooled errors of each data set's methods and its baseline."""
    rows, metrics = [], []
    for dataset, group in groupby(note.pooled, lambda result: result.dataset):
        results = list(group)
        rows += (
            [
                dataset,
                result.method,
                *(entry.format_estimate("") for entry in result.list_overall_metrics()),
            ]
            for result in results
        )
        metrics = results[0].list_overall_metrics()
        baselines = (entry.format_baseline() for entry in metrics)
        rows.append([dataset, f"always {describe_baseline(results[0])}", *baselines])
    header = ["Data set", "Method", *(entry.metric.heading for entry in metrics)]
    skipped_columns = int(len(note.datasets) == 1)
    return build_numeric_table(
        header[skipped_columns:], [row[skipped_columns:] for row in rows], 2 - skipped_columns
    )


def _build_tests_table(note: Comparison) -> TextTable:
    """Tabulate the paired test of each method against the best one."""
    rows = []
    for test in note.tests:
        fold_counts = [str(test.wins), str(test.ties), str(test.losses)]
        p_values = [f"{test.p:.3g}", f"{test.p_holm:.3g}"]
        if test.against == note.best:
            rows.append([test.method, *fold_counts, *p_values])
        elif test.method == note.best:
            rows.append([test.against, *fold_counts[::-1], *p_values])
    return build_numeric_table(["Method", "Wins", "Ties", "Losses", "p", "Holm's p"], rows)
