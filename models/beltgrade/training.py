"""From images or their descriptions to a Model."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.block import Block
from beltgrade.features.changes import learn_bare_belt, measure_shifts
from beltgrade.features.extractor import (
    Extractor,
    Image,
    describe_files,
    map_labelled,
    map_usable,
    try_images,
)
from beltgrade.features.objects import Objects
from beltgrade.features.parts.bare_belt import BareBelt
from beltgrade.features.presets import preset as named_preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import check_parts_found, describe_pool, examples_of, finder_for
from beltgrade.images import bits_read, has_colour
from beltgrade.io.listing import REJECT_NAMES
from beltgrade.io.networks import BackboneSource, read_backbone
from beltgrade.learners.bases import Samples
from beltgrade.learners.calibration import fit_calibration
from beltgrade.learners.cosc import MAX_POOL, CoscFit, CoscSettings, PoolUse, fit_cosc
from beltgrade.learners.familiarity import Familiarity
from beltgrade.learners.lighting import Lighting
from beltgrade.learners.recognition import Shifts, fit_recognition
from beltgrade.learners.splines import Splines
from beltgrade.learners.validation import balanced_error, sample_classes
from beltgrade.learners.widening import MOST_WIDENED_PX, widen
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Classifier, Model, match_classes
from beltgrade.model.guessing import is_guessing
from beltgrade.model.header import Header, Scores
from beltgrade.progress import track

_LEARNING_FRAMES = 64  # how many frames a block may learn a codebook from
_MAX_POOL_VALUES = 10_000_000  # bounds the memory of a pool of long vectors
_CHROMA_FRAMES = 16
_MAX_SCORED = 2000  # held-out frames kept in the model
_MAX_NAMED = 5  # images that were graded wrongly

_log = logging.getLogger(__name__)


def train_frames(
    frames: Sequence[Image],
    labels: Sequence[str],
    *,
    groups: Sequence[str] | None = None,
    pool: Sequence[Image] = (),
    preset: str | FeatureSpec = "bulk",
    reject_classes: Iterable[str] | None = None,
    geometry: Geometry = Geometry(),  # noqa: B008 - immutable
    spots: bool = True,
    backbone: BackboneSource | None = None,
) -> Model:
    """Train on frames or image files. With a parts spec, each of their objects is an example.

    Without `spots`, the model only grades classes. A `backbone` adds its features to the preset.
    `bulk`, given by name, may be widened by more descriptors; a spec is used as it is.
    """
    rejects = choose_rejects(reject_classes, class_names(labels, least_images(preset)))
    block = read_backbone(backbone) if backbone else None
    spec = spec_for(preset, frames, labels)
    if block and not spec.part and len(set(labels)) == 1:
        _log.warning("With one class of bulk product a backbone would only cost time; left out.")
    elif block:
        spec = spec.with_backbone(block)
    extractor = Extractor(spec)
    images, names, lots = examples_of(spec, frames, labels, groups)

    def describe(image: Pixels | Objects) -> tuple[Floats | None, tuple[int, ...]]:
        return extractor.describe(image), image.shape[:2]

    described, shapes = zip(*map_labelled(describe, images, "Describing images"), strict=True)
    kept = [i for i, rows in enumerate(described) if rows is not None]
    check_parts_found(labels, Counter(names[i] for i in kept))
    geometry = geometry.model_copy(update={"bits": geometry.bits or bits_read(frames[0])})
    sizes, descriptions = set(shapes), [rows for rows in described if rows is not None]
    if preset == "bulk" and np.median(list(map(math.prod, shapes))) <= MOST_WIDENED_PX:
        spec, descriptions = widen(
            spec,
            descriptions,
            names,
            lots,
            lambda wider: list(map(np.asarray, describe_files(wider, images))),
        )
    if len(sizes) == 1 and geometry.tile_size_px is None:
        geometry = geometry.model_copy(update={"tile_size_px": sizes.pop()})
    model = fit_model(
        spec,
        descriptions,
        [names[i] for i in kept],
        groups=None if lots is None else [lots[i] for i in kept],
        frames=frames,
        pool=_describe_pool(spec, pool),
        reject_classes=rejects,
        geometry=geometry,
    )
    _name_mistakes(model, [images[i] for i in kept], [names[i] for i in kept])
    if not spots:
        return model
    # Imported here because it needs SciPy, and `bench` uses this module on a board.
    from beltgrade.spots.learning import learn_spots

    return learn_spots(model, frames, labels, groups)


def _name_mistakes(model: Model, frames: Sequence[Image], labels: Sequence[str]) -> None:
    """A photo in the wrong folder shows as a confident mistake under cross-validation."""
    if is_guessing(model.scores.confusion):  # then its mistakes say nothing of the labels
        return
    rows = sample_classes(np.array([model.classes.index(label) for label in labels]), _MAX_SCORED)
    guesses = np.argmax(model.scores.probabilities, axis=1)
    wrong = [
        f"\n  {frames[rows[i]]} (as {model.classes[guesses[i]]})"
        for i in np.argsort(-np.max(model.scores.probabilities, axis=1), kind="stable")
        if guesses[i] != model.scores.truth[i] and _is_named(frames[rows[i]])
    ]
    if wrong:
        message = "Graded otherwise when held out, surest first; check their labels:%s"
        _log.warning(message, "".join(wrong[:_MAX_NAMED]))


def _is_named(image: Image) -> bool:
    return isinstance(image.source if isinstance(image, Objects) else image, Path)


def _describe_pool(spec: FeatureSpec, pool: Sequence[Image]) -> list[Floats]:
    # The learner would sample a larger pool anyway, so the rest is not even read.
    most = min(MAX_POOL, _MAX_POOL_VALUES // spec.length)
    if spec.learns_finder:
        return describe_pool(spec, pool, most)
    drawn = [pool[i] for i in np.sort(np.random.default_rng(0).permutation(len(pool))[:most])]
    if len(drawn) < len(pool):
        _log.warning("Drew %d of the %d unlabelled images; more add little.", most, len(pool))
    described = map_usable(Extractor(spec).describe, drawn, "Describing the pool")
    found = [rows for rows in described.values() if rows is not None]
    if empty := len(described) - len(found):
        _log.warning("No part was found in %d of the unlabelled images.", empty)
    return found


def spec_for(
    preset: str | FeatureSpec, images: Sequence[Image], labels: Sequence[str] | None = None
) -> FeatureSpec:
    """Fit a spec to its training images: colour if they all have it, a finder, and codebooks."""
    if isinstance(preset, str):
        named_preset(preset)  # a mistyped name should not wait for the images
        preset = named_preset(preset, colour=all_in_colour(images))
        if preset.part:
            finder = finder_for(images, labels or [""] * len(images))
            preset = FeatureSpec(blocks=preset.blocks, part=finder)
    if all(type(block).learn is Block.learn for block in preset.blocks):
        return preset
    some = images[:: 1 + len(images) // _LEARNING_FRAMES]
    views = [view for view in map_labelled(Extractor(preset).view, some, "Learning") if view]
    return FeatureSpec(blocks=tuple(b.learn(views) for b in preset.blocks), part=preset.part)


def all_in_colour(images: Sequence[Image]) -> bool:
    """One grey image hides discolouration in all of them, so a mix is logged."""
    coloured: dict[Path | str, bool] = {}
    for position, image in enumerate(track(images, "Checking images", len(images))):
        if not isinstance(image, Path):
            coloured[f"frame {position}"] = len(getattr(image, "shape", ())) == 3
            continue
        with suppress(BeltgradeError):  # damage is reported when the image is described
            coloured[image] = has_colour(image)
    grey = [name for name, colour in coloured.items() if not colour]
    if 0 < len(grey) < len(coloured):
        message = "Colour is ignored, because %d of the %d images lack it, such as %s."
        _log.warning(message, len(grey), len(images), grey[0])
    # A mono camera's pictures are often saved as RGB, and its board will deliver them grey.
    some = images[:: 1 + len(images) // _CHROMA_FRAMES]
    return not grey and any(True in try_images(_has_chroma, [image], "") for image in some)


def _has_chroma(frame: Pixels) -> bool:
    return frame.ndim == 3 and bool((frame != frame[..., :1]).any())


def fit_model(
    spec: FeatureSpec,
    descriptions: Sequence[Floats],
    labels: Sequence[str],
    *,
    groups: Sequence[str] | None = None,
    frames: Sequence[Image] = (),
    pool: Sequence[Floats] = (),
    reject_classes: Iterable[str] | None = None,
    geometry: Geometry = Geometry(),  # noqa: B008 - immutable
    seed: int = 0,
) -> Model:
    """Train on what Extractor.describe returns: a frame's vector, then any sub-image vectors.

    `frames` are some of the labelled pictures, of every class. Only from them can the model learn
    what other light, blur or fog looks like. `spots.learning.learn_spots` then adds the spots.
    """
    classes = class_names(labels)
    if {rows.shape[1:] for rows in (*descriptions, *pool)} != {(spec.length,)}:
        raise BeltgradeError(f"some vectors were not made with the feature spec {spec.fingerprint}")
    if not all(np.isfinite(rows).all() for rows in descriptions):
        raise BeltgradeError("a labelled vector holds a value that is not a number")
    truth = np.array([classes.index(label) for label in labels])
    labelled = Samples.of(descriptions, spec)
    usable = [rows for rows in pool if np.isfinite(rows).all()]
    if len(classes) > 1:
        fit = fit_cosc(labelled, truth, Samples.of(usable), groups, CoscSettings(seed=seed))
        note = _pool_note(fit, truth, min(len(pool), MAX_POOL))
    else:
        held_out: dict[PoolUse, Floats] = {PoolUse.NONE: np.zeros((len(truth), 1))}
        fit = CoscFit(Splines.constant(spec.length), PoolUse.NONE, truth[:0], 0, held_out)
        note = f"Trained on good product alone{', with no unlabelled frames' * bool(pool)}."

    # Pseudo-labelled frames show more of the normal range than a few labels do.
    taken = np.flatnonzero(fit.pool_labels >= 0)
    seen = [*descriptions, *(usable[i] for i in taken)]
    lighting, familiarity = fit_recognition(
        np.array([rows[0] for rows in seen]),
        np.append(truth, fit.pool_labels[taken]),
        [_scatter(rows[1:], spec) for rows in seen],
        Shifts(*measure_shifts(Extractor(spec), frames)),
        spec.steady_columns,
    )
    return build_model(
        spec,
        fit.splines,
        classes,
        truth,
        fit.held_out[fit.use],
        familiarity,
        lighting=lighting,
        bare_belt=learn_bare_belt(spec, frames),
        reject_classes=reject_classes,
        geometry=geometry,
        unlabelled=len(pool),
        pseudo_labelled=fit.pseudo_labelled,
        note=note + groups_note(labels, groups),
    )


def _scatter(others: Floats, spec: FeatureSpec) -> Floats:
    """How a frame's vector might have strayed. It averages its sub-images, but not its views."""
    if not len(others):
        return others
    return np.asarray((others - others.mean(axis=0)) / (1 if spec.part else len(others) ** 0.5))


def build_model(
    spec: FeatureSpec,
    classifier: Classifier,
    classes: Sequence[str],
    truth: Integers,
    held_out: Floats,
    familiarity: Familiarity,
    *,
    lighting: Lighting | None = None,
    bare_belt: BareBelt | None = None,
    reject_classes: Iterable[str] | None = None,
    geometry: Geometry = Geometry(),  # noqa: B008 - immutable
    unlabelled: int = 0,
    pseudo_labelled: int = 0,
    note: str = "",
) -> Model:
    """Wrap any classifier, calibrated and scored on its cross-validated scores `held_out`."""
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (truth, held_out.argmax(axis=1)), 1)
    sample = sample_classes(truth, _MAX_SCORED)
    calibration = fit_calibration(held_out[sample], truth[sample])
    scores = Scores(
        confusion=confusion.tolist(),
        unlabelled=unlabelled,
        pseudo_labelled=pseudo_labelled,
        note=note,
        truth=truth[sample].tolist(),
        probabilities=calibration(held_out[sample]).round(5).tolist(),
    )
    header = Header(
        spec=spec,
        classes=tuple(classes),
        reject_classes=choose_rejects(reject_classes, classes),
        calibration=calibration,
        geometry=geometry,
        scores=scores,
        familiarity=familiarity,
        lighting=lighting,
        bare_belt=bare_belt,
    )
    return Model(header, classifier)


def least_images(preset: str | FeatureSpec) -> int:
    """Of each class. One photo of a handful holds many examples."""
    return 1 if (named_preset(preset) if isinstance(preset, str) else preset).part else 2


def class_names(labels: Sequence[str], least: int = 2) -> list[str]:
    """The classes in a model's order, refused if there are too few to train on."""
    counts = Counter(labels)
    if not counts:
        raise BeltgradeError("training needs labelled images, and was given none")
    rarest, count = counts.most_common()[-1]
    if count < least:
        raise BeltgradeError(f"the class {rarest!r} has one image; training needs at least two")
    return sorted(counts)


def choose_rejects(names: Iterable[str] | None, classes: Sequence[str]) -> tuple[str, ...]:
    if names is None:
        names = [name for name in classes if name.casefold() in REJECT_NAMES]
    rejects = match_classes(names, classes)
    if rejects and len(classes) == 1:
        raise BeltgradeError(
            f"a class alone is learned as good product, so {rejects[0]!r} cannot be a reject; "
            "add images of good product"
        )
    return rejects


def groups_note(labels: Sequence[str], groups: Sequence[str] | None) -> str:
    """A caveat, with a space before it, if cross-validation had to split a class's only group."""
    pairs = set() if groups is None else set(zip(labels, groups, strict=True))
    counts = Counter(label for label, _ in pairs)
    lone = sorted(name for name, count in counts.items() if count == 1)
    if not lone:
        return ""
    return (
        f" All images of {', '.join(lone)} are from one group, so the scores may flatter; "
        "add another lot."
    )


def _pool_note(fit: CoscFit, truth: Integers, pool: int) -> str:
    if not pool:
        return "No unlabelled frames were used."
    junk = f" {fit.junk:,} were unlike any labelled frame and were left out." if fit.junk else ""
    if fit.use is PoolUse.NONE:
        return f"The {pool:,} unlabelled frames did not help: this is the labels-only model.{junk}"
    alone, helped = (balanced_error(fit.held_out[use], truth) for use in (PoolUse.NONE, fit.use))
    labelled = f"{fit.pseudo_labelled:,} were pseudo-labelled"
    return (
        f"The {pool:,} unlabelled frames refined the noise model"
        f"{f' and {labelled}' if fit.pseudo_labelled else ''}; "
        f"cross-validated error is {helped:.1%} with them and {alone:.1%} without.{junk}"
    )
