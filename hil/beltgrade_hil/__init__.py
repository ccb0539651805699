"""Belt simulator, hardware-in-the-loop rig and the demo."""

from beltgrade.cli import Command

COMMANDS = [
    Command(name, f"beltgrade_hil.commands.{name}:{name}", summary)
    for name, summary in {
        "demo": "Run the whole system on simulated belts",
        "hil": "Run hardware-in-the-loop scenarios",
        "simulate": "Save labelled photographs of a simulated belt",
    }.items()
]
