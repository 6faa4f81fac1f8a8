"""Explain each row's prediction by the rules that it matched."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.arrow import from_numpy, from_texts
from ..core.errors import format_count, format_number
from ..core.formatting import format_percent
from ..core.hashing import factorize_hashes, hash_rows
from ..rules.additive_matcher import AdditiveMatches
from ..rules.base_rule_set import BaseRuleSet
from ..rules.matcher import Matches
from ..rules.rule import Bounds, DecimalScale
from ..syntax.conditions import format_rule_lines

_MAX_EXPLAINED_RULES = 3  # per probabilistic row


class Explainer:
    """Builds the columns that `predict` adds after the probabilities, as Arrow arrays."""

    column_names: tuple[str, ...] = ("rule",)

    def __init__(self, rules: BaseRuleSet) -> None:
        self.rules = rules

    @cached_property
    def rule_texts(self) -> list[str]:
        return format_rule_lines(self.rules)

    def build_columns(self, matches: Any) -> list[Any]:
        return [from_numpy(matches.rule + 1)]

    def explain_rows(self, matches: Any) -> Any:
        return explain_first_matches(self.rule_texts, matches)


class AdditiveExplainer(Explainer):
    column_names = ("points", "rules")

    def build_columns(self, matches: AdditiveMatches) -> list[Any]:
        """Return the points and the rule numbers. A probabilistic row lists all that may match."""
        return [
            from_numpy(self._compute_points(matches)),
            self._format_rows(matches, self._format_rule_numbers),
        ]

    def _compute_points(self, matches: AdditiveMatches) -> Any:
        is_probabilistic = any(column.uncertain for column in self.rules.tested)
        return matches.total.round(9) if is_probabilistic else matches.total.astype(np.int64)

    def explain_rows(self, matches: AdditiveMatches) -> Any:
        return self._format_rows(matches, self._format_explanation)

    def _format_rule_numbers(self, probabilities: Floats) -> str:
        return ";".join(map(str, (np.flatnonzero(probabilities) + 1).tolist()))

    def _format_explanation(self, probabilities: Floats) -> str:
        # The points come last, since a spreadsheet parses a leading + as a formula.
        clauses = [
            f"{line} ({rule.prediction}{'' if prob == 1 else f', {format_percent(prob)} likely'})"
            for line, rule, prob in zip(
                self.rule_texts, self.rules.rules, probabilities, strict=False
            )
            if prob
        ]
        return "; ".join(clauses) or "no rule holds"

    def _format_rows(self, matches: AdditiveMatches, formatter: Any) -> Any:
        """Return each row's text, calling `formatter` once per distinct set of matching rules."""
        rule_count = len(self.rules) - 1
        byte_columns = (byte.astype(np.float64) for byte in matches.matched_bits.T)
        group_ids, first_rows = factorize_hashes(
            hash_rows(byte_columns, np.zeros(len(matches.total), np.uint64))
        )
        patterns = np.unpackbits(matches.matched_bits[first_rows], 1, len(self.rules), "little")
        group_ids[matches.uncertain] = len(first_rows) + np.arange(len(matches.uncertain))
        texts = [
            formatter(probabilities[:rule_count])
            for probabilities in (*patterns, *matches.probabilities)
        ]
        return from_texts(texts).take(from_numpy(group_ids))


class AdditiveRegressionExplainer(AdditiveExplainer):
    def __init__(self, rules: BaseRuleSet, bounds: Bounds, scale: DecimalScale) -> None:
        super().__init__(rules)
        self.bounds, self.scale = bounds, scale
        self.terms = np.array(rules.form.compute_terms(rules), np.float64)

    def _compute_points(self, matches: AdditiveMatches) -> Floats:
        """Return the points that are added to the base value, before clamping."""
        return self.scale.scale_value(matches.total - self.terms[-1])

    def _format_explanation(self, probabilities: Floats) -> str:
        text = super()._format_explanation(probabilities)
        # A probabilistic row's expected total has rounding error in its last digits.
        total = self.scale.scale_value(
            np.round(probabilities @ self.terms[:-1] + self.terms[-1], 6)
        )
        if (clamped := float(self.bounds.clamp_values(total))) == total:
            return text
        return (
            f"{text}; the total of {format_number(float(f'{total:.15g}'))} counts "
            f"as {format_number(clamped)}"
        )


def create_explainer(rules: BaseRuleSet) -> Explainer:
    return rules.form.create_explainer(rules)


def explain_first_matches(rule_texts: Sequence[str], matches: Matches) -> Any:
    """Return each row's entry of `rule_texts` or, if it may reach several rules, the top ones."""
    codes = {text: code for code, text in enumerate(dict.fromkeys(rule_texts))}
    row_codes = np.array([codes[text] for text in rule_texts])[matches.rule]
    # Probabilities that differ only by rounding error are tied; the earlier rule comes first.
    is_secondary = matches.reached_rule != matches.rule[matches.row]
    order = np.lexsort(
        (matches.reached_rule, -matches.probability.round(9), is_secondary, matches.row)
    )
    rules, probabilities = matches.reached_rule[order].tolist(), matches.probability[order].tolist()
    rows, first_entries, entry_counts = np.unique(
        matches.row[order], return_index=True, return_counts=True
    )
    for row, start, entry_count in zip(
        rows.tolist(), first_entries.tolist(), entry_counts.tolist(), strict=True
    ):
        if entry_count > 1:
            text = _format_alternatives(
                rule_texts,
                rules[start : start + entry_count],
                probabilities[start : start + entry_count],
            )
            row_codes[row] = codes.setdefault(text, len(codes))
    return from_texts(codes).take(from_numpy(row_codes))


def _format_alternatives(
    rule_texts: Sequence[str], rules: list[int], probabilities: list[float]
) -> str:
    top_rules = zip(rules[:_MAX_EXPLAINED_RULES], probabilities, strict=False)
    clauses = [
        f"rule {rule + 1} ({format_percent(probability)}): {rule_texts[rule]}"
        for rule, probability in top_rules
    ]
    if omitted := probabilities[_MAX_EXPLAINED_RULES:]:
        clauses.append(
            f"{format_count(len(omitted), 'other rule')} ({format_percent(sum(omitted))})"
        )
    return "; ".join(clauses)
