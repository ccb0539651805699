"""What plain training adds by itself: local patterns, and the undoing of compression."""

import io

import av
import numpy as np
import pytest

from beltgrade import training
from beltgrade.features.presets import preset
from beltgrade.model.file import model_bytes, parse_model
from beltgrade.training import train_frames
from tests.models.helpers import texture

LABELS = ["good", "bad"] * 10


def speckled(label, seed):
    """Faint specks that are light or dark. Filters' sizes hardly tell which; patterns do."""
    specks = np.random.default_rng(seed).random((64, 128)) < 0.03
    return (texture(2.6 + seed % 7 / 5, seed) + (5 if label == "good" else -5) * specks).astype(
        np.uint8
    )


def test_patterns_are_added_where_the_preset_errs_and_frames_are_small(monkeypatch):
    frames = [speckled(label, seed) for seed, label in enumerate(LABELS)]
    wide = train_frames(frames, LABELS, spots=False)
    monkeypatch.setattr(training, "MOST_WIDENED_PX", 64 * 128 - 1)
    plain = train_frames(frames, LABELS, spots=False)
    assert plain.spec == preset() != wide.spec
    fresh = [(speckled(label, 100 + seed), label) for seed, label in enumerate(LABELS * 3)]
    errors = [np.mean([m.grade(f).label != label for f, label in fresh]) for m in (wide, plain)]
    assert errors[0] < errors[1] - 0.1


def through_video(frames):
    packed = io.BytesIO()
    with av.open(packed, "w", format="matroska") as file:
        stream = file.add_stream("libx264", 30, options={"crf": "20", "preset": "veryfast"})
        (stream.height, stream.width), stream.pix_fmt = frames[0].shape, "yuv420p"
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        file.mux(stream.encode())
    with av.open(io.BytesIO(packed.getvalue())) as file:
        return [frame.to_ndarray(format="gray") for frame in file.decode()]


def test_a_preset_that_suffices_is_kept_and_its_verdicts_survive_a_video():
    def frames(first_seed):
        grains_px = (3 if label == "good" else 2.6 for label in LABELS)
        return [texture(px, first_seed + k, (128, 256)) for k, px in enumerate(grains_px)]

    model = parse_model(model_bytes(train_frames(frames(0), LABELS, spots=False)))
    assert model.spec == preset()
    fresh = frames(100)
    clean, packed = (
        np.array([model.extractor.vector(f) for f in some])
        for some in (fresh, through_video(fresh))
    )
    assert [v.label for v in model.grade_vectors(packed)] == LABELS
    assert not any(v.unfamiliar for v in model.grade_vectors(packed))
    assert np.abs(model.restore(packed)[0] - clean).mean() < 0.5 * np.abs(packed - clean).mean()
    assert model.restore(clean)[0] == pytest.approx(clean)
