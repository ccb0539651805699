"""Finding the places in a frame that are unlike good product. See docs/internals.

Grading needs NumPy and numba: cells, context, network, threshold, detector, parts and search.
Training starts at `learning`, and also needs SciPy, so a board never imports it.
"""
