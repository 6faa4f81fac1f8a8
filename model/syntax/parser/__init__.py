"""Parse rules from text into `ParsedRules`, and resolve those against a table's columns."""
