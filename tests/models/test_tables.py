import csv
import io
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from beltgrade.errors import BeltgradeError
from beltgrade.io import tables
from beltgrade.io.tables import read_table, spreadsheet_safe


def read(data):
    data = data.encode() if isinstance(data, str) else data
    return read_table(data, "belts.csv", ("belt_id", "speed"), ("note",), {"speed": ["mm/s"]})


def contents(table):
    return [(row["belt_id"], row["speed"], row["note"]) for row in table.rows]


def saved(workbook):
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "belt_id,speed\né,1\nb,2",
        "\ufeffBelt ID;SPEED\r\né;1\r\nb;2\r\n",
        "speed\tbelt-id\r1\te\u0301\r2\tb\r",
        'sep=|\nbelt_id | mm/s\n"é" | 1\n b |2\n',
        "Belts, line 2, all, of, them, today\n\n;belt_id;speed;;\n;é;1;;\n;;;;\n\n;b;2\n",
        "belt_id,speed\né,1\nbelt_id,speed\nb,2,,\n",
    ],
)
def test_ways_of_saving_one_table(text):
    assert contents(read(text)) == [("é", "1", ""), ("b", "2", "")]


def test_rows_know_their_place_and_the_table_its_columns():
    table = read('Title\n\nbelt_id,Owner,speed\na,"two\nlines",1\n\nb,,2\n')
    assert [row.where for row in table.rows] == ["belts.csv, row 4", "belts.csv, row 6"]
    assert (table.columns, table.ignored) == (("belt_id", "speed"), ("Owner",))


cell = st.text('ab ,;"\n\t|é', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cell, cell, cell), max_size=5), st.sampled_from(",;\t|"))
def test_whatever_csv_writes_is_read_back(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("belt_id", "speed", "note"), *rows])
    assert contents(read(text.getvalue())) == rows


def test_workbook_cells_arrive_as_typed():
    workbook = Workbook()
    workbook.active.append(["A cover sheet"])
    sheet = workbook.create_sheet()
    sheet["B3"], sheet["C3"], sheet["D3"] = "Belt ID", "Speed", "Note"
    sheet.append([None, 3.0, 0.035, datetime.fromisoformat("2027-01-02 08:30"), "a side note"])
    sheet.append([None, "b", 3.5, date(2027, 1, 2)])
    sheet["C4"].number_format, sheet["C5"].number_format = "0.0%", '0.0"%"'
    table = read(saved(workbook))
    assert contents(table) == [("3", "3.5%", "2027-01-02 08:30:00"), ("b", "3.5", "2027-01-02")]
    assert [row.number for row in table.rows] == [4, 5]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "no 'belt_id' or 'speed' column"),
        ("belt_id;sped\na;1", "no 'speed' column"),
        ("belt_id,speed,Speed\na,1,2", "more than one 'speed' column"),
        ("belt_id,speed\na,1,5", "row 2 has more cells than there are headings"),
        ('belt_id,speed\na,"1\nb,2\n', "row 2 opens a quote"),
        ("belt_id,speed\né,1".encode("cp1252"), "save it as 'CSV UTF-8'"),
        ("belt_id,speed\na,1".encode("utf-16-le"), "save it as 'CSV UTF-8'"),
        (saved(Workbook())[:500], "not a readable .xlsx"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_tables_get_one_line(data, message):
    with pytest.raises(BeltgradeError, match=f"^belts.csv.*{message}.*$"):
        read(data)


def test_limits(monkeypatch):
    with pytest.raises(BeltgradeError, match="is over 20 MB"):
        read(bytes(tables.MAX_TABLE_BYTES + 1))
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    assert len(read("belt_id,speed\n" + "a,1\n" * 3).rows) == 3
    with pytest.raises(BeltgradeError, match="over 3 rows"):
        read("belt_id,speed\n" + "a,1\n" * 4)
    monkeypatch.setattr(tables, "_MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(BeltgradeError, match="unpacks to over"):
        read(saved(Workbook()))


def test_formulas_are_disarmed():
    for text in ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\tx"]:
        assert spreadsheet_safe(text) == f"'{text}"
    assert spreadsheet_safe("belt-1") == "belt-1"
