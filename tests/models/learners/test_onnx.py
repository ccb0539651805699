import itertools
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from sklearn.datasets import make_circles

from beltgrade.errors import BeltgradeError
from beltgrade.learners.estimators import SplineEnsemble
from beltgrade.model import onnx_limits
from beltgrade.model.file import parse_model
from beltgrade.model.onnx_classifier import OnnxClassifier, with_metadata
from beltgrade.model.onnx_export import splines_graph


@pytest.fixture(scope="module")
def graph(splines):
    return with_metadata(splines_graph(splines), {"beltgrade": '{"classes": ["gut", "böse"]}'})


def test_both_forms_give_the_same_labels(splines, graph, vectors):
    classifier = OnnxClassifier(graph)
    assert (classifier.inputs, classifier.outputs) == (40, 3)
    ours, theirs = splines.decide(vectors), classifier.decide(vectors)
    np.testing.assert_allclose(theirs, ours, atol=1e-3)
    np.testing.assert_array_equal(theirs.argmax(axis=1), ours.argmax(axis=1))
    assert classifier.decide(vectors[:0]).shape == (0, 3)


def test_a_curved_model_gives_the_same_labels_too():
    points, truth = make_circles(1000, noise=0.08, factor=0.6, random_state=0)
    splines = SplineEnsemble().fit(points[:200], truth[:200]).splines_
    assert splines.radials
    ours, theirs = splines.decide(points), OnnxClassifier(splines_graph(splines)).decide(points)
    np.testing.assert_allclose(theirs, ours, atol=1e-3)
    np.testing.assert_array_equal(theirs.argmax(axis=1), ours.argmax(axis=1))


def test_other_tools_can_read_run_and_resave_it(splines, graph, vectors):
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [17])
    (scores,) = ReferenceEvaluator(model).run(None, {"vectors": vectors[:9]})
    np.testing.assert_allclose(scores, splines.decide(vectors[:9]), atol=1e-3)
    assert "böse" in OnnxClassifier(model.SerializeToString()).metadata["beltgrade"]


def test_a_graph_from_a_newer_onnx_is_not_called_damaged(graph):
    for part, field in [(lambda m: m, "ir_version"), (lambda m: m.opset_import[0], "version")]:
        newer = onnx.load_from_string(graph)
        setattr(part(newer), field, 99)
        with pytest.raises(BeltgradeError, match=r"^m: it is from a newer ONNX"):
            parse_model(with_metadata(newer.SerializeToString(), {}), "m")


def test_metadata_is_replaced_not_repeated(graph):
    changed = with_metadata(graph, {"beltgrade": "{}"})
    onnx.checker.check_model(onnx.load_from_string(changed))
    assert OnnxClassifier(changed).metadata == {"beltgrade": "{}"}


@given(st.floats(0, 0.99))
def test_a_flipped_bit_or_a_cut_is_refused_in_one_line(graph, share):
    place = int(share * len(graph))
    flipped = graph[:place] + bytes([graph[place] ^ 1]) + graph[place + 1 :]
    for damaged in (flipped, graph[:place]):
        with pytest.raises(BeltgradeError, match=r"^the ONNX graph [^\n]*$"):
            OnnxClassifier(damaged)


def test_weights_in_another_file_are_not_read(splines, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    model = onnx.load_from_string(splines_graph(splines))
    onnx.save(model, "split.onnx", save_as_external_data=True, location="weights")
    assert (tmp_path / "weights").stat().st_size > 0
    with pytest.raises(BeltgradeError, match="no other file"):
        OnnxClassifier((tmp_path / "split.onnx").read_bytes())
    assert capfd.readouterr() == ("", "")


def load_in_a_new_process(graph, then="", **environment):
    script = (
        "import os, sys; from beltgrade.model.onnx_classifier import OnnxClassifier\n"
        "assert 'onnxruntime' not in sys.modules\n"
        f"OnnxClassifier(sys.stdin.buffer.read())\n{then}"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"} | environment
    command = [sys.executable, "-c", script]
    return subprocess.run(command, input=graph, capture_output=True, env=environment, check=False)


def test_loading_needs_no_training_library_and_sends_no_telemetry(graph):
    report = "print(os.environ['ORT_DISABLE_TELEMETRY'], {'onnx', 'scipy'} & set(sys.modules))"
    assert load_in_a_new_process(graph, report).stdout == b"1 set()\n"


def test_a_runtime_that_dies_on_import_does_not_take_us_with_it(graph, tmp_path):
    (tmp_path / "onnxruntime.py").write_text(
        "import resource, signal\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "signal.raise_signal(signal.SIGILL)"
    )
    result = load_in_a_new_process(graph, PYTHONPATH=str(tmp_path))
    assert result.returncode == 1
    assert b"onnxruntime does not work on this machine (Illegal instruction" in result.stderr


def with_extra_work(splines, nodes, **constants):
    """The graph, with "extra" added to its scores. The nodes make it from the number "seed"."""
    model = onnx.load_from_string(splines_graph(splines))
    graph = model.graph
    graph.node[-1].output[:] = ["plain"]
    for name, value in constants.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    graph.node.extend(
        [
            make_node("ReduceSum", ["vectors"], ["seed"], keepdims=0),
            *nodes,
            make_node("ReduceSum", ["extra"], ["total"], keepdims=0),
            make_node("Add", ["plain", "total"], ["scores"]),
        ]
    )
    return model


def square(side, name, start="seed"):
    """Nodes and constants that make a (side, side) matrix from a few kB."""
    nodes = [
        make_node("Mul", [start, "column"], ["tall"]),
        make_node("Mul", ["tall", "row"], [name]),
    ]
    return nodes, {"column": np.zeros((side, 1), np.float32), "row": np.zeros(side, np.float32)}


@pytest.mark.parametrize("start", ["seed", "row"], ids=["as it runs", "from constants"])
def test_a_graph_cannot_take_much_memory(splines, start):
    nodes, constants = square(12_000, "extra", start)
    with pytest.raises(BeltgradeError, match="256 MB"):
        OnnxClassifier(with_extra_work(splines, nodes, **constants).SerializeToString())


def test_a_graph_cannot_take_long(splines, graph, vectors, monkeypatch):
    monkeypatch.setattr(onnx_limits, "MAX_RUN_S", 0.3)
    nodes, constants = square(700, "0")
    names = [*map(str, range(5000)), "extra"]
    nodes += [make_node("MatMul", [a, a], [b]) for a, b in itertools.pairwise(names)]
    with pytest.raises(BeltgradeError, match="needs more than"):
        OnnxClassifier(with_extra_work(splines, nodes, **constants).SerializeToString())
    assert OnnxClassifier(graph).decide(vectors).shape == (len(vectors), 3)


@pytest.mark.parametrize(
    ("node", "constant", "cause"),
    [
        (make_node("Conv", ["seed", "c"], ["extra"]), [9, 9], "operator 'Conv'"),
        (make_node("Loop", ["c", ""], ["extra"]), 2**62, "operator 'Loop'"),
        (make_node("Identity", ["seed"], ["extra"]), ["text"], "text constants"),
        (make_node("SVMClassifier", ["seed"], ["extra"], domain="ai.onnx.ml"), 0, "classifier"),
    ],
)
def test_what_the_limits_would_not_hold_is_refused_unrun(splines, node, constant, cause):
    with pytest.raises(BeltgradeError, match=cause):
        OnnxClassifier(with_extra_work(splines, [node], c=constant).SerializeToString())
