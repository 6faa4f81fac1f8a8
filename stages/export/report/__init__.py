"""The content of a report, section by section. The templates define its appearance."""
