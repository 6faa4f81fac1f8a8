"""`check_criterion`: test a criterion on synthetic counts like those of the tree grower."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ..model.core.arrays import Floats
from ..model.core.errors import (
    RulemillError,
    TargetTypeError,
    locate_definition,
    quote_text,
    wrap_plugin_errors,
)
from ..model.statistics.target_statistics import MOMENT_COUNT
from .criterion import Criterion, get_by_column
from .splits import Splits

_NODE_COUNT = 13  # so that the candidate count never equals the branch or class count
_COLUMNS, _BY_VALUES = ("a", "b", "c"), ("x", "y", "z")
_SHAPES = ((2, 2), (2, 3), (4, 2), (3, 5))  # branches, classes
_TOLERANCE = 1e-7  # far above the rounding error from a different summation order
_COMMON_ARRAYS = ("used", "column", "node", "sizes", "total", "branch_shares")


class _CheckError(Exception):
    pass


@dataclass(frozen=True)
class _Harness:
    """Calls one method of a criterion on nodes that each have one candidate per column."""

    criterion: Criterion
    method: str
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    by_values: tuple[str, ...]
    """Empty if the criterion has no `by`."""
    depth: int = 0

    target_arrays: ClassVar[tuple[str, ...]] = (
        "counts",
        "counts_by",
        "parent",
        "shares",
        "entropy",
        "parent_entropy",
        "gain",
    )
    """The arrays of `Splits` that describe the target."""

    @property
    def target_fields(self) -> dict[str, Any]:
        return {"classes": self.classes}

    def list_checks(self) -> list[str]:
        """Return the names of the checks, except those from which the criterion is exempt."""
        exemptions = {
            "empty branches": self.criterion.binary_only,
            "order of classes": self.criterion.ordered_classes
            or "classes" not in self.target_fields,
        }
        return [name for name in CHECKS if not exemptions.get(name)]

    def compute_statistics(self, counts: Floats) -> Floats:
        return counts.copy()

    def build_splits(self, counts: Floats) -> Splits:
        """Build `Splits` from `counts`.

        Throughout this module, counts have shape (candidates, branches, values of `by`, classes).
        """
        node, column = np.divmod(np.arange(len(counts)), len(self.columns))
        alternatives = column + 1 if self.method == "rank" else None
        path_columns = np.eye(len(self.columns), dtype=bool)[
            np.arange(_NODE_COUNT) % len(self.columns)
        ]
        statistics = self.compute_statistics(counts)
        splits = Splits(
            statistics.sum(axis=2), column, self.columns, node, alternatives,
            depth=self.depth, path_columns=path_columns & (self.depth > 0), **self.target_fields,
        )  # fmt: skip
        if not self.by_values:
            return splits
        return replace(splits, statistics_by=statistics, by_values=self.by_values)

    def call_method(self, counts: Floats, splits: Splits) -> Floats:
        method, scorer = getattr(self.criterion, self.method), replace(self, method="score")
        with np.errstate(all="ignore"), wrap_plugin_errors(method, f"`{self.method}`"):
            extra_args = [scorer.score_counts(counts)] if self.method == "rank" else []
            scores = np.array(method(splits, *extra_args), np.float64)
        if scores.shape != (len(splits),):
            raise _CheckError(f"returned shape {scores.shape} for {len(splits)} candidates")
        if np.isnan(scores).any():
            raise _CheckError(
                f"returned NaN for {self.format_candidate(counts, int(np.isnan(scores).argmax()))}"
            )
        return scores

    def score_counts(self, counts: Floats) -> Floats:
        return self.call_method(counts, self.build_splits(counts))

    def format_candidate(self, counts: Floats, candidate: int) -> str:
        matrix = counts[candidate]
        return f"the counts {(matrix if matrix.shape[1] > 1 else matrix[:, 0]).round(4).tolist()}"

    def check_invariance(
        self, counts: Floats, changed_counts: Floats, description: str, **overrides: Any
    ) -> None:
        """Raise `_CheckError` if `counts` and `changed_counts` get different scores.

        `overrides` replaces fields of the harness for `changed_counts`.
        """
        after = replace(self, **overrides).score_counts(changed_counts)
        before = self.score_counts(counts)[: len(after)]
        differs = ~np.isclose(before, after, rtol=_TOLERANCE, atol=_TOLERANCE)
        if differs.any():
            index = int(differs.argmax())
            raise _CheckError(
                f"gave {before[index]:g} for {self.format_candidate(counts, index)}, "
                f"but {after[index]:g} {description}"
            )


class _RegressionHarness(_Harness):
    """Tests on a numeric target. Each class represents the rows with one target value."""

    target_arrays = ("means", "variances", "parent_mean", "parent_variance", "variance_fall")

    @property
    def target_fields(self) -> dict[str, Any]:
        return {"centre": 0.0}

    def compute_statistics(self, counts: Floats) -> Floats:
        target_values = np.arange(counts.shape[-1]) ** 2 - 2.0
        return counts @ target_values[:, None] ** np.arange(MOMENT_COUNT)

    def format_candidate(self, counts: Floats, candidate: int) -> str:
        return self.build_splits(counts).format_candidate(candidate)


def _generate_counts(
    column_count: int, branch_count: int, value_count: int, class_count: int, sparse: bool
) -> Floats:
    """Generate counts in which a node's candidates all split the same class weights.

    Every candidate has at least two nonempty branches.
    """
    rng = np.random.default_rng([branch_count, class_count])
    parent = rng.integers(1, 40, (_NODE_COUNT, value_count * class_count))
    if sparse:
        parent = rng.integers(0, 4, (_NODE_COUNT, value_count * class_count))
    branch_counts = rng.multinomial(
        np.repeat(parent, column_count, axis=0), np.full(branch_count, 1 / branch_count)
    )
    counts = branch_counts.swapaxes(1, 2).astype(np.float64)
    counts[:, [0, 1], [0, 1]] += 1
    counts = counts.reshape(-1, branch_count, value_count, class_count)
    return counts if sparse else counts + 1


def _check_no_nan(harness: _Harness, dense: Floats, sparse: Floats) -> None:
    harness.score_counts(sparse)
    harness.score_counts(sparse * 1e9)


def _check_fractional_weights(harness: _Harness, dense: Floats, sparse: Floats) -> None:
    harness.score_counts(sparse / 7)
    harness.score_counts(sparse / 1000)
    counts = dense * 0.77
    exact_scores = harness.score_counts(counts)
    try:
        floored_scores = harness.score_counts(np.floor(counts))
    except (_CheckError, RulemillError):
        return
    if len(np.unique(exact_scores)) > len(exact_scores) / 2 and np.array_equal(
        exact_scores, floored_scores
    ):
        raise _CheckError("ignores the fractional part of weights")


def _check_input_unchanged(harness: _Harness, dense: Floats, sparse: Floats) -> None:
    splits = harness.build_splits(dense)
    before = {
        name: getattr(splits, name).copy() for name in (*harness.target_arrays, *_COMMON_ARRAYS)
    }
    harness.call_method(dense, splits)
    for name, array in before.items():
        if not np.array_equal(getattr(splits, name), array):
            raise _CheckError(f"changed `splits.{name}`")


CHECKS: dict[str, Callable[[_Harness, Floats, Floats], object]] = {
    "shape": lambda harness, dense, _: harness.score_counts(dense),
    "no NaN": _check_no_nan,
    "empty branches": lambda harness, dense, _: harness.check_invariance(
        dense, np.pad(dense, ((0, 0), (0, 2), (0, 0), (0, 0))), "with empty branches added"
    ),
    "fractional weights": _check_fractional_weights,
    "order of branches": lambda harness, dense, _: harness.check_invariance(
        dense, np.roll(dense, 1, axis=1), "with the branches in another order"
    ),
    "order of classes": lambda harness, dense, _: harness.check_invariance(
        dense,
        np.roll(dense, 1, axis=3),
        "with the classes in another order",
        classes=(harness.classes[-1], *harness.classes[:-1]),
    ),
    "other nodes": lambda harness, dense, _: harness.check_invariance(
        dense, dense[: len(harness.columns)], "without the other nodes in the call"
    ),
    "input unchanged": _check_input_unchanged,
}


def list_applicable_checks(criterion: Criterion) -> list[str]:
    return _select_harness(_Harness(criterion, "rank", _COLUMNS, (), _BY_VALUES)).list_checks()


def check_criterion(
    criterion: Any,
    columns: Sequence[str] = _COLUMNS,
    *,
    classes: Sequence[str] = (),
    by_values: Sequence[str] = _BY_VALUES,
    amounts: bool | None = None,
) -> None:
    """Raise RulemillError, with a line for each check that a criterion or its class fails.

    Pass `columns`, `classes` or `by_values` if its options refer to any by name. It is tested on a
    numeric target if `amounts` is true or, by default, if it cannot score classes.
    """
    if isinstance(criterion, type) and issubclass(criterion, Criterion):
        criterion_class: Any = criterion
        try:
            needs_by = (
                "by" in criterion_class.model_fields
                and criterion_class.model_fields["by"].is_required()
            )
            criterion = criterion_class(by=columns[-1]) if needs_by else criterion_class()
        except (TypeError, ValueError) as error:
            raise RulemillError(
                f"{locate_definition(criterion_class)}: cannot instantiate "
                f"{criterion_class.__name__}: {error}"
            ) from None
    if not isinstance(criterion, Criterion) or not hasattr(criterion, "name"):
        raise RulemillError(f"{criterion!r} is not a Criterion with a `name`")
    by = get_by_column(criterion)
    if by is not None and by not in columns:
        columns = [*columns, by]
    try:
        criterion.check(columns)
    except ValueError as error:
        raise RulemillError(f"criterion {quote_text(criterion.name)}: {error}") from None
    values = () if by is None else tuple(by_values)
    harness = _select_harness(
        _Harness(criterion, "rank", tuple(columns), tuple(classes), values), amounts
    )
    for method in ("score", "rank"):
        if failures := _run_checks(replace(harness, method=method)):
            subject = (
                f"{locate_definition(getattr(criterion, method))}: criterion "
                f"{quote_text(criterion.name)}"
            )
            raise RulemillError("\n  ".join([f"{subject} fails:", *failures]))


def _select_harness(harness: _Harness, amounts: bool | None = None) -> _Harness:
    """Return `harness` or, as `check_criterion` explains for `amounts`, its regression variant."""
    amounts = _needs_regression_target(harness) if amounts is None else amounts
    return _RegressionHarness(**vars(harness)) if amounts else harness


def _needs_regression_target(harness: _Harness) -> bool:
    classes = harness.classes or ("0", "1")
    counts = _generate_counts(
        len(harness.columns), 2, len(harness.by_values) or 1, len(classes), sparse=False
    )
    try:
        replace(harness, classes=classes).score_counts(counts)
    except (_CheckError, RulemillError) as error:
        if isinstance(error.__cause__, TargetTypeError):
            return True
    return harness.criterion.needs_amounts


def _run_checks(harness: _Harness) -> list[str]:
    failures = []
    for name in harness.list_checks():
        try:
            for depth, (branch_count, class_count) in enumerate(_SHAPES):
                classes = harness.classes or tuple(map(str, range(class_count)))
                branch_count = 2 if harness.criterion.binary_only else branch_count
                shape = (
                    len(harness.columns),
                    branch_count,
                    len(harness.by_values) or 1,
                    len(classes),
                )
                dense = _generate_counts(*shape, sparse=False)
                sparse = _generate_counts(*shape, sparse=True)
                CHECKS[name](replace(harness, classes=classes, depth=depth), dense, sparse)
        except _CheckError as failure:
            failures.append(f"{name}: `{harness.method}` {failure}")
        except RulemillError as error:
            failures.append(f"{name}: {error}")
        if failures and name == "shape":
            break  # every other check would report the same failure
    return failures
