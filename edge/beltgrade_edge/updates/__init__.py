"""Carrying out what the trainer sends: commands and new models."""
