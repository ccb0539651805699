"""One board: cameras, the grading loop, nozzles, health, spool and MQTT messages."""

from beltgrade.cli import Commands

COMMANDS = Commands(
    3,
    "On a board",
    "beltgrade_edge.commands.{}",
    {
        "run": "Grade a belt and fire its nozzles",
        "control": "Arm, disarm, question or change the recipe of a running board",
        "valves-off": "Drive a board's valves and outputs off",
        "doctor": "Check a board's camera, pins, clock and time budget",
        "calibrate": "Set focus, exposure, flat field, belt speed and nozzle delay",
        "capture": "Save labelled frames of known product",
    },
)
