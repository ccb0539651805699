"""The parts paper's classifiers, with its Weka settings as near as scikit-learn has them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from beltgrade.arrays import Floats


def _random_trees(count: int, bootstrap: bool, features: int) -> Any:
    """Weka's RandomTree: information gain over int(log2(d) + 1) features at each split."""
    return RandomForestClassifier(
        count,
        criterion="entropy",
        max_features=features.bit_length(),
        bootstrap=bootstrap,
        random_state=0,
    )


# Each takes the number of features, and expects them scaled to 0-1 as Weka does.
CLASSIFIERS: dict[str, Callable[[int], Any]] = {
    "knn": lambda _: KNeighborsClassifier(1),
    # A bin that is empty throughout one class would otherwise decide every verdict alone.
    "naive-bayes": lambda _: GaussianNB(var_smoothing=1e-3),
    "svm": lambda _: SVC(C=1, kernel="poly", degree=2, gamma=1, coef0=0, tol=1e-3),
    "svm-sgd": lambda _: SGDClassifier(
        "hinge",
        alpha=1e-4,
        learning_rate="constant",
        eta0=1e-3,
        max_iter=500,
        tol=None,
        random_state=0,
    ),
    "committee": lambda features: _random_trees(10, False, features),
    "forest": lambda features: _random_trees(100, True, features),
    # scikit-learn has no reduced-error pruning, so these trees stop at Weka's leaf size instead.
    "bagging": lambda _: BaggingClassifier(
        DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2), 10, random_state=0
    ),
}


def paper_classifier(name: str, features: int) -> Any:
    """An unfitted scikit-learn pipeline for one of CLASSIFIERS, with its scaling."""
    return make_pipeline(MinMaxScaler(), CLASSIFIERS[name](features))


def class_scores(classifier: Any, vectors: Floats) -> Floats:
    """A fitted classifier's score for each class (n, c); the highest is its verdict."""
    if hasattr(classifier, "predict_proba"):
        return np.asarray(classifier.predict_proba(vectors))
    margins: Floats = classifier.decision_function(vectors)
    return margins if margins.ndim == 2 else np.column_stack([-margins, margins])
