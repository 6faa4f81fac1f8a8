"""The SQL export format, its dialects, and the cell parsing that it shares with DMN."""
