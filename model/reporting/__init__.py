"""Format evaluations, comparisons, audits and explanations as text."""
