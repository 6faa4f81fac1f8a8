"""Fold assignment and refitting, shared by `evaluate` and `compare`."""
