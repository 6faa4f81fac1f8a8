"""The built-in tasks: what is predicted."""
