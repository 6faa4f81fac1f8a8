"""Read the workbooks that `predict` writes."""

from python_calamine import CalamineWorkbook


def read_xlsx_rows(path):
    book = CalamineWorkbook.from_path(path)
    return book.get_sheet_by_index(0, load_merged_cells=False).to_python()
