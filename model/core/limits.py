"""Limits on input sizes. Each is far above normal use; docs/limits.md lists them."""

from dataclasses import dataclass

from .errors import RulemillError


@dataclass(frozen=True)
class Limit:
    maximum: int
    description: str

    def check_size(self, size: float, location: str, advice: str = "") -> None:
        if size > self.maximum:
            message = f"{location}: past the limit of {self.maximum:,} {self.description}. {advice}"
            raise RulemillError(message.strip())


RECIPE_BYTES = Limit(1_000_000, "bytes in a recipe")
RECIPE_DEPTH = Limit(20, "levels of nesting in a recipe")
RECIPE_VALUES = Limit(200_000, "values in a recipe, with its aliases written out")
STEPS = Limit(5_000, "steps")
COLUMNS = Limit(20_000, "columns (each tag counts as one)")
CLASSES = Limit(1_000, "classes")
VALUES = Limit(1_000_000, "distinct values in a column")
COLUMN_COUNTS = Limit(20_000_000, "values times classes in a column")
TABLE_COUNTS = Limit(250_000_000, "values times classes in all columns")
CELL_VALUES = Limit(1_000, "values in a cell")
WORKBOOK_BYTES = Limit(2_000_000_000, "bytes in an unpacked workbook")
GRID_CELLS = Limit(50_000_000, "cells in a sheet or an ARFF file, empty ones included")
UNZIPPED_BYTES = Limit(4_000_000_000, "bytes in an unpacked .gz file")
MODEL_BYTES = Limit(1_000_000_000, "bytes in a model file")
RULES_TEXT = Limit(20_000_000, "characters of rules as text")
RULES = Limit(100_000, "rules in a text")
RULE_CLAUSES = Limit(1_000, "conditions in a written rule")
SET_VALUES = Limit(10_000_000, "values in written rules, with their named sets written out")
FORMULA_TEXT = Limit(10_000, "characters in a formula")
FORMULA_TERMS = Limit(100, "terms in a formula")
POINTS = Limit(10_000, "points in all of a model's rules")
TOTAL_DIGITS = Limit(15, "digits in the sum of a regression model's points")
FRACTIONAL_ROWS = Limit(50_000_000, "fragments of uncertain rows")
FRACTIONS_PER_ROW = Limit(1_000_000, "fragments of one uncertain row")
EXPANDED_VALUES = Limit(100_000, "values in an expanded table")
WEIGHT = Limit(10**15, "for a count or a weight")
TEMPLATE_STEPS = Limit(10_000_000, "loop iterations in a template (a call counts as 10)")
TEMPLATE_TEXT = Limit(200_000_000, "characters from a template")

# A smaller count or weight is treated as 0, so that products of a few do not underflow.
MIN_WEIGHT = 1e-100
