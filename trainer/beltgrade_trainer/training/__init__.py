"""Training per recipe: when to train, on what, and how the result compares."""
