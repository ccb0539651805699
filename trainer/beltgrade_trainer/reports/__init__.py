"""Lot and shift reports, for the dashboard and for commands."""
