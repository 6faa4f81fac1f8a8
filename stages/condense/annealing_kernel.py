"""The kernel that anneals a first-match rule list: its moves, its cost, and the loop over both.

They share a file because numba's cache does not detect a change to a callee in another file.

A rule is a (2, max_conditions + 1) array: its conditions' features in row 0, their codes in row 1,
and the condition count in `rule[0, -1]`. Rules are stored in a pool, each with its bitset and its
penalty, and a list is an array of pool indices. A move edits at most one rule, in a spare pool
entry, and rearranges the list; only the rules from the first change on are re-evaluated.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...model.core.arrays import Floats, Ints
from ...model.core.jit import find_lowest_bit, inline, kernel, popcount
from ..shared.search.codes import NEGATED, OR_MISSING, SLOT_STRIDE
from ..shared.search.missing_sides import HIGH_SIDE, LOW_SIDE
from .problem import (
    BUDGET,
    PRECISION,
    RECALL,
    AnnealingProblem,
    FallingCost,
    MatrixCost,
    RegressionCost,
)
from .proposals import ProposalForest

# The move types, each with the end of its range among 100 equally likely draws.
_INSERT, _INSERT_ONE, _COPY, _DELETE, _MOVE = 24, 28, 36, 40, 50
_DROP, _ADD, _REPLACE = 56, 68, 78  # The remaining draws adjust a condition.
_MIN_GAIN = 1e-9  # Nats; a smaller change is rounding error.


class Schedule(NamedTuple):
    move_count: int
    temperature: float
    cooling: float
    trim: bool
    """Whether to remove, after the moves, each rule and condition whose removal lowers the cost."""


class Workspace(NamedTuple):
    """The arrays in which the kernel works."""

    rules: Ints
    """The pool of rules."""
    covers: Ints
    """The bitset of the samples that pass each rule of the pool."""
    penalties: Floats
    """The penalty for the conditions of each rule of the pool."""
    last_used: Ints
    """The last iteration at which each rule of the pool was in the list."""
    order: Ints
    trial: Ints
    reaching: Ints
    """The bitset of the samples that reach each position of the list."""
    prefix_costs: Floats
    """For each position: the data cost and the penalty of the rules above it, then the three
    running values of `_compute_falling_cost`.
    """
    scratch: Ints


@inline
def _draw_integer(state: Ints, bound: Any) -> Any:
    """Return a random integer in `range(bound)`, from Knuth's 64-bit congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(((state[0] >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@inline
def _drop_condition(rule: Ints, index: int) -> None:
    rule[0, -1] -= 1
    rule[0, index], rule[1, index] = rule[0, rule[0, -1]], rule[1, rule[0, -1]]


@inline
def _add_condition(problem: AnnealingProblem, rule: Ints, feature: Any, code: Any) -> None:
    """Add a condition if `rule` has capacity. A second mask on a feature intersects the first."""
    size = rule[0, -1]
    for index in range(size):
        if rule[0, index] == feature and not problem.indexed[feature]:
            rule[1, index] &= code
            return
        if rule[0, index] == feature and not (rule[1, index] ^ code) & NEGATED:
            return
    if size < rule.shape[1] - 1 and problem.first_row[feature] >= 0:
        rule[0, size], rule[1, size], rule[0, -1] = feature, code, size + 1


@inline
def _add_random_condition(
    problem: AnnealingProblem, paths: ProposalForest, rule: Ints, state: Ints
) -> None:
    """Add a condition from `paths` or, one time in four, a uniformly random one."""
    if len(paths.code) and _draw_integer(state, 4):
        node = _draw_integer(state, len(paths.code))
        _add_condition(problem, rule, paths.feature[node], paths.code[node])
        return
    feature = problem.searched[_draw_integer(state, len(problem.searched))]
    slot, negated = _draw_integer(state, problem.slot_counts[feature]), _draw_integer(state, 2)
    missing_flag = _draw_integer(state, 2) * problem.has_missing[feature]
    if problem.indexed[feature]:
        _add_condition(
            problem, rule, feature, slot * SLOT_STRIDE + negated * NEGATED + missing_flag
        )
    else:
        _add_condition(
            problem,
            rule,
            feature,
            ((2 << slot) ^ ((2 << problem.slot_counts[feature]) - 2) * negated) + missing_flag,
        )


@inline
def _adjust_condition(problem: AnnealingProblem, rule: Ints, index: int, state: Ints) -> None:
    """Shift a threshold, toggle one value of a set, or toggle `OR_MISSING`."""
    feature, code = rule[0, index], rule[1, index]
    if problem.has_missing[feature] and _draw_integer(state, 4) == 0:
        rule[1, index] = code ^ OR_MISSING
    elif problem.indexed[feature]:
        max_shift = 1 + (problem.slot_counts[feature] >> (1 + _draw_integer(state, 6)))
        slot = code // SLOT_STRIDE + (1 + _draw_integer(state, max_shift)) * (
            2 * _draw_integer(state, 2) - 1
        )
        rule[1, index] = (
            min(max(slot, 0), problem.slot_counts[feature] - 1) * SLOT_STRIDE + code % SLOT_STRIDE
        )
    else:
        rule[1, index] = code ^ (2 << _draw_integer(state, problem.slot_counts[feature]))


@inline
def _get_missing_side(problem: AnnealingProblem, feature: Any, code: Any) -> int:
    """Return the side flag of a threshold with `OR_MISSING`, and 0 for any other condition."""
    is_threshold = code // SLOT_STRIDE < problem.slot_counts[feature] - 1
    if code & OR_MISSING and problem.ordered[feature] and is_threshold:
        return HIGH_SIDE if code & NEGATED else LOW_SIDE
    return 0


@inline
def _clear_side_conflicts(
    problem: AnnealingProblem, rule: Ints, rules: Ints, order: Ints, size: int, replaced: int
) -> None:
    """Clear `OR_MISSING` in `rule` where another rule passes missing values on the opposite side.

    The other rules are the fixed ones, and those of `order[:size]` except at position `replaced`.
    """
    for index in range(rule[0, -1]):
        feature = rule[0, index]
        side = _get_missing_side(problem, feature, rule[1, index])
        other_sides = problem.fixed_sides[feature]
        for position in range(size if side else 0):
            other = rules[order[position]]
            for other_index in range(other[0, -1]):
                if other[0, other_index] == feature and position != replaced:
                    other_sides |= _get_missing_side(problem, feature, other[1, other_index])
        if side and other_sides & ~side:
            rule[1, index] ^= OR_MISSING


@inline
def _compute_cover(problem: AnnealingProblem, rule: Ints, cover: Ints, union: Ints) -> float:
    """Write to `cover` the bitset of the samples that pass `rule`, and return its penalty."""
    bits, word_count, penalty = problem.bits, len(cover), 0.0
    zeros, ones = np.uint64(0), ~np.uint64(0)
    for word in range(word_count):
        cover[word] = ones
    for index in range(rule[0, -1]):
        feature, code = rule[0, index], rule[1, index]
        missing_row = problem.first_row[feature]
        if problem.indexed[feature]:
            negated, row = code & NEGATED != 0, missing_row + 1 + code // SLOT_STRIDE
            penalty_row, set_size = row, 1 - problem.ordered[feature]
            if problem.forbidden[row, np.int64(negated)]:
                return np.inf
            for word in range(word_count):
                union[word] = bits[row, word]
        else:
            values = code >> 1
            negated = 2 * popcount(values) > problem.slot_counts[feature]
            if negated:
                values ^= (1 << problem.slot_counts[feature]) - 1
            set_size = popcount(values)
            penalty_row = missing_row + set_size
            for word in range(word_count):
                union[word] = zeros
            while values:
                row = missing_row + 1 + find_lowest_bit(values)
                values &= values - 1
                for word in range(word_count):
                    union[word] |= bits[row, word]
        # `union` has no missing samples; they are added if they get the same result as its samples.
        or_missing = code & OR_MISSING != 0
        missing_mask = ones if or_missing != negated else zeros
        negation_mask = ones if negated else zeros
        for word in range(word_count):
            cover[word] &= (union[word] | (bits[missing_row, word] & missing_mask)) ^ negation_mask
        # Of two equivalent conditions, the simpler is slightly cheaper.
        penalty += problem.penalties[penalty_row] * (
            1 + 0.05 * or_missing + 0.02 * (negated and set_size > 0)
        )
    return penalty


@inline
def _compute_prediction_cost(
    matrix_cost: MatrixCost | None, class_start: Ints, remaining: Ints, cover: Ints
) -> float:
    """Return a rule's minimum prediction cost, plus a multiple of its standard deviation."""
    if matrix_cost is None:
        return 0.0
    costs = matrix_cost.matrix
    class_counts = matrix_cost.class_counts
    prediction_costs = matrix_cost.prediction_costs
    total = 0
    for prediction in range(len(class_counts)):
        prediction_costs[prediction] = 0.0
    for label in range(len(class_counts)):
        count = 0
        for word in range(class_start[label], class_start[label + 1]):
            count += popcount(remaining[np.uint64(word)] & cover[np.uint64(word)])
        class_counts[label], total = count, total + count
        if count:  # With many classes, most counts are zero.
            for prediction in range(len(class_counts)):
                prediction_costs[prediction] += class_counts[label] * costs[label, prediction]
    best, min_cost, squares = 0, np.inf, 0.0
    for prediction in range(len(class_counts)):
        if prediction_costs[prediction] < min_cost:
            best, min_cost = prediction, prediction_costs[prediction]
    for label in range(len(class_counts)):
        squares += class_counts[label] * costs[label, best] ** 2
    deviation = math.sqrt(max(0.0, squares - min_cost * min_cost / max(1, total)))
    return matrix_cost.per_error * min_cost + matrix_cost.per_deviation * deviation


@inline
def _remove_class_samples(class_start: Ints, label: int, remaining: Ints, cover: Ints) -> int:
    """Clear the samples of class `label` in `cover` from `remaining`, and return their count."""
    count = 0
    for index in range(class_start[label], class_start[label + 1]):
        word = np.uint64(index)
        count += popcount(remaining[word] & cover[word])
        remaining[word] &= ~cover[word]
    return count


@inline
def _apply_regression_rule(
    regression: RegressionCost,
    problem: AnnealingProblem,
    remaining: Ints,
    cover: Ints,
    previous_mean: float,
) -> tuple[float, float, float]:
    """Clear `cover` from `remaining`; return those samples' maximum row count, cost and mean."""
    sample_count, max_rows, weight, total, squares = 0, 0.0, 0.0, 0.0, 0.0
    for target_bin in range(len(problem.class_start) - 1):
        count = _remove_class_samples(problem.class_start, target_bin, remaining, cover)
        sample_count = sample_count + count
        max_rows = max_rows + count * problem.max_rows_per_sample[target_bin]
        weight += count * regression.moments[target_bin, 0]
        total += count * regression.moments[target_bin, 1]
        squares += count * regression.moments[target_bin, 2]
    if not sample_count:
        return 0.0, 0.0, previous_mean
    mean = total / weight
    if regression.is_falling and mean >= previous_mean - _MIN_GAIN:
        return max_rows, np.inf, mean
    error = squares - total * total / (weight + regression.prior_samples)
    variance = squares / weight - mean**2
    cost = (
        regression.per_squared_error * error
        + regression.per_variance * variance
        + problem.by_total[sample_count]
    )
    return max_rows, cost, mean


@inline
def _apply_rule(
    regression: RegressionCost | None,
    problem: AnnealingProblem,
    remaining: Ints,
    cover: Ints,
    rate: float,
) -> tuple[float, float, int, int, float]:
    """Clear the samples of `cover` from `remaining`.

    Return their maximum row count, their cost, their count, the count of the last class, and the
    list's running `rate`. For regression, `rate` is this rule's mean; otherwise
    `_compute_falling_cost` updates it.
    """
    if regression is not None:
        max_rows, cost, mean = _apply_regression_rule(regression, problem, remaining, cover, rate)
        return max_rows, cost, 0, 0, mean
    sample_count, count, max_rows, weight, squares, top_weight = 0, 0, 0.0, 0.0, 0.0, 0.0
    cost = _compute_prediction_cost(problem.costs, problem.class_start, remaining, cover)
    for label in range(len(problem.class_start) - 1):
        count = _remove_class_samples(problem.class_start, label, remaining, cover)
        if count:
            unit_weight = problem.error_weight[label]
            sample_count = sample_count + count
            max_rows = max_rows + count * problem.max_rows_per_sample[label]
            weight = weight + count * unit_weight
            squares = squares + count * unit_weight * unit_weight
            top_weight, cost = max(top_weight, count * unit_weight), cost - problem.by_class[count]
    # Half the standard deviation of the top class's margin over all other classes.
    deviation = (
        math.sqrt(max(0.0, squares - (2 * top_weight - weight) ** 2 / max(1, sample_count))) / 2
    )
    cost += problem.per_error * (weight - top_weight) + problem.per_deviation * deviation
    return max_rows, cost + problem.by_total[sample_count], sample_count, count, rate


@inline
def _compute_falling_cost(
    falling: FallingCost | None,
    sample_count: int,
    last_class_count: int,
    rate: float,
    flagged: float,
    recall: float,
) -> tuple[float, float, float, float]:
    """Return the cost that one more rule adds to a falling list, and the new running values.

    `rate` is the last rule's positive rate. `flagged` and `recall` are the fractions of the total
    weight and of the positive class's weight that the rules so far match.
    """
    if falling is None:
        return 0.0, rate, flagged, recall
    positives = last_class_count if falling.positive else sample_count - last_class_count
    negatives = sample_count - positives
    rule_rate = (positives + falling.prior_positives) / (sample_count + falling.prior_samples)
    if rule_rate >= rate:
        return np.inf, rate, flagged, recall
    flagged_positives = recall / falling.recall_per_positive * falling.positive_weight
    negatives_above = (flagged - flagged_positives) / falling.negative_weight
    cost = falling.by_positives[positives] + falling.per_pair * positives * (
        negatives_above + negatives / 2
    )
    flagged += positives * falling.positive_weight + negatives * falling.negative_weight
    if falling.target == RECALL:
        cost += (recall < falling.level) * falling.per_miss * negatives
    elif falling.target == BUDGET:
        cost += (flagged > falling.level) * falling.per_miss * positives
    elif falling.target == PRECISION and flagged:
        required = min(1.0, falling.level + falling.margin / math.sqrt(flagged)) * flagged
        cost += (
            (flagged_positives + positives * falling.positive_weight < required - _MIN_GAIN)
            * falling.per_miss
            * positives
        )
    return cost, rule_rate, flagged, recall + positives * falling.recall_per_positive


@inline
def _evaluate_list(
    problem: AnnealingProblem,
    work: Workspace,
    order: Ints,
    size: int,
    first: int,
    bound: float,
    commit: bool,
) -> tuple[float, int]:
    """Return the cost and size of the list `order`, which equals the current one before `first`.

    Return infinity as soon as the cost must exceed `bound`. Rules that no sample reaches are
    skipped. With `commit`, they are removed from `order`, and `work.reaching` and
    `work.prefix_costs` are updated.
    """
    reaching, prefix, remaining = work.reaching, work.prefix_costs, work.scratch
    cost, penalty, new_size = prefix[first, 0], prefix[first, 1], first
    rate, flagged, recall = prefix[first, 2], prefix[first, 3], prefix[first, 4]
    for word in range(len(remaining)):
        remaining[word] = reaching[first, word]
    for position in range(first, size):
        rule = order[position]
        cover = work.covers[rule]
        max_rows, rule_cost, count, last_count, rate = _apply_rule(
            problem.regression, problem, remaining, cover, rate
        )
        if max_rows:
            falling_cost, rate, flagged, recall = _compute_falling_cost(
                problem.falling, count, last_count, rate, flagged, recall
            )
            cost, penalty = cost + rule_cost + falling_cost, penalty + work.penalties[rule]
            if max_rows < problem.min_rows or cost + penalty / 2 > bound:
                return np.inf, size
            if commit:
                order[new_size], prefix[new_size + 1, 0], prefix[new_size + 1, 1] = (
                    rule,
                    cost,
                    penalty,
                )
                prefix[new_size + 1, 2], prefix[new_size + 1, 3], prefix[new_size + 1, 4] = (
                    rate,
                    flagged,
                    recall,
                )
                for word in range(len(remaining)):
                    reaching[new_size + 1, word] = remaining[word]
            new_size += 1
    max_rows, rule_cost, count, last_count, rate = _apply_rule(
        problem.regression, problem, remaining, problem.all_samples, rate
    )
    cost += _compute_falling_cost(problem.falling, count, last_count, rate, flagged, recall)[0]
    if (max_rows < problem.min_rows or not max_rows) and new_size:
        return np.inf, size
    return cost + rule_cost + penalty * (1 + 1 / (1 + penalty * problem.taper)) / 2, new_size


@inline
def _mutate_rule(
    problem: AnnealingProblem, paths: ProposalForest, move: int, rule: Ints, state: Ints
) -> None:
    """Turn `rule`, a copy of a rule of the list, into the rule that `move` inserts."""
    if move < _INSERT_ONE:
        rule[0, -1] = 0
        node = _draw_integer(state, len(paths.code)) if move < _INSERT and len(paths.code) else -1
        keep_chance = 2 + _draw_integer(state, 3)  # Each condition's chance, out of four.
        while node >= 0:
            if _draw_integer(state, 4) < keep_chance:
                _add_condition(problem, rule, paths.feature[node], paths.code[node])
            node = paths.parent[node]
        if rule[0, -1] == 0:
            _add_random_condition(problem, paths, rule, state)
        return
    if move < _COPY:
        move = _MOVE + _draw_integer(state, 100 - _MOVE)
    index = _draw_integer(state, rule[0, -1])
    if move >= _REPLACE:
        _adjust_condition(problem, rule, index, state)
        return
    if move < _DROP or move >= _ADD:
        _drop_condition(rule, index)
    if move >= _DROP:
        _add_random_condition(problem, paths, rule, state)


@inline
def _copy_rule(source: Ints, destination: Ints) -> None:
    for index in range(source.shape[1]):
        destination[0, index], destination[1, index] = source[0, index], source[1, index]


@kernel
def run_moves(
    problem: AnnealingProblem, paths: ProposalForest, work: Workspace, schedule: Schedule,
    current: Ints, size: int,
    best: Ints, best_size: int, best_cost: float, state: Ints,
) -> tuple[int, int, float]:  # fmt: skip
    """Run `schedule` on `current[:size]`; return its new size, and the size and cost of `best`."""
    rules, covers, penalties, last_used, order, trial, reaching, _, scratch = work
    move_count, temperature, cooling, trim = schedule
    capacity, word_count = len(best), len(problem.all_samples)
    for word in range(word_count):
        reaching[0, word] = problem.all_samples[word]
    for position in range(size):
        order[position] = position
        _copy_rule(current[position], rules[position])
        penalties[position] = _compute_cover(problem, rules[position], covers[position], scratch)
    cost, size = _evaluate_list(problem, work, order, size, 0, np.inf, True)
    spare = capacity
    iteration = sweep = 0
    while True:
        if cost < best_cost - _MIN_GAIN:
            best_cost, best_size = cost, size
            for position in range(size):
                _copy_rule(rules[order[position]], best[position])
        iteration += 1
        temperature *= cooling
        # A move removes the rule at `remove_at` and inserts `entry` at `insert_at`; -1 is none.
        remove_at, insert_at, entry, bound = -1, -1, spare, cost - _MIN_GAIN
        if iteration <= move_count:
            move = _draw_integer(state, 100 if size else _INSERT_ONE)
            chosen = _draw_integer(state, size)
            bound = cost - temperature * math.log((_draw_integer(state, 1 << 30) + 1) / (1 << 30))
            if move < _COPY:
                insert_at = _draw_integer(state, size + 1)
            elif move < _DELETE:
                remove_at = chosen
            elif move < _MOVE:
                remove_at, insert_at, entry = chosen, _draw_integer(state, size), order[chosen]
            else:
                remove_at = insert_at = chosen
            if insert_at >= 0 and entry == spare:
                _copy_rule(rules[order[chosen]], rules[spare])
                _mutate_rule(problem, paths, move, rules[spare], state)
        elif trim and sweep < size * best.shape[2]:
            remove_at, index = sweep // best.shape[2], sweep % best.shape[2]
            sweep += 1
            if index < rules[order[remove_at], 0, -1]:
                insert_at = remove_at
                _copy_rule(rules[order[remove_at]], rules[spare])
                _drop_condition(rules[spare], index)
            elif index > rules[order[remove_at], 0, -1]:
                continue
        else:
            for position in range(size):
                _copy_rule(rules[order[position]], current[position])
            return size, best_size, best_cost
        if insert_at >= 0 and entry == spare:
            if rules[spare, 0, -1] == 0 or (remove_at < 0 and size == capacity):
                continue
            _clear_side_conflicts(problem, rules[spare], rules, order, size, remove_at)
            penalties[spare] = _compute_cover(problem, rules[spare], covers[spare], scratch)
            if penalties[spare] == np.inf:
                continue
        count = 0
        for position in range(size + 1):
            if count == insert_at:
                trial[count] = entry
                count += 1
            if position < size and position != remove_at:
                trial[count] = order[position]
                count += 1
        first = min(remove_at if remove_at >= 0 else size, insert_at if insert_at >= 0 else size)
        # Evaluate the trial list and, if it is accepted, evaluate it again to commit it.
        for commit in (False, True):
            trial_cost, trial_size = _evaluate_list(
                problem, work, trial, count, first, bound, commit
            )
            if trial_cost > bound:
                break
            if commit:
                cost, size, sweep, spare = trial_cost, trial_size, 0, 0
                order, trial = trial, order
                for position in range(size):
                    last_used[order[position]] = iteration
                while last_used[spare] == iteration:
                    spare += 1
