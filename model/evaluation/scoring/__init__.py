"""Score predictions on labelled rows, for `evaluate`, `compare` and `audit`."""
