import pickle

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from beltgrade.errors import BeltgradeError
from beltgrade.features.descriptors import Lqp, Pattern
from beltgrade.features.extractor import Extractor
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.features.transformers import FrameFeatures
from tests.models.descriptors.helpers import NUT, WASHER, photograph, silhouette, texture

FRAMES = np.array([texture((32, 48), seed) for seed in range(4)])


def test_it_cross_validates_in_a_pipeline():
    frames = [
        photograph(silhouette(p, turn_deg=25 * k), seed=k) for p in (NUT, WASHER) for k in range(4)
    ]
    pipeline = make_pipeline(FrameFeatures("parts"), RidgeClassifier())
    assert cross_val_score(pipeline, frames, [0] * 4 + [1] * 4, cv=2).tolist() == [1, 1]


def test_files_and_frames_give_the_extractors_vectors(tmp_path):
    Image.fromarray(FRAMES[0]).save(path := tmp_path / "frame.png")
    rows = FrameFeatures().fit_transform([path, str(path), FRAMES[0]])
    np.testing.assert_array_equal(rows, [Extractor(preset()).vector(FRAMES[0])] * 3)


def test_a_preset_reads_colour_only_if_every_frame_has_it():
    colour = texture((32, 48, 3))
    assert FrameFeatures().fit([colour]).spec_.needs_colour
    assert not FrameFeatures().fit([colour, FRAMES[0]]).spec_.needs_colour


def test_fitting_learns_codebooks_and_leaves_the_parameters_alone():
    spec = FeatureSpec(blocks=(Lqp(), Pattern(pattern="mts")))
    fitted = FrameFeatures(spec).fit(FRAMES)
    assert fitted.spec_.blocks[0].codebook
    assert clone(fitted).spec == spec
    rows = fitted.transform(FRAMES)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(FRAMES), rows)
    names = fitted.get_feature_names_out()
    assert (len(names), names[-1]) == (rows.shape[1], "mts@0[15]")


def test_a_frame_with_no_part_is_a_row_of_nan():
    frames = [photograph(share * silhouette(NUT)) for share in (1, 0)]
    part, empty = FrameFeatures("parts").fit_transform(frames)
    assert np.isfinite(part).all()
    assert np.isnan(empty).all()


def test_misuse_is_named():
    with pytest.raises(NotFittedError):
        FrameFeatures().transform(FRAMES)
    for images, message in (([], "no images"), ("a.png", "not one path"), (FRAMES / 255, "uint8")):
        with pytest.raises(BeltgradeError, match=message):
            FrameFeatures().fit_transform(images)
