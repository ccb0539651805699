"""Measuring and checking a board that has no screen."""
