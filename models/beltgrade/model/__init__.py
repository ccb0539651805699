"""A trained model: what it holds, how it grades a frame, and its two file forms."""
