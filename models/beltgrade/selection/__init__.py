"""Choosing which feature blocks a product needs (Merino et al., Applied Sciences 10, 3701)."""
