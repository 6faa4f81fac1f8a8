"""Format an evaluation for the terminal and for reports. docs/evaluation.md lists its fields."""
