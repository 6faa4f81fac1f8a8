"""Build notes for rule sets that tests construct directly."""


def make_data_note(**fields):
    source = {"name": None, "sha256": None, "rows": 0, "unlabelled": 0}
    return source | {"classes": {}, "missing": {}, "left_out": {}} | fields
