"""The built-in stages. The pipeline finds them through entry points, as it does plugins."""
