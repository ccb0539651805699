"""Keys, broker config, first-boot files, installer and systemd units."""

from beltgrade.cli import Commands

COMMANDS = Commands(
    4,
    "Setting up a fleet",
    "beltgrade_provisioning.commands",
    {"provision": "Set up a site and write the SD card files for its boards"},
)
