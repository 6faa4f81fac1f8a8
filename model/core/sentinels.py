"""Sentinel codes, such as -999, as tagged NaNs: each carries its code in the NaN's payload.

Binning, quantiles and formulas thereby treat a sentinel as missing, while a rule can still test for
it. Stata and SAS represent their special missing values in the same way.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from .arrays import Flags, Floats

TAG_BITS = np.uint64(0x7FFC << 48)
"""The bits of a quiet NaN and the highest payload bit. The other 50 payload bits hold the code."""

_SCALE = 1000  # a code is stored in thousandths
_OFFSET = 1 << 49  # keeps the stored integer positive

_NINES = [10.0**digits - 1 for digits in range(2, 10)]
_TYPICAL_CODES = (-9.0, *(-code for code in _NINES), *_NINES, 2.0**31 - 1)
# In seconds. Databases and spreadsheets write "no date" as 1900-01-01 or earlier, or in 9999.
_LOW_DATE_LIMITS = [datetime(*date, tzinfo=UTC).timestamp() for date in ((1900, 1, 1), (2, 1, 1))]
_HIGH_DATE_LIMIT = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_MIN_DATE_GAP = 10 * 365.25 * 86_400  # seconds


def can_tag(code: float) -> bool:
    """Return whether `code` fits a payload: up to three decimals, and a magnitude below 5.6e11."""
    return abs(code) * _SCALE < _OFFSET and round(code * _SCALE) / _SCALE == code


def tag_sentinels(numbers: Floats, codes: Sequence[float]) -> Floats:
    """Return `numbers` with each of `codes` replaced by a tagged NaN."""
    for code in codes:
        tagged = (TAG_BITS | np.uint64(round(code * _SCALE) + _OFFSET)).view(np.float64)
        numbers = np.where(numbers == code, tagged, numbers)
    return numbers


def find_tagged(numbers: Floats) -> Flags:
    """Return a mask of the tagged NaNs in `numbers`."""
    return numbers.view(np.uint64) & TAG_BITS == TAG_BITS


def find_untagged_nans(numbers: Floats) -> Flags:
    """Return a mask of the values that are missing and are not sentinels."""
    is_nan = np.isnan(numbers)
    return is_nan & ~find_tagged(numbers) if is_nan.any() else is_nan


def restore_sentinels(numbers: Floats) -> Floats:
    """Return `numbers` with each tagged NaN replaced by its code."""
    if not np.isnan(numbers).any() or not (is_tagged := find_tagged(numbers)).any():
        return numbers
    payloads = numbers[is_tagged].view(np.int64) & (2 * _OFFSET - 1)
    restored = numbers.copy()
    restored[is_tagged] = (payloads - _OFFSET) / _SCALE
    return restored


def choose_code_limits(low: float, high: float, is_date: bool) -> list[float]:
    """Return the limits from which typical codes are far outside the range `low` to `high`.

    There is at most one negative and one positive limit. They disclose only orders of magnitude.
    """
    if is_date:
        below = [limit for limit in _LOW_DATE_LIMITS if low - limit > _MIN_DATE_GAP]
        above = [_HIGH_DATE_LIMIT] if _HIGH_DATE_LIMIT - high > _MIN_DATE_GAP else []
    else:
        width = high - low
        below = [c for c in _TYPICAL_CODES if c < 0 and (low >= 0 or low - c > width)]
        above = [c for c in _TYPICAL_CODES if c > 0 and c - high > width]
    return below[:1] + above[:1]


def list_typical_codes(limits: Sequence[float]) -> list[float]:
    """Return the typical numeric codes at or beyond `limits`, from `choose_code_limits`."""
    return sorted(
        code
        for code in _TYPICAL_CODES
        if any(0 < limit <= code or code <= limit < 0 for limit in limits)
    )


def find_typical_codes(numbers: Floats, limits: Sequence[float], is_date: bool) -> Flags:
    """Return a mask of the typical codes beyond `limits`. Any date beyond them is one."""
    is_beyond = np.zeros(len(numbers), bool)
    for limit in limits:
        is_beyond |= numbers >= limit if limit > 0 else numbers <= limit
    if not is_date and is_beyond.any():
        is_beyond[is_beyond] = np.isin(numbers[is_beyond], _TYPICAL_CODES)
    return is_beyond
