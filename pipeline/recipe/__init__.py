"""Recipe parsing, matrix expansion, validation and serialization, and the default recipe."""
