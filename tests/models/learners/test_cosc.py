import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from beltgrade.learners import cosc
from beltgrade.learners.bases import Samples
from beltgrade.learners.cosc import MAX_POOL, CoscSettings, PoolUse, fit_cosc
from beltgrade.learners.cosc_estimator import COSCBoosting
from beltgrade.learners.space import fit_space
from beltgrade.learners.validation import balanced_error
from tests.models.helpers import Belt


def errors(pool_counts, seeds=range(3), junk=0, settings=CoscSettings()):  # noqa: B008
    """Mean test error with the pool and without it, and the fits with it."""
    results, fits = [], []
    for seed in seeds:
        belt = Belt(seed, features=60)
        labelled, classes = belt.frames(*[8] * len(pool_counts))
        pool, _ = belt.frames(*pool_counts)
        pool += [rows + belt.rng.normal(0, 5, 60) for rows in belt.frames(junk)[0]] if junk else []
        test, truth = belt.frames(*[400] * len(pool_counts))
        fits.append(fit_cosc(Samples.of(labelled), classes, Samples.of(pool), settings=settings))
        both = fits[-1], fit_cosc(Samples.of(labelled), classes)
        vectors = Samples.of(test).vectors
        results.append([balanced_error(fit.splines.decide(vectors), truth) for fit in both])
    return *np.mean(results, axis=0), fits


def test_an_even_pool_halves_the_error():
    helped, alone, fits = errors((200, 200))
    assert helped < alone / 2
    assert all(fit.use is PoolUse.PSEUDO_LABELS for fit in fits)


@pytest.mark.parametrize("rejects", [20, 0])
def test_a_pool_with_few_or_no_rejects_still_helps(rejects):
    helped, alone, fits = errors((200, rejects))
    assert helped < alone
    assert all(np.count_nonzero(fit.pool_labels[:200] == 1) <= 4 for fit in fits)


def test_junk_is_never_pseudo_labelled():
    helped, alone, fits = errors((200, 200), seeds=[0], junk=40)
    assert helped < alone
    assert fits[0].junk == 40
    assert (fits[0].pool_labels[400:] == -1).all()


def test_three_classes():
    helped, alone, _ = errors((120, 120, 120), seeds=[0, 1])
    assert helped < alone / 1.5


def test_a_useless_pool_leaves_exactly_the_labels_only_model():
    helped, alone, fits = errors((0, 0), seeds=[0], junk=50)
    assert fits[0].use is PoolUse.NONE
    assert helped == alone


def test_a_misleading_pool_is_overruled_by_the_labels():
    # Its sub-images call the very direction that separates the classes noise, and the frames
    # themselves fall into two clusters that have nothing to do with the classes.
    belt = Belt(0, separation=6)
    labelled, classes = belt.frames(15, 15)
    signal, decoy = belt.shift @ belt.mixing, belt.mixing[10] * 4
    pool = belt.frames(300)[0]
    for number, rows in enumerate(pool):
        rows += signal / 2 + (-1) ** number * decoy
        rows[1:] += belt.rng.normal(0, 30, (16, 1)) * signal
    fit = fit_cosc(Samples.of(labelled), classes, Samples.of(pool))
    assert fit.use is PoolUse.NONE


def test_pseudo_labels_do_not_drift_to_the_lighting():
    results = []
    for seed in range(4):
        belt = Belt(seed)
        frames, truth = belt.frames(300, 300)
        for rows in frames:  # a frame's tiles share its light, so they cannot show it as noise
            rows += belt.rng.uniform(-15, 15) * belt.mixing[20]
        samples, known = Samples.of(frames), np.r_[:6, 300:306]
        pool = samples.take(np.arange(0, 600, 2))
        fits = [fit_cosc(samples.take(known), truth[known], p) for p in (pool, None)]
        results.append([balanced_error(f.splines.decide(samples.vectors), truth) for f in fits])
    assert all(helped <= alone + 0.01 for helped, alone in results)
    helped, alone = np.mean(results, axis=0)
    assert helped < alone


def test_a_few_weak_labels_never_turn_the_classes_round():
    for seed in range(25):
        belt = Belt(seed, separation=2)
        labelled, classes = belt.frames(3, 3)
        samples = Samples.of(labelled)
        scores = fit_cosc(samples, classes).splines.decide(samples.vectors)
        assert balanced_error(scores, classes) < 0.5


def test_if_no_guess_is_confident_the_surest_of_each_class_make_a_start(monkeypatch):
    monkeypatch.setattr(cosc, "_CONFIDENT", 2)
    belt = Belt(0, separation=3)
    (labelled, classes), (pool, truth) = belt.frames(8, 8), belt.frames(200, 200)
    samples, none = Samples.of(labelled), np.full(400, -1)
    space = fit_space(samples, classes)
    learner = cosc._Learner(space, space(samples.vectors), classes, space(Samples.of(pool).vectors))
    labels = cosc._judge(learner, learner.fit(none), none)
    taken = labels >= 0
    assert 90 <= taken.sum() <= 110
    assert np.bincount(labels[taken]).min() > 25
    assert np.mean(labels[taken] == truth[taken]) > 0.9


def test_the_printed_rule_accepts_almost_nothing():
    _, _, fits = errors((200, 200), settings=CoscSettings(rule="printed", pool_size=100))
    assert max(fit.pseudo_labelled for fit in fits) <= 20


def test_a_huge_pool_is_sampled_and_the_model_stays_small():
    belt = Belt(0, features=8)
    labelled, classes = belt.frames(10, 10)
    pool = Samples(Samples.of(belt.frames(4000, 4000)[0]).vectors)
    fit = fit_cosc(Samples.of(labelled), classes, pool, settings=CoscSettings(rounds=4))
    assert 0 < fit.pseudo_labelled <= MAX_POOL
    assert sum(array.nbytes for array in fit.splines.to_arrays().values()) < 10_000


def test_thousands_of_labels_still_find_a_curved_border_round_a_rare_class():
    rng = np.random.default_rng(0)
    classes = (np.arange(9000) % 150 == 7).astype(int)  # a plain stride would miss them all
    angles = rng.uniform(0, 2 * np.pi, len(classes))
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 - classes[:, None])
    lots = [f"lot {row // 500}" for row in range(len(classes))]
    assert (
        fit_space(Samples(ring + rng.normal(0, 0.05, ring.shape)), classes, lots)
        .bases[0]
        .points.centres.size
    )


def test_product_far_worse_than_any_reject_is_still_a_reject():
    belt = Belt(0)
    labelled, classes = belt.frames(100, 100)
    splines = fit_cosc(Samples.of(labelled), classes).splines
    beyond = np.outer([-30, -3, 3, 30], belt.shift @ belt.mixing)
    assert splines.decide(beyond).argmax(axis=1).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("names", [np.array([3, 7]), np.array(["good", "reject"], object)])
def test_the_estimator_takes_minus_one_as_unlabelled(names):
    frames, classes = Belt(0, separation=7).frames(100, 100)
    samples, y = Samples.of(frames), names[classes]
    y[np.arange(200) % 10 > 0] = -1
    model = COSCBoosting().fit(samples.vectors, y, sub_images=samples.sub_images)
    assert model.classes_.tolist() == names.tolist()
    assert model.pool_use_ == "pseudo-labels"
    assert np.mean(model.transduction_ == names[classes]) > 0.95
    assert model.score(samples.vectors, names[classes].tolist()) > 0.97


def test_the_estimator_passes_scikit_learns_checks():
    # scikit-learn exempts its own semi-supervised classifiers from this check, by name.
    exempt = {"check_classifiers_classes": "-1 marks an unlabelled row, so it is no class"}
    results = check_estimator(COSCBoosting(), expected_failed_checks=exempt)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("container", [list, np.array, lambda y: np.array(y, object)])
def test_minus_one_among_class_names_is_not_a_class(container):
    vectors = np.random.default_rng(0).normal(size=(40, 3)) + 8 * (np.arange(40) % 2)[:, None]
    names = ["good", "bad"] * 20
    y = container(names[:10] + [-1] * 30)
    learner = COSCBoosting().fit(vectors, y)
    assert list(learner.classes_) == ["bad", "good"]
    assert list(learner.predict(vectors)) == names
    with pytest.raises(ValueError, match="one name for each row"):
        learner.fit(vectors, y, groups=names[:10])
