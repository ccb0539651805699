"""Describing frames as vectors."""
