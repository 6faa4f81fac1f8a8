"""The `rulemill predict` command."""
