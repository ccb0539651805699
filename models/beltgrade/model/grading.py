"""A trained model: everything needed to turn a frame into a verdict."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from beltgrade.arrays import Flags, Floats, Pixels
from beltgrade.errors import BeltgradeError, CrowdedError
from beltgrade.features.extractor import Extractor
from beltgrade.features.parts.bare_belt import survey
from beltgrade.learners.splines import Splines
from beltgrade.model.decision import EjectionRules, decide
from beltgrade.model.header import Header
from beltgrade.model.limits import Limit, match_limits
from beltgrade.model.objects import NO_BELT, NO_OBJECTS, inspect_objects, object_measurements
from beltgrade.model.sensitivity import likely_range, odds_powers
from beltgrade.model.verdict import Inspection, Verdict
from beltgrade.spots.covering import cover_spots
from beltgrade.spots.detector import Findings

_GRADED = Inspection()


class Classifier(Protocol):
    @property
    def inputs(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def decide(self, vectors: Floats) -> Floats:
        """Map vectors (n, inputs) to class scores (n, outputs)."""


class Model:
    """Immutable, and safe to share between threads."""

    def __init__(self, header: Header, classifier: Classifier, threads: int = 1) -> None:
        if (classifier.inputs, classifier.outputs) != (header.spec.length, len(header.classes)):
            raise BeltgradeError("the classifier does not fit the feature spec and the classes")
        self.header, self.classifier, self.threads = header, classifier, threads
        self.spec, self.classes, self.scores = header.spec, header.classes, header.scores
        self.reject_classes, self.sensitivity = header.reject_classes, header.sensitivity
        self.geometry, self.spots, self.quantity = header.geometry, header.spots, header.quantity
        self.rules = EjectionRules(
            self.classes, self.reject_classes, self.sensitivity, header.limits
        )
        if header.origin_format > 1:  # older models keep the threshold that their users chose
            is_reject = [name in self.reject_classes for name in self.classes]
            self.rules = replace(self.rules, odds_powers=odds_powers(self.scores, is_reject))
        if self.spots:
            self.rules = replace(
                self.rules,
                anomaly_spread=self.spots.spread,
                anomalous_classes=self.spots.anomalous_classes,
                left_to_spots=self.spots.left_to_spots,
            )

    def __setstate__(self, threads: int) -> None:
        self.threads = threads
        vars(self).pop("extractor", None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its file, without the closures and sessions that grading makes."""
        from beltgrade.model.file import model_bytes, parse_model

        return parse_model, (model_bytes(self),), self.threads

    @property
    def required_size_px(self) -> tuple[int, int] | None:
        """The (height, width) of the tiles that it suits. A part is cut out of any size."""
        return None if self.spec.part else self.geometry.tile_size_px

    @property
    def measurements(self) -> tuple[str, ...]:
        """The names that a limit may use."""
        learned = self.quantity.names if self.quantity else ()
        return (*object_measurements(self.spec, self.geometry), *learned)

    @property
    def finds_objects(self) -> bool:
        """Whether it judges each object by itself, and not the frame as a whole."""
        return self.spec.part is not None

    @property
    def finds_spots(self) -> bool:
        return self.spots is not None

    @property
    def only_measures(self) -> bool:
        """It has learned no class and no spots, so its scores say nothing."""
        return len(self.classes) == 1 and not self.finds_spots

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.spec, self.threads)

    def with_settings(
        self,
        reject_classes: Iterable[str] | None = None,
        sensitivity: float | None = None,
        threads: int | None = None,
        limits: Iterable[Limit | str] | None = None,
    ) -> "Model":
        """A copy with these changed. `threads` is how many one frame is split over."""
        changes: dict[str, Any] = {}
        if reject_classes is not None:
            changes["reject_classes"] = match_classes(reject_classes, self.classes)
        if sensitivity is not None:
            if not 0 <= sensitivity <= 1:
                raise BeltgradeError(f"the sensitivity must be from 0 to 1, not {sensitivity}")
            changes["sensitivity"] = float(sensitivity)
        if limits is not None:
            changes["limits"] = match_limits(limits, self.measurements)
        if threads is not None and threads < 1:
            raise BeltgradeError(f"threads must be at least 1, not {threads}")
        header = self.header.model_copy(update=changes)
        return Model(header, self.classifier, threads or self.threads)

    def at_scale(self, mm_per_px: float | None) -> "Model":
        """A copy that gives sizes in mm by this camera's scale, if it gives them at all."""
        if not (mm_per_px and self.geometry.mm_per_px):
            return self
        geometry = self.geometry.model_copy(update={"mm_per_px": mm_per_px})
        header = self.header.model_copy(update={"geometry": geometry})
        return Model(header, self.classifier, self.threads)

    def inspect(self, tile: Pixels) -> Inspection:
        """Look at a uint8 tile: (height, width) grey or (height, width, 3) RGB.

        This is the one place that tells kinds of model apart; its callers read the inspection.
        """
        spots = self.spots
        if not self.spec.part:
            view = self.extractor.view(tile)
            assert view  # only a parts spec can find nothing
            vector = self.extractor.vector_of(view)
            # Before the classifier: a pass over the pixels pushes NumPy's code out of the cache.
            findings = spots.detector.find(view) if spots else None
            [seen], _ = self._classify(vector[None])
            if findings and seen.unfamiliar:
                seen = self._beside_spots(tile, findings, seen)
            return _with_spots(seen, findings) if findings else seen
        try:
            found = self.extractor.measure_objects(tile)
        except CrowdedError:
            return Inspection(judgement="uninspected", crowded=True)
        if found is None:
            return NO_OBJECTS if self.shows_belt(tile) else NO_BELT
        each, restored = self._classify(found.vectors)
        anomalies = spots.object_anomalies(tile, found, restored) if spots else [None] * len(each)
        return inspect_objects(self.header, found, each, anomalies)

    def grade(self, frame: Pixels) -> Verdict:
        return decide(self.inspect(frame), self.rules)

    def grade_vectors(self, vectors: Floats) -> list[Verdict]:
        """Grade rows (n, d) made with this model's spec. Spots need pixels, so none are found."""
        if vectors.ndim != 2 or vectors.shape[1] != self.classifier.inputs:
            raise BeltgradeError(
                f"the model reads vectors of {self.classifier.inputs} values (feature spec "
                f"{self.spec.fingerprint}), not an array shaped {vectors.shape}"
            )
        return [decide(seen, self.rules) for seen in self._classify(vectors)[0]]

    def needs_only_vectors_of(self, other: "Model") -> bool:
        """Whether `grade_vectors`, on the other's vector of a tile, gives this model's verdict."""
        # A tile's vector shows neither its spots nor more than one of its objects.
        return self.spec == other.spec and not (self.spots or self.spec.part)

    def runs_only_code_of(self, other: "Model") -> bool:
        """Whether it has no kernel to compile, and no graph to crash on, once the other has run."""
        are_splines = all(isinstance(one.classifier, Splines) for one in (self, other))
        return are_splines and self.spec == other.spec and bool(other.spots or not self.spots)

    def trade_off(self, sensitivity: float) -> tuple[float, float]:
        """(Share of good frames ejected, share of bad frames passed), from held-out frames.

        A model with no reject class has seen no bad frame, and gives 0 for the second.
        """
        rules, truth = replace(self.rules, sensitivity=sensitivity), np.array(self.scores.truth)
        labels = [self.classes[rules.choose(row)] for row in self.scores.probabilities]
        passed = np.array([not rules.ejects_class(label) for label in labels])
        bad = np.array([name in self.reject_classes for name in self.classes])[truth]
        lost, missed = _mean(~passed[~bad]), passed.astype(float)
        if self.spots:
            lost += (1 - lost) * self.spots.expected_loss(sensitivity)
            for number, name in enumerate(self.classes):
                # Class and spots may miss the same frames, so only the better of them counts.
                by_spots = self.spots.missed(name, rules.anomaly_gain)
                missed[truth == number] = min(_mean(passed[truth == number]), by_spots)
        return lost, _mean(missed[bad])

    def likely_ranges(self, lost: float, missed: float) -> list[tuple[float, float]]:
        """The 95% range of each share that `trade_off` gave, from how many labels it rests on."""
        counts = np.bincount(self.scores.truth, minlength=len(self.classes)).tolist()
        bad = sum(counts[self.classes.index(name)] for name in self.reject_classes)
        good = sum(counts) - bad
        good = min(good, self.spots.good_images) if self.spots else good
        return [likely_range(lost, good), likely_range(missed, bad)]

    def shows_belt(self, tile: Pixels, objects: Iterable[Sequence[int]] = ()) -> bool:
        """Outside these boxes. Fog hides objects too, so finding none is not enough."""
        belt = self.header.bare_belt
        return not belt or belt.matches(survey(tile, self.spec.needs_colour, objects))

    def restore(self, vectors: Floats) -> tuple[Floats, Flags]:
        """The vectors as under the light and focus of training, and which are familiar."""
        lighting = self.header.lighting
        restored, lit_well = lighting.restore(vectors) if lighting else (vectors, True)
        restored, familiar = self.header.familiarity.knows.restore(restored)
        return restored, familiar & lit_well

    def _beside_spots(self, tile: Pixels, findings: Findings, seen: Inspection) -> Inspection:
        """If only its spots make a tile unfamiliar, grade the rest, so that it may stay."""
        covered = cover_spots(tile, findings)
        if covered is None or not (view := self.extractor.view(covered)):
            return seen
        [rest], _ = self._classify(self.extractor.vector_of(view)[None])
        return seen if rest.unfamiliar else rest.changed(vector=seen.vector, spots_unfamiliar=True)

    def _classify(self, vectors: Floats) -> tuple[list[Inspection], Floats]:
        """Also returns the restored vectors."""
        restored, familiar = self.restore(vectors)
        probabilities = self.header.calibration(self.classifier.decide(restored)).tolist()
        seen = [
            _GRADED.changed(probabilities=tuple(row), unfamiliar=not known, vector=vector)
            for row, known, vector in zip(probabilities, familiar.tolist(), vectors, strict=True)
        ]
        return (self.quantity.added_to(seen, restored) if self.quantity else seen), restored


def _with_spots(seen: Inspection, found: Findings) -> Inspection:
    """A spot lies in its tile's product, and so shares its class."""
    regions = tuple(
        _GRADED.changed(
            probabilities=seen.probabilities, unfamiliar=seen.unfamiliar, box=box, anomaly=anomaly
        )
        for box, anomaly in found.spots
    )
    return seen.changed(anomaly=found.anomaly, regions=regions)


def match_classes(names: Iterable[str], classes: Sequence[str]) -> tuple[str, ...]:
    """The classes that a user means, whatever the letter case, in the model's order."""
    folded = {_folded(name): name for name in classes}
    meant = set()
    for name in [names] if isinstance(names, str) else names:
        if _folded(name) not in folded:
            raise BeltgradeError(f"there is no class {name!r}; choose from {', '.join(classes)}")
        meant.add(name if name in classes else folded[_folded(name)])
    return tuple(name for name in classes if name in meant)


def _folded(name: str) -> str:
    # A shell completes a folder's name with a slash, and on macOS with its accents apart.
    return unicodedata.normalize("NFC", name).casefold().rstrip("/")


def _mean(values: Flags | Floats) -> float:
    return float(values.mean()) if len(values) else 0.0
