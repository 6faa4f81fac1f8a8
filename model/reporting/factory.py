"""`EvaluationFactory`: the classes that score, compare and audit one kind of model, and word it."""

from typing import Any, NamedTuple

from ..core.errors import RulemillError
from ..evaluation.audit.base import Audit
from ..evaluation.audit.classification import ClassificationAudit
from ..evaluation.audit.regression import RegressionAudit, TaskOutputAudit
from ..evaluation.baseline_comparison import (
    ClassificationComparator,
    PairedComparator,
    RegressionComparator,
)
from ..evaluation.scoring.classification import ClassificationScorer
from ..evaluation.scoring.regression import RegressionScorer
from ..evaluation.scoring.scorer import Scorer
from ..metadata.evaluation import BaseEvaluation
from ..rules.base_rule_set import BaseRuleSet
from ..syntax.proportions import create_rate_formatter
from .audit.formatter import AuditFormatter
from .audit.targets import (
    ClassificationAuditFormatter,
    RegressionAuditFormatter,
    TaskOutputAuditFormatter,
)
from .evaluation.classification import ClassificationEvaluationFormatter
from .evaluation.formatter import EvaluationFormatter
from .evaluation.regression import RegressionEvaluationFormatter


class EvaluationFactory(NamedTuple):
    """A task provides one, and a form may replace the classes of its audit."""

    scorer_class: type[Scorer[Any]]
    comparator_class: type[PairedComparator]
    formatter_class: type[EvaluationFormatter[Any]]
    audit_class: type[Audit[Any]]
    audit_formatter_class: type[AuditFormatter[Any]]

    def create_formatter(
        self, note: BaseEvaluation, rules: BaseRuleSet
    ) -> EvaluationFormatter[Any]:
        """Return the formatter of `note`, which is an evaluation of `rules`."""
        if not isinstance(note, self.formatter_class.note_class):
            raise RulemillError('the note "evaluation" is of another task than the rules')
        return self.formatter_class(note, create_rate_formatter(rules))


CLASSIFICATION_FACTORY = EvaluationFactory(
    ClassificationScorer,
    ClassificationComparator,
    ClassificationEvaluationFormatter,
    ClassificationAudit,
    ClassificationAuditFormatter,
)
REGRESSION_FACTORY = EvaluationFactory(
    RegressionScorer,
    RegressionComparator,
    RegressionEvaluationFormatter,
    RegressionAudit,
    RegressionAuditFormatter,
)


TASK_OUTPUT_FACTORY = REGRESSION_FACTORY._replace(
    audit_class=TaskOutputAudit, audit_formatter_class=TaskOutputAuditFormatter
)
