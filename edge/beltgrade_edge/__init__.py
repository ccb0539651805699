"""One board: cameras, the grading loop, nozzles, health, spool and MQTT messages."""

from beltgrade.cli import Command

COMMANDS = [
    Command(name, f"beltgrade_edge.commands.{name}:{name}", summary)
    for name, summary in {
        "run": "Grade a belt and fire its nozzles",
        "doctor": "Check a board's camera, pins, clock and time budget",
        "calibrate": "Set focus, exposure, flat field, belt speed and nozzle delay",
        "capture": "Save labelled frames of known product",
    }.items()
]
