"""Run by `benchmarks.accuracy` under an earlier release, so it uses only what 0.2.0 has."""

import json
import sys
from pathlib import Path

import numpy as np

from beltgrade.features.extractor import describe_files
from beltgrade.training import fit_model, spec_for

if __name__ == "__main__":
    preset, files, labels, groups, splits = json.load(sys.stdin)
    paths = list(map(Path, files))
    spec = spec_for(preset, paths)
    described, answers = describe_files(spec, paths), []
    for seen, unseen in splits:
        rows, names, lots = ([each[row] for row in seen] for each in (described, labels, groups))
        model = fit_model(spec, rows, names, groups=lots)
        vectors = np.array([described[row][0] for row in unseen])
        answers.append([verdict.label for verdict in model.grade_vectors(vectors)])
    print(json.dumps(answers))
