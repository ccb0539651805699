"""Speed and accuracy measurements. Run one with ``python -m benchmarks.NAME``."""
