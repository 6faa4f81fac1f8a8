"""Format an audit's findings for the terminal and for the audit page."""
