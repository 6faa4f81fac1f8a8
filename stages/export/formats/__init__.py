"""The built-in export formats, except SQL."""
