"""Test the parsers of single cells: text, numbers, lists, votes, ranges and case folding."""

import contextlib
import json
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulemill.model import Column
from rulemill.model.data.parsing.numbers import read_numbers
from rulemill.model.data.parsing.scalars import (
    fold,
    to_midpoint,
    to_number,
    to_tags,
    to_text,
    to_tick,
    to_votes,
)
from rulemill.model.data.raw_column import RawColumn

words = st.text("abcXYZ晴é", min_size=1, max_size=6)
finite_floats = st.floats(allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize(
    ("cell", "text"),
    [(1, "1"), (1.0, "1"), (True, "true"), (" 007 ", "007"), (None, ""), (math.nan, "")],
)
def test_to_text_normalizes_cell(cell, text):
    assert to_text(cell) == text


@given(finite_floats, st.sampled_from(".,"))
def test_number_round_trips_with_either_decimal_mark(number, mark):
    assert to_number(repr(number).replace(".", mark), mark) == number


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]))
def test_to_number_ignores_thousands_separators(cents, marks):
    text = f"{cents / 100:,.2f}".translate(dict(zip(b",.", marks, strict=True)))
    assert to_number(text, marks[1]) == cents / 100


@pytest.mark.parametrize("text", ["1,5", "12,34.5", "1_000", "0x10", "1.2.3", "five", "1 2"])
def test_to_number_rejects_malformed_text(text):
    with pytest.raises(ValueError, match="not a number"):
        to_number(text)


number_texts = st.one_of(
    st.text("0123456789.,-+e '\u2212\u00a0１．", max_size=9),
    finite_floats.map(repr),
    st.sampled_from(["NA", "n/a", "?", "", "inf", "-Infinity", "nan", "-999", "-999.0", "5 kg"]),
)


@given(
    st.lists(number_texts, min_size=1),
    st.sampled_from(".,"),
    st.booleans(),
    st.booleans(),
)
def test_column_parser_matches_scalar_parser(cells, mark, many, unit):
    cells = cells + list(map(str, range(150))) * many
    column = Column(name="x", kind="number", decimal=mark, missing=["-999"], unit="kg" * unit)
    parsed = read_numbers(RawColumn(pa.chunked_array([cells])), column)
    for row, cell in enumerate(cells):
        is_invalid = parsed.invalid_rows is not None and parsed.invalid_rows[row]
        try:
            number = to_number(column.renames.get(to_text(cell), cell), mark, column.unit)
        except ValueError:
            assert is_invalid, cell
        else:
            assert not is_invalid, cell
            assert np.isnan(parsed.values[row]) if number is None else parsed.values[row] == number


@given(st.lists(words, min_size=1), st.sampled_from([",", ";", "|"]), st.booleans())
def test_list_round_trips(items, separator, brackets):
    text = f"{separator} ".join(items)
    for cell in (f"[{text}]" if brackets else text, repr(items), items):
        assert to_tags(cell, separator) == items
        assert to_votes(cell, separator, False) == [(item, 1) for item in items]


@given(st.dictionaries(words, st.floats(1e-6, 1e6), min_size=1))
def test_weighted_votes_round_trip(shares):
    text = "|".join(f"{value}:{weight!r}" for value, weight in shares.items())
    for cell in (text, repr(shares), shares):
        assert to_votes(cell, "|", True) == list(shares.items())


@given(
    st.integers(-999, 999), st.integers(0, 999), st.sampled_from(["[{}, {}]", "{}-{}", "{} to {}"])
)
def test_to_midpoint_parses_range(low, width, form):
    assert to_midpoint(form.format(low, low + width)) == low + width / 2


@given(st.text("ab,;:|[]{}'\" 01.-%", max_size=12))
def test_parsers_raise_only_value_error(text):
    for parse in (
        lambda: to_votes(text, ",", True),
        lambda: to_tags(text, ";"),
        lambda: to_midpoint(text),
    ):
        with contextlib.suppress(ValueError):
            parse()


@pytest.mark.parametrize(
    "text",
    ["[a;[b;c]]", "[[a;b];[c]]", "(a (x));(b)", "(a (x)) (b)", "['a', ['b']]", "[['a'], ['b']]"],
)
def test_to_tags_rejects_nested_lists(text):
    with pytest.raises(ValueError, match="brackets"):
        to_tags(text, ";")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("[(a (x));(b)]", ["(a (x))", "(b)"]),
        ("[[0,5);[5,9)]", ["[0,5)", "[5,9)"]),
        ("['[a]', 'b (c', 1]", ["[a]", "b (c", "1"]),
        (str(np.array(["a b", "c"])), ["a b", "c"]),
        (json.dumps(["😀", "é"]), ["😀", "é"]),
        (json.dumps({"😀": 1, "b": 0}), ["😀"]),
        (r"['a\d', 'b\\d', 'it\'s']", [r"a\d", r"b\d", "it's"]),
    ],
)
def test_to_tags_parses_python_numpy_and_json_lists(text, tags):
    assert to_tags(text, ";") == tags


@pytest.mark.parametrize("text", ["['a', ...]", r"['\ud800']"])
def test_to_tags_rejects_invalid_item_in_quoted_list(text):
    with pytest.raises(ValueError, match="quotes"):
        to_tags(text, ";")


def test_to_number_handles_huge_cells_in_linear_time():
    """A parser that is quadratic in the cell's length would take hours on this input."""
    with pytest.raises(ValueError, match="not a number"):
        to_number("1" * 1_000_000 + "x")
    assert to_number(10**400) == math.inf


def test_declared_option_may_contain_separator():
    assert to_tags("Tea, Milk, oat, Juice", ",", ["Milk, oat"]) == ["Tea", "Milk, oat", "Juice"]


def test_missing_cell_differs_from_empty_selection():
    assert (to_tags("", ";"), to_tags("[]", ";")) == (None, [])
    assert [to_tick(cell, "a") for cell in ("", 0, 1.0, "Yes")] == [None, "", "a", "a"]


@given(st.lists(words, min_size=1, max_size=3))
def test_folding_ignores_case_and_spacing(parts):
    assert fold(" ".join(parts).upper()) == fold("  ".join(parts).lower())


def test_folding_keeps_distinct_labels_distinct():
    assert fold("cafe\u0301") == fold("CAFÉ") != fold("cafe")
    assert fold("a", keep_case=True) != fold("A", keep_case=True)
    assert fold("Agree.") == fold("agree")
    assert fold("1.10") != fold("1.1")
