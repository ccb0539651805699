import numpy as np
import onnx
import pytest
from sklearn.datasets import make_classification

from beltgrade.learners.classifiers import CLASSIFIERS, class_scores, paper_classifier
from beltgrade.model.onnx_classifier import OnnxClassifier
from beltgrade.model.onnx_export import pipeline_graph


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_classifier_learns_and_scores_alike_in_onnx(name, classes):
    vectors, truth = make_classification(
        200,
        30,
        n_informative=8,
        n_classes=classes,
        n_clusters_per_class=1,
        class_sep=2.5,
        random_state=0,
    )
    vectors = np.column_stack([vectors, np.zeros(200)]).astype(np.float32)  # a bin never filled
    pipeline = paper_classifier(name, 31).fit(vectors[:80], truth[:80])
    expected = class_scores(pipeline, vectors[80:])
    assert np.mean(expected.argmax(axis=1) == truth[80:]) > 0.7

    graph = pipeline_graph(pipeline)
    onnx.checker.check_model(onnx.load_from_string(graph))
    np.testing.assert_allclose(OnnxClassifier(graph).decide(vectors[80:]), expected, atol=2e-3)
