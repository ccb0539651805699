"""Measuring accuracy over repeated splits, beside other features and other learners."""
