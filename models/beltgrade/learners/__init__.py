"""Learning from vectors. Only `estimators` and `classifiers` import scikit-learn."""
