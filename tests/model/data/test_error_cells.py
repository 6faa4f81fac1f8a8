"""Test that spreadsheet error values saved as text are missing values in a numeric column."""

import numpy as np
import pyarrow as pa
import pytest

from rulemill.model import Column
from rulemill.model.data.parsing.numbers import read_numbers
from rulemill.model.data.raw_column import RawColumn

ERROR_VALUES = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#N/A"]


@pytest.mark.parametrize("size", [5, 500])  # the scalar and the vectorized parser
def test_error_cells_among_numbers_are_missing(size):
    raw_column = RawColumn(pa.chunked_array([[*map(str, range(size)), *ERROR_VALUES]]))
    numbers = read_numbers(raw_column, Column(name="x", kind="number"))
    assert numbers.invalid_rows is None
    np.testing.assert_array_equal(numbers.values, [*range(size), *[np.nan] * len(ERROR_VALUES)])
