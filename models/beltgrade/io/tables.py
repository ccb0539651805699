"""Reading the CSV files and Excel workbooks that people type, and writing cells safely."""

import csv
import io
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from beltgrade.errors import BeltgradeError

if TYPE_CHECKING:
    from openpyxl.cell.cell import Cell, MergedCell

MAX_TABLE_BYTES = 20_000_000
MAX_ROWS = 200_000

_MAX_UNPACKED_BYTES = 10 * MAX_TABLE_BYTES
_MAX_COLUMNS = 200  # of a worksheet, where one stray cell can be 16,000 columns to the right
_EXCEL_ROWS = 2**20
_HEADING_ROWS = 50
_SEPARATORS = ",;\t|"

# openpyxl warns of styles and extensions that it would drop on saving, and we never save.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


@dataclass(frozen=True, slots=True)
class Row:
    table_name: str
    number: int  # as a spreadsheet shows it
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        """The cell's trimmed text; empty if it is blank or its optional column is absent."""
        return self.cells[column]

    @property
    def where(self) -> str:
        return f"{self.table_name}, row {self.number}"


class Table(NamedTuple):
    rows: list[Row]
    columns: tuple[str, ...]  # the wanted columns that the file has
    ignored: tuple[str, ...]  # its other headings


def read_table(
    data: bytes,
    name: str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
) -> Table:
    """Read the rows beneath the first row that has all the required headings.

    Headings match whatever their case, spacing and punctuation. `name` is for messages.
    """
    if len(data) > MAX_TABLE_BYTES:
        raise BeltgradeError(f"{name} is over {MAX_TABLE_BYTES // 10**6} MB; split it up")
    wanted = [*required, *optional]
    known = {
        heading_key(heading): column
        for column in wanted
        for heading in (column, *(aliases or {}).get(column, ()))
    }
    missing = list(required)
    is_workbook = data.startswith(b"PK\x03\x04")
    for lines in _worksheets(data, name) if is_workbook else _csv_readings(data, name):
        numbered = enumerate(lines, 1)
        for _, headings in islice(numbered, _HEADING_ROWS):
            columns = [known.get(heading_key(heading)) for heading in headings]
            absent = [column for column in required if column not in columns]
            if not absent:
                return _read_rows(numbered, name, headings, columns, wanted, is_workbook)
            missing = min(missing, absent, key=len)
    raise BeltgradeError(
        f"{name} has no {' or '.join(map(repr, missing))} column; "
        f"give it a heading row with: {', '.join(required)}"
    )


def spreadsheet_safe(text: str) -> str:
    """Keep a spreadsheet from running a CSV cell as a formula."""
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky else text


def heading_key(heading: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", heading).casefold()))


def _read_rows(
    lines: Iterable[tuple[int, list[str]]],
    name: str,
    headings: list[str],
    columns: list[str | None],
    wanted: list[str],
    is_workbook: bool,
) -> Table:
    for column in wanted:
        if columns.count(column) > 1:
            raise BeltgradeError(f"{name} has more than one {column!r} column; keep one")
    places = {column: place for place, column in enumerate(columns) if column}
    rows: list[Row] = []
    for number, cells in lines:
        if not any(cells) or cells == headings:  # files that were joined repeat their headings
            continue
        found = {column: cells[place] for column, place in places.items() if place < len(cells)}
        row = Row(name, number, dict.fromkeys(wanted, "") | found)
        # An unquoted decimal comma shifts every later cell; in a workbook this is only a side note.
        if not is_workbook and any(cells[len(headings) :]):
            raise BeltgradeError(
                f"{row.where} has more cells than there are headings; "
                "put quotes round any cell that contains the separator"
            )
        if any(found.values()):
            rows.append(row)
        if len(rows) > MAX_ROWS:
            raise BeltgradeError(f"{name} has over {MAX_ROWS:,} rows; split it up")
    ignored = (text for text, column in zip(headings, columns, strict=True) if text and not column)
    return Table(rows, tuple(column for column in wanted if column in places), tuple(ignored))


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _csv_readings(data: bytes, name: str) -> Iterator[Iterator[list[str]]]:
    """The text split by each separator in turn. The right one is the one that yields headings."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise BeltgradeError(
            f"{name} is not UTF-8 text or an .xlsx workbook; save it as 'CSV UTF-8' or as .xlsx"
        )
    # The commonest goes first, as a lone required heading is found under any separator.
    for separator in sorted(_SEPARATORS, key=text[:4096].count, reverse=True):
        yield _csv_lines(text, separator, name)


def _csv_lines(text: str, separator: str, name: str) -> Iterator[list[str]]:
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    number = 0
    try:
        for number, cells in enumerate(lines, 1):
            # A quote that is never closed swallows the rest of the file without an error.
            if cells and cells[-1].count("\n") and _has_open_quote(text, cells[-1]):
                raise BeltgradeError(f"{name}, row {number} opens a quote and does not close it")
            yield [_tidy(cell) for cell in cells]
    except csv.Error as error:
        raise BeltgradeError(
            f"{name}, row {number + 1} cannot be read ({error}); look for a stray quote"
        ) from error


def _has_open_quote(text: str, last_cell: str) -> bool:
    return text.endswith('"' + last_cell.replace('"', '""'))


def _worksheets(data: bytes, name: str) -> Iterator[Iterator[list[str]]]:
    from openpyxl import load_workbook  # slow to import, and most tables are CSV

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise BeltgradeError(
                    f"{name} unpacks to over {_MAX_UNPACKED_BYTES // 10**6} MB; split it up"
                )
        workbook = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                # Some programs declare a size of one cell, and openpyxl would believe them.
                sheet.reset_dimensions()
                yield _worksheet_lines(sheet.iter_rows(), name)
    except BeltgradeError:
        raise
    except Exception as error:  # a damaged workbook raises zip, XML, key and value errors
        raise _damaged_workbook(name) from error


def _worksheet_lines(
    rows: Iterable[Sequence["Cell | MergedCell"]], name: str
) -> Iterator[list[str]]:
    try:
        for cells in islice(rows, _EXCEL_ROWS):
            yield [_cell_text(cell) for cell in cells[:_MAX_COLUMNS]]
    except Exception as error:  # rows are parsed only as they are read
        raise _damaged_workbook(name) from error


def _damaged_workbook(name: str) -> BeltgradeError:
    return BeltgradeError(f"{name} is not a readable .xlsx workbook; save it again as .xlsx or CSV")


def _cell_text(cell: "Cell | MergedCell") -> str:
    """The cell as its author would have typed it in a CSV file."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime):
        shows_time = value.time() != time() or "h" in cell.number_format.lower()
        return value.isoformat(" ", "seconds") if shows_time else value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        # A quoted or escaped percent sign is only decoration; a bare one scales the number.
        if "%" in cell.number_format.replace('"%"', "").replace("\\%", ""):
            return f"{100 * value:.15g}%"
        return f"{value:.15g}"
    return _tidy(str(value))
