"""Normalizes a column's heading, so that it can be matched word by word."""

import re

# `lines of code` is a quantity.
_CODE_HEADING = re.compile(
    r"\b(id|uuid|guid|code|(zip|post|postal|pin|area|bar)code|zip( \d)?|postal|plz|cep"
    r"|postleitzahl|fips|naics|sic|mcc|sku|upc|ean|isbn)( prefix)?$"
    r"|^(id|c[oó]digo|code postal)\b|(编号|编码|代码|邮编)$"
)
# The subject of "price per sku" or "lines of code" is what precedes the preposition.
_PREPOSITION = re.compile(r"\w (of|per|in|at|from|(?<!ship )(?<!bill )to) \w")


def split_heading(heading: str) -> str:
    """Return the lowercase words of `heading`: `numClaims_2024` gives `num claims 2024`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def is_code_heading(heading: str) -> bool:
    """Return whether `heading` names a nominal code, as `zip`, `area_code` and `StoreID` do."""
    words = split_heading(heading)
    return bool(_CODE_HEADING.search(words)) and not _PREPOSITION.search(words)
