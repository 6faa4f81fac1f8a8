"""The named intermediate values of a query, grouped into layers by their dependencies."""

from collections.abc import Iterable

from .dialect import Dialect
from .language import reserve_name, to_identifier


class QueryLayers:
    """Assigns each value to the first layer after the layers of the values that it references."""

    def __init__(self, dialect: Dialect, reserved_names: Iterable[str]) -> None:
        self.dialect = dialect
        self.values: list[dict[str, str]] = []
        """For each layer, its expressions by alias."""
        self._used_names = {name.casefold() for name in reserved_names}
        self._references: dict[str, str] = {}
        self._depths: dict[str, int] = {}

    def bind_expression(self, column_name: str, role: str, expression: str) -> str:
        """Return a reference to `expression`, with an alias like `placed_utc`. It is added once."""
        if expression in self._references:
            return self._references[expression]
        dialect = self.dialect
        depths = (depth for reference, depth in self._depths.items() if reference in expression)
        depth = 1 + max(depths, default=0)
        if depth > len(self.values):
            self.values.append({})
        stem = to_identifier(column_name) + (f"_{role}" if role else "")
        alias = dialect.quote_alias("calc", reserve_name(stem, self._used_names))
        self.values[depth - 1][alias] = dialect.materialize.format(expression)
        # Without lateral joins, each layer passes on the values of those before it.
        table = (
            f"calc{depth}" if dialect.lateral_join else "src" if dialect.uses_subqueries else "cell"
        )
        self._references[expression] = reference = f"{table}.{alias}"
        self._depths[reference] = depth
        return reference
