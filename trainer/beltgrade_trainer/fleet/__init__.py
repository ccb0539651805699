"""Boards and what they run: recipes, commands and alarms."""
