"""Detects the columns that identify rows, people or their records.

A customer's id and a shop's can have identical statistics, but new rows name the same shops again,
so rules on shops stay valid. A repeated id is therefore detected by its heading or by its format.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from ....model.data.parsing.scalars import to_text
from ..headings import is_code_heading
from .profile import MIN_VALUES, ColumnProfile

_MIN_FORMAT_FRACTION = 0.8  # of the sampled values; the others may be "unknown" or mistyped
_MAX_CELL_LENGTH = 300  # bounds the patterns' backtracking
_HIGH_CARDINALITY = 50  # above the size of ordinary lists, such as states or the weeks of a year
_MAX_ROWS_PER_KEY = 4.5  # too few for a rule on one value to have evidence
_MIN_ACCOUNT_NUMBER = 1e8  # telephone and card numbers have 9 digits or more

_PERSONS = (
    "customer|cust|client|user|patient|member|employee|student|person|participant|respondent"
    "|applicant|borrower|subscriber|donor|visitor|household|buyer|shopper|tenant|passenger|voter"
    "|individual|(card|policy) ?holder|kunden?|cliente|paciente|客户|用户|患者|会员|员工"
)
_ACCOUNTS = "account|acct|card|policy|passport|licen[cs]e|serial|subj(ect)?|insurance|pat"
_RECORDS = "device|session|order|invoice|loan|transaction|ticket|claim|case|record|fam(ily)?|emp"

# The heading patterns apply to `ColumnProfile.heading`.
_COUNTER_HEADING = re.compile(
    r"\b(s?no|s[rl]|nr|num|number|index|idx|row|line|entry|counter|seq|sequence|serial|order|record|case"
    r"|obs|observation|sample|instant|person|respondent|sn|udi|column \d+)$"
)
_ROW_KEY_HEADING = re.compile(
    r"\b(id|uuid|guid)\b|(编号|序号)$|^(no|nr|key|idx|index|row|obs|case|serial|respondent|record"
    r"|column 1|unnamed 0|index level \d+|(row|case|record|line) ?(no|nr|num|number|names?))$"
    rf"|({_PERSONS}|account|order|serial) ?(id|no|nr|num|number)$"
)
_SUBJECT_KEY_HEADING = re.compile(
    rf"^(id|uid|pid|uuid|guid|id ({_PERSONS}))$|\b(ssn|iban|mrn|imei"
    rf"|({_PERSONS}|{_ACCOUNTS}|{_RECORDS}) ?(id|uuid|guid|key)"
    rf"|({_PERSONS}|{_ACCOUNTS}) ?(no|nr|num|number|nummer|ref)"
    rf"|({_PERSONS}) ?(code|name|e ?mail))$|({_PERSONS})(编号|id)$"
)
_CONTACT_HEADING = re.compile(
    r"^address$|\b(e ?mail|(home|street|e ?mail|ip) address"
    r"|(phone|mobile|telephone|social security) ?(no|nr|num|number))$"
)
_NAME_HEADING = re.compile(
    r"\b(first|last|full|given|middle|maiden|sur|fore|nick|manager|supervisor|agent|rep|owner"
    r"|holder|contact|doctor|physician|nurse|teacher|author|customer|patient|employee"
    r"|user|person) ?name$|^(vor|nach)name$|姓名"
)
_PERSONAL_FORMAT = re.compile(
    r"(.*<)?[^@\s]+@[^@\s]+\.[a-z]{2,}>?"  # e-mail address
    r"|\+\d[\d ().-]{7,}\d|\(\d{2,5}\) ?\d{3,4}[ .-]?\d{3,4}|\d{3}([.-])\d{3}\2\d{4}"  # telephone
    r"|0\d{1,4}([ -]\d{2,4}){2,4}(?<=.{11})|0\d{2,4}[ -]\d{6,8}|0[1-9]\d{8,9}"
    r"|\d{3}-\d\d-\d{4}|[\d*x]{4}([ -][\d*x]{4}){2}[ -]\d{3,4}"  # social security, card
    r"|[a-z]{2}\d\d( ?[a-z\d]{4}){2}( ?\d{4}){1,4}( ?[a-z\d]{1,4})?"  # IBAN
    r"|([\da-f]{2}[:-]){5}[\da-f]{2}|\d{2,3}(\.(0|[1-9]\d{0,2})){3}",  # MAC, IP
    re.IGNORECASE,
)
_TOKEN_FORMAT = re.compile(r"(?i)\{?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\}?|[\da-f]{24,}")
# A name or a serial code. A measurement, a duration or a timestamp starts with a digit, or has
# several numbers.
_KEY_FORMAT = re.compile(r"[^\W\d]\D*(\d+\D*)?|0\d+")


def is_row_number(profile: ColumnProfile) -> bool:
    """Detect distinct integers up to the row count, under a heading such as `line` or `entry`."""
    raw_table = profile.raw_table
    if raw_table.row_count <= _HIGH_CARDINALITY or not _COUNTER_HEADING.search(profile.heading):
        return False
    row_count = (
        raw_table.row_count
        if raw_table.source_indices is None
        else int(raw_table.source_indices[-1]) + 2
    )
    values = profile.integers
    is_unique = len(values) == profile.value_count == raw_table.row_count
    return bool(is_unique and values.min() >= 0 and values.max() <= row_count)


def is_named_row_key(profile: ColumnProfile) -> bool:
    """Detect mostly distinct values under a heading such as `id` or `order_no`."""
    if not (profile.raw_table.has_header and _ROW_KEY_HEADING.search(profile.heading)):
        return False
    min_values = max(3, min(MIN_VALUES, profile.raw_table.row_count))
    return profile.value_count >= min_values and profile.is_mostly_distinct


def is_unique_key(profile: ColumnProfile) -> bool:
    """Detect names, serial codes or tokens that seldom repeat."""
    patterns = (_KEY_FORMAT, _TOKEN_FORMAT, _PERSONAL_FORMAT)
    return profile.is_nearly_unique and any(
        _is_mostly_matching(pattern.fullmatch, profile.labels) for pattern in patterns
    )


def is_named_subject_key(profile: ColumnProfile) -> bool:
    """Detect a heading that names the entity that the rows describe, such as `patient_id`."""
    if _SUBJECT_KEY_HEADING.search(profile.heading):
        return profile.value_count >= MIN_VALUES
    # Under `subject`, words are topics, but numbers and codes such as `s1` are people.
    is_numbered = all(label[-1].isdigit() and label.isalnum() for label in profile.labels)
    if not re.fullmatch(f"{_PERSONS}|subject|nr" if is_numbered else _PERSONS, profile.heading):
        return False
    # Integers under `patient` may be a count, unless equal values are adjacent.
    is_contiguous = np.count_nonzero(np.diff(profile.integers)) < profile.value_count
    return bool(is_contiguous) and profile.value_count >= MIN_VALUES


def is_anonymous_key(profile: ColumnProfile) -> bool:
    """Detect many values in a key's format, where the heading does not say what they identify."""
    labels, target = profile.labels, profile.target
    is_opaque = _has_personal_format(profile) or _is_mostly_matching(
        _TOKEN_FORMAT.fullmatch, labels
    )
    if not (labels or is_opaque) or is_code_heading(profile.column.name):
        return False
    if is_opaque or profile.value_count < _HIGH_CARDINALITY:
        return profile.value_count >= _HIGH_CARDINALITY
    if (
        profile.has_count_column
        or profile.apparent_kind
        or not _is_mostly_matching(_KEY_FORMAT.fullmatch, labels)
    ):
        return False
    # With few values per class, the table may be a lookup, such as from towns to zones.
    has_classes = not target.numeric and target.name in profile.raw_table.columns
    class_count = profile.raw_table[target.name].sample_distinct(0)[0] if has_classes else 0
    return (
        profile.value_count > MIN_VALUES * class_count
        and profile.counts[1] <= _MAX_ROWS_PER_KEY * profile.value_count
        and profile.count_rows_per_value(profile.column) <= _MAX_ROWS_PER_KEY
    )


def has_personal_data(profile: ColumnProfile) -> bool:
    """Detect contact details or account numbers, whether or not they identify the rows."""
    is_named = _CONTACT_HEADING.search(profile.heading) and _get_texts(profile)
    return bool(is_named and profile.value_count >= MIN_VALUES) or _has_personal_format(profile)


def _get_texts(profile: ColumnProfile) -> list[str]:
    """Return the labels, or a sample of the numerals if they are as long as account numbers."""
    if profile.labels or profile.numbers is None:
        return profile.labels
    rows = np.flatnonzero(profile.numbers[:_HIGH_CARDINALITY] >= _MIN_ACCOUNT_NUMBER).tolist()
    return (
        [to_text(profile.raw_column.get_cell(row)) for row in rows]
        if len(rows) >= MIN_VALUES
        else []
    )


def _has_personal_format(profile: ColumnProfile) -> bool:
    texts = _get_texts(profile)
    matches = _is_mostly_matching(_PERSONAL_FORMAT.fullmatch, texts) or _is_mostly_matching(
        _is_card_number, texts
    )
    return matches and profile.value_count > 1


def _is_mostly_matching(predicate: Callable[[str], object], texts: Sequence[str]) -> bool:
    allowed_mismatches = (1 - _MIN_FORMAT_FRACTION) * len(texts)
    for text in texts:
        allowed_mismatches -= len(text) > _MAX_CELL_LENGTH or not predicate(text)
        if allowed_mismatches < 0:
            return False
    return bool(texts)


def _is_card_number(text: str) -> bool:
    """Detect a payment card number by its length, its issuer digit and the Luhn checksum."""
    if not re.fullmatch(r"[2-6][0-9]{12,18}", text):
        return False
    digits = [int(digit) * (1 + index % 2) for index, digit in enumerate(reversed(text))]
    return sum(sum(divmod(digit, 10)) for digit in digits) % 10 == 0


def has_person_names(profile: ColumnProfile) -> bool:
    """Return whether the heading denotes a name, or most distinct values contain a common name."""
    labels = profile.labels
    if len(labels) > 2 and _NAME_HEADING.search(profile.heading):
        return True
    return len(labels) > 1 and 2 * sum(map(_is_person_name, labels)) > len(labels)


def _is_person_name(text: str) -> bool:
    """Match `Ann`, `Dr. Ann Lee`, `A. Lee`, `Lee, Ann`, `LEE ANN`, `ann.lee` and `王芳`.

    Capitalization cannot distinguish `Ann Lee` from `New York`, so it takes a lexicon. The lists
    omit names that are also common words, colors or well-known places, such as Brown or Austin.
    """
    given_names, surnames = _read_names("given_names.txt"), _read_names("surnames.txt")
    if "\u4e00" <= text[0] <= "\u9fff":
        return 2 <= len(text) <= 3 and text[0] in surnames
    # "Lee, Ann" becomes "Ann Lee", and accents are dropped.
    reordered = " ".join(reversed(text[:100].casefold().split(",", 1)))
    ascii_text = unicodedata.normalize("NFKD", reordered).encode("ascii", "ignore").decode()
    words = re.findall(r"(?!(?:mr|mrs|ms|miss|dr|prof)\b)(?<![a-z])[a-z]+", ascii_text)
    # "Ann Lee (108)" is a name, but "LEE-108" is a code.
    min_word_count = 2 if any(map(str.isdigit, text)) else 1
    return min_word_count <= len(words) <= 4 and (
        words[0] in given_names
        or words[-1] in surnames
        or (words[0] in surnames and words[-1] in given_names)
    )


@cache
def _read_names(file_name: str) -> frozenset[str]:
    return frozenset(Path(__file__).with_name(file_name).read_text("utf-8").split())
