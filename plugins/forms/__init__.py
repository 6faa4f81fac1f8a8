"""The built-in forms: how rules combine into a prediction, by first match or by summing points."""
