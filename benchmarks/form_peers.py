"""Fit one peer library on each fold of the specified tables, and print its metrics as JSON.

This module does not import rulemill, so it can run in an environment with the peers' pinned
dependencies.
"""

import argparse
import contextlib
import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

CLASSIFIER_SIZE = 12  # FIGS's splits and FasterRisk's terms, for a rare class
REGRESSOR_SIZE = 20  # FIGS's splits

FittedModel = tuple[Callable[[pd.DataFrame], np.ndarray], float]
"""A function that predicts each row's risk or target value, and the number of conditions."""


def build_encoder(train: pd.DataFrame) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a function that one-hot encodes categories and imputes the medians of `train`."""
    medians = pd.get_dummies(train, dtype=float).median()
    return lambda rows: (
        pd.get_dummies(rows, dtype=float)
        .reindex(columns=medians.index, fill_value=0.0)
        .fillna(medians)
    )


def figs(train: pd.DataFrame, y: np.ndarray) -> FittedModel:
    from imodels import FIGSClassifier

    encode = build_encoder(train)
    model = FIGSClassifier(max_rules=CLASSIFIER_SIZE).fit(encode(train).to_numpy(), y)
    return lambda rows: model.predict_proba(encode(rows).to_numpy())[:, 1], model.complexity_


def optbinning(train: pd.DataFrame, y: np.ndarray) -> FittedModel:
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    binning = BinningProcess(
        list(train),
        categorical_variables=list(train.select_dtypes(exclude="number")),
        max_n_bins=4,
        selection_criteria={"iv": {"strategy": "highest", "top": 5}},
    )
    model = Scorecard(binning, LogisticRegression()).fit(train, y)
    summary = model.binning_process_.summary()
    cut_count = (summary.loc[summary["selected"], "n_bins"] - 1).sum()
    return lambda rows: model.predict_proba(rows)[:, 1], cut_count


def fasterrisk(train: pd.DataFrame, y: np.ndarray) -> FittedModel:
    from fasterrisk.fasterrisk import RiskScoreOptimizer

    encode = build_encoder(train)
    cuts = encode(train).quantile(np.arange(1, 11) / 11, interpolation="lower")

    def to_indicators(rows: pd.DataFrame) -> np.ndarray:
        values = encode(rows)
        return np.hstack([values[[name]].to_numpy() <= cuts[name].unique() for name in cuts]) * 1.0

    indicators = to_indicators(train)
    is_varying = indicators.std(axis=0) > 0
    term_count = min(CLASSIFIER_SIZE, int(is_varying.sum()))
    search = RiskScoreOptimizer(indicators[:, is_varying], 2 * y - 1, k=term_count, parent_size=3)
    search.optimize()
    points = search.get_models()[2][0]
    return lambda rows: to_indicators(rows)[:, is_varying] @ points, np.count_nonzero(points)


def lightgbm(train: pd.DataFrame, y: np.ndarray) -> FittedModel:
    from lightgbm import LGBMClassifier

    encode = build_encoder(train)
    model = LGBMClassifier(n_estimators=300, num_leaves=6, learning_rate=0.02, verbose=-1)
    model.fit(encode(train).to_numpy(), y)
    return lambda rows: model.predict_proba(encode(rows).to_numpy())[:, 1], np.nan


def fit_regression_tree(leaf_count: int, train: pd.DataFrame, y: np.ndarray) -> FittedModel:
    from sklearn.tree import DecisionTreeRegressor

    encode = build_encoder(train)
    model = DecisionTreeRegressor(max_leaf_nodes=leaf_count, min_samples_leaf=10, random_state=0)
    model.fit(encode(train), y)
    depths = model.decision_path(encode(train)).sum(axis=1) - 1
    first_rows = np.unique(model.apply(encode(train)), return_index=True)[1]
    return lambda rows: model.predict(encode(rows)), depths[first_rows].sum()


def fit_figs_regressor(train: pd.DataFrame, y: np.ndarray) -> FittedModel:
    from imodels import FIGSRegressor

    encode = build_encoder(train)
    model = FIGSRegressor(max_rules=REGRESSOR_SIZE).fit(encode(train).to_numpy(), y)
    return lambda rows: model.predict(encode(rows).to_numpy()), model.complexity_


def fit_cubist(train: pd.DataFrame, y: np.ndarray) -> FittedModel:
    from cubist import Cubist

    encode = build_encoder(train)
    model = Cubist().fit(encode(train).to_numpy(), y)
    slopes = model.coeffs_.drop(columns=["(Intercept)", "committee", "rule"]).notna()
    return lambda rows: model.predict(encode(rows).to_numpy()), len(
        model.splits_
    ) + slopes.sum().sum()


def fit_lightgbm_regressor(train: pd.DataFrame, y: np.ndarray) -> FittedModel:
    from lightgbm import LGBMRegressor

    encode = build_encoder(train)
    model = LGBMRegressor(n_estimators=500, num_leaves=12, learning_rate=0.03, verbose=-1)
    model.fit(encode(train).to_numpy(), y)
    return lambda rows: model.predict(encode(rows).to_numpy()), np.nan


PEERS = {
    "class": {fit.__name__: fit for fit in (figs, optbinning, fasterrisk, lightgbm)},
    "amount": {f"tree{leaves}": partial(fit_regression_tree, leaves) for leaves in (16, 32)}
    | {"figs": fit_figs_regressor, "cubist": fit_cubist, "lightgbm": fit_lightgbm_regressor},
}
"""The fit functions, by target column name and then by peer name."""


def read_target_name(path: Path) -> str:
    return pd.read_csv(path, nrows=0).columns[-1]


def cross_validate(
    fit: Callable[[pd.DataFrame, np.ndarray], FittedModel], paths: list[Path], fold_seed: int | None
) -> list[dict]:
    """Return a record per table and fold. An untimed first fit absorbs imports and compilation."""
    records = []
    for path in paths:
        frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
        is_regression = "amount" in frame
        y = (
            frame.pop("amount").to_numpy()
            if is_regression
            else (frame.pop("class") == "yes").to_numpy(int)
        )
        name, metric = ("r2", r2_score) if is_regression else ("auc", roc_auc_score)
        folds = np.loadtxt(path.with_suffix(".folds"), dtype=int)
        if fold_seed is not None:
            rng = np.random.default_rng(fold_seed)
            for stratum in [slice(None)] if is_regression else [y == 0, y == 1]:
                folds[stratum] = rng.permutation(folds[stratum])
        for fold in np.unique(folds):
            train, is_test = frame[folds != fold], folds == fold
            if not records:
                fit(train, y[~is_test])
            start = time.perf_counter()
            predict, conditions = fit(train, y[~is_test])
            seconds = time.perf_counter() - start
            score = metric(y[is_test], predict(frame[is_test]))
            records.append(
                {"table": path.stem, name: score, "conditions": float(conditions), "fit_s": seconds}
            )
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer")
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--fold-seed", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(sys.stderr):
        fit = PEERS[read_target_name(options.paths[0])][options.peer]
        records = cross_validate(fit, options.paths, options.fold_seed)
    print(json.dumps(records))


if __name__ == "__main__":
    main()
