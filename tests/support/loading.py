"""Load tables, and convert their cells to Python values."""

import numpy as np
import pandas as pd

from rulemill.model.core.dictionary_array import DictionaryArray
from rulemill.model.data.parsing.scalars import to_text
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps


def to_text_columns(raw_table):
    return {
        name: [to_text(column.get_cell(row)) for row in range(raw_table.row_count)]
        for name, column in raw_table.columns.items()
    }


def learn_rules(data, **load_options):
    source = {"path": str(data)} if not isinstance(data, pd.DataFrame) else {}
    steps = build_learning_steps({"target": "y", **source, **load_options}, {}, {})
    return run({"steps": steps}, data=None if source else data)["condense"]


def load_column(cells, **column_options):
    frame = pd.DataFrame({"x": cells, "y": [k % 2 for k in range(len(cells))]})
    load_step = {
        "stage": "load",
        "target": "y",
        "columns": {"x": column_options} if column_options else {},
    }
    return run({"steps": [load_step]}, data=frame)["load"]


def get_cell_values(table, name):
    cells = table.gather_rows().cells[name]
    if isinstance(cells, DictionaryArray):
        return [cells.get_cell(code) for code in cells.codes]
    return [None if np.isnan(number) else number for number in cells]
