import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_edge.outbox.process_messages import Draft
from beltgrade_edge.outbox.sampling import FIRST_FRAMES, SUB_IMAGES, RateSampler, Sampler
from beltgrade_protocol.live import Preview
from beltgrade_protocol.records import FrameRecord, TileGeometry, VectorRecord
from tests.edge.outbox.helpers import BELT, BOOT, CLOCK, FLEET, frame, make_controls, verdict


def sampling(folder, model=True, **rates):
    controls, sent = make_controls(folder, model=model), []
    config = FleetConfig(**FLEET, **rates)
    sampler = Sampler(config, controls, TileGeometry(tile_size_px=(96, 768)), sent.append)

    def drafts(kind, reason=None):
        return [
            one
            for one in sent
            if isinstance(one, Draft) and one.kind is kind and one.fields.get("reason") == reason
        ]

    return SimpleNamespace(
        sampler=sampler, settings=controls.settings, model=controls.model, sent=sent, drafts=drafts
    )


def test_the_rate_sampler_keeps_its_rate_and_favours_no_tile():
    """Product comes in bursts of five tiles, which a timer would sample at their first."""
    sampler, picked = RateSampler(random.Random(0)), Counter()
    for burst in range(20_000):
        for place in range(5):
            picked[place] += sampler.picks(burst + place / 50, per_s=0.25)
    assert picked.total() == pytest.approx(5000, rel=0.03)
    assert max(picked.values()) - min(picked.values()) < 150


def test_vectors_come_from_healthy_tiles_alone_and_hold_their_sub_images(tmp_path):
    board = sampling(tmp_path, vectors_per_minute=600)
    pixels = next(BELT.samples("good", 1))
    problems = [None, "unfamiliar", "focus", "lighting", "frozen", "empty", "cut_off"]
    for number in range(700):
        board.sampler.see(frame(number, board.settings, verdict(), problems[number % 7], pixels))
    drafts = board.drafts(VectorRecord)
    assert len(drafts) > 50
    assert {round((one.fields["at_s"] - 100) * 50) % 7 for one in drafts} == {0}
    rows, whole = drafts[0].fields["description"].rows(), board.model.extractor.describe(pixels)
    assert len(rows) == 1 + SUB_IMAGES and np.array_equal(rows[0], whole[0])
    nearest = np.abs(rows[1:, None] - whole[1:]).max(axis=2)
    assert nearest.min(axis=1).max() < 1e-3 and len(set(nearest.argmin(axis=1))) == SUB_IMAGES
    assert drafts[0].fields["geometry"].tile_size_px == (96, 768)
    assert drafts[0].fields["spec"] == board.model.spec.fingerprint


@pytest.mark.parametrize("length", [36, 250, 27_000])
def test_vectors_of_any_length_leave_room_in_the_traffic(tmp_path, length):
    board, seconds = sampling(tmp_path), 7200
    rows = np.ones((17, length), np.float32)
    board.sampler._extractor = SimpleNamespace(spec=board.model.spec, describe=lambda _: rows)
    graded = verdict(length=length)
    for number in range(2 * seconds):
        board.sampler.see(frame(number, board.settings, graded, fps=2))
    drafts = board.drafts(VectorRecord)
    record = VectorRecord(board="b1", boot=BOOT, clock=CLOCK, seq=0, wall_s=0, **drafts[0].fields)
    assert len(drafts) * len(record.encode()) / seconds < 2000


def test_frames_for_labelling_are_rationed_by_reason(tmp_path):
    board = sampling(tmp_path, vectors_per_minute=0)
    for number in range(7200):
        problem = "unfamiliar" if number % 10 == 5 else None
        score = 0.51 if number % 100 == 0 else 0.9
        board.sampler.see(frame(number, board.settings, verdict(score=score), problem, fps=2))
    counts = {r: len(board.drafts(FrameRecord, r)) for r in ("random", "uncertain", "unfamiliar")}
    assert all(15 <= count <= 26 for count in counts.values()), counts
    assert {one.fields["grade"].score for one in board.drafts(FrameRecord, "uncertain")} == {0.51}
    assert not any(one.fields["healthy"] for one in board.drafts(FrameRecord, "unfamiliar"))
    assert len(board.drafts(Preview)) == 1800


def test_a_recipe_with_no_model_collects_quickly_at_first(tmp_path):
    board = sampling(tmp_path, model=False)
    for number in range(5 * 800):
        board.sampler.see(frame(number, board.settings, fps=5))
    times_s = [one.fields["at_s"] - 100 for one in board.drafts(FrameRecord, "random")]
    assert times_s[FIRST_FRAMES - 1] < 1.2 * FIRST_FRAMES
    assert len(times_s) < FIRST_FRAMES + 20


def test_a_bag_gets_product_from_all_through_its_window(tmp_path):
    board = sampling(tmp_path, vectors_per_minute=0, frames_per_hour=0)
    board.sampler.sample("K7", now_s=101, window_s=4, frames=8)
    board.sampler.snapshot(now_s=102)
    for number in range(400):
        problem = "empty" if number % 5 < 2 else None
        board.sampler.see(frame(number, board.settings, verdict(), problem))
    kept = [one.fields for one in board.drafts(FrameRecord, "sample")]
    assert [one["at_s"] for one in kept] == pytest.approx([101.04 + n / 2 for n in range(8)])
    assert {one["bag"] for one in kept} == {"K7"}
    assert [one.fields["at_s"] for one in board.drafts(FrameRecord, "snapshot")] == [102]
