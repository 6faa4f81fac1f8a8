"""The components of an audit: the new rows, the rules' metrics on them, and drift tests."""
