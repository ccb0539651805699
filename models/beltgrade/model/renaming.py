"""Giving a trained model's classes other names."""

from collections.abc import Iterable, Mapping

from beltgrade.errors import BeltgradeError
from beltgrade.model.grading import Model


def with_class_names(model: Model, names: Mapping[str, str]) -> Model:
    """`names` gives the new name of each class that changes. It grades as before."""

    def renamed(classes: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in classes)

    if (classes := renamed(model.classes)) == model.classes:
        return model
    if len(set(classes)) < len(classes):
        raise BeltgradeError(f"two of the model's classes would be alike: {', '.join(classes)}")
    spots = model.spots and model.spots.model_copy(
        update={
            "reject_anomalies": {
                names.get(name, name): found for name, found in model.spots.reject_anomalies.items()
            },
            "left_to_spots": renamed(model.spots.left_to_spots),
        }
    )
    changes = {"classes": classes, "reject_classes": renamed(model.reject_classes), "spots": spots}
    return Model(model.header.model_copy(update=changes), model.classifier, model.threads)
