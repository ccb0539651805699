"""Getting a model onto boards in stages, and off them again."""
