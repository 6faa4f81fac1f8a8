"""The `python` format: a module that depends only on the standard library."""

import inspect
from functools import partial
from typing import Any

from ....model import Column, Condition, RuleSet
from ....model.core.arrays import TOLERANCE
from ....model.core.errors import format_exact_number
from ....model.data.column_types import KINDS
from ....model.data.condition import COMPARISONS
from ....model.data.parsing import scalars as cell
from ....model.data.parsing.dates import CLOCKS, SERIAL_PATTERN, SERIAL_RANGES
from ....model.data.parsing.label_variants import match_new_spellings, retyped_label
from ....model.rules.expression import IntervalLookup, Logistic, RuleSum
from ....model.syntax.printer import create_rule_formatter
from ....pipeline import Format
from ..infix import format_scaling
from ..sql.reading import get_typed_labels
from ..templating import render_template
from .python_formulas import build_formula_body
from .python_outputs import build_output_functions, list_rule_fields


class Python(Format):
    """A typed module with `predict`, `predict_proba` and `rule_number`, and no dependencies."""

    name = "python"
    computes_formulas = True

    def render(self, rules: RuleSet) -> str:
        kinds = {"group" if column.group else column.kind for column in rules.inputs}
        used_kinds = [kind for name, kind in KINDS.items() if name in kinds]
        readers = [cell.to_text, *(reader for kind in used_kinds for reader in kind.python_needs)]
        readers += [cell.to_tick] if "group" in kinds else []
        has_labels = any(not column.numeric for column in rules.inputs)
        has_typed_labels = any(any(get_typed_labels(column)) for column in rules.inputs)
        readers += [cell.fold] if has_labels else []
        readers += [retyped_label] if has_typed_labels else []
        expression = rules.expression
        is_uncertain = any(column.uncertain for column in rules.inputs)
        return render_template(
            "module.py.j2",
            expression=expression,
            functions=build_output_functions(expression, is_uncertain),
            rule_fields=list_rule_fields(expression),
            rule_sum=expression.find_node(RuleSum),
            interval_lookup=expression.find_node(IntervalLookup),
            logistic=expression.find_node(Logistic),
            formatter=create_rule_formatter(rules),
            model=rules,
            kinds=kinds,
            has_dates=any(column.is_temporal for column in rules.inputs),
            formulas={name: build_formula_body(rules, name) for name in rules.formulas},
            sentinels={
                column.name: column.sentinel_codes for column in rules.inputs if column.sentinels
            },
            comparisons=COMPARISONS,
            branches=dict.fromkeys(kind.python for kind in used_kinds if kind.python),
            has_numbers=any(column.numeric for column in rules.inputs),
            has_labels=has_labels,
            has_typed_labels=has_typed_labels,
            is_uncertain=is_uncertain,
            has_lists=any(column.is_multivalued and not column.group for column in rules.inputs),
            readers=[inspect.getsource(reader) for reader in dict.fromkeys(readers)],
            costs=rules.policy
            and tuple(map(tuple, rules.policy.compute_regrets(rules.classes).T.tolist())),
            cell=cell,
            clocks=CLOCKS,
            serial_pattern=SERIAL_PATTERN,
            serial_ranges=SERIAL_RANGES,
            typography=cell._TYPOGRAPHY,
            tolerance=TOLERANCE,
            literal=format_literal,
            format_scaling=format_scaling,
            column_call=partial(_format_column_call, rules),
            condition_call=_format_condition_call,
        )


def format_literal(value: Any) -> str:
    if isinstance(value, str):
        text = repr(value)
        return text if '"' in value else f'"{text[1:-1]}"'
    if isinstance(value, dict):
        items = (f"{format_literal(key)}: {format_literal(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(format_literal, value)) + ("," if len(value) == 1 else "") + ")"
    return repr(value)


def _build_folded_spellings(rules: RuleSet, column: Column) -> dict[str, str]:
    """Map each folded spelling to its value in `column`, where that can change a prediction."""
    if column.numeric:
        return {}
    conditions = (c for rule in rules.rules for c in rule.conditions if c.column == column.name)
    is_in_formula = any(column.name in formula.column_names for formula in rules.formulas.values())
    used_labels = {
        "",
        *(column.values if is_in_formula else ()),
        *(label for condition in conditions for label in condition.labels),
    }
    # With a trailing space, a known text is treated as an unseen spelling of itself.
    spellings = match_new_spellings(
        column, [f"{text} " for text in (*column.values, *column.renames)]
    )
    return {
        cell.fold(text, column.keep_case): new
        for text, new in spellings.items()
        if new in used_labels
    }


def _format_column_call(rules: RuleSet, column: Column) -> str:
    renames = {old: new for old, new in column.renames.items() if new or old not in cell.BLANKS}
    is_list = column.is_multivalued and not column.group
    options = {
        "renames": renames,
        "folded": _build_folded_spellings(rules, column),
        "keep_case": not column.numeric and column.keep_case,
        **get_typed_labels(column)._asdict(),
        "decimal": column.decimal != "." and column.decimal,
        "unit": column.unit,
        "format": column.format,
        "first_year": column.first_year,
        "in_utc": column.in_utc,
        "group": column.group and {name: column.ticks.get(name, "") for name in column.sources},
        "separator": is_list and column.effective_separator != "," and column.effective_separator,
        "options": not column.group and column.options,
    }
    arguments = "".join(
        f", {name}={format_literal(value)}" for name, value in options.items() if value
    )
    return f"Column({format_literal(column.kind)}{arguments})"


def _format_condition_call(condition: Condition) -> str:
    arguments = [format_literal(condition.column), format_literal(condition.op)]
    if condition.op in ("in", "not in"):
        arguments.append(format_literal(condition.values))
    elif condition.value is not None:
        value = condition.value
        arguments.append(
            format_literal(value) if isinstance(value, str) else format_exact_number(value)
        )
    return f"Condition({', '.join(arguments)}{', or_missing=True' if condition.or_missing else ''})"
