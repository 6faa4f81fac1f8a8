"""The base class of export formats."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from ..model import RulemillError, RuleSet
from ..model.core.errors import quote_text
from ..model.core.options import Options

if TYPE_CHECKING:
    from ..model.audit import Audit


class Format(Options):
    """One way to write a rule set. Its pydantic fields are options of the `export` step."""

    name: ClassVar[str]
    needs_counts: ClassVar[bool] = True
    """False if the output omits an edited model's statistics, so that it can accept such a model.
    """
    allows_transforms: ClassVar[bool] = False
    """True if the output is never applied to source rows, so that the model may have transforms."""
    computes_formulas: ClassVar[bool] = False
    """True if the output computes the model's derived columns, its `formulas`."""

    @abstractmethod
    def render(self, rules: RuleSet, /) -> str:
        """Return the file's text. Raise RulemillError if the format cannot express `rules`."""

    def render_audit(self, audit: "Audit", /) -> str:
        """Return a report on `audit`. Formats that support audits override this."""
        raise RulemillError(f"the format {quote_text(self.name)} cannot write an audit")

    def reads(self) -> list[str]:
        """Return the paths of input files, relative to the recipe. No output may overwrite one."""
        return []

    def resolve_paths(self, directory: Path) -> Self:
        """Return the format with its input paths resolved against `directory`."""
        return self
