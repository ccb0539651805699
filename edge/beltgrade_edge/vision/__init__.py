"""The grading loop: from a frame to a verdict for each lane."""
