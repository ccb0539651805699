"""The library's subcommands."""

from beltgrade.cli import Commands

COMMANDS = Commands(
    2,
    "Models",
    "beltgrade.commands.{}",
    {
        "train": "Train a model from one folder of images per class",
        "grade": "Grade images with a model",
        "suggest": "Choose the unlabelled images most worth labelling",
        "features": "Print feature vectors, or draw the Weibull plots of an image",
        "evaluate": "Measure accuracy over repeated splits and write a report",
        "select": "Find the best set of descriptors for a product",
        "inspect": "Show what a model file holds",
        "export": "Convert a model to ONNX",
        "bench": "Time a model, or each descriptor, on this machine",
    },
)
