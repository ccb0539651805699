"""Finding the places in a frame that are unlike good product. docs/spots.md explains the method.

Grading needs NumPy and numba: cells, context, network, threshold, detector, parts and search.
Training starts at `learning`, and also needs SciPy, so a board never imports it.
"""
