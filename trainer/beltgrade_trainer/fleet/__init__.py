"""Boards and what they run: recipes, models, commands and alarms."""
