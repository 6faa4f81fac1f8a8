"""The text of rules: its printer and its parser."""
