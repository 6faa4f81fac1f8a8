"""Test cases for messages with advice: the input that triggers each, and the advice to extract."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
from advice import (
    AdviceCase,
    Edit,
    append_flag,
    combine_advice,
    declare_column,
    extract_group,
    paste_yaml,
    run_command,
    set_column_option,
    set_kind,
    set_option,
)

from rulemill.pipeline import run

ROW_COUNT = 60
LEARN_COMMAND = "learn t.csv --target y --form tree"
RUN_COMMAND = "run r.yaml"
MODEL_PATH = "out/t/model.json"
COLUMN_FLAG_PATTERN = r"`(--column [^`]+)`"
COLUMNS_YAML_PATTERN = r"`(columns: [^`]+)`"


def create_table(row_count=ROW_COUNT, **columns):
    """Build a frame by cycling each of `columns`. `z` predicts the default `y` in 4 of 5 rows."""
    index = np.arange(row_count)
    defaults = {"z": index % 2, "y": np.where((index % 2 == 1) ^ (index % 5 == 0), "a", "b")}
    cycled = {name: np.resize(np.array(list(v), object), row_count) for name, v in columns.items()}
    return pd.DataFrame(cycled | {k: v for k, v in defaults.items() if k not in cycled})


def create_files(row_count=ROW_COUNT, **columns):
    return {"t.csv": create_table(row_count, **columns)}


def create_csv(separator=",", **columns):
    return create_table(**columns).to_csv(index=False, sep=separator)


def insert_rows(rows, text):
    """Return the file `t.csv`: the CSV `text` with `rows` inserted directly below the header."""
    return {"t.csv": text.replace("\n", f"\n{rows}\n", 1)}


def create_recipe(*steps, load="", top="", **columns):
    """Return `t.csv` and a recipe that loads it. Each step is a flow mapping without braces."""
    steps = (f"stage: load, path: t.csv, target: y, {load}", *steps)
    text = f"{top}\nsteps:\n" + "".join(f"  - {{{step}}}\n" for step in steps)
    return create_files(**columns) | {"r.yaml": text}


def create_choices(column, choice_count):
    """Return advice for each of the first `choice_count` quoted `--column` flags of a message."""
    prefixes = ["--column '.*?" * index for index in range(choice_count)]
    flags = [append_flag(f"{prefix}(--column '[^']+')") for prefix in prefixes]
    return flags + [declare_column(column, f"{p}--column '{column}=([^']+)'") for p in prefixes]


def remove_option(step, name):
    return Edit(["--set", f"{step}.{name}=null"], f"{name}: null")


def create_plugin_recipe(*steps, **columns):
    return create_recipe(*steps, top="plugins: [p.py]", **columns) | {"p.py": PLUGIN_SOURCE}


def write_workbook(path):
    with pd.ExcelWriter(path) as writer:
        for name in ("first", "second"):
            create_table().to_excel(writer, sheet_name=name, index=False)


def write_database(path):
    with closing(sqlite3.connect(path)) as connection:
        for name in ("first", "second"):
            create_table().to_sql(name, connection, index=False)


def write_edited_model(path):
    steps = [{"stage": "load", "target": "y"}, {"stage": "split-criterion"}]
    rules = run({"steps": [*steps, {"stage": "leaf-probability"}]}, data=create_table())
    document = json.loads(rules["leaf-probability"].to_json())
    del document["rules"][0]
    path.write_text(json.dumps(document))


GROW_STEP, LEAF_STEP = "stage: split-criterion", "stage: leaf-probability"
EXPORT_STEP = "stage: export"
TREE_STEPS = (GROW_STEP, LEAF_STEP, EXPORT_STEP)
DEFAULT_FILES = create_files()
DEFAULT_CSV = create_csv()
MEASUREMENTS = [100 + 3 * index for index in range(29)]
TARGET_VALUES = [index % 2 * 40 + index / 8 for index in range(ROW_COUNT)]
DATES = [f"2024-03-{day:02}" for day in range(1, 29)]
HEADERLESS_CSV = create_table(x=[1.5, 2.5, 3.5]).to_csv(index=False, header=False)
NEW_TARGET = Edit(["--target", "column 3"], "target: column 3")
RULE_TEXT = 'IF z > 0 THEN "a"\nELSE "b"\n'
RARE_CLASS_COLUMNS = {"z": [0, 0, 0, 1], "y": ["ok"] * 3 + ["bad"] + ["ok"] * 8}
AMBIGUOUS_TARGET = create_files(1000, y=np.repeat(range(3), [750, 170, 80]))
ARFF = "@relation r\n@attribute n numeric\n@attribute y {a,b}\n@data\n" + "1,a,{2}\n2,b,{3}\n" * 9
PLUGIN_SOURCE = """
from rulemill.model import Tree
from rulemill.pipeline import Stage, Transform
from rulemill.plugins import Criterion

class Ordered(Criterion):
    name = "ordered"
    ordered_classes = True

    def score(self, splits):
        return splits.gain

class ReadSplits(Criterion):
    name = "read-splits"
    attribute: str

    def score(self, splits):
        values = getattr(splits, self.attribute)
        return values.reshape(len(values), -1).std(axis=1)

class ReadTree(Stage):
    name = "read-tree"
    takes = Tree
    gives = Tree
    attribute: str

    def run(self, tree, context):
        getattr(tree, self.attribute)
        return tree

class Double(Transform):
    name = "double"

    def apply(self, frame, state):
        return frame[["z"]] * 2
"""

READING_CASES = [
    AdviceCase(
        "as numbers with a decimal comma",
        {"t.csv": create_csv(";", x=["1,5", "2,25"])},
        LEARN_COMMAND,
        [set_option("decimal", '","')],
    ),
    AdviceCase(
        "if that is wrong, set `decimal`",
        {"t.csv": create_csv(";", x=["1.234", "2"])},
        LEARN_COMMAND,
        [set_option("decimal", '","')],
    ),
    AdviceCase(
        "may mark decimals or thousands",
        {"t.csv": create_csv(";", x=["1,234", "2"])},
        LEARN_COMMAND,
        [set_option("decimal", '","'), set_option("decimal", '"."')],
    ),
    AdviceCase(
        ("it looks like data", "which calls them", "To read it as it is"),
        {"t.csv": HEADERLESS_CSV},
        "learn t.csv --target a --form tree",
        [
            combine_advice(set_option("header"), NEW_TARGET),
            combine_advice(append_flag(r"`(--set [^`]+)`"), NEW_TARGET),
            set_option("header_row"),
        ],
    ),
    AdviceCase(
        "Set `skip_rows: 2`",
        insert_rows("c,d\n,class", DEFAULT_CSV),
        LEARN_COMMAND,
        [set_option("skip_rows"), append_flag(r"`(--set [^`]+)`")],
    ),
    AdviceCase(
        "the names go on in the next row",
        {"t.csv": "Owns,,y\nBike,Car,Answer\n" + "1,0,a\n0,1,b\n" * 9},
        LEARN_COMMAND,
        [set_option("header"), append_flag(r"`(--set [^`]+)`")],
    ),
    AdviceCase(
        "as the column names; `header_row`",
        {"t.csv": f"Title,\n{DEFAULT_CSV}"},
        LEARN_COMMAND,
        [set_option("header_row", "2")],
    ),
    AdviceCase(
        "Put cells that hold the separator in quotes",
        {"t.csv": "x;y\n" + "1,5;a\n2,5,1;b\n" * 9},
        f"{LEARN_COMMAND} --set load.separator=,",
        [set_option("separator", '";"')],
    ),
    AdviceCase(
        "If only its last cells are missing",
        insert_rows("1", DEFAULT_CSV),
        LEARN_COMMAND,
        [set_option("pad_rows")],
    ),
    AdviceCase(
        ("If those are not the columns' names", "`separator` or `encoding`"),
        {"t.csv": create_csv("~")},
        LEARN_COMMAND,
        [set_option("separator", '"~"')],
    ),
    AdviceCase(
        "If the file has no names",
        {"t.csv": HEADERLESS_CSV},
        "learn t.csv --target 'column 3' --form tree",
        [set_option("header")],
    ),
    AdviceCase(
        "other labels occur only once",
        insert_rows("Which sky?,Did you play?", create_csv(z=["sun", "rain"])),
        LEARN_COMMAND,
        [set_option("skip_rows", "1")],
    ),
    AdviceCase(
        "if letters look wrong",
        {"t.csv": create_csv(x=["café crème", "thé glacé"]).encode("cp1252")},
        LEARN_COMMAND,
        [set_option("encoding", "cp1252")],
    ),
    AdviceCase(
        "if it is text after all",
        {
            "t.csv": create_csv(x=["p\x01\x02\x03\x04", "q\x01\x02\x03\x04"])
            .encode()
            .replace(b"p", b"\xe9")
        },
        LEARN_COMMAND,
        [set_option("encoding", "latin-1")],
    ),
    AdviceCase(
        "accepts every byte",
        {"t.csv": create_csv(x=["p", "é"]).encode("cp1252")},
        f"{LEARN_COMMAND} --set load.encoding=utf-8",
        [set_option("encoding"), append_flag(r"\((--set \S+)\)")],
    ),
    AdviceCase(
        "`sheet` chooses another",
        {"t.xlsx": write_workbook},
        "learn t.xlsx --target y --form tree",
        [set_option("sheet", "second")],
    ),
    AdviceCase(
        "give the `table` to read",
        {"t.sqlite": write_database},
        "learn t.sqlite --target y --form tree",
        [
            set_option("table", "first"),
            append_flag(r"\((--table)\)", "first"),
            set_option("query", "SELECT * FROM first"),
        ],
    ),
    AdviceCase(
        "or name it as the `weight`",
        {"t.arff": ARFF},
        "learn t.arff --target y --form tree --count n",
        [set_kind("instance weight", "ignore"), set_option("weight", "instance weight")],
    ),
]

COLUMN_CASES = [
    AdviceCase(
        ("otherwise correct it", "list it in `missing`; "),
        create_files(x=[*MEASUREMENTS, "lost"]),
        LEARN_COMMAND,
        [
            set_option("missing", "lost"),
            set_column_option("x", "missing", "[lost]"),
            set_column_option("x", "missing", "lost"),
            set_kind("x", "category"),
        ],
    ),
    AdviceCase(
        "if its row is part of the header",
        insert_rows("kg,0,a", create_csv(x=MEASUREMENTS)),
        LEARN_COMMAND,
        [set_option("skip_rows", "1")],
    ),
    AdviceCase(
        "the kind `category` confirms it",
        create_files(x=[2, 3, 4, "more"]),
        LEARN_COMMAND,
        [set_option("missing", "[more]"), set_kind("x", "category")],
    ),
    AdviceCase(
        "it is not a number. If it means",
        create_files(x=[2, 3, "more"]),
        f"{LEARN_COMMAND} --column x=number",
        [set_option("missing", "[more]")],
    ),
    AdviceCase(
        "it is not a number. If it means",
        DEFAULT_FILES | {"new.csv": create_table(z=[0, 1, "lost"])},
        f"predict {MODEL_PATH} new.csv",
        [set_option("missing", "lost", step=None)],
        setup=[LEARN_COMMAND],
    ),
    AdviceCase(
        "its heading names a code",
        create_files(zip=[1, 2, 3]),
        LEARN_COMMAND,
        [set_kind("zip", "number")],
    ),
    AdviceCase(
        "as labels, as it holds",
        create_files(x=["1.1", "1.10", "1.2"]),
        LEARN_COMMAND,
        [set_kind("x", "number")],
    ),
    AdviceCase(
        "has few values, so it was not read as numbers",
        create_files(x=["1 kg", "2 kg", "3 kg"]),
        LEARN_COMMAND,
        [declare_column("x", r'`unit` ("\w+")', "{kind: number, unit: %s}")],
    ),
    AdviceCase(
        ("leave the column out with", "read the other cells as missing"),
        create_files(x=[*(f"{value} kmpl" for value in MEASUREMENTS), "14 km/kg"]),
        LEARN_COMMAND,
        [*create_choices("x", 1), append_flag(r"(--column x=ignore)")],
    ),
    AdviceCase(
        "Kept NA as a value",
        create_files(x=["p", "q", "NA"]),
        LEARN_COMMAND,
        [set_option("missing", "[NA]")],
    ),
    AdviceCase(
        "`keep_case` keeps them apart",
        create_files(x=["Yes", "yes", "no"]),
        LEARN_COMMAND,
        [set_option("keep_case", "true"), set_column_option("x", "keep_case", "true")],
    ),
    AdviceCase(
        "`map` can merge them",
        create_files(x=["mW", "MW", "kW"]),
        LEARN_COMMAND,
        [set_column_option("x", "map", "{mW: MW}")],
    ),
    AdviceCase(
        "Give it the kind `ignore`.",
        create_files(x="pqrstu"),
        LEARN_COMMAND,
        [set_kind("x", "ignore")],
        limits={"VALUES": 5},
    ),
    AdviceCase(
        "Merge rare values or classes",
        create_files(x="pqrstuvw"),
        LEARN_COMMAND,
        [set_kind("x", "ignore")],
        limits={"COLUMN_COUNTS": 12},
    ),
    AdviceCase(
        "give it the kind `category` or `number`",
        create_files(customer_id=range(20)),
        LEARN_COMMAND,
        [set_kind("customer_id", "category"), set_kind("customer_id", "number")],
    ),
    AdviceCase(
        ("so it was taken as the `group`", "treats every row as independent"),
        create_files(customer_id=range(20)),
        LEARN_COMMAND,
        [set_option("group"), append_flag(r"\((--set \S+)\)")],
    ),
    AdviceCase(
        "alone gives away", create_files(z="pq", y="ab"), LEARN_COMMAND, [set_kind("z", "ignore")]
    ),
    AdviceCase(
        "look like lists or ranges",
        create_files(x=["a;b", "b;a", "a"]),
        LEARN_COMMAND,
        [run_command()],
    ),
    AdviceCase(
        "the column's `separator` overrides this",
        create_files(x=["a|b", "b|a", "a"]),
        f"{LEARN_COMMAND} --column x=one-of",
        [set_column_option("x", "separator", '"|"')],
    ),
    AdviceCase(
        "If these are ticks",
        create_files(q_a=["Tak", "Nie"], q_b=["Tak", "Nie", "Nie"]),
        f"{LEARN_COMMAND} --column 'q={{from: q_*}}'",
        [
            set_column_option("q", "map", "{Tak: 1, Nie: 0}"),
            set_column_option("q", "options", "[Tak, Nie]"),
        ],
    ),
    AdviceCase(
        "If one means not ticked",
        create_files(q_a=["Bus", "Nie"], q_b=["Train", "", ""]),
        f"{LEARN_COMMAND} --column 'q={{from: q_*}}'",
        [set_column_option("q", "map", "{Nie: 0}")],
    ),
    AdviceCase(
        "say what others mean with `map`",
        create_files(q_a=[1, 2]),
        f"{LEARN_COMMAND} --column 'q={{from: q_*}}'",
        [set_column_option("q", "map", "{2: 0}")],
    ),
    AdviceCase(
        "Give it `levels`, lowest first",
        create_files(x=["low", "high"]),
        "learn t.csv --target y --form points --column 'x={direction: up}'",
        [set_column_option("x", "levels", "[low, high]")],
    ),
    AdviceCase(
        ("It still weights the rows", "(in a recipe, `columns:"),
        create_files(weight=[1, 2, 3]),
        f"{LEARN_COMMAND} --weight weight",
        [append_flag(COLUMN_FLAG_PATTERN), paste_yaml(COLUMNS_YAML_PATTERN)],
    ),
    AdviceCase(
        "weights the rows and is also a predictor",
        create_files(**{"net amount": MEASUREMENTS}),
        f"{LEARN_COMMAND} --weight 'net amount'",
        [append_flag(COLUMN_FLAG_PATTERN), paste_yaml(COLUMNS_YAML_PATTERN)],
    ),
    AdviceCase(
        "over three decimals or eleven digits",
        create_files(x=[1, 2, 0.12345]),
        f"{LEARN_COMMAND} --column 'x={{sentinels: [0.12345]}}'",
        [
            combine_advice(
                set_column_option("x", "missing", "0.12345"),
                Edit(removed="--column 'x={sentinels: [0.12345]}'"),
            )
        ],
    ),
    AdviceCase(
        "threshold compares",
        create_files(x=[*MEASUREMENTS[:20], *[-999] * 5]),
        LEARN_COMMAND,
        [set_column_option("x", "sentinels")],
    ),
]

DATE_CASES = [
    AdviceCase(
        "A rule on the calendar",
        create_files(x=DATES),
        LEARN_COMMAND,
        [set_kind("x", "date"), run_command()],
    ),
    AdviceCase(
        "A rule on the calendar",
        create_files(x=["1/2/2024", "3/4/2024"]),
        LEARN_COMMAND,
        [run_command()],
    ),
    *(
        AdviceCase(
            fragments,
            create_files(x=cells),
            f"{LEARN_COMMAND} --column x=date",
            create_choices("x", choice_count),
        )
        for fragments, cells, choice_count in [
            ((": in {}, {}. Use ", "the same options go under"), ["1/2/2024", "3/4/2024"], 2),
            ("the century of the year", ["13/01/65", "25/02/99"], 2),
            ("the dates are numbers", [45_000, 45_100, 45_200], 1),
            ("could be a day or a year", ["Jul-30", "Jul-01", "Aug-15"], 2),
        ]
    ),
    AdviceCase(
        "`first_year` changes that range",
        create_files(x=["13/01/99", "25/02/98"]),
        f"{LEARN_COMMAND} --column x=date",
        [set_column_option("x", "first_year", "1950")],
    ),
    AdviceCase(
        "needs a year. Give",
        create_files(x=["Jul-30", "Aug-15"]),
        f"""{LEARN_COMMAND} --column 'x={{format: "%b-%d"}}' --derive 'day=weekday(x)'""",
        [set_column_option("x", "first_year", "2024")],
    ),
    AdviceCase(
        "or learn with the `format`",
        create_files(x=[*DATES, "never"]),
        f"{LEARN_COMMAND} --column x=date",
        [set_option("missing", "never")],
    ),
    AdviceCase(
        "as clock times;",
        create_files(x=["9:30", "17:45"]),
        LEARN_COMMAND,
        [set_kind("x", "category")],
    ),
    AdviceCase(
        "is no clock time",
        create_files(x=["9:30", "17:45", "8:00", "never"]),
        LEARN_COMMAND,
        [set_option("missing", "never")],
    ),
    AdviceCase(
        "`unit` may be days",
        create_files(x=["3 days 01:00:00", "5 days 02:00:00"]),
        LEARN_COMMAND,
        [set_column_option("x", "unit", "hours")],
    ),
    AdviceCase(
        "Give its columns one `unit`",
        create_files(a=["3 days 01:00:00", "5 days 02:00:00"], b=["0 days 03:00:00"]),
        f"{LEARN_COMMAND} --derive 'total=a + b'",
        [declare_column("b", r"--column 'NAME=([^']+)'")],
    ),
    AdviceCase(
        "For dates, give it the kind `date`",
        create_files(x=DATES),
        f"{LEARN_COMMAND} --by-time x --column x=category",
        [set_kind("x", "date")],
    ),
]

TARGET_CASES = [
    AdviceCase(
        "If it means 0, declare the column",
        create_files(y=[*(f"${value}" for value in MEASUREMENTS), "-"]),
        LEARN_COMMAND,
        [declare_column("y", r"`(\{[^`]+)`")],
    ),
    AdviceCase(
        "list its codes in `missing`",
        create_files(y=[*TARGET_VALUES[:25], -999]),
        f"{LEARN_COMMAND} --column 'y={{sentinels: [-999]}}'",
        [
            combine_advice(
                set_option("missing", "-999"), Edit(removed="--column 'y={sentinels: [-999]}'")
            )
        ],
    ),
    AdviceCase(
        "If each is a class",
        create_files(y=MEASUREMENTS),
        LEARN_COMMAND,
        [set_kind("y", "category")],
    ),
    AdviceCase(
        "so each is a class",
        create_files(y=range(10, 150, 10)),
        LEARN_COMMAND,
        [set_kind("y", "number")],
    ),
    AdviceCase(
        "looks like a count",
        create_files(200, y=np.random.default_rng(0).poisson(0.8, 200)),
        LEARN_COMMAND,
        [append_flag(COLUMN_FLAG_PATTERN), paste_yaml(COLUMNS_YAML_PATTERN)],
    ),
    AdviceCase(
        "may be a count or class codes",
        AMBIGUOUS_TARGET,
        LEARN_COMMAND,
        [
            append_flag(COLUMN_FLAG_PATTERN),
            paste_yaml(COLUMNS_YAML_PATTERN),
            append_flag(f"keep the classes, add {COLUMN_FLAG_PATTERN}"),
        ],
    ),
    AdviceCase(
        "If the target is a count",
        AMBIGUOUS_TARGET,
        "learn t.csv --target y --form points",
        [append_flag(COLUMN_FLAG_PATTERN), paste_yaml(COLUMNS_YAML_PATTERN)],
    ),
    AdviceCase(
        "To read it as missing",
        create_files(y=[*TARGET_VALUES[:25], *[-999] * 5]),
        LEARN_COMMAND,
        [
            set_column_option("y", "missing"),
            append_flag(r"(--column '[^']+')"),
            set_column_option("y", "sentinels"),
        ],
    ),
    AdviceCase(
        ("To make classes of it", "quantiles suggest"),
        create_files(y=TARGET_VALUES),
        f"{LEARN_COMMAND} --set split-criterion.criterion=gini",
        [declare_column("y", r"`(\{cuts[^`]+)`"), set_kind("y", "category")],
    ),
    AdviceCase(
        "For regression, use the criterion",
        create_files(y=TARGET_VALUES),
        f"{LEARN_COMMAND} --set split-criterion.criterion=gini",
        [
            paste_yaml(r"criterion `(\w+)`", "split-criterion", "criterion: %s"),
        ],
    ),
    AdviceCase(
        "needs a numeric target, and this one has classes",
        create_recipe(f"{GROW_STEP}, criterion: variance", LEAF_STEP, EXPORT_STEP, y=[0, 1, 1]),
        RUN_COMMAND,
        [set_kind("y", "number")],
    ),
    AdviceCase(
        "Give it `levels` in the `columns` of load",
        create_plugin_recipe(
            f"{GROW_STEP}, criterion: ordered", LEAF_STEP, EXPORT_STEP, y=["low", "mid", "high"]
        ),
        RUN_COMMAND,
        [set_column_option("y", "levels", "[low, mid, high]")],
    ),
    AdviceCase(
        "With `learn`, that is --positive",
        create_files(y=["yes"] * 9 + ["no"]),
        "learn t.csv --target y --budget 10%",
        [set_option("positive", "no"), append_flag(r"(--positive) CLASS", "no")],
    ),
    AdviceCase(
        "To flag the riskiest rows",
        create_files(480, **RARE_CLASS_COLUMNS),
        "learn t.csv --target y",
        [append_flag(r"`learn (--budget [^`]+)`")],
    ),
    AdviceCase(
        ("The forms `falling` and `points` can", "cannot enforce the `direction`"),
        DEFAULT_FILES,
        f"{LEARN_COMMAND} --column 'z={{direction: up}}'",
        [append_flag(r"`(--form)`", form) for form in ("falling", "points", "best")],
    ),
    AdviceCase(
        "cannot enforce the `direction`",
        create_recipe(
            GROW_STEP,
            LEAF_STEP,
            "stage: condense",
            EXPORT_STEP,
            load="columns: {z: {direction: up}}",
        ),
        RUN_COMMAND,
        [set_option("falling", step="condense")],
    ),
    AdviceCase(
        "unless --form names one",
        create_files(y=TARGET_VALUES),
        "learn t.csv --target y --set condense.max_rules=3",
        [append_flag(r"(--form)", "list")],
    ),
]

RECIPE_CASES = [
    AdviceCase(
        "`max_rules` gives a shorter",
        create_recipe(
            f"{GROW_STEP}, branching: multiway",
            LEAF_STEP,
            "stage: condense, effort: 0.05",
            load="group: false, columns: {x: category}",
        )
        | create_files(3000, x=range(250), y=[f"class {index}" for index in range(250)]),
        RUN_COMMAND,
        [set_option("max_rules", "10", "condense")],
        is_slow=True,
    ),
    AdviceCase(
        "To start a branch",
        create_recipe(GROW_STEP, LEAF_STEP, f"{GROW_STEP}, id: other", LEAF_STEP, EXPORT_STEP),
        RUN_COMMAND,
        [paste_yaml(r"`(from: [^`]+)`", "other")],
    ),
    AdviceCase(
        "To give it more, add",
        create_recipe(
            GROW_STEP, LEAF_STEP, f"{GROW_STEP}, from: load", LEAF_STEP, "stage: compare"
        ),
        RUN_COMMAND,
        [paste_yaml(r"`(from: [^`]+)`", "compare")],
    ),
    AdviceCase(
        "move the list to the top of the recipe",
        create_recipe(f"{GROW_STEP}, max_depth: [1, 2]", LEAF_STEP, EXPORT_STEP),
        RUN_COMMAND,
        [paste_yaml(r"`(matrix: [^`]+)`", None)],
    ),
    AdviceCase(
        ": `criterion: {",
        create_recipe(f"{GROW_STEP}, by: z", LEAF_STEP, EXPORT_STEP, x="pq"),
        RUN_COMMAND,
        [
            combine_advice(
                paste_yaml(r"`(criterion: [^`]+)`", "split-criterion"), Edit(yaml="by: null")
            )
        ],
    ),
    AdviceCase(
        "Give the direction to the derived column",
        create_recipe(
            "stage: derive, columns: {d: z * 2}",
            GROW_STEP,
            LEAF_STEP,
            "stage: points",
            EXPORT_STEP,
            load="columns: {z: {direction: up}}",
        ),
        RUN_COMMAND,
        [
            lambda message: Edit(
                [
                    *("--set", "load.columns.z=number", "--set"),
                    "derive.columns.d={formula: z * 2, "
                    f"{extract_group('`(direction)`', message)}: up}}",
                ]
            )
        ],
    ),
    AdviceCase(
        "wrote and printed nothing",
        create_recipe(GROW_STEP, LEAF_STEP),
        RUN_COMMAND,
        [paste_yaml(r"`(- stage: [^`]+)`")],
    ),
    AdviceCase(
        "For a smaller tree",
        DEFAULT_FILES,
        f"{LEARN_COMMAND} --max-rules 2",
        [
            combine_advice(set_option(name, "2", "split-criterion"), Edit(removed="--max-rules 2"))
            for name in ("max_depth", "min_leaf")
        ],
    ),
    AdviceCase(
        ("Give it `cuts`", "which has more than"),
        create_files(300, x=range(150)),
        f"{LEARN_COMMAND} --set 'split-criterion.criterion={{name: fair-gain, by: x}}'",
        [set_column_option("x", "cuts", "[50]")],
    ),
    AdviceCase(
        "Merge some by `map`",
        create_files(700, x=[f"v{index}" for index in range(102)]),
        f"{LEARN_COMMAND} --set 'split-criterion.criterion={{name: fair-gain, by: x}}'",
        [set_column_option("x", "map", str({f"v{index}": "v0" for index in range(1, 100)}))],
    ),
    AdviceCase(
        "Set `max_depth`, or raise `min_leaf`",
        create_recipe(
            "stage: lcm-expand",
            *TREE_STEPS,
            load="columns: {'*': one-of}",
            z=["p", "q", "p,q", "p,q"],
            x=["p", "q", "p,q", "p,q", "p,q"],
            y="aab",
        ),
        RUN_COMMAND,
        [
            set_option("max_depth", "1", "split-criterion"),
            set_option("min_leaf", "25", "split-criterion"),
        ],
        limits={"FRACTIONAL_ROWS": 40},
    ),
    AdviceCase(
        "tree growth does not need it",
        create_recipe("stage: lcm-expand, to: expanded.csv", *TREE_STEPS),
        RUN_COMMAND,
        [set_option("to", "null", "lcm-expand")],
        limits={"EXPANDED_VALUES": 10},
    ),
    AdviceCase(
        "give `defer_as` another label",
        create_recipe(
            GROW_STEP,
            LEAF_STEP,
            "stage: decide, defer_as: a, losses: {}",
            EXPORT_STEP,
        ),
        RUN_COMMAND,
        [set_option("defer_as", "unsure", "decide")],
    ),
    AdviceCase(
        "have different costs",
        create_recipe(
            GROW_STEP,
            LEAF_STEP,
            "stage: condense",
            "stage: decide, costs: {a: {b: 5}}",
            "stage: decide, from: condense, costs: {b: {a: 5}}",
            EXPORT_STEP,
        ),
        RUN_COMMAND,
        [set_option("costs", step="condense")],
    ),
    AdviceCase(
        "it is the training file",
        create_recipe(GROW_STEP, LEAF_STEP, "stage: evaluate, test: t.csv", EXPORT_STEP),
        RUN_COMMAND,
        [
            combine_advice(set_option(name, value, "evaluate"), remove_option("evaluate", "test"))
            for name, value in (("folds", "2"), ("holdout", "0.3"))
        ],
    ),
    AdviceCase(
        "Set `folds` or `repeats`",
        create_recipe(
            GROW_STEP,
            LEAF_STEP,
            "stage: condense",
            "stage: compare, from: [leaf-probability, condense], choose: shortest, holdout: 0.3, "
            "metric: auc",
        ),
        RUN_COMMAND,
        [
            combine_advice(
                set_option("folds", "2", "compare"), remove_option("compare", "holdout")
            ),
            set_option("repeats", "2", "compare"),
        ],
    ),
    AdviceCase(
        "needs a class to be named as `positive`",
        create_recipe(
            GROW_STEP,
            LEAF_STEP,
            "stage: condense",
            "stage: compare, from: [leaf-probability, condense], metric: recall, folds: 2",
        ),
        RUN_COMMAND,
        [set_option("positive", "a")],
    ),
    AdviceCase(
        "Give `folds` a file of your own",
        create_recipe(
            GROW_STEP,
            LEAF_STEP,
            "stage: condense",
            "stage: compare, from: [leaf-probability, condense], folds: 2, save_folds: saved",
            load="count: n",
            n=[5],
        )
        | {"t.folds": "0\n0\n1\n1\n" * (ROW_COUNT // 4)},
        RUN_COMMAND,
        [set_option("folds", "t.folds", "compare")],
    ),
    AdviceCase(
        "Make such a column `category` or `ignore`",
        create_recipe(GROW_STEP, LEAF_STEP, "stage: rough-sets", EXPORT_STEP, x="pq"),
        RUN_COMMAND,
        [set_kind("z", "category"), set_kind("z", "ignore")],
    ),
]

PLUGIN_CASES = [
    AdviceCase(
        fragment, create_plugin_recipe(*steps, LEAF_STEP, EXPORT_STEP, y=y), RUN_COMMAND, [advice]
    )
    for attribute, y, advice, fragments in [
        (
            "counts",
            TARGET_VALUES,
            set_column_option("y", "cuts", "[20]"),
            ("there are no class counts", "the tree has no class counts"),
        ),
        (
            "means",
            [0, 1, 1],
            set_kind("y", "number"),
            ("there are no means", "the tree has no means"),
        ),
    ]
    for fragment, steps in zip(
        fragments,
        [
            [f"{GROW_STEP}, criterion: {{name: read-splits, attribute: {attribute}}}"],
            [GROW_STEP, f"stage: read-tree, attribute: {attribute}"],
        ],
        strict=True,
    )
]

MODEL_CASES = [
    AdviceCase(
        "or learn with --form list",
        DEFAULT_FILES | {"t.j2": "{{ rules | length }}"},
        "learn t.csv --target y --form points --set print.format=null --set print.template=t.j2",
        [append_flag(r"(--form list)")],
    ),
    AdviceCase(
        "For a tree, learn with --form tree",
        DEFAULT_FILES,
        "learn t.csv --target y --form list --set print.format=tree",
        [append_flag(r"(--form tree)")],
    ),
    AdviceCase(
        "add --recount model.json",
        DEFAULT_FILES | {"r.txt": RULE_TEXT},
        "audit r.txt t.csv --target y",
        [append_flag(r"(--recount \S+)\.")],
    ),
    AdviceCase(
        "these are rules as text",
        DEFAULT_FILES | {"r.txt": RULE_TEXT},
        "predict r.txt t.csv",
        [run_command(DATA="t.csv", COLUMN="y")],
    ),
    AdviceCase(
        "To refresh them",
        DEFAULT_FILES | {"m.json": write_edited_model},
        "export m.json",
        [run_command(DATA="t.csv")],
    ),
    AdviceCase(
        "do not name their target",
        DEFAULT_FILES | {"r.txt": RULE_TEXT},
        "audit r.txt t.csv",
        [append_flag(r"(--target)", "y"), append_flag(r"(--like)", MODEL_PATH)],
        setup=[LEARN_COMMAND],
    ),
    AdviceCase(
        "give --recount another file",
        DEFAULT_FILES | {"new.csv": create_table(y="a")},
        f"audit {MODEL_PATH} new.csv --recount {MODEL_PATH}",
        [append_flag(r"(--recount)", "other.json")],
        setup=[LEARN_COMMAND],
    ),
    AdviceCase(
        "If it is numeric, give it the kind",
        create_files(y=[0, 1, 1])
        | {"r.txt": "Start from 0.5.\nIF z > 0 THEN +2\nThe total is the predicted y.\n"},
        "audit r.txt t.csv --target y --column y=category",
        [set_kind("y", "number")],
    ),
    AdviceCase(
        "points need exactly two classes",
        create_files(y="abc") | {"r.txt": "IF z > 0 THEN +2 points\n"},
        "learn t.csv --target y --start-from r.txt",
        [set_option("positive", "a")],
    ),
    AdviceCase(
        "holds unordered labels",
        create_files(x=["low", "high"]) | {"r.txt": 'IF x > "low" THEN "a"\nELSE "b"\n'},
        "learn t.csv --target y --start-from r.txt",
        [set_column_option("x", "levels", "[low, high]")],
    ),
    AdviceCase(
        "which are compared one at a time",
        create_files(x=[1, 2, 3]) | {"r.txt": 'IF x is one of 1, 2 THEN "a"\nELSE "b"\n'},
        "learn t.csv --target y --start-from r.txt --column x=number",
        [set_kind("x", "category")],
    ),
    AdviceCase(
        "give the column `sentinels: [{}]`",
        create_files(x=[1, 2, 3]) | {"r.txt": 'Treat -9 in x as missing.\nIF x > 1 THEN "a"\n'},
        "learn t.csv --target y --start-from r.txt --column 'x={sentinels: [-7]}'",
        [set_column_option("x", "sentinels")],
    ),
    AdviceCase(
        "For a tree, learn with --form tree",
        create_recipe(GROW_STEP, LEAF_STEP, "stage: condense", f"{EXPORT_STEP}, format: tree"),
        RUN_COMMAND,
        [paste_yaml(r"straight after (\S+)", "export", "from: %s")],
    ),
    AdviceCase(
        "set `single_values: true`",
        create_files(z=["p", "q"]),
        f"export {MODEL_PATH} --format sql",
        [set_option("single_values", step=None), append_flag(r"\((--set \S+)\)")],
        setup=[f"{LEARN_COMMAND} --column z=one-of"],
    ),
    AdviceCase(
        "name the file with -o",
        DEFAULT_FILES,
        f"export {MODEL_PATH} --set to=r.txt",
        [combine_advice(append_flag(r"(-o)$", "r.txt"), Edit(removed="--set to=r.txt"))],
        setup=[LEARN_COMMAND],
    ),
    AdviceCase(
        "with the engine dask, the predictions are a",
        DEFAULT_FILES,
        f"predict {MODEL_PATH} t.csv --engine dask",
        [append_flag(rf"(-o \w+\.{suffix})") for suffix in ("parquet", "csv")],
        setup=[LEARN_COMMAND],
        is_slow=True,
    ),
    AdviceCase(
        "--set defuse=false",
        DEFAULT_FILES | {"new.csv": create_table(note=["=1+1"])},
        f"predict {MODEL_PATH} new.csv -o p.csv",
        [append_flag(r"(--set \S+)")],
        setup=[LEARN_COMMAND],
    ),
    AdviceCase(
        "{}, and a model file holds no code. Install the plugin, or name its file: "
        "--plugin FILE, or RuleSet.load(path, plugins=[FILE]).",
        create_plugin_recipe("stage: double", GROW_STEP, LEAF_STEP, f"{EXPORT_STEP}, to: m.json"),
        "predict out/r/m.json t.csv",
        [append_flag(r"(--plugin) FILE", "p.py")],
        setup=[RUN_COMMAND],
    ),
    AdviceCase(
        "choose another directory with --to",
        {"penguins.yaml": "edited"},
        "example penguins",
        [append_flag(r"(--to)", "other")],
    ),
]

CASES = [
    *READING_CASES,
    *COLUMN_CASES,
    *DATE_CASES,
    *TARGET_CASES,
    *RECIPE_CASES,
    *PLUGIN_CASES,
    *MODEL_CASES,
]
