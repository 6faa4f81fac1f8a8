"""Naive reference implementations of tree growing and prediction, and random test tables.

A probabilistic row is expanded into every combination of its values, weighted by exact fractions.
All cells are then single-valued, so this code shares none of the product's bins, fractional rows or
bitsets.
"""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import pandas as pd

from rulemill.model import Condition, Rule, RuleSet
from rulemill.pipeline import run

PROBABILISTIC_KINDS = ("one-of", "weighted")

# Tables


@dataclass
class Dataset:
    """Rows as dicts. A missing cell is None, and a probabilistic cell is a Counter of votes."""

    kinds: dict[str, str]
    rows: list[dict]
    """Each row has the features, the target `y` and the repeat count `n`."""
    target_kind: str = "category"

    def to_records(self):
        kinds = self.kinds | {"y": self.target_kind, "n": "number"}
        return [
            {name: format_cell(cell, kinds[name]) for name, cell in row.items()}
            for row in self.rows
        ]

    def to_frame(self):
        return pd.DataFrame(self.to_records())

    def build_table_steps(self, substitute=False):
        columns = self.kinds | {"y": self.target_kind}
        # The reference implementation takes every number for a quantity.
        options = {name: {"kind": kind, "sentinels": []} for name, kind in columns.items()}
        return [
            {"stage": "load", "target": "y", "count": "n", "columns": options},
            *[{"stage": "consistency-substitute"}] * substitute,
            *[{"stage": "lcm-expand"}] * ("one-of" in columns.values()),
        ]

    def learn(self, substitute=False, **options):
        return learn_leaf_rules(self.to_frame(), self.build_table_steps(substitute), **options)


def learn_leaf_rules(frame, table_steps, **options):
    steps = [*table_steps, {"stage": "split-criterion", **options}, {"stage": "leaf-probability"}]
    return run({"steps": steps}, data=frame)["leaf-probability"]


def learn_unpruned_rules(frame, columns=None, **options):
    """Return the rules of an unpruned tree for the target `y`, by default with pure leaves."""
    load_step = {"stage": "load", "target": "y", "columns": columns or {}}
    return learn_leaf_rules(
        frame, [load_step], **{"criterion": "information-gain", "min_leaf": 1, **options}
    )


def format_cell(cell, kind):
    if not isinstance(cell, Counter):
        return cell
    if kind == "one-of":
        return ", ".join(value or "?" for value in cell.elements())
    return ", ".join(f"{value or '?'}:{votes}" for value, votes in cell.items())


def generate_cell(rng, kind, values, missing_rate, mixture_rate=0.35):
    if rng.random() < missing_rate:
        return None
    if kind in PROBABILISTIC_KINDS and rng.random() < mixture_rate:
        return Counter(
            rng.choices([*values, None] if missing_rate else values, k=rng.randint(2, 4))
        )
    return rng.choice(values)


def generate_dataset(rng, kinds=None, size=None):
    kinds = kinds or rng.choices(["category", "number", *PROBABILISTIC_KINDS], k=rng.randint(1, 4))
    kinds = {f"c{i}": kind for i, kind in enumerate(kinds)}
    numbers = [quarters / 4 for quarters in range(-20, 120)]
    values = {
        name: rng.sample(numbers, rng.randint(2, 12))
        if kind == "number"
        else list("abcdefg"[: rng.randint(2, 7)])
        for name, kind in kinds.items()
    }
    missing_rates = {name: rng.choice([0, 0, 0.15]) for name in kinds}
    classes = list("pqrst"[: rng.randint(2, 5)])
    target_kind = rng.choice(["category", "category", *PROBABILISTIC_KINDS])
    max_repeats = rng.choice([1, 4])
    rows = []
    for i in range(size or rng.randint(8, 36)):
        if rows and rng.random() < 0.2:
            row = rng.choice(rows)
        else:
            row = {
                name: generate_cell(rng, kinds[name], values[name], missing_rates[name] * (i > 0))
                for name in kinds
            }
        y = classes[i] if i < 2 else generate_cell(rng, target_kind, classes, 0)
        rows.append(row | {"y": y, "n": rng.randint(1, max_repeats)})
    return Dataset(kinds, rows, target_kind)


def generate_new_data(rng, data, size):
    """Generate rows with missing cells, unseen values, and numbers that hit most thresholds."""
    values = {"number": [tenths / 10 for tenths in range(-60, 310, 5)]}
    rows = [
        {
            name: generate_cell(rng, kind, values.get(kind, list("abcdefgz")), 0.1, 0.7)
            for name, kind in data.kinds.items()
        }
        for _ in range(size)
    ]
    return Dataset(data.kinds, rows)


def compute_value_probabilities(cell):
    if not isinstance(cell, Counter):
        return {cell: Fraction(1)}
    return {value: Fraction(votes, cell.total()) for value, votes in cell.items()}


def expand_row(row, names):
    """Yield each combination of values of the columns `names` in `row`, with its probability."""
    for combination in product(*(compute_value_probabilities(row[name]).items() for name in names)):
        values = {name: value for name, (value, _) in zip(names, combination, strict=True)}
        yield values, math.prod((probability for _, probability in combination), start=Fraction(1))


# Prediction


def is_satisfied(condition, value):
    if value is None:
        return condition.or_missing or condition.op == "missing"
    return {
        "in": lambda: value in condition.values,
        "not in": lambda: value not in condition.values,
        "<=": lambda: value <= condition.value,
        ">": lambda: value > condition.value,
        "missing": lambda: False,
        "present": lambda: True,
    }[condition.op]()


def compute_match_probabilities(rules, row):
    """Return the probability that each rule is the first to match `row`, by rule index."""
    probabilities = Counter()
    for values, probability in expand_row(row, [column.name for column in rules.tested]):
        for index, rule in enumerate(rules.rules):
            if all(
                is_satisfied(condition, values[condition.column]) for condition in rule.conditions
            ):
                probabilities[index] += probability
                break
    return probabilities


def generate_rule_list(rng, learned, size):
    """Generate `size` overlapping rules on the columns of `learned`. A rule may repeat a column."""

    def generate_condition():
        column, or_missing = rng.choice(learned.columns), rng.random() < 0.3
        if rng.random() < 0.08:
            return Condition(column.name, rng.choice(["missing", "present"]))
        if column.numeric:
            threshold = rng.randint(-8, 56) / 2
            return Condition(column.name, rng.choice(["<=", ">"]), threshold, (), or_missing)
        values = tuple(sorted(rng.sample("abcdefg", rng.randint(1, 3))))
        return Condition(column.name, rng.choice(["in", "in", "not in"]), None, values, or_missing)

    def generate_rule(condition_count):
        counts = tuple(float(rng.randint(1, 9)) for _ in learned.classes)
        prediction = learned.classes[counts.index(max(counts))]
        probabilities = tuple(count / sum(counts) for count in counts)
        conditions = tuple(generate_condition() for _ in range(condition_count))
        return Rule(conditions, prediction, probabilities, counts, sum(counts))

    # A long list needs more conditions per rule, so that some rows reach its last rules.
    min_length = 1 if size < 20 else 4
    rules = (
        *(generate_rule(rng.randint(min_length, min_length + 2)) for _ in range(size - 1)),
        generate_rule(0),
    )
    return RuleSet(learned.columns, learned.target, learned.classes, rules, smoothing=0)


# Tree growing


class Sample(NamedTuple):
    values: dict
    label: tuple[str, ...]
    """The criterion's label: the class or, after substitution, the classes of the row's group."""
    weight: Fraction


class Split(NamedTuple):
    column: str
    branch_values: list[list]
    """The column's values that are routed to each branch."""
    counts: list[Counter]


def is_at_least(value, bound):
    return value >= bound - 1e-9 * max(1, abs(bound))


def find_first_best(items, score):
    scores = [score(item) for item in items]
    return next(item for item, s in zip(items, scores, strict=True) if is_at_least(s, max(scores)))


def compute_entropy(weights):
    total = sum(weights)
    return -sum(w / total * math.log2(w / total) for w in weights if w)


def compute_gini(weights):
    return 1 - sum((w / sum(weights)) ** 2 for w in weights)


def compute_gain(impurity, counts):
    parent_counts = sum(counts, Counter())
    child_impurity = sum(
        branch.total() / parent_counts.total() * impurity(branch.values()) for branch in counts
    )
    return impurity(parent_counts.values()) - child_impurity


SCORE_FUNCTIONS = {
    "information-gain": lambda counts: compute_gain(compute_entropy, counts),
    "gain-ratio": lambda counts: compute_gain(compute_entropy, counts),
    "gini": lambda counts: compute_gain(compute_gini, counts),
    "discernibility": lambda counts: sum(branch.total() / len(branch) for branch in counts),
}


def find_shortest_decimals(below, above):
    """Return the shortest decimals strictly between `below` and `above`.

    Candidates are ranked by decimal places, then digits, then distance from the midpoint. `below`
    itself replaces a candidate that is at least two digits longer.
    """
    below, above = Fraction(str(below)), Fraction(str(above))
    for decimal_count in range(20):
        unit = Fraction(1, 10**decimal_count)
        if steps := range(math.floor(below / unit) + 1, math.ceil(above / unit)):
            break
    keys = {
        step * unit: (len(str(abs(step)).rstrip("0") or "0"), abs(2 * step * unit - below - above))
        for step in steps
    }
    best = min(keys.values())
    candidates = [float(number) for number, key in keys.items() if key == best]

    def count_digits(number):
        return len(f"{abs(number):.10f}".replace(".", "").rstrip("0") or "0")

    return [
        float(below) if count_digits(n) - count_digits(float(below)) >= 2 else n for n in candidates
    ]


def sort_missing_last(values):
    return sorted(values, key=lambda value: (value is None, value))


@dataclass
class ReferenceGrower:
    data: Dataset
    substitute: bool
    criterion: str
    branching: str
    min_leaf: float
    max_depth: int | None

    def grow_nodes(self):
        """Return each node's depth, acceptable conditions and class weights, in preorder."""
        samples = self.build_samples()
        self.training_values = {
            name: {sample.values[name] for sample in samples} for name in self.data.kinds
        }
        return list(self.grow_subtree(samples, 0, [None]))

    def build_samples(self):
        def get_group_key(row):
            return tuple(
                frozenset(compute_value_probabilities(row[name]).items())
                for name in self.data.kinds
            )

        decisions = {}
        for row in self.data.rows:
            decisions.setdefault(get_group_key(row), set()).update(
                compute_value_probabilities(row["y"])
            )
        return [
            Sample(
                values,
                tuple(sorted(decisions[get_group_key(row)])) if self.substitute else (values["y"],),
                probability * row["n"],
            )
            for row in self.data.rows
            for values, probability in expand_row(row, [*self.data.kinds, "y"])
        ]

    def grow_subtree(self, samples, depth, conditions):
        counts = Counter()
        for sample in samples:
            counts[sample.values["y"]] += sample.weight
        yield depth, conditions, counts
        if depth == self.max_depth or len({sample.label for sample in samples}) < 2:
            return
        if split := self.choose_split(samples):
            for values, branch_conditions in self.list_branches(split):
                branch_samples = [
                    sample for sample in samples if sample.values[split.column] in values
                ]
                yield from self.grow_subtree(branch_samples, depth + 1, branch_conditions)

    def score_split(self, split):
        return SCORE_FUNCTIONS[self.criterion](split.counts)

    def choose_split(self, samples):
        score, best_splits = self.score_split, []
        for name in self.data.kinds:
            if splits := self.list_candidate_splits(name, samples):
                candidate_count = len(splits)
                # the direction of missing values is not an extra threshold
                if self.data.kinds[name] == "number":
                    candidate_count = len(
                        {frozenset(split.branch_values[0]) - {None} for split in splits}
                    )
                best_splits.append((find_first_best(splits, score), candidate_count))
        if self.criterion != "gain-ratio":
            return (
                find_first_best([split for split, _ in best_splits], score) if best_splits else None
            )
        total = sum(sample.weight for sample in samples)
        gains = [
            (split, score(split) - math.log2(candidate_count) / total)
            for split, candidate_count in best_splits
        ]
        gains = [(split, gain) for split, gain in gains if is_at_least(gain, 0)]
        ratios = [
            (split, gain / compute_entropy([branch.total() for branch in split.counts]))
            for split, gain in gains
            if is_at_least(gain, sum(gain for _, gain in gains) / len(gains))
        ]
        return find_first_best(ratios, lambda pair: pair[1])[0] if ratios else None

    def list_candidate_splits(self, name, samples):
        value_counts = {}
        for sample in samples:
            value_counts.setdefault(sample.values[name], Counter())[sample.label] += sample.weight
        splits = [
            Split(name, sides, [sum(map(value_counts.get, side), Counter()) for side in sides])
            for sides in self.enumerate_groupings(name, value_counts)
            if all(sides)
        ]
        return [s for s in splits if sum(c.total() >= self.min_leaf for c in s.counts) >= 2]

    def enumerate_groupings(self, name, value_counts):
        values = sort_missing_last(value_counts)
        if self.data.kinds[name] == "number":
            numbers = [value for value in values if value is not None]
            for cut in range(1, len(numbers) + 1):
                if None in values:
                    yield [[*numbers[:cut], None], numbers[cut:]]
                yield [numbers[:cut], values[cut:]]
            return
        if self.branching == "multiway":
            yield [[value] for value in values]
            return
        left_groups = [[value] for value in (values if len(values) > 2 else values[:1])]
        for ranked in self.enumerate_orderings(values, value_counts):
            left_groups += [ranked[:size] for size in range(2, len(values) - 1)]
        for left_group in left_groups:
            yield [
                sort_missing_last(left_group),
                [value for value in values if value not in left_group],
            ]

    def enumerate_orderings(self, values, value_counts):
        totals = sum(value_counts.values(), Counter())
        ranked_labels = sorted(totals, key=lambda label: (-totals[label], label))
        for label in ranked_labels[: 1 if len(totals) == 2 else 4]:
            yield sorted(values, key=lambda v: value_counts[v][label] / value_counts[v].total())

    def list_branches(self, split):
        """Return each branch's values, and the conditions that are acceptable for it."""
        name = split.column
        sides = split.branch_values
        known_values = self.training_values[split.column]
        is_numeric = self.data.kinds[name] == "number"

        def drop_missing(side):
            return tuple(value for value in sort_missing_last(side) if value is not None)

        def build_membership(side, op="in", with_missing=False):
            if not drop_missing(side):
                return [Condition(name, "missing")]
            return [Condition(name, op, None, drop_missing(side), with_missing)]

        if self.branching == "multiway" and not is_numeric:
            absent_values = known_values.difference(*sides)
            sides = [*sides, absent_values] if absent_values else sides
            return [(side, build_membership(side, with_missing=None in side)) for side in sides]
        weights = [branch.total() for branch in split.counts]
        is_binary = len(drop_missing(known_values)) == 2 and all(map(drop_missing, sides))
        if not is_numeric:
            sizes = [(len(drop_missing(side)), w) for side, w in zip(sides, weights, strict=True)]
            first, second = map(drop_missing, sides) if is_binary else sizes
            if first > second:
                sides, weights = sides[::-1], weights[::-1]
        if not all(map(drop_missing, sides)):
            return [
                (s, [Condition(name, "present" if drop_missing(s) else "missing")]) for s in sides
            ]
        takes_missing = [None in side for side in sides]
        if None in known_values and not any(takes_missing):
            takes_missing[weights[1] > weights[0]] = True
        if is_numeric:
            thresholds = find_shortest_decimals(
                drop_missing(sides[0])[-1], drop_missing(sides[1])[0]
            )
            conditions = [
                [Condition(name, op, threshold, (), or_missing) for threshold in thresholds]
                for op, or_missing in zip(("<=", ">"), takes_missing, strict=True)
            ]
        else:
            complement = (sides[1], "in") if is_binary else (sides[0], "not in")
            conditions = [
                build_membership(sides[0], "in", takes_missing[0]),
                build_membership(*complement, takes_missing[1]),
            ]
        return list(zip(sides, conditions, strict=True))


def compute_weighted_mean(weights):
    """Return the weighted mean of a Counter that maps `(target value,)` to its weight."""
    return sum(Fraction(y) * weight for (y,), weight in weights.items()) / weights.total()


def compute_weighted_variance(weights):
    target_mean = compute_weighted_mean(weights)
    return (
        sum((Fraction(y) - target_mean) ** 2 * w for (y,), w in weights.items()) / weights.total()
    )


class RegressionReferenceGrower(ReferenceGrower):
    """Treats each target value as a label, so that a branch's counts hold their distribution."""

    def score_split(self, split):
        parent_counts = sum(split.counts, Counter())
        residual = (
            sum(branch.total() * compute_weighted_variance(branch) for branch in split.counts)
            / parent_counts.total()
        )
        return compute_weighted_variance(parent_counts) - residual

    def enumerate_orderings(self, values, value_counts):
        yield sorted(values, key=lambda value: compute_weighted_mean(value_counts[value]))
