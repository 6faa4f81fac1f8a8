"""Assemble a report's sections as plain-text blocks. A template defines their appearance."""

from ....model import RuleSet
from . import comparison, data, results, rough_sets, run, tree
from . import rules as rule_sections
from .blocks import ReportBlock

_SECTION_BUILDERS = {
    "Summary": results.build_summary_section,
    "Against the present rules": results.build_baseline_section,
    "Rules": rule_sections.build_rules_section,
    "Sets": rule_sections.build_sets_section,
    "Totals": rule_sections.build_totals_section,
    "Over time": results.build_time_section,
    "Picture": rule_sections.build_chart_section,
    "Importance": rule_sections.build_importance_section,
    "Evaluation": results.build_evaluation_section,
    "Comparison": comparison.build_comparison_section,
    "Data": data.build_data_section,
    "Contradictions": data.build_contradictions_section,
    "Rough sets": rough_sets.build_rough_sets_section,
    "Recipe": run.build_recipe_section,
    "Repeat the run": run.build_reproduction_section,
    "Top splits": tree.build_splits_section,
}


def build_sections(rules: RuleSet) -> dict[str, list[ReportBlock]]:
    """Return the non-empty sections for `rules`, by title."""
    return {
        name: blocks for name, build in _SECTION_BUILDERS.items() if (blocks := list(build(rules)))
    }
