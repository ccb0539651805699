"""Damaged lab files and requests get a refusal in one line, never a failure of the service."""

import io
import json
import zipfile
from urllib.parse import quote, urlencode

import openpyxl
from pydantic import TypeAdapter

from beltgrade.images import encode_png
from beltgrade_trainer.fleet.recipes import LabLimit
from beltgrade_trainer.labels import lab
from beltgrade_trainer.labels.uploads import add_model, upload_image
from tests.fuzzing import fuzz, mutate_bytes, mutate_value
from tests.models.helpers import small_network
from tests.trainer.helpers import Belt, model_file, spot, texture
from tests.trainer.web.helpers import PASSWORD
from tests.trainer.web.test_lab import LIMIT, fill_bag

RICE = {"recipe": "rice"}
WINDOW = {"start": "2027-01-02T06:00", "end": "2027-01-02T14:00:00+01:00", "zone": "Europe/Rome"}
CLASSES = {"classes": ["good", "broken"], "reject_classes": ["broken"]}
PAGE = {"before": 9, "limit": 5}
BOX = {"label": "good", "left": 0.1, "top": 0.1, "right": 0.5, "bottom": 0.5}
TURN = {"holder": "a tab", "count": 5, "showing": [1], "without": [2]}
# Each route, with its path's parameter, its query and its body.
CALLS = {
    "GET belts/{}": ("belt-1", {"have_preview_s": 1.5}),
    "GET belts/{}/chart": ("belt-1", {"period": "8h"}),
    **{f"GET belts/{{}}/{part}": ("belt-1",) for part in ("preview.jpg", "texture", "trade-off")},
    "GET belts/{}/measurements": ("belt-1", {"period": "8h"}),
    "GET trends": ("", {"period": "5m"}),
    "POST belts/{}/arm": ("belt-1", {}, {"armed": True}),
    "POST belts/{}/recipe": ("belt-1", {}, RICE),
    "POST belts/{}/lot": ("belt-1", {}, {"lot": "B", "was": {"lot": "A", "sensitivity": 0.5}}),
    "POST belts/{}/sensitivity": ("belt-1", {}, {"sensitivity": 0.4}),
    "POST belts/{}/snapshot": ("belt-1",),
    "POST belts/{}/test-pulse": ("belt-1", {}, {"lane": 0, "confirm": True}),
    "POST belts/{}/samples": ("belt-1", {}, {"seconds": 5}),
    "PUT belts/{}/throughput": ("belt-1", {}, {"kg_per_h": 900}),
    "DELETE belts/{}": ("belt-1",),
    "GET commands/{}": (1,),
    "DELETE belts/{}/commands/{}": ("belt-1",),
    "GET alarms": ("", {"board": "belt-1", **PAGE}),
    "POST alarms/acknowledge": ("", {}, {"ids": [1]}),
    "DELETE webhooks/{}": (1,),
    "POST recipes": ("", {}, {"name": "beans", "preset": "bulk", "automatic": False, **CLASSES}),
    "PUT recipes": (
        "",
        RICE,
        {"trial_frames": 50, "preset": "parts", "limits": ["count>9"], "was": CLASSES, **CLASSES},
    ),
    "POST recipes/rename": ("", RICE, {"name": "Broken", "of_class": "broken"}),
    "POST learnings": ("", {}, {"board": "belt-1", "recipe": "peas", "frames": 20, "seconds": 5}),
    "GET learnings/latest": ("", RICE),
    "DELETE learnings/{}": (1,),
    "GET rejects": ("", {"lot": "A", "board": "belt-1", "reason": "class", "end_s": 2e9, **PAGE}),
    **{f"GET rejects/{{}}/{part}.png": (1,) for part in ("crop", "tile")},
    "PUT rejects/{}/good": (1, {}, {"label": "good"}),
    "DELETE rejects/{}/good": (1,),
    "GET queue": ("", {"count": 5, **RICE}),
    "GET frames/{}.png": (1,),
    "PUT frames/{}/label": (1, {}, {"label": "good"}),
    "POST frames": ("", {"name": "a.png", "label": "good", "lot": "A", **RICE}, "picture"),
    "GET objects/queue": ("", {"count": 5, **RICE}),
    **{f"POST {queue}": ("", RICE, TURN) for queue in ("queue", "objects/queue")},
    "GET objects/{}.png": (1,),
    "POST uploads/plan": ("", RICE, {"title": "set", "files": {"good/a.png": "", "a.csv": "QQ=="}}),
    "POST uploads/depth": ("", {"x": 1}, "picture"),
    "POST frames/{}/boxes": (1, {}, {"boxes": [BOX], "upload": "monday"}),
    "GET uploads": ("", RICE),
    "DELETE uploads/{}": ("monday",),
    "POST labels": ("", RICE, {"label": "good", "batch": "b", "seen": [{"frame_id": 1}]}),
    "POST labels/undo": ("", {"batch": "b", **RICE}),
    "GET labels": ("", {"corrections": True, "search": "a.png", **PAGE, **RICE}),
    "GET bags": ("", {"waiting": True, "limit": 5}),
    "DELETE bags/{}": ("TNH4FM",),
    "POST lab/preview": ("", {"name": "a.csv"}, "results"),
    "POST lab/import": ("", {"name": "a.csv"}, "results"),
    "PUT lab/limit": ("", RICE, LIMIT),
    "GET models": ("", RICE),
    "POST models": ("", RICE, "model"),
    "POST recipes/backbone": ("", {"name": "a.onnx", **RICE}, "network"),
    "DELETE recipes/backbone": ("", RICE),
    "POST trainings": ("", RICE),
    "GET models/{}/file": (1,),
    "POST models/{}/approve": (1, {}, {"accept_rate_change": True}),
    "POST models/{}/reject": (1,),
    "POST roll-back": ("", {"was": 1, **RICE}),
    "GET lots": ("", {"search": "A", "limit": 5}),
    "GET reports/lot": ("", {"lot": "A", "board": "belt-1", "limit": 5}),
    "GET reports/lot.csv": ("", {"lot": "A", "zone": "Asia/Kolkata"}),
    "GET reports/shift": ("", {"limit": 5, **WINDOW}),
    "GET reports/shift/products": ("", {"board": "belt-1", **WINDOW}),
    "GET reports/shift.csv": ("", {"board": "belt-1", **WINDOW}),
    "GET audit": ("", {"search": "lot A", **PAGE}),
    "GET audit.csv": ("", {"search": "lot", "zone": "UTC"}),
    "POST users": ("", {}, {"name": "day", "role": "viewer"}),
    "POST users/{}/link": (5,),
    "PUT users/{}/role": (5, {}, {"role": "viewer"}),
    "DELETE users/{}": (7,),
    "POST tokens": ("", {}, {"label": "MES", "role": "viewer"}),
    "DELETE tokens/{}": (7,),
    "POST session": ("", {}, {"name": "night", "password": "wrong"}),
    "POST session/link": ("", {}, {"secret": "bg_x"}),
    "PUT session/password": ("", {}, {"current": "wrong", "password": PASSWORD}),
}
# A stored address would be called, and these tests call no address but their own.
SPARED = {"POST webhooks", "POST webhooks/{}/test"}


def stock(web):
    web.recipe()
    web.bench.do(lab.set_limit, "rice", LabLimit(**LIMIT))
    belt = Belt()
    belt.change(lot="A")
    bags = [fill_bag(web.bench, belt) for _ in range(2)]
    web.bench.hear(belt.verdicts(dark=True), belt.status(alarms=["encoder"]))
    web.bench.hear(belt.rejects(texture("good", 1), spot()))
    return bags


def test_requests(either_web):
    web = either_web
    bag, _ = stock(web)
    files = {"picture": encode_png(texture("good", 7)), "model": model_file()}
    files["network"] = small_network().SerializeToString()
    files["results"] = f"bag,value\n{bag},4".encode()
    add_model(web.store, "rice", files["model"], actor="tester")
    upload_image(web.store, "rice", "a.png", files["picture"], actor="tester")

    for path, methods in web.get("openapi.json")["paths"].items():
        route = "/".join(
            "{}" + part.partition("}")[2] if "{" in part else part for part in path.split("/")[2:]
        )
        for method, operation in methods.items():
            if "parameters" in operation or "requestBody" in operation:
                assert f"{method.upper()} {route}" in CALLS.keys() | SPARED

    def mutate(call, rng):
        name, parts = call
        place = rng.choice([n for n, part in enumerate(parts) if part and part not in [*files]])
        mutant = rng.choice(
            ["\ud800", mutate_value(parts[place], rng), mutate_value(parts[place], rng)]
        )
        if isinstance(parts[place], dict) and mutant == "\ud800":
            mutant = parts[place] | {rng.choice([*parts[place]]): mutant}
        return name, (*parts[:place], mutant or "x", *parts[place + 1 :])

    def send(call):
        name, parts = call
        key, query, body = (*parts, {}, None)[:3] if len(parts) < 2 else (*parts, None)[:3]
        method, route = name.split()
        pairs = query.items() if isinstance(query, dict) else [("x", query)]
        # The client itself refuses a longer address.
        pairs = [(one[:99], str(value)[:3000]) for one, value in pairs]
        key = quote(str(key)[:3000], safe="", errors="surrogatepass")
        address = f"{route.replace('{}', key)}?{urlencode(pairs, errors='surrogatepass')}"
        content = files[body] if body in [*files] else body and json.dumps(body)
        headers = {"Content-Type": "application/json"}
        response = web.admin.request(method, address, content=content, headers=headers)
        assert response.status_code < 500
        if response.is_error and response.status_code != 413:
            assert "\n" not in response.json()["detail"]

    assert fuzz(send, list(CALLS.items()), mutate, cases=250, mb=1024)


def test_lab_files(web):
    first, second = stock(web)
    lines = [
        ["Friday"],
        ["Sample ID", "Grade", "% broken"],
        [first, "good", 3.5],
        [second, "", "<1"],
    ]
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for line in lines:
        book.active.append(line)
    book.save(saved)
    texts = ["\n".join(mark.join(map(str, line)) for line in lines).encode() for mark in ",;\t"]

    def plan(data):
        with web.store.read() as db:
            results = lab.plan_import(db, data, "lab")
        TypeAdapter(list[lab.LabResult]).dump_json(results)
        for result in results:
            if result.status == "new" and result.measurement is not None:
                assert result.label == ("broken" if result.measurement > 5 else "good")

    def mutate_inside(data, rng):
        """Damage to the archive itself would seldom get past its checksums."""
        packed = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w") as new:
            victim = rng.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 10])
            for name in old.namelist():
                new.writestr(
                    name, mutate_bytes(old.read(name), rng) if name == victim else old.read(name)
                )
        return packed.getvalue()

    assert fuzz(plan, texts, cases=300)
    assert fuzz(plan, [saved.getvalue()], mutate_inside, cases=100)
    fuzz(plan, [saved.getvalue()], cases=30)
