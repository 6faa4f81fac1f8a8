"""Fit the peer libraries on a DataFrame of numeric and text columns."""

import subprocess
import tempfile
from pathlib import Path

import arff
import lightgbm
import pandas as pd
import ydf
from sklearn.tree import DecisionTreeClassifier

BENCHMARK_DIRECTORY = Path(__file__).parent


def to_categorical(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def to_category_codes(frame: pd.DataFrame) -> pd.DataFrame:
    encoded = to_categorical(frame)
    return encoded.assign(
        **{name: encoded[name].cat.codes for name in encoded.select_dtypes("category")}
    )


def scikit_learn(frame: pd.DataFrame, depth: int | None, min_leaf: int, **options: int):
    encoded = to_category_codes(frame)
    tree = DecisionTreeClassifier(
        criterion="entropy", max_depth=depth, min_samples_leaf=min_leaf, **options
    )
    return tree.fit(encoded.drop(columns="class"), encoded["class"])


def one_lightgbm_tree(frame: pd.DataFrame, depth: int, min_leaf: int):
    """Train one boosting round: one tree, or one per class if there are more than two classes."""
    encoded = to_categorical(frame)
    target, task = encoded["class"], {"objective": "regression"}
    if target.dtype == "category":
        target, class_count = target.cat.codes, len(target.cat.categories)
        multiclass = {"objective": "multiclass", "num_class": class_count}
        task = multiclass if class_count > 2 else {"objective": "binary"}
    data = lightgbm.Dataset(encoded.drop(columns="class"), target)
    limits = {"max_depth": depth, "num_leaves": 2**depth, "min_data_in_leaf": min_leaf}
    return lightgbm.train({"verbose": -1, **task, **limits}, data, 1)


def ydf_cart(frame: pd.DataFrame, depth: int, min_leaf: int):
    # YDF counts the root as a level, and by default holds out rows for pruning.
    learner = ydf.CartLearner(
        label="class", max_depth=depth + 1, min_examples=min_leaf, validation_ratio=0.0
    )
    return learner.train(frame, verbose=0)


def run_c50_rules(
    train: pd.DataFrame, test: pd.DataFrame, rscript: str
) -> tuple[float, int, float]:
    """Return C5.0's fit time in seconds, its rule count, and its accuracy on `test`."""
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, "train.csv"), Path(directory, "test.csv")]
        for frame, file in zip((train, test), files, strict=True):
            frame.to_csv(file, index=False)
        output = subprocess.check_output(
            [rscript, BENCHMARK_DIRECTORY / "c50.R", *files], text=True
        )
    seconds, rule_count, accuracy = output.split()
    return float(seconds), int(rule_count), float(accuracy)


def time_jrip(frames: list[pd.DataFrame], weka: Path) -> list[float]:
    """Return JRip's fit time in seconds for each frame, excluding JVM startup and file reading."""
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, f"{i}.arff") for i in range(len(frames))]
        for frame, file in zip(frames, files, strict=True):
            file.write_text(_format_arff(frame))
        command = ["java", "-cp", weka, BENCHMARK_DIRECTORY / "Jrip.java", *files]
        return [float(line) for line in subprocess.check_output(command, text=True).split()]


def _format_arff(frame: pd.DataFrame) -> str:
    encoded, attributes = to_categorical(frame), []
    for i, (name, cells) in enumerate(encoded.items()):
        if cells.dtype == "category":
            encoded[name] = cells.cat.rename_categories([f"v{v}" for v in range(cells.nunique())])
        kind = list(encoded[name].cat.categories) if cells.dtype == "category" else "REAL"
        attributes.append((f"a{i}", kind))
    rows = encoded.astype(object).where(encoded.notna(), None).to_numpy().tolist()
    return arff.dumps({"relation": "table", "attributes": attributes, "data": rows})
