"""The scikit-learn estimators, each of which builds a recipe and runs it."""
