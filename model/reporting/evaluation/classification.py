"""Format the evaluation of a classification model."""

from ...core.errors import format_weight, quote_text
from ...core.formatting import (
    UNDEFINED,
    TextTable,
    build_numeric_table,
    format_decimal,
    format_proportion,
)
from ...metadata.evaluation import ClassificationEvaluation, RankingResult, RuleTrend
from ...metadata.metric import MetricResult, build_result
from ..baseline_comparison import build_classification_sections
from .formatter import (
    EvaluationFormatter,
    Headline,
    MetricCard,
    describe_method,
    describe_sample_size,
)


class ClassificationEvaluationFormatter(EvaluationFormatter[ClassificationEvaluation]):
    note_class = ClassificationEvaluation
    measure_noun, statistic_noun = "accuracy", "rate"
    build_baseline_sections = staticmethod(build_classification_sections)

    @property
    def _main_result(self) -> MetricResult:
        """The cost if there is one; else the positive class's AUC; else the accuracy."""
        if self.note.cost:
            return self.note.cost.list_metrics()[0]
        if ranking := self.note.ranking:
            return build_result("auc", ranking.auc, ranking.auc_interval, 0.5)
        return self.note.list_overall_metrics()[0]

    def is_better_than_baseline(self) -> bool:
        if cost := self.note.cost:
            return (cost.interval or [cost.per_row])[-1] < cost.baseline.per_row - 1e-9
        if ranking := self.note.ranking:
            return ranking.auc_interval[0] > 0.5
        return self.note.interval[0] > self.note.baseline.accuracy

    @property
    def _accuracy_label(self) -> str:
        return f"{'Weighted accuracy' if self.note.weighted else 'Accuracy'} on unseen rows"

    def _describe_main_metrics(self) -> list[str]:
        note, result, rates = self.note, self._main_result, self.rates
        source = f"from {describe_method(note)}."
        if cost := note.cost:
            accuracy = format_proportion(cost.accuracy_of_rest)
            return [
                f"Cost per row on unseen rows: {result.format_estimate()}, {source}",
                f"Always answering {quote_text(cost.baseline.outcome)} costs "
                f"{result.format_baseline()}."
                + self._format_caveat("The rules do not clearly cost less than that."),
                f"{format_proportion(cost.deferred)} of {rates.unit} "
                f"{'is' if rates.weight_name else 'are'} "
                f"deferred; accuracy on the rest is {accuracy}."
                if cost.deferred
                else f"No row is deferred; accuracy is {accuracy}.",
            ]
        if ranking := note.ranking:
            return [
                f"AUC on unseen rows: {result.format_estimate()}, {source}",
                f"The riskiest tenth of {rates.unit} holds "
                f"{format_proportion(ranking.caught_in_top_tenth)} "
                f"of {rates.format_members(ranking.positive, in_quotes=True)}."
                + self._format_caveat("The rules do not clearly rank better than chance."),
                *self._describe_threshold_metrics(),
            ]
        estimate = result.format_estimate(suffix=describe_sample_size(note))
        return [
            f"{self._accuracy_label}: {estimate}, {source}",
            f"Always answering {quote_text(note.baseline.label)} gets {result.format_baseline()}."
            + self._format_caveat("The rules are not clearly more accurate than that."),
        ]

    def _describe_threshold_metrics(self) -> list[str]:
        """Describe the flagged fraction, recall and precision. Empty if no row is flagged."""
        ranking = self.note.ranking
        if not ranking or not ranking.precision:
            return []
        flagged, recall, precision = (
            result.format_estimate("") for result in ranking.list_metrics()[:3]
        )
        return [
            f"Answering {quote_text(ranking.positive)} flags {flagged} of unseen "
            f"{self.rates.unit}, with a recall of {recall} and a precision of {precision}."
        ]

    def build_headline(self) -> Headline:
        note, result, details = self.note, self._main_result, self._describe_threshold_metrics()
        value, interval = result.format_value(), result.format_interval()
        if cost := note.cost:
            accuracy = format_proportion(cost.accuracy_of_rest)
            cards = [
                MetricCard(
                    "Cost per row", value, ", ".join(filter(None, ["on unseen rows", interval]))
                ),
                MetricCard(
                    "Baseline",
                    result.format_baseline(),
                    f"always answering {quote_text(cost.baseline.outcome)}",
                ),
                MetricCard(
                    "Deferred", format_proportion(cost.deferred), f"accuracy on the rest {accuracy}"
                )
                if cost.deferred
                else MetricCard("Accuracy", accuracy, "on unseen rows"),
            ]
            return Headline(cards, "do not clearly cost less", details)
        if ranking := note.ranking:
            recall, members = (
                ranking.caught_in_top_tenth,
                self.rates.format_members(ranking.positive, in_quotes=True),
            )
            cards = [
                MetricCard("AUC on unseen rows", value, interval),
                MetricCard(
                    "The riskiest tenth holds", format_proportion(recall), f"of {members}", recall
                ),
            ]
            return Headline(cards, "do not clearly rank better", details)
        cards = [
            MetricCard(
                self._accuracy_label, value, interval + describe_sample_size(note), result.value
            ),
            MetricCard(
                "Baseline",
                result.format_baseline(),
                f"always answering {quote_text(note.baseline.label)}",
                result.baseline,
            ),
        ]
        return Headline(cards, "are not clearly more accurate")

    def get_ranking(self) -> RankingResult | None:
        return self.note.ranking

    def build_tables(self) -> dict[str, TextTable]:
        overall = [
            [
                result.metric.heading
                + (" (lower is better)" if result.metric.lower_is_better else ""),
                result.format_value(),
                result.format_baseline(),
            ]
            for result in self._list_table_metrics()
        ]
        by_class = [
            [
                label,
                format_weight(result.support),
                format_proportion(result.precision),
                format_proportion(result.recall),
                format_decimal(result.auc),
            ]
            for label, result in self.note.classes.items()
        ]
        size_heading = "Weight" if self.note.weighted else "Rows"
        ranking = self.note.ranking
        return {
            **(
                {"Calibration on unseen rows": self._tabulate_calibration(ranking)}
                if ranking
                else {}
            ),
            "Confusion matrix": self._tabulate_confusion(),
            "Overall": build_numeric_table(["Measure", "Rules", "Baseline"], overall),
            "By class": build_numeric_table(
                ["Class", size_heading, "Precision", "Recall", "AUC"], by_class
            ),
            "By rule": self._tabulate_rules(),
        }

    def _tabulate_calibration(self, ranking: RankingResult) -> TextTable:
        """Tabulate the held-out rows by predicted probability, in descending order."""
        rows = [
            list(map(format_proportion, (bin_.predicted, bin_.actual, bin_.share)))
            for bin_ in ranking.calibration
        ]
        actual_heading = f"Really {self.rates.format_class(ranking.positive)}"
        return build_numeric_table(
            ["Predicted risk", actual_heading, f"Share of {self.rates.unit}"], rows
        )

    def _tabulate_confusion(self) -> TextTable:
        matrix = self.note.confusion
        header = ["Actual class", *(f"Predicted {label}" for label in next(iter(matrix.values())))]
        lines = [[label, *map(format_weight, row.values())] for label, row in matrix.items()]
        fractions = [
            [count / (sum(row.values()) or 1) for count in row.values()] for row in matrix.values()
        ]
        return build_numeric_table(header, lines)._replace(cell_fractions=fractions)

    def _tabulate_rules(self) -> TextTable:
        """Only a test file gives per-rule results, since each refit has different rules."""
        results = self.note.rules or []
        rated_class = results[0].rate_of if results else None
        rows = [
            [
                str(result.id),
                format_weight(result.rows),
                format_proportion(result.rate if rated_class else result.accuracy),
                " to ".join(map(format_proportion, result.interval or ())) or UNDEFINED,
            ]
            for result in results
        ]
        result_heading = (
            f"Really {self.rates.format_class(rated_class)}" if rated_class else "Right"
        )
        return build_numeric_table(["Rule", "Test rows", result_heading, "95% interval"], rows)

    def _format_trend_value(self, trend: RuleTrend, value: float | None) -> str:
        return format_proportion(value)
