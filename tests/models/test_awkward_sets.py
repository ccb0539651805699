"""Data sets that are legal, but far from what the learners were designed on."""

import numpy as np
import pytest
from PIL import Image

from beltgrade.errors import BeltgradeError
from beltgrade.features import extractor
from beltgrade.images import read_image
from beltgrade.training import train_frames
from tests.models.helpers import texture

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def flat(level):
    return np.full((64, 128), level, np.uint8)


@pytest.mark.parametrize(
    ("fine", "coarse"),
    [
        ([texture(2, 0)] * 3, [texture(5, 0)] * 3),
        ([texture(2, 0), texture(2, 1)], [texture(5, 0), texture(5, 1)]),
        ([texture(2, seed) for seed in range(3)], [flat(10)] * 3),
        ([np.dstack([flat(10)] * 3)] * 3, [np.dstack([flat(200)] * 3)] * 3),
    ],
    ids=["copies", "two each", "one class flat", "flat colours"],
)
@pytest.mark.parametrize("with_pool", [False, True])
def test_a_model_knows_the_few_frames_it_was_given(fine, coarse, with_pool):
    labels = ["fine"] * len(fine) + ["coarse"] * len(coarse)
    model = train_frames(fine + coarse, labels, pool=fine * with_pool)
    assert [model.grade(frame).label for frame in fine + coarse] == labels
    assert model.scores.balanced_error == 0


@pytest.mark.parametrize("levels", [(10, 10), (10, 200), (0, 255)])
def test_frames_with_no_texture_at_all_train(levels):
    frames = [flat(level) for level in levels for _ in range(3)]
    model = train_frames(frames, list("aaabbb"), pool=frames[:3])
    verdict = model.grade(texture(2, 0))
    assert verdict.unfamiliar
    assert sum(verdict.probabilities) == pytest.approx(1)


def test_a_grey_image_among_colour_ones_is_named_and_none_is_decoded_to_find_it(
    tmp_path, caplog, monkeypatch
):
    paths = [tmp_path / f"{seed}.png" for seed in range(4)]
    for seed, path in enumerate(paths):
        grey = texture(2 + seed // 2, seed)
        Image.fromarray(np.dstack([grey, grey, grey // 2])).save(path)
    decoded = []
    monkeypatch.setattr(extractor, "read_image", lambda p: decoded.append(p) or read_image(p))
    assert train_frames(paths, list("aabb")).spec.needs_colour
    # The first is also looked at to see that its colour is real.
    # One shows that they have colour. Each is described, and the first dozen are changed.
    assert (sorted(decoded), caplog.messages) == (sorted([paths[0], *paths, *paths]), [])

    Image.fromarray(texture(3, 2)).save(paths[2])
    assert not train_frames(paths, list("aabb")).spec.needs_colour
    assert caplog.messages == [
        f"Colour is ignored, because 1 of the 4 images lack it, such as {paths[2]}."
    ]


def test_a_class_of_one_group_is_scored_with_a_caveat():
    frames = [texture(grain_px, seed) for grain_px in (2, 5) for seed in range(4)]
    scores = train_frames(frames, list("aaaabbbb"), groups=list("xxyyxxxx")).scores
    assert scores.confusion == [[4, 0], [0, 4]]
    assert "All images of b are from one group" in scores.note
    assert "group" not in train_frames(frames, list("aaaabbbb"), groups=list("xy" * 4)).scores.note


def test_a_class_named_empty_is_a_class_in_bulk_and_needless_for_parts():
    with_part = np.pad(np.full((20, 40), 200, np.uint8), 20, constant_values=10)
    frames, labels = [with_part] * 2 + [flat(10)] * 2, ["nut", "nut", "empty", "empty"]
    verdict = train_frames(frames, labels, reject_classes=["empty"]).grade(flat(10))
    assert (verdict.label, verdict.empty, verdict.reject) == ("empty", False, True)
    with pytest.raises(BeltgradeError, match="remove the class 'empty'"):
        train_frames(frames, labels, preset="parts")
