from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from sklearn.svm import SVC

from beltgrade.learners.classifiers import class_scores
from beltgrade.selection.scorers import SummedGram, best_of, macro_f1
from beltgrade.selection.search import search_backward, search_forward
from beltgrade.selection.selector import MAX_SEARCHED, sample_rows
from beltgrade.selection.svm import held_out_scores
from benchmarks.selection_speed import looped, ours

ROWS = 42
FOLDS = {"images": np.arange(ROWS), "groups": np.random.default_rng(0).integers(0, 9, ROWS)}


def problem(classes):
    """Uneven classes; blocks 1 and 3 carry the signal."""
    rng = np.random.default_rng(classes)
    truth = np.arange(ROWS) % (classes + 1) % classes
    blocks = [
        rng.normal(3, 1, (ROWS, length)) + strength * rng.normal(size=(classes, length))[truth]
        for length, strength in [(6, 0), (8, 0.7), (60, 0), (5, 0.9)]
    ]
    return blocks, truth


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("name", ["ridge", "knn", "svm", "naive-bayes"])
def test_the_short_cuts_give_the_scores_of_real_refits(name, folds, classes):
    blocks, truth = problem(classes)
    fast, plain = (method(name, blocks, truth, FOLDS[folds]) for method in (ours, looped))
    for subset in map(frozenset, ({1, 2, 3}, {0, 1, 3})):
        # libsvm stops within its tolerance, and where exactly depends on rounding.
        np.testing.assert_allclose(
            fast(subset), plain(subset), atol=5e-3 if name == "svm" else 1e-9
        )


@pytest.mark.parametrize("penalty", [2e-3, 0.1, 100])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_svm_matches_libsvm_with_copies_and_any_share_of_rows_at_their_bound(classes, penalty):
    rng = np.random.default_rng(0)
    truth, folds = np.arange(90) % classes, rng.integers(0, 4, 90) * 3
    vectors = rng.random((90, 3)) + 0.2 * truth[:, None]
    vectors[60:] = vectors[1:31]  # copies, in another class
    products = (vectors @ vectors.T) ** 2
    ours = held_out_scores(products, truth, folds, penalty, 1e-4)
    theirs = np.empty_like(ours)
    for fold in set(folds):
        seen = folds != fold
        svc = SVC(C=penalty, kernel="precomputed", tol=1e-4)
        svc.fit(products[seen][:, seen], truth[seen])
        theirs[~seen] = class_scores(svc, products[~seen][:, seen])
    if classes > 2:  # a margin within the tolerance of zero can tip a whole vote
        assert np.mean(ours.round() == theirs.round()) > 0.97
        ours, theirs = ours - ours.round(), theirs - theirs.round()
    np.testing.assert_allclose(ours, theirs, atol=0.02)


@pytest.mark.parametrize("name", ["svm", "naive-bayes"])
def test_a_flat_block_and_a_class_of_one_image_get_finite_scores(name):
    truth = np.array([0, 0, 0, 1, 1, 1, 2])
    blocks = [np.ones((7, 3)), np.eye(3)[truth]]
    held_out = ours(name, blocks, truth, np.arange(7))
    scores = held_out(frozenset({0, 1}))
    assert scores[:6].argmax(axis=1).tolist() == truth[:6].tolist()
    assert not scores[6].any()
    assert name != "svm" or np.isfinite(held_out(frozenset({0}))).all()


@pytest.mark.parametrize("search", [search_forward, search_backward])
def test_the_search_ends_where_a_loop_over_cross_val_score_does(search):
    blocks, truth = problem(3)
    fast, plain = (
        search(best_of({"ridge": method("ridge", blocks, truth, FOLDS["groups"])}, truth), range(4))
        for method in (ours, looped)
    )
    assert fast.subset == plain.subset >= {1, 3}
    assert 2 not in fast.subset


def test_a_subset_is_scored_by_its_best_classifier():
    truth = np.array([0, 0, 1, 1])
    right, wrong = np.eye(2)[truth], np.eye(2)[1 - truth]
    scorer = best_of({"a": lambda s: right if 0 in s else wrong, "b": lambda _: right / 2}, truth)
    assert [scorer(frozenset({block})).classifier for block in (0, 1)] == ["a", "b"]


@given(st.lists(st.frozensets(st.integers(0, 3), min_size=1), min_size=1))
def test_the_running_sum_is_the_gram_matrix_of_the_concatenation(subsets):
    blocks, _ = problem(2)
    gram = SummedGram(blocks)
    for subset in subsets:
        vectors = np.hstack([blocks[block] for block in subset])
        np.testing.assert_allclose(gram(subset), vectors @ vectors.T)


@given(st.lists(st.integers(0, 3), min_size=10, max_size=10))
def test_macro_f1_matches_scikit_learn(predicted):
    truth = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 3])
    expected = f1_score(truth, predicted, average="macro")
    assert macro_f1(truth, np.array(predicted)) == pytest.approx(expected)


def test_a_large_set_is_sampled_without_losing_a_rare_class_or_a_small_group():
    truth = np.repeat([0, 0, 1], [5000, 3, 40])
    groups = np.repeat(["big", "small", "rare"], [5000, 3, 40])
    taken = Counter(groups[sample_rows(truth, groups)])
    assert taken == {"big": MAX_SEARCHED - 43, "small": 3, "rare": 40}
