"""Match rows against additive rules, and sum the points of the matching rules.

A row's matching rules are the intersection of its value classes' bitsets, from `value_classes`.
With probabilistic cells, a rule matches with the product of the probabilities that each cell passes
it, and the row gets its expected total.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Flags, Floats, Ints, gather_segments
from ..core.dictionary_array import Cells, DictionaryArray
from ..core.hashing import factorize_hashes, hash_rows
from ..data.column import Column
from ..data.condition import Condition
from ..statistics.target_statistics import TargetBatch
from .value_classes import ValueClassColumn, build_column_masks, match_in_chunks

# The number of multi-column rules that `list_possible_totals` tracks exactly. Each can double its
# work, so further ones are treated as independent, which may list an unreachable total.
_MAX_TRACKED_RULES = 8
_BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little") * 1.0


@dataclass(frozen=True)
class AdditiveMatches:
    """Each row's total points and matching rules."""

    total: Floats
    matched_bits: Ints
    """(rows, bytes): a bitset of the matching rules. It is empty for a row in `uncertain`."""
    uncertain: Ints
    """The indices of the rows that match some rule with a probability strictly between 0 and 1."""
    probabilities: Floats
    """(uncertain rows, rules): the probability that each rule matches."""

    def list_entries(self) -> tuple[Ints, Ints, Floats]:
        """Return parallel arrays of row, rule and probability, for every possible match."""
        rule_count = self.probabilities.shape[1]
        row, rule = np.unpackbits(
            self.matched_bits, axis=1, count=rule_count, bitorder="little"
        ).nonzero()
        uncertain_index, uncertain_rule = self.probabilities.nonzero()
        return (
            np.concatenate([row, self.uncertain[uncertain_index]]),
            np.concatenate([rule, uncertain_rule]),
            np.concatenate(
                [np.ones(len(row)), self.probabilities[uncertain_index, uncertain_rule]]
            ),
        )

    def sum_by_rule(self, rule_count: int, targets: TargetBatch) -> Floats:
        """Return (rule_count, statistics + 1): each rule's statistics, then its row count."""
        # Process eight rules at a time, by grouping the rows on the byte that has their bits.
        by_byte = (targets.sum_by_group(byte, len(_BYTE_BITS)) for byte in self.matched_bits.T)
        uncertain_count = len(self.uncertain)
        uncertain_statistics = targets.select_rows(self.uncertain).sum_by_group(
            np.arange(uncertain_count), uncertain_count
        )
        return (
            np.concatenate([_BYTE_BITS.T @ statistics for statistics in by_byte])[:rule_count]
            + self.probabilities.T @ uncertain_statistics
        )

    def group_by_prediction(self) -> tuple[Ints, Ints]:
        """Group rows that must get one prediction. Return the first rows and the group ids."""
        seeds = np.zeros(len(self.total), np.uint64)
        seeds[self.uncertain] = 1 + self.uncertain
        group_ids, first_rows = factorize_hashes(hash_rows([self.total], seeds))
        return first_rows, group_ids


class AdditiveMatcher:
    def __init__(
        self,
        rules: Sequence[Sequence[Condition]],
        columns: Sequence[Column],
        points: Sequence[float],
    ) -> None:
        self.points = np.array(points, np.float64)
        self.column_masks = list(build_column_masks(rules, columns))
        byte_count = (len(rules) + 7) // 8
        self.byte_masks = [
            np.ascontiguousarray(masks.bits.view(np.uint8)[:, :byte_count])
            for masks in self.column_masks
        ]
        self.all_rules_mask = np.packbits(np.ones(len(rules), bool), bitorder="little")
        # For each group of eight rules, the points for every value of their byte.
        self.points_by_byte = (
            np.pad(self.points, (0, -len(rules) % 8)).reshape(-1, 8) @ _BYTE_BITS.T
        )

    def match(self, cells: Mapping[str, Cells], row_count: int) -> AdditiveMatches:
        """Match `row_count` rows. `cells` must include every column that the rules use."""
        columns = [masks.classify_cells(cells[masks.column]) for masks in self.column_masks]

        def match_chunk(rows: slice) -> AdditiveMatches:
            value_classes = [column.classify_rows(rows) for column in columns]
            matched, is_mixture = np.tile(self.all_rules_mask, (rows.stop - rows.start, 1)), False
            for column, value_class, byte_mask in zip(
                columns, value_classes, self.byte_masks, strict=True
            ):
                matched &= byte_mask.take(value_class, axis=0, mode="clip")
                is_mixture = (
                    is_mixture if column.members is None else is_mixture | (value_class < 0)
                )
            uncertain = np.flatnonzero(is_mixture)
            probabilities = self._compute_match_probabilities(
                columns, [value_class[uncertain] for value_class in value_classes], len(uncertain)
            )
            is_certain = ((probabilities == 0) | (probabilities == 1)).all(axis=1)
            matched[uncertain] = np.packbits(
                (probabilities == 1) & is_certain[:, None], 1, "little"
            )
            total = np.sum(
                [
                    points.take(byte)
                    for points, byte in zip(self.points_by_byte, matched.T, strict=True)
                ],
                0,
            )
            uncertain, probabilities = uncertain[~is_certain], probabilities[~is_certain]
            total[uncertain] = (probabilities * self.points).sum(axis=1)
            return AdditiveMatches(total, matched, uncertain + rows.start, probabilities)

        return match_in_chunks(match_chunk, row_count)

    def _unpack_masks(self, mask_index: int) -> Floats:
        """Return (value classes, rules) for one column: 1 where the value class passes the rule."""
        return np.unpackbits(self.byte_masks[mask_index], 1, len(self.points), "little").astype(
            np.float64
        )

    def _compute_match_probabilities(
        self, columns: list[ValueClassColumn], value_classes: list[Ints], row_count: int
    ) -> Floats:
        """Return (row_count, rules): the probability that each rule matches."""
        probabilities = np.ones((row_count, len(self.points)))
        for mask_index, (column, value_class) in enumerate(
            zip(columns, value_classes, strict=True) if row_count else ()
        ):
            passes = self._unpack_masks(mask_index)
            column_probabilities = passes.take(value_class, axis=0, mode="clip")
            is_mixture = value_class < 0
            if (
                column.members is not None
                and isinstance(column.cells, DictionaryArray)
                and is_mixture.any()
            ):
                offsets, item = gather_segments(column.cells.offsets, -1 - value_class[is_mixture])
                passing, weights = passes[column.members[item]], column.cells.fractions[item, None]
                pass_weight = np.add.reduceat(passing * weights, offsets[:-1])
                fail_weight = np.add.reduceat((1 - passing) * weights, offsets[:-1])
                # The quotient is exactly 1 if every value passes.
                column_probabilities[is_mixture] = pass_weight / (pass_weight + fail_weight)
            probabilities *= column_probabilities
        return probabilities

    def _find_dependencies(self) -> tuple[list[Flags], Flags]:
        """Return each column's (value classes, rules) pass mask, and a (columns, rules) mask.

        The second is true where the column can fail the rule.
        """
        passes = [
            self._unpack_masks(mask_index) > 0 for mask_index in range(len(self.column_masks))
        ]
        dependencies = np.array([~by_class.all(axis=0) for by_class in passes], bool)
        return passes, dependencies.reshape(len(passes), len(self.points))

    def compute_total_range(self) -> tuple[float, float]:
        """Return an interval that contains every possible total.

        It is exact if each rule uses one column. Other rules are treated as independent.
        """
        passes, dependencies = self._find_dependencies()
        column_counts, points = dependencies.sum(axis=0), self.points
        contributions = [
            points[column_counts == 0].sum(keepdims=True),
            *(np.array([0.0, term]) for term in points[column_counts > 1]),
            *(
                by_class @ (points * (depends & (column_counts == 1)))
                for by_class, depends in zip(passes, dependencies, strict=True)
            ),
        ]
        return float(sum(map(np.min, contributions))), float(sum(map(np.max, contributions)))

    def list_possible_totals(self) -> Floats:
        """Return the totals that rows can have, in ascending order.

        This is dynamic programming over columns. A state is a partial total and the set of rules
        that can still match.
        """
        passes, dependencies = self._find_dependencies()
        column_counts, points = dependencies.sum(axis=0), self.points.astype(np.int64)
        tracked, untracked = np.split(np.flatnonzero(column_counts > 1), [_MAX_TRACKED_RULES])
        bits, scale = 1 << np.arange(len(tracked)), 1 << len(tracked)
        # A state is total * scale + a bit for each tracked rule that no column has failed.
        states = points[column_counts == 0].sum(keepdims=True) * scale + bits.sum()
        for index, (by_class, depends) in enumerate(zip(passes, dependencies, strict=True)):
            steps = np.unique(
                by_class @ (points * (depends & (column_counts == 1))) * scale
                + by_class[:, tracked] @ bits
            )
            total, satisfiable = np.divmod(states[:, None], scale)
            total, satisfiable = total + steps // scale, satisfiable & steps
            is_complete = ~dependencies[index + 1 :, tracked].any(axis=0)
            total += ((satisfiable[..., None] & bits[is_complete]) > 0) @ points[
                tracked[is_complete]
            ]
            states = np.unique(total * scale + (satisfiable & bits[~is_complete].sum()))
        totals = states // scale
        for rule_points in points[untracked]:
            totals = np.union1d(totals, totals + rule_points)
        return totals.astype(np.float64)
