"""Networks in the shapes that exporters write, checked against the onnx package's evaluator."""

import pickle
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import beltgrade
from beltgrade.errors import BeltgradeError
from beltgrade.features.descriptors import network as networks
from beltgrade.features.extractor import Extractor
from beltgrade.features.presets import preset
from beltgrade.features.pyramid import Pyramid
from beltgrade.io.networks import parse_backbone, read_backbone
from beltgrade.learners.bases import Layout, Samples
from beltgrade.learners.ensemble import fit_ensemble
from beltgrade.learners.space import fit_space
from beltgrade.model.file import model_bytes, parse_model
from beltgrade.model.grading import Model
from beltgrade.model.onnx_classifier import OnnxClassifier
from beltgrade.model.onnx_export import splines_graph
from beltgrade.model.synthetic import synthetic_frame
from beltgrade.selection.candidates import candidates
from beltgrade.selection.costs import measure_costs
from beltgrade.training import spec_for, train_frames
from tests.models.helpers import small_network, texture

FIXED = (1, 3, 64, 64)
POOL = [make_node("ReduceMean", ["maps"], ["pooled"], axes=[2, 3], keepdims=0)]
LOGITS = [*POOL, make_node("MatMul", ["pooled", "head"], ["out"])]


def backbone(*args, **kwargs):
    return parse_backbone(small_network(*args, **kwargs).SerializeToString(), "net.onnx")


def expected(model, image):
    rgb = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)) / 255
    batch = ((rgb - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None]
    return ReferenceEvaluator(model).run(None, {"image": batch.astype(np.float32)})[0][0]


@pytest.mark.parametrize("colour", [False, True])
def test_it_gives_the_networks_values_for_imagenets_normalisation(colour):
    frame = np.random.default_rng(0).integers(0, 256, (224, 256, 3)[: 2 + colour], np.uint8)
    spec = preset("bulk", colour).with_backbone(backbone())
    rows = Extractor(spec).describe(frame)[:, spec.spans[-1]]
    maps = expected(small_network(), frame)
    np.testing.assert_allclose(rows, [maps.mean(axis=(1, 2))] * len(rows), atol=1e-4)
    assert spec.backbone.size_px is None


def test_the_maps_that_a_strided_filter_reads_are_described_too():
    deeper = [make_node("Conv", ["maps", "second"], ["out"], strides=[2, 2])]
    frame = np.random.default_rng(0).integers(0, 256, (224, 256), np.uint8)
    block = backbone(deeper, second=(5, 8, 2, 2))
    maps = expected(small_network(), frame)
    last = expected(small_network(deeper, second=(5, 8, 2, 2)), frame)
    wanted = [last.mean(axis=(1, 2)), maps.mean(axis=(1, 2)), maps.std(axis=(1, 2))]
    assert (block.values, block.inner) == (21, 16)
    np.testing.assert_allclose(block.describe(Pyramid(frame)), np.concatenate(wanted), atol=1e-4)


def test_a_long_frame_is_cut_up_for_a_network_of_one_size_and_a_softmax_is_dropped():
    softmax = [*POOL, make_node("MatMul", ["pooled", "head"], ["logits"])]
    softmax.append(make_node("Softmax", ["logits"], ["out"], axis=1))
    greys = np.array([30, 90, 200], np.uint8)
    frame = np.tile(greys.repeat(128), (64, 1))
    model = small_network(LOGITS, FIXED, head=(8, 5))
    each = [expected(model, np.full((64, 64), grey)) for grey in greys]
    for nodes in (LOGITS, softmax):
        block = backbone(nodes, FIXED, head=(8, 5))
        np.testing.assert_allclose(block.describe(Pyramid(frame)), np.mean(each, 0), atol=1e-4)


def test_a_network_that_only_claims_to_take_any_size_is_given_the_usual_one():
    nodes = [make_node("Add", ["maps", "places"], ["out"])]
    assert backbone(nodes, places=(8, 56, 56)).size_px == (224, 224)


def test_weights_in_a_file_beside_it_are_taken_in(tmp_path):
    options = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}
    onnx.save(small_network(), tmp_path / "net.onnx", **options)
    block, frame = read_backbone(tmp_path / "net.onnx"), Pyramid(texture(2, 0))
    with pytest.raises(BeltgradeError, match="export it as one file"):
        parse_backbone((tmp_path / "net.onnx").read_bytes(), "an upload")
    (tmp_path / "net.data").unlink()
    np.testing.assert_array_equal(block.describe(frame), backbone().describe(frame))
    with pytest.raises(BeltgradeError, match="another file cannot be read"):
        read_backbone(tmp_path / "net.onnx")


def node(operator, *inputs, **attributes):
    return make_node(operator, inputs, ["out"], **attributes)


@pytest.mark.parametrize(
    ("nodes", "options", "cause"),
    [
        (None, {"shape": (4, 3, 64, 64)}, r"takes .*\[4, 3"),
        ([node("Identity", "image")], {"shape": (1, 64, 64, 3), "bare": True}, "channels first"),
        ([node("Flatten", "maps")], {}, "25,088 values"),
        ([node("Identity", "c")], {"c": (1, 9)}, "same values whatever"),
        ([node("Log", "maps")], {}, "not numbers"),
        ([node("Loop", "maps", "")], {}, "operator 'Loop'"),
        ([node("Cast", "maps", to=8)], {}, "text"),
        ([node("Conv", "maps", "maps")], {}, "window is computed"),
        ([node("Conv", "maps", "c")], {"c": (1, 8, 33, 33)}, "over 8,192"),
        ([node("MaxPool", "maps", kernel_shape=[99, 99])], {}, "over 8,192"),
        ([node("Conv", "maps", "c", pads=[4000] * 4)], {"c": (8, 8, 1, 1)}, "256 MB"),
    ],
)
def test_other_networks_are_refused_in_one_line(nodes, options, cause):
    with pytest.raises(BeltgradeError, match=rf"^net.onnx cannot be a backbone: .*{cause}.*$"):
        backbone(nodes, **options)


def test_other_files_are_refused(monkeypatch):
    data = small_network().SerializeToString()
    for bad, cause in ((b"PK\x03\x04", "not an ONNX"), (data[:200], "cut short")):
        with pytest.raises(BeltgradeError, match=cause):
            parse_backbone(bad, "net.pt")
    monkeypatch.setattr(networks, "MAX_NETWORK_BYTES", 100)
    with pytest.raises(BeltgradeError, match="all that a model can carry"):
        parse_backbone(data, "net.onnx")


def test_the_fingerprint_and_the_costs_are_those_of_one_network():
    specs = [preset().with_backbone(block) for block in (None, backbone(), backbone(seed=1))]
    assert len({spec.fingerprint for spec in specs}) == 3
    assert pickle.loads(pickle.dumps(specs[1])) == specs[1]
    offered = candidates("bulk", False, backbone=backbone())
    own, _ = offered.spec.keep(sorted(offered.preset))
    costs = measure_costs(own, texture(2, 0))
    assert [costs.covers(spec) for spec in specs] == [True, True, False]


def test_an_objects_values_do_not_depend_on_its_neighbours():
    frame = synthetic_frame(240, 320, False, True)
    spec = spec_for("parts", [frame]).with_backbone(backbone())
    extractor, span = Extractor(spec), spec.spans[-1]
    alone = extractor.describe(frame)[:, span]
    assert (alone[0] == extractor.vector(frame)[span]).all()
    assert (alone[1] != alone[2]).any()  # the network's two views
    np.testing.assert_allclose(alone[1:3].mean(axis=0), alone[0], atol=1e-6)
    both = extractor.measure_objects(np.hstack([frame, frame])).vectors[:, span]
    np.testing.assert_allclose(both, alone[[0, 0]], atol=0.02 * np.abs(alone).max())


def test_what_differs_between_an_objects_two_views_is_discounted():
    """The class lies along a faint direction, under strong ones that change with the pose."""
    rng, classes = np.random.default_rng(0), np.arange(460) % 2
    poses = 6 * rng.normal(size=(460, 2, 4)) @ rng.normal(size=(4, 600))
    views = poses + rng.normal(size=poses.shape) + classes[:, None, None] * rng.normal(size=600)
    vectors = views.mean(axis=1)
    layout = Layout([[slice(0, 4)], [slice(4, 600)]], network=1)

    def error(sub_images):
        seen = Samples(vectors[:60], sub_images, layout)
        space = fit_space(seen, classes[:60])
        splines = fit_ensemble(space, space(seen.vectors), classes[:60]).splines
        return np.mean(splines.decide(vectors[60:]).argmax(axis=1) != classes[60:])

    assert error(list(views[:60])) < error(()) / 2


def test_both_forms_of_a_model_carry_it(tmp_path):
    onnx.save(small_network(), tmp_path / "net.onnx")
    frames = [texture(grain_px, seed) for grain_px in (1.5, 3) for seed in range(8)]
    labels = ["fine"] * 8 + ["coarse"] * 8
    model = train_frames(frames, labels, backbone=tmp_path / "net.onnx", spots=False)
    alone = train_frames(frames[:8], labels[:8], backbone=tmp_path / "net.onnx", spots=False)
    assert alone.spec.backbone is None
    exported = model_bytes(Model(model.header, OnnxClassifier(splines_graph(model.classifier))))
    onnx.checker.check_model(onnx.load_from_string(exported))
    assert model_bytes(parse_model(exported)) == exported
    for data in (exported, model_bytes(model)):
        (tmp_path / "m").write_bytes(data)
        loaded = beltgrade.load(tmp_path / "m")
        assert loaded.spec == model.spec
        assert [loaded.grade(texture(px, 99)).label for px in (1.5, 3)] == ["fine", "coarse"]

    with zipfile.ZipFile(tmp_path / "m") as old, zipfile.ZipFile(tmp_path / "swapped", "w") as new:
        other = small_network(seed=1).SerializeToString()
        for name in old.namelist():
            new.writestr(name, other if name == "backbone.onnx" else old.read(name))
    with pytest.raises(BeltgradeError, match="does not match its hash"):
        beltgrade.load(tmp_path / "swapped")


def test_a_model_without_one_does_not_import_onnxruntime():
    script = (
        "import sys, glob, beltgrade; beltgrade.load(glob.glob('tests/models/stored/*.model')[0])\n"
        "sys.exit(bool({'onnxruntime', 'google.protobuf'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
