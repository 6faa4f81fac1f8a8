"""Infers the sentinel codes of numeric columns: extreme values that stand for "no value"."""

import math
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...model import Block, Column, RulemillError
from ...model.core.arrays import Floats
from ...model.core.errors import format_count, format_exact_number, quote_text
from ...model.core.partitions import Partitions
from ...model.core.sentinels import can_tag, choose_code_limits, tag_sentinels
from ...model.core.threads import choose_thread_count, map_parallel
from ...model.data.parsing.dates import DAY
from ...model.data.raw_table import RawTable
from ...model.metadata.notice import Notifier
from ...model.syntax.conditions import format_codes
from .blocks import ColumnRoles, parse_blocks

_MAX_CODES = 5  # at each end of a column; surveys use up to -9, -8, -7, -2 and -1
_NEIGHBOURS = 10  # the distinct values beside the codes that show the column's spacing and density
_MIN_REPEATS = 5  # rows, for a code that is not recognisable by its digits
_MIN_GAP = 3.0  # times the widest spacing of the neighbours
_MIN_SPIKE = 5.0  # times the rows of the most frequent neighbour
_YEAR = 365.25 * DAY
_NEAR_YEARS, _FAR_YEARS = 10, 50  # a date's gap with a spike, and without one
_NINES = re.compile(r"-?9+[6-9](\.9+)?")
_LONG_NINES = re.compile(r"-?999+(\.9+)?")  # recognisable even in one row
_TYPE_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)  # of integers, unsigned
_HEAD_ROWS = 1024  # examined first, which spares most columns a sort
_CHUNK_ROWS = 1 << 16  # stays in the CPU cache between the minimum and the maximum
_MAX_OUTLIERS = 2  # distinct real values that may lie beyond a code of nines
_MIN_PRICE_RATIO = 10  # times the highest price, from which nines are not another price
_MAX_TOP_CODE_RATIO = 4  # times the highest other value, up to which nines may cap a long tail
_MIN_SIGNED_GAP = 2.0  # times the range of the other values, if some of them are negative too
_YEAR_3000 = 32_503_680_000  # seconds
_REPDIGIT = re.compile(r"-?([5-8])\1+")  # 777 for "refused", beside 999 for "unknown"
_LONG_REPDIGIT = re.compile(r"-?([5-8])\1\1+")  # may be a code without any nines beside it
_BOUNDARY_DAYS = ("12-30", "12-31", "01-01")

_Ranges = dict[str, tuple[float, float]]
"""Each column's minimum and maximum; infinite if it is empty."""


class _Tails(NamedTuple):
    """The lowest and highest distinct values of a column, ascending, and their row counts."""

    values: Floats
    counts: Floats

    def reverse(self) -> "_Tails":
        return _Tails(self.values[::-1], self.counts[::-1])

    def drop_first(self, count: int) -> "_Tails":
        return _Tails(self.values[count:], self.counts[count:])


class _SentinelCandidate(NamedTuple):
    """The values at one end of a column, and measures of their separation from the others."""

    codes: Floats
    """Outermost first."""
    counts: Floats
    other_values: Floats
    """The other values, nearest first."""
    gap: float
    is_far: bool
    """Whether the gap exceeds the range of the other values."""
    is_isolated: bool
    """Whether the gap is several times the spacing of the neighbours."""
    is_spike: bool
    """Whether a code is several times as frequent as any neighbour."""


def infer_sentinels(
    blocks: Partitions[Block],
    columns: Sequence[Column],
    source_name: str,
    notify: Notifier,
) -> tuple[Partitions[Block], list[Column], dict[str, list[float]]]:
    """Return `blocks` and `columns`, with sentinels inferred wherever they are not declared.

    The third result has `choose_code_limits` of each column that has any.
    """
    eligible = [column for column in columns if column.kind in ("number", "date")]
    undeclared = [c for c in eligible if c.sentinels is None or c.sentinels_inferred]
    inferred: dict[str, Column] = {}
    ranges = _compute_ranges(blocks, eligible)
    for column, new_codes in _find_codes(blocks, undeclared, ranges):
        if not all(map(can_tag, new_codes)):
            raise _make_error(blocks, column, new_codes, f"{source_name}: the column")
        codes = sorted({*column.sentinel_codes, *new_codes})
        texts = tuple(map(column.numeric_handler.format_value, codes))
        inferred[column.name] = column = column.replace(sentinels=texts, sentinels_inferred=True)
        notify(
            f"Read {format_codes(column)} in {quote_text(column.name)} as "
            f"{'codes' if codes[1:] else 'a code'} for a missing value, which no learned "
            "threshold compares. For a real quantity, give the column `sentinels: []`."
        )
    # A category needs no sentinels, since conditions match its labels individually.
    inferred |= {
        c.name: c.replace(sentinels=None) for c in columns if c.sentinels and not c.numeric
    }
    if inferred:
        blocks = blocks.map_partitions(_tag_block, list(inferred.values())).persist()
        tagged = [column for column in eligible if column.name in inferred]
        ranges |= _compute_ranges(blocks, tagged)
    code_limits = {
        c.name: limits
        for c in eligible
        if (limits := choose_code_limits(*ranges[c.name], c.is_temporal))
    }
    return blocks, [inferred.get(column.name, column) for column in columns], code_limits


def check_target_sentinels(
    raw_partitions: Partitions[RawTable], target: Column, source_name: str
) -> None:
    """Raise if a numeric `target` appears to have sentinels; only the user may drop those rows."""
    if not target.numeric or target.sentinels is not None:
        return
    blocks = parse_blocks(raw_partitions, [target], ColumnRoles(target))
    for _, codes in _find_codes(blocks, [target], _compute_ranges(blocks, [target])):
        raise _make_error(blocks, target, codes, f"{source_name}: the target")


def _make_error(
    blocks: Partitions[Block], column: Column, codes: list[float], prefix: str
) -> RulemillError:
    """Return the error that advises listing `codes` in the `missing` option of `column`."""
    texts = ", ".join(map(format_exact_number, codes))
    row_count = sum(blocks.map(lambda b: int(np.isin(b.get_numbers(column.name), codes).sum())))
    option = f"missing: [{', '.join([*map(quote_text, column.missing), texts])}]"
    flag = shlex.quote(f"{column.name}={{{option}}}")
    return RulemillError(
        f"{prefix} {quote_text(column.name)} is {texts} in {format_count(row_count, 'row')}, far "
        "from its other values, like a code for a missing value. To read it as missing, give the "
        f"column `{option}`, as with --column {flag}. For a real quantity, give it `sentinels: []`."
    )


def _tag_block(block: Block, columns: Sequence[Column]) -> Block:
    tagged = {
        c.name: tag_sentinels(block.get_numbers(c.name), c.sentinel_codes)
        for c in columns
        if c.sentinels
    }
    return replace(block, cells={**block.cells, **tagged})


def _find_codes(
    blocks: Partitions[Block], columns: list[Column], ranges: _Ranges
) -> list[tuple[Column, list[float]]]:
    """Return each of `columns` that has sentinel codes, with those codes in ascending order."""
    if not (suspects := _screen_columns(blocks, columns, ranges)):
        return []
    by_partition = blocks.map(_compute_tails, [column.name for column in suspects])
    column_codes = []
    for column, partial_tails in zip(suspects, zip(*by_partition, strict=True), strict=True):
        tails = _count_tail_values(*map(np.concatenate, zip(*partial_tails, strict=True)))
        if codes := _select_codes(
            tails, _are_date_codes if column.is_temporal else _are_number_codes
        ):
            column_codes.append((column, codes))
    return column_codes


def _compute_ranges(blocks: Partitions[Block], columns: list[Column]) -> _Ranges:
    names = [column.name for column in columns]
    # A cluster drops empty partitions, which may be all of them.
    extremes = np.array(blocks.map(_compute_extremes, names) if names else [])
    extremes = extremes.reshape(len(extremes), len(names), 2)
    lows = extremes[..., 0].min(axis=0, initial=np.inf).tolist()
    highs = extremes[..., 1].max(axis=0, initial=-np.inf).tolist()
    return dict(zip(names, zip(lows, highs, strict=True), strict=True))


def _screen_columns(
    blocks: Partitions[Block], columns: list[Column], ranges: _Ranges
) -> list[Column]:
    """Return the `columns` that may have codes, by checks that need no sort of a whole column."""
    if not (columns := [c for c in columns if ranges[c.name][0] < ranges[c.name][1]]):
        return []
    ranges = {column.name: ranges[column.name] for column in columns}
    # The greatest 999... below each maximum, which may be a real outlier.
    inner_nines = {
        column.name: 10.0 ** math.floor(math.log10(high)) - 1
        for column, (_, high) in zip(columns, ranges.values(), strict=True)
        if 1000 <= high < math.inf and not column.is_temporal
    }
    is_near_end = np.all(blocks.map(_has_few_rows_above, inner_nines), axis=0)
    names = set(compress(inner_nines, np.atleast_1d(is_near_end)))
    names |= {c.name for c in columns if _has_code_like_end(c, *ranges[c.name])}
    signed = {
        name: low
        for name, (low, high) in ranges.items()
        if low < min(0, high) and (low.is_integer() or high.is_integer())
    }
    is_dense = np.any(blocks.map(_is_dense_around_zero, signed), axis=0)
    names |= set(compress(signed, ~np.atleast_1d(is_dense)))
    return [column for column in columns if column.name in names]


def _has_few_rows_above(block: Block, limits: Mapping[str, float]) -> list[bool]:
    """Return, for each column in `limits`, whether only outliers can exceed its limit."""
    return [
        all(
            np.count_nonzero(block.get_numbers(name)[:row_count] > limit)
            <= _MAX_OUTLIERS * _MIN_REPEATS
            for row_count in (_HEAD_ROWS, len(block))
        )
        for name, limit in limits.items()
    ]


def _is_dense_around_zero(block: Block, lows: Mapping[str, float]) -> list[bool]:
    """Return, for each column, whether its first rows rule out a code by sign or by distance."""

    def is_dense(numbers: Floats, low: float) -> bool:
        margin = _MAX_CODES + _MAX_OUTLIERS
        inner = np.unique(numbers[np.isfinite(numbers)])[margin:-margin]  # these cannot be codes
        return len(inner) > 1 and inner[0] < 0 < inner[-1] and inner[0] - low <= np.ptp(inner)

    return [is_dense(block.get_numbers(name)[:_HEAD_ROWS], low) for name, low in lows.items()]


def _compute_extremes(block: Block, names: list[str]) -> Floats:
    """Return each column's minimum and maximum, shape (columns, 2); infinite if it is empty."""

    def compute_range(name: str) -> tuple[float, float]:
        numbers = block.get_numbers(name)
        low, high = np.inf, -np.inf
        for start in range(0, len(numbers), _CHUNK_ROWS):
            chunk = numbers[start : start + _CHUNK_ROWS]
            low, high = np.fmin.reduce(chunk, initial=low), np.fmax.reduce(chunk, initial=high)
        return low, high

    return np.array(map_parallel(compute_range, names, choose_thread_count(len(block))))


def _has_code_like_end(column: Column, low: float, high: float) -> bool:
    """Return whether `low` or `high` could be a date code, a repdigit or an integer limit."""
    if column.is_temporal:
        return high - low > _NEAR_YEARS * _YEAR
    ends = (low, high) if low < 0 else (high,)
    return any(_has_code_digits(end) or abs(end) in _TYPE_LIMITS for end in ends)


def _compute_tails(block: Block, names: list[str]) -> list[_Tails]:
    return map_parallel(
        lambda name: _count_tail_values(block.get_numbers(name), block.count),
        names,
        choose_thread_count(len(block)),
    )


def _count_tail_values(numbers: Floats, counts: Floats | None) -> _Tails:
    is_finite = np.isfinite(numbers)
    if counts is None:
        values, totals = np.unique(numbers[is_finite], return_counts=True)
    else:
        values, indices = np.unique(numbers[is_finite], return_inverse=True)
        totals = np.bincount(indices, counts[is_finite], len(values))
    size, ranks = _MAX_CODES + _NEIGHBOURS, np.arange(len(values))
    is_in_tail = (ranks < size) | (ranks >= len(values) - size)
    return _Tails(values[is_in_tail], totals[is_in_tail].astype(np.float64))


def _select_codes(tails: _Tails, are_codes: Callable[[_SentinelCandidate], bool]) -> list[float]:
    codes: list[float] = []
    # The low end is tested again, as a code at the high end had stretched the others' range.
    for _ in ("low", "high", "low"):
        tails = tails.drop_first(_count_outliers(tails))
        sizes = range(min(_MAX_CODES, len(tails.values) - 2), 0, -1)
        size = next((size for size in sizes if are_codes(_build_candidate(tails, size))), 0)
        codes += tails.values[:size].tolist()
        tails = tails.drop_first(size).reverse()
    # Of two values, neither is an extreme. 999 beside 0 may be a fee, but -999 is a code.
    if len(tails.values) == 2:
        low, high = sorted(tails.values.tolist())
        codes += (
            [low] if low < 0 <= high and _LONG_NINES.fullmatch(format_exact_number(low)) else []
        )
    return sorted(codes)


def _count_outliers(tails: _Tails) -> int:
    """Return how many rare values precede a repeated code of nines; 0 if there is no such code."""
    for index, value in enumerate(tails.values[: _MAX_OUTLIERS + 1].tolist()):
        is_repeated = tails.counts[index] >= _MIN_REPEATS
        if is_repeated or _is_nines(value):
            return index if is_repeated and _LONG_NINES.fullmatch(format_exact_number(value)) else 0
    return 0


def _build_candidate(tails: _Tails, size: int) -> _SentinelCandidate:
    codes, counts, others = tails.values[:size], tails.counts[:size], tails.drop_first(size)
    gap = abs(others.values[0] - codes[-1])
    spacing = np.abs(np.diff(others.values[:_NEIGHBOURS])).max()
    return _SentinelCandidate(
        codes,
        counts,
        others.values,
        gap,
        is_far=gap > abs(others.values[-1] - others.values[0]),
        is_isolated=gap >= _MIN_GAP * spacing,
        is_spike=counts.max() >= _MIN_SPIKE * others.counts[:_NEIGHBOURS].max(),
    )


def _are_number_codes(candidate: _SentinelCandidate) -> bool:
    codes, counts, others = candidate.codes, candidate.counts, candidate.other_values
    # A negative value of a quantity that is otherwise never negative, or the reverse.
    has_wrong_sign = codes[-1] < 0 <= others[0] or others[0] <= 0 < codes[-1]
    is_repeated = counts.max() >= _MIN_REPEATS
    has_range = len(others) >= _NEIGHBOURS
    texts = list(map(format_exact_number, codes.tolist()))
    if _has_code_digits(codes[0]) and all(
        _NINES.fullmatch(t) or _REPDIGIT.fullmatch(t) for t in texts
    ):
        are_prices = np.mean(np.floor(np.abs(others[others != 0])) % 10 == 9) > 0.5
        if are_prices and 0 < codes[-1] < _MIN_PRICE_RATIO * others[0]:
            return False
        if has_range and _may_be_top_code(candidate):
            return False
        is_long = bool(_LONG_NINES.fullmatch(texts[0]))
        # 99 or 888 may be a price beside a few round values, but not beside a scale such as 1 to 5.
        is_common_price = 0 < codes[0] < 100 or (codes[0] > 0 and not _is_nines(codes[0]))
        if is_common_price and not has_range and np.abs(np.diff(others)).max() > 1:
            return False
        is_anomalous = candidate.is_isolated and (
            has_wrong_sign or (is_long and candidate.is_spike)
        )
        if (is_long or is_repeated) and (candidate.is_far or is_anomalous):
            return True
    if (codes % 1).any() or not is_repeated or np.median(counts) < 2:
        return False
    if has_wrong_sign and has_range and (candidate.is_isolated or candidate.is_spike):
        return True
    if len(codes) == 1 and abs(codes[0]) in _TYPE_LIMITS:
        return candidate.is_far
    if not (codes[0] < others[0] and codes[-1] < 0):
        return False
    if has_wrong_sign:
        return candidate.is_far and (has_range or codes[0] == -9)  # -9 is a survey code
    # Where negative values are ordinary, as in profits, a repeated minimum may be a fixed loss.
    is_mostly_positive = -2 * others[0] <= others[-1]
    return has_range and is_mostly_positive and candidate.gap > _MIN_SIGNED_GAP * np.ptp(others)


def _may_be_top_code(candidate: _SentinelCandidate) -> bool:
    """Return whether the code may be a cap on a long tail, as 99999 is on values up to 41310.

    On a logarithmic scale, its gap is then under twice the range of its neighbours.
    """
    highest, lowest = candidate.other_values[[0, _NEIGHBOURS - 1]]
    code = candidate.codes[0]
    if len(candidate.codes) > 1 or code < 100 or not 0 < lowest < highest:
        return False
    return code / highest < min(_MAX_TOP_CODE_RATIO, (highest / lowest) ** 2)


def _are_date_codes(candidate: _SentinelCandidate) -> bool:
    is_boundary = np.array(list(map(_is_year_boundary, candidate.codes.tolist())))
    if candidate.gap > _FAR_YEARS * _YEAR:
        is_repeated = candidate.counts >= _MIN_REPEATS
        return bool((is_boundary | is_repeated | (candidate.codes >= _YEAR_3000)).all())
    return candidate.gap > _NEAR_YEARS * _YEAR and candidate.is_spike and bool(is_boundary.all())


def _is_nines(value: float) -> bool:
    return abs(value) > 90 and bool(_NINES.fullmatch(format_exact_number(value)))


def _has_code_digits(value: float) -> bool:
    return _is_nines(value) or bool(_LONG_REPDIGIT.fullmatch(format_exact_number(value)))


def _is_year_boundary(seconds: float) -> bool:
    """Return whether `seconds` is on 30 or 31 December or 1 January, like databases' limits."""
    return str(np.datetime64(int(seconds // DAY), "D")).endswith(_BOUNDARY_DAYS)
