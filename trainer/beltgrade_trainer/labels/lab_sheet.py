"""Finding, in a lab's spreadsheet, each row's bag, its grade and the number that a limit is for."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from beltgrade.errors import BeltgradeError
from beltgrade.io.numbers import decimal_marks, is_blank
from beltgrade.io.tables import Block, heading_key, known_headings, read_blocks

MAX_RESULTS = 20_000
HEADINGS = {
    "bag": ["bag id", "bag no", "bag number", "bag code"],
    "sample": [
        *("sample id", "sample no", "sample number", "sample name", "sample code", "sample ref"),
        *("client id", "client ref", "client sample id", "your ref", "your reference"),
    ],
    "grade": ["class", "label", "verdict"],
    "measurement": ["value", "result", "results", "test result", "result value"],
    # Of a sheet with one row for each test of a sample.
    "test": [
        *("test name", "analyte", "analysis", "parameter", "determination", "determinand"),
        *("property", "characteristic", "measure", "component", "attribute", "assay"),
        *("test type", "test item"),
    ],
    "unit": ["units", "uom", "unit of measure"],
}
_KNOWN = known_headings(HEADINGS)
_NOTES = re.compile("note|comment|remark", re.IGNORECASE)
_UNIT = r"%|percent|pct|[kmµμ]?g(?:/(?:100 ?g|kg))?|grams?|ppm|mm|pcs|count"
_UNIT_IN_HEADING = re.compile(rf"(?:\bin )?(?:%(?: ?\(?[wm]/[wm]\b\)?)?|(?<![^\W\d])({_UNIT})\b)")


class Measure(NamedTuple):
    """What a heading says: "Broken (%)" and "% broken" are both ("broken", "%")."""

    name: str
    unit: str  # empty if it states none

    def allows(self, unit: str) -> bool:
        return not unit or not self.unit or unit == self.unit


class Found(NamedTuple):
    """A row's cell for one measurement."""

    text: str = ""
    column: str = ""
    unit: str = ""
    why_not: str = ""  # if the row has a result that is for something else
    other_test: bool = False  # then its grade is for something else too


class LabRow(NamedTuple):
    sheet: str
    number: int
    headings: Sequence[str]
    cells: Sequence[str]
    marks: set[str]  # that its table uses before decimals
    has_results: bool = True  # false if no heading of its table is that of a result

    @property
    def grade(self) -> str:
        return next(filter(None, self._under("grade")), "")

    @property
    def bag_ids(self) -> list[str]:
        """As typed, likeliest first. A lab often has its own number for each sample too."""
        return [cell for cell in self._under("bag") + self._under("sample") if cell]

    def measured(self, measurement: str) -> Found:
        """Raises BeltgradeError if several columns could be meant. With "", any plain result."""
        if not self.has_results:
            return Found(why_not="no column of this sheet is headed like the lab limit, or 'grade'")
        wanted = measure_of(measurement)
        stated = next((measure_of(cell) for cell in self._under("unit") if cell), Measure("", ""))
        own, general = list[Found](), list[Found]()
        for heading, cell in zip(self.headings, self.cells, strict=True):
            name, unit = measure_of(heading)
            if wanted.name and name == wanted.name:
                own.append(Found(cell, heading, unit or "%" * cell.endswith("%")))
            elif _KNOWN.get(name) == "measurement":
                general.append(Found(cell, heading, unit or stated.unit or stated.name))
        found = _one_of(own, wanted)
        if found.text or not any(one.text for one in general):
            return found
        tests = [cell for cell in self._under("test") if cell]
        named = [one for one in map(measure_of, tests) if one.name == wanted.name]
        if tests and not named and "grade" not in map(_column_of, tests):
            return Found(why_not=f"this is a result for {tests[0]!r:.80}", other_test=True)
        unit = named[0].unit if named else ""
        return _one_of([one._replace(unit=one.unit or unit) for one in general], wanted)

    def _under(self, column: str) -> list[str]:
        pairs = zip(self.headings, self.cells, strict=True)
        return [cell for heading, cell in pairs if _column_of(heading) == column]


@lru_cache(maxsize=1024)
def measure_of(heading: str) -> Measure:
    text = unicodedata.normalize("NFKC", heading).casefold().replace("_", " ")
    units = [match[1] or "%" for match in _UNIT_IN_HEADING.finditer(text)]
    unit = {"percent": "%", "pct": "%", "g/100g": "%", "gram": "g", "grams": "g"}
    stated = units[-1].replace(" ", "") if units else ""
    name = heading_key(_UNIT_IN_HEADING.sub("", text))
    return Measure(name or "count" * (stated == "count"), unit.get(stated, stated))


def read_rows(data: bytes, name: str, measurements: Collection[str]) -> list[LabRow]:
    """The rows of every table, on every sheet, that has bags and results."""
    names = {measure_of(measurement).name for measurement in measurements} - {""}

    def has_results(heading: str) -> bool:
        own = measure_of(heading).name
        return own in names or _KNOWN.get(own) in ("grade", "measurement")

    def count_known(headings: list[str]) -> int:
        has_bags = any(_column_of(heading) in ("bag", "sample") for heading in headings)
        return has_bags * (1 + any(map(has_results, headings)))

    if not (blocks := read_blocks(data, name, count_known, each_sheet=True)):
        raise BeltgradeError(f"{name} has no 'bag' column; give it a heading row with: bag")
    if not any(count_known(block.headings) > 1 for block in blocks):
        others = [h for h in blocks[0].headings if h and _column_of(h) not in ("bag", "sample")]
        found = f" (it has {', '.join(map(repr, others[:8]))})" if others else ""
        choices = " or ".join(map(repr, dict.fromkeys(["grade", "measurement", *measurements])))
        raise BeltgradeError(
            f"{name} has no column of results{found}; head one {choices},"
            " or set a lab limit that is named like the column (on the Lab page)"
        )
    rows = []
    by_sheet = any(measure_of(block.sheet).name in names for block in blocks)
    for block in blocks:
        block = _with_tests(_with_units(block), names, by_sheet)
        places = [at for at, heading in enumerate(block.headings) if has_results(heading)]
        marks = decimal_marks(cells[at] for _, cells in block.rows for at in places)
        for number, cells in block.rows:
            row = LabRow(block.sheet, number, block.headings, cells, marks, bool(places))
            if row.bag_ids or any(cells[at] for at in places):
                rows.append(row)
    if not any(row.has_results for row in rows):
        raise BeltgradeError(f"{name} has headings but no results beneath them")
    if len(rows) > MAX_RESULTS:
        raise BeltgradeError(f"{name} has over {MAX_RESULTS:,} results; split it up")
    return rows


@lru_cache(maxsize=1024)
def _column_of(heading: str) -> str | None:
    return _KNOWN.get(heading_key(heading))


def _with_units(block: Block) -> Block:
    """A row of units beneath the headings is part of them."""
    cells = block.rows[0][1] if block.rows else []
    ids = LabRow("", 0, block.headings, cells, set()).bag_ids if cells else []
    has_bag = any(not is_blank(cell) and _column_of(cell) != "unit" for cell in ids)
    if has_bag or not any(one.unit and not one.name for one in map(measure_of, cells)):
        return block
    headings, above = [], ""
    for heading, cell in zip(block.headings, cells, strict=True):
        above = heading or above  # one heading may be merged across its units
        headings.append(f"{above} ({cell})" if measure_of(cell).unit else heading)
    return block._replace(headings=headings, rows=block.rows[1:])


def _with_tests(block: Block, names: set[str], by_sheet: bool) -> Block:
    """The test may also be named in a title, by the sheet, or under a heading that is not known."""
    stated = {"test": block.sheet} if by_sheet else {}
    for label, value in (pair for row in block.above for pair in pairwise(filter(None, row))):
        if _column_of(label) in ("test", "unit"):
            stated[label] = value
    headings = list(block.headings)
    if "test" not in map(_column_of, headings):
        for at, heading in enumerate(headings):
            said = (measure_of(cells[at]).name for _, cells in block.rows)
            if not (_column_of(heading) or _NOTES.search(heading)) and not names.isdisjoint(said):
                headings[at] = "test"
    rows = [(number, [*cells, *stated.values()]) for number, cells in block.rows]
    return block._replace(headings=[*headings, *stated], rows=rows)


def _one_of(columns: Sequence[Found], wanted: Measure) -> Found:
    """The column in the limit's unit, or else the one that states no unit."""
    fitting = [one for one in columns if one.unit == wanted.unit]
    fitting = fitting or [one for one in columns if wanted.allows(one.unit)]
    if len({one.text for one in fitting}) > 1:
        raise BeltgradeError(
            f"{fitting[0].column!r} and {fitting[1].column!r} could both be meant; "
            "put the unit in each heading and in the lab limit's name"
        )
    if fitting or not columns:
        return fitting[0] if fitting else Found()
    other = columns[0]
    return Found(why_not=f"{other.column!r} is in {other.unit:.20}, and the limit in {wanted.unit}")
