"""`beltgrade inspect`."""

import json
from typing import Any

from beltgrade.commands.options import AsJson, ModelFile


def inspect(model_file: ModelFile, as_json: AsJson = False) -> None:
    """Show a model's features, training geometry, classes and scores."""
    from beltgrade.model.file import read_model
    from beltgrade.model.guessing import is_guessing
    from beltgrade.model.onnx_classifier import OnnxClassifier
    from beltgrade.model.summary import print_scores

    model = read_model(model_file)
    spec, geometry = model.spec, model.geometry
    form = "ONNX" if isinstance(model.classifier, OnnxClassifier) else "TPS and MARS arrays"
    if as_json:
        weights = {"detector": {"screen", "judge"}, "good_parts": {"scorer"}}
        long: dict[str, Any] = {"familiarity": True, "lighting": True, "spots": weights}
        long["quantity"] = {"weights"}
        fields = model.header.model_dump(mode="json", exclude=long)
        if model.spots:
            fields["spots"]["expected_loss"] = model.spots.expected_loss(model.sensitivity)
        fields["scores"]["balanced_error"] = model.scores.balanced_error
        fields["scores"]["guessing"] = is_guessing(model.scores.confusion)
        print(json.dumps({"form": form, "fingerprint": spec.fingerprint} | fields))
        return
    size = geometry.tile_size_px
    rows = {
        "Classifier": form if len(model.classes) > 1 else "none: there is one class",
        "Classes": ", ".join(model.classes),
        "Looks at": "each object on a plain belt" if spec.part else "the whole frame",
        "Features": f"{spec.length:,} values, fingerprint {spec.fingerprint}",
        "Blocks": " ".join(block.name for block in spec.blocks),
        "Needs colour": "yes" if spec.needs_colour else "no",
        "Frame size": f"{size[1]}x{size[0]} px" if size else "mixed",
        "Scale": f"{geometry.mm_per_px:g} mm/px" if geometry.mm_per_px else "not known",
        "Correction": geometry.correction or "not known",
    }
    for name, value in rows.items():
        print(f"{name + ':':<14}{value}")
    print_scores(model)
