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


@pytest.mark.parametrize(
    ("encoding", "note"),
    [
        *[("cp1252", note) for note in ("Müller", "20 °C", "µm", "dañado", "grão", "Bjørn", "5 €")],
        *[(encoding, "Größe 不良") for encoding in ("utf-8", "utf-16", "utf-16-le", "utf-16-be")],
        ("cp932", "砕米が多い、再検査してください"),
        ("gbk", "碎米太多。请重新检验"),
    ],
)
def test_excel_saves_in_the_code_page_of_its_country(encoding, note):
    text = "belt_id\tspeed\tnote\r\n" + "a\t1\t\r\n" * 40 + f"b\t2\t{note}\r\n"
    assert contents(read(text.encode(encoding)))[-1] == ("b", "2", note)


@pytest.mark.parametrize(
    ("encoding", "note"),
    [("cp1251", "много брака"), ("cp1253", "σπασμένο"), ("cp1250", "połamane")],
)
def test_a_code_page_that_would_be_misread_is_refused(encoding, note):
    text = "belt_id\tspeed\tnote\r\n" + "a\t1\t\r\n" * 40 + f"b\t2\t{note}\r\n"
    with pytest.raises(BeltgradeError, match="save it as CSV UTF-8"):
        read(text.encode(encoding))


def test_every_sheet_and_every_table_on_it_is_read():
    workbook = Workbook()
    for row in [["Belt ID:", "all", "Speed:", "any"], ["belt_id", "speed"], ["a", 1], ["b"]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B3:B4")
    second = workbook.create_sheet("Hall 2")
    for row in [["speed", "belt_id"], [3, "c"], [], ["note", "belt_id", "mm/s"], ["x", "d", 4]]:
        second.append(row)
    table = read(saved(workbook))
    assert contents(table) == [("a", "1", ""), ("b", "1", ""), ("c", "3", ""), ("d", "4", "x")]
    assert table.rows[-1].where == "belts.csv, sheet 'Hall 2', row 5"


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
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is not text"),
        (b"\xd0\xcf\x11\xe0" + bytes(500), "is an .xls, .ods or password-protected workbook"),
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
