import io
from types import SimpleNamespace

import openpyxl
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.fleet.control import take_sample
from beltgrade_trainer.fleet.recipes import create_recipe
from beltgrade_trainer.labels import lab
from beltgrade_trainer.labels.lab import plan_import
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.schema import lab_limits
from tests.trainer.helpers import Belt, Bench, rows, texture
from tests.trainer.web.helpers import answer, refusal

LIMIT = {"measurement": "% broken", "limit": 5, "at_or_below": "good", "above": "broken"}


def fill_bag(bench, belt, frames=2):
    bench.join(belt)
    bag = bench.do(take_sample, belt.name, 10)
    bench.hear(*(belt.frame(texture("good", n), "sample", bag=bag) for n in range(frames)))
    return bag


@pytest.fixture
def plan(sqlite_store):
    """What a file would do. {a} and {b} are bags of rice, and {c} a bag of beans."""
    bench, bags = Bench(sqlite_store), {}
    for recipe, limit, names in [
        ("rice", LIMIT, "ab"),
        ("beans", LIMIT | {"measurement": "stones per t", "limit": 100}, "c"),
        ("lentils", LIMIT | {"measurement": "Broken (%)"}, ""),
    ]:
        bench.do(create_recipe, recipe, classes=["good", "broken"])
        with sqlite_store.write() as db:
            db.execute(lab_limits.insert().values(recipe=recipe, **limit))
        bags |= {name: fill_bag(bench, Belt(name, recipe=recipe)) for name in names}

    def plan(file):
        data = file(bags) if callable(file) else file.format(**bags).encode()
        with sqlite_store.read() as db:
            return plan_import(db, data, "lab.csv")

    return plan


def workbook(bags):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Results")
    for row in (["Friday"], [], ["Sample ID", "% Broken"], [bags["a"], 0.05], [bags["b"], 0.125]):
        sheet.append(row)
    sheet["B4"].number_format = sheet["B5"].number_format = "0.0%"
    book.save(file)
    return file.getvalue()


def two_sheets(bags, heading="Result"):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["Bag", "% broken"], [bags["a"], 5]):
        book.active.append(row)
    sheet, cover = book.create_sheet("Tuesday"), book.create_sheet("Cover")
    for row in ([heading, "Sample"], [12.5, bags["b"]]):
        sheet.append(row)
    for row in (["Sample", "White rice"], ["Tested by", "QA"]):
        cover.append(row)
    book.save(file)
    return file.getvalue()


def test_a_number_is_used_only_when_it_is_that_measurement(plan):
    for lines, said in [
        ("Sample ID,Test,Result,Unit\n{a},Moisture,12.5,%", "a result for 'Moisture'"),
        ("Sample,Analyte,Result,Verdict\n{a},Moisture,12.5,good", "a result for 'Moisture'"),
        ("Sample,Prüfung,Result\n{a},Moisture,12.5\n{b},Broken,1", "a result for 'Moisture'"),
        ("Test:,Moisture\nSample,Result\n{a},12.5", "a result for 'Moisture'"),
        ("Sample,Test,Result,Unit\n{a},Broken,12.5,g", "'Result' is in g, and the limit in %"),
        ("Sample,Broken (g)\n{a},12.5", "'Broken (g)' is in g"),
    ]:
        result = plan(lines)[0]
        assert (result.status, result.label, result.measurement) == ("no result", None, None), lines
        assert said in result.note
    assert plan("Bag,Broken,Broken %\n{a},25,5")[0].column == "Broken %"
    assert "could both be meant" in plan("Bag,Broken,Broken\n{a},25,5")[0].note
    assert [(r.sheet, r.row) for r in plan(two_sheets)] == [("Sheet", 2), ("Tuesday", 2)]
    _, misheaded = plan(lambda bags: two_sheets(bags, "Brokens"))
    assert misheaded.status == "no result" and "no column of this sheet" in misheaded.note


def test_files_as_spreadsheets_save_them_give_the_clean_result(plan):
    for file in [
        "bag,% broken\n{a},5\n{b},12.5\n",
        "\ufeffBag ID;Broken (%);Analyst\r\n{a};5,0;kl\r\n;;\r\n{b};12,500;kl\r\n",
        "Lab results\n\nSample\tResult\n{a}\t5 %\n{b}\t12.5%\n",
        'measurement,bag no\n5.0E+00,{a}\n"12,5", {b} \n',
        "bag,value\n{a},\uff15\n{b},\uff11\uff12\uff0e\uff15\n",
        "bag,grade,% broken\n{a},GOOD,5\n{b},Fail,12.5\n",
        lambda bags: f"bag,value\n{bags['a'].lower()},5\n{'-'.join(bags['b'])},12.5".encode(),
        "Sample:,White rice\nDate:,Friday\n\nSample,% broken\n{a},5\n{b},12.5",
        "Sample no,Bag,% broken\nL-101,{a},5\nL-102,{b},12.5",
        "Sample no,Your ref,% broken\nL-101,{a},5\nL-102,{b},12.5",
        "Bag,Broken,Broken %\n{a},25,5\n{b},1.5,12.5",
        "Bag,Broken [g],Broken (% w/w)\n{a},25,5\n{b},1.5,12.5",
        "Bag,Broken,,Moisture\n,g,%,%\n{a},25,5,11\n{b},1.5,12.5,11",
        "Sample ID,Test,Result,Unit\n{a},Broken,5,%\n{b},% broken,12.5,",
        lambda bags: f"Bag;% broken;T\n{bags['a']};5;20 °C\n{bags['b']};12,5;".encode("cp1252"),
        workbook,
        two_sheets,
    ]:
        found = [(result.status, result.label, result.measurement) for result in plan(file)]
        assert found == [("new", "good", 5), ("new", "broken", 12.5)], file


def test_a_row_that_could_mean_two_things_is_never_guessed(plan):
    for lines, status, said in [
        ("bag,result\n{a},Broken", "new", "broken"),
        ("bag,grade\n{a},\uff47\uff4f\uff4f\uff44", "new", "good"),
        ("bag,value\n{a},<0.1", "new", "good"),
        ("bag,value\n{a},>5", "new", "broken"),
        ("bag,value\n{a},<10", "problem", "either side"),
        ("bag,value\n{a},≥5", "problem", "either side"),
        ("bag,value\n{a},-1", "problem", "0 to 100"),
        ("bag,value\n{a},nan", "problem", "not a number"),
        ("bag,value\n{a},pending", "no result", ""),
        ("bag,grade\n{a},fine", "problem", "write good or broken"),
        ("bag,grade,value\n{a},good,9", "problem", "correct one"),
        ("bag,value\n{a},1\n{a},9", "problem", "rows 2 and 3 disagree"),
        ("bag;stones per t\n{c};1,250", "problem", "thousands"),
        ("bag;stones per t\n{c};1,250\nx;2,5", "new", "good"),
        ("bag;stones per t\n{c};1.250\nx;2,5", "problem", "thousands"),
        ("bag,stones per t\n{a},500", "no result", ""),
        ("bag,value\n,4", "unmatched", "no bag id"),
    ]:
        result = plan(lines)[0]
        assert result.status == status, lines
        assert said == result.label if status == "new" else said in result.note, lines


def test_a_file_with_no_results_names_the_cause(plan):
    for lines, cause in [
        ("bag,moisture\n{a},4", "it has 'moisture'"),
        ("lot,grade\n1,good", "no 'bag' column"),
        ("bag,grade\n", "no results"),
        ("bag,grade\n" + "x,good\n" * 20_001, "split it up"),
    ]:
        with pytest.raises(BeltgradeError, match=cause):
            plan(lines)


def test_preview_changes_nothing_and_neither_does_a_second_import(either_web):
    web, belt = either_web, Belt()
    web.recipe()
    first, late = fill_bag(web.bench, belt), fill_bag(web.bench, belt, frames=0)
    file = f"bag,value\n{first},7.5\nLOST1,1\n{late},2\n{late},2\n"

    def send(route, text=file):
        return [(row["bag"], row["status"]) for row in answer(web.admin.post(route, content=text))]

    def everything():
        return [rows(web.store, table) for table in (schema.labels, schema.bags, schema.audit)]

    def labels():
        return [frame.label for frame in rows(web.store, schema.frames)]

    assert send("lab/preview")[0] == (first, "problem")  # the recipe has no limit yet
    refusal(web.admin.put("lab/limit?recipe=rice", json=LIMIT | {"above": "good"}), 400)
    answer(web.admin.put("lab/limit?recipe=rice", json=LIMIT))
    before = everything()
    planned = [(first, "new"), ("LOST1", "unmatched"), (late, "new"), (late, "unchanged")]
    assert send("lab/preview") == planned
    assert everything() == before

    assert send("lab/import") == planned
    web.bench.hear(belt.frame(texture("good", 9), "sample", bag=late))
    assert labels() == ["broken", "broken", "good"]
    assert web.get("bags", waiting=True) == []

    answer(web.admin.put("frames/1/label", json={"label": "good"}))
    before = everything()
    assert {status for _, status in send("lab/import")} == {"unchanged", "unmatched"}
    assert everything() == before

    assert send("lab/import", f"bag,value\n{late},6") == [(late, "changed")]
    assert labels() == ["good", "broken", "broken"]


def test_an_import_that_is_cut_short_is_finished_by_the_next(web, monkeypatch):
    web.recipe()
    bags = [fill_bag(web.bench, Belt(), frames=1) for _ in range(5)]
    file = "bag,grade\n" + "".join(f"{bag},broken\n" for bag in bags)
    monkeypatch.setattr(lab, "BAGS_AT_ONCE", 2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(lab, "time", SimpleNamespace(sleep=lambda _: 1 / 0))
        lab.import_results(web.store, file.encode(), "lab.csv", actor="qa")
    results = answer(web.admin.post("lab/import", content=file))
    assert [result["status"] for result in results] == 2 * ["unchanged"] + 3 * ["new"]
    assert [frame.label for frame in rows(web.store, schema.frames)] == 5 * ["broken"]
