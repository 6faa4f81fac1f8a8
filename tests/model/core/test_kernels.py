"""Test that each kernel that replaces a library call returns the same result as that call."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rulemill.model.core.arrow import encode_texts
from rulemill.model.core.thresholds import find_interval_indices
from rulemill.model.statistics.split_scores import compute_conditional_entropy
from rulemill.plugins import entropy

# A small alphabet, so that strings of every length can differ in a single byte.
TEXTS = st.none() | st.text("a\0é", max_size=24)


def assert_encoding_matches(cells, column):
    codes, texts = encode_texts(column)
    distinct_texts = list(dict.fromkeys(cell for cell in cells if cell is not None))
    assert texts.to_pylist() == distinct_texts + [None] * (None in cells)
    assert texts.take(codes).to_pylist() == cells


@settings(max_examples=60)
@given(st.lists(TEXTS, min_size=1, max_size=40), st.sampled_from([pa.string(), pa.large_string()]))
def test_encode_texts_assigns_codes_in_order_of_first_occurrence(few, kind):
    cells = few * (5_100 // len(few) + 1)
    assert_encoding_matches(cells[3:], pa.array(cells, kind)[3:])
    assert_encoding_matches(cells, pa.chunked_array([cells[:7], cells[7:]], kind))


@pytest.mark.parametrize("length", [1, 7, 8, 9, 15, 16, 17, 24, 25, 40])
def test_encode_texts_distinguishes_single_byte_differences(length):
    cells = [
        "x" * i + character + "x" * (length - i - 1) for i in range(length) for character in "xy"
    ] * 2_500
    assert_encoding_matches(cells, pa.array(cells))


def test_encode_texts_returns_none_above_cardinality_limit():
    cells = [f"customer number {i:09}" for i in range(16_385)]
    assert_encoding_matches(cells[1:], pa.array(cells[1:]))
    assert encode_texts(pa.array(cells)) is None


@given(st.sets(st.floats(allow_nan=False), max_size=40), st.lists(st.floats(), max_size=60))
def test_locate_matches_searchsorted(bounds, numbers):
    bounds = np.array(sorted(bounds))
    with np.errstate(over="ignore"):
        adjacent_floats = [np.nextafter(bounds, direction) for direction in (-np.inf, np.inf)]
    numbers = np.concatenate([numbers, bounds, *adjacent_floats])
    expected = np.where(np.isnan(numbers), len(bounds) + 1, bounds.searchsorted(numbers))
    assert find_interval_indices(numbers, bounds).tolist() == expected.tolist()


@pytest.mark.parametrize("shape", [(2, 2), (2, 5), (4, 2), (1, 3)])
@pytest.mark.parametrize("scale", [1, 0.37, 32_768, 1e18])
def test_conditional_entropy_is_weighted_mean_of_branch_entropies(shape, scale):
    counts = np.random.default_rng(0).integers(4, size=(300, *shape)) * float(scale)
    branch_weights = counts.sum(axis=2)
    expected = (entropy(counts) * branch_weights).sum(axis=1) / np.maximum(
        branch_weights.sum(axis=1), 1e-300
    )
    assert compute_conditional_entropy(counts) == pytest.approx(expected, abs=1e-12)
