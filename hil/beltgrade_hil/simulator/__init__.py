"""A simulated belt of product, and the plug-in that shows it to a board."""
