"""The built-in split criteria, one in each module."""
