"""Excel workbooks: .xlsx and .xls in, .xlsx out."""

import datetime as dt
import re
import tempfile
import zipfile
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd
import xlsxwriter
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum
from xlsxwriter.exceptions import FileCreateError, FileSizeError
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from fairmap.files.heading import HEAD_ROWS, filled, find_heading
from fairmap.files.source import Annotations, ReadOptions, Source
from fairmap.files.values import as_objects, as_text, frame_of
from fairmap.limits import MOST_SHEET_CELLS, MOST_UNPACKED_BYTES
from fairmap.messages import FairmapError, listed, quoted

_DOUBTFUL_NUMBER = re.compile(r"\D{0,5}(0|[1-9]\d{0,2}(\.\d{3})?)\D{0,5}")  # with any sign, currency or unit
_EXTENT = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3}\d{1,7})"')


def open_workbook(path: Path, options: ReadOptions) -> Source:
    try:
        _check_size(path)
        with CalamineWorkbook.from_path(path) as book:
            name = _chosen_sheet(book, options.sheet)
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        _refuse_errors(rows, name)
        _refuse_formulas_with_no_value(path, name)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise FairmapError(
            f"{quoted(path, 200)} cannot be read as a workbook: {quoted(error, 200)}."
        ) from None
    margin = next((j for j in range(len(rows[0]) if rows else 0) if filled([row[j] for row in rows])), 0)
    records = [(line, row[margin:]) for line, row in enumerate(rows, 1) if filled(row)]
    heading = find_heading([(line, list(map(as_text, row))) for line, row in records[:HEAD_ROWS]], options)
    body = [list(map(_value, heading.fitted(record))) for record in records if record[0] > heading.line]
    frame = frame_of(heading.names, body)
    if options.decimal is None:
        _refuse_doubtful_points(frame)
    return Source(
        f"the sheet {quoted(name)} of a workbook",
        lambda: iter([frame]),
        annotations=Annotations(heading.written_names),
    )


def _check_size(path: Path) -> None:
    """A sheet is read whole, with room for every cell up to its last."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        too_large = sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES
        for member in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(member) as sheet:
                if extent := _EXTENT.search(sheet.read(4096)):
                    row, column = xl_cell_to_rowcol(extent[1].decode())
                    too_large |= (row + 1) * (column + 1) > MOST_SHEET_CELLS
    if too_large:
        raise FairmapError(
            f"The workbook is over the limit of {MOST_UNPACKED_BYTES // 10**6} MB unpacked, or of "
            f"{MOST_SHEET_CELLS:,} cells in a sheet. Save the table as CSV."
        )


def _refuse_errors(rows: list[list[Any]], sheet: str) -> None:
    for line, row in enumerate(rows):
        for column, cell in enumerate(row):
            if isinstance(cell, CellError):
                raise FairmapError(
                    f"Cell {xl_rowcol_to_cell(line, column)} of the sheet {quoted(sheet)} holds the error "
                    f"{quoted(cell.value)}. Correct it, or make it blank."
                )


def _refuse_doubtful_points(frame: pd.DataFrame) -> None:
    """A number stays text where the spreadsheet did not know its marks, so 110.000 may well count thousands."""
    for name, cells in frame.items():
        numbers = [
            cell.strip() for cell in cells.unique() if isinstance(cell, str) and re.search(r"\d", cell)
        ]
        pointed = [text for text in numbers if re.search(r"\d\.\d", text)]
        if pointed and all(map(_DOUBTFUL_NUMBER.fullmatch, numbers)):
            raise FairmapError(
                f"{quoted(pointed[0])} in column {quoted(name)} is text, and may hold a decimal point or a thousands "
                "separator. Name the decimal mark with `decimal=','` or `decimal='.'`."
            )


def _refuse_formulas_with_no_value(path: Path, sheet: str) -> None:
    """The reader takes a formula that was never worked out for a blank."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{name}"))
            for name in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        keys = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet).attrib
        key = next(value for name, value in keys.items() if name.endswith("}id"))
        target = next(link.get("Target", "") for link in links if link.get("Id") == key)
        results: dict[str | None, str] = {}
        with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as file:
            for row in (
                element for _, element in ElementTree.iterparse(file) if element.tag.endswith("}row")
            ):
                for cell in (cell for cell in row if len(cell) and cell[0].tag.endswith("}f")):
                    value, place = (
                        cell.findtext("{*}v"),
                        f"Cell {cell.get('r', '?')} of the sheet {quoted(sheet)}",
                    )
                    results.setdefault(
                        value or ("" if cell.get("t") in ("str", "inlineStr") else None), place
                    )
                row.clear()
    # Some programs store 0 for every formula, and ask the spreadsheet to work them out when it opens the file.
    is_stale = set(results) == {"0"} and book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    if None in results or is_stale:
        raise FairmapError(
            f"{results['0' if is_stale else None]} holds a formula with no stored value. Open the workbook in a "
            "spreadsheet program, and save it again."
        )


def _chosen_sheet(book: CalamineWorkbook, wanted: str | None) -> str:
    names = book.sheet_names
    if wanted is not None:
        alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
        if not alike:
            raise FairmapError(f"The workbook has no sheet {quoted(wanted)}. Its sheets are {listed(names)}.")
        return alike[0]
    shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    tables = [
        name
        for name in shown
        if len(shown) == 1 or book.get_sheet_by_name(name, load_merged_cells=False).width > 1
    ]
    if len(tables) > 1:
        raise FairmapError(f"The workbook has several sheets: {listed(tables)}. Choose one with `sheet`.")
    return (tables or names)[0]


def _value(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


def write_workbook(path: Path, frames: Iterable[pd.DataFrame], annotations: Annotations) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch})
        sheet, line = book.add_worksheet(), 0
        styles = {
            dt.date: "yyyy-mm-dd",
            dt.datetime: "yyyy-mm-dd hh:mm:ss",
            dt.time: "hh:mm:ss",
            dt.timedelta: "[h]:mm:ss",
        }
        formats = {kind: book.add_format({"num_format": style}) for kind, style in styles.items()}
        try:
            for frame in frames:
                names = (
                    []
                    if line
                    else [[annotations.written_names.get(name, str(name)) for name in frame.columns]]
                )
                for row in [*names, *zip(*(as_objects(frame[name]) for name in frame.columns), strict=True)]:
                    if any(_write(sheet, line, j, cell, formats) for j, cell in enumerate(row)):
                        raise FairmapError(
                            f"Row {line:,} does not fit a sheet, which holds 1,048,576 rows and 32,767 "
                            "characters a cell. Write a .csv or .parquet file instead."
                        )
                    line += 1
        finally:
            try:
                book.close()
            except FileCreateError as error:
                raise error.args[0] from None
            except FileSizeError:
                raise FairmapError(
                    "The workbook would pass 4 GB, which is its limit. Write a .csv or .parquet file instead."
                ) from None


class _WholeFloat(float):
    """XlsxWriter formats a number to 16 digits, and a double needs up to 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


def _write(sheet: Any, line: int, column: int, cell: Any, formats: dict[Any, Any]) -> int:
    """Each type by its own call: XlsxWriter's general one would turn text into formulas and conditionals."""
    if cell is None or cell == "":
        return 0
    if isinstance(cell, bool):
        return sheet.write_boolean(line, column, cell)
    if isinstance(cell, int | float | Decimal) and abs(float(cell)) < 1e15:
        return sheet.write_number(line, column, _WholeFloat(cell))
    kind = next((kind for kind in (dt.datetime, dt.timedelta) if isinstance(cell, kind)), type(cell))
    is_early = getattr(cell, "year", 1901) <= 1900 or getattr(cell, "days", 0) < 0
    if kind in formats and not getattr(cell, "tzinfo", None) and not is_early:
        return sheet.write_datetime(line, column, cell, formats[kind])
    return sheet.write_string(line, column, as_text(cell))
