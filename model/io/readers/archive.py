"""Scans a zipped workbook for what calamine omits: size, percent formats, uncached formulas."""

import re
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

_BLOCK_BYTES = 1 << 20
_BLOCK_OVERLAP = 1 << 10  # bytes repeated from the previous block, for a tag that spans both
# A cell past column Z or row 999,999. A fast prefilter: a worksheet without one is small enough.
_DISTANT_CELL = re.compile(rb""" r=["'][A-Z](?:[A-Z]|\d{7})""")
# A cell that has only formatting has a self-closing tag, and uses no memory.
_FILLED_CELL = re.compile(rb""" r=["']([A-Z]{1,7})(\d{1,10})["'][^>]*+(?<!/)>""")
_CELL_START = rb"""<(?:\w+:)?c(?=[^>]*? r=["']([A-Z]{1,3})(\d{1,7})["'])"""
# A formula that evaluates to empty text has no value either, but has the type `str`.
_UNCACHED_FORMULA = re.compile(
    _CELL_START
    + rb"""(?![^>]* t=["']str)[^>]*><f\b[^>]*+(?:(?<=/)>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>"""
)
_PERCENT_FORMATS = ("9", "10")  # the built-in `0%` and `0.00%`
# In these parts of a format, % does not scale.
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')


def open_archive(path: Path) -> ZipFile:
    """Open the workbook `path`. One that is not a zip file, such as .xls, has no members."""
    return ZipFile(path) if is_zipfile(path) else ZipFile(BytesIO(), "w")


def find_distant_extent(archive: ZipFile, title: str) -> tuple[int, int]:
    """Return the 1-based last filled row and column of the xlsx worksheet `title`.

    Return zeros if no cell matches `_DISTANT_CELL`. The cells are scanned because a worksheet's
    declared size is optional and often wrong.
    """
    if not any(map(_DISTANT_CELL.search, _iterate_xml_blocks(archive, title))):
        return 0, 0
    last_row, column_letters = 0, set[bytes]()
    for cells in map(_FILLED_CELL.findall, _iterate_xml_blocks(archive, title)):
        column_letters |= {letters for letters, _ in cells}
        last_row = max([last_row, *map(int, {digits for _, digits in cells})])
    return last_row, max(map(_parse_column_letters, column_letters), default=0)


def find_percent_cells(archive: ZipFile, title: str) -> set[tuple[int, int]]:
    """Return the 0-based row and column of each cell with a percent format in worksheet `title`."""
    if "xl/styles.xml" not in archive.namelist():
        return set()
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    format_codes: dict[str, str] = dict.fromkeys(_PERCENT_FORMATS, "%")
    for number_format in styles.iterfind("{*}numFmts/*"):
        format_codes[number_format.get("numFmtId", "")] = _FORMAT_LITERAL.sub(
            "", number_format.get("formatCode", "")
        )
    style_codes = [
        format_codes.get(style.get("numFmtId", ""), "") for style in styles.iterfind("{*}cellXfs/*")
    ]
    if not (style_ids := b"|".join(b"%d" % i for i, code in enumerate(style_codes) if "%" in code)):
        return set()
    pattern = re.compile(_CELL_START + rb"""[^>]*? s=["'](?:%b)["']""" % style_ids)
    return _find_cell_positions(pattern, _iterate_xml_blocks(archive, title))


def find_uncached_formulas(archive: ZipFile, title: str) -> set[tuple[int, int]]:
    """Return the 0-based row and column of each cell whose formula was saved without its value."""
    blocks = (block for block in _iterate_xml_blocks(archive, title) if b"<f" in block)
    return _find_cell_positions(_UNCACHED_FORMULA, blocks)


def _find_cell_positions(
    pattern: re.Pattern[bytes], blocks: Iterator[bytes]
) -> set[tuple[int, int]]:
    cells = (cell for block in blocks for cell in pattern.findall(block))
    return {(int(digits) - 1, _parse_column_letters(letters) - 1) for letters, digits in cells}


def _iterate_xml_blocks(archive: ZipFile, title: str) -> Iterator[bytes]:
    for member in _find_worksheet_members(archive, title):
        with archive.open(member) as file:
            block = b""
            while chunk := file.read(_BLOCK_BYTES):
                block = block[-_BLOCK_OVERLAP:] + chunk
                yield block


def _find_worksheet_members(archive: ZipFile, title: str) -> list[str]:
    """Return the names of the XML files in `archive` that hold the worksheet `title`."""
    names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    index_members = [names.get("xl/workbook.xml"), names.get("xl/_rels/workbook.xml.rels")]
    if not all(index_members):
        return []
    workbook, relationships = (
        ElementTree.fromstring(archive.read(name)) for name in index_members if name
    )
    sheets = [sheet for sheet in workbook.iterfind(".//{*}sheet") if sheet.get("name") == title]
    ids = {value for sheet in sheets for key, value in sheet.items() if key.endswith("}id")}
    targets = [
        relationship.get("Target", "").lower()
        for relationship in relationships
        if relationship.get("Id") in ids
    ]
    paths = ["xl/" + target.removeprefix("/").removeprefix("xl/") for target in targets]
    return [names[path] for path in paths if path in names]


@cache
def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(reversed(letters)))
