"""Labels through the API: two people at once, uploads, and history."""

import pytest

from beltgrade.images import encode_png
from beltgrade.model.verdict import Verdict
from beltgrade_trainer.fleet import control
from beltgrade_trainer.labels.labelling import label_bag
from beltgrade_trainer.store import schema
from tests.trainer.helpers import Belt, count, rows, texture
from tests.trainer.web.helpers import answer, refusal

pytestmark = pytest.mark.usefixtures("clock")

RICE = {"recipe": "rice"}


def with_frames(web, number):
    web.recipe()
    belt = web.bench.join(Belt())
    web.bench.hear(*(belt.frame(texture("good", seed)) for seed in range(number)))
    return belt


def labels(web):
    return [frame.label for frame in rows(web.store, schema.frames)]


def label(client, name, *frame_ids, was=None, batch=None):
    seen = [{"frame_id": one, "was": was} for one in frame_ids]
    body = {"label": name, "seen": seen, "batch": batch}
    return answer(client.post("labels", params=RICE, json=body))


def send(client, seed, **parameters):
    picture = encode_png(texture("good", seed))
    return answer(client.post("frames", params=RICE | parameters, content=picture))["id"]


def test_a_queue_is_shared_out_evenly_and_comes_back_from_one_who_leaves(web, clock):
    with_frames(web, 10)

    def take(holder, **turn):
        body = {"holder": holder} | turn
        return [one["id"] for one in answer(web.admin.post("queue", params=RICE, json=body))]

    first = take("day")
    assert len(first) == 10
    night, day = take("night"), take("day", showing=first[:1])
    assert (day, set(night)) == (first[:5], set(first[5:]))
    assert first[0] not in take("day", without=first[:1])
    clock(21)
    assert len(take("night")) == 10


def test_a_label_that_comes_second_is_told_and_an_undo_hits_only_its_own_batch(either_web):
    web = either_web
    with_frames(web, 4)
    day, night = (web.with_token("operator", name) for name in ("day", "night"))
    label(day, "good", 1, batch="one")
    for changed in (2, 0):  # a repeat, as after an answer was lost
        assert label(day, "good", 2, 3, batch="two") == {"changed": changed, "left": []}
    late = label(night, "broken", 3, 4, 99)
    assert late["left"] == ["day has labelled frame 3 good", "frame 99 is no longer stored"]
    label(night, "broken", 2, 3, was="good")
    undone = day.post("labels/undo", params=RICE | {"batch": "two"})
    assert "night has labelled frame 2 broken" in refusal(undone, 409)
    assert labels(web) == ["good", "broken", "broken", "broken"]


def test_a_correction_outlasts_the_same_upload_again(either_web):
    web = either_web
    web.recipe()
    for seed in range(3):
        send(web.admin, seed, label="good")
    for frame_id, name in ((1, "broken"), (2, None)):
        answer(web.admin.put(f"frames/{frame_id}/label", json={"label": name}))
    for seed, name in enumerate(["good", "good", "broken"]):  # the last was moved to its folder
        send(web.admin, seed, label=name)
    assert labels(web) == ["broken", None, "broken"]


def test_an_upload_is_undone_but_for_what_was_worked_on_and_history_finds_its_files(either_web):
    web = either_web
    web.recipe()
    day, night = (web.with_token("operator", name) for name in ("day", "night"))
    send(day, 0, name="old.png")
    for seed, name in enumerate(["again.png", "MÜLLER 1.png", "100%.png"]):
        send(day, seed, name=name, label="good", upload="monday")
    label(night, "broken", 2, was="good")
    for search, found in (("müller NIGHT", [2]), ("%", [3]), ("broken day", [2]), ("nut", [])):
        assert [one["frame_id"] for one in web.get("labels", **RICE, search=search)] == found
    assert web.get("labels", **RICE)[0]["name"] == "MÜLLER 1.png"

    assert [one["pictures"] for one in web.get("uploads", **RICE)] == [2, 1]
    refusal(night.delete("uploads/monday"), 403)
    assert answer(day.delete("uploads/monday")) == {"removed": 1, "kept": 1}
    assert labels(web) == [None, "broken"] and count(web.store, schema.images) == 2
    send(day, 0, label="good")
    assert labels(web) == ["good", "broken"]


def test_a_lab_result_leaves_frames_that_were_taken_through_fog_to_a_person(web, clock):
    belt = with_frames(web, 0)
    bag = web.bench.do(control.take_sample, "belt-1", 60)
    odd = Verdict(label="good", score=1, reject=True, reason="unfamiliar", unfamiliar=True)
    for seed, alarms in enumerate([[], ["focus"], []]):
        web.bench.hear(belt.status(alarms=alarms))
        clock(1)
        web.bench.hear(
            belt.frame(texture("good", seed), "sample", bag=bag, grade=odd, healthy=False)
        )
        clock(20)
    web.bench.do(label_bag, bag, "good")
    assert labels(web) == ["good", None, "good"]
    assert [one["id"] for one in web.get("queue", **RICE)] == [2]
