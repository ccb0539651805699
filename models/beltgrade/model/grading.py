"""A trained model: everything needed to turn a frame into a verdict."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Protocol, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from beltgrade.arrays import Flags, Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.extractor import Extractor
from beltgrade.features.spec import FeatureSpec
from beltgrade.learners.calibration import Calibration
from beltgrade.learners.familiarity import Familiarity
from beltgrade.model.geometry import Geometry

EMPTY = "empty"  # the label of a frame in which a parts model finds no part


class Classifier(Protocol):
    @property
    def inputs(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    def decide(self, vectors: Floats) -> Floats:
        """Map vectors (n, inputs) to class scores (n, outputs)."""


@dataclass(frozen=True, slots=True, eq=False)
class Verdict:
    label: str
    score: float  # the probability of the label
    reject: bool
    probabilities: tuple[float, ...] = ()  # for each of the model's classes, given an even mix
    unfamiliar: bool = False  # unlike any training frame, so the label is only a guess
    vector: Floats | None = None
    empty: bool = False
    cut_off: bool = False  # the part runs over the edge of the frame
    part_centre_px: tuple[float, float] | None = None  # (y, x)
    part_box_px: tuple[int, int, int, int] | None = None  # (top, left, bottom, right)


class Scores(BaseModel):
    """How the training method did on labelled frames that it had not seen."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    confusion: list[list[NonNegativeInt]]  # rows are the truth
    unlabelled: NonNegativeInt = 0
    pseudo_labelled: NonNegativeInt = 0
    note: str = ""  # what the unlabelled frames added
    # A bounded sample of the held-out frames, from which any sensitivity's cost can be read.
    truth: list[NonNegativeInt]
    probabilities: list[list[float]]

    @property
    def labelled(self) -> int:
        return sum(map(sum, self.confusion))

    @property
    def balanced_error(self) -> float:
        """The mean over classes of the share graded wrongly."""
        return 1 - float(np.mean([r[k] / max(sum(r), 1) for k, r in enumerate(self.confusion)]))


class Header(BaseModel):
    """All of a model but its classifier."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    spec: FeatureSpec
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    reject_classes: tuple[str, ...]
    sensitivity: Annotated[float, Field(ge=0, le=1)] = 0.5
    calibration: Calibration
    geometry: Geometry
    scores: Scores
    familiarity: Familiarity

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        count, scores = len(self.classes), self.scores
        if (
            len(set(self.classes)) != count
            or not set(self.reject_classes) <= set(self.classes)
            or {len(scores.confusion), *map(len, scores.confusion + scores.probabilities)}
            != {count}
            or len(scores.truth) != len(scores.probabilities)
            or max(scores.truth, default=count) >= count
            or max(self.familiarity.columns) >= self.spec.length
        ):
            raise ValueError("its classes, scores and features do not agree")
        return self


class Model:
    """Immutable, and safe to share between threads."""

    def __init__(self, header: Header, classifier: Classifier, threads: int = 1) -> None:
        if (classifier.inputs, classifier.outputs) != (header.spec.length, len(header.classes)):
            raise BeltgradeError("the classifier does not fit the feature spec and the classes")
        self.header, self.classifier, self.threads = header, classifier, threads
        self.spec, self.classes, self.scores = header.spec, header.classes, header.scores
        self.reject_classes, self.sensitivity = header.reject_classes, header.sensitivity
        self.geometry = header.geometry
        self._rejects: Flags = np.array([name in self.reject_classes for name in self.classes])
        self._leaning = self._leaning_at(self.sensitivity)

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.spec, self.threads)

    def with_settings(
        self,
        reject_classes: Iterable[str] | None = None,
        sensitivity: float | None = None,
        threads: int | None = None,
    ) -> "Model":
        """A copy with these changed. `threads` is how many one frame is split over."""
        changes: dict[str, Any] = {}
        if reject_classes is not None:
            changes["reject_classes"] = match_classes(reject_classes, self.classes)
        if sensitivity is not None:
            if not 0 <= sensitivity <= 1:
                raise BeltgradeError(f"the sensitivity must be from 0 to 1, not {sensitivity}")
            changes["sensitivity"] = float(sensitivity)
        if threads is not None and threads < 1:
            raise BeltgradeError(f"threads must be at least 1, not {threads}")
        header = self.header.model_copy(update=changes)
        return Model(header, self.classifier, threads or self.threads)

    def grade(self, frame: Pixels) -> Verdict:
        """Grade a uint8 frame: (height, width) grey or (height, width, 3) RGB."""
        vector, part = self.extractor.measure(frame)
        if vector is None:
            return Verdict(EMPTY, 1.0, reject=False, empty=True)
        if part is None:
            return self._verdicts(vector[None])[0]
        where = {"part_centre_px": part.centre_px, "part_box_px": part.box_px}
        return self._verdicts(vector[None], cut_off=part.cut_off, **where)[0]

    def grade_vectors(self, vectors: Floats) -> list[Verdict]:
        """Grade rows (n, d) made with this model's spec."""
        if vectors.ndim != 2 or vectors.shape[1] != self.classifier.inputs:
            raise BeltgradeError(
                f"the model reads vectors of {self.classifier.inputs} values (feature spec "
                f"{self.spec.fingerprint}), not an array shaped {vectors.shape}"
            )
        return self._verdicts(vectors)

    def trade_off(self, sensitivity: float) -> tuple[float, float]:
        """(Share of good frames ejected, share of bad frames passed), from the cross-validation."""
        choices = (self.scores.probabilities * self._leaning_at(sensitivity)).argmax(axis=1)
        bad, ejected = self._rejects[self.scores.truth], self._rejects[choices]
        return _share(ejected[~bad]), _share(~ejected[bad])

    def _leaning_at(self, sensitivity: float) -> Floats:
        """Weights on the probabilities: at 0.9, a reject wins with a ninth of the best pass's."""
        # Never quite zero, so that the order within rejects, or within passes, still counts.
        return np.where(self._rejects, sensitivity, 1 - sensitivity) + 1e-200

    def _verdicts(self, vectors: Floats, **part: Any) -> list[Verdict]:
        probabilities = self.header.calibration(self.classifier.decide(vectors))
        choices = (probabilities * self._leaning).argmax(axis=1).tolist()
        known = self.header.familiarity.knows(vectors).tolist()
        return [
            Verdict(self.classes[k], p[k], bool(self._rejects[k]), tuple(p), not seen, v, **part)
            for k, p, seen, v in zip(choices, probabilities.tolist(), known, vectors, strict=True)
        ]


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


def _share(flags: Flags) -> float:
    return float(flags.mean()) if len(flags) else 0.0
