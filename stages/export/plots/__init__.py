"""Diagrams of rules, and plots of results."""
