"""Turning what boards publish into rows, each exactly once."""
