"""Reading the CSV files and Excel workbooks that people type, and writing cells safely."""

import codecs
import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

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
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
# What Windows writes. Offered its other one-byte code pages, the detector reads "ñ" as "ń".
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp932", "cp949", "gb18030", "big5hkscs"),
)
# Those other pages read as Western: a word all of accented letters, or a sign inside a word.
_MISREAD = re.compile(r"[À-ÿ]{4}|[A-Za-z][¹³¿¾¼¥¯Ÿ][a-z]")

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


class Block(NamedTuple):
    """A row of headings and the rows beneath it. A file may hold several, on several sheets."""

    name: str  # of the file, and of the sheet if it has several
    sheet: str  # empty if there is only one
    headings: list[str]
    rows: list[tuple[int, list[str]]]  # the number that a spreadsheet shows, and a cell a heading
    above: Sequence[list[str]] = ()  # the sheet's title rows


class _Sheet(NamedTuple):
    title: str
    lines: Iterator[list[str]]


def read_table(
    data: bytes,
    name: str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
) -> Table:
    """Read the rows beneath every row that has all the required headings.

    Headings match whatever their case, spacing and punctuation. `name` is for messages.
    """
    wanted = [*required, *optional]
    known = known_headings({column: (aliases or {}).get(column, ()) for column in wanted})
    missing = list(required)

    def count_known(headings: list[str]) -> int:
        nonlocal missing
        found = {known.get(heading_key(heading), "") for heading in headings} - {""}
        absent = [column for column in required if column not in found]
        missing = min(missing, absent, key=len)
        return 0 if absent else len(found)

    if not (blocks := read_blocks(data, name, count_known)):
        raise BeltgradeError(
            f"{name} has no {' or '.join(map(repr, missing or required))} column; "
            f"give it a heading row with: {', '.join(required)}"
        )
    rows, used, ignored = list[Row](), set[str](), list[str]()
    for block in blocks:
        places = place_columns(block, known)
        used.update(places)
        ignored += (h for at, h in enumerate(block.headings) if h and at not in places.values())
        for number, cells in block.rows:
            found = {column: cells[place] for column, place in places.items()}
            if any(found.values()):
                rows.append(Row(block.name, number, dict.fromkeys(wanted, "") | found))
    return Table(rows, tuple(c for c in wanted if c in used), tuple(dict.fromkeys(ignored)))


def read_blocks(
    data: bytes, name: str, count_known: Callable[[list[str]], int], each_sheet: bool = False
) -> list[Block]:
    """`count_known` gives how many of a row's cells are wanted headings, or 0 if they won't do.

    One known heading may be a word in a title, so it will do only if no row has two: in the whole
    file, or with `each_sheet`, on its own sheet.
    """
    if len(data) > MAX_TABLE_BYTES:
        raise BeltgradeError(f"{name} is over {MAX_TABLE_BYTES // 10**6} MB; split it up")
    if data.startswith(_OLD_OFFICE) or b"opendocument.spreadsheet" in data[:100]:
        raise BeltgradeError(
            f"{name} is an .xls, .ods or password-protected workbook, which is not read; "
            "save it as .xlsx or CSV"
        )
    is_workbook = data.startswith(b"PK\x03\x04")
    sheets = _worksheets(data, name) if is_workbook else _csv_readings(data, name)
    tops, counts = [], []
    for sheet in sheets:
        tops.append(top := list(islice(sheet.lines, _HEADING_ROWS)))
        counts.append([0 if _is_title(row) else count_known(row) for row in top])
        if any(counts[-1]) and not is_workbook:
            break
    blocks: list[Block] = []
    for sheet, top, own in zip(sheets, tops, counts, strict=False):
        least = 2 if max(chain([0], *([own] if each_sheet else counts))) > 1 else 1
        start = next((at for at, count in enumerate(own) if count >= least), None)
        if start is None:
            continue
        where = f"{name}, sheet {sheet.title!r}" if sheet.title else name
        blocks.append(block := Block(where, sheet.title, top[start], [], top[:start]))
        room = MAX_ROWS - sum(len(earlier.rows) for earlier in blocks)
        for number, cells in enumerate(chain(top[start + 1 :], sheet.lines), start + 2):
            if not any(cells) or cells == block.headings:  # joined files repeat their headings
                continue
            if count_known(cells) > 1 and not _is_title(cells):
                blocks.append(block := Block(where, sheet.title, cells, []))
                continue
            # An unquoted decimal comma shifts every later cell; in a workbook it is a side note.
            width = len(block.headings)
            if not is_workbook and any(cells[width:]):
                raise BeltgradeError(
                    f"{where}, row {number} has more cells than there are headings; "
                    "put quotes round any cell that contains the separator"
                )
            block.rows.append((number, cells[:width] + [""] * (width - len(cells))))
            if (room := room - 1) < 0:
                raise BeltgradeError(f"{name} has over {MAX_ROWS:,} rows; split it up")
    return blocks


def known_headings(aliases: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The column that each heading's key stands for."""
    return {heading_key(h): column for column, others in aliases.items() for h in (column, *others)}


def place_columns(block: Block, known: Mapping[str, str]) -> dict[str, int]:
    """Where each known column is. Its own name wins over another name for it."""
    keys = [heading_key(heading) for heading in block.headings]
    places = {}
    for column in dict.fromkeys(known[key] for key in keys if key in known):
        found = [at for at, key in enumerate(keys) if key == heading_key(column)]
        found = found or [at for at, key in enumerate(keys) if known.get(key) == column]
        if len(found) > 1:
            raise BeltgradeError(f"{block.name} has more than one {column!r} column; keep one")
        places[column] = found[0]
    return places


def decode_text(data: bytes, name: str) -> str:
    """Text as Excel or Notepad saves it."""
    import chardet

    found = chardet.detect(data, max_bytes=MAX_TABLE_BYTES, include_encodings=_ENCODINGS)
    try:
        text = data.decode(encoding := found["encoding"] or "")
    except (LookupError, UnicodeDecodeError) as error:
        raise BeltgradeError(
            f"{name} is not text or an .xlsx workbook; save it as CSV UTF-8 or as .xlsx"
        ) from error
    if codecs.lookup(encoding).name == "cp1252" and (garbled := _MISREAD.search(text)):
        raise BeltgradeError(
            f"{name} is in a code page that would be misread ({garbled[0]!r}); "
            "save it as CSV UTF-8 or as .xlsx"
        )
    return text


def spreadsheet_safe(text: str) -> str:
    """Keep a spreadsheet from running a CSV cell as a formula."""
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky else text


def heading_key(heading: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", heading).casefold()))


def is_total(cell: str) -> bool:
    """Whether this is the first cell of a row that sums up those above it."""
    return heading_key(cell) in ("total", "totals", "grandtotal", "sum", "average", "mean")


def _is_title(cells: list[str]) -> bool:
    """Whether the row is of the form `Sample: | White rice`."""
    filled = [cell.endswith((":", "\N{FULLWIDTH COLON}")) for cell in cells if cell]
    return len(filled) > 1 and filled[0] and not any(filled[1::2])


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\N{ZERO WIDTH SPACE}", "").strip())


def _csv_readings(data: bytes, name: str) -> list[_Sheet]:
    """The text split by each separator. The right one is the first that yields headings."""
    # Files that Windows' `copy` has joined end in a Ctrl-Z, and have a byte-order mark each.
    text = decode_text(data.removesuffix(b"\x1a"), name).replace("\ufeff", "")
    if "\0" in text:
        raise BeltgradeError(f"{name} has null characters in it; save it again as CSV UTF-8")
    # The commonest goes first, as a lone required heading is found under any separator.
    separators = sorted(_SEPARATORS, key=text[:4096].count, reverse=True)
    return [_Sheet("", _csv_lines(text, separator, name)) for separator in separators]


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


def _worksheets(data: bytes, name: str) -> list[_Sheet]:
    from openpyxl import load_workbook  # slow to import, and most tables are CSV

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise BeltgradeError(
                f"{name} unpacks to over {_MAX_UNPACKED_BYTES // 10**6} MB; split it up"
            )
        workbook = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    except BeltgradeError:
        raise
    except Exception as error:  # a damaged workbook raises zip, XML, key and value errors
        raise _damaged_workbook(name) from error
    return [
        _Sheet(sheet.title if len(visible) > 1 else "", _worksheet_lines(sheet, archive, name))
        for sheet in visible
    ]


def _worksheet_lines(sheet: Any, archive: zipfile.ZipFile, name: str) -> Iterator[list[str]]:
    """A cell that is merged down over several rows counts for each of them."""
    from openpyxl.utils import column_index_from_string

    try:
        # Read-only sheets do not list their merged cells.
        merges: dict[int, dict[int, int]] = {}
        for letters, first, last in _MERGED.findall(archive.read(sheet._worksheet_path)):
            column = column_index_from_string(letters.decode()) - 1
            merges.setdefault(int(first), {})[column] = int(last)
        sheet.reset_dimensions()  # some programs declare a size of one cell
        carried: dict[int, tuple[str, int]] = {}
        for number, row in enumerate(islice(sheet.iter_rows(), _EXCEL_ROWS), 1):
            cells = [_cell_text(cell) for cell in row[:_MAX_COLUMNS]]
            for column, (text, last) in carried.items() if any(cells) else ():
                if number <= last:
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = text
            started = merges.get(number, {}).items()
            carried |= {at: (cells[at], last) for at, last in started if at < len(cells)}
            yield cells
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
