"""Fuzz cells, recipes and model files with seeded mutations.

FUZZ_ROUNDS multiplies the number of iterations: FUZZ_ROUNDS=50 runs 50 times as many.
"""

import copy
import json
import math
import os
import random
import warnings
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rulemill.model import RulemillError, RuleSet
from rulemill.model.data.parsing import scalars as cell
from rulemill.pipeline import run
from rulemill.pipeline.auditing import audit_file
from rulemill.pipeline.commands.export import export_file
from rulemill.pipeline.commands.predict.command import predict_file
from rulemill.pipeline.recipe.document import Document
from rulemill.pipeline.recipe.graph import Recipe

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))

FUZZ_TOKENS = [
    *"[]{}()'\",;:|%-+.?\\ \t\n\0ab019e\u00a0\u2212\u0663²İı",
    *("..", " to ", "inf", "nan", "None", "1e999", "9" * 400, "'a'", "{1:", "['a',", "kg", "0.0"),
]
FUZZ_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 0.5, 1e308, 1e-320, 10**30, 10**400, math.nan, math.inf),
    *("", " ", "x", "?", "*", "0", "-1", "a\nb", '"""', "\\", "\0", "\ud800", "..", "[", "x" * 300),
    *("category", "number", "tags", "weighted", "one-of", "range", "ordinal", "ignore", ","),
    *([], [[]], [None], ["x"], ["x", "x"], [1, 2], {}, {"x": "y"}, {"x": None}, {"x": {"y": 1}}),
]
COLUMN_KEYS = ["kind", "separator", "options", "levels", "cuts", "unit", "map", "missing", "from"]
COLUMN_KEYS += ["keep_case", "spellings", "ticks", "decimal", "lengths", "values"]
FORMATS = ["rules", "markdown", "html", "svg", "python", "sql", "dmn", "csv", "json"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def iterate_key_paths(value, prefix=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*prefix, key)
            yield from iterate_key_paths(value[key], (*prefix, key))


def mutate_document(document, rng, keys):
    """Return a copy of `document` with one or two values changed, removed, duplicated or added.

    Each top-level key is equally likely to be mutated.
    """
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2])):
        key_paths = list(iterate_key_paths(document))
        if not key_paths:
            break
        top_key = rng.choice(list(document))
        *parent_path, key = rng.choice(
            [key_path for key_path in key_paths if key_path[0] == top_key]
        )
        parent = reduce(getitem, parent_path, document)
        existing_value = reduce(getitem, rng.choice(key_paths), document)
        value = copy.deepcopy(rng.choice(FUZZ_VALUES) if rng.random() < 0.7 else existing_value)
        match rng.randrange(5), parent:
            case 0, _:
                del parent[key]
            case 1, list():
                parent.insert(rng.randrange(len(parent)), copy.deepcopy(parent[key]))
            case 1 | 2, dict():
                parent[rng.choice(keys)] = value
            case _:
                parent[key] = value
    return document


def fuzz_cell(rng):
    text = "".join(rng.choices(FUZZ_TOKENS, k=rng.randrange(8)))
    text = rng.choice(["{}", "{}", "[{}]", "['a', {}]", "{{'a': {}}}"]).format(text)
    decimal_mark, unit, separator = rng.choice(".,"), rng.choice(["", "kg"]), rng.choice(",;|")
    cell.fold(cell.to_text(text))
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        for parser in (cell.to_number, cell.to_midpoint):
            with suppress(ValueError):
                number = parser(text, decimal_mark, unit)
                assert number is None or not math.isnan(number), text
        with suppress(ValueError):
            votes = cell.to_votes(text, separator, rng.random() < 0.5)
            assert votes, text
            assert all(0 < weight < math.inf for _, weight in votes), text
        with suppress(ValueError):
            assert all(tag == cell.to_text(tag) for tag in cell.to_tags(text, separator) or ()), (
                text
            )
    assert not caught_warnings, text


def test_fuzzed_cell_parses_or_raises_value_error():
    rng = random.Random(0)
    for _ in range(3000 * ROUNDS):
        fuzz_cell(rng)


def fuzz_recipe(rng, recipes):
    path = rng.choice(sorted(recipes.glob("*.yaml")))
    text, settings = path.read_text("utf-8"), []
    data = Document.parse(text, "").data
    steps = Recipe.read(path).steps.values()
    options = [
        (step.spec.original_id or step.id, name)
        for step in steps
        for name in step.stage.list_option_names()
    ]
    match rng.randrange(3):
        case 0:
            keys = [name for _, name in options] + COLUMN_KEYS + ["id", "matrix", "plugins"]
            text = json.dumps(mutate_document(data, rng, keys))
        case 1:
            syntax = [
                *FUZZ_TOKENS,
                "&a ",
                "*a",
                "<<: ",
                "!!",
                "!x ",
                "\n---\n",
                "%YAML 1.3\n---\n",
                "? ",
            ]
            syntax += ['"\\U99999999"', '"\\ud800"', "\n  - ", ": ", "|", ">", "#", "\ufeff"]
            position = rng.choice([0, *rng.choices(range(len(text)), k=9)])
            insertion = "".join(rng.choices(syntax, k=rng.randrange(3)))
            text = text[:position] + insertion + text[position + rng.choice([0, 0, 1, 9, 9999]) :]
        case _:
            key = rng.choice(["{}.{}", "{}.{}", "{}.{}.x", "matrix.{}.{}", "{}.{}."])
            value = rng.choice([str, json.dumps])(rng.choice(FUZZ_VALUES))
            settings = [f"{key.format(*rng.choice(options))}={value}"]
    print(ascii((text, settings)))  # pytest shows this output on failure.
    with suppress(RulemillError):
        recipe = Recipe.from_document(Document.parse(text, "r.yaml"), path, settings)
        recipe.check_inputs()
        recipe.format_graph()
        return recipe


def test_fuzzed_recipe_is_accepted_or_raises_rulemill_error(recipes):
    rng = random.Random(0)
    accepted = [fuzz_recipe(rng, recipes) is not None for _ in range(60 * ROUNDS)]
    assert 0 < sum(accepted) < len(accepted)


@pytest.mark.parametrize("text", ['a: "\\U99999999"', 'a: "\\U00110000"', "%YAML 1.3\n---\na: 1"])
def test_yaml_parser_exceptions_become_rulemill_errors(text):
    with pytest.raises(RulemillError, match=r"r\.yaml: this is not valid YAML"):
        Document.parse(text, "r.yaml")


@pytest.mark.filterwarnings("error")
def test_yaml_anchor_can_be_redefined():
    assert Document.parse("[&a x, &a y, *a]", "r.yaml").data == ["x", "y", "y"]


def test_overlong_file_name_is_reported_as_missing(recipes):
    with pytest.raises(RulemillError, match="there is no file"):
        Recipe.read(recipes / "penguins.yaml", ["load.path=" + "x" * 300]).check_inputs()


def make_models(directory):
    """Return small model documents that use every column type, and their training file's path."""
    rng = random.Random(0)
    choices = {
        "n": ["1", "2.5", "7", ""],
        "c": ["red", "blue", "?"],
        "o": ["low", "high"],
        "t": ["a;b", "b", "[]", ""],
        "u": ["p, q", "p", "q"],
        "w": ["p:0.2, q:0.8", "p", "q"],
        "r": ["1-3", "5-9"],
        "g_1": ["0", "1"],
        "g_2": ["0", "1"],
    }
    rows = pd.DataFrame({name: rng.choices(cells, k=300) for name, cells in choices.items()})
    is_positive = (rows.t == "a;b") & (rows.g_1 == "1") | (rows.r == "1-3") & (rows.c == "red")
    rows["y"] = np.where(is_positive | (rows.n == "7") & (rows.w == "p"), "yes", "no")
    rows.to_csv(directory / "rows.csv", index=False)
    columns = {"o": {"levels": ["low", "high"]}, "t": "tags", "r": "range", "g": {"from": "g_*"}}
    single_valued_columns = columns | {"u": "ignore", "w": "ignore"}
    variants = [
        (columns | {"u": "one-of", "w": "weighted"}, [{"stage": "decide", "losses": {}}]),
        (single_valued_columns, [{"stage": "condense"}, {"stage": "evaluate", "folds": 2}]),
        (single_valued_columns, [{"stage": "decide", "costs": {"yes": {"no": 3}}}]),
    ]
    models = []
    for column_options, final_steps in variants:
        steps = [
            {
                "stage": "load",
                "path": str(directory / "rows.csv"),
                "target": "y",
                "columns": column_options,
            },
            {"stage": "lcm-expand"},
            {"stage": "split-criterion", "max_depth": 4, "min_leaf": 1},
            {"stage": "leaf-probability"},
            *final_steps,
            {"stage": "export", "format": "json", "to": "m.json"},
        ]
        models.append(run({"steps": steps}, out=directory)["export"])
    models.append(models[1].recount(directory / "rows.csv"))
    return [json.loads(model.to_json()) for model in models], directory / "rows.csv"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return make_models(tmp_path_factory.mktemp("models"))


def exercise_model(document, data_path):
    """Return whether `document` loads as a model.

    If it does, check that each command succeeds or raises RulemillError, and that the Python export
    gives the same predictions.
    """
    model_path = Path("m.json")
    model_path.write_text(json.dumps(document))
    try:
        RuleSet.load(model_path)
    except RulemillError as error:
        assert str(error).startswith("m.json")
        return False
    with suppress(RulemillError):
        predict_file(model_path, data_path, Path("p.csv"), explained=True, unfamiliar=True)
    with suppress(RulemillError):
        audit_file(model_path, data_path, Path("page.html"), Path("recounted.json"))
        model_path = Path("recounted.json") if RuleSet.load(model_path).stale else model_path
    rules = RuleSet.load(model_path)
    exports = {}
    for format in FORMATS:
        with suppress(RulemillError):
            export_file(model_path, {"format": format}, (), Path(format))
            exports[format] = Path(format).read_text("utf-8")
    if "python" in exports:
        namespace = {}
        exec(exports["python"], namespace)
        rows = pd.read_csv(data_path, dtype=str, keep_default_na=False)
        with suppress(RulemillError):
            expected, records = rules.predict(data_path), rows.to_dict("records")
            # The exported module does not match other spellings of a column name.
            if all(name in rows for column in rules.tested for name in column.sources):
                assert list(map(namespace["predict"], records)) == list(expected)
    return True


def test_unmutated_models_load_and_use_several_columns(models):
    for document in models[0]:
        assert exercise_model(document, models[1])
        assert len(RuleSet.load("m.json").tested) > 3


def fuzz_model(rng, models):
    documents, data_path = models
    document = rng.choice(documents)
    selected_keys = rng.choice([list(document), ["rules"], ["columns"], ["columns", "notes"]])
    changed = mutate_document(
        {key: document[key] for key in selected_keys}, rng, [*COLUMN_KEYS, "or_missing"]
    )
    return exercise_model(
        {key: document[key] for key in document if key not in selected_keys} | changed, data_path
    )


def test_fuzzed_model_file_works_or_raises_rulemill_error(models):
    rng = random.Random(0)
    loaded = [fuzz_model(rng, models) for _ in range(20 * ROUNDS)]
    assert 0 < sum(loaded) < len(loaded)
