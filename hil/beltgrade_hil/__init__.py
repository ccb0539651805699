"""Belt simulator, hardware-in-the-loop rig and the demo."""

from beltgrade.cli import Commands

COMMANDS = Commands(
    1,
    "Without hardware",
    "beltgrade_hil.commands.{}",
    {
        "demo": "Run the whole system on simulated belts",
        "hil": "Run hardware-in-the-loop scenarios",
        "simulate": "Save labelled photographs of a simulated belt",
    },
)
