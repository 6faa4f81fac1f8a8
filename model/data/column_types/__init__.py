"""The column kinds. Each defines how its cells are parsed, tested, formatted and exported.

To add one, subclass `Kind`, `Number` or `ListKind` in a file here, and register it in `KINDS`. The
options, the schema, the model file, the printed rules and the Python export then support it.
"""

from .base import Kind
from .datetimes import Date, Time
from .lists import OneOf, Tags, Weighted
from .numbers import Number, Range
from .ordinal import Ordinal

KINDS: dict[str, Kind] = {
    "category": Kind(),
    "ordinal": Ordinal(),
    "number": Number(),
    "one-of": OneOf(),
    "weighted": Weighted(),
    "tags": Tags(),
    "range": Range(),
    "date": Date(),
    "time": Time(),
    "ignore": Kind(),
}
