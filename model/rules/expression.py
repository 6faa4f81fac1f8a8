"""A model's outputs as expression trees, which the Python, SQL and DMN exports render.

A leaf reads which rules match a row, and every other node transforms the value of its `operand`.
An export has one case for each node type, and none for a form or a task.

For a row with probabilistic cells, a number is its expected value over the rules that may match.
Functions of a `RuleSum` are applied to the expected sum.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from .rule import Rule


class Node:
    """The base class of the nodes, which are frozen dataclasses."""

    @property
    def value_type(self) -> type:
        """`float`, `int`, `str`, `tuple` for one float per class, or `list` for rule numbers."""
        return float

    def iterate_nodes(self) -> Iterator["Node"]:
        """Yield this node and its descendants, in preorder."""
        yield self
        for field in vars(self).values():
            if isinstance(field, Node):
                yield from field.iterate_nodes()


@dataclass(frozen=True)
class RuleNumber(Node):
    """The 1-based number of the first matching rule; for a probabilistic row, the most probable."""

    is_exclusive: bool = False
    """Whether at most one rule matches a row, besides the last."""

    @property
    def value_type(self) -> type:
        return int


@dataclass(frozen=True)
class MatchingRules(Node):
    """The 1-based numbers of all matching rules, except the last rule, which always matches."""

    @property
    def value_type(self) -> type:
        return list


@dataclass(frozen=True)
class RuleSum(Node):
    """The sum of the matching rules' `points`. The last rule's points are the base value.

    So that 0.1 + 0.2 is exactly 0.3, a target that adds in binary floating point sums the integer
    `terms` instead, and then multiplies by `factor` and divides by `divisor`.
    """

    points: tuple[float, ...]
    terms: tuple[int, ...]
    factor: float = 1.0
    divisor: float = 1.0
    is_integer: bool = False
    includes_base: bool = True

    @property
    def value_type(self) -> type:
        return int if self.is_integer else float

    @property
    def decimal_places(self) -> int:
        return round(math.log10(self.divisor))


@dataclass(frozen=True)
class Clip(Node):
    """`operand`, limited to a range. A bound of None has no effect."""

    operand: Node
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class Logistic(Node):
    """The probabilities of two classes, with the log-odds `intercept + slope * operand`."""

    operand: Node
    positive: str
    """The class whose log-odds these are."""
    intercept: float
    slope: float

    @property
    def value_type(self) -> type:
        return tuple


@dataclass(frozen=True)
class IntervalLookup(Node):
    """The label of the last interval whose start `operand` reaches."""

    operand: Node
    intervals: tuple[tuple[int | None, str], ...]
    """Pairs of start and label, in ascending order. The first start is None."""

    @property
    def value_type(self) -> type:
        return str


@dataclass(frozen=True)
class Lookup(Node):
    """The entry of `values` for `operand`, which is the expression's `key`.

    SQL and DMN have a table with one row for each key, and one column for each lookup.
    """

    operand: Node
    values: Mapping[int, Any]
    function: Node | None = None
    """The function that `values` tabulates. A sum needs it, as an expected sum may be no key."""

    @property
    def value_type(self) -> type:
        return type(next(iter(self.values.values())))


class Output(NamedTuple):
    name: str
    """The name of the output's column. That of `probabilities` is `p_<class>` for each class."""
    value: Node
    description: str
    """A noun phrase, such as `each class's probability`."""


N = TypeVar("N", bound=Node)


@dataclass(frozen=True)
class Expression:
    """Everything that an export needs to compute a model's outputs from its tested columns."""

    form_name: str
    rules: Sequence[Rule]
    """The rules whose conditions the leaves test. The last rule has none."""
    evidence: Sequence[str]
    """A description of each rule's training rows."""
    key: RuleNumber | RuleSum
    """The leaf that combines the matching rules."""
    outputs: Sequence[Output]
    """In column order: `prediction`, then any `probabilities`, then the others."""

    @property
    def prediction(self) -> Node:
        return self.outputs[0].value

    def find_node(self, node_type: type[N]) -> N | None:
        """Return the first node of `node_type` in the outputs, or None if there is none."""
        nodes = (node for output in self.outputs for node in output.value.iterate_nodes())
        return next((node for node in nodes if isinstance(node, node_type)), None)
