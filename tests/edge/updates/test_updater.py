"""Deployments against the board's real controls and real models, with no broker and no camera."""

import os
import random
import signal
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from beltgrade.errors import BeltgradeError
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.io import files
from beltgrade.model.file import model_bytes, parse_model
from beltgrade.model.grading import Model
from beltgrade.model.header import Header
from beltgrade.model.onnx_classifier import OnnxClassifier
from beltgrade.model.onnx_export import splines_graph
from beltgrade.training import train_frames
from beltgrade_edge.outbox.process_messages import Draft
from beltgrade_edge.updates import model_comparison, model_store, supervisor, trial, updater
from beltgrade_edge.updates.download import Download
from beltgrade_hil.fleet.site import model_file
from beltgrade_protocol import orders, signing
from beltgrade_protocol.live import ChunkRequest
from beltgrade_protocol.orders import Deployment, Guard, ModelFile, answer
from beltgrade_protocol.wire import sha256
from tests.edge.outbox.helpers import BELT, frame, make_controls

KEY = Ed25519PrivateKey.generate()


class PowerCut(BaseException):
    pass


@cache
def tiles():
    return list(BELT.samples("good", 7)) + list(BELT.samples("reject", 3))


class Board:
    def __init__(self, folder, model=True):
        self.folder, self.has_model = folder, model
        self.served, self.reports, self.trials = {}, [], []
        self.trial_ms, self.counter = 1.0, 0
        self.restart()

    def restart(self):
        self.controls = make_controls(self.folder, model=self.has_model)
        held = model_store.ModelStore(self.folder / "link")
        self.updater = updater.Updater(
            "b1", KEY.public_key(), self.controls, held, self.take, self.trial
        )
        self.updater.restore()

    def trial(self, path, *_):
        self.trials.append(path.stem)
        return self.trial_ms

    def take(self, message):
        if isinstance(message, ChunkRequest):
            for chunk in answer(message, self.served[message.model]):
                self.updater.receive("chunk", chunk.encode())
        elif isinstance(message, Draft):
            self.reports.append(message.fields)

    def deploy(self, model=None, shadow=None, **fields):
        self.counter += 1
        self.served |= {sha256(data): data for data in (model, shadow) if data}
        deployment = Deployment(
            **{"board": "b1", "counter": self.counter, "recipe": "rice"} | fields,
            model=model and ModelFile.of(model),
            shadow=shadow and ModelFile.of(shadow),
            guard=Guard(tiles=40),
        )
        self.retained = signing.sign(deployment, KEY)
        return self.hear(self.retained)

    def hear(self, payload):
        self.reports.clear()
        self.updater.receive("deployment", payload)
        self.updater.step()
        return self.states

    def sort(self, frames=40, grade_ms=1.0, product=None):
        self.reports.clear()
        for number in range(frames):
            setup, pixels = self.controls.setup, (product or tiles())[number % 10]
            graded = frame(
                number, setup.settings, setup.model.grade(pixels), None, pixels, grade_ms
            )
            self.updater.frames.append(graded)
            self.updater.step()
        return self.states

    @property
    def states(self):
        return [report["state"] for report in self.reports]

    def runs(self, model):
        return self.controls.settings.model == sha256(model)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(updater, "TICK_S", 0)


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


def test_a_model_goes_through_shadow_and_probation_and_survives_a_restart(board):
    assert board.deploy(shadow=model_file(1)) == ["shadowing"]
    assert board.sort() == ["shadowing", "shadow_passed"]
    assert board.reports[0]["comparison"].tiles == 30
    comparison = board.reports[1]["comparison"]
    assert (comparison.tiles, comparison.live_rejects, comparison.candidate_rejects) == (40, 12, 12)
    assert board.runs(model_file())
    assert board.deploy(model_file(1)) == ["adopted"]
    assert board.trials == [sha256(model_file(1))]
    assert board.sort() == ["confirmed"]
    assert board.hear(board.retained) == []
    board.restart()
    assert board.runs(model_file(1))
    assert board.hear(board.retained) == ["adopted", "confirmed"]


def test_a_candidate_with_other_features_is_shadowed_on_the_tiles_themselves(board):
    spec = board.controls.model.spec
    other = train_frames(*BELT.labelled(12), preset=FeatureSpec(blocks=spec.blocks[:-1]))
    board.deploy(shadow=model_bytes(other))
    for _ in range(500):
        if board.sort(10) not in ([], ["shadowing"]):
            break
    assert board.states[-1] == "shadow_passed"
    assert board.reports[-1]["comparison"].disagreements == 0


def test_a_trial_under_way_is_not_begun_again_when_its_model_is_promoted(board):
    def trial(path, tiles, threads, wait, running):
        board.trials.append(path.stem)
        order = Deployment(board="b1", counter=2, recipe="rice", model=ModelFile.of(model_file(1)))
        board.updater.receive("deployment", signing.sign(order, KEY))
        wait()
        return 1.0

    board.trial = trial
    board.restart()
    assert board.deploy(shadow=model_file(1)) == []
    board.updater.step()
    assert board.states == ["adopted"] and len(board.trials) == 1


def test_a_model_that_has_learned_drifted_product_passes_shadow_and_probation(board):
    drifted = [np.kron(tile, np.ones((2, 2), np.uint8)) for tile in BELT.samples("good", 22)]
    height, width = tiles()[0].shape
    drifted = [tile[:height, :width] for tile in drifted]
    frames, labels = BELT.labelled(12)
    old = board.controls.model
    new = train_frames(
        [*frames, *drifted[10:]], [*labels, *["good"] * 12], preset=old.spec, spots=False
    )
    assert {old.grade(tile).reason for tile in drifted} == {"unfamiliar"}
    board.deploy(shadow=model_bytes(new))
    assert board.sort(product=drifted)[-1] == "shadow_passed"
    board.deploy(model_bytes(new))
    assert board.sort(product=drifted) == ["confirmed"]
    # The other way round, a model that would eject what is known today is no improvement.
    board.deploy(model_bytes(new), shadow=model_file(1))
    assert board.sort(product=drifted)[-1] == "shadow_failed"


def test_spots_count_in_shadow_and_on_probation_though_the_features_are_the_same(
    board, monkeypatch
):
    monkeypatch.setattr(model_comparison, "DUTY", 1e9)  # it never has to rest
    live = board.controls.model
    alone = train_frames(list(BELT.samples("good", 20)), ["good"] * 20, preset=live.spec)
    without_spots = Model(alone.header.model_copy(update={"spots": None}), alone.classifier)
    stones = [tile.copy() for tile in BELT.samples("good", 10)]
    for tile in stones:
        tile[40:56, 300:316] = 10
    assert {alone.grade(tile).reason for tile in stones} == {"anomaly"}
    assert not any(without_spots.grade(tile).reject for tile in stones)
    board.deploy(model_bytes(without_spots), probation=False)
    board.deploy(model_bytes(without_spots), shadow=model_bytes(alone))
    assert board.sort(product=stones)[-1] == "shadow_failed"
    board.deploy(model_bytes(alone), probation=False)
    board.deploy(model_bytes(without_spots))
    assert board.sort(product=stones) == ["rolled_back"] and board.runs(model_bytes(alone))


def test_a_stopped_belt_confirms_nothing(board):
    board.deploy(model_file(1))
    assert [state for _ in range(50) for state in board.sort(1)] == []


def test_a_candidate_may_pass_product_that_the_live_model_does_not_know(board):
    live = parse_model(model_file(1))
    narrow = live.header.familiarity.model_dump() | {"limit": 1e-3}
    stale = Header.model_validate(live.header.model_dump() | {"familiarity": narrow})
    stale = model_bytes(Model(stale, live.classifier))
    board.deploy(shadow=stale)
    assert board.sort() == ["shadow_failed"]
    board.deploy(stale, probation=False)
    board.deploy(stale, shadow=model_file(2))
    assert board.sort()[-1] == "shadow_passed"
    board.deploy(model_file(2))
    assert board.sort() == ["confirmed"]


def test_a_bad_candidate_fails_in_shadow_without_sorting_anything(board):
    board.deploy(shadow=model_file(inverted=True))
    assert board.sort() == ["shadow_failed"]
    assert board.runs(model_file())


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("before", [None, 1])
def test_a_departing_reject_rate_rolls_back_for_good(board, before, restart):
    if before:
        board.deploy(model_file(before), probation=False)
    board.deploy(model_file(inverted=True))
    if restart:
        board.restart()
    assert board.runs(model_file(inverted=True))
    assert board.sort(6) == ["rolled_back"]
    board.restart()
    assert board.hear(board.retained) == []
    assert board.runs(model_file(before) if before else model_file())


def test_overrunning_the_budget_rolls_back_and_a_slow_trial_is_refused(board):
    spec = FeatureSpec(blocks=(*board.controls.model.spec.blocks, *preset("paper").blocks))
    board.deploy(model_bytes(train_frames(*BELT.labelled(6), preset=spec)))
    assert board.sort(grade_ms=26) == ["rolled_back"]
    assert "budget is 25.0 ms" in board.reports[0]["reason"]
    board.trial_ms = 26
    assert board.deploy(model_file(2)) == ["refused"]
    assert board.runs(model_file())


@pytest.mark.parametrize("first_model", [False, True])
def test_an_overloaded_board_keeps_a_model_that_is_not_the_cause(
    tmp_path, first_model, monkeypatch
):
    monkeypatch.setattr(model_comparison, "frame_ms", lambda *_: 1)
    board = Board(tmp_path, model=not first_model)
    board.deploy(model_file(1))
    assert board.sort(grade_ms=100) == ["confirmed"]


def test_a_slightly_slower_model_that_takes_the_board_over_its_budget_rolls_back(
    board, monkeypatch
):
    before = board.controls.model.classifier
    monkeypatch.setattr(
        model_comparison, "frame_ms", lambda m, _: 22 if m.classifier is before else 27
    )
    board.deploy(model_file(1))
    assert board.sort(grade_ms=27) == ["rolled_back"]


def test_one_stalled_frame_does_not_hide_a_slow_first_model(tmp_path, monkeypatch):
    monkeypatch.setattr(model_comparison, "frame_ms", lambda *_: 30)
    board = Board(tmp_path, model=False)
    board.deploy(model_file(1))
    assert board.sort(1, grade_ms=200) + board.sort(29, grade_ms=30) == ["rolled_back"]


def test_a_rollback_does_not_wait_for_the_trial_of_a_shadow(board):
    def trial(path, tiles, threads, wait, running):
        if board.runs(model_file(2)):
            back = {"model": ModelFile.of(model_file(1)), "shadow": ModelFile.of(model_file(3))}
            order = Deployment(board="b1", counter=4, recipe="rice", probation=False, **back)
            board.updater.receive("deployment", signing.sign(order, KEY))
            wait()
            pytest.fail("the trial went on, and could have for minutes")
        return 1.0

    board.deploy(model_file(1), probation=False)
    board.deploy(model_file(2), probation=False)
    board.trial = trial
    board.restart()
    board.deploy(model_file(2), shadow=model_file(3))
    board.updater.step()
    assert board.runs(model_file(1))


def test_a_model_that_keeps_bringing_the_board_down_is_given_up(board):
    board.deploy(model_file(1))
    for _ in range(supervisor.MAX_STARTS):
        board.restart()
        assert board.runs(model_file(1))
    board.restart()
    assert board.states[-1] == "rolled_back" and board.runs(model_file())


def test_a_rollback_needs_neither_download_nor_trial(board):
    board.deploy(model_file(1), probation=False)
    board.deploy(model_file(2))
    board.restart()
    board.take = board.trials = None
    assert board.deploy(model_file(1), probation=False) == ["adopted", "confirmed"]
    assert board.runs(model_file(1))


def test_an_old_deployment_is_refused_after_a_restart_too(board):
    board.deploy(model_file(1))
    old = board.retained
    board.deploy(model_file(2))
    board.restart()
    assert board.hear(old) == ["refused"]
    assert board.hear(old) == []
    assert board.runs(model_file(2))


@pytest.mark.parametrize("cut_at", range(3))
@pytest.mark.parametrize("written", [False, True])
def test_a_power_cut_at_any_write_leaves_a_whole_model(board, monkeypatch, cut_at, written):
    board.deploy(model_file(1), probation=False)
    writes = iter(range(10))

    def write(path, data):
        if next(writes) != cut_at:
            return files.write_atomically(path, data)
        if written:
            files.write_atomically(path, data)
        else:
            path.with_name(".cut.partial").write_bytes(data[: len(data) // 2])
        raise PowerCut

    monkeypatch.setattr(model_store, "write_atomically", write)
    with pytest.raises(PowerCut):
        board.deploy(model_file(2))
    board.restart()
    assert board.runs(model_file(2) if written and cut_at == 2 else model_file(1))
    assert board.hear(board.retained) == ["adopted"]
    assert board.runs(model_file(2))


@pytest.mark.parametrize("hears", [False, True])
def test_a_model_damaged_on_disk_is_fetched_again_and_no_other_sorts_meanwhile(board, hears):
    board.deploy(model_file(1), probation=False)
    [path] = (board.folder / "link/models").iterdir()
    path.write_bytes(b"")
    board.restart()
    assert (board.controls.model, board.controls.settings.collecting) == (None, False)
    board.restart()
    assert (board.controls.model, board.controls.settings.collecting) == (None, False)
    if hears:
        assert board.hear(board.retained) == ["adopted", "confirmed"]
    board.updater.step()
    assert board.runs(model_file(1))


def test_a_rollback_to_a_damaged_model_waits_for_it_and_uses_no_other(board):
    board.deploy(model_file(1), probation=False)
    board.deploy(model_file(inverted=True))
    (board.folder / f"link/models/{sha256(model_file(1))}.model").unlink()
    for _ in range(supervisor.MAX_STARTS + 1):
        board.restart()
    assert board.states[-1] == "rolled_back" and board.controls.model is None
    board.updater.step()
    assert board.runs(model_file(1))


@pytest.mark.parametrize("first", ["model", "shadow"])
def test_a_model_that_failed_its_trial_is_tried_again_however_it_comes(board, first):
    board.trial_ms = 26
    assert board.deploy(**{first: model_file(1)}) in (["refused"], ["shadow_failed"])
    for _ in range(2):
        assert board.deploy(model_file(1), recipe="slow", probation=False) == ["refused"]
        assert board.runs(model_file())
        board.restart()


@pytest.mark.parametrize("index", ["{", '{"version": 2}'])
def test_a_board_that_cannot_tell_what_was_deployed_starts_disarmed(board, index):
    board.deploy(model_file(1), recipe="beans")
    board.controls.arm(True)
    (board.folder / "link/deployed.json").write_text(index)
    board.restart()
    assert not board.controls.settings.armed
    board.hear(board.retained)
    assert board.runs(model_file(1))


def test_a_collecting_board_takes_its_first_model_and_a_new_recipe(tmp_path):
    board = Board(tmp_path, model=False)
    board.deploy(model_file(1))
    board.controls.set_sensitivity(0.7)
    assert board.sort() == ["confirmed"]
    board.deploy(model_file(2), recipe="beans", switch=False)
    assert board.runs(model_file(1)) and board.controls.settings.sensitivity == 0.7
    board.deploy(recipe="lentils")
    board.restart()
    assert (board.controls.settings.recipe, board.controls.model) == ("lentils", None)
    board.controls.select_recipe("beans")
    assert board.runs(model_file(2))


def test_old_models_are_pruned(board):
    for number in range(8):
        board.deploy(shadow=model_file(1) + bytes(number))
    assert len(list((board.folder / "link/models").iterdir())) <= model_store.SPARE_MODELS + 1


def test_a_download_survives_lost_repeated_and_shuffled_chunks(monkeypatch):
    monkeypatch.setattr(orders, "CHUNK_BYTES", 100)
    chance = random.Random(0)
    data = chance.randbytes(5050)
    download = Download("b1", ModelFile.of(data), 0)
    for now_s in range(200):
        if request := download.request(now_s):
            chunks = answer(request, data)
            for chunk in chance.choices(chunks, k=len(chunks)):
                download.take(chunk, now_s)
    assert download.result() == data


def test_a_model_of_the_running_kind_is_timed_without_a_child(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "subprocess", None)
    (path := tmp_path / "model").write_bytes(model_file(1))
    assert 0 < trial.trial_run(path, np.stack(tiles()), 1, None, parse_model(model_file())) < 1000


def test_the_trial_child_times_an_onnx_model_and_its_crash_is_survived(tmp_path):
    path, given = tmp_path / "model", np.stack(tiles()[:2])
    model = parse_model(model_file())
    path.write_bytes(
        model_bytes(Model(model.header, OnnxClassifier(splines_graph(model.classifier))))
    )
    assert 0 < trial.trial_run(path, given, 1, lambda: time.sleep(0.05), model) < 1000

    def crash_it():
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        for child in children:
            if str(path) in Path(f"/proc/{child}/cmdline").read_text():
                os.kill(int(child), signal.SIGILL)

    with pytest.raises(BeltgradeError, match="crashed: Illegal instruction"):
        trial.trial_run(path, given, 1, crash_it, model)


def test_a_model_is_parsed_once_on_its_way_from_shadow_to_a_rollback(board, monkeypatch):
    board.deploy(model_file(1), probation=False)
    parsed = []

    def parse(data, name):
        parsed.append(data)
        return parse_model(data, name)

    monkeypatch.setattr(model_store, "parse_model", parse)
    board.deploy(model_file(1), shadow=model_file(2))
    board.deploy(model_file(2))
    assert board.runs(model_file(2))
    board.deploy(model_file(1), probation=False)
    assert board.runs(model_file(1))
    assert parsed == [model_file(2)]
